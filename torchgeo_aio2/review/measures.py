"""How well additions match the objects that a map lacks."""

import numpy as np
import shapely
from geopandas import GeoDataFrame, GeoSeries

from ..sources.geometry import ground_area
from ..sources.overlap import overlapping, overlaps

#: A corner turns by more than this many degrees, and is square within as many.
ANGLE = 10
#: Polygons overlap if they share more square metres than this, or pixels if there is no CRS.
OVERLAP_AREA = 0.1


def share_on(shapes: GeoDataFrame, others: GeoDataFrame, georeferenced: bool = True) -> np.ndarray:
    """Return the share of each polygon's area that lies on other polygons.

    Args:
        shapes: Valid polygons.
        others: Valid polygons in the same CRS; they may overlap each other.
        georeferenced: If False, only polygons with the same ``source`` image can meet.
    """
    own, shares = shapes.geometry.to_numpy(), np.zeros(len(shapes))
    i, j = overlapping(shapes, others, georeferenced)
    common = GeoDataFrame(geometry=shapely.intersection(own[i], others.geometry.to_numpy()[j]))
    united = common.dissolve(i).geometry
    shares[united.index.to_numpy(int)] = united.area
    return shares / shapely.area(own)


def measure(
    additions: GeoDataFrame, missing: GeoDataFrame, given: GeoDataFrame, georeferenced: bool
) -> dict[str, float | None]:
    """Compare one class's additions with its missing objects; an undefined measure is None.

    Args:
        additions: Valid polygons, with ``score``.
        missing: The objects that the map lacks, in the same CRS.
        given: Those that it has.
        georeferenced: If False, only polygons with the same ``source`` image can meet.
    """
    found = int((share_on(missing, additions, georeferenced) > 0.5).sum())
    areas = shapely.area(additions.geometry.to_numpy())
    right = (share_on(additions, missing, georeferenced) * areas).sum()
    matches = overlaps(additions, missing, georeferenced).query('iou > 0.5')
    matched = min(matches['a'].nunique(), matches['b'].nunique())
    best = np.argsort(-additions['score'].to_numpy(float), kind='stable')[: len(additions) // 4]
    vertices, square = outline_style(additions.geometry)
    given_vertices, given_square = outline_style(given.geometry)
    return {
        'additions': len(additions),
        'missing': len(missing),
        'found_objects': found,
        'found': _ratio(found, len(missing)),
        'precision': _ratio(right, areas.sum()),
        'object_f1': _ratio(2 * matched, len(additions) + len(missing)),
        'best_quarter': _ratio(np.isin(best, matches['a']).sum(), len(best)),
        'vertices': vertices,
        'given_vertices': given_vertices,
        'right_angles': square,
        'given_right_angles': given_square,
        'overlaps': sum(_overlapping(additions, b, georeferenced) for b in (additions, given)),
    }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def outline_style(shapes: GeoSeries) -> tuple[float | None, float | None]:
    """Return the median number of vertices in an outer ring, and the share of square corners."""
    if shapes.empty:
        return None, None
    if shapes.crs and shapes.crs.is_geographic:
        shapes = shapes.to_crs('EPSG:3857')  # Degrees distort angles, and Mercator does not.
    rings = shapely.get_exterior_ring(shapely.get_parts(shapes.to_numpy()))
    xy, ring = shapely.get_coordinates(shapely.remove_repeated_points(rings), return_index=True)
    within = ring[1:] == ring[:-1]
    headings, ring = np.angle(np.diff(xy @ [1, 1j]), deg=True)[within], ring[1:][within]
    counts = np.bincount(ring)
    following = np.arange(len(ring)) + 1
    following[counts.cumsum() - 1] -= counts  # A ring's last edge leads to its first.
    turns = np.abs((headings[following] - headings + 180) % 360 - 180)
    square = _ratio((np.abs(turns - 90) <= ANGLE).sum(), (turns > ANGLE).sum())
    return float(np.median(counts)), square


def _overlapping(a: GeoDataFrame, b: GeoDataFrame, georeferenced: bool) -> int:
    pairs = overlaps(a, b, georeferenced)
    pairs = pairs[pairs['a'] < pairs['b']] if a is b else pairs
    areas = ground_area(a.geometry) if a.crs else a.area.to_numpy()
    return int((pairs['of_a'] * areas[pairs['a']] > OVERLAP_AREA).sum())
