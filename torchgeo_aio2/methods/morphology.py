"""Square-window filters on masks, as shifted sums: many times faster than pooling on a CPU."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def box_count(mask: Tensor, size: int) -> Tensor:
    """Count the true pixels in the box around each pixel.

    Args:
        mask: Bool ``(..., H, W)``; it is taken to be false beyond its border.
        size: The box's odd side in pixels.

    Returns:
        Counts of the same shape: uint8, or int32 from a size of 16.
    """
    counts = pad(mask, (size // 2,) * 4).to(torch.uint8 if size < 16 else torch.int32)
    for axis in (-1, -2):
        shifts = [counts.narrow(axis, start, mask.shape[axis]) for start in range(size)]
        counts = shifts[0].clone()
        for shifted in shifts[1:]:
            counts += shifted
    return counts


def dilate(mask: Tensor, radius: int) -> Tensor:
    """Dilate a mask with a square.

    Args:
        mask: Bool ``(..., H, W)``, as is the result.
        radius: In pixels; the square's side is ``2 * radius + 1``.
    """
    return box_count(mask, 2 * radius + 1).bool()


def opening(mask: Tensor, radius: int) -> Tensor:
    """Open a mask with a square: keep the parts in which the square fits.

    Args:
        mask: Bool ``(..., H, W)``, as is the result.
        radius: In pixels; the square's side is ``2 * radius + 1``.
    """
    size = 2 * radius + 1
    return dilate(box_count(mask, size) == size**2, radius)
