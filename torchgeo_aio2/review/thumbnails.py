"""Small pictures of the best additions, for the report."""

import io
from collections.abc import Sequence

import numpy as np
import shapely
from geopandas import GeoDataFrame
from PIL import Image, ImageDraw

from ..sources import Box, Mosaic, to_mosaic_crs
from ..sources.geometry import transformed
from ..sources.rasters import to_rgb
from .report import data_uri

COUNT, SIDE = 24, 160


def thumbnails(additions: GeoDataFrame, mosaics: Sequence[Mosaic]) -> dict[str, str]:
    """Draw the first additions' outlines over their imagery; return a data URI for each uid.

    Args:
        additions: Polygons with ``uid`` and ``source``, best first; ``COUNT`` are drawn at most.
        mosaics: The imagery, which must have every scene that ``source`` names.
    """
    homes: dict[str, list[Mosaic]] = {}
    for mosaic in mosaics:
        for scene in mosaic.scenes:
            homes.setdefault(scene.name, []).append(mosaic)
    pictures = {}
    for i, (uid, source) in enumerate(additions[['uid', 'source']].head(COUNT).to_numpy()):
        for mosaic in homes[source]:
            shape = to_mosaic_crs(additions.geometry.iloc[[i]], mosaic).to_numpy()
            outline = transformed(shape, ~mosaic.transform)[0]
            if outline.intersects(shapely.box(*mosaic.box)):
                pictures[uid] = _picture(mosaic, outline)
                break
    return pictures


def _picture(mosaic: Mosaic, outline: shapely.Geometry) -> str:
    x0, y0, x1, y1 = outline.bounds
    x, y = int((x0 + x1) / 2), int((y0 + y1) / 2)
    box = Box(x, y, x, y).grown(int(np.clip(max(x1 - x0, y1 - y0), 16, 512)))
    rgb = (to_rgb(*mosaic.read(box)) * 255).astype(np.uint8)
    picture = Image.fromarray(rgb).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    for ring in shapely.get_rings(shapely.get_parts(outline)):
        points = (shapely.get_coordinates(ring) - (box.x0, box.y0)) * SIDE / box.shape[0]
        ImageDraw.Draw(picture).line(points.ravel().tolist(), (255, 200, 0), 2)
    picture.save(image := io.BytesIO(), 'JPEG', quality=85)
    return data_uri(image, 'jpeg')
