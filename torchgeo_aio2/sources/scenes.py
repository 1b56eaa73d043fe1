"""Single images: their files, georeference and valid pixels."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioIOError
from rasterio.windows import Window

from ..errors import InputError, listing
from ..files import find_rasters
from .rasters import open_raster, unreadable
from .tiles import WEB_MERCATOR, Tile, find_tiles, other_levels

log = logging.getLogger(__name__)

MAX_BANDS = 512
MAX_SIDE = 1_000_000
MAX_PIXELS = 10**11
#: Pixel space is drawn as GIS programs draw it: x is the column, y is minus the row.
PIXEL_SPACE = Affine.scale(1, -1)

Images = str | Path | Sequence[str | Path | Sequence[str | Path]]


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

    @classmethod
    def of(cls, path: Path, default_crs: CRS | None = None) -> 'Georeference':
        """Read a file's georeference; an identity transform counts as none.

        Args:
            path: A raster file.
            default_crs: The CRS of a file that has a transform but no CRS, as with a world file.
        """
        raster = open_raster(path)
        if max(raster.shape) > MAX_SIDE:
            raise InputError(f'{path} is {raster.shape}, over the limit of {MAX_SIDE:,} px a side.')
        if raster.transform.is_identity:
            return cls(None, None, raster.shape)
        crs = _crs(raster.crs.to_wkt()) if raster.crs else default_crs
        return cls(crs, raster.transform, raster.shape)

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
        height, width = self.shape
        corners = np.array([[0, width, 0, width], [0, 0, height, height]])
        shifts = np.array(~other.transform @ self.transform @ tuple(corners)) - corners
        offset = shifts[:, :1].round()
        on_grid = np.abs(shifts - offset).max() <= tolerance
        return (int(offset[0, 0]), int(offset[1, 0])) if on_grid else None


@lru_cache
def _crs(text: str) -> CRS:
    return CRS(text)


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

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return a window's pixels, ``(C, H, W)``, and which of them are valid, ``(H, W)``."""
        raise NotImplementedError


@dataclass(frozen=True)
class Scene(ImageSource):
    """An image in one file, or in one file for each band.

    Attributes:
        parts: Each file, with the numbers of the bands to read from it.
        alpha_is_data: Whether a band that is marked as alpha really holds measurements.
    """

    parts: tuple[tuple[Path, tuple[int, ...]], ...]
    alpha_is_data: bool = False

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        stack, valid = [], np.ones((window.height, window.width), bool)
        for path, bands in self.parts:
            raster = open_raster(path)
            try:
                stack.append(raster.read(bands, window=window))
                valid &= self._mask(raster, bands, window, stack[-1])
            except RasterioIOError as error:
                raise unreadable(path, error) from error
        return stack[0] if len(stack) == 1 else np.concatenate(stack, dtype=self.dtype), valid

    def _mask(self, raster: Any, bands: tuple, window: Window, pixels: np.ndarray) -> np.ndarray:
        valid = np.ones(pixels.shape[1:], bool)
        flags = raster.mask_flag_enums[bands[0] - 1]
        if MaskFlags.nodata in flags:
            present = raster.read_masks(bands, window=window).astype(bool)
            # A dark or bright pixel may have 0 or 255 in one band; -9999 is never real.
            plausible = raster.nodata == 0 or pixels.dtype == np.uint8
            valid &= present.any(0) if plausible else present.all(0)
        elif MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
            valid &= raster.read_masks(bands[0], window=window).astype(bool)
        if not self.alpha_is_data and ColorInterp.alpha in (kinds := raster.colorinterp):
            valid &= raster.read(kinds.index(ColorInterp.alpha) + 1, window=window).astype(bool)
        if pixels.dtype.kind == 'f':  # NaN, and the lowest float, often go undeclared.
            valid &= (np.abs(pixels) < 1e30).all(0)
        return valid


def find_scenes(
    images: Images, argument: str, bands: Sequence[int | str] | None = None, crs: CRS | None = None
) -> list[Scene]:
    """Inspect the images that a setting names.

    Args:
        images: A file, folder or glob, or a list of them. An inner list is one scene's bands.
        argument: The setting's name, for messages.
        bands: Numbers from 1, or descriptions; default all but alpha.
        crs: The CRS of files that are georeferenced by a world file alone.
    """
    stacks: list[tuple[Path, ...]] = []
    for entry in [images] if isinstance(images, str | Path) else images:
        if isinstance(entry, str | Path):
            stacks += [(path,) for path in find_rasters(entry, argument)]
        else:
            stacks.append(tuple(path for part in entry for path in find_rasters(part, argument)))
    if not stacks or not all(stacks):
        raise InputError(f'{argument} is an empty list. Name a file, folder or glob.')
    stacks = _without_vrt_sources(list(dict.fromkeys(stacks)))
    tiles = find_tiles(stack[0] for stack in stacks)
    unused = other_levels(tiles, argument)
    stacks = [stack for stack in stacks if stack[0] not in unused]
    alpha_is_data = any(_alpha_is_data(path) for stack in stacks[:16] for path in stack)
    if alpha_is_data:
        log.info(f'{argument}: the band marked as alpha holds measurements, and is used as one.')
    scenes = [_inspect(stack, bands, crs, alpha_is_data) for stack in stacks]
    scenes = [_as_tile(scene, tiles.get(scene.path)) for scene in scenes]
    require_alike(scenes)
    if (pixels := sum(math.prod(scene.shape) for scene in scenes)) > MAX_PIXELS:
        raise InputError(
            f'{argument}: {pixels:,} pixels, over the limit of {MAX_PIXELS:,}. Name a part of them.'
        )
    return scenes


