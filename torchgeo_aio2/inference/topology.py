"""Drawing all additions, best first, so that none overlaps another, a given object or nodata."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import shapely
from geopandas import GeoDataFrame

from ..sources import CLASS_INDEX, Mosaic
from ..sources.geometry import clipped, polygonal
from ..sources.legend import TRACED
from .outlines import REACH, TINY, Pen, opened, without_steps


class LocalPlane:
    """Coordinates in pixels from a point, in which angles are those on the ground."""

    def __init__(self, mosaic: Mosaic, origin: np.ndarray) -> None:
        """Start at an (x, y) in the mosaic's CRS."""
        narrowing = mosaic.narrowing(origin[1])
        self.origin = origin
        self.scale = np.array([narrowing, 1]) / (mosaic.pixel_size * math.sqrt(narrowing))

    def inwards(self, shapes: np.ndarray) -> np.ndarray:
        """Bring shapes from the CRS into the plane."""
        return shapely.transform(shapes, lambda xy: (xy - self.origin) * self.scale)

    def outwards(self, shapes: np.ndarray) -> np.ndarray:
        """Bring shapes from the plane into the CRS."""
        return shapely.transform(shapes, lambda xy: xy / self.scale + self.origin)


def draw_all(
    traced: GeoDataFrame,
    given: GeoDataFrame,
    ground: np.ndarray,
    pens: Mapping[int, Pen],
    replaceable: Collection[int],
    mosaic: Mosaic,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw the objects of one coordinate space.

    Args:
        traced: The objects' pixels, best first, with ``CLASS_INDEX`` and ``direction``.
        given: The given objects, with ``CLASS_INDEX`` and ``TRACED``.
        ground: Polygons that make up the ground on which objects may be added.
        pens: What draws each class.
        replaceable: The classes of given objects on which those of another class may lie.
        mosaic: It gives the CRS of all of these, and the size of a pixel.

    Returns:
        Each object's outline, which may be empty; whether it touches a given object; and whether
        it reaches the end of the ground.
    """
    shapes, labels = traced.geometry.to_numpy(), polygonal(given.geometry.to_numpy())
    classes, stepped = given[CLASS_INDEX].to_numpy(), given[TRACED].to_numpy(bool)
    solid = ~np.isin(classes, list(replaceable))
    bounds = shapely.bounds(shapes).reshape(-1, 2, 2)
    planes = (LocalPlane(mosaic, corners[0]) for corners in bounds)
    margins = np.array([REACH / plane.scale for plane in planes]).reshape(-1, 1, 2)
    windows = shapely.box(*(bounds + margins * [[-1], [1]]).reshape(-1, 4).T)
    near_labels, near_ground, near_objects = map(shapely.STRtree, (labels, ground, windows))
    shapely.prepare(ground)
    clear = np.isin(np.arange(len(shapes)), near_ground.query(windows, 'covered_by')[0])
    drawn, (touches, cut) = np.full(len(shapes), None), np.zeros((2, len(shapes)), bool)
    directions = np.angle(traced['direction'].to_numpy()) / 4
    for i, c in enumerate(traced[CLASS_INDEX].tolist()):
        plane, window, pen = LocalPlane(mosaic, bounds[i, 0]), windows[i], pens[c]
        own, others = np.sort(near_labels.query(window)), np.sort(near_objects.query(window))
        own, others = own[solid[own] | (classes[own] == c)], drawn[others[others < i]]
        near = clipped(np.concatenate([labels[own], others]), window)
        local = polygonal(plane.inwards(np.append(near, shapes[i])))  # Rounding can spoil one.
        shape, neighbours, mapped = local[-1], local[:-1], local[: len(own)]
        if pen.outline == 'square' and stepped[own].any():
            mapped[stepped[own]] = [without_steps(label) for label in mapped[stepped[own]]]
        if not clear[i]:
            barred = _barred(ground[np.sort(near_ground.query(window))], window, plane, pen)
            neighbours = np.append(neighbours, barred)
            cut[i] = shapely.dwithin(barred, shape, 1).any()
        shape = pen.draw(shape, directions[i], neighbours)
        drawn[i], touches[i] = plane.outwards(shape), shapely.dwithin(mapped, shape, 0.01).any()
    return polygonal(drawn), touches, cut


def _barred(ground: np.ndarray, window: shapely.Polygon, plane: LocalPlane, pen: Pen) -> np.ndarray:
    """Return the parts of a window on which nothing may be added, apart from specks."""
    frame, *pieces = polygonal(plane.inwards(np.append(window, clipped(ground, window))))
    # Rounding leaves hairlines between blocks and between mosaics.
    barred = shapely.get_parts(opened(frame - shapely.union_all(pieces), 0.3))
    inner = shapely.distance(barred, frame.exterior) > TINY
    barred = barred[~inner | (shapely.area(barred) >= pen.least)]
    return barred if pen.outline == 'pixels' else polygonal(list(map(without_steps, barred)))
