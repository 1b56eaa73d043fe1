"""Turning a layer's features into valid polygons, and counting what that takes."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import shapely
from geopandas import GeoDataFrame, GeoSeries

from ..geometry import LINEAR, POLYGONAL, polygonal


def as_polygons(
    frame: GeoDataFrame, widen: Callable | None, kinds: Counter[str], counts: Counter[str] | None
) -> GeoDataFrame:
    """Return the features that are valid 2-D polygons, or can be made so, once each.

    Args:
        frame: Some features.
        widen: Turns lines into polygons in place, given them and their CRS; None skips lines.
        kinds: The ``lines``, the ``areas`` and those that are ``kept`` are counted in this.
        counts: Each kind of repair is counted in this, under words for the log.
    """
    shapes, counts = frame.geometry.to_numpy().copy(), Counter() if counts is None else counts
    raised = shapely.has_z(shapes) | shapely.has_m(shapes)
    counts['flattened to 2-D'] += raised.sum()
    shapes[raised] = shapely.force_2d(shapes[raised])
    empty = shapely.is_missing(shapes) | shapely.is_empty(shapes)
    counts['null or empty, skipped'] += empty.sum()

    kind = shapely.get_type_id(shapes)
    lines, areas = np.isin(kind, LINEAR) & ~empty, np.isin(kind, POLYGONAL) & ~empty
    mixed = (kind == shapely.GeometryType.GEOMETRYCOLLECTION) & ~empty
    if widen:
        widen(shapes, frame.crs)
        counts['lines widened'] += lines.sum()
    counts['collections reduced to polygons'] += mixed.sum()
    sound = areas & shapely.is_valid(shapes)
    counts['invalid, repaired'] += (areas & ~sound).sum()
    shapes[~sound] = polygonal(shapes[~sound])
    keep = ~shapely.is_empty(shapes)
    counts['points, lines or slivers, skipped'] += (~keep & ~empty).sum()
    kinds.update(lines=lines.sum(), areas=(areas | mixed).sum(), kept=keep.sum())

    frame = frame.set_geometry(GeoSeries(shapes, frame.index, crs=frame.crs))[keep]
    repeated = _duplicates(frame)
    counts['duplicates, skipped'] += repeated.sum()
    return frame[~repeated]


def _duplicates(frame: GeoDataFrame) -> np.ndarray:
    """Mark the features that a later one repeats exactly."""
    suspects = frame.bounds.duplicated(keep=False).to_numpy()
    repeated = np.zeros(len(frame), bool)
    if suspects.any():
        repeated[suspects] = frame[suspects].to_wkb().duplicated(keep='last')
    return repeated
