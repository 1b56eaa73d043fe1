"""Turning a setting such as `images` into scenes that are alike."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from geopandas import GeoSeries
from pyproj import CRS
from rasterio.enums import ColorInterp

from ...errors import InputError, listing
from ..bands import band_order
from ..collars import GRID, find_collar, is_quick, sample
from ..headers import Georeference, RasterHeader, bounds_in, footprint, parsed_crs, read_header
from ..levels import levels, require_same_range
from ..opening import read_raster
from ..remote import gdal_name, is_local
from ..scenes import Band, Images, Nodata, Scene, common_type
from .files import find_rasters, without_sources
from .stac import is_stac, stac_stacks
from .stacks import Stack, refuse_unnamed_bands, stack_bands
from .tiles import WEB_MERCATOR, Tile, find_tiles, other_levels
from .xyz import is_template, tile_scene

log = logging.getLogger(__name__)

MAX_BANDS = 512
MAX_PIXELS = 10**11
#: What a set's files do not declare is judged from this many of them.
SAMPLED_FILES = 48


def find_scenes(
    images: Images,
    argument: str,
    bands: Sequence[int | str] | None = None,
    crs: CRS | None = None,
    nodata: Nodata = None,
    places: Callable[[], GeoSeries | None] = lambda: None,
) -> list[Scene]:
    """Inspect the images that a setting names.

    Args:
        images: A file, folder, glob, URL, STAC item or tile server, or a list of them. An inner
            list is one scene's bands.
        argument: The setting's name, for messages.
        bands: Numbers from 1, or descriptions; default all but alpha.
        crs: The CRS of files that are georeferenced by a world file alone.
        nodata: A value that marks nodata; by default a collar is looked for.
        places: Returns the shapes that a tile server's scene is to cover.
    """
    entries = [images] if isinstance(images, str | Path) else list(images)
    servers = [entry for entry in entries if isinstance(entry, str) and is_template(entry)]
    stacks = _stacks([entry for entry in entries if entry not in servers], argument, bands)
    if not (stacks or servers) or not all(stacks):
        raise InputError(f'{argument} is an empty list. Name a file, folder or glob.')

    tiles = find_tiles(stack[0].path for stack in stacks)
    unused = other_levels(tiles, argument)
    stacks = [stack for stack in stacks if not unused or stack[0].path not in unused]
    alpha_is_data = any(_alpha_is_data(header) for stack in _some(stacks) for header in stack)
    if alpha_is_data:
        log.info(f'{argument}: the band marked as alpha holds measurements, and is used as one.')
    scenes = [_scene(stack, crs, alpha_is_data, nodata) for stack in stacks]
    scenes = [_as_tile(scene, tiles.get(scene.path)) for scene in scenes] if tiles else scenes
    if nodata is None and (collar := find_collar(s.first_file for s in _some(scenes))) is not None:
        log.info(f'{argument}: a collar of {collar} is taken for nodata; `nodata: none` keeps it.')
        scenes = [replace(scene, collar=collar) for scene in scenes]
    scenes += [replace(tile_scene(url, argument, places()), nodata=nodata) for url in servers]

    scenes = [_chosen(scene, bands) for scene in _named_apart(scenes)]
    first = scenes[0]
    scenes = [
        in_order(scene, first.band_names, first.name, bands)
        if scene.count == first.count
        else scene
        for scene in scenes
    ]
    require_alike(scenes)
    if (pixels := sum(math.prod(scene.shape) for scene in scenes)) > MAX_PIXELS:
        raise InputError(
            f'{argument}: {pixels:,} pixels, over the limit of {MAX_PIXELS:,}. Name a part of '
            'them or, for a tile server, a smaller `area`.'
        )
    return scenes


def _stacks(entries: list, argument: str, bands: Sequence[int | str] | None) -> list[Stack]:
    """Return the files of each scene, in the order of the entries."""

    def headers(entry: str | Path) -> list[RasterHeader]:
        if is_local(entry):
            return find_rasters(entry, argument, ours_too=False)
        return [read_header(gdal_name(str(entry)))]

    stacks: list[Stack] = []
    loose: list[list[RasterHeader]] = []
    for entry in entries:
        if not isinstance(entry, str | Path):
            stacks.append(tuple(header for part in entry for header in headers(part)))
        elif is_stac(str(entry)):
            stacks += stac_stacks(str(entry), argument, bands)
        else:
            loose.append(headers(entry))
            stacks += [(header,) for header in loose[-1]]

    files = {header.location: header for own in loose for header in own}
    grouped = stack_bands(without_sources(list(files.values())), argument)
    by_first = {stack[0].location: stack for stack in grouped}
    for own in loose:
        refuse_unnamed_bands([h for h in own if len(by_first.get(h.location, ())) == 1], argument)
    found = (
        by_first.get(stack[0].location) if len(stack) == 1 and stack[0].location in files else stack
        for stack in stacks
    )
    unique = {tuple(h.location for h in stack): stack for stack in found if stack is not None}
    return list(unique.values())


def _some[T](items: list[T]) -> list[T]:
    return items[:: -(-len(items) // SAMPLED_FILES) or 1]


def _alpha_is_data(header: RasterHeader) -> bool:
    """GDAL marks the fourth of four byte bands as alpha by default, near infrared included."""
    kinds = [band.kind for band in header.bands]
    if ColorInterp.alpha not in kinds:
        return False

    def read(raster: rasterio.DatasetReader) -> np.ndarray:
        number = kinds.index(ColorInterp.alpha) + 1
        return sample(raster, (number,), GRID if is_quick(raster) else 8)

    alpha = read_raster(header.location, read)
    # A real alpha band is opaque nearly wherever it is not clear.
    return bool(np.count_nonzero((alpha > 0) & (alpha < alpha.max())) > np.count_nonzero(alpha) / 2)


def _scene(stack: Stack, crs: CRS | None, alpha_is_data: bool, nodata: Nodata) -> Scene:
    """Lay a stack's bands on its finest grid."""
    places = [own.place for own in stack]
    if crs:
        places = [replace(p, crs=p.crs or crs) if p.transform else p for p in places]
    place = min(places, key=lambda p: _pixel_area(p, places[0]))
    bands, names = [], []
    for header, own in zip(stack, places, strict=True):
        grid = None if own is place else _other_grid(header, own, place, stack[0])
        for number, (kind, description, dtype, *scaling) in enumerate(header.bands, 1):
            if kind == ColorInterp.palette:
                raise InputError(
                    f'{header.name} has a colour palette. If it is a mask, keep it apart from the '
                    'images; otherwise expand it (gdal_translate -expand rgb).'
                )
            if 'complex' in dtype:
                raise InputError(
                    f'{header.name} holds complex numbers. Convert them to amplitudes.'
                )
            if kind != ColorInterp.alpha or alpha_is_data:
                bands.append(Band(header.location, dtype, grid, number, *scaling))
                by_file = len(stack) > 1 and len(header.bands) == 1
                names.append(description or (header.path.stem if by_file else kind.name))
    if not bands:
        raise InputError(f'{stack[0].name} has only an alpha band.')
    described = len(stack) > 1 or any(band.description for band in stack[0].bands)
    return Scene(
        place.crs,
        place.transform,
        place.shape,
        name=stack[0].name,
        dtype=common_type(bands),
        band_names=tuple(names),
        bands=tuple(bands),
        described=described,
        alpha_is_data=alpha_is_data,
        nodata=nodata,
    )


