"""XYZ web map tiles, whose names are their georeference."""

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from affine import Affine

log = logging.getLogger(__name__)

#: Half the side of the world in Web Mercator, in metres.
HALF_WORLD = 20037508.342789244
WEB_MERCATOR = 'EPSG:3857'
#: Below zoom 10 a pixel is over 150 m, and such small numbers are likelier a chip's row and column.
ZOOMS = range(10, 31)


class Tile(NamedTuple):
    """A tile's address.

    Attributes:
        zoom: The world is ``2 ** zoom`` tiles wide.
        x: The column, from the west.
        y: The row, from the north.
    """

    zoom: int
    x: int
    y: int

    def transform(self, side: int) -> Affine:
        """Return the transform to Web Mercator of an image that is *side* pixels wide."""
        step = 2 * HALF_WORLD / 2**self.zoom
        corner = Affine.translation(self.x * step - HALF_WORLD, HALF_WORLD - self.y * step)
        return corner @ Affine.scale(step / side, -step / side)


def find_tiles(paths: Iterable[Path]) -> dict[Path, Tile]:
    """Read the address of each file that is named ``z/x/y.png`` or ``NAME-x-y-z.png``."""
    return {path: tile for path in paths if (tile := _address(path))}


def _address(path: Path) -> Tile | None:
    if match := re.search(r'/(\d\d)/(\d+)/(\d+)(@\dx)?\.\w+$', path.as_posix(), re.ASCII):
        zoom, x, y = map(int, match.groups()[:3])
        if (path.parents[2] / 'tilemapresource.xml').exists():  # TMS counts rows from the south.
            y = 2**zoom - 1 - y
    elif match := re.search(r'(?:^|-)(\d+)-(\d+)-(\d\d)$', path.stem, re.ASCII):
        x, y, zoom = map(int, match.groups())
    else:
        return None
    # The first rows lie beyond 84° north: these are dates, or the numbers of chips.
    on_earth = zoom in ZOOMS and x < 2**zoom and 2**zoom // 32 <= y < 2**zoom
    return Tile(zoom, x, y) if on_earth else None


def other_levels(tiles: Mapping[Path, Tile], argument: str) -> set[Path]:
    """Choose one zoom level for each place, and return the files of the others.

    The finest level is used, unless it shows only a part of the one above it.

    Args:
        tiles: The files and their addresses.
        argument: The setting that named them, for the log.
    """
    zooms = sorted({tile.zoom for tile in tiles.values()}, reverse=True)
    if len(zooms) < 2:
        return set()
    levels = {zoom: {tile for tile in tiles.values() if tile.zoom == zoom} for zoom in zooms}
    used: set[Tile] = set()
    for site in _sites(levels):
        chosen, *coarser = site
        # A map viewer's cache covers more ground at every coarser level, so stop after two.
        for level in coarser[:2]:
            if len(level & _ancestors(chosen, level)) >= 0.9 * len(level):
                break
            chosen = level
        used |= chosen
    names = ' and '.join(map(str, sorted({tile.zoom for tile in used})))
    log.info(f'{argument}: of tiles at zooms {zooms[-1]} to {zooms[0]}, zoom {names} is used.')
    return {path for path, tile in tiles.items() if tile not in used}


def _sites(levels: Mapping[int, set[Tile]]) -> list[list[set[Tile]]]:
    """Group levels that show the same ground, finest first; others are sites of their own."""
    sites: list[list[set[Tile]]] = []
    for level in levels.values():
        same = [site for site in sites if level & _ancestors(site[-1], level)]
        for site in same:
            site.append(level)
        if not same:
            sites.append([level])
    return sites


def _ancestors(tiles: set[Tile], level: set[Tile]) -> set[Tile]:
    """Return the tiles at a coarser level's zoom that contain these."""
    zoom = next(iter(level)).zoom
    return {Tile(zoom, t.x >> t.zoom - zoom, t.y >> t.zoom - zoom) for t in tiles}
