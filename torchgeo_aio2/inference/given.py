"""The given labels as polygons, for candidate extraction and the review file."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame

from ..review.fitting import on_imagery
from ..review.geopackage import LABEL_FIELDS
from ..review.inputs import ExportInputs
from ..sources import (
    CLASS_INDEX,
    UNMAPPED,
    LabelledImagery,
    Mosaic,
    PolygonIndex,
    concat_polygons,
    to_mosaic_crs,
)
from ..sources.geometry import groups, repaired, transformed
from ..sources.legend import GIVEN_ID, TRACED
from ..sources.offsets import MOVE, Offsets
from ..sources.overlap import alike, covered, overlapping, overlaps, source_column
from ..sources.polygons import thinned_on
from ..sources.spool import Spool, in_chunks
from ..sources.vectors.tables import free_names
from .seams import Seams, on_seams, polygonize_block
from .windows import BLOCK


class KnownLabels:
    """The given labels, and the accepted additions that they lack, with their ``origin``.

    Attributes:
        chunks: The rows, indexed by their positions. Their geometry is as it was given.
        map_rows: How many of the first rows are the user's map.
        index: The same polygons where they lie on the imagery, with their classes.
    """

    def __init__(
        self, inputs: ExportInputs, background: int | None, offsets: Sequence[Offsets | None] = ()
    ) -> None:
        """Read them.

        Args:
            inputs: The labels and verdicts.
            background: The class of a mask that gets no polygons.
            offsets: Those of each set of imagery, which give the columns ``MOVE``.
        """
        self.map_rows, self.chunks = 0, Spool()
        for rows in in_chunks(self._rows(inputs, background, offsets)):
            self.chunks.append(rows.set_axis(rows.index + self.chunks.rows))
        names = ['geometry', CLASS_INDEX, TRACED, *source_column(inputs.mosaics[0].georeferenced)]
        self.index = PolygonIndex(
            (thinned_on(on_imagery(rows)[names], inputs.mosaics[0]) for rows in self.chunks),
            CLASS_INDEX,
        )
        self.index.is_current = True

    def of_map(self) -> Iterator[GeoDataFrame]:
        """Yield the rows of the user's map."""
        return (rows[rows.index < self.map_rows] for rows in self.chunks)

    def _rows(
        self, inputs: ExportInputs, background: int | None, offsets: Sequence[Offsets | None]
    ) -> Iterator[GeoDataFrame]:
        first, accepted, pairs = inputs.mosaics[0], inputs.decided, []
        columns = ['geometry', CLASS_INDEX, TRACED, *MOVE, *source_column(first.georeferenced)]
        if accepted is not None:
            accepted = accepted[accepted['verdict'] == 'accept']
            accepted = accepted.assign(dx_m=0.0, dy_m=0.0, **{TRACED: False})[columns]
        for imagery, measured in zip_longest(inputs.imagery_sets, offsets):
            is_map = imagery is inputs.imagery_sets[0]
            for rows in given_polygons(imagery, first, background):
                rows[MOVE] = _moves(rows, measured, first)
                if accepted is not None:
                    met = overlaps(accepted, repaired(on_imagery(rows)), first.georeferenced)
                    pairs.append(met[alike(met, accepted[CLASS_INDEX], rows[CLASS_INDEX])])
                self.map_rows += len(rows) * is_map
                rows = rows.rename(columns={GIVEN_ID: 'given_id'}) if is_map else rows[columns]
                yield rows.assign(origin='given')
        if accepted is not None:
            lacking = ~covered(pd.concat(pairs), len(accepted))
            yield accepted[lacking].assign(origin='accepted')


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


def given_polygons(
    imagery: LabelledImagery, first: Mosaic, background: int | None
) -> Iterator[GeoDataFrame]:
    """Yield labels as polygons, in chunks: the user's features, or else polygonized masks.

    Args:
        imagery: The imagery that has them.
        first: The mosaic whose CRS they get.
        background: The class of a mask that gets no polygons.
    """
    if (features := imagery.labels.features()) is not None:
        for rows in features:
            names = free_names(rows.columns.drop('geometry'), LABEL_FIELDS)
            yield to_mosaic_crs(rows.rename(columns=names), first).assign(**{TRACED: False})
        return
    count = 0
    for rows in in_chunks(_traced_masks(imagery, first, background)):
        rows = rows.assign(**{TRACED: True, GIVEN_ID: pd.array(rows.index + count + 1, 'Int64')})
        count += len(rows)
        yield rows.drop(columns='source') if first.georeferenced else rows


def _traced_masks(
    imagery: LabelledImagery, first: Mosaic, background: int | None
) -> Iterator[GeoDataFrame]:
    for mosaic in imagery.mosaics:
        seams = Seams()
        for top, cells in groupby(mosaic.cells(BLOCK), lambda cell: cell.y0):
            whole = []
            for cell in cells:
                mask = imagery.labels.read(mosaic, cell)
                areas, _ = polygonize_block(
                    (mask + 1) * ((mask < UNMAPPED) & (mask != background)), cell
                )
                seams.add(areas[goes_on := on_seams(areas, cell, mosaic.box)])
                whole.append(areas[~goes_on])
            last = top + BLOCK >= mosaic.box.y1
            rows = pd.concat([*whole, seams.whole_above(top + BLOCK + last)])
            shapes = transformed(rows['geometry'].to_numpy(), mosaic.transform)
            frame = concat_polygons([(mosaic, shapes)], first)
            yield frame.assign(**{CLASS_INDEX: rows[CLASS_INDEX].to_numpy()})


def with_class(frame: GeoDataFrame, classes: list[dict]) -> GeoDataFrame:
    """Return a copy with ``class_id`` and ``class_name``; null for ignored features.

    Args:
        frame: Features with ``CLASS_INDEX``.
        classes: The ``id`` and ``name`` of each class, by class index.
    """
    table, index = pd.DataFrame(classes), frame[CLASS_INDEX]
    ids, names = index.map(table['id']).astype('Int32'), index.map(table['name']).astype('string')
    return frame.assign(class_id=ids, class_name=names)
