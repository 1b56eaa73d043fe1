"""Drawing a traced object in the style of the given ones, clear of its neighbours.

Coordinates are in pixels, with angles as on the ground.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from scipy.ndimage import gaussian_filter1d

from .. import tuning
from ..sources.geometry import polygonal, simplified
from .squaring import resampled, square_ring

Outline = Literal['auto', 'square', 'smooth', 'pixels']
#: Lengths and areas below this many pixels are rounding errors.
TINY = 1e-6
#: No outline reaches further than this many pixels beyond the bounds of its traced pixels.
REACH = 12


@dataclass(frozen=True)
class Pen:
    """Draws the objects of one class.

    Attributes:
        outline: The style; never ``auto``.
        typical: The area of a typical given object.
        least: The least area of an object or a hole.
        tolerance: How far simplifying may move a smooth outline.
    """

    outline: Outline
    typical: float
    least: float
    tolerance: float

    def draw(
        self, traced: shapely.Geometry, direction: float, neighbours: np.ndarray
    ) -> shapely.Geometry:
        """Return an object's valid outline, which may be empty.

        Args:
            traced: Its pixels.
            direction: The angle of its walls, in radians.
            neighbours: Valid polygons that it must not overlap. Where it meets one, it follows it.
        """
        shape = traced
        if self.outline != 'pixels':
            parts = [self._part(part, direction, neighbours) for part in _polygons(traced)]
            shape = _union(parts)
            limits = shapely.bounds(traced) + np.array([-1, -1, 1, 1]) * REACH
            if ((shapely.bounds(shape) - limits) * [-1, -1, 1, 1] > 0).any():
                shape &= shapely.box(*limits)
        if (overlap := _overlap(shape, neighbours)) is not None:
            shape -= _union(overlap[0])
            if self.outline == 'square':
                shape = opened(shape, tuning.SLIVER_PIXELS) & shape
            shape = simplified(polygonal([shape])[0], TINY)
        if shape.geom_type == 'Polygon':
            return shape
        least = TINY if self.outline == 'pixels' else min(self.least, shape.area / 2)
        return shapely.MultiPolygon([part for part in _polygons(shape) if part.area > least])

    def _part(
        self, traced: shapely.Polygon, direction: float, neighbours: np.ndarray
    ) -> shapely.Geometry:
        # With the object on their left, and from a vertex that depends on nothing else.
        shell, *holes = shapely.get_rings(shapely.normalize(traced))
        holes = [ring for ring in holes if shapely.polygons(ring).area >= self.least]
        rings = [_points(ring)[::-1] for ring in (shell, *holes)]
        square = self.outline == 'square' and self._squared(
            rings, traced.area, direction, neighbours
        )
        return square or self._smoothed(rings, neighbours)

    def _squared(
        self, rings: list[np.ndarray], area: float, direction: float, neighbours: np.ndarray
    ) -> shapely.Geometry | None:
        """Return an outline with straight walls, or None if they do not fit the object."""
        size, guides = (area * min(area, self.typical)) ** 0.25, _walls_of(neighbours)
        shell, *fitted = (square_ring(ring, direction, guides, size) for ring in rings)
        if shell is None:
            return None
        holes = [hole for hole in fitted if hole is not None]
        shape = _polygon(shell, holes)
        if (overlap := _overlap(shape, neighbours)) is not None:
            shape = _polygon(_withdrawn(shell, overlap[1], size), holes)
        return shape if tuning.LEAST_FIT < shape.area / area < 1 / tuning.LEAST_FIT else None

    def _smoothed(self, rings: list[np.ndarray], neighbours: np.ndarray) -> shapely.Geometry:
        """Return an outline with no pixel steps, which reaches into the neighbours beside it."""
        others, smooth = _union(neighbours), []
        shapely.prepare(others)
        for ring in rings:
            blurred = gaussian_filter1d(resampled(ring, 1, 16), tuning.SMOOTHING, mode='wrap')
            # Blurring shrinks a shape; adding back what a second blur takes makes up for it.
            points = 2 * blurred - gaussian_filter1d(blurred, tuning.SMOOTHING, mode='wrap')
            outward = -1j * np.exp(1j * np.angle(np.roll(points, -1) - np.roll(points, 1)))
            probes = points + tuning.SNAP_PIXELS * outward
            near = shapely.contains_xy(others, probes.real, probes.imag)
            smooth.append(np.where(near, probes + self.tolerance * outward, points))
        return _polygon(smooth[0], smooth[1:], self.tolerance / 2)


def _union(shapes: np.ndarray | list) -> shapely.Geometry:
    return shapes[0] if len(shapes) == 1 else shapely.union_all(shapes)


def _overlap(shape: shapely.Geometry, neighbours: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Return the neighbours that overlap a shape and what they have of it, if any do."""
    neighbours = neighbours[shapely.intersects(shape, neighbours)]
    common = shapely.intersection(shape, neighbours)
    real = shapely.area(common) > TINY
    return (neighbours[real], common[real]) if real.any() else None


