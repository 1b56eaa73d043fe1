"""What the imagery shows of each given object."""

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoSeries

from .. import tuning
from ..sources import Box, LabelledImagery, Mosaic, PolygonIndex, spool, to_mosaic_crs
from ..sources.geometry import transformed
from .matching import match_objects

#: The outlines of this many absent objects are compared with the imagery, and of as many others.
MAX_COMPARED = 2000


class Presence:
    """Collects a search's evidence on the given objects.

    Attributes:
        given: The objects, where they lie on the imagery.
        probability: Each one's mean probability, in the mosaic that shows it best. It is NaN unless
            one shows nearly all of it, since nodata is no evidence.
    """

    def __init__(self, given: PolygonIndex) -> None:
        """Start with no evidence."""
        self.given, self.probability = given, np.full(len(given), np.nan, np.float32)
        self._mosaics: list[tuple[LabelledImagery, int]] = []
        self._shown_in = np.zeros(len(given), np.int32)
        self._evidence: list[pd.DataFrame] = []

    def add(self, evidence: pd.DataFrame) -> None:
        """Take each object's ``pixels`` and total ``probability`` in a block, by row position."""
        self._evidence.append(evidence.astype(np.float32))

    def close(self, imagery: LabelledImagery, index: int) -> None:
        """Judge the evidence of a mosaic's blocks.

        Args:
            imagery: What was searched.
            index: The mosaic's position in it.
        """
        mosaic, blocks, self._evidence = imagery.mosaics[index], self._evidence, []
        sums = pd.concat(blocks).groupby(level=0).sum() if blocks else pd.DataFrame()
        for start in range(0, len(sums), spool.CHUNK_ROWS):
            own = sums.iloc[start : start + spool.CHUNK_ROWS]
            areas = shapely.area(self._shapes(own.index.to_numpy(), mosaic))
            least = np.maximum(4, tuning.SEEN_SHARE * areas / mosaic.pixel_size**2)
            mean = (own['probability'] / own['pixels'])[own['pixels'] >= least]
            mean = mean[~(mean <= self.probability[mean.index])]
            self.probability[mean.index], self._shown_in[mean.index] = mean, len(self._mosaics)
        self._mosaics.append((imagery, index))

    def _shapes(self, rows: np.ndarray, mosaic: Mosaic) -> np.ndarray:
        return to_mosaic_crs(
            GeoSeries(self.given.take(rows), crs=self.given.crs), mosaic
        ).to_numpy()

    def absence(self) -> np.ndarray:
        """Score each object that the network does not see, from 0 to 1; NaN for the others.

        The network also misses objects that are there, but those have edges along their outlines.
        """
        scores = np.where(self.probability < 0.5, 1 - self.probability.astype(float), np.nan)
        absent = np.argsort(-scores, kind='stable')[: min(MAX_COMPARED, np.isfinite(scores).sum())]
        present = np.flatnonzero(self.probability >= 0.5)
        edges = np.full(len(scores), np.nan)
        if len(absent) and len(present):
            usual = pd.Series([self._edges(n) for n in present[:: -(-len(present) // 60)]]).median()
            edges[absent] = np.array([self._edges(n) for n in absent]) / max(usual, 0.05)
        return scores * (1 - tuning.EDGE_DOUBT * np.nan_to_num(edges, nan=0.5).clip(0, 1.5))

    def _edges(self, row: int | np.integer) -> float:
        """Return how well a small object's outline follows the imagery's edges, or NaN."""
        imagery, index = self._mosaics[self._shown_in[row]]
        mosaic = imagery.mosaics[index]
        shapes = transformed(self._shapes(np.array([row]), mosaic), ~mosaic.transform)
        box = Box(*map(int, shapes[0].bounds)).grown(1)
        if max(box.shape) > tuning.OWN_SIDE:
            return np.nan
        matches = match_objects(imagery, index, (shapes, np.ones(1, int)), box, None, 12)
        return next((float(match.map[10:-10, 10:-10].max()) for match in matches), np.nan)
