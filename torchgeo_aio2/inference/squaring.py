"""Fitting straight walls to a traced outline. Points are complex numbers, in pixels."""

import cmath
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .. import tuning

#: A wall runs along the main direction, across it, or at a slant of its own.
ALONG, ACROSS, SLANTED = range(3)
#: The least and the most points at which a ring is sampled. The fit takes their square in time.
SAMPLES = (40, 160)
#: The variance that pixel steps alone give an outline.
STEP_VARIANCE = 1 / 12
ELLIPSE_VERTICES = 20

#: A wall's first point, the point after its last, and its kind.
Stretch = tuple[int, int, int]


class Wall(NamedTuple):
    """A straight stretch of an outline.

    Attributes:
        centre: A point on it.
        heading: Its direction around the ring, of length 1.
        start: Where it was traced from.
        end: Where it was traced to.
    """

    centre: complex
    heading: complex
    start: complex
    end: complex

    def nearest(self, point: complex) -> complex:
        """Return the point of its line that is nearest to another."""
        return self.centre + self.heading * ((point - self.centre) / self.heading).real


def resampled(ring: np.ndarray, spacing: float, least: int, most: float = math.inf) -> np.ndarray:
    """Return evenly spaced points on a ring.

    Args:
        ring: Its vertices, of which the last repeats the first.
        spacing: The distance from one point to the next.
        least: The least number of points.
        most: The greatest number.
    """
    along = np.zeros(len(ring))
    np.abs(ring[1:] - ring[:-1]).cumsum(out=along[1:])
    count = int(min(max(along[-1] / spacing, least), most))
    return np.interp(np.arange(0.5, count) * (along[-1] / count), along, ring)


def square_ring(
    ring: np.ndarray, direction: float, guides: np.ndarray, size: float
) -> np.ndarray | None:
    """Return the corners of a traced ring: square ones, unless it is clearly slanted or round.

    Args:
        ring: Its vertices, of which the last repeats the first.
        direction: The angle of its walls, in radians; a quarter turn more or less is the same.
        guides: The ends of neighbours' walls, ``(N, 2)``. A wall that runs near one is put on it.
        size: The side of a square against which a detail is large or small.

    Returns:
        None if straight walls do not describe it.
    """
    points, lengths = resampled(ring, size / 10, *SAMPLES), np.abs(ring[1:] - ring[:-1])
    spacing, turn = lengths.sum() / len(points), cmath.exp(1j * direction)
    if lengths.min() > max(2, spacing):  # With no pixel steps, it shows its direction exactly.
        turn = (ring[1] - ring[0]) / lengths[0]
    price = max(tuning.WALL_PRICE * size**3, tuning.LEAST_WALL_PRICE) / spacing
    centre = points.sum() / len(points)
    points = (points - centre) / turn
    diagonals = np.outer([1 - 1j, -1 - 1j, -1 + 1j, 1 + 1j], points).real
    corners = (diagonals + 2 * np.abs(points)).argmax(1)
    points = np.concatenate([points[corners[0] :], points[: corners[0]]])
    sums = np.zeros((3, len(points) + 1), complex)
    np.array([points, points * points, points * points.conj()]).cumsum(1, out=sums[:, 1:])

    # Most objects are boxes, with too little error left to pay for a further wall.
    ends = sorted({*((corners - corners[0]) % len(points)).tolist(), len(points)})
    walls, error, _ = _walls(points, sums, [(*own, n % 2) for n, own in enumerate(pairwise(ends))])
    if error > price / 4 and (ellipse := _ellipse(points)) is not None:
        return ellipse * turn + centre
    if len(walls) != 4 or error > price:
        errors = _errors(sums)
        for prices in (tuning.SLANTED_PRICES, tuning.SQUARE_PRICES):
            walls, _, slanted = _walls(points, sums, _stretches(errors, price * np.array(prices)))
            if slanted:
                break
    if len(guides):
        walls = _on_guides(walls, (guides - centre) / turn)
    found = _corners(walls, size)
    return found * turn + centre if len(found) > 2 and len(walls) > 2 else None


def _ellipse(points: np.ndarray) -> np.ndarray | None:
    """Return an ellipse, if points around 0 lie on one that is too large to be a blurred square."""

    def terms(units: np.ndarray) -> np.ndarray:
        return np.array([np.ones(len(units)), (units * units).real, (units * units).imag])

    radius = np.abs(points)
    if radius.min() < tuning.ROUND_PIXELS:
        return None
    conic = terms(points / radius) * radius**2
    weights = np.linalg.solve(conic @ conic.T, conic.sum(1))
    if weights[0] <= math.hypot(*weights[1:]):
        return None
    errors = radius * (1 - (weights @ conic) ** -0.5)
    if errors @ errors / len(errors) - STEP_VARIANCE > (tuning.ROUND_ERROR * radius.min()) ** 2:
        return None
    units = np.exp(2j * np.pi * np.arange(ELLIPSE_VERTICES) / ELLIPSE_VERTICES)
    return (weights @ terms(units)) ** -0.5 * units


