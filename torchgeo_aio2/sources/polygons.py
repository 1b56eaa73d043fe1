"""Polygons that can be painted on any window of any grid."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries

from .geometry import burn, moved, polygonal
from .overlap import same_image
from .boxes import Box
from .mosaics import Grid


def reprojected(shapes: GeoSeries | GeoDataFrame, grid: Grid) -> GeoSeries | GeoDataFrame:
    """Bring shapes into a grid's CRS. Where either has none, they are taken to agree."""
    if shapes.crs and grid.crs:
        return shapes.to_crs(grid.crs)
    return shapes.set_crs(grid.crs or shapes.crs)


def gathered(parts: Sequence[tuple[Grid, np.ndarray]], first: Grid) -> GeoDataFrame:
    """Collect polygons from several grids in one's CRS, with the image that each is from."""
    frames = []
    for crs, run in groupby(parts, lambda part: part[0].crs):
        grids, polygons = zip(*run, strict=True)
        names = np.array([str(grid.scenes[0].path) for grid in grids], object)
        sources = names.repeat([len(own) for own in polygons])
        frame = GeoDataFrame({'source': sources}, geometry=np.concatenate(polygons), crs=crs)
        frames.append(reprojected(frame, first))
    return pd.concat(frames, ignore_index=True)


def file_outlines(grids: Sequence[Grid], first: Grid) -> GeoDataFrame:
    """Return the outline of each file of some grids, in one grid's CRS."""
    return gathered([(grid, grid.outlines(grid.boxes)) for grid in grids], first)


class Shapes:
    """Polygons with a value each; later ones cover earlier ones."""

    def __init__(self, frame: GeoDataFrame, values: np.ndarray | int = 1) -> None:
        """Index polygons. In pixel space, the column ``source`` names each one's image."""
        self.polygons = frame.geometry
        self.sources = frame.get('source')
        self.values = np.broadcast_to(np.asarray(values, np.uint8), len(frame))
        self._trees: dict[str, tuple[shapely.STRtree, np.ndarray]] = {}

    def on(self, grid: Grid) -> tuple[shapely.STRtree, np.ndarray]:
        """Return the polygons in a grid's coordinates, and their values."""
        if grid.space not in self._trees:
            own = slice(None) if grid.placed else same_image(self.sources, grid.scenes[0].path)
            polygons = reprojected(self.polygons[own], grid).to_numpy()
            self._trees[grid.space] = shapely.STRtree(polygons), self.values[own]
        return self._trees[grid.space]

    def burn(self, grid: Grid, box: Box, fill: int = 0) -> np.ndarray:
        """Paint the polygons on a window: a pixel takes the value at its centre."""
        out = np.full(box.shape, fill, np.uint8)
        tree, values = self.on(grid)
        window = moved(np.array([shapely.box(*box.grown(1))]), grid.transform)[0]
        hits = np.sort(tree.query(window))
        if not len(hits):
            return out
        polygons = tree.geometries[hits]
        if len(hits) == 1 and shapely.covers(_prepared(polygons[0]), window):
            out[:] = values[hits[0]]
            return out
        # A coastline's million vertices must not be walked for each patch.
        large = shapely.get_num_coordinates(polygons) > 2000
        if large.any():
            polygons[large] = polygonal(shapely.clip_by_rect(polygons[large], *window.bounds))
        return burn(polygons, values[hits], grid.transform, (box.x0, box.y0), out)


def _prepared(polygon: shapely.Geometry) -> shapely.Geometry:
    if shapely.get_num_coordinates(polygon) > 50:
        shapely.prepare(polygon)
    return polygon