def _pixel_area(place: Georeference, first: Georeference) -> float:
    if place.crs is first.crs or not place.transform:
        return abs(place.transform.determinant) if place.transform else 1
    bounds = bounds_in(place, first)
    return np.prod(bounds[2:] - bounds[:2]) / math.prod(place.shape)


def _other_grid(
    header: RasterHeader, own: Georeference, place: Georeference, first: RasterHeader
) -> Georeference | None:
    """Return a file's grid if it has to be resampled to its scene's; refuse one that cannot be."""
    if own == place or (own.shape == place.shape and own.offset_in(place, 0.01) == (0, 0)):
        return None
    a, b = bounds_in(own, place), footprint(place)
    common = (np.minimum(a, b)[2:] - np.maximum(a, b)[:2]).clip(0).prod()
    if not (own.transform and place.transform) or common < (b[2:] - b[:2]).prod() / 2:
        raise InputError(
            f'{header.name} does not show the ground of {first.name}, so they are not bands of one '
            'scene. Without a georeference, they must have one pixel grid.'
        )
    return own


def _as_tile(scene: Scene, tile: Tile | None) -> Scene:
    """Georeference a square image by its name, unless its file does."""
    height, width = scene.shape
    if tile is None or scene.transform or height != width:
        return scene
    return replace(scene, crs=parsed_crs(WEB_MERCATOR), transform=tile.transform(width))


