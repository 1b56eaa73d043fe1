"""Scenes that share a pixel grid, read as one image with no resampling."""

import math
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from affine import Affine
from geopandas import GeoSeries
from pyproj import CRS

from .boxes import Box
from .geometry import ground_area, near_antimeridian, transformed
from .headers import Georeference, corners, footprint
from .opening import small_block_cache
from .scenes import PIXEL_SPACE, ImageSource

#: How far, in pixels, a tile's corner may lie off the pixel grid. Web tiles in degrees drift.
TOLERANCE = 0.2


class Mosaic:
    """Adjoining scenes read as one image, addressed in pixels from its top left corner.

    Attributes:
        scenes: The images. Where they overlap, the first valid pixel wins.
        boxes: Each scene's extent in the mosaic's pixels.
        box: The extent of the whole mosaic, from (0, 0).
        transform: From its pixels to its CRS, or to pixel space if it is not georeferenced.
        native: The mosaic on the files' own grid; itself, unless it is resampled.
    """

    native: 'Mosaic'

    def __init__(self, members: Sequence[tuple[ImageSource, tuple[int, int]]]) -> None:
        """Lay out scenes, each with its (column, row) on the first one's pixel grid."""
        left, top = (min(offset[axis] for _, offset in members) for axis in (0, 1))
        scenes = [scene for scene, _ in members]
        boxes = [Box.at(x - left, y - top, scene.shape) for scene, (x, y) in members]
        transform = (scenes[0].transform or PIXEL_SPACE) @ Affine.translation(left, top)
        self._lay_out(scenes, boxes, transform)

    def _lay_out(self, scenes: list[ImageSource], boxes: list[Box], transform: Affine) -> None:
        self.scenes, self.boxes, self.transform, self.native = scenes, boxes, transform, self
        self._corners = np.array(self.boxes, np.int32).T.copy()
        self.box = Box(0, 0, *self._corners[2:].max(1).tolist())
        self.name, self.count = self.scenes[0].name, self.scenes[0].count
        self.dtype = np.result_type(*{scene.dtype for scene in self.scenes})
        place = self.scenes[0]
        self.crs: CRS | None = place.crs
        self.georeferenced, self.remote = place.transform is not None, place.remote

    @cached_property
    def coordinate_space(self) -> str:
        """A key for its coordinates: the CRS's WKT or, with no georeference, the image's name."""
        if not self.georeferenced:
            return self.name
        # One place is at 181° for imagery to the west of it, and at -179° for that to the east.
        return (self.crs.to_wkt() if self.crs else '') + str(self.longitudes[0] > 0) * self.wraps

    @property
    def wraps(self) -> bool:
        """Whether it is in degrees, and near 180°."""
        return bool(self._in_degrees and near_antimeridian(*self.longitudes))

    @cached_property
    def longitudes(self) -> np.ndarray:
        """Its least and greatest x, which are longitudes if its CRS is geographic."""
        return footprint(Georeference(self.crs, self.transform, self.box.shape))[::2]

    @property
    def pixel_size(self) -> float:
        """The mean side of a pixel, in the units of the CRS."""
        return abs(self.transform.determinant) ** 0.5

    @property
    def resolution(self) -> tuple[float, float]:
        """A pixel's width and height, in the units of the CRS."""
        across, down, _ = self.transform.column_vectors
        return math.hypot(*across), math.hypot(*down)

    @cached_property
    def pixel_area(self) -> float | None:
        """A pixel's area on the ground in square metres, if there is a CRS."""
        whole = GeoSeries(self.outlines([self.box]), crs=self.crs)
        return float(ground_area(whole)[0] / self.box.area) if self.crs else None

    def narrowing(self, y: float) -> float:
        """Return the ground length of a unit of x over that of a unit of y, at some y."""
        return math.cos(math.radians(y)) if self._in_degrees else 1

    @cached_property
    def _in_degrees(self) -> bool:
        return bool(self.crs and self.crs.is_geographic)

    @cached_property
    def undistorted(self) -> Affine:
        """From pixels to units of their mean side in which angles are those on the ground."""
        a, b, _, d, e, _ = self.transform[:6]
        narrowing = self.narrowing((self.transform @ (self.box.x1 / 2, self.box.y1 / 2))[1])
        linear = Affine.scale(narrowing, 1) @ Affine(a, b, 0, d, e, 0)
        return Affine.scale(abs(linear.determinant) ** -0.5) @ linear

    def outlines(self, boxes: Sequence[Box]) -> np.ndarray:
        """Return pixel boxes as polygons in the mosaic's CRS, densified for reprojection."""
        polygons = shapely.box(*np.array(boxes).reshape(-1, 4).T)
        polygons = shapely.segmentize(polygons, shapely.length(polygons) / 32)
        return transformed(polygons, self.transform)

    def window(self, box: Box) -> shapely.Polygon:
        """Return a box with a further pixel around it, in the mosaic's CRS."""
        return transformed(np.array([shapely.box(*box.grown(1))]), self.transform)[0]

    def within(self, box: Box) -> Self:
        """Return a copy with the same pixel grid that knows only the scenes in a box, or one."""
        part, rows = copy(self), self.hits(box) or [0]
        part.scenes, part.boxes = [self.scenes[i] for i in rows], [self.boxes[i] for i in rows]
        part._corners, part.native = self._corners[:, rows], part
        return part

    def hits(self, box: Box) -> list[int]:
        """Return the indices of the scenes that intersect a box."""
        x0, y0, x1, y1 = self._corners
        meets = (x0 < box.x1) & (x1 > box.x0) & (y0 < box.y1) & (y1 > box.y0)
        return np.flatnonzero(meets).tolist()

    def cells(self, size: int) -> list[Box]:
        """List the *size* px squares that meet a scene, clipped to the mosaic, row by row."""
        cells = {cell & self.box for box in self.boxes for cell in box.cells(size)}
        return sorted(cells, key=lambda cell: (cell.y0, cell.x0))

    def covered(self, box: Box) -> np.ndarray:
        """Mark the pixels of a box that lie in a scene, valid or not, as bool ``(H, W)``."""
        covered = np.zeros(box.shape, bool)
        for i in self.hits(box):
            covered[(box & self.boxes[i]).within(box)] = True
        return covered

    @small_block_cache()
    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return pixels, ``(C, H, W)`` and 0 where invalid, and which are valid, ``(H, W)``."""
        image, valid = np.zeros((self.count, *box.shape), self.dtype), np.zeros(box.shape, bool)
        for i in reversed(self.hits(box)):  # Where files overlap, the first valid pixel wins.
            part = box & self.boxes[i]
            pixels, present = self.scenes[i].read(part.window(self.boxes[i]))
            np.copyto(image[part.within(box)], pixels, where=True if present.all() else present)
            valid[part.within(box)] |= present
        return image, valid


def make_mosaics(scenes: Sequence[ImageSource]) -> list[Mosaic]:
    """Group scenes that touch and share a pixel grid into mosaics.

    A scene that mostly covers another shows the same ground again, so it starts a new mosaic.
    """
    if scenes[0].transform is None:
        return [Mosaic([(scene, (0, 0))]) for scene in scenes]

    points = corners(scenes)
    pixel = min(abs(scene.transform.determinant) for scene in scenes if scene.transform) ** 0.5
    rings = shapely.polygons(points[:, [0, 1, 3, 2]])
    near = shapely.STRtree(rings).query(shapely.buffer(rings, pixel / 2, join_style='mitre'))
    neighbours = np.split(near[1], np.flatnonzero(np.diff(near[0])) + 1)

    mosaics, free = [], set(range(len(scenes)))
    for first, origin in enumerate(scenes):
        if first not in free:
            continue
        free.remove(first)
        boxes, queue = {first: Box.at(0, 0, origin.shape)}, [first]
        for member in queue:
            for i in sorted(free.intersection(neighbours[member].tolist())):
                if (offset := scenes[i].offset_in(origin, TOLERANCE)) is None:
                    continue
                box = Box.at(*offset, scenes[i].shape)
                others = (boxes[j] for j in neighbours[i].tolist() if j in boxes)
                if not any(_mostly_covers(box, other) for other in others):
                    boxes[i] = box
                    queue.append(i)
                    free.remove(i)
        mosaics.append(Mosaic([(scenes[i], (boxes[i].x0, boxes[i].y0)) for i in sorted(boxes)]))
    return mosaics


def _mostly_covers(a: Box, b: Box) -> bool:
    if a.x1 <= b.x0 or b.x1 <= a.x0 or a.y1 <= b.y0 or b.y1 <= a.y0:
        return False
    return (a & b).area > min(a.area, b.area) / 2


def footprints(mosaics: Sequence[Mosaic]) -> list[GeoSeries]:
    """Return the mosaics' outlines: one series for each coordinate space, by mosaic index."""
    indices: dict[str, list[int]] = {}
    for index, mosaic in enumerate(mosaics):
        indices.setdefault(mosaic.coordinate_space, []).append(index)
    outlines = np.concatenate([mosaic.outlines([mosaic.box]) for mosaic in mosaics])
    return [GeoSeries(outlines[own], own, crs=mosaics[own[0]].crs) for own in indices.values()]
