"""The given labels as polygons, for the review file."""

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame

from ..sources.mosaics import Grid
from ..sources.labelled import Ground
from ..sources.polygons import gathered, reprojected
from ..sources.vectors.labels import VectorLabels
from ..sources.geometry import moved
from ..review.geopackage import LABEL_FIELDS
from ..sources.legend import UNMAPPED
from ..sources.vectors.tables import free_names
from .windows import BLOCK
from .seams import trace_block, whole_objects

#: Holds each row's class until it is written as ``class_id`` and ``class_name``.
NUMBER = '_number'


def given_polygons(ground: Ground, first: Grid, background: int | None) -> GeoDataFrame:
    """Return a ground's labels in the first grid's CRS: the user's features, or traced masks."""
    labels = ground.labels
    assert labels is not None
    if isinstance(labels, VectorLabels):
        frame = labels.polygons(None)
        numbers = labels.classify(frame)
        names = free_names(frame.columns.drop('geometry'), (*LABEL_FIELDS, NUMBER))
        frame = frame.rename(columns=names)
        return reprojected(frame.assign(**{NUMBER: numbers}), first)
    parts, classes = [], []
    for grid in ground.grids:
        blocks = []
        for cell in grid.cells(BLOCK):
            mask = labels.read(grid, cell)
            blocks.append(
                trace_block((mask + 1) * ((mask < UNMAPPED) & (mask != background)), cell)
            )
        objects = whole_objects(blocks)
        parts.append((grid, moved(objects['geometry'].to_numpy(), grid.transform)))
        classes.append(objects['number'].to_numpy())
    frame = gathered(parts, first).assign(**{NUMBER: np.concatenate(classes)})
    return frame.drop(columns='source') if first.placed else frame


def with_class(frame: GeoDataFrame, numbers: pd.Series, classes: list[dict]) -> GeoDataFrame:
    """Add ``class_id`` and ``class_name``; both are null for ignored features."""
    table = pd.DataFrame(classes)
    return frame.assign(
        class_id=numbers.map(table['id']).astype('Int32'),
        class_name=numbers.map(table['name']).astype('string'),
    )
