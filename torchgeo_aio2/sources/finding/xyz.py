"""A server of XYZ tiles as one scene, read through GDAL's WMS driver."""

import io
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape
from typing import Self

import numpy as np
import shapely
from affine import Affine
from geopandas import GeoSeries
from PIL import Image, UnidentifiedImageError

from ...errors import InputError, redacted
from ..headers import parsed_crs
from ..remote import get
from ..scenes import Band, Scene
from .tiles import HALF_WORLD, WEB_MERCATOR, Tile

log = logging.getLogger(__name__)

#: GDAL counts a raster's pixels in 32 bits, which the world exceeds from this side on.
MAX_WORLD = 2**31
ZOOMS = range(22, 5, -1)
#: A zoom level is sought at this many places.
PROBES = 5
#: The scene reaches this share of its side beyond the labels.
MARGIN = 0.05


def is_template(entry: str) -> bool:
    """Say whether an entry of `images` is the address of a tile server."""
    return '://' in entry and '{x}' in entry


@dataclass(frozen=True)
class TileScene(Scene):
    """A part of the world, at one zoom level of a tile server.

    Attributes:
        template: The address, with ``{z}``, ``{x}`` and ``{y}`` or ``{-y}``.
        extent: The bounds that are wanted, in Web Mercator.
        zooms: The levels that the server has there, finest first.
        side: A tile's side in pixels.
    """

    template: str = ''
    extent: tuple[float, ...] = ()
    zooms: tuple[int, ...] = ()
    side: int = 256

    def at_zoom(self, zoom: int) -> Self:
        """Return the scene as the whole tiles of one level."""
        west, south, east, north = self.extent
        first, last = _tile_at(west, north, zoom), _tile_at(east, south, zoom)
        shape = (last.y - first.y + 1) * self.side, (last.x - first.x + 1) * self.side
        service = _service(self.template, zoom, self.side)
        return replace(
            self,
            transform=first.transform(self.side),
            shape=shape,
            bands=tuple(band._replace(location=service) for band in self.bands),
            origin=(first.x * self.side, first.y * self.side),
        )

    def for_resolution(self, metres: float) -> Self:
        shrinking = math.cosh(self.extent[1] / HALF_WORLD * math.pi)
        whole = 2 * HALF_WORLD / shrinking / self.side
        fine = [zoom for zoom in self.zooms if whole / 2**zoom <= 1.03 * metres]
        return self.at_zoom(min(fine, default=self.zooms[0]))


def tile_scene(template: str, argument: str, places: GeoSeries | None) -> TileScene:
    """Make the scene that covers some shapes, at the finest level that the server has.

    Args:
        template: The address of a tile.
        argument: The setting that named it, for messages.
        places: The area or the labels.
    """
    template = template.replace('{zoom}', '{z}')
    if '{z}' not in template or not ('{y}' in template or '{-y}' in template):
        raise InputError(f'{argument}: {template} must have {{z}}, {{x}} and {{y}} in it.')
    if places is None or places.empty:
        raise InputError(
            f'{argument}: {template} covers the world. Say where to look, with `area` or with '
            'vector `labels`.'
        )
    shapes = places.to_crs(WEB_MERCATOR).to_numpy()
    bounds = shapely.total_bounds(shapes)
    extent = bounds + MARGIN * (bounds[2:] - bounds[:2]).max() * np.array([-1, -1, 1, 1])
    some = shapes[:: -(-len(shapes) // PROBES)]
    points = shapely.get_coordinates(shapely.point_on_surface(some))
    sides = dict(_levels(template, points))
    if not sides:
        raise InputError(
            f'{argument}: {template} has no tile at the labels or the area, at any zoom from '
            f'{ZOOMS[-1]} to {ZOOMS[0]}. Check its address and any credentials.'
        )
    zoom, side = next(iter(sides.items()))
    log.info(f'{argument}: the server has tiles up to zoom {zoom}.')
    scene = TileScene(
        parsed_crs(WEB_MERCATOR),
        Affine.identity(),
        (0, 0),
        name=redacted(template),
        dtype=np.dtype('u1'),
        band_names=('red', 'green', 'blue'),
        bands=tuple(Band('', 'uint8', None, number) for number in (1, 2, 3)),
        template=template,
        extent=tuple(extent),
        zooms=tuple(sides),
        side=side,
    )
    return scene.at_zoom(zoom)


def _levels(template: str, points: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the finest zoom level that has a tile at one of some points, and five more."""
    found = 0
    for zoom in ZOOMS:
        tiles = dict.fromkeys(_tile_at(x, y, zoom) for x, y in points)
        side = next(filter(None, (_tile_side(template, tile) for tile in tiles)), 0)
        if 0 < side << zoom < MAX_WORLD:
            yield zoom, side
            found += 1
        if found > 5 or (found and not side):
            return


def _tile_side(template: str, tile: Tile) -> int | None:
    numbers = {'{z}': tile.zoom, '{x}': tile.x, '{y}': tile.y, '{-y}': 2**tile.zoom - 1 - tile.y}
    for name, number in numbers.items():
        template = template.replace(name, str(number))
    try:
        response = get(template)
        return Image.open(io.BytesIO(response.content)).width if response.ok else None
    except UnidentifiedImageError:
        return None
    except OSError as error:  # The connection broke in the middle of the tile.
        raise InputError(f'{template} cannot be read ({error}). Try again later.') from None


def _tile_at(x: float, y: float, zoom: int) -> Tile:
    shares = np.array([HALF_WORLD + x, HALF_WORLD - y]) / (2 * HALF_WORLD)
    return Tile(zoom, *np.clip(shares * 2**zoom, 0, 2**zoom - 1).astype(int).tolist())


def _service(template: str, zoom: int, side: int) -> str:
    """Describe a server to GDAL. A tile that it lacks is transparent; other failures are errors."""
    url = escape(template.replace('{-y}', '{y}').replace('{', '${'), quote=False)
    return (
        f'<GDAL_WMS><Service name="TMS"><ServerUrl>{url}</ServerUrl></Service><DataWindow>'
        f'<UpperLeftX>{-HALF_WORLD}</UpperLeftX><UpperLeftY>{HALF_WORLD}</UpperLeftY>'
        f'<LowerRightX>{HALF_WORLD}</LowerRightX><LowerRightY>{-HALF_WORLD}</LowerRightY>'
        f'<TileLevel>{zoom}</TileLevel><TileCountX>1</TileCountX><TileCountY>1</TileCountY>'
        f'<YOrigin>{"bottom" if "{-y}" in template else "top"}</YOrigin></DataWindow>'
        f'<Projection>{WEB_MERCATOR}</Projection><BandsCount>4</BandsCount>'
        f'<BlockSizeX>{side}</BlockSizeX><BlockSizeY>{side}</BlockSizeY>'
        '<ZeroBlockHttpCodes>204,404</ZeroBlockHttpCodes><MaxConnections>4</MaxConnections>'
        '</GDAL_WMS>'
    )
