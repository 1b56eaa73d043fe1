"""Recognising the objects of earlier rounds."""

from collections.abc import Sequence
from hashlib import blake2s
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from ..sources.geometry import polygonal
from ..sources.mosaics import Mosaic
from ..sources.overlap import SAME_OBJECT, alike, on_images, overlaps
from ..sources.polygons import to_mosaic_crs


def onto_mosaics(rows: GeoDataFrame, mosaics: Sequence[Mosaic]) -> GeoDataFrame:
    """Bring an earlier round's rows into today's CRS or, in pixel space, to today's files."""
    rows = rows.set_geometry(polygonal(rows.geometry.to_numpy()), crs=rows.crs)
    if mosaics[0].georeferenced:
        return to_mosaic_crs(rows, mosaics[0])
    sources = on_images(rows['source'], (str(mosaic.scenes[0].path) for mosaic in mosaics))
    return rows.assign(source=sources).dropna(subset='source')


def without_rejected(
    additions: GeoDataFrame, rejected: GeoDataFrame, georeferenced: bool
) -> GeoDataFrame:
    """Drop the fringe that is left where a rejected object is now predicted a little larger."""
    outlines = rejected.geometry.to_numpy()
    around = shapely.buffer(outlines, 0.3 * np.sqrt(shapely.area(outlines)), join_style='mitre')
    pairs = overlaps(additions, rejected.set_geometry(around), georeferenced)
    return additions.drop(additions.index[pairs['a'][pairs['of_a'] > 0.5].unique()])


def uids(additions: GeoDataFrame, earlier: Sequence[GeoDataFrame], first: Mosaic) -> np.ndarray:
    """Name each addition by its place, or as the latest round that showed it did."""
    centres = shapely.get_coordinates(shapely.centroid(additions.geometry.to_numpy()))
    cells = np.floor(centres / first.pixel_size + 1e-3).astype(int).tolist()
    images = (
        [''] * len(additions)
        if first.georeferenced
        else [Path(s).name for s in additions['source']]
    )
    keys = pd.Series(
        map(str, zip(additions['class_name'], images, cells, strict=True)), dtype=object
    )
    keys += keys.groupby(keys).cumcount().astype(str).astype(object)
    names = np.array([blake2s(key.encode(), digest_size=8).hexdigest() for key in keys], object)
    own = names.copy()
    for rows in earlier:
        rows = rows.dropna(subset='uid')
        pairs = overlaps(additions, rows, first.georeferenced)
        same = alike(pairs, additions['class_name'], rows['class_name'])
        pairs = pairs.assign(uid=rows['uid'].to_numpy()[pairs['b']])
        pairs = pairs[same & (pairs['iou'] >= SAME_OBJECT)].sort_values('iou', ascending=False)
        pairs = pairs.drop_duplicates('a').drop_duplicates('uid')
        taken = pd.Series(names).isin(pairs['uid']).to_numpy()
        names[taken] = [name[::-1] for name in own[taken]]  # Any other name will do.
        names[pairs['a']] = pairs['uid']
    return names