def _errors(sums: np.ndarray) -> np.ndarray:
    """Return the squared error of each kind of wall, from each point to each later one.

    Args:
        sums: The running totals of the points, their squares and their squared lengths.
    """
    total, squares, norms = sums[:, None, :] - sums[:, :, None]
    index = np.arange(sums.shape[1])
    count = index - index[:, None]
    mean = total * (1 / np.maximum(count, 1))
    # The points' scatter is (spread ± |moment|) / 2 along and across their own direction.
    spread, moment = (norms - total * mean.conj()).real, squares - total * mean
    spread[count < 2] = np.inf
    return (spread - np.array([moment.real, -moment.real, np.abs(moment)])) / 2


def _stretches(errors: np.ndarray, prices: np.ndarray) -> list[Stretch]:
    """Part points into walls, at the least error plus a price for each wall, by its kind."""
    errors = errors + prices[:, None, None]
    steps = np.diag(prices * [1, 1, 0])[..., None]  # Parallel walls need one more between them.
    best = errors[:, 0]  # By the last wall's kind and end.
    while True:
        before = (best[:, None] + steps).min(0)
        before[:, 0] = 0
        longer = (before[..., None] + errors).min(1)
        if (longer >= best).all():
            break
        best = longer
    found, end, kind = [], best.shape[1] - 1, int(best[:, -1].argmin())
    while end:
        start = int((before[kind] + errors[kind, :, end]).argmin())
        found.append((start, end, kind))
        end, kind = start, int((best[:, start] + steps[:, kind, 0]).argmin())
    return found[::-1]


def _walls(
    points: np.ndarray, sums: np.ndarray, parts: list[Stretch]
) -> tuple[list[Wall], float, bool]:
    """Return a wall for each stretch, their error if all were square, and if some clearly slant."""
    fits, least, error = [], 0.0, 0.0
    for start, end, kind in parts:
        trim = int(end - start > 3)  # The points at its ends may be around a corner.
        total, squares, norms = (sums[:, end - trim] - sums[:, start + trim]).tolist()
        centre = total / (end - start - 2 * trim)
        spread, moment = (norms - total * centre.conjugate()).real, squares - total * centre
        across = moment.real < 0 if kind == SLANTED else kind == ACROSS
        least += (spread - abs(moment)) / 2
        error += (spread - moment.real * (-1) ** across) / 2
        fits.append((centre, cmath.exp(0.5j * cmath.phase(moment)), 1j**across))
    slanted = error > tuning.SLANT_GAIN * max(least, STEP_VARIANCE * len(points) / 2)
    slanted &= all(end - start > 3 for start, end, _ in parts)
    walls = []
    for (start, end, kind), (centre, own, square) in zip(parts, fits, strict=True):
        first, last = (complex(points[n - 1] + points[n % len(points)]) / 2 for n in (start, end))
        free = abs((own / square).imag) > tuning.SLANT_ANGLE if slanted else kind == SLANTED
        heading = own if free else square
        heading *= math.copysign(1, ((last - first) / heading).real)
        walls.append(Wall(centre, heading, first, last))
    return walls, error, slanted


def _on_guides(walls: list[Wall], guides: np.ndarray) -> list[Wall]:
    """Put each wall that runs beside a guide on it, and turn the rest with the longest of those."""
    centre, heading, start, end = np.array(walls).T[..., None]
    a, b, first, last = ((p - centre) / heading for p in (*guides.T, start, end))
    low = np.maximum(first.real, np.minimum(a.real, b.real))
    high = np.minimum(last.real, np.maximum(a.real, b.real))
    along = (b - a) / np.copysign(np.abs(b - a), (b - a).real)
    beside = np.abs((((low + high) / 2 - a) / along).imag) < tuning.SNAP_PIXELS
    beside &= np.abs(along.imag) < tuning.SNAP_ANGLE
    shared = (high - low) * (beside & (high - low > tuning.SNAP_SHARE * np.abs(last - first)))
    if not shared.any():
        return walls
    turn, moved = complex(along.flat[shared.argmax()]), []
    for row, (wall, guide) in enumerate(zip(walls, shared.argmax(1).tolist(), strict=True)):
        if shared[row, guide]:
            own = complex(along[row, guide]) * wall.heading
            moved.append(Wall(complex(guides[guide, 0]), own, wall.start, wall.end))
        else:
            moved.append(Wall(wall.centre, wall.heading * turn, wall.start, wall.end))
    return moved


def _corners(walls: list[Wall], size: float) -> np.ndarray:
    corners = []
    for one, other in pairwise([walls[-1], *walls]):
        sine = (other.heading / one.heading).imag
        if abs(sine) > 0.1:
            along = ((other.centre - one.centre) / other.heading).imag / -sine
            corner = one.centre + one.heading * along
            if abs(corner - other.start) < size / 2:
                corners.append(corner)
                continue
        corners += [one.nearest(other.start), other.nearest(other.start)]
    return np.array(corners)
