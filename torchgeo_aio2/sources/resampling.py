"""Mosaics at a working resolution other than that of their files."""

import logging
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from affine import Affine
from PIL import Image

from ..errors import InputError
from .boxes import Box
from .mosaics import Mosaic

log = logging.getLogger(__name__)

#: A network copes with pixels that are this many times finer or coarser than those of training.
SLACK = 1.2
#: A factor this close to a whole number is taken as it, so a rounded resolution blurs nothing.
SNAP = 0.03
#: The bounds on a working pixel's side, in pixels of the files.
FACTORS = (0.1, 300)
#: Pixels are resampled in squares of this side, so that memory does not grow with the factor.
CHUNK = 2048


class ResampledMosaic(Mosaic):
    """A mosaic whose pixels are averaged, or interpolated, as they are read.

    Attributes:
        native: The mosaic on the files' own grid.
        factor: A pixel's side in pixels of the files.
    """

    def __init__(self, native: Mosaic, factor: float) -> None:
        corners = np.rint(np.array(native.boxes) / factor).astype(int)
        corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + 1)
        boxes = [Box(*box) for box in corners.tolist()]
        self._lay_out(native.scenes, boxes, native.transform @ Affine.scale(factor))
        self.native, self.factor = native, factor

    def within(self, box: Box) -> Self:
        part = super().within(box)
        part.native = self.native.within(Box.around([n * self.factor for n in box.grown(2)]))
        return part

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        image, valid = np.zeros((self.count, *box.shape), self.dtype), np.zeros(box.shape, bool)
        side = int(CHUNK / max(1, self.factor))
        for part in (tile & box for tile in box.tiles((side, side))):
            if self.hits(part):
                image[part.within(box)], valid[part.within(box)] = self._resample(part)
        return image, valid

    def _resample(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        exact = np.array(box) * self.factor
        source = Box(*map(math.floor, exact[:2]), *map(math.ceil, exact[2:]))
        # Pillow's box filter takes whole pixels or none, so it suits whole factors alone.
        whole = self.factor % 1 == 0
        source = source if whole else source.grown(math.ceil(self.factor))
        region = tuple(exact - source[:2] * 2)
        how = Image.Resampling.BOX if whole else Image.Resampling.BILINEAR

        def resized(band: np.ndarray) -> np.ndarray:
            picture = Image.fromarray(band.astype(np.float32))
            return np.asarray(picture.resize(box.shape[::-1], how, region))

        pixels, present = self.native.read(source)
        share = resized(present)
        valid = (share >= 0.5) & self.covered(box)
        # Nodata is read as 0, so dividing by the valid share keeps it out of the mean.
        image = np.stack([resized(band) for band in pixels]) / share.clip(0.5) * valid
        return image if self.dtype.kind == 'f' else image.round(), valid


def at_resolution(mosaics: Sequence[Mosaic], resolution: float | None) -> list[Mosaic]:
    """Resample mosaics that do not have a resolution already.

    Args:
        mosaics: Imagery on its files' own grid.
        resolution: A pixel's side on the ground in metres, or None to leave them as they are.
    """
    return [mosaic if resolution is None else _resampled(mosaic, resolution) for mosaic in mosaics]


def pixel_sides(mosaics: Sequence[Mosaic]) -> list[float | None]:
    """Return each mosaic's metres a pixel, measured once for all of one CRS and pixel size."""
    kinds = [(id(mosaic.crs), round(math.log(mosaic.pixel_size), 2)) for mosaic in mosaics]
    areas = {kind: m.pixel_area for kind, m in dict(zip(kinds, mosaics, strict=True)).items()}
    return [(area := areas[kind]) and area**0.5 for kind in kinds]


def within_resolutions(mosaics: Sequence[Mosaic], known: Sequence[float]) -> list[Mosaic]:
    """Resample the mosaics whose pixels are far finer or coarser than a network knows.

    Args:
        mosaics: Imagery on its files' own grid. Any with no CRS is left as it is.
        known: The least and the most metres a pixel that it was trained on.
    """
    result, changed = list(mosaics), []
    for n, side in enumerate(pixel_sides(mosaics)):
        if side and not known[0] / SLACK <= side <= known[1] * SLACK:
            changed.append((mosaics[n].name, side, min(max(side, known[0]), known[1])))
            result[n] = _resampled(mosaics[n], changed[-1][2])
    for name, side, wanted in changed[:1]:
        log.info(f'{name} is resampled from {side:.3g} to the {wanted:.3g} m a pixel of training.')
    return result


def _resampled(mosaic: Mosaic, resolution: float) -> Mosaic:
    if not (area := mosaic.pixel_area):
        raise InputError(
            f'resolution={resolution} is in metres, but {mosaic.name} has no CRS. Leave it out.'
        )
    factor = resolution / area**0.5
    if not FACTORS[0] <= factor <= FACTORS[1]:
        raise InputError(
            f'resolution={resolution} must be from {FACTORS[0]} to {FACTORS[1]} times that of '
            f'{mosaic.name}, which has {area**0.5:.3g} metres a pixel.'
        )
    if abs(factor - round(factor)) < SNAP * factor:
        factor = round(factor)
    return mosaic if factor == 1 else ResampledMosaic(mosaic, factor)
