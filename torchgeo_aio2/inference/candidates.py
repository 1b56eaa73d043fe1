"""From predictions to ranked polygons of what the labels lack."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import get_args

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries

from .. import tuning
from ..errors import InputError
from ..methods.aio2 import CorrectionRule
from ..sources import LabelledImagery, Mosaic, PolygonIndex, concat_polygons, to_mosaic_crs
from ..sources.geometry import ground_area, polygonal, transformed
from ..sources.legend import CLASS_INDEX, UNMAPPED
from ..sources.sizes import ClassStyle, ObjectSample
from .outlines import Outline, Pen
from .parting import is_fragment, part
from .presence import Presence
from .seams import join_mosaics, whole_areas
from .topology import draw_all
from .tracing import Tracer
from .windows import BLOCK, PredictedBlock, SlidingWindow

#: What is known of an object between tracing and drawing, besides its geometry.
COLUMNS = {CLASS_INDEX: int, 'pixels': float, 'credit': float, 'edge': float, 'direction': complex}
#: An area with a side of more pixels than this is no group of countable things, and stays whole.
MAX_PARTED_SIDE = 4096


@dataclass(frozen=True)
class PolygonOptions:
    """How predictions become polygons; :class:`ExportCorrections` describes each."""

    min_area: float | None = None
    sliver_radius: int | None = None
    simplify: float = 1.0
    corrected_mask: bool = False
    outline: Outline = 'auto'

    def __post_init__(self) -> None:
        for name in ('min_area', 'sliver_radius', 'simplify'):
            if ((value := getattr(self, name)) or 0) < 0:
                raise InputError(f'{name}={value} must not be negative.')
        if self.outline not in get_args(Outline):
            raise InputError(f'outline={self.outline!r} must be one of {get_args(Outline)}.')


@dataclass
class CandidateExtractor:
    """Extracts candidate additions from imagery, and counts how well the labels are predicted.

    Attributes:
        window: The Predictor, and how it is run over the imagery.
        rule: What may be added over what.
        options: How predictions become polygons.
        first: The mosaic whose CRS the results are in.
        given: The given labels on the imagery, in that CRS, with ``CLASS_INDEX`` and ``TRACED``.
    """

    window: SlidingWindow
    rule: CorrectionRule
    options: PolygonOptions
    first: Mosaic
    given: GeoDataFrame

    def __post_init__(self) -> None:
        self.rule = replace(self.rule, unmapped=UNMAPPED)
        #: Pixels of each class that are labelled, labelled and predicted, and added.
        self.pixels = np.zeros((3, self.window.num_classes), int)
        self.presence = Presence(self.given)
        self.styles = self._styles()
        self.pens = {c: self._pen(c, style) for c, style in self.styles.items()}
        side = min(style.typical for style in self.styles.values()) ** 0.5
        usual = int(np.clip(round(tuning.SLIVER_SHARE * side), 1, 8))
        radius = usual if self.options.sliver_radius is None else self.options.sliver_radius
        parted = [c for c in self.window.predictor.instance_classes if c in self.rule.classes]
        directed = bool(parted) or any(pen.outline == 'square' for pen in self.pens.values())
        own = self.given.reset_index(drop=True)
        own = own[own[CLASS_INDEX].isin(self.rule.classes)]
        own = own[['geometry', CLASS_INDEX] + ['source'] * (not self.first.georeferenced)]
        given = PolygonIndex(own, own[CLASS_INDEX].to_numpy())
        self.tracer = Tracer(self.rule, radius, parted, directed, given)
        self.window = replace(self.window, outlines=bool(parted))

    def _styles(self) -> dict[int, ClassStyle]:
        """Take each class's style from the training labels, since a new area may have none."""
        if (trained := self.window.predictor.profile.styles) is not None:
            known = {c: ClassStyle(**style) for c, style in trained.items()}
        else:
            to_ground = self.first.undistorted @ ~self.first.transform
            polygons = transformed(self.given.geometry.to_numpy(), to_ground)
            known = ObjectSample(polygons, self.given[CLASS_INDEX].to_numpy()).styles()
        unknown = ClassStyle(False, False, tuning.SMALL_PIXELS, tuning.TYPICAL_PIXELS)
        return {c: known.get(c, unknown) for c in self.rule.classes}

    def _pen(self, c: int, style: ClassStyle) -> Pen:
        outline = self.options.outline
        if outline == 'auto':
            outline = 'square' if style.square else 'smooth'
            outline = outline if self.options.simplify else 'pixels'
        return Pen(outline, style.typical, self._least(c, self.first), self.options.simplify)

    def _least(self, c: int, mosaic: Mosaic) -> float:
        """Return the least area of an object, in a mosaic's pixels."""
        if self.options.min_area is None:
            return np.clip(tuning.SMALL_SHARE * self.styles[c].small, *tuning.MIN_AREA_RANGE)
        return self.options.min_area / (mosaic.pixel_area or 1)

    def run(self, imagery_sets: list[LabelledImagery]) -> GeoDataFrame | None:
        """Return each addition's class, ``score``, ``area_m2``, ``source`` and ``flags``.

        They are sorted best first. Only the first rank gets a result.
        """
        parts: list[tuple[Mosaic, pd.DataFrame]] = []
        grounds = []
        for imagery in imagery_sets:
            blocks = self.window.blocks(imagery, self.tracer.margin, 'Searching')
            for index, own in groupby(blocks, lambda block: block.mosaic_index):
                mosaic = imagery.mosaics[index]
                rows, ground = self._search(imagery, index, own)
                parts.append((mosaic, rows.assign(mosaic=len(parts))))
                grounds.append((mosaic, ground))
        if not parts:
            return None
        frame = concat_polygons([(m, rows['geometry'].to_numpy()) for m, rows in parts], self.first)
        rows = pd.concat([rows for _, rows in parts], ignore_index=True)
        rows['geometry'] = polygonal(frame.geometry.to_numpy())
        if self.first.georeferenced and len(parts) > 1:
            rows = join_mosaics(rows, [m for m, _ in parts], self.first, self.tracer.parted)
        frame = GeoDataFrame(rows, geometry='geometry', crs=self.first.crs)
        frame = self._ranked(frame, frame['credit'] / frame['pixels'])
        typical = frame[CLASS_INDEX].map({c: self.styles[c].typical for c in self.tracer.parted})
        least = frame[CLASS_INDEX].map({c: pen.least for c, pen in self.pens.items()})
        specks = (frame['edge'] > 0) & (frame['pixels'] < least)
        frame = frame[~specks & ~is_fragment(frame['score'], frame['pixels'], typical)]
        return self._drawn(frame, concat_polygons(grounds, self.first))

    def _ranked(self, frame: GeoDataFrame, scores: pd.Series) -> GeoDataFrame:
        frame = frame.assign(score=scores.clip(0, 1).round(6))
        corners = (frame.bounds / self.first.pixel_size).round(3)
        return frame.iloc[np.lexsort((corners['minx'], corners['maxy'], -frame['score']))]

    @property
    def class_summary(self) -> list[dict]:
        """Each class, with whether it is ``corrected``, and its ``pixels``."""
        rows = zip(self.window.predictor.classes, self.pixels.T.tolist(), strict=True)
        own = self.rule.classes
        return [row | {'corrected': c in own, 'pixels': n} for c, (row, n) in enumerate(rows)]

    def _search(
        self, imagery: LabelledImagery, index: int, blocks: Iterator[PredictedBlock]
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return a mosaic's objects as traced, and the ground that they may cover, in its CRS."""
        ground: list[shapely.Polygon] = []
        mosaic, evidence = imagery.mosaics[index], []

        def traced() -> Iterator[tuple]:
            for block in blocks:
                found = self.tracer(imagery, block)
                self.pixels += found.pixels[:, : self.window.num_classes]
                ground.extend(found.ground)
                evidence.append(found.evidence)
                yield block.core, found.areas

        # Objects wait as plain rows with WKB: many small, lasting C objects between the network's
        # buffers would fragment gigabytes of heap.
        waiting: list[tuple] = []
        for areas in whole_areas(traced()):
            for rows in self._objects(areas, mosaic):
                rows = rows[[*COLUMNS]].assign(geometry=shapely.to_wkb(rows['geometry'].to_numpy()))
                waiting += rows.itertuples(False, None)
        self.presence.add(imagery, index, pd.concat(evidence).groupby(level=0).sum())
        rows = pd.DataFrame(waiting, columns=[*COLUMNS, 'geometry']).astype(COLUMNS)
        polygons, sources = shapely.from_wkb(rows['geometry'].to_numpy()), np.zeros(len(rows), int)
        if len(mosaic.scenes) > 1:
            files = shapely.STRtree(shapely.box(*np.array(mosaic.boxes).T))
            row, file = files.query_nearest(shapely.point_on_surface(polygons), all_matches=False)
            sources[row] = file
        rows['source'] = np.array([scene.name for scene in mosaic.scenes], object)[sources]
        rows['direction'] *= np.exp(4j * self._convergence(mosaic))
        rows['geometry'] = transformed(polygons, mosaic.transform)
        return rows, transformed(np.array(ground, object), mosaic.transform)

    def _convergence(self, mosaic: Mosaic) -> float:
        """Return the angle by which a mosaic's CRS is turned in that of the results."""
        if mosaic.crs == self.first.crs:
            return 0
        x, y = mosaic.transform @ (mosaic.box.x1 / 2, mosaic.box.y1 / 2)
        east = GeoSeries([shapely.LineString([(x, y), (x + mosaic.pixel_size, y)])], crs=mosaic.crs)
        (x0, y0), (x1, y1) = to_mosaic_crs(east, self.first).iloc[0].coords
        return np.arctan2(y1 - y0, (x1 - x0) * self.first.narrowing(y0))

    def _objects(self, areas: pd.DataFrame, mosaic: Mosaic) -> Iterator[pd.DataFrame]:
        """Turn whole areas into objects, with their score times their pixels in ``credit``."""
        for c, own in areas.groupby(CLASS_INDEX):
            typical, least = self.styles[c].typical, self._least(c, mosaic)
            own = own[(own['pixels'] >= least) | (own['edge'] > 0)]  # Another mosaic may go on.
            bounds = shapely.bounds(own['geometry'].to_numpy()).reshape(-1, 4)
            parted = (bounds[:, 2:] - bounds[:, :2]).max(1) <= MAX_PARTED_SIDE
            parted &= c in self.tracer.parted
            for _, near in own[parted].groupby(list(bounds[parted, :2].T // BLOCK)):
                rows = part(np.concatenate([p for parts in near['parts'] for p in parts]), typical)
                rows = rows[(rows['pixels'] >= least) | (rows['edge'] > 0)]
                yield rows.assign(credit=rows['score'] * rows['pixels'], **{CLASS_INDEX: c})
            # The mean probability, lowered for an object that is small or lies along a label.
            own, usual = own[~parted], min(typical, tuning.FULL_SCORE_PIXELS)
            size = (own['pixels'] / (tuning.SMALL_SHARE * usual)).clip(upper=1)
            yield own.assign(
                credit=own['probability'] * size * (1 - own['near_label'] / own['pixels'])
            )

    def _drawn(self, frame: GeoDataFrame, ground: GeoDataFrame) -> GeoDataFrame:
        """Give the objects their final outlines and flags."""
        shapes, (touches, cut) = frame.geometry.to_numpy().copy(), np.zeros((2, len(frame)), bool)
        tables = frame, self.given, ground
        spaces = [{'': slice(None)}] * 3
        if not self.first.georeferenced:  # Each image has its own coordinates.
            spaces = [table.groupby('source').indices for table in tables]
        for name, rows in spaces[0].items():
            own, given, usable = (
                t.iloc[s.get(name, [])] for t, s in zip(tables, spaces, strict=True)
            )
            how = self.pens, self.rule.replaceable, self.first
            drawn = draw_all(own, given, usable.geometry.to_numpy(), *how)
            shapes[rows], touches[rows], cut[rows] = drawn
        cut &= frame['edge'].to_numpy() > 0
        flags = np.array([None, 'edge', 'touches', 'edge,touches'])[cut + 2 * touches]
        frame = frame.set_geometry(shapes, crs=frame.crs).assign(flags=flags)
        frame = self._ranked(frame, frame['score'] * np.where(cut, tuning.EDGE_SCORE, 1))
        frame = frame[~frame.geometry.is_empty]
        return frame.assign(area_m2=ground_area(frame.geometry))
