"""The given labels as polygons, for the review file."""

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame

from ..review.geopackage import LABEL_FIELDS
from ..sources.geometry import transformed
from ..sources.labelled import LabelledImagery
from ..sources.legend import UNMAPPED
from ..sources.mosaics import Mosaic
from ..sources.polygons import concat_polygons, to_mosaic_crs
from ..sources.vectors.labels import VectorLabels
from ..sources.vectors.tables import free_names
from .seams import join_seams, polygonize_block
from .windows import BLOCK

#: Holds each row's class until it is written as ``class_id`` and ``class_name``.
CLASS_INDEX = '_number'


def given_polygons(imagery: LabelledImagery, first: Mosaic, background: int | None) -> GeoDataFrame:
    """Return a ground's labels in the first grid's CRS: the user's features, or traced masks."""
    labels = imagery.labels
    assert labels is not None
    if isinstance(labels, VectorLabels):
        frame = labels.polygons(None)
        numbers = labels.classify(frame)
        names = free_names(frame.columns.drop('geometry'), (*LABEL_FIELDS, CLASS_INDEX))
        frame = frame.rename(columns=names)
        return to_mosaic_crs(frame.assign(**{CLASS_INDEX: numbers}), first)
    parts, classes = [], []
    for mosaic in imagery.mosaics:
        blocks = []
        for cell in mosaic.cells(BLOCK):
            mask = labels.read(mosaic, cell)
            blocks.append(
                polygonize_block((mask + 1) * ((mask < UNMAPPED) & (mask != background)), cell)
            )
        objects = join_seams(blocks)
        parts.append((mosaic, transformed(objects['geometry'].to_numpy(), mosaic.transform)))
        classes.append(objects['number'].to_numpy())
    frame = concat_polygons(parts, first).assign(**{CLASS_INDEX: np.concatenate(classes)})
    return frame.drop(columns='source') if first.georeferenced else frame


def with_class(frame: GeoDataFrame, numbers: pd.Series, classes: list[dict]) -> GeoDataFrame:
    """Add ``class_id`` and ``class_name``; both are null for ignored features."""
    table = pd.DataFrame(classes)
    return frame.assign(
        class_id=numbers.map(table['id']).astype('Int32'),
        class_name=numbers.map(table['name']).astype('string'),
    )
