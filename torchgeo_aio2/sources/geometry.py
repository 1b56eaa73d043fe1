"""Rasterizing, polygonizing and other operations on arrays of shapely geometries."""

import itertools

import numpy as np
import shapely
from affine import Affine
from geopandas import GeoDataFrame, GeoSeries
from pyproj import CRS
from rasterio import features
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

POLYGONAL = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
LINEAR = (shapely.GeometryType.LINESTRING, shapely.GeometryType.MULTILINESTRING)
#: From these numbers on, a polygon is too slow to walk through again and again.
MANY_VERTICES, MANY_HOLES = 2000, 50
#: The length of the equator in EPSG:6933, in metres.
EQUAL_AREA_WIDTH = 34_735_060.890322745


def transformed(geometries: np.ndarray, transform: Affine) -> np.ndarray:
    """Apply an affine transform to geometries.

    Args:
        geometries: Shapely geometries, ``(N,)``.
        transform: Maps their (x, y), for example from pixels to a CRS.
    """
    return shapely.transform(geometries, lambda x, y: transform @ (x, y), interleaved=False)


def shifted(geometries: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Move each geometry as a whole; heights stay.

    Args:
        geometries: Shapely geometries or None, ``(N,)``.
        steps: Each one's move along x and y, ``(N, 2)``.
    """
    xyz, owner = shapely.get_coordinates(geometries, include_z=True, return_index=True)
    xyz[:, :2] += steps[owner]
    return shapely.set_coordinates(geometries.copy(), xyz)


def polygonal(geometries: np.ndarray | list) -> np.ndarray:
    """Reduce geometries to their valid polygonal part, which may be empty."""
    result = np.array(geometries, dtype=object)
    broken = ~shapely.is_valid(result)
    result[broken] = shapely.make_valid(result[broken], method='structure', keep_collapsed=False)
    other = (shapely.get_type_id(result)[..., None] != POLYGONAL).all(-1)
    result[other] = shapely.buffer(result[other], 0)
    result[shapely.is_missing(result)] = shapely.Polygon()
    return result


def clipped(polygons: np.ndarray, window: shapely.Polygon) -> np.ndarray:
    """Clip the polygons that have many vertices, so that a coastline is not walked each time.

    Args:
        polygons: They are replaced in place, and returned.
        window: Its bounds are what matters of them.
    """
    large = shapely.get_num_coordinates(polygons) > MANY_VERTICES
    if large.any():
        polygons[large] = polygonal(shapely.clip_by_rect(polygons[large], *window.bounds))
    return polygons


def thinned(polygons: np.ndarray, pixel: float) -> np.ndarray:
    """Drop vertices that make no difference from polygons that have thousands, several to a pixel.

    Args:
        polygons: Valid polygons.
        pixel: A pixel's side. No outline moves by more than 1/200 of it.
    """
    counts = shapely.get_num_coordinates(polygons)
    dense = np.flatnonzero(counts > MANY_VERTICES)
    dense = dense[counts[dense] > 4 * shapely.length(polygons[dense]) / pixel]
    result = polygons.copy()
    result[dense] = polygonal(
        shapely.simplify(polygons[dense], pixel / 200, preserve_topology=False)
    )
    return result


def simplified(shape: shapely.Geometry, tolerance: float) -> shapely.Geometry:
    """Simplify a shape. With many holes, each ring is taken alone, so they may come to cross.

    Args:
        shape: A polygon or several. GEOS's own check takes the square of their holes in time.
        tolerance: How far an outline may move.
    """
    parts = shapely.get_parts(shape)
    if shapely.get_num_interior_rings(parts).sum() < MANY_HOLES:
        return shapely.simplify(shape, tolerance)
    rings, owner = shapely.get_rings(parts, return_index=True)
    parts = shapely.polygons(shapely.simplify(rings, tolerance), indices=owner)
    return parts[0] if len(parts) == 1 else shapely.multipolygons(parts)


def repaired(frame: GeoDataFrame) -> GeoDataFrame:
    """Apply :func:`polygonal` to a frame's geometry."""
    return frame.set_geometry(polygonal(frame.geometry.to_numpy()), crs=frame.crs)


def edges(polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of polygons' outer rings as complex numbers, and the polygon of each."""
    parts, owner = shapely.get_parts(polygons, return_index=True)
    xy, ring = shapely.get_coordinates(shapely.get_exterior_ring(parts), return_index=True)
    within = ring[1:] == ring[:-1]
    return np.diff(xy @ [1, 1j])[within], owner[ring[1:][within]]


def rasterize(
    polygons: np.ndarray,
    values: np.ndarray,
    transform: Affine,
    corner: tuple[int, int],
    out: np.ndarray,
) -> np.ndarray:
    """Rasterize polygons into a window of a pixel grid; later ones cover earlier ones.

    Args:
        polygons: Polygons or multipolygons in the raster's CRS, ``(N,)``.
        values: The value to write for each, ``(N,)``.
        transform: From pixels to the CRS, for the whole raster rather than the window.
        corner: The (column, row) of the window's top left pixel.
        out: The window, ``(H, W)``; it is changed in place and returned.
    """
    parts, owner = shapely.get_parts(polygons, return_index=True)
    _, xy, (rings, shapes) = shapely.to_ragged_array(parts)
    # GDAL's own arithmetic, then a whole-number shift: an edge through a pixel's centre falls
    # as it does when the whole scene is rasterised.
    t, (x, y) = transform, xy.T
    if t.b == t.d == 0:
        x, y = -t.c / t.a + x * (1 / t.a), -t.f / t.e + y * (1 / t.e)
    else:
        x, y = ~t @ (x, y)
    # Mirrored, because GDAL settles such ties by a ring's winding in world coordinates.
    flip = -1 if t.determinant < 0 else 1
    points = np.column_stack([x - corner[0], (y - corner[1]) * flip]).tolist()
    outlines = [points[a:b] for a, b in itertools.pairwise(rings)]
    items = [
        ({'type': 'Polygon', 'coordinates': outlines[a:b]}, value)
        for a, b, value in zip(shapes[:-1], shapes[1:], values[owner].tolist(), strict=True)
        if a < b
    ]
    return features.rasterize(items, out=out, transform=Affine.scale(1, flip)) if items else out


def polygonize(ids: np.ndarray, corner: tuple[int, int] = (0, 0)) -> tuple[np.ndarray, np.ndarray]:
    """Polygonize the 4-connected regions of equal, non-zero value.

    Args:
        ids: An integer raster, ``(H, W)``, of a dtype that ``rasterio.features.shapes`` takes.
        corner: The (column, row) of its top left pixel, added to all coordinates.

    Returns:
        The polygons in pixel coordinates, and the value of each; both ``(N,)``.
    """
    points: list[tuple[float, float]] = []
    rings, shapes, values = [0], [0], []
    # 8-connectivity would give invalid polygons where pixels touch at a corner.
    for shape, value in features.shapes(
        ids, ids != 0, connectivity=4, transform=Affine.translation(*corner)
    ):
        for ring in shape['coordinates']:
            points += ring
            rings.append(len(points))
        shapes.append(len(rings) - 1)
        values.append(value)
    xy, offsets = np.array(points).reshape(-1, 2), (np.array(rings), np.array(shapes))
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, xy, offsets)
    return polygons, np.array(values, dtype=int)


def touching(geometries: np.ndarray, distance: float = 0) -> np.ndarray:
    """Find the pairs of geometries that intersect or lie close together.

    Args:
        geometries: Shapely geometries, ``(N,)``.
        distance: The widest gap that counts, in their units.

    Returns:
        Index pairs, ``(2, P)``, in both orders and including each geometry with itself.
    """
    tree = shapely.STRtree(geometries)
    if distance:
        return tree.query(geometries, 'dwithin', distance=distance)
    return tree.query(geometries, 'intersects')


def groups(pairs: np.ndarray, count: int) -> np.ndarray:
    """Label the connected components of a graph.

    Args:
        pairs: Its edges as node indices, ``(2, P)``.
        count: The number of nodes.

    Returns:
        Each node's component, from 0, ``(count,)``.
    """
    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def ground_area(polygons: GeoSeries) -> np.ndarray:
    """Return true areas in square metres, or NaN where there is no CRS."""
    if polygons.crs is None:
        return np.full(len(polygons), np.nan)
    if polygons.crs.is_engineering:
        return polygons.area.to_numpy() * polygons.crs.axis_info[0].unit_conversion_factor ** 2
    shapes = polygons.to_crs('EPSG:6933').to_numpy().copy()  # An equal-area projection.
    across, whole = _across_antimeridian(shapes, EQUAL_AREA_WIDTH)
    shapes[across] = whole
    return shapely.area(shapes)


def in_crs(shapes: GeoSeries, crs: CRS | int | None, wrap: bool = False) -> GeoSeries:
    """Reproject shapes, and split those that cross the antimeridian in a geographic CRS.

    Args:
        shapes: Returned unchanged if they have no CRS.
        crs: The target CRS or its EPSG code; None leaves the shapes unchanged.
        wrap: Whether longitudes that are past 180° already are brought back too.
    """
    if not shapes.crs or not crs or (shapes.crs.equals(crs) and not wrap):
        return shapes
    result = shapes.to_crs(crs)
    if not result.crs.is_geographic:
        return result
    geometries = result.to_numpy().copy()
    past = (np.abs(shapely.bounds(geometries)[:, ::2]) > 180).any(1)
    geometries[past] = shapely.transform(
        geometries[past], lambda x, *yz: ((x + 180) % 360 - 180, *yz), None, interleaved=False
    )
    across, whole = _across_antimeridian(geometries, 360)
    for at, shape in zip(across, shapely.make_valid(whole), strict=True):
        west, east = (shapely.clip_by_rect(shape, x, -90, x + 180, 90) for x in (0, 180))
        geometries[at] = shapely.union(west, shapely.affinity.translate(east, -360))
    return GeoSeries(geometries, result.index, result.crs)


def beside[T: (GeoSeries, GeoDataFrame)](shapes: T, longitudes: np.ndarray) -> T:
    """Add or subtract 360° where that brings shapes in degrees nearer to a place around 180°.

    Args:
        shapes: Returned unchanged unless their CRS is geographic.
        longitudes: The place's western and eastern bounds.
    """
    west, east = longitudes
    if not (shapes.crs and shapes.crs.is_geographic and near_antimeridian(west, east)):
        return shapes

    def nearest(xy: np.ndarray) -> np.ndarray:
        xy[:, 0] += 360 * np.round(((west + east) / 2 - xy[:, 0]) / 360)
        return xy

    before = shapes.geometry.to_numpy()
    after = shapely.transform(before, nearest, include_z=None)
    torn = np.diff(shapely.bounds(after)[:, ::2])[:, 0] > 180  # On the far side of the globe.
    moved = GeoSeries(np.where(torn, before, after), shapes.index, shapes.crs)
    return shapes.set_geometry(moved) if isinstance(shapes, GeoDataFrame) else moved


def near_antimeridian(west: float, east: float) -> bool:
    """Say whether longitudes come near 180°, or lie beyond it, without going around the globe."""
    return max(-west, east) > 175 and east - west < 180


def _across_antimeridian(shapes: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of shapes that cross 180°, and those shapes unwrapped to the east."""
    west, _, east, _ = shapely.bounds(shapes).T
    wide = np.flatnonzero(east - west > width / 2)
    whole = shapely.transform(
        shapes[wide], lambda x, *yz: (x % width, *yz), include_z=None, interleaved=False
    )
    west, _, east, _ = shapely.bounds(whole).T
    narrow = east - west < width / 4
    return wide[narrow], whole[narrow]
