"""Small pictures of the best and worst additions and the likeliest removals, for the report."""

import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from PIL import Image, ImageDraw

from ..sources import Box, Mosaic, PolygonIndex, to_mosaic_crs
from ..sources.geometry import clipped, transformed
from ..sources.rasters import to_rgb
from .charts import data_uri
from .fitting import on_imagery

#: The pictures of each kind, and their side in pixels.
COUNT, SIDE = 12, 160
ADDED, GIVEN, GONE = (255, 200, 0), (0, 170, 255), (255, 40, 40)


def best_and_worst(additions: GeoDataFrame) -> GeoDataFrame:
    """Return the ends of a ranking, which get pictures."""
    return pd.concat([additions.head(COUNT), additions.iloc[COUNT:].tail(COUNT)])


def thumbnails(
    additions: GeoDataFrame, given: PolygonIndex, removals: GeoDataFrame, mosaics: Sequence[Mosaic]
) -> dict[str, str]:
    """Draw outlines over their imagery, among the given objects; return a data URI for each uid.

    Args:
        additions: Polygons with ``uid`` and ``source``.
        given: The given objects, where they lie on the imagery.
        removals: The layer of that name, best first.
        mosaics: The imagery.
    """
    pictures = {}
    for rows, colour in ((additions, ADDED), (on_imagery(removals.head(COUNT * 3 // 4)), GONE)):
        for i, (uid, source) in enumerate(rows[['uid', 'source']].to_numpy()):
            homes = [m for m in mosaics if any(scene.name == source for scene in m.scenes)]
            for mosaic in homes or mosaics:
                shape = to_mosaic_crs(rows.geometry.iloc[[i]], mosaic).to_numpy()
                outline = transformed(shape, ~mosaic.transform)[0]
                if outline.intersects(shapely.box(*mosaic.box)):
                    pictures[uid] = _picture(mosaic, outline, colour, given)
                    break
    return pictures


def _picture(mosaic: Mosaic, outline: shapely.Geometry, colour: tuple, given: PolygonIndex) -> str:
    x0, y0, x1, y1 = outline.bounds
    x, y = int((x0 + x1) / 2), int((y0 + y1) / 2)
    box = Box(x, y, x, y).grown(int(np.clip(max(x1 - x0, y1 - y0), 16, 512)))
    rgb = (to_rgb(*mosaic.read(box)) * 255).astype(np.uint8)
    # Drawn large and then reduced, for smooth lines.
    picture = Image.fromarray(rgb).resize((2 * SIDE, 2 * SIDE), Image.Resampling.BICUBIC)
    labels, _, window = given.near(mosaic, box.grown(2))
    labels = transformed(clipped(labels, window), ~mosaic.transform)
    for shapes, ink, width in ((labels, GIVEN, 3), ([outline], colour, 4)):
        for ring in shapely.get_rings(shapely.get_parts(shapes)):
            points = (shapely.get_coordinates(ring) - box[:2]) * 2 * SIDE / box.shape[0]
            ImageDraw.Draw(picture).line(points.ravel().tolist(), ink, width)
    picture.reduce(2).save(image := io.BytesIO(), 'JPEG', quality=85)
    return data_uri(image, 'jpeg')
