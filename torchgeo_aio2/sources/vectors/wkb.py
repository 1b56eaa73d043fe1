"""Geometry as WKB, which also holds the curves and M values that shapely may not.

A *kind* is an ISO type code: 3 is a polygon, 1003 one with Z, 2003 with M and 3003 with both.
"""

import struct
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

_SINGLE = ('Point', 'LineString', 'Polygon')
NAMES = dict(enumerate([*_SINGLE, *(f'Multi{name}' for name in _SINGLE), 'GeometryCollection'], 1))
#: The kinds with no curve and no M value, named as in GeoParquet and pyogrio.
SIMPLE = NAMES | {1000 + code: f'{name} Z' for code, name in NAMES.items()}
POLYGON, MULTIPOLYGON, COLLECTION, CURVEPOLYGON, MULTISURFACE = 3, 6, 7, 10, 12


def kinds_of(column: pa.ChunkedArray) -> set[int]:
    """Return the kinds that occur in a column."""
    kinds = set()
    for head in pc.unique(pc.binary_slice(column, 0, 5)).drop_null().to_pylist():
        code = int.from_bytes(head[1:], 'little' if head[0] else 'big')
        # PostGIS and GEOS mark Z and M with the two highest bits instead.
        kinds.add((code & 0xFFFF) + 1000 * (code >> 31) + 2000 * (code >> 30 & 1))
    return kinds


def has_empty(column: pa.ChunkedArray) -> bool:
    """Say whether any geometry is null, or is only a type and a count of no parts."""
    return bool(column.null_count or pc.any(pc.less_equal(pc.binary_length(column), 9)).as_py())


def quick_bounds(column: pa.ChunkedArray) -> np.ndarray:
    """Return the ``(N, 4)`` bounds of flat polygons of one ring, and NaN for other geometries.

    Most of a map is such, and reading them in place is several times as fast as parsing them.
    """
    column = column.cast(pa.large_binary())
    sizes = pc.binary_length(column).fill_null(0).to_numpy()
    bounds = np.full((4, len(column)), np.nan)
    ring = struct.pack('<BII', 1, POLYGON, 1)
    for head in (ring, struct.pack('<BII', 1, MULTIPOLYGON, 1) + ring):
        start = len(head) + 4  # After the number of points.
        points, rest = np.divmod(sizes - start, 16)
        own = pc.starts_with(column, head).fill_null(False).to_numpy() & (points > 0) & (rest == 0)
        if own.any():
            data = pc.binary_slice(column.filter(own), start, sizes.max()).combine_chunks()
            xy = np.frombuffer(data.buffers()[2], '<f8', 2 * points[own].sum()).reshape(-1, 2)
            firsts = np.cumsum(points[own]) - points[own]
            for side, extreme in enumerate([np.minimum, np.minimum, np.maximum, np.maximum]):
                bounds[side][own] = extreme.reduceat(xy[:, side % 2], firsts)
    return bounds.T


def require_simple(kinds: Collection[int], format_name: str) -> None:
    """Raise a ValueError for geometry that a format would have to change.

    Args:
        kinds: The kinds that are to be written.
        format_name: The format, for the message.
    """
    if set(kinds) - SIMPLE.keys():
        raise ValueError(f'{format_name} holds no curves or M values')


def encode_like(polygons: np.ndarray, kinds: Collection[int]) -> tuple[list[bytes], np.ndarray]:
    """Encode polygons so that a layer of these kinds stays valid; Z and M are 0.

    Args:
        polygons: 2-D polygons or multipolygons.
        kinds: The kinds that the layer has.

    Returns:
        The WKB, and the position in *polygons* of each: a layer of single parts gets one a part.
    """
    flat, dimensions = {kind % 1000 for kind in kinds}, {kind // 1000 for kind in kinds}
    polygons, owners = shapely.orient_polygons(polygons), np.arange(len(polygons))
    if flat and flat <= {POLYGON, CURVEPOLYGON}:
        polygons, owners = shapely.get_parts(polygons, return_index=True)
    elif flat and flat <= {MULTIPOLYGON, MULTISURFACE, COLLECTION} and len(polygons):
        parts, index = shapely.get_parts(polygons, return_index=True)
        polygons = shapely.multipolygons(parts, indices=index)
    if len(dimensions) == 1 and (shared := dimensions.pop()):
        return [_padded(polygon, shared) for polygon in polygons], owners
    return shapely.to_wkb(polygons).tolist(), owners


def _padded(shape: shapely.Geometry, dimensions: int) -> bytes:
    if isinstance(shape, shapely.MultiPolygon):
        code, parts = MULTIPOLYGON, [_padded(part, dimensions) for part in shape.geoms]
    else:
        padding = (0, 0), (0, dimensions.bit_count())
        rings = (np.pad(shapely.get_coordinates(r), padding) for r in shapely.get_rings(shape))
        parts = [struct.pack('<I', len(ring)) + ring.astype('<f8').tobytes() for ring in rings]
        code = POLYGON
    return struct.pack('<BII', 1, code + 1000 * dimensions, len(parts)) + b''.join(parts)
