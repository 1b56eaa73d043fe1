"""Estimating how far labels lie from the imagery. Positions and moves are (x, y) in pixels.

Each given outline is slid over the evidence, which gives a *match map*: how well it fits after each
move. One map is noisy, so those of neighbours are added up, and a smooth field is fitted to them.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse
from scipy.spatial import KDTree

from .. import tuning


def gradient(array: np.ndarray, sigma: float) -> np.ndarray:
    """Return the gradient of ``(..., H, W)`` as complex numbers, scaled so that a step of 1 is 1.

    Args:
        array: Float32 values.
        sigma: The deviation of the blur, in pixels.
    """
    how = {'sigma': sigma, 'axes': (-2, -1), 'truncate': 2.5}
    x, y = (ndimage.gaussian_filter(array, order=order, **how) for order in ((0, 1), (1, 0)))
    return (x + np.complex64(1j) * y) * np.float32(sigma * (2 * np.pi) ** 0.5)


def image_edges(image: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Return the imagery's edges as complex ``(H, W)``: twice their angle, and a length up to 1.

    They need no network, so they serve before training, and where the labels are too far off for
    a network to learn from.

    Args:
        image: ``(C, H, W)``.
        inner: The pixels that are clear of nodata.
    """
    squares = gradient(image.mean(0, dtype=np.float32), 1) ** 2 * inner
    strength = np.abs(squares)
    return squares / (strength + strength.sum() / max(1, inner.sum()) + np.float32(1e-30))


def match_map(
    layers: list[np.ndarray], points: np.ndarray, weights: list[np.ndarray], reach: int
) -> np.ndarray:
    """Add up weighted evidence at some points, after each move; ``(2 reach + 1, 2 reach + 1)``.

    Args:
        layers: Float32 ``(H, W)`` arrays.
        points: Whole ``(K, 2)`` positions, at least *reach* from the arrays' border.
        weights: For each layer, the weight of each point.
        reach: The largest move along either axis.
    """
    side, (x, y) = 2 * reach + 1, (points - reach).T
    views = (sliding_window_view(layer, (side, side))[y, x] for layer in layers)
    total = sum(np.tensordot(w.astype('f4'), v, 1) for w, v in zip(weights, views, strict=True))
    return total - np.mean(total)  # type: ignore[return-value]


def smooth_field(maps: np.ndarray, places: np.ndarray, side: float) -> np.ndarray:
    """Return the move of each object's neighbourhood, ``(N, 2)``; 0 where the evidence is weak.

    Args:
        maps: The objects' match maps, ``(N, S, S)``.
        places: Where they are, ``(N, 2)``.
        side: That of a typical object.
    """
    field, known = _agreed(maps, places)
    if not known.any():
        return field
    moves, maps, places = field[known], maps[known], places[known]
    weights, near = _neighbours(places, places, tuning.FIELD_OBJECTS)
    offsets = (places[near] - places[:, None]) / side
    terms = np.dstack([np.ones(near.shape), offsets])
    slack = max(1.5, tuning.FIELD_SLACK * side)
    for _ in range(3):
        peaks, heights = _peaks(maps, moves, slack)
        # Neighbours that are off another way belong to another district.
        errors = np.linalg.norm(peaks[near] - moves[:, None], axis=2) / (2 * slack)
        trust = weights * heights.clip(0)[near] / (1 + errors**4)
        trust /= trust.sum(1, keepdims=True) + 1e-12
        normal = np.einsum('nk,nki,nkj->nij', trust, terms, terms) + np.diag([1e-6, 0.3, 0.3])
        planes = np.linalg.solve(normal, np.einsum('nk,nki,nkj->nij', trust, terms, peaks[near]))
        moves = planes[:, 0]
    least = max(tuning.LEAST_MOVE[0], tuning.LEAST_MOVE[1] * side)
    field[known] = moves * (np.linalg.norm(moves, axis=1, keepdims=True) > least)
    return field


