"""Comparing the value ranges of imagery, so that 16-bit values never meet an 8-bit network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .boxes import Box
from .scenes import ImageSource

#: A sample has this many windows of this side, from up to as many scenes.
WINDOWS, SIDE = 9, 128
#: Scenes of one sensor, from a lake to a snowfield, differ in brightness by less than this factor.
MAX_RATIO = 10


class Level(NamedTuple):
    """The values of some imagery.

    Attributes:
        name: What messages call it.
        dtype: Its type, if that is known.
        mean: Each band's mean.
        std: Each band's deviation.
        ends: The lowest and the highest value.
    """

    name: str
    dtype: str | None
    mean: Sequence[float]
    std: Sequence[float]
    ends: Sequence[float]

    @property
    def bright(self) -> float:
        """The size of a bright value."""
        return float((np.abs(self.mean) + 2 * np.array(self.std)).max())

    def __str__(self) -> str:
        kind = f'{self.dtype} ' if self.dtype else ''
        return f'{self.name} has {kind}values from {self.ends[0]:.5g} to {self.ends[1]:.5g}'


def levels(scenes: Sequence[ImageSource]) -> Iterator[Level]:
    """Sample the scenes of each type; one that shows nothing but one value is left out."""
    for dtype in dict.fromkeys(scene.dtype for scene in scenes):
        own = [scene for scene in scenes if scene.dtype == dtype]
        samples = []
        for n in range(WINDOWS):
            scene = own[n * len(own) // WINDOWS]
            whole = Box.at(0, 0, scene.shape)
            x, y = (whole.x1 * (1 + 2 * (n % 3))) // 6, (whole.y1 * (1 + 2 * (n // 3))) // 6
            box = Box(x, y, x, y).grown(SIDE // 2).inside(whole) & whole
            image, valid = scene.read(box.window(whole))
            samples.append(image[:, valid].astype(float))
        if (values := np.hstack(samples)).size and np.ptp(values):
            ends = values.min(), values.max()
            mean, std = values.mean(1).tolist(), values.std(1).tolist()
            yield Level(own[0].name, str(dtype), mean, std, ends)


def require_same_range(known: Level, other: Level) -> None:
    """Refuse imagery whose values mean something else than those of other imagery.

    Args:
        known: The imagery that a network learns from.
        other: Further imagery.
    """
    dark, bright = sorted((known, other), key=lambda level: level.bright)
    if dark.dtype == bright.dtype == 'uint8':
        return
    apart = bright.bright > MAX_RATIO * dark.bright and max(bright.mean) > max(np.abs(dark.ends))
    beyond_bytes = dark.dtype == 'uint8' and bright.bright > 400
    # Decibels against linear values.
    signs = any(
        (np.add(a.mean, a.std) < 0).all() and b.ends[0] >= 0
        for a, b in ((known, other), (other, known))
    )
    if apart or beyond_bytes or signs:
        raise InputError(
            f'{other}, but {known}. A network takes one range of values: rescale the former '
            '(gdal_translate -scale), or leave it out.'
        )
