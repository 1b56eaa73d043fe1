"""From predictions to ranked polygons of what the labels lack."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd
import shapely
import torch
from geopandas import GeoDataFrame, GeoSeries

from .. import tuning
from ..errors import InputError
from ..methods.aio2 import CorrectionRule, cut_reach, missed_objects
from ..methods.morphology import dilate
from ..sources import LabelledImagery, Mosaic, concat_polygons, footprints, to_mosaic_crs
from ..sources.geometry import ground_area, polygonal, transformed
from ..sources.legend import CLASS_INDEX, IGNORE, UNMAPPED
from ..sources.overlap import overlapping
from .seams import join, join_seams, polygonize_block
from .windows import PredictedBlock, SlidingWindow


@dataclass(frozen=True)
class PolygonOptions:
    """How predictions become polygons; :class:`ExportCorrections` describes each."""

    min_area: float | None = None
    sliver_radius: int | None = None
    simplify: float = 1.0
    corrected_mask: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and value < 0:
                raise InputError(f'{name}={value} must not be negative.')


@dataclass
class CandidateExtractor:
    """Extracts candidate additions from imagery, and counts how well the labels are predicted.

    Attributes:
        window: The Predictor, and how it is run over the imagery.
        rule: What may be added over what.
        options: How predictions become polygons.
        first: The mosaic whose CRS the results are in.
        given: The given labels in that CRS.
    """

    window: SlidingWindow
    rule: CorrectionRule
    options: PolygonOptions
    first: Mosaic
    given: GeoDataFrame

    def __post_init__(self) -> None:
        self.rule = replace(self.rule, unmapped=UNMAPPED)
        self.given = self.given[self.given[CLASS_INDEX].isin(self.rule.classes)]
        #: Pixels of each class that are labelled, labelled and predicted, and added.
        self.pixels = np.zeros((3, self.window.num_classes), int)
        # Defaults follow the size of the labelled objects, so they suit any resolution.
        areas = shapely.area(self.given.geometry.to_numpy()) / self.first.pixel_size**2
        self.small: float = np.percentile(areas, 10) if len(areas) else tuning.SMALL_PIXELS
        self.typical: float = np.median(areas) if len(areas) else tuning.TYPICAL_PIXELS
        usual = int(np.clip(round(tuning.SLIVER_SHARE * self.typical**0.5), 1, 8))
        self.radius = usual if self.options.sliver_radius is None else self.options.sliver_radius

    def run(self, imagery_sets: list[LabelledImagery]) -> GeoDataFrame | None:
        """Return the class, ``score``, ``area_m2`` and ``source`` of each addition, best first.

        Only the first rank gets a result.
        """
        parts = []
        for imagery in imagery_sets:
            margin = max(cut_reach(self.radius), self._guard)
            blocks = self.window.blocks(imagery, margin, 'Searching')
            for index, own in groupby(blocks, lambda block: block.mosaic_index):
                mosaic = imagery.mosaics[index]
                pieces = (self._polygonize(imagery, block) for block in own)
                parts.append((mosaic, self._objects(mosaic, pieces)))
        if not parts:
            return None
        frame = concat_polygons([(m, rows['geometry'].to_numpy()) for m, rows in parts], self.first)
        rows = pd.concat([r.assign(mosaic=n) for n, (_, r) in enumerate(parts)], ignore_index=True)
        rows['geometry'] = polygonal(frame.geometry.to_numpy())
        if self.first.georeferenced and len(parts) > 1:
            rows = self._merge_mosaics(rows, [mosaic for mosaic, _ in parts])
        frame = GeoDataFrame(rows, geometry='geometry', crs=self.first.crs)
        frame = frame.set_geometry(GeoSeries(self._outside_labels(frame), frame.index, frame.crs))
        frame = frame[~frame.geometry.is_empty]
        frame = frame.assign(score=self._score(frame), area_m2=ground_area(frame.geometry))
        corners = frame.bounds.round(7)
        return frame.iloc[np.lexsort((corners['minx'], corners['maxy'], -frame['score']))]

    @property
    def class_summary(self) -> list[dict]:
        """Each class, with whether it is ``corrected``, and its ``pixels``."""
        rows = zip(self.window.predictor.classes, self.pixels.T.tolist(), strict=True)
        own = self.rule.classes
        return [row | {'corrected': c in own, 'pixels': n} for c, (row, n) in enumerate(rows)]

    @property
    def _guard(self) -> int:
        """A margin in whole pixels that exceeds how far simplifying can move an outline."""
        return int(np.ceil(self.options.simplify)) + 1

    def _polygonize(self, imagery: LabelledImagery, block: PredictedBlock) -> pd.DataFrame:
        mask, is_fixed = imagery.read_labels(block.mosaic_index, block.box)
        mask[~block.valid] = IGNORE
        labels, fixed = torch.from_numpy(mask), torch.from_numpy(is_fixed)
        batch = labels[None], block.scores[None], self.rule, fixed[None]
        missed = missed_objects(*batch, cut_radius=self.radius)
        core = block.core.within(block.box)
        added = missed.added[0][core].numpy()
        probability, given = np.zeros(added.shape, np.float32), np.zeros(mask.shape, bool)
        for c in self.rule.classes:
            own, labelled, scores = added == c + 1, mask == c, block.scores[c][core].numpy()
            np.copyto(probability, scores, where=own)
            given |= labelled
            found = labelled[core] & (scores > self.rule.threshold)
            self.pixels[:, c] += [np.count_nonzero(m) for m in (labelled[core], found, own)]
        barred = fixed | torch.from_numpy(mask == IGNORE)
        near = {'near_label': dilate(torch.from_numpy(given), tuning.NEAR_LABEL)[core].numpy()}
        near['near_barred'] = dilate(barred, self._guard)[core].numpy()
        return polygonize_block(added, block.core, probability=probability, **near)

    def _objects(self, mosaic: Mosaic, blocks: Iterable[pd.DataFrame]) -> pd.DataFrame:
        if self.options.min_area is None:
            min_pixels = np.clip(tuning.SMALL_SHARE * self.small, *tuning.MIN_AREA_RANGE)
        else:
            min_pixels = self.options.min_area / (mosaic.pixel_area or 1)
        # Whole objects are simplified at once, and all wait as plain rows with WKB: many small,
        # lasting C objects between the network's buffers would fragment gigabytes of heap.
        finished: list[tuple] = []
        unfinished: list[tuple] = []
        for rows in blocks:
            finished += _packed(self._simplified(rows[~rows['on_edge']], min_pixels))
            unfinished += _packed(rows[rows['on_edge']])
        joined = self._simplified(join_seams([_unpacked(unfinished, rows.dtypes)]), min_pixels)
        inner = _unpacked(finished, rows.dtypes).drop(columns='on_edge')
        del finished
        rows = pd.concat([inner, joined], ignore_index=True)
        polygons = rows['geometry'].to_numpy()
        sources = np.zeros(len(rows), int)
        if len(mosaic.scenes) > 1:
            files = shapely.STRtree(shapely.box(*np.array(mosaic.boxes).T))
            row, file = files.query_nearest(shapely.point_on_surface(polygons), all_matches=False)
            sources[row] = file
        paths = np.array([scene.name for scene in mosaic.scenes], object)
        return rows.assign(geometry=transformed(polygons, mosaic.transform), source=paths[sources])

    def _simplified(self, rows: pd.DataFrame, min_pixels: float) -> pd.DataFrame:
        rows = rows[rows['pixels'] >= min_pixels]
        polygons = rows['geometry'].to_numpy().copy()
        # Beside nodata, ignored and fixed pixels an outline stays exact, so that it covers none.
        free = rows['near_barred'].to_numpy() == 0
        if self.options.simplify:
            polygons[free] = shapely.simplify(polygons[free], self.options.simplify)
        return rows.assign(geometry=polygons)

    def _merge_mosaics(self, rows: pd.DataFrame, mosaics: list[Mosaic]) -> pd.DataFrame:
        """Dissolve the parts of one object that overlapping or abutting mosaics found."""
        outlines = pd.concat([to_mosaic_crs(part, self.first) for part in footprints(mosaics)])
        reach = self.first.pixel_size / 2
        row, _ = shapely.STRtree(outlines).query(rows['geometry'].to_numpy(), 'dwithin', reach)
        return join(rows, np.bincount(row, minlength=len(rows)) > 1, reach, apart='mosaic')

    def _outside_labels(self, frame: GeoDataFrame) -> np.ndarray:
        """Cut the exact outlines of the given labels out of additions of their class."""
        polygons, given = frame.geometry.to_numpy().copy(), self.given.geometry.to_numpy()
        row, label = overlapping(frame, self.given, self.first.georeferenced)
        same = frame[CLASS_INDEX].to_numpy()[row] == self.given[CLASS_INDEX].to_numpy()[label]
        row, label = row[same], label[same]
        # All at once: one by one, an addition that spans a town would be rebuilt for each house.
        for i, pairs in pd.Series(row).groupby(row).indices.items():
            polygons[i] = polygons[i].difference(shapely.union_all(polygonal(given[label[pairs]])))
        return polygonal(polygons)

    def _score(self, frame: GeoDataFrame) -> pd.Series:
        """Mean probability, lowered for an object that is unusually small or lies along a label."""
        pixels = frame['pixels']
        usual = min(self.typical, tuning.FULL_SCORE_PIXELS)
        size = (pixels / (tuning.SMALL_SHARE * usual)).clip(upper=1)
        score = frame['probability'] / pixels * size * (1 - frame['near_label'] / pixels)
        return score.clip(0, 1).round(6)


def _packed(rows: pd.DataFrame) -> Iterator[tuple]:
    return rows.assign(geometry=shapely.to_wkb(rows['geometry'].to_numpy())).itertuples(False, None)


def _unpacked(rows: list[tuple], dtypes: pd.Series) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=dtypes.index).astype(dtypes)
    return frame.assign(geometry=shapely.from_wkb(frame['geometry'].to_numpy()))
