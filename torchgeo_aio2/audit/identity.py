"""Recognising the objects of earlier rounds."""

from collections.abc import Sequence
from hashlib import blake2s
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from ..data.grids import Grid
from ..data.shapes import reprojected, same_image
from ..maps.geometry import polygonal
from .additions import overlapping

#: The IoU from which two outlines are one object.
SAME_OBJECT = 0.25


def on_todays_grids(rows: GeoDataFrame, grids: Sequence[Grid]) -> GeoDataFrame:
    """Bring an earlier round's rows into today's CRS or, in pixel space, to today's files."""
    rows = rows.set_geometry(polygonal(rows.geometry.to_numpy()), crs=rows.crs)
    if grids[0].placed:
        return reprojected(rows, grids[0])
    sources = np.full(len(rows), None, object)
    for grid in grids:
        sources[same_image(rows['source'], grid.scenes[0].path)] = str(grid.scenes[0].path)
    return rows.assign(source=sources).dropna(subset='source')


def without_rejected(additions: GeoDataFrame, rejected: GeoDataFrame, placed: bool) -> GeoDataFrame:
    """Drop the fringe that is left where a rejected object is now predicted a little larger."""
    outlines = rejected.geometry.to_numpy()
    around = shapely.buffer(outlines, 0.3 * np.sqrt(shapely.area(outlines)), join_style='mitre')
    new, old = overlapping(additions, rejected.set_geometry(around), placed)
    polygons = additions.geometry.to_numpy()[new]
    fringe = shapely.area(shapely.intersection(polygons, around[old])) > shapely.area(polygons) / 2
    return additions.drop(additions.index[np.unique(new[fringe])])


def uids(additions: GeoDataFrame, earlier: Sequence[GeoDataFrame], first: Grid) -> np.ndarray:
    """Name each addition by its place, or as the latest round that showed it did."""
    centres = shapely.get_coordinates(shapely.centroid(additions.geometry.to_numpy()))
    cells = np.floor(centres / first.pixel_size + 1e-3).astype(int).tolist()
    images = [''] * len(additions) if first.placed else [Path(s).name for s in additions['source']]
    keys = pd.Series(
        map(str, zip(additions['class_name'], images, cells, strict=True)), dtype=object
    )
    keys += keys.groupby(keys).cumcount().astype(str).astype(object)
    names = np.array([blake2s(key.encode(), digest_size=8).hexdigest() for key in keys], object)
    own = names.copy()
    for rows in earlier:
        rows = rows.dropna(subset='uid')
        new, old = overlapping(additions, rows, first.placed)
        a, b = additions.geometry.to_numpy()[new], rows.geometry.to_numpy()[old]
        shared = shapely.area(shapely.intersection(a, b))
        iou = shared / (shapely.area(a) + shapely.area(b) - shared)
        alike = additions['class_name'].to_numpy()[new] == rows['class_name'].to_numpy()[old]
        pairs = pd.DataFrame({'new': new, 'uid': rows['uid'].to_numpy()[old], 'iou': iou})
        pairs = pairs[alike & (iou >= SAME_OBJECT)].sort_values('iou', ascending=False)
        pairs = pairs.drop_duplicates('new').drop_duplicates('uid')
        taken = pd.Series(names).isin(pairs['uid']).to_numpy()
        names[taken] = [name[::-1] for name in own[taken]]  # Any other name will do.
        names[pairs['new']] = pairs['uid']
    return names
