"""Random views of a patch: turned, scaled and mirrored, and in other colours."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ..sources import Box
from ..tuning import JITTER_BRIGHTNESS, JITTER_CONTRAST, JITTER_SATURATION, JITTER_TINT

Augment = Literal['full', 'flips+turns', 'flips', 'none']


class Warp(NamedTuple):
    """A turn and a change of scale about a patch's centre.

    Attributes:
        angle: In radians.
        zoom: The ground that a pixel of the patch spans, in pixels of the imagery.
    """

    angle: float
    zoom: float

    @property
    def matrix(self) -> np.ndarray:
        """From offsets in the patch to offsets in the imagery, as (x, y)."""
        cos, sin = self.zoom * math.cos(self.angle), self.zoom * math.sin(self.angle)
        return np.array([[cos, -sin], [sin, cos]])

    def source(self, box: Box) -> Box:
        """Return the window, with the same centre, that holds all that the patch shows."""
        size = np.array(box.shape[::-1])
        x, y = np.ceil((np.abs(self.matrix) @ size - size) / 2 + 1).astype(int).tolist()
        return Box(box.x0 - x, box.y0 - y, box.x1 + x, box.y1 + y)

    def apply_to(self, arrays: dict[str, np.ndarray], box: Box) -> dict[str, np.ndarray]:
        """Resample arrays of the :meth:`source` window: floats bilinearly, others by the nearest.

        Args:
            arrays: A float32 image, ``(C, H, W)``, and masks, ``(H, W)``.
            box: The patch.
        """
        height, width = self.source(box).shape
        rows, columns = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in box.shape)
        x, y = (a * columns + b * rows[:, None] for a, b in self.matrix.tolist())
        grid = torch.from_numpy(np.stack([x * (2 / width), y * (2 / height)], -1))[None]
        nearest = (y + height / 2).astype(np.intp) * width + (x + width / 2).astype(np.intp)
        return {
            name: grid_sample(torch.from_numpy(array)[None], grid, align_corners=False)[0].numpy()
            if array.ndim == 3
            else array.take(nearest)
            for name, array in arrays.items()
        }


def oriented(array: np.ndarray, orientation: int) -> np.ndarray:
    """Mirror and transpose the last two axes.

    Args:
        array: An image or a mask.
        orientation: Bits that flip columns (1), flip rows (2) and transpose (4).
    """
    array = array[..., :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]
    return np.ascontiguousarray(array.swapaxes(-1, -2) if orientation & 4 else array)


def jitter_colours(image: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Change each image's saturation, contrast, brightness and tint at random.

    Args:
        image: Values as in the files, ``(B, C, H, W)``.
        mean: Each band's mean, ``(C,)``.
        std: Each band's deviation, which is the unit of the changes.
    """

    def uniform(limit: float, bands: int = 1) -> Tensor:
        return image.new_empty(len(image), bands, 1, 1).uniform_(-limit, limit)

    mean, std = (values.to(image)[:, None, None] for values in (mean, std))
    x = (image - mean) / std
    x = x.mean(1, keepdim=True).lerp(x, uniform(JITTER_SATURATION).exp())
    gain = (uniform(JITTER_CONTRAST) + uniform(JITTER_TINT, len(mean))).exp()
    offset = uniform(JITTER_BRIGHTNESS) + uniform(JITTER_TINT, len(mean))
    return torch.addcmul(mean + offset * std, x, gain * std)