def _as_tile(scene: Scene, tile: Tile | None) -> Scene:
    """Georeference a square image by its name, unless its file does."""
    height, width = scene.shape
    if tile is None or scene.transform or height != width:
        return scene
    return replace(scene, crs=_crs(WEB_MERCATOR), transform=tile.transform(width))


def require_alike(scenes: Sequence[Scene]) -> None:
    """Raise if scenes differ in their number of bands, or only some have a transform or CRS."""
    first = scenes[0]
    for scene in scenes:
        if scene.count != first.count:
            raise InputError(
                f'{scene.path} has {scene.count} bands, but {first.path} has {first.count}. '
                'Choose the common ones with `bands`, or leave the file out.'
            )
        kinds = [(s.transform is None, s.crs is None) for s in (scene, first)]
        if kinds[0] != kinds[1]:
            lacking, other = (scene, first) if kinds[0] > kinds[1] else (first, scene)
            raise InputError(
                f'{lacking.path} lacks the georeference that {other.path} has. Georeference it, '
                'set images_crs if only its CRS is missing, or leave it out.'
            )


def _without_vrt_sources(stacks: list[tuple[Path, ...]]) -> list[tuple[Path, ...]]:
    """Skip the files behind a VRT that lies beside them, which would count twice."""
    vrts = [stack[0] for stack in stacks if stack[0].suffix.lower() == '.vrt']
    sources = {Path(name).resolve() for vrt in vrts for name in open_raster(vrt).files[1:]}
    return [stack for stack in stacks if not sources or stack[0].resolve() not in sources]


def _alpha_is_data(path: Path) -> bool:
    """GDAL marks the fourth of four byte bands as alpha by default, near infrared included."""
    raster = open_raster(path)
    if ColorInterp.alpha not in raster.colorinterp:
        return False
    middle = Window(raster.width // 2 - 128, raster.height // 2 - 128, 256, 256)
    try:
        band = raster.colorinterp.index(ColorInterp.alpha) + 1
        alpha = raster.read(band, window=middle.crop(*raster.shape))
    except RasterioIOError as error:
        raise unreadable(path, error) from error
    return bool(((alpha > 0) & (alpha < alpha.max())).mean() > 0.5)


def _inspect(
    stack: tuple[Path, ...],
    wanted: Sequence[int | str] | None,
    crs: CRS | None,
    alpha_is_data: bool,
) -> Scene:
    place = Georeference.of(stack[0], crs)
    available = []
    for path in stack:
        raster, own = open_raster(path), Georeference.of(path, crs)
        if own != place and (own.shape != place.shape or own.offset_in(place, 0.01) != (0, 0)):
            raise InputError(
                f'{path} is not on the pixel grid of {stack[0]}, so they are not bands of one '
                'scene. Resample them into one file or VRT first.'
            )
        if ColorInterp.palette in raster.colorinterp:
            raise InputError(
                f'{path} has a colour palette. If it is a mask, keep it apart from the images; '
                'otherwise expand it (gdal_translate -expand rgb).'
            )
        for band, kind in enumerate(raster.colorinterp, 1):
            if kind != ColorInterp.alpha or alpha_is_data:
                name = raster.descriptions[band - 1] or (path.stem if len(stack) > 1 else kind.name)
                available.append((path, band, name, raster.dtypes[band - 1]))
    names = [name for _, _, name, _ in available]
    chosen = available if wanted is None else [available[_band(b, names, stack[0])] for b in wanted]
    if not 0 < len(chosen) <= MAX_BANDS:
        raise InputError(f'{stack[0]}: {len(chosen)} bands. Choose 1 to {MAX_BANDS} with `bands`.')
    if any('complex' in dtype for *_, dtype in chosen):
        raise InputError(f'{stack[0]} holds complex numbers. Convert them to amplitudes first.')
    parts: list[tuple[Path, tuple[int, ...], str]] = []
    for path, band, _, dtype in chosen:  # One read serves neighbours of one file and type.
        if parts and parts[-1][::2] == (path, dtype):
            parts[-1] = path, (*parts[-1][1], band), dtype
        else:
            parts.append((path, (band,), dtype))
    common = np.result_type(*(part[2] for part in parts))
    files, used = tuple(part[:2] for part in parts), tuple(band[2] for band in chosen)
    where = place.crs, place.transform, place.shape
    scene = Scene(*where, str(stack[0]), common, used, files, alpha_is_data)
    scene.read(Window(place.shape[1] - 1, place.shape[0] - 1, 1, 1))  # Detects a truncated file.
    return scene


def _band(band: int | str, names: list[str], path: Path) -> int:
    if isinstance(band, str) and band in names:
        return names.index(band)
    if str(band).isdigit() and 1 <= int(band) <= len(names):
        return int(band) - 1
    raise InputError(
        f'bands: {path} has no band {band!r}. Use 1 to {len(names)}, or one of: {listing(names)}.'
    )
