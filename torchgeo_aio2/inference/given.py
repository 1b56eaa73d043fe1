"""The given labels as polygons, for candidate extraction and the review file."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame

from ..review.fitting import on_imagery
from ..review.geopackage import LABEL_FIELDS
from ..review.inputs import ExportInputs
from ..sources import CLASS_INDEX, UNMAPPED, LabelledImagery, Mosaic, concat_polygons, to_mosaic_crs
from ..sources.geometry import groups, repaired, transformed
from ..sources.legend import GIVEN_ID, TRACED
from ..sources.offsets import MOVE, Offsets
from ..sources.overlap import alike, covered, overlapping, overlaps
from ..sources.vectors.tables import free_names
from .seams import polygonize_block, whole_areas
from .windows import BLOCK


def known_labels(
    inputs: ExportInputs, background: int | None, offsets: Sequence[Offsets | None] = ()
) -> GeoDataFrame:
    """Return the given labels, and the accepted additions that they lack, with their ``origin``.

    Args:
        inputs: The labels and verdicts.
        background: The class of a mask that gets no polygons.
        offsets: Those of each set of imagery, which give the columns ``MOVE``.
    """
    first, decided = inputs.mosaics[0], inputs.decided
    frames = [given_polygons(imagery, first, background) for imagery in inputs.imagery_sets]
    for frame, measured in zip_longest(frames, offsets):
        frame[MOVE] = _moves(frame, measured, first)
    own, *others = frames
    own = own.rename(columns={GIVEN_ID: 'given_id'})
    columns = ['geometry', CLASS_INDEX, TRACED, *MOVE] + ['source'] * (not first.georeferenced)
    labels = pd.concat([own, *(frame[columns] for frame in others)], ignore_index=True)
    labels = labels.assign(origin='given')
    if decided is not None:
        accepted = decided[decided['verdict'] == 'accept'].assign(
            dx_m=0.0, dy_m=0.0, **{TRACED: False}
        )
        accepted = accepted[columns].assign(origin='accepted')
        pairs = overlaps(accepted, repaired(on_imagery(labels)), first.georeferenced)
        pairs = pairs[alike(pairs, accepted[CLASS_INDEX], labels[CLASS_INDEX])]
        labels = pd.concat([labels, accepted[~covered(pairs, len(accepted))]], ignore_index=True)
    labels.attrs = {'map_rows': len(own)}
    return labels


def _moves(labels: GeoDataFrame, offsets: Offsets | None, first: Mosaic) -> np.ndarray:
    """Return each object's move. A terrace moves as one, so that its shared walls stay so."""
    if offsets is None or not offsets.any():
        return np.zeros((len(labels), 2))
    moves = offsets.of(labels)
    a, b = pairs = overlapping(labels, labels, first.georeferenced)
    pixel = first.pixel_area**0.5 if first.pixel_area else first.pixel_size
    group = groups(pairs[:, np.hypot(*(moves[a] - moves[b]).T) < pixel], len(labels))
    shared = pd.DataFrame(moves).groupby(group).transform('median').to_numpy()
    return np.where(np.hypot(*(shared - moves).T)[:, None] < 1.5 * pixel, shared, moves).round(4)


def given_polygons(imagery: LabelledImagery, first: Mosaic, background: int | None) -> GeoDataFrame:
    """Return labels as polygons: the user's features, or else polygonized masks.

    Args:
        imagery: The imagery that has them.
        first: The mosaic whose CRS they get.
        background: The class of a mask that gets no polygons.
    """
    if (features := imagery.labels.features()) is not None:
        names = free_names(features.columns.drop('geometry'), LABEL_FIELDS)
        return to_mosaic_crs(features.rename(columns=names), first).assign(**{TRACED: False})
    parts, classes = [], []
    for mosaic in imagery.mosaics:
        masks = ((imagery.labels.read(mosaic, cell), cell) for cell in mosaic.cells(BLOCK))
        codes = (((m + 1) * ((m < UNMAPPED) & (m != background)), cell) for m, cell in masks)
        objects = pd.concat(whole_areas((cell, polygonize_block(m, cell)[0]) for m, cell in codes))
        parts.append((mosaic, transformed(objects['geometry'].to_numpy(), mosaic.transform)))
        classes += objects[CLASS_INDEX].tolist()
    frame = concat_polygons(parts, first).assign(**{CLASS_INDEX: classes, TRACED: True})
    frame[GIVEN_ID] = pd.array(frame.index + 1, 'Int64')
    return frame.drop(columns='source') if first.georeferenced else frame


def with_class(frame: GeoDataFrame, classes: list[dict]) -> GeoDataFrame:
    """Return a copy with ``class_id`` and ``class_name``; null for ignored features.

    Args:
        frame: Features with ``CLASS_INDEX``.
        classes: The ``id`` and ``name`` of each class, by class index.
    """
    table, index = pd.DataFrame(classes), frame[CLASS_INDEX]
    ids, names = index.map(table['id']).astype('Int32'), index.map(table['name']).astype('string')
    return frame.assign(class_id=ids, class_name=names)
