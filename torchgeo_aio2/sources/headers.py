"""What a raster says about itself, read in one opening."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS
from rasterio.enums import ColorInterp
from rasterio.warp import transform_bounds
from rasterio.windows import Window

from ..errors import InputError
from .opening import PLAIN, open_once, read_raster
from .remote import Location, public_name

MAX_SIDE = 1_000_000
#: The tag in which our own rasters record the imagery that they were made from.
SOURCE_TAG = 'AIO2_SOURCE'
#: How the picture of `check` is stamped.
CHECK_SOFTWARE = 'torchgeo-aio2 check'


@dataclass(frozen=True)
class Georeference:
    """A raster's CRS and pixel grid.

    Attributes:
        crs: None if it is unknown.
        transform: From pixels to the CRS; None if the raster is not georeferenced.
        shape: Height and width in pixels.
    """

    crs: CRS | None
    transform: Affine | None
    shape: tuple[int, int]

    def offset_in(self, other: 'Georeference', tolerance: float) -> tuple[int, int] | None:
        """Return this raster's (column, row) on another's pixel grid, or None if not aligned.

        Args:
            other: The raster whose pixel grid counts; it must have the same CRS to be aligned.
            tolerance: How far each corner may lie from its aligned position, in pixels.
        """
        if self.transform is None or other.transform is None:
            return None
        if self.crs is not other.crs and self.crs != other.crs:
            return None
        (height, width), t = self.shape, other._inverse @ self.transform
        column, row = round(t.c), round(t.f)
        errors = (
            max(
                abs(t.c - column + (t.a - 1) * x + t.b * y),
                abs(t.f - row + t.d * x + (t.e - 1) * y),
            )
            for x, y in ((0, 0), (width, 0), (0, height), (width, height))
        )
        return (column, row) if max(errors) <= tolerance else None

    @cached_property
    def _inverse(self) -> Affine:
        return ~(self.transform or Affine.identity())


class BandHeader(NamedTuple):
    """One band of a file.

    Attributes:
        kind: Its colour, or whether it is alpha or a palette.
        description: Its name, if it has one.
        dtype: The type of its stored values.
        scale: What they are to be multiplied by.
        offset: What is then to be added.
    """

    kind: ColorInterp
    description: str | None
    dtype: str
    scale: float
    offset: float


class RasterHeader(NamedTuple):
    """One file.

    Attributes:
        location: Where it is.
        place: Its georeference.
        bands: Empty for a container of other rasters.
        sources: The other files that it is made of.
        subdatasets: GDAL's names for the rasters in it.
        is_ours: Whether this package wrote it.
        by_points: Whether it is placed only by control points.
    """

    location: Location
    place: Georeference
    bands: tuple[BandHeader, ...]
    sources: tuple[str, ...] = ()
    subdatasets: tuple[str, ...] = ()
    is_ours: bool = False
    by_points: bool = False

    @property
    def name(self) -> str:
        """What messages call it."""
        return public_name(self.location)

    @property
    def path(self) -> Path:
        """The name as a path, for its stem and folders."""
        return self.location if isinstance(self.location, Path) else Path(self.name)


def read_header(location: Location) -> RasterHeader:
    """Describe a raster, and refuse it if it is truncated or too large."""
    if isinstance(location, str):
        return read_raster(location, lambda raster: _describe(location, raster))
    with open_once(location) as raster:
        if raster.count and not _last_block_is_there(location, raster):
            raster.read(1, window=Window(raster.width - 1, raster.height - 1, 1, 1))
        return _describe(location, raster)


def _last_block_is_there(path: Path, raster: rasterio.DatasetReader) -> bool:
    """Tell that a TIFF is whole from its index, which is quicker than decoding its end."""
    if raster.driver != 'GTiff':
        return False
    height, width = raster.block_shapes[0]
    block = f'{(raster.width - 1) // width}_{(raster.height - 1) // height}'
    start, size = (
        raster.get_tag_item(f'BLOCK_{name}_{block}', 'TIFF', raster.count)
        for name in ('OFFSET', 'SIZE')
    )
    if start and size and int(start) + int(size) > path.stat().st_size:
        raise OSError('the file ends before its last block; it is truncated')
    return bool(start and size)


def _describe(location: Location, raster: rasterio.DatasetReader) -> RasterHeader:
    if max(raster.shape) > MAX_SIDE:
        raise InputError(f'{location} is {raster.shape}, over the limit of {MAX_SIDE:,} px a side.')
    transform = None if raster.transform.is_identity else raster.transform
    crs = parsed_crs(raster.crs.to_wkt()) if transform and raster.crs else None
    columns = raster.colorinterp, raster.descriptions, raster.dtypes, raster.scales, raster.offsets
    is_ours = raster.get_tag_item(SOURCE_TAG) or raster.get_tag_item('Software') == CHECK_SOFTWARE
    return RasterHeader(
        location,
        Georeference(crs, transform, raster.shape),
        tuple(map(BandHeader, *columns)),
        () if raster.driver in PLAIN else tuple(raster.files[1:]),
        () if raster.count else tuple(raster.subdatasets),
        bool(is_ours),
        transform is None and bool(raster.gcps[0] or raster.rpcs),
    )


@lru_cache
def parsed_crs(text: str) -> CRS:
    """Return one object for each CRS, which makes comparing them quick."""
    return CRS(text)


def corners(places: Sequence[Georeference]) -> np.ndarray:
    """Return rasters' corners, ``(N, 4, 2)``, row by row; in pixels if there is no transform."""
    transforms = (place.transform or Affine.identity() for place in places)
    matrices = np.array([[(t.a, t.d), (t.b, t.e), (t.c, t.f)] for t in transforms])
    sizes = np.array([(*place.shape[::-1], 1) for place in places])
    return sizes[:, None] * [(0, 0, 1), (1, 0, 1), (0, 1, 1), (1, 1, 1)] @ matrices


def footprint(place: Georeference) -> np.ndarray:
    """Return the bounds of a raster's :func:`corners`."""
    (points,) = corners([place])
    return np.concatenate([points.min(0), points.max(0)])


def bounds_in(place: Georeference, other: Georeference) -> np.ndarray:
    """Return a raster's bounds in the CRS of another.

    Args:
        place: The raster. If it has no CRS, it is taken to have the other's.
        other: The other.
    """
    same = place.crs == other.crs or not (place.crs and other.crs)
    bounds = footprint(place)
    return bounds if same else np.array(transform_bounds(place.crs, other.crs, *bounds))
