"""Between polygons and pixels."""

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
#: The length of the equator in EPSG:6933, in metres.
EQUAL_AREA_WIDTH = 34_735_060.890322745


def transformed(geometries: np.ndarray, transform: Affine) -> np.ndarray:
    """Apply an affine transform to geometries."""
    return shapely.transform(geometries, lambda x, y: transform @ (x, y), interleaved=False)


def polygonal(geometries: np.ndarray) -> np.ndarray:
    """Reduce geometries to their valid polygonal part, which may be empty."""
    result = np.array(geometries, dtype=object)
    broken = ~shapely.is_valid(result)
    result[broken] = shapely.make_valid(result[broken], method='structure', keep_collapsed=False)
    other = ~np.isin(shapely.get_type_id(result), POLYGONAL)
    result[other] = shapely.buffer(result[other], 0)
    result[shapely.is_missing(result)] = shapely.Polygon()
    return result


def repaired(frame: GeoDataFrame) -> GeoDataFrame:
    """Apply :func:`polygonal` to a frame's geometry."""
    return frame.set_geometry(polygonal(frame.geometry.to_numpy()), crs=frame.crs)


def rasterize(
    polygons: np.ndarray,
    values: np.ndarray,
    transform: Affine,
    corner: tuple[int, int],
    out: np.ndarray,
) -> np.ndarray:
    """Paint polygons, in order, on the window of a pixel grid that starts at *corner* (x, y)."""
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
    """Outline the areas of equal non-zero value, in pixels; return polygons and their values."""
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
    """Return the ``(2, N)`` pairs of geometries that lie within *distance* of each other."""
    tree = shapely.STRtree(geometries)
    if distance:
        return tree.query(geometries, 'dwithin', distance=distance)
    return tree.query(geometries, 'intersects')


def groups(pairs: np.ndarray, count: int) -> np.ndarray:
    """Number the groups into which ``(2, N)`` pairs link *count* items."""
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


def in_crs(shapes: GeoSeries, crs: CRS | int | None) -> GeoSeries:
    """Reproject shapes, and cut in two those that would span the world because they cross 180°."""
    if not shapes.crs or not crs or shapes.crs.equals(crs):
        return shapes
    result = shapes.to_crs(crs)
    if not result.crs.is_geographic:
        return result
    geometries = result.to_numpy().copy()
    across, whole = _across_antimeridian(geometries, 360)
    for at, shape in zip(across, shapely.make_valid(whole), strict=True):
        west, east = (shapely.clip_by_rect(shape, x, -90, x + 180, 90) for x in (0, 180))
        geometries[at] = shapely.union(west, shapely.affinity.translate(east, -360))
    return GeoSeries(geometries, result.index, result.crs)


def _across_antimeridian(shapes: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Find the shapes that lie at both edges of a world map; return them made whole in the east."""
    west, _, east, _ = shapely.bounds(shapes).T
    wide = np.flatnonzero(east - west > width / 2)
    whole = shapely.transform(
        shapes[wide], lambda x, *yz: (x % width, *yz), include_z=None, interleaved=False
    )
    west, _, east, _ = shapely.bounds(whole).T
    narrow = east - west < width / 4
    return wide[narrow], whole[narrow]
