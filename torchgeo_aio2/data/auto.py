"""The settings that ``auto`` stands for, from the objects' size, the data and the device."""

import logging
import math
import os
from typing import Any, Final, Literal

import numpy as np

from ..errors import InputError, listing
from ..sources import LabelledImagery
from ..sources.sizes import ObjectSize
from ..tuning import (
    BATCH_PIXELS,
    EPOCH_STEPS,
    LEAST_PIXELS,
    PATCH_RANGE,
    SMALL_WIDTH,
    UPSAMPLED_PIXELS,
)
from .profile import DataProfile

log = logging.getLogger(__name__)

Auto = Literal['auto']
AUTO: Final = 'auto'
#: Sixteen patches of 4,096 px. More than that fits no device, and must be a typing error.
MAX_BATCH_PIXELS = 1 << 28
#: What ``auto`` is where there are no training labels to go by, as in a prediction.
UNINFORMED = {'patch_size': 256, 'batch_size': 4, 'num_workers': 0}


class Sizes:
    """The settings of :class:`SceneDataModule` that may be ``auto``.

    Attributes:
        given: The settings as the user gave them.
        chosen: The value of each that is ``auto``, once it is known.
    """

    def __init__(self, **given: Any) -> None:
        """Check the settings."""
        self.given = given
        self.chosen: dict[str, Any] = {}
        self.choose()

    def __getitem__(self, name: str) -> Any:
        return (
            (UNINFORMED | self.chosen).get(name) if self.given[name] == AUTO else self.given[name]
        )

    def is_open(self, name: str) -> bool:
        """Say whether a setting is ``auto`` and has no value yet."""
        return self.given[name] == AUTO and name not in self.chosen

    def choose(self, **values: Any) -> None:
        """Give values to those of these settings that are open, and check all."""
        self.chosen |= {name: value for name, value in values.items() if self.is_open(name)}
        for name in self.given:
            value, least = self[name], 0 if name in ('resolution', 'num_workers') else 1
            if isinstance(value, str) or (value is not None and not np.min(value) >= least):
                raise InputError(f'{name}={value} must be at least {least}, or auto.')
        patch, batch = self['patch_size'], self['batch_size']
        if batch * math.prod(as_shape(patch)) > MAX_BATCH_PIXELS:
            raise InputError(
                f'patch_size={patch} and batch_size={batch} are over the limit of '
                f'{MAX_BATCH_PIXELS:,} pixels in a batch. Lower them.'
            )

    def follow(self, trained: DataProfile) -> bool:
        """Take an ``auto`` resolution and patch size from a checkpoint; say if either changed."""
        wanted: dict[str, Any] = {'patch_size': trained.patch_size and min(trained.patch_size)}
        wanted['resolution'] = rounded(trained.resolution)
        wanted = {name: v for name, v in wanted.items() if v and self.given[name] == AUTO}
        if changed := not wanted.items() <= self.chosen.items():
            self.chosen = wanted
        return changed


def rounded(resolution: float | None) -> float | None:
    """Round a resolution to three digits, which resampling takes for the exact value."""
    return resolution and float(f'{resolution:.3g}')


def log_choices(chosen: dict[str, Any]) -> None:
    """Say what ``auto`` has come to, if any setting is."""
    if chosen:
        log.info('Chosen: ' + listing(f'{name}={value}' for name, value in chosen.items()))


def as_shape(size: Any) -> tuple[int, int]:
    """Return the height and width that a ``patch_size`` stands for."""
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


def widened(shape: tuple[int, int], batch: int, side: int) -> tuple[tuple[int, int], int]:
    """Return a shape with at least some side, and the batch size that keeps a batch's pixels.

    Args:
        shape: A training patch's height and width.
        batch: The patches in a training batch.
        side: The least side.
    """
    height, width = (max(side, own) for own in shape)
    return (height, width), max(1, batch * math.prod(shape) // (height * width))


def resolution(imagery: LabelledImagery) -> float | None:
    """Choose metres a pixel for imagery on its files' own grid; None if it has no CRS."""
    area = imagery.mosaics[0].pixel_area
    return rounded(area and pixel_factor(imagery.labels.object_size, imagery.pixels) * area**0.5)


def pixel_factor(size: ObjectSize | None, pixels: int) -> float:
    """Choose a working pixel's side, in pixels of the files.

    It is a power of two, so that all levels of a tile pyramid lead to the same grid.

    Args:
        size: The labelled objects' size in the files' pixels.
        pixels: The area of the imagery in them.
    """
    if size is None:
        return 1
    wanted = math.floor(math.log2(size.small / SMALL_WIDTH))
    coarsest = max(0, math.floor(math.log(pixels / LEAST_PIXELS, 4)))
    finest = -1 if 4 * pixels <= UPSAMPLED_PIXELS else 0
    return 2.0 ** min(max(wanted, finest), coarsest, 8)


def patch_side(size: ObjectSize | None) -> int:
    """Choose a patch that holds a typical object and its edges; more context is only memorised."""
    return int(np.clip(1.5 * (size.typical if size else 0) // 32 * 32, *PATCH_RANGE))


def batch_size(pixels: int, patch: int, gpu: bool) -> int:
    """Choose the patches in a batch: a small site is memorised sooner from large batches.

    Args:
        pixels: The labelled ground.
        patch: A patch's area.
        gpu: Whether training runs on an accelerator.
    """
    budget = np.clip(pixels / 16, BATCH_PIXELS[0], BATCH_PIXELS[gpu])
    return max(8, 2 ** int(math.log2(max(1, budget / patch))))


def epoch_steps(pixels: int, batch: int, gpu: bool) -> int:
    """Choose the steps in an epoch, which covers a quarter of a large site.

    Args:
        pixels: The labelled ground.
        batch: The pixels in a step, over all ranks.
        gpu: Whether training runs on an accelerator.
    """
    return int(np.clip(pixels / 4 / batch, EPOCH_STEPS[0], EPOCH_STEPS[1 + gpu]))


def num_workers(cached: bool, gpu: bool, ranks: int) -> int:
    """Choose the reading processes; a CPU that trains on cached imagery has none to spare.

    Args:
        cached: Whether all of the imagery stays in memory.
        gpu: Whether training runs on an accelerator.
        ranks: The training processes on this machine.
    """
    cores = (os.cpu_count() or 1) // ranks
    return max(0, min(8, cores - 1)) if gpu else 0 if cached else min(2, cores // 4)