def _neighbours(places: np.ndarray, at: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gaussian weights for the objects nearest to some places, and their numbers."""
    ranks = np.arange(min(count, len(places))) + 1
    distances, near = KDTree(places).query(at, ranks)
    close = distances < tuning.FIELD_REACH
    widths = (distances * close).max(1, keepdims=True) + 1
    return np.exp(-2 * (distances / widths) ** 2) * close, near


def _agreed(maps: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the move on which the fewest neighbours clearly agree, and where there is one."""
    count, size = maps.shape[:2]
    flat, field, known = maps.reshape(count, -1), np.zeros((count, 2)), np.zeros(count, bool)
    variances, steps = np.einsum('ij,ij->i', flat, flat) / size**2, _steps(size)
    # Where a pattern repeats, the shorter move is the likelier.
    prior = (1 - tuning.FAR_DISCOUNT * np.hypot(*steps) / (size // 2)).astype('f4')
    for neighbours in tuning.AGREEING_OBJECTS:
        if not len(unknown := np.flatnonzero(~known)):
            break
        asked = unknown[:: max(1, min(neighbours, len(unknown)) // 8)]
        weights, near = _neighbours(places, places[asked], neighbours)
        rows = np.arange(len(asked) + 1) * near.shape[1]
        pooling = sparse.csr_array(
            (weights.astype('f4').ravel(), near.ravel(), rows), (len(asked), count)
        )
        noise = np.sqrt((weights**2 * variances[near]).sum(1)) + 1e-9
        scores = (pooling @ flat).reshape(-1, size, size) * prior
        best = scores.reshape(len(asked), -1).argmax(1)
        peaks = steps.reshape(2, -1)[:, best].T
        distances = np.hypot(*(steps[:, None] - peaks.T[..., None, None]))
        top, rival = scores.max((1, 2)), (scores * (distances > size / 8)).max((1, 2))
        clear = (top > tuning.CLEAR_PEAK * noise) & (rival < tuning.CLEAR_RIVAL * top)
        distances, nearest = KDTree(places[asked]).query(places[unknown])
        field[unknown] = peaks[nearest]
        known[unknown] = clear[nearest] & (distances < tuning.FIELD_REACH)
    return field * known[:, None], known


def _steps(size: int) -> np.ndarray:
    """Return the move that each cell of a match map stands for, ``(2, S, S)``."""
    return (np.indices((size, size))[::-1] - size // 2).astype('f4')


def values_at(maps: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return the value of each of ``(N, S, S)`` maps at its move, ``(N, 2)``."""
    x, y = (np.rint(moves).astype(int) + maps.shape[1] // 2).clip(0, maps.shape[1] - 1).T
    return maps[np.arange(len(maps)), y, x]


def _peaks(maps: np.ndarray, around: np.ndarray, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each map's peak near a move, to a fraction of a pixel, and its height."""
    steps = _steps(maps.shape[1])[0, 0]
    x, y = (np.exp(-(((steps - own[:, None]) / slack) ** 2) / 8).astype('f4') for own in around.T)
    best = (maps * y[..., None] * x[:, None]).reshape(len(maps), -1).argmax(1)
    peaks = steps[np.column_stack(np.unravel_index(best, maps.shape[1:])[::-1])].astype(float)
    heights, shifts = values_at(maps, peaks), []
    for step in np.eye(2):
        before, after = values_at(maps, peaks - step), values_at(maps, peaks + step)
        shifts.append((after - before) / (2 * np.maximum(2 * heights - before - after, 1e-6)))
    return peaks + np.column_stack(shifts).clip(-0.5, 0.5), heights


def own_moves(maps: np.ndarray, field: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the further move of each object whose own evidence is clear, else 0; ``(N, 2)``.

    Args:
        maps: The objects' match maps, ``(N, S, S)``.
        field: The moves of their neighbourhoods.
        sides: Their widths; 0 for one that may not move on its own.
    """
    steps, moves, side = _steps(maps.shape[1]), np.zeros_like(field), np.median(sides[sides > 0])
    slack = max(1.5, tuning.FIELD_SLACK * side)
    heights = _peaks(maps, field, slack / 3)[1]
    usual = np.quantile(heights, 0.75)
    for n in np.flatnonzero(sides) if usual > tuning.LEAST_MATCH else ():
        distances = np.hypot(*(steps - field[n, :, None, None]))
        scores = maps[n] * (distances < tuning.OWN_REACH * sides[n])
        best, least = scores.argmax(), tuning.OWN_GAIN * usual + heights[n]
        if scores.max() > max(least, tuning.OWN_HEIGHT * usual, 0) and distances.flat[best] > slack:
            moves[n] = _peaks(maps[[n]], steps.reshape(2, -1)[:, best][None], 0.5)[0][0] - field[n]
    return moves
