"""Square-window filters on masks, as shifted sums: many times faster than pooling on a CPU."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def box_count(mask: Tensor, size: int) -> Tensor:
    """Count the true pixels in the odd-sized box around each pixel of ``(..., H, W)``."""
    counts = pad(mask, (size // 2,) * 4).to(torch.uint8 if size < 16 else torch.int32)
    for axis in (-1, -2):
        shifts = [counts.narrow(axis, start, mask.shape[axis]) for start in range(size)]
        counts = shifts[0].clone()
        for shifted in shifts[1:]:
            counts += shifted
    return counts


def dilate(mask: Tensor, radius: int) -> Tensor:
    """Mark the pixels within *radius* of the mask."""
    return box_count(mask, 2 * radius + 1).bool()


def opening(mask: Tensor, radius: int) -> Tensor:
    """Keep the parts of the mask in which a box of this radius fits."""
    size = 2 * radius + 1
    return dilate(box_count(mask, size) == size**2, radius)
