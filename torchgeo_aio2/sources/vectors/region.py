"""The part of a large map that lies near some outlines."""

from collections.abc import Sequence

import numpy as np
import shapely
from geopandas import GeoSeries
from pyproj import CRS


def boxes_of(near: Sequence[GeoSeries], crs: CRS | None) -> np.ndarray:
    """Return the bounding boxes of outlines, as polygons.

    Args:
        near: The outlines; each series has a CRS of its own.
        crs: The CRS of the result.
    """
    local = [part.to_crs(crs) if part.crs and crs else part for part in near]
    bounds = np.concatenate([part.bounds.to_numpy() for part in local])
    if crs and crs.is_geographic:  # Imagery may run past 180°, where the map goes on from -180°.
        turn = np.array([360, 0, 360, 0])
        beyond = bounds[bounds[:, 2] > 180] - turn, bounds[bounds[:, 0] < -180] + turn
        bounds = np.vstack([bounds, *beyond])
    return shapely.box(*bounds[np.isfinite(bounds).all(1)].T)


class Region:
    """Some boxes, against which millions of features can be tested."""

    #: The side, in cells, of the coarse raster of the boxes.
    CELLS = 1024

    def __init__(self, boxes: np.ndarray) -> None:
        """Index boxes, which are polygons."""
        self.tree, self.bounds = shapely.STRtree(boxes), tuple(shapely.total_bounds(boxes).tolist())
        taken = np.zeros((self.CELLS + 3, self.CELLS + 3), np.int32)
        for x0, y0, x1, y1 in np.unique(self._cells(shapely.bounds(boxes)), axis=0):
            taken[x0 : x1 + 1, y0 : y1 + 1] = 1
        self._sums = taken.cumsum(0, np.int32).cumsum(1, np.int32)  # A summed-area table.

    @classmethod
    def around(
        cls, near: Sequence[GeoSeries], crs: CRS | None, extent: Sequence[float] | None
    ) -> 'Region | None':
        """Return the area of a layer to read, or None for all of it.

        Args:
            near: The outlines.
            crs: The layer's CRS.
            extent: Its bounds, if known.
        """
        if not near:
            return None
        boxes = boxes_of(near, crs)
        # The margin takes in lines that reach the outlines only once they are widened.
        grown = shapely.buffer(boxes, 0.05 * np.sqrt(shapely.area(boxes)), join_style='mitre')
        grown = grown[~shapely.is_empty(grown)]
        whole = extent is not None and shapely.covers(grown, shapely.box(*extent)).any()
        return None if whole or not len(grown) else cls(grown)

    def _cells(self, bounds: np.ndarray) -> np.ndarray:
        """Return the cells of corners. All that lies outside the region falls in a border."""
        low, high = np.tile(self.bounds[:2], 2), np.tile(self.bounds[2:], 2)
        cells = (bounds - low) * ((self.CELLS - 1) / (high - low)) + 2
        return np.nan_to_num(cells).clip(1, self.CELLS + 2).astype(int)

    def may_meet(self, bounds: np.ndarray) -> np.ndarray:
        """Quickly rule out most of the ``(N, 4)`` bounds that meet no box."""
        x0, y0, x1, y1 = (self._cells(bounds) - [1, 1, 0, 0]).T
        x0, x1, at = x0 * len(self._sums), x1 * len(self._sums), self._sums.take
        return at(x1 + y1) - at(x0 + y1) - at(x1 + y0) + at(x0 + y0) > 0

    def meets(self, shapes: np.ndarray) -> np.ndarray:
        """Return the positions of the shapes whose bounds meet a box."""
        return np.unique(self.tree.query(shapes)[0])
