"""Polygons that can be rasterized on any window of any mosaic."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries

from . import spool
from .boxes import Box
from .geometry import beside, clipped, rasterize, thinned
from .legend import TRACED
from .mosaics import Mosaic
from .overlap import same_image
from .store import PolygonStore


def to_mosaic_crs(shapes: GeoSeries | GeoDataFrame, mosaic: Mosaic) -> GeoSeries | GeoDataFrame:
    """Reproject shapes to a mosaic's CRS.

    Args:
        shapes: If they have no CRS, they are taken to be in the mosaic's.
        mosaic: If it has no CRS, the shapes keep theirs.
    """
    if shapes.crs and mosaic.crs:
        return beside(shapes.to_crs(mosaic.crs), mosaic.longitudes)
    return shapes.set_crs(mosaic.crs or shapes.crs)


def concat_polygons(parts: Sequence[tuple[Mosaic, np.ndarray]], first: Mosaic) -> GeoDataFrame:
    """Collect polygons from several mosaics in one frame.

    Args:
        parts: Each mosaic, with an array of polygons in its CRS.
        first: The mosaic whose CRS the result has.

    Returns:
        The polygons in order, with their mosaic's name in ``source``.
    """
    frames = []
    for crs, run in groupby(parts, lambda part: part[0].crs):
        mosaics, polygons = zip(*run, strict=True)
        names = np.array([mosaic.name for mosaic in mosaics], object)
        sources = names.repeat([len(own) for own in polygons])
        frame = GeoDataFrame({'source': sources}, geometry=np.concatenate(polygons), crs=crs)
        frames.append(to_mosaic_crs(frame, first))
    return pd.concat(frames, ignore_index=True)


def file_outlines(mosaics: Sequence[Mosaic], first: Mosaic) -> GeoDataFrame:
    """Return the footprint of each scene, with its mosaic's name in ``source``.

    Args:
        mosaics: Their scenes become the rows, in order.
        first: The mosaic whose CRS the result has.
    """
    return concat_polygons([(mosaic, mosaic.outlines(mosaic.boxes)) for mosaic in mosaics], first)


def thinned_on(frame: GeoDataFrame, mosaic: Mosaic) -> GeoDataFrame:
    """Apply :func:`thinned` to a frame's geometry.

    Args:
        frame: Polygons in the mosaic's CRS.
        mosaic: It gives the size of a pixel.
    """
    return frame.set_geometry(thinned(frame.geometry.to_numpy(), mosaic.pixel_size), crs=frame.crs)


class PolygonIndex:
    """Spatially indexed polygons with a value each, for rasterizing window by window.

    Attributes:
        values: The uint8 value of each.
        ids: The index that each had in its frame.
        traced: Which follow the pixels of a mask.
        under: Which lie under all others; among the rest, later ones cover earlier ones.
        sources: In pixel space, each one's image.
        is_current: Whether those are today's names, and not those of files that may have moved.
    """

    is_current = False

    def __init__(
        self, frames: GeoDataFrame | Iterable[GeoDataFrame], values: np.ndarray | int | str = 1
    ) -> None:
        """Keep the polygons; they are reprojected on first use in each coordinate space.

        Args:
            frames: Polygons with an integer index, in one frame or in some with one CRS. They may
                have the columns ``TRACED`` and, in pixel space, ``source``.
            values: The value of each polygon, one for all, or the name of a column.
        """
        self._store, parts = PolygonStore(), []
        columns = [TRACED, 'source', values] if isinstance(values, str) else [TRACED, 'source']
        for frame in [frames] if isinstance(frames, GeoDataFrame) else frames:
            self._store.add(frame.geometry.to_numpy())
            self.crs = frame.crs
            parts.append(pd.DataFrame(frame[[name for name in columns if name in frame]]))
        self._store.close()
        table = pd.concat(parts)
        own = table[values] if isinstance(values, str) else values
        self.values = np.broadcast_to(np.asarray(own, np.uint8), len(table))
        self.ids, self.sources = table.index.to_numpy(np.int64), table.get('source')
        self.under = np.zeros(len(table), bool)
        self.traced = table[TRACED].to_numpy(bool) if TRACED in table else self.under
        self._spaces: dict[str, tuple[PolygonStore, np.ndarray | None]] = {}

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def bounds(self) -> np.ndarray:
        """Each polygon's bounds, ``(N, 4)``."""
        return self._store.bounds

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the polygons at some row positions."""
        return self._store.take(rows)

    def chunks(self) -> Iterator[GeoSeries]:
        """Yield all polygons by their ids, some at a time."""
        for rows in np.array_split(np.arange(len(self)), 1 + len(self) // spool.CHUNK_ROWS):
            yield GeoSeries(self.take(rows), self.ids[rows], self.crs)

    @property
    def polygons(self) -> GeoSeries:
        """All polygons at once, by their ids."""
        return pd.concat(self.chunks())

    def changed(self, change: Callable[[GeoSeries], GeoSeries]) -> 'PolygonIndex':
        """Return a copy in which a function has moved the polygons."""
        other = copy(self)
        other._store = PolygonStore.of(change(shapes).to_numpy() for shapes in self.chunks())
        other._spaces = {}
        return other

    def within(self, mosaic: Mosaic, window: shapely.Polygon) -> 'PolygonIndex':
        """Return a small index of the polygons near a window, with large ones clipped to it.

        Args:
            mosaic: Gives the CRS of the window and of the result.
            window: The place.
        """
        polygons, rows = self.meeting(mosaic, window)
        other = self._part(clipped(polygons, window), rows, [mosaic.coordinate_space])
        other.crs = mosaic.crs or self.crs
        return other

    def only(self, chosen: np.ndarray) -> 'PolygonIndex':
        """Return the polygons that a mask marks, of an index that :meth:`within` has made."""
        rows = np.flatnonzero(chosen)
        return self if chosen.all() else self._part(self.take(rows), rows, list(self._spaces)[:1])

    def _part(self, polygons: np.ndarray, rows: np.ndarray, spaces: list[str]) -> 'PolygonIndex':
        other = copy(self)
        other._store, other.sources = PolygonStore.of([polygons]), None
        other._spaces = dict.fromkeys(spaces, (other._store, None))
        for name in ('values', 'ids', 'under', 'traced'):
            setattr(other, name, getattr(self, name)[rows])
        return other

    def meeting(self, mosaic: Mosaic, window: shapely.Polygon) -> tuple[np.ndarray, np.ndarray]:
        """Return the polygons whose bounds meet a window, and their rows, the lowest first.

        Args:
            mosaic: Gives the CRS of the window and of the result.
            window: The place.
        """
        if mosaic.coordinate_space not in self._spaces:
            self._spaces[mosaic.coordinate_space] = self._in_space(mosaic)
        store, rows = self._spaces[mosaic.coordinate_space]
        hits = store.query(window.bounds)
        own = hits if rows is None else rows[hits]
        order = np.argsort(~self.under[own], kind='stable')
        return store.take(hits[order]), own[order]

    def _in_space(self, mosaic: Mosaic) -> tuple[PolygonStore, np.ndarray | None]:
        """Return the polygons in a mosaic's coordinates and, if they are only some, their rows."""
        if not mosaic.georeferenced:
            own = (
                self.sources == mosaic.name
                if self.is_current
                else same_image(self.sources, mosaic.name)
            )
            rows = np.flatnonzero(own)
            return PolygonStore.of([self.take(rows)]), rows
        if not self.crs or not mosaic.crs or (self.crs == mosaic.crs and not mosaic.wraps):
            return self._store, None
        return self.changed(partial(to_mosaic_crs, mosaic=mosaic))._store, None

    def rasterize(self, mosaic: Mosaic, box: Box, fill: int = 0) -> np.ndarray:
        """Rasterize the values as uint8 ``(H, W)``: a pixel takes the value at its centre.

        Args:
            mosaic: Gives the CRS and the pixel grid.
            box: The window in the mosaic's pixels.
            fill: The value where there is no polygon.
        """
        return self._rasterize(mosaic, box, self.values, np.full(box.shape, fill, np.uint8))

    def rasterize_ids(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        """Rasterize the frame's index as int64 ``(H, W)``; -1 where there is no polygon.

        Args:
            mosaic: Gives the CRS and the pixel grid.
            box: The window in the mosaic's pixels.
        """
        # By way of row positions: GDAL rasterizes through doubles, which would round a large id.
        rows = self.rasterize_rows(mosaic, box)
        return np.where(rows < 0, -1, self.ids[rows]) if len(self) else rows.astype(np.int64)

    def rasterize_rows(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        """Rasterize row positions as int32 ``(H, W)``; -1 where there is no polygon.

        Args:
            mosaic: Gives the CRS and the pixel grid.
            box: The window in the mosaic's pixels.
        """
        return self._rasterize(mosaic, box, None, np.full(box.shape, -1, np.int32))

    def _rasterize(
        self, mosaic: Mosaic, box: Box, values: np.ndarray | None, out: np.ndarray
    ) -> np.ndarray:
        polygons, rows, window = self.near(mosaic, box)
        own = rows if values is None else values[rows]
        if len(rows) == 1 and shapely.covers(_prepared(polygons[0]), window):
            out[:] = own[0]
        elif len(rows):
            rasterize(clipped(polygons, window), own, mosaic.transform, (box.x0, box.y0), out)
        return out

    def near(self, mosaic: Mosaic, box: Box) -> tuple[np.ndarray, np.ndarray, shapely.Polygon]:
        """Return the polygons near a window, their rows, and the window, in a mosaic's CRS.

        Args:
            mosaic: Gives the CRS and the pixel grid.
            box: The window in the mosaic's pixels.
        """
        window = mosaic.window(box)
        return *self.meeting(mosaic, window), window


def _prepared(polygon: shapely.Geometry) -> shapely.Geometry:
    if shapely.get_num_coordinates(polygon) > 50:
        shapely.prepare(polygon)
    return polygon
