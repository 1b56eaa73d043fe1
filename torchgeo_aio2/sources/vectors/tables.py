"""Features as Arrow tables, which carry ids, nulls and 64-bit integers exactly."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from geopandas import GeoSeries
from pyproj import CRS

from ..offsets import translated
from . import wkb

#: The fields in which a new object keeps its uid and its score.
UID, SCORE = 'aio2_uid', 'aio2_score'
#: The rows of a map that are in memory at a time.
BATCH_SIZE = 65_536
EXTENSION = b'ARROW:extension:name'
#: The metadata of a text field that holds JSON.
JSON = {EXTENSION: b'arrow.json'}
#: The types that GDAL takes as they are, besides text and signed integers.
_PLAIN = {
    *(pa.bool_(), pa.uint8(), pa.uint16(), pa.uint32(), pa.float32(), pa.float64()),
    *(pa.date32(), pa.binary(), pa.large_binary()),
}

#: Some features, and the key of each: GDAL's feature id, or else its position in the file.
Batch = tuple[np.ndarray, pa.Table]


@dataclass(frozen=True)
class Header:
    """What a vector file says about one of its layers.

    Attributes:
        path: What GDAL or Arrow opens.
        driver: GDAL's name for the format.
        name: The layer.
        fields: Its attributes.
        geometry: The column of its tables that holds WKB.
        geometry_type: As pyogrio names it.
        id: The column of its tables that identifies a feature, if any.
        crs: The declared CRS.
        extent: The bounds, if they are known without reading it.
        count: The number of features.
        options: GDAL's options for reading it.
        indexed: Whether it has a spatial index, which in FlatGeobuf rules out null geometries.
    """

    path: str
    driver: str
    name: str
    fields: list[str]
    geometry: str
    geometry_type: str
    id: str | None
    crs: str | CRS | None
    extent: tuple[float, ...] | None
    count: int
    options: dict[str, str] = field(default_factory=dict)
    indexed: bool = False


@dataclass(frozen=True)
class Stream:
    """Features on their way to a file.

    Attributes:
        tables: Starts a pass over them. Each pass gives at least one table, which may be empty.
        name: The layer.
        geometry: The column that holds WKB.
        crs: Its CRS.
        id: The column that identifies a feature, if any.
        id_is_key: Whether that is a database's key: whole numbers, unique and never null.
    """

    tables: Callable[[], Iterator[pa.Table]]
    name: str
    geometry: str
    crs: CRS | None
    id: str | None = None
    id_is_key: bool = False


@dataclass(frozen=True)
class Changes:
    """How the copy of a layer differs from it.

    Attributes:
        removed: The keys of the features to leave out.
        added: New polygons, in the layer's CRS.
        values: For some fields, the value of each new polygon.
        origin: A text field, which may be new, that is to say ``given`` wherever it is empty.
        moves: For the keys of some features, how far they move, in metres east and north.
    """

    removed: Collection[int] = ()
    added: GeoSeries = field(default_factory=GeoSeries)
    values: dict[str, list[Any]] = field(default_factory=dict)
    origin: str | None = None
    moves: Mapping[int, np.ndarray] = field(default_factory=dict)

    def with_fields(self, table: pa.Table) -> pa.Table:
        """Add the fields that new polygons need to some given features, and mark their origin."""
        if name := self.origin:
            if name not in table.column_names:
                table = table.append_column(name, pa.nulls(len(table), pa.string()))
            column = decoded(table[name]).fill_null('given')
            table = table.set_column(table.column_names.index(name), name, column)
        for name in (name for name in self.values if name not in table.column_names):
            kind = pa.float64() if name == SCORE else pa.string()
            table = table.append_column(name, pa.nulls(len(table), kind))
        return table

    def moved(self, keys: np.ndarray, shapes: list[bytes], crs: CRS | None) -> list[bytes]:
        """Return some features' WKB after their moves.

        Args:
            keys: The features' keys.
            shapes: Their WKB. That of one with no move comes back as it is.
            crs: Their CRS.
        """
        own = [n for n, key in enumerate(keys.tolist()) if key in self.moves]
        wkb.require_simple(
            wkb.kinds_of(pa.chunked_array([[shapes[n] for n in own]], pa.binary())),
            'a moved feature',
        )
        before = GeoSeries.from_wkb([shapes[n] for n in own], crs=crs)
        after = translated(before, np.reshape([self.moves[keys[n]] for n in own], (-1, 2)))
        new = dict(zip(own, after.to_wkb(flavor='iso'), strict=True))
        return [new.get(n, shape) for n, shape in enumerate(shapes)]

    def values_of(self, owners: np.ndarray) -> dict[str, list[Any]]:
        """Return the values of the new polygons at some positions."""
        return {name: [values[n] for n in owners] for name, values in self.values.items()}

    def widen(self, bbox: list[float]) -> list[float]:
        """Extend a GeoJSON or GeoParquet ``bbox``, of two or three axes, to the new polygons."""
        if self.added.empty:
            return bbox
        low, high = np.reshape(bbox, (2, -1)).astype(float)
        corners = self.added.total_bounds.reshape(2, 2)
        own_low, own_high = np.pad(corners, ((0, 0), (0, len(low) - 2)))
        if low[0] > high[0]:  # It crosses 180°.
            low[0], high[0] = -180, 180
        return [*np.minimum(low, own_low).tolist(), *np.maximum(high, own_high).tolist()]


def free_name(name: str, taken: Iterable[str], suffix: str = '_1') -> str:
    """Lengthen a name until it differs from all others by more than letter case.

    Args:
        name: The preferred name.
        taken: The names in use.
        suffix: What to append, as often as needed.
    """
    lower = {other.lower() for other in taken}
    while name.lower() in lower:
        name += suffix
    return name


def free_names(names: Iterable[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Rename the attributes that clash with our fields or each other, in any letter case.

    Args:
        names: The attributes' names; of two that clash, the first is kept.
        reserved: The names of our own fields.
    """
    free: dict[str, str] = {}
    for name in names:
        free[name] = free_name(name, [*reserved, *free.values()], '_given')
    return free


