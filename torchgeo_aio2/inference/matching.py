"""Comparing given outlines with the imagery's edges and with a network's predictions."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import shapely
import torch
from numpy.lib.stride_tricks import sliding_window_view

from .. import tuning
from ..methods.alignment import gradient, image_edges, match_map
from ..methods.morphology import dilate
from ..sources import UNMAPPED, Box, LabelledImagery, Mosaic
from ..sources.offsets import anchors_of
from .squaring import resampled
from .windows import SlidingWindow

#: An outline is compared with the evidence at this many points.
POINTS = 32
#: The imagery around outlines that shows how strong an edge is there, in pixels.
CONTEXT = 32


class Match(NamedTuple):
    """One given object, or a stretch of a large one's outline, in the pixels of its mosaic.

    Attributes:
        mosaic: The imagery.
        anchor: A point of it.
        polygon: The whole object, if it may move on its own.
        map: Its match map.
        on_object: With a polygon, the moves that put it where the network sees such an object.
    """

    mosaic: Mosaic
    anchor: np.ndarray
    polygon: shapely.Geometry | None
    map: np.ndarray
    on_object: np.ndarray | None = None


def match_objects(
    imagery: LabelledImagery,
    index: int,
    objects: tuple[np.ndarray, np.ndarray],
    core: Box,
    window: SlidingWindow | None,
    reach: int,
    movable: Collection[int] = (),
) -> Iterator[Match]:
    """Yield the match map of each object that belongs to a window, and is seen well enough.

    Args:
        imagery: Its labels are not read.
        index: The mosaic's position in it.
        objects: Polygons in that mosaic's pixels, and the class of each.
        core: The window.
        window: A network whose predictions are evidence too.
        reach: The largest move along either axis, in pixels.
        movable: The classes whose objects may move on their own, if there is a network.
    """
    mosaic, (polygons, classes) = imagery.mosaics[index], objects
    kept = (classes > 0) & (classes < UNMAPPED)
    outlines = [
        (c, *outline)
        for polygon, c in zip(polygons[kept], classes[kept].tolist(), strict=True)
        for outline in _outlines(polygon, core)
    ]
    if not outlines:
        return
    xy = np.concatenate([points for *_, points, _ in outlines]).view(float).reshape(-1, 2)
    box = Box(*np.floor(xy.min(0)).astype(int).tolist(), *np.ceil(xy.max(0)).astype(int).tolist())
    box = box.grown(max(reach + 2, CONTEXT))
    block = window.block(imagery, index, box) if window else None
    image, valid = (block.image, block.valid) if block else imagery.read_image(index, box)
    inner = ~dilate(torch.from_numpy(~valid), 3).numpy()
    edges = image_edges(image, inner)
    layers = {c: [edges.real, edges.imag] for c, *_ in outlines}
    if window and block:
        for c, own in layers.items():
            slope = gradient(block.scores[c].numpy(), 1.5) * inner
            own += [slope.real, slope.imag]
            if c in window.predictor.instance_classes:
                own.append(block.scores[-1].numpy() * inner)
    layers = {c: [np.ascontiguousarray(layer) for layer in own] for c, own in layers.items()}
    # Without this, all the points of a wall along the grid would be rounded the same way.
    dither = (np.arange(POINTS) * 0.618 % 1 - 0.5) * (1 + 1j)
    for c, anchor, polygon, points, inward in outlines:
        xy = np.floor((points + dither[: len(points)]).view(float)).astype(int).reshape(-1, 2)
        xy -= box[:2]
        seen = inner[xy[:, 1], xy[:, 0]]
        if seen.sum() >= len(seen) / 2:
            weights = _evidence_weights(inward[seen])[: len(layers[c])] / len(seen)
            found = match_map(layers[c], xy[seen], list(weights), reach)
            if block is None or polygon is None or c not in movable or seen.mean() <= 0.8:
                yield Match(mosaic, anchor, None, found)
                continue
            x, y = ((xy[seen][::2] + anchor - box[:2]) / 2).astype(int).T - reach
            inside = sliding_window_view(block.scores[c].numpy(), found.shape)[y, x]
            yield Match(mosaic, anchor, polygon, found, inside.mean(0) > 0.5)


def _evidence_weights(inward: np.ndarray) -> np.ndarray:
    """Weigh each layer of evidence at points with these normals, ``(5, N)``."""
    edges, slopes, outlines = tuning.EVIDENCE_WEIGHTS
    doubled, slope = edges * inward**2, slopes * inward
    return np.array([doubled.real, doubled.imag, slope.real, slope.imag, outlines * abs(inward)])


def _outlines(polygon: shapely.Geometry, core: Box) -> Iterator[tuple]:
    """Yield the anchor, polygon, points and inward normals of what a square is to measure."""
    x0, y0, x1, y1 = polygon.bounds
    parts = shapely.get_parts(shapely.orient_polygons(polygon))
    small = max(x1 - x0, y1 - y0) <= tuning.OWN_SIDE and len(parts) == 1
    (anchor,) = anchors_of(np.array([polygon]))
    if small and not (core.x0 <= anchor[0] < core.x1 and core.y0 <= anchor[1] < core.y1):
        return
    for ring in shapely.get_rings(parts)[: 1 if small else None]:
        if ring.length < 16:
            continue
        corners = shapely.get_coordinates(ring).view(complex)[:, 0]
        points = resampled(corners, 2, 8, POINTS) if small else resampled(corners, 4, 8)
        inward = 1j * np.exp(1j * np.angle(np.roll(points, -1) - np.roll(points, 1)))
        if small:
            yield anchor, polygon, points, inward
            continue
        x, y = points.real, points.imag
        own = np.flatnonzero((x >= core.x0) & (x < core.x1) & (y >= core.y0) & (y < core.y1))
        for stretch in own[: len(own) // POINTS * POINTS].reshape(-1, POINTS):
            middle = stretch[POINTS // 2]
            yield np.array([x[middle], y[middle]]), None, points[stretch], inward[stretch]
