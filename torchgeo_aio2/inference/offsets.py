"""Measuring how far the labels lie from the imagery, on a bounded sample of the ground."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import shapely

from .. import tuning
from ..errors import InputError
from ..methods.alignment import own_moves, smooth_field, values_at
from ..sources import LabelledImagery, Mosaic, concat_polygons
from ..sources.geometry import polygonal, shifted
from ..sources.offsets import IMAGE_SPACING, Offsets, metres_per_unit
from .matching import Match, match_objects
from .windows import SlidingWindow

#: The side of the squares of ground that are sampled.
SQUARE = 1024
#: The match maps of a survey hold at most this many values, which bounds its memory.
MAP_VALUES = 1 << 25
#: The limit on ``max_shift``, in pixels.
MAX_REACH = 128


def reach_for(imagery: LabelledImagery, max_shift: float | None) -> int:
    """Return the largest move that is sought, in pixels.

    Args:
        imagery: The labelled imagery.
        max_shift: The setting, in metres, or in pixels if there is no CRS.
    """
    if max_shift is None:
        size = imagery.labels.object_size
        return int(np.clip(tuning.REACH_SIDES * (size.typical if size else 0), *tuning.REACH_RANGE))
    pixel = (imagery.mosaics[0].pixel_area or 1) ** 0.5
    if max_shift > MAX_REACH * pixel:
        raise InputError(
            f'max_shift={max_shift} is over the limit of {MAX_REACH} pixels, which are '
            f'{MAX_REACH * pixel:.3g} here. Lower it, or move the whole map in a GIS first.'
        )
    return max(2, math.ceil(max_shift / pixel))


def find_offsets(
    imagery_sets: Sequence[LabelledImagery],
    window: SlidingWindow | None,
    max_shift: float | None,
    pixels: int,
) -> Offsets:
    """Measure the offsets of labels as they were given.

    Args:
        imagery_sets: Imagery with the labels of one map.
        window: A network that has learnt the objects. Without one, the imagery's edges are the only
            evidence, and no object moves on its own.
        max_shift: The largest move, in metres; default by the objects' size.
        pixels: About how much ground to look at.
    """
    first, size = imagery_sets[0].mosaics[0], imagery_sets[0].labels.object_size
    reach, side = reach_for(imagery_sets[0], max_shift), size.typical if size else 0
    window = window and replace(
        window, overlap=0.125, outlines=bool(window.predictor.instance_classes)
    )
    squares = [
        (s, i, box)
        for s in imagery_sets
        for i, m in enumerate(s.mosaics)
        for box in m.cells(SQUARE)
    ]
    countable = [
        c for c, style in imagery_sets[0].labels.sample.styles().items() if style.countable
    ]
    families: dict[tuple, list[Match]] = {}
    room = MAP_VALUES // (2 * reach + 1) ** 2
    for number in np.random.default_rng(0).permutation(len(squares)) if size else ():
        imagery, index, box = squares[number]
        mosaic = imagery.mosaics[index]
        objects = imagery.labels.polygons_in(mosaic, box.grown(tuning.OWN_SIDE + 2))
        found = match_objects(imagery, index, objects, box, window, reach, countable)
        if matches := list(islice(found, room)):
            # Maps can be added up only if their pixels have one size and direction.
            axes = np.round(np.array(mosaic.transform.column_vectors[:2]) / first.pixel_size, 1)
            families.setdefault((mosaic.crs, *axes.ravel()), []).extend(matches)
            pixels, room = pixels - box.area, room - len(matches)
        if pixels <= 0 or not room:
            break
    if not countable:
        families = {k: own for k, own in families.items() if len(own) >= tuning.LEAST_COVER_MATCHES}
    parts = [_measured(matches, side, max_shift, first) for matches in families.values()]
    anchors, field, own = np.concatenate([np.empty((3, 0, 2)), *parts], 1)
    images = [match.mosaic.name for matches in families.values() for match in matches]
    crs = first.crs.to_wkt() if first.crs else None
    return Offsets(
        anchors, field, own, crs, first.pixel_size, None if first.georeferenced else images
    )


def export_offsets(
    imagery: LabelledImagery, window: SlidingWindow | None, max_shift: float | None
) -> Offsets:
    """Measure the offsets for an export; on large imagery, a small sample first says if any show.

    Args:
        imagery: The imagery and labels.
        window: See :func:`find_offsets`.
        max_shift: Likewise.
    """
    pixels = max(tuning.EXPORT_SURVEY_PIXELS, int(tuning.SURVEY_SHARE * imagery.pixels))
    if imagery.pixels > 4 * tuning.GLANCE_PIXELS:
        glance = max(tuning.GLANCE_PIXELS, min(pixels, imagery.pixels) // 16)
        found = find_offsets([imagery], window, max_shift, glance)
        moved = (found.field + found.own).any(1)
        if len(moved) >= tuning.GLANCE_OBJECTS and moved.mean() < tuning.GLANCE_MOVED:
            return found
    return find_offsets([imagery], window, max_shift, pixels)


def _measured(
    matches: list[Match], side: float, max_shift: float | None, first: Mosaic
) -> np.ndarray:
    """Return the anchors in the first mosaic's CRS, and the field and own moves in metres."""
    grid, maps = matches[0].mosaic, np.array([match.map for match in matches])
    xy = np.array([match.mosaic.transform @ tuple(match.anchor) for match in matches])
    places = np.column_stack(~grid.transform @ xy.T)
    if not grid.georeferenced:
        places += (
            pd.factorize(np.array([m.mosaic.name for m in matches]))[0][:, None] * IMAGE_SPACING
        )
    field = smooth_field(maps, places, side)
    polygons = np.array([match.polygon for match in matches])
    widths = np.nan_to_num(4 * shapely.area(polygons) / shapely.length(polygons))
    own = own_moves(maps, field, widths) if widths.any() else np.zeros_like(field)
    for n in np.flatnonzero(own.any(1)):  # The fence of a lawn matches an outline as a roof does.
        own[n] *= values_at(np.array([matches[n].on_object]), (field + own)[[n]])
    anchors = np.array([match.anchor for match in matches])
    own *= _stays_clear(polygons, places - anchors + field, own)[:, None]
    to_metres = metres_per_unit(xy, grid.crs) @ np.array(grid.transform.column_vectors[:2]).T
    field, own = ((to_metres @ moves[..., None])[..., 0] for moves in (field, own))
    if max_shift is not None:
        limit = max_shift * (1 if grid.crs else grid.pixel_size)
        own *= np.hypot(*(field + own).T)[:, None] <= limit
        field *= np.hypot(*field.T)[:, None] <= limit
    points = concat_polygons([(grid, shapely.points(xy))], first).geometry.to_numpy()
    return np.array([shapely.get_coordinates(points), field, own])


def _stays_clear(polygons: np.ndarray, shifts: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Mark the objects whose own move puts them on no other given object.

    Args:
        polygons: The objects, or None.
        shifts: What brings each into one plane, and to where its neighbourhood moves it.
        own: Their further moves.
    """

    def overlap(moves: np.ndarray) -> np.ndarray:
        shapes = polygonal(shifted(polygons, moves))
        a, b = shapely.STRtree(shapes).query(shapes[clear], 'intersects')
        a = np.flatnonzero(clear)[a]
        return np.bincount(
            a, shapely.area(shapely.intersection(shapes[a], shapes[b])) * (a != b), len(own)
        )

    clear = own.any(1)
    allowed = overlap(shifts) + tuning.OWN_OVERLAP * shapely.area(polygons)
    while (onto := clear & (overlap(shifts + own * clear[:, None]) > allowed)).any():
        clear &= ~onto
    return clear