def _named_apart(scenes: list[Scene]) -> list[Scene]:
    """Number the URLs that differ only in their queries, which are left out of names."""
    counts = Counter(scene.name for scene in scenes)
    return [
        replace(scene, name=f'{scene.name}#{n}')
        if counts[scene.name] > 1 and scene.remote
        else scene
        for n, scene in enumerate(scenes, 1)
    ]


def _chosen(scene: Scene, wanted: Sequence[int | str] | None) -> Scene:
    if wanted is not None:
        scene = scene.with_bands([_band(band, scene) for band in wanted]) if wanted else scene
    if wanted == [] or scene.count > MAX_BANDS:
        raise InputError(
            f'{scene.name}: {scene.count} bands. Choose 1 to {MAX_BANDS} with `bands`.'
        )
    return scene


def _band(band: int | str, scene: Scene) -> int:
    names = scene.band_names
    if isinstance(band, str) and band in names:
        return names.index(band)
    if str(band).isdigit() and 1 <= int(band) <= len(names):
        return int(band) - 1
    if len(names) > 1 and len(order := band_order(names, [str(band)]) or []) == 1:
        return order[0]
    raise InputError(
        f'bands: {scene.name} has no band {band!r}. Use 1 to {len(names)}, or one of: '
        f'{listing(names)}.'
    )


def in_order(scene: Scene, names: Sequence[str], owner: str, bands: object) -> Scene:
    """Put a scene's named bands in the order of other imagery's.

    Args:
        scene: If it has further bands besides all of those, they are left out.
        names: The other imagery's band names.
        owner: What messages call that.
        bands: The setting. It overrules the colours that GDAL gives to bands with no name.
    """
    if scene.band_names == tuple(names) or (bands and not scene.described):
        return scene
    if (order := band_order(scene.band_names, names)) is None:
        raise InputError(
            f'{scene.name} has the bands [{listing(scene.band_names)}], but {owner} has '
            f'[{listing(names)}]. Give imagery with those, or correct its band descriptions.'
        )
    return scene.with_bands(order)


def require_alike(scenes: Sequence[Scene]) -> None:
    """Raise if scenes differ in their bands or range, or only some have a transform or CRS."""
    first = scenes[0]
    for scene in scenes:
        if scene.count != first.count:
            raise InputError(
                f'{scene.name} has {scene.count} bands, but {first.name} has {first.count}. '
                'Choose the common ones with `bands`, or leave the file out. To stack them as one '
                'scene, nest the list: [[a.tif, b.tif]].'
            )
        kinds = [(s.transform is None, s.crs is None) for s in (scene, first)]
        if kinds[0] != kinds[1]:
            lacking, other = (scene, first) if kinds[0] > kinds[1] else (first, scene)
            raise InputError(
                f'{lacking.name} lacks the georeference that {other.name} has. Georeference it, '
                'set images_crs if only its CRS is missing, or leave it out.'
            )
    if any(scene.dtype != first.dtype for scene in scenes):
        found = list(levels(scenes))
        for other_level in found[1:]:
            require_same_range(found[0], other_level)
