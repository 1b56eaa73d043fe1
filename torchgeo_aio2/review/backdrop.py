"""The imagery behind the polygons in QGIS, as GDAL virtual mosaics."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine

from ..errors import redacted
from ..files import portable_path
from ..sources import Mosaic
from ..sources.headers import bounds_in
from ..sources.scenes import Band, Scene
from .qgis import Imagery
from .templates import render

log = logging.getLogger(__name__)


def write_mosaics(mosaics: Sequence[Mosaic], folder: Path, home: Path, stem: str) -> list[Imagery]:
    """Write one VRT for each CRS and orientation, and return them as QGIS layers.

    Args:
        mosaics: Imagery whose scenes are files, not other kinds of ImageSource.
        folder: Where the VRTs are written.
        home: The folder in which they will end up, to which their paths are relative.
        stem: The start of their names, as in ``<stem>.imagery.vrt``.
    """
    scenes: list[Any] = [scene for mosaic in mosaics for scene in mosaic.scenes if scene.remote]
    if any(redacted(url := scene.bands[0].location) != url for scene in scenes):
        log.warning('Review files keep no login or query of a URL. In QGIS, add the imagery anew.')
    families: dict[tuple, list[Mosaic]] = {}
    for mosaic in mosaics:
        t = mosaic.transform
        directions = np.round([np.arctan2(t.d, t.a), np.arctan2(t.e, t.b)], 6)
        families.setdefault((mosaic.coordinate_space, *directions), []).append(mosaic)
    layers = []
    for number, family in enumerate(families.values(), 1):
        name = f'{stem}.imagery-{number}.vrt' if number > 1 else f'{stem}.imagery.vrt'
        shown = 3 if family[0].count > 2 else 1
        (folder / name).write_text(_vrt(family, shown, home), encoding='utf-8')
        layers.append(Imagery(name, family[0].crs, _ranges(family, shown)))
    return layers


def _vrt(mosaics: list[Mosaic], shown: int, home: Path) -> str:
    finest = min(mosaics, key=lambda mosaic: mosaic.pixel_size)
    layout: list[tuple[Any, np.ndarray]] = [
        (scene, np.array(~finest.transform @ mosaic.transform @ np.reshape(box, (2, 2)).T).round(4))
        for mosaic in reversed(mosaics)
        for scene, box in zip(reversed(mosaic.scenes), reversed(mosaic.boxes), strict=True)
    ]
    corners = np.array([xy for _, xy in layout])
    low, high = np.floor(corners[..., 0].min(0)), np.ceil(corners[..., 1].max(0))
    bands: list[list[dict]] = [[] for _ in range(shown)]
    for scene, ((x0, x1), (y0, y1)) in layout:
        for sources, band in zip(bands, scene.bands, strict=False):
            file = _source(scene, band, home)
            sources.append(file | {'x': x0 - low[0], 'y': y0 - low[1], 'size': (x1 - x0, y1 - y0)})

    size = (high - low).astype(int)
    transform = finest.transform @ Affine.translation(*low.tolist())
    return render('mosaic.vrt', size=size, crs=finest.crs, transform=transform, bands=bands)


def _source(scene: Scene, band: Band, home: Path) -> dict[str, Any]:
    """Say which file a band is in, and which window of it the scene shows."""
    window, local = (*scene.origin, *scene.shape[::-1]), isinstance(band.location, Path)
    if band.grid and band.grid.transform:
        corners = np.reshape(bounds_in(scene, band.grid), (2, 2)).T
        xy = np.sort(np.array(~band.grid.transform @ tuple(corners)))
        window = (*xy[:, 0], *(xy[:, 1] - xy[:, 0]))
    path = portable_path(Path(band.location), home).as_posix() if local else band.location
    blank = scene.collar if scene.nodata is None else scene.nodata
    return {
        'path': path if local else redacted(str(path)),
        'local': local,
        'band': band,
        'window': window,
        'masked': not scene.alpha_is_data,
        'nodata': None if blank == 'none' else blank,
        'is_photo': not scene.transform and scene.path.suffix.lower() in ('.jpg', '.jpeg'),
    }


def _ranges(mosaics: list[Mosaic], shown: int) -> list[tuple[float, float]]:
    """Return each band's display range: all of 8 bits, or the 2nd to 98th percentile."""
    if all(mosaic.dtype == np.uint8 for mosaic in mosaics):
        return [(0, 255)] * shown
    cells = [(mosaic, cell) for mosaic in mosaics for cell in mosaic.cells(256)]
    windows = (mosaic.read(cell) for mosaic, cell in cells[:: -(-len(cells) // 32)])
    values = np.hstack([image[:shown, valid] for image, valid in windows])
    return np.percentile(values, (2, 98), axis=1).T.tolist() if values.size else [(0, 1)] * shown
