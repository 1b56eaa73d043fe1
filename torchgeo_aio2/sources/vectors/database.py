"""Copying a user's GeoPackage as a database, so that all else in it stays as it is."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyproj import CRS

from . import wkb
from .gdal import plain_path, quiet_writing
from .tables import Changes, Header

log = logging.getLogger(__name__)

#: The types of layer that may hold polygons, and the kinds that stand for each.
KINDS: dict[str, tuple[int, ...]] = {'GEOMETRY': (wkb.POLYGON, wkb.MULTIPOLYGON)}
KINDS |= dict.fromkeys(['POLYGON', 'CURVEPOLYGON', 'SURFACE'], (wkb.POLYGON,))
KINDS |= dict.fromkeys(['MULTIPOLYGON', 'MULTISURFACE'], (wkb.MULTIPOLYGON,))


def _open(header: Header) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f'{Path(header.path).as_uri()}?mode=ro', uri=True))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _geometry_column(database: sqlite3.Connection, table: str) -> tuple[str, list[int]]:
    """Return the column's name, and the kinds that new rows may have."""
    name, kind, z, m = database.execute(
        'SELECT column_name, geometry_type_name, z, m FROM gpkg_geometry_columns '
        'WHERE table_name = ? COLLATE NOCASE',
        [table],
    ).fetchone()
    return name, [code + 1000 * (z == 1) + 2000 * (m == 1) for code in KINDS.get(kind.upper(), ())]


def takes(header: Header, changes: Changes) -> bool:
    """Say whether a layer's own definition allows the changes; warn if it does not.

    Args:
        header: A layer of a GeoPackage.
        changes: The features to leave out and to add.
    """
    with _open(header) as database:
        geometry, kinds = _geometry_column(database, header.name)
        query = (
            'SELECT name FROM pragma_table_info(?) '
            'WHERE "notnull" AND dflt_value IS NULL AND NOT pk'
        )
        required = {name for (name,) in database.execute(query, [header.name])}
        query = "SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE"
        is_view = database.execute(query, [header.name]).fetchone()
    if is_view:
        cause = 'is a view'
    elif changes.added.empty:
        return True
    elif not kinds:
        cause = 'is not declared to hold polygons'
    elif required := required - {geometry, *changes.values}:
        cause = f'demands a value in {min(required)}, which new objects lack'
    else:
        return True
    log.warning(
        f'The layer {header.name} {cause}, so its features go into a new table, without its '
        "constraints or the file's other layers."
    )
    return False


def copy(header: Header, path: Path, changes: Changes, schema: pa.Schema, crs: CRS | None) -> None:
    """Copy a GeoPackage, with changes to one layer.

    Args:
        header: The layer.
        path: The new file.
        changes: What :func:`takes` has allowed.
        schema: The types of the fields that *changes* has values for.
        crs: The layer's CRS.
    """
    table = _quoted(header.name)
    with _open(header) as source, closing(sqlite3.connect(path)) as database:
        database.execute('PRAGMA synchronous = OFF')  # An unfinished copy is thrown away.
        source.backup(database)  # Unlike a copy of the file, this has the edits in a WAL file.
        database.execute('PRAGMA journal_mode = DELETE')
        geometry, kinds = _geometry_column(database, header.name)
        with database:
            keys = ([int(key)] for key in changes.removed)
            column = _quoted(header.id or 'rowid')
            database.executemany(f'DELETE FROM {table} WHERE {column} = ?', keys)
            if changes.origin:
                exists = changes.origin in header.fields
                _mark_given(database, table, _quoted(changes.origin), exists)
            for name in (n for n in changes.values if n not in (*header.fields, changes.origin)):
                kind = 'REAL' if schema.field(name).type == pa.float64() else 'TEXT'
                database.execute(f'ALTER TABLE {table} ADD COLUMN {_quoted(name)} {kind}')
            if changes.moves:
                _move(database, header, geometry, changes, crs)
    if changes.added.empty:
        return
    shapes, owners = wkb.encode_like(changes.added.to_numpy(), kinds)
    values = changes.values_of(owners)
    columns = {name: pa.array(own, schema.field(name).type) for name, own in values.items()}
    rows = pa.table(columns | {geometry: shapes})
    options = {'geometry_name': geometry, 'geometry_type': 'Unknown', 'append': True}
    with quiet_writing():
        pyogrio.write_arrow(rows, plain_path(path), header.name, 'GPKG', **options)


def _mark_given(database: sqlite3.Connection, table: str, field: str, exists: bool) -> None:
    if not exists:  # A default rewrites no row, and also suits the features drawn later.
        database.execute(f"ALTER TABLE {table} ADD COLUMN {field} TEXT DEFAULT 'given'")
        return
    with _without_triggers(database):
        database.execute(f"UPDATE {table} SET {field} = 'given' WHERE {field} IS NULL")


def _move(
    database: sqlite3.Connection, header: Header, geometry: str, changes: Changes, crs: CRS | None
) -> None:
    """Move features in place, and in the spatial index."""
    table, column, key = map(_quoted, (header.name, geometry, header.id or 'rowid'))
    rows = database.execute(f'SELECT {key}, {column} FROM {table}')
    blobs = {fid: blob for fid, blob in rows if fid in changes.moves}
    # A header of 8 bytes and a box, whose length its flags give, come before the WKB.
    shapes = [blob[8 + (0, 32, 48, 48, 64)[blob[3] >> 1 & 7] :] for blob in blobs.values()]
    moved = dict(zip(blobs, changes.moved(np.array(list(blobs)), shapes, crs), strict=True))
    boxes = shapely.bounds(shapely.from_wkb(list(moved.values()))).reshape(-1, 4).tolist()
    with _without_triggers(database):
        database.executemany(
            f'UPDATE {table} SET {column} = ? WHERE {key} = ?',
            ((b[:3] + bytes([b[3] & ~14]) + b[4:8] + moved[fid], fid) for fid, b in blobs.items()),
        )
    index = f'rtree_{header.name}_{geometry}'
    query = 'SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE'
    if database.execute(query, [index]).fetchone():
        database.executemany(
            f'UPDATE {_quoted(index)} SET minx = ?, miny = ?, maxx = ?, maxy = ? WHERE id = ?',
            ((*box, fid) for fid, box in zip(moved, boxes, strict=True)),
        )
    database.executemany(
        'UPDATE gpkg_contents SET min_x = min(min_x, ?), min_y = min(min_y, ?), '
        'max_x = max(max_x, ?), max_y = max(max_y, ?) WHERE table_name = ?',
        ((*box, header.name) for box in boxes),
    )


@contextmanager
def _without_triggers(database: sqlite3.Connection) -> Iterator[None]:
    """Triggers must not touch given features, and the spatial index's call functions of GDAL's."""
    query = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
    triggers = database.execute(query).fetchall()
    for name, _ in triggers:
        database.execute(f'DROP TRIGGER {_quoted(name)}')
    yield
    for _, sql in triggers:
        database.execute(sql)
