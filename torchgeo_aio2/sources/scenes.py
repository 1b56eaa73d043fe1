"""Single images: their bands, georeference and valid pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from .collars import within_collar, without_voids
from .headers import Georeference
from .opening import read_raster
from .remote import Location, is_remote

#: Pixel space is drawn as GIS programs draw it: x is the column, y is minus the row.
PIXEL_SPACE = Affine.scale(1, -1)
#: Stands in for the CRS when neither of two rasters has one; GDAL then only scales and shifts.
PLANE = 'LOCAL_CS["plane"]'

Images = str | Path | Sequence[str | Path | Sequence[str | Path]]
#: A value that marks nodata; ``none`` if there is no such value, and None to look for one.
Nodata = float | Literal['none'] | None


@dataclass(frozen=True)
class ImageSource(Georeference):
    """Base class for one image, local or not. Subclasses implement :meth:`read`.

    Attributes:
        name: What identifies it in messages and review files: a path, a URL or any text.
        dtype: A type that holds every band.
        band_names: Each band's description, file name or colour.
    """

    name: str
    dtype: np.dtype
    band_names: tuple[str, ...]

    @property
    def path(self) -> Path:
        """The name as a path, for its stem and folders; no such file need exist."""
        return Path(self.name)

    @property
    def count(self) -> int:
        """The number of bands."""
        return len(self.band_names)

    @property
    def remote(self) -> bool:
        """Whether reading goes over a network."""
        return False

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return a window's pixels, ``(C, H, W)``, and which of them are valid, ``(H, W)``."""
        raise NotImplementedError


class Band(NamedTuple):
    """Where one band of a scene is stored.

    Attributes:
        location: Its file.
        dtype: The type of its stored values.
        grid: The file's georeference, if it is not the scene's.
        number: Its number in the file, from 1.
        scale: What stored values are multiplied by.
        offset: What is then added.
    """

    location: Location
    dtype: str
    grid: Georeference | None
    number: int
    scale: float = 1
    offset: float = 0


def common_type(bands: Sequence[Band]) -> np.dtype:
    """Return a type that holds the values of all bands, once they are scaled."""
    scaled = any((band.scale, band.offset) != (1, 0) for band in bands)
    stored = np.result_type(*{band.dtype for band in bands})
    return np.result_type(stored, 'float32') if scaled else stored


