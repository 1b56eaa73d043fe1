"""Nodata that a file does not declare: white or black collars, and voids such as -9999."""

import logging
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window
from scipy import ndimage

from .opening import read_raster, version_of
from .remote import Location, public_name

log = logging.getLogger(__name__)

#: No sensor measures these.
VOIDS = (-9999, -32767, -32768, -99999)
#: A file is judged from a grid of samples with this side.
GRID = 64
#: Sampling a file with no overviews decodes most of it, which is quick up to this many pixels.
QUICK_PIXELS = 1 << 22
#: A collar runs along this share of a file's border, or this many pixels of it.
BORDER_SHARE, BORDER_PIXELS = 0.25, 600


def is_quick(raster: rasterio.DatasetReader) -> bool:
    """Say whether all of a raster can be sampled at little cost."""
    return raster.width * raster.height <= QUICK_PIXELS or bool(raster.overviews(1))


def sample(raster: rasterio.DatasetReader, bands: tuple[int, ...], side: int = GRID) -> np.ndarray:
    """Read evenly spread pixels of a whole raster.

    Args:
        raster: An open raster.
        bands: Their numbers.
        side: The most samples along each axis.
    """
    shape = len(bands), min(side, raster.height), min(side, raster.width)
    return raster.read(bands, out_shape=shape)


def _from_border(blank: np.ndarray) -> np.ndarray:
    """Keep the parts of a mask that reach its border."""
    ids = ndimage.label(np.pad(blank, 1, constant_values=True))[0]
    return (ids == 1)[1:-1, 1:-1]


def find_collar(files: Iterable[tuple[Location, tuple[int, ...]]]) -> float | None:
    """Return the value that fills the files beyond their imagery, if they do not declare it.

    Args:
        files: Some files of a set, each with the numbers of its bands.
    """
    votes: dict[float, np.ndarray] = {}
    for location, bands in files:
        for value, counts in read_raster(location, lambda r, b=bands: _evidence(r, b)).items():  # type: ignore[misc]
            votes[value] = votes.get(value, 0) + counts
    # Overexposed roofs and deep shadows fade into the value; a collar ends at once.
    sharp = {value: blank for value, (blank, nearly) in votes.items() if nearly < blank / 4}
    return max(sharp, key=sharp.__getitem__, default=None)


def _evidence(raster: rasterio.DatasetReader, bands: tuple[int, ...]) -> dict[float, np.ndarray]:
    """Count the samples of a collar, and those that nearly have its value, for black and white."""
    dtype = np.dtype(raster.dtypes[bands[0] - 1])
    if dtype.kind == 'f' and len(bands) < 3:  # Heights above the ground are 0 almost everywhere.
        return {}
    values = [0, np.iinfo(dtype).max] if dtype.kind == 'u' else [0]
    if not is_quick(raster):
        corners = (
            Window(x, y, 1, 1) for x in (0, raster.width - 1) for y in (0, raster.height - 1)
        )
        seen = [raster.read(bands, window=corner) for corner in corners]
        values = [value for value in values if any((own == value).all() for own in seen)]
        if not values:
            return {}

    pixels = sample(raster, bands)
    found: dict[float, np.ndarray] = {}
    declared = raster.dataset_mask(out_shape=pixels.shape[1:]) == 0
    for value in values:
        distance = np.abs(pixels - float(value)).max(0)
        blank = (distance == 0) & ~declared
        collar = _from_border(blank)
        share = np.concatenate([collar[0], collar[-1], collar[:, 0], collar[:, -1]]).mean()
        long = share >= min(BORDER_SHARE, BORDER_PIXELS / (2 * sum(raster.shape)))
        # Imagery is in one piece, and varies; objects on a plain ground are neither.
        pieces = np.bincount(ndimage.label(~blank)[0].ravel(), minlength=2)[1:]
        is_imagery = pieces.max() > pieces.sum() / 2 and len(np.unique(pixels[:, ~blank])) > 8
        nearly = (distance > 0) & (distance < 6)
        found[value] = np.array([collar.sum() * (long and is_imagery), nearly.sum()])
    return found


def within_collar(
    location: Location, bands: tuple[int, ...], value: float, window: Window
) -> np.ndarray:
    """Mark the part of a window that is in or near a file's collar, and so on no white roof.

    Args:
        location: The file.
        bands: Their numbers.
        value: The collar's value.
        window: In the file's pixels.
    """
    cells, (height, width) = _cells(location, bands, value, version_of(location))
    rows, columns = (np.arange(*span) for span in window.toranges())
    return cells[np.ix_(rows * cells.shape[0] // height, columns * cells.shape[1] // width)]


@lru_cache(1024)
def _cells(location: Location, bands: tuple[int, ...], value: float, _: object) -> tuple:
    pixels, shape = read_raster(location, lambda raster: (sample(raster, bands), raster.shape))
    collar = np.pad(_from_border((pixels == value).all(0)), 1, constant_values=True)
    return ndimage.binary_dilation(collar, np.ones((3, 3)))[1:-1, 1:-1], shape


def without_voids(pixels: np.ndarray, valid: np.ndarray, location: Location) -> None:
    """Mark undeclared voids as invalid, and say so once for a folder.

    Args:
        pixels: Stored values of a signed type, ``(C, H, W)``.
        valid: ``(H, W)``; it is changed in place.
        location: Their file.
    """
    if (pixels <= max(VOIDS)).any():
        for value in VOIDS:
            if (void := (pixels == value).any(0) & valid).any():
                valid &= ~void
                _say_void(str(Path(public_name(location)).parent), value)


@cache
def _say_void(folder: str, value: float) -> None:
    log.info(f'In {folder}, {value} is taken for nodata; `nodata: none` keeps it.')
