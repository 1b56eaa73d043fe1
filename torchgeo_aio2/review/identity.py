"""Recognising the objects of earlier rounds."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2s
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries

from ..errors import InputError
from ..sources import Mosaic, to_mosaic_crs
from ..sources.geometry import repaired
from ..sources.overlap import alike, on_images, overlaps
from ..sources.vectors.region import boxes_of
from ..tuning import FRINGE_SHARE, SAME_OBJECT
from .geopackage import earlier_rounds, read_table
from .rounds import find_series

log = logging.getLogger(__name__)


def onto_mosaics(rows: GeoDataFrame, mosaics: Sequence[Mosaic]) -> GeoDataFrame:
    """Repair an earlier round's polygons, and bring them into the imagery's coordinates.

    Args:
        rows: In pixel space, ``source`` is updated to each image's present name, and rows of other
            images are dropped.
        mosaics: The present imagery; the first gives the CRS.
    """
    rows = repaired(rows)
    if mosaics[0].georeferenced:
        return to_mosaic_crs(rows, mosaics[0])
    sources = on_images(rows['source'], (mosaic.name for mosaic in mosaics))
    return rows.assign(source=sources).dropna(subset='source')


def without_rejected(
    additions: GeoDataFrame, decided: GeoDataFrame | None, georeferenced: bool
) -> GeoDataFrame:
    """Drop the fringe that is left where a rejected object is now predicted a little larger.

    Args:
        additions: The new candidates.
        decided: Earlier objects with their ``verdict``, in the same CRS; None drops nothing.
        georeferenced: If False, only polygons with the same ``source`` image are compared.
    """
    if decided is None:
        return additions
    rejected = decided[decided['verdict'] == 'reject']
    outlines = rejected.geometry.to_numpy()
    margins = FRINGE_SHARE * np.sqrt(shapely.area(outlines))
    around = shapely.buffer(outlines, margins, join_style='mitre')
    pairs = overlaps(additions, rejected.set_geometry(around), georeferenced)
    return additions.drop(additions.index[pairs['a'][pairs['of_a'] > 0.5].unique()])


def stable_uids(
    additions: GeoDataFrame, mosaics: Sequence[Mosaic], directory: Path, reviews: Sequence[str]
) -> np.ndarray:
    """Return each addition's uid: that of its latest earlier match, or a hash of its location.

    Args:
        additions: Polygons with ``class_name`` and ``source``, in the first mosaic's CRS.
        mosaics: The imagery that was searched.
        directory: The output folder, whose earlier rounds are matched.
        reviews: Further review files to match, with the rounds that belong with them.
    """
    first = mosaics[0]
    centres = shapely.get_coordinates(shapely.centroid(additions.geometry.to_numpy()))
    cells = np.floor(centres / first.pixel_size + 1e-3).astype(int).tolist()
    images = ['' if first.georeferenced else Path(name).name for name in additions['source']]
    places = zip(additions['class_name'], images, cells, strict=True)
    keys = pd.Series(map(str, places), dtype=object)
    keys += keys.groupby(keys).cumcount().astype(str).astype(object)
    names = np.array([blake2s(key.encode(), digest_size=8).hexdigest() for key in keys], object)
    own = names.copy()
    paths = [*earlier_rounds(directory), *(own.path for own in find_series(reviews).rounds)]
    for rows in _named_additions(dict.fromkeys(paths), mosaics, additions.geometry):
        pairs = overlaps(additions, rows, first.georeferenced)
        same = alike(pairs, additions['class_name'], rows['class_name'])
        pairs = pairs.assign(uid=rows['uid'].to_numpy()[pairs['b']])
        pairs = pairs[same & (pairs['iou'] >= SAME_OBJECT)].sort_values('iou', ascending=False)
        pairs = pairs.drop_duplicates('a').drop_duplicates('uid')
        taken = pd.Series(names).isin(pairs['uid']).to_numpy()
        names[taken] = [name[::-1] for name in own[taken]]  # Any other name will do.
        names[pairs['a']] = pairs['uid']
    return names


def _named_additions(
    paths: Iterable[Path], mosaics: Sequence[Mosaic], near: GeoSeries
) -> Iterator[GeoDataFrame]:
    for path in paths:
        try:
            crs, bbox = read_table(path, 'additions', max_features=1).crs, None
            if crs and near.crs and len(near):
                bbox = tuple(shapely.total_bounds(boxes_of([near.envelope], crs)))
            rows = read_table(path, 'additions', columns=['uid', 'class_name', 'source'], bbox=bbox)
        except InputError as error:
            log.warning(f'No uids are taken from {path}: {error}')
            continue
        if len(rows.columns) == 4 and (rows.crs is None) == (mosaics[0].crs is None):
            yield onto_mosaics(rows, mosaics).dropna(subset='uid')
