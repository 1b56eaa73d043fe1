"""Millions of polygons in little memory: their bounds stay, and their vertices go to a file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import shapely

from ..files import scratch_folder
from . import spool
from .geometry import MANY_VERTICES

#: The polygons in a leaf of the index.
LEAF = 128


class PolygonStore:
    """Polygons by row position, with a spatial index. Add all of them before the first query."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._path: Path | None = None
        self.count = 0
        self.add(np.empty(0, object))

    @classmethod
    def of(cls, chunks: Iterable[np.ndarray]) -> 'PolygonStore':
        """Return a closed store of some arrays of polygons."""
        store = cls()
        for polygons in chunks:
            store.add(polygons)
        store.close()
        return store

    def add(self, polygons: np.ndarray) -> None:
        """Append some polygons."""
        self.count += len(polygons)
        held, sizes = polygons.copy(), np.zeros(len(polygons), np.int64)
        if self.count > 2 * spool.CHUNK_ROWS:
            small = shapely.get_num_coordinates(polygons) <= MANY_VERTICES
            blobs = shapely.to_wkb(polygons[small])
            self._path = self._path or Path(scratch_folder(), 'polygons')
            with self._path.open('ab') as file:
                file.writelines(blobs)
            held[small], sizes[small] = None, list(map(len, blobs))
        self._parts.append((held, sizes, shapely.bounds(polygons)))

    def close(self) -> None:
        """Build the index: slabs along x, each cut into leaves along y."""
        self._held, sizes, self.bounds = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts, self._starts = [], np.append(0, sizes.cumsum())
        slab = LEAF * int(np.ceil((self.count / LEAF) ** 0.5)) or 1
        order = np.argsort(self.bounds[:, 0])
        self._order = order[np.lexsort((self.bounds[order, 1], np.arange(self.count) // slab))]
        firsts, (x0, y0, x1, y1) = np.arange(0, self.count, LEAF), self.bounds.T
        sides = ((np.fmin, x0), (np.fmin, y0), (np.fmax, x1), (np.fmax, y1))
        self._leaves = np.array([end.reduceat(own[self._order], firsts) for end, own in sides])

    def query(self, bounds: Sequence[float]) -> np.ndarray:
        """Return the rows whose bounds meet ``(x0, y0, x1, y1)``, in order."""
        leaves = np.flatnonzero(_meets(self._leaves, bounds))
        places = (leaves[:, None] * LEAF + np.arange(LEAF)).ravel()
        rows = self._order[places[places < self.count]]
        return np.sort(rows[_meets(self.bounds[rows].T, bounds)])

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the polygons at some row positions."""
        polygons = self._held[rows]
        if self._path is None:
            return polygons
        starts, sizes = self._starts[rows], self._starts[rows + 1] - self._starts[rows]
        blobs = []
        with self._path.open('rb') as file:
            for start, size in zip(
                starts[sizes > 0].tolist(), sizes[sizes > 0].tolist(), strict=True
            ):
                file.seek(start)
                blobs.append(file.read(size))
        polygons[sizes > 0] = shapely.from_wkb(blobs)
        return polygons


def _meets(boxes: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    x0, y0, x1, y1 = boxes
    return (x0 <= bounds[2]) & (x1 >= bounds[0]) & (y0 <= bounds[3]) & (y1 >= bounds[1])
