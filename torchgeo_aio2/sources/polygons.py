"""Polygons that can be rasterized on any window of any mosaic."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries

from .boxes import Box
from .geometry import beside, clipped, rasterize, transformed
from .mosaics import Mosaic
from .overlap import same_image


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


class PolygonIndex:
    """Spatially indexed polygons with a value each, for rasterizing window by window."""

    def __init__(self, frame: GeoDataFrame, values: np.ndarray | int = 1) -> None:
        """Keep the polygons; an index is built on first use in each coordinate space.

        Args:
            frame: Polygons with an integer index; later ones cover earlier ones. In pixel space,
                the column ``source`` names each one's image.
            values: The uint8 value to write for each polygon, ``(N,)``, or one for all.
        """
        self.polygons = frame.geometry
        self.sources = frame.get('source')
        self.values = np.broadcast_to(np.asarray(values, np.uint8), len(frame))
        self._ids = np.append(frame.index.to_numpy(np.int64), -1)
        self._trees: dict[str, tuple[shapely.STRtree, np.ndarray]] = {}

    def _on(self, mosaic: Mosaic) -> tuple[shapely.STRtree, np.ndarray]:
        """Return an R-tree of the polygons in a mosaic's coordinates, and their row positions."""
        if mosaic.coordinate_space not in self._trees:
            rows = np.arange(len(self.values))
            rows = rows if mosaic.georeferenced else rows[same_image(self.sources, mosaic.name)]
            polygons = to_mosaic_crs(self.polygons.iloc[rows], mosaic).to_numpy()
            self._trees[mosaic.coordinate_space] = shapely.STRtree(polygons), rows
        return self._trees[mosaic.coordinate_space]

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
        return self._ids[self.rasterize_rows(mosaic, box)]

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
        tree, rows = self._on(mosaic)
        window = transformed(np.array([shapely.box(*box.grown(1))]), mosaic.transform)[0]
        hits = np.sort(tree.query(window))
        return tree.geometries[hits], rows[hits], window


def _prepared(polygon: shapely.Geometry) -> shapely.Geometry:
    if shapely.get_num_coordinates(polygon) > 50:
        shapely.prepare(polygon)
    return polygon
