"""Drawing all additions, best first, so that none overlaps another, a given object or nodata."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
import shapely

from ..sources import CLASS_INDEX, Mosaic, PolygonIndex
from ..sources.geometry import clipped, polygonal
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


def windows_of(shapes: np.ndarray, mosaic: Mosaic) -> np.ndarray:
    """Return the box around each traced object that its outline stays in.

    Args:
        shapes: The objects.
        mosaic: It gives their CRS, and the size of a pixel.
    """
    bounds = shapely.bounds(shapes).reshape(-1, 4)
    narrowing = np.array([mosaic.narrowing(y) for y in bounds[:, 1].tolist()])
    down = REACH * mosaic.pixel_size * np.sqrt(narrowing)
    return shapely.box(*bounds.T + np.array([-down / narrowing, -down, down / narrowing, down]))


def draw_all(
    traced: pd.DataFrame,
    windows: np.ndarray,
    given: PolygonIndex,
    ground: np.ndarray,
    pens: Mapping[int, Pen],
    replaceable: Collection[int],
    mosaic: Mosaic,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw the objects of one coordinate space.

    Args:
        traced: The objects' pixels, best first, with ``CLASS_INDEX``, ``direction`` and ``drawn``,
            which is the outline of one that has been drawn already.
        windows: What :func:`windows_of` gives for them.
        given: The given objects, with their classes.
        ground: Polygons that make up the ground on which objects may be added.
        pens: What draws each class.
        replaceable: The classes of given objects on which those of another class may lie.
        mosaic: It gives the CRS of all of these, and the size of a pixel.

    Returns:
        Each object's outline, which may be empty; whether it touches a given object; and whether
        it reaches the end of the ground.
    """
    shapes, drawn = traced['geometry'].to_numpy(), traced['drawn'].to_numpy().copy()
    touches, cut = np.zeros((2, len(shapes)), bool)
    fresh = shapely.is_missing(drawn)
    if not fresh.any():
        return drawn, touches, cut
    labels, rows = given.meeting(mosaic, everywhere := shapely.box(*shapely.total_bounds(windows)))
    near = np.unique(shapely.STRtree(windows[fresh]).query(labels)[0])
    labels, rows = polygonal(clipped(labels[near], everywhere)), rows[near]
    classes, stepped = given.values[rows], given.traced[rows]
    solid = ~np.isin(classes, list(replaceable))
    near_labels, near_ground, near_objects = map(shapely.STRtree, (labels, ground, windows))
    clear = _on_ground(windows, near_ground)
    if all(pen.outline == 'pixels' for pen in pens.values()):
        alone = fresh & clear & _stand_alone(shapes, labels, mosaic.pixel_size)
        drawn[alone], fresh = shapes[alone], fresh & ~alone

    corners, directions = shapely.bounds(shapes)[:, :2], np.angle(traced['direction']) / 4
    for i, c in zip(np.flatnonzero(fresh), traced[CLASS_INDEX][fresh].tolist(), strict=True):
        plane, window, pen = LocalPlane(mosaic, corners[i]), windows[i], pens[c]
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
        shapely.prepare(shape if len(mapped) else None)
        drawn[i], touches[i] = plane.outwards(shape), shapely.dwithin(shape, mapped, 0.01).any()
    drawn[fresh] = polygonal(drawn[fresh])
    return drawn, touches, cut


def _on_ground(windows: np.ndarray, ground: shapely.STRtree) -> np.ndarray:
    """Mark the windows that lie wholly on the ground, of one block or of several."""
    row, piece = ground.query(windows)
    clear = np.isin(np.arange(len(windows)), ground.query(windows, 'covered_by')[0])
    boxes = ~clear[row] & (shapely.get_num_coordinates(ground.geometries[piece]) == 5)
    # Blocks do not overlap, so their shares add up.
    common = shapely.area(
        shapely.intersection(windows[row[boxes]], ground.geometries[piece[boxes]])
    )
    return clear | np.isclose(
        np.bincount(row[boxes], common, len(windows)), shapely.area(windows), 1e-7, 0
    )


def _stand_alone(shapes: np.ndarray, labels: np.ndarray, pixel: float) -> np.ndarray:
    """Mark the objects whose bounds are more than a pixel from all others'."""
    boxes = shapely.box(*shapely.bounds(shapes).T + np.array([[-1], [-1], [1], [1]]) * pixel)
    own, _ = shapely.STRtree(np.concatenate([shapes, labels])).query(boxes)
    return np.bincount(own, minlength=len(shapes)) == 1


def _barred(ground: np.ndarray, window: shapely.Polygon, plane: LocalPlane, pen: Pen) -> np.ndarray:
    """Return the parts of a window on which nothing may be added, apart from specks."""
    frame, *pieces = polygonal(plane.inwards(np.append(window, clipped(ground, window))))
    # Rounding leaves hairlines between blocks and between mosaics.
    barred = shapely.get_parts(opened(frame - shapely.union_all(pieces), 0.3))
    inner = shapely.distance(barred, frame.exterior) > TINY
    barred = barred[~inner | (shapely.area(barred) >= pen.least)]
    return barred if pen.outline == 'pixels' else polygonal(list(map(without_steps, barred)))