def highest_id(ids: pa.ChunkedArray | pa.Array) -> int:
    """Return a number above which no id is in use, whether ids are numbers or text."""
    text = decoded(ids).cast(pa.string())
    # Counting on from a longer number could overflow, and counting will never reach one.
    numbers = text.filter(pc.match_substring_regex(text, r'^\d{1,18}$'))
    return pc.max(numbers.cast(pa.int64())).as_py() or 0


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column's values without their dictionary or extension type."""
    if isinstance(column.type, pa.BaseExtensionType):
        chunks = [chunk.storage for chunk in column.chunks]
        return pa.chunked_array(chunks, column.type.storage_type)
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def is_text(kind: pa.DataType) -> bool:
    """Say whether a type holds strings."""
    return kind in (pa.string(), pa.large_string())


def is_json(column: pa.Field) -> bool:
    """Say whether a field holds JSON text; Arrow marks that in two ways."""
    extension = getattr(column.type, 'extension_name', '').encode()
    return JSON[EXTENSION] in (extension, (column.metadata or {}).get(EXTENSION))


def to_text(value: Any) -> str:
    """Spell a value that JSON has no type for."""
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if hasattr(value, 'isoformat') else str(value)


def flat(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give a column a type that every GDAL format has: nested values become JSON, odd ones text."""
    column = decoded(column)
    kind = column.type
    if is_text(kind) or pa.types.is_signed_integer(kind) or kind in _PLAIN:
        return column
    as_json = partial(json.dumps, ensure_ascii=False, default=to_text)
    spell = as_json if pa.types.is_nested(kind) else to_text
    values = [None if value is None else spell(value) for value in column.to_pylist()]
    return pa.chunked_array([values], pa.string())