@dataclass(frozen=True)
class Scene(ImageSource):
    """An image in one file, or in one file for each band.

    Attributes:
        bands: Where each band is.
        described: Whether the band names were given, and are not just GDAL's default colours.
        alpha_is_data: Whether a band that is marked as alpha really holds measurements.
        nodata: The user's setting.
        collar: The value that has been found to fill the files beyond their imagery.
        origin: The (column, row) in the files at which the scene starts.
    """

    bands: tuple[Band, ...]
    described: bool = False
    alpha_is_data: bool = False
    nodata: Nodata = None
    collar: float | None = None
    origin: tuple[int, int] = (0, 0)

    @property
    def remote(self) -> bool:
        return is_remote(self.bands[0].location)

    @property
    def first_file(self) -> tuple[Location, tuple[int, ...]]:
        """The file of the first band, and the numbers of all the bands that are read from it."""
        location = self.bands[0].location
        return location, tuple(band.number for band in self.bands if band.location == location)

    def with_bands(self, order: Sequence[int], scaled: bool = True) -> Self:
        """Return the scene with some of its bands.

        Args:
            order: Their positions, from 0.
            scaled: Whether the scale and offset that the files declare still apply.
        """
        bands = tuple(self.bands[n] if scaled else Band(*self.bands[n][:4]) for n in order)
        names = tuple(self.band_names[n] for n in order)
        return replace(self, bands=bands, band_names=names, dtype=common_type(bands))

    def for_resolution(self, metres: float) -> Self:
        """Return a form of the scene that is cheaper to read and fine enough, if there is one."""
        return self

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        if any(self.origin):
            x, y = self.origin
            window = Window(window.col_off + x, window.row_off + y, window.width, window.height)
        stack, valid = [], np.ones((window.height, window.width), bool)
        for (location, _, grid), own in groupby(self.bands, lambda band: band[:3]):
            numbers = tuple(band.number for band in own)
            read = partial(self._warped, grid) if grid else self._stored
            pixels, present = read_raster(location, lambda r: read(r, numbers, window))  # noqa: B023
            if self.nodata is None and pixels.dtype.kind != 'u':
                without_voids(pixels, present, location)
            stack.append(pixels)
            valid &= present
        if (blank := self._undeclared(stack, window)) is not None:
            valid &= ~blank

        image = stack[0] if len(stack) == 1 else np.concatenate(stack, dtype=self.dtype)
        image = image.astype(self.dtype, copy=False)
        for values, band in zip(image, self.bands, strict=True):
            if (band.scale, band.offset) != (1, 0):
                values[:] = values * band.scale + band.offset
        return image, valid

    def _stored(
        self, raster: rasterio.DatasetReader, bands: tuple[int, ...], window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        pixels = raster.read(bands, window=window)
        valid = np.ones(pixels.shape[1:], bool)
        flags = raster.mask_flag_enums[bands[0] - 1]
        if MaskFlags.nodata in flags:
            valid &= ~_absent(raster.read_masks(bands, window=window) == 0, raster.nodata, pixels)
        elif MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
            valid &= raster.read_masks(bands[0], window=window).astype(bool)
        if not self.alpha_is_data and ColorInterp.alpha in (kinds := raster.colorinterp):
            valid &= raster.read(kinds.index(ColorInterp.alpha) + 1, window=window).astype(bool)
        if pixels.dtype.kind == 'f':  # NaN, and the lowest float, often go undeclared.
            valid &= (np.abs(pixels) < 1e30).all(0)
        return pixels, valid

    def _warped(
        self,
        own: Georeference,
        raster: rasterio.DatasetReader,
        bands: tuple[int, ...],
        window: Window,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read a file that has another grid. Its nearest pixels are taken, so voids stay sharp."""
        assert self.transform is not None
        crs = self.crs.to_wkt() if self.crs else PLANE
        transform = self.transform @ Affine.translation(window.col_off, window.row_off)
        grid = {'crs': crs, 'transform': transform, 'width': window.width, 'height': window.height}
        source = {'src_crs': own.crs.to_wkt() if own.crs else crs, 'src_transform': own.transform}
        how = {'dtype': 'float64', 'nodata': np.nan, 'resampling': Resampling.nearest}
        with WarpedVRT(raster, tolerance=1e-6, **source, **grid, **how) as warped:
            pixels = warped.read(bands)
        valid = (np.abs(pixels) < 1e30).all(0)
        return np.where(valid, pixels, 0).astype(raster.dtypes[bands[0] - 1]), valid

    def _undeclared(self, stack: list[np.ndarray], window: Window) -> np.ndarray | None:
        """Mark the pixels that have the user's nodata value, or lie in the collar."""
        value = self.collar if self.nodata is None else self.nodata
        if value is None or isinstance(value, str):
            return None
        # A colour file speaks for the others: a height beside it has no collar.
        marked = [own == value for own in stack]
        blank = np.logical_and.reduce(
            [m.all(0) for m in marked[: 1 if len(stack[0]) > 2 else None]]
        )
        if self.nodata is not None:
            pairs = zip(marked, stack, strict=True)
            others = [m.any(0) for m, own in pairs if not _is_plausible(value, own)]
            return np.logical_or.reduce([blank, *others])
        if value and blank.any() and not self.bands[0].grid:
            blank &= within_collar(*self.first_file, value, window)
        return blank


def _is_plausible(nodata: float, pixels: np.ndarray) -> bool:
    """A dark or bright pixel may have 0 or 255 in one band; -9999 is never real."""
    return nodata == 0 or pixels.dtype == np.uint8


def _absent(marked: np.ndarray, nodata: float, pixels: np.ndarray) -> np.ndarray:
    return marked.all(0) if _is_plausible(nodata, pixels) else marked.any(0)