def _withdrawn(corners: np.ndarray, overlaps: np.ndarray, size: float) -> np.ndarray:
    """Move a wall inwards where a neighbour reaches only just over it, which would nick it."""
    corners, following = corners.copy(), np.arange(1, len(corners) + 1) % len(corners)
    for piece in overlaps:
        walls = corners[following] - corners
        lengths = np.abs(walls)
        if not lengths.all():
            break
        headings = walls / lengths
        # The imaginary part is the depth inside each wall.
        offsets = (_points(piece) - corners[:, None]) / headings[:, None]
        depths = offsets.imag.max(1)
        beside = (offsets.imag.min(1) > -TINY) & (offsets.real.max(1) > 0)
        beside &= offsets.real.min(1) < lengths
        losses = np.where(beside, depths * lengths - piece.area, np.inf)
        wall = int(losses.argmin())
        sides = headings.take([wall - 1, following[wall]])
        sines = (sides / headings[wall]).imag
        if losses[wall] < tuning.NICK_SHARE * size**2 and abs(sines).min() > 0.5:
            corners[[wall, int(following[wall])]] += sides / sines * depths[wall]
    return corners


def without_steps(shape: shapely.Geometry) -> shapely.Geometry:
    """Return a traced shape with its pixel steps straightened outwards, so that it covers them."""
    plain = polygonal([simplified(shapely.normalize(shape), 1.2)])[0]
    shapely.prepare(plain)
    gap = shapely.distance(plain, shapely.points(shapely.get_coordinates(shape))).max(initial=0)
    return plain.buffer(gap, join_style='mitre') if gap > TINY else plain


def opened(shape: shapely.Geometry, radius: float) -> shapely.Geometry:
    """Remove a shape's slivers and spikes, and keep its corners.

    Args:
        shape: Polygons.
        radius: Half of the least width that stays.
    """
    for distance in (-radius, radius):  # Mitred corners can cross each other.
        (shape,) = polygonal([shape.buffer(distance, join_style='mitre')])
    return shape


def _polygons(shape: shapely.Geometry) -> list[shapely.Polygon]:
    return [shape] if shape.geom_type == 'Polygon' else list(shapely.get_parts(shape))


def _points(shape: shapely.Geometry) -> np.ndarray:
    return shapely.get_coordinates(shape).view(complex)[:, 0]


def _walls_of(shapes: np.ndarray) -> np.ndarray:
    xy, ring = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(shapes)), return_index=True
    )
    starts, ends = xy.view(complex)[:-1, 0], xy.view(complex)[1:, 0]
    return np.array([starts, ends]).T[(ring[1:] == ring[:-1]) & (np.abs(ends - starts) > 2)]


def _polygon(shell: np.ndarray, holes: list[np.ndarray], tolerance: float = 0) -> shapely.Geometry:
    outer, *inner = (shapely.linearrings(ring.real, ring.imag) for ring in (shell, *holes))
    shape = shapely.polygons(outer, inner or None)
    shape = simplified(shape, tolerance) if tolerance else shape
    return shape if shape.is_valid else polygonal([shape])[0]
