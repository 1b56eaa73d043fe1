"""Reading and writing GeoParquet in batches, with metadata that stays true."""

import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from geopandas import GeoDataFrame
from pyproj import CRS

from . import wkb
from .tables import BATCH_SIZE, EXTENSION, Batch, Changes, Header, Stream, decoded, free_name

DRIVER = 'Parquet'
CORNERS = ('xmin', 'ymin', 'xmax', 'ymax')
#: Arrow cannot filter columns of views. Parquet stores them as it does these types.
_FOR_VIEWS = {'string_view': pa.string(), 'binary_view': pa.binary()}


def _notes(schema: pa.Schema, key: str) -> dict[str, Any]:
    return json.loads((schema.metadata or {}).get(key.encode(), '{}'))


def _with_notes(schema: pa.Schema, key: str, notes: dict[str, Any]) -> pa.Schema:
    return schema.with_metadata((schema.metadata or {}) | {key.encode(): json.dumps(notes)})


def _primary(schema: pa.Schema) -> dict[str, Any]:
    geo = _notes(schema, 'geo')
    return geo['columns'][geo['primary_column']] if geo else {}


def _covering(schema: pa.Schema) -> dict[str, list[str]]:
    """Return where each corner of a feature's box is stored, if it is."""
    return _primary(schema).get('covering', {}).get('bbox', {})


def read_header(path: str) -> Header:
    """Describe a file."""
    schema = pq.read_schema(path)
    if not (primary := _primary(schema)):
        raise ValueError('it is Parquet with no geometry')
    geometry, crs = _notes(schema, 'geo')['primary_column'], primary.get('crs', 'OGC:CRS84')
    indexed, bbox = _with_stored_index(schema), primary.get('bbox')
    index = _notes(indexed, 'pandas').get('index_columns')
    id_ = index[-1] if index else _notes(schema, 'gdal:schema').get('fid')
    return Header(
        path,
        DRIVER,
        Path(path).stem,
        [name for name in schema.names if name != geometry],
        geometry,
        'Unknown',
        id_ if id_ in indexed.names else None,
        crs and CRS.from_user_input(crs),
        tuple(np.reshape(bbox, (2, -1))[:, :2].ravel()) if bbox else None,
        pq.read_metadata(path).num_rows,
    )


def _with_stored_index(schema: pa.Schema) -> pa.Schema:
    """Give a column to an index that pandas noted as a range, which new rows would break."""
    pandas = _notes(schema, 'pandas')
    index = next(iter(pandas.get('index_columns', ())), None)
    if not isinstance(index, dict):
        return schema
    pandas['index_columns'] = []
    if (index['name'], index['start'], index['step']) != (None, 0, 1):  # More than row numbers.
        name = free_name(index['name'] or '__index_level_0__', schema.names)
        types = {'pandas_type': 'int64', 'numpy_type': 'int64', 'metadata': None}
        pandas['columns'].append({'name': index['name'], 'field_name': name} | types)
        pandas['index_columns'], schema = [name], schema.append(pa.field(name, pa.int64()))
    return _with_notes(schema, 'pandas', pandas)


def read_batches(header: Header, columns: Sequence[str] | None, geometry: bool) -> Iterator[Batch]:
    """Read a file in batches, as :meth:`Layer.batches` does.

    Args:
        header: The file.
        columns: The attributes to read, or None for all.
        geometry: Whether to read the geometry.
    """
    with pq.ParquetFile(header.path, buffer_size=1 << 20, pre_buffer=False) as file:
        stored = file.schema_arrow
        wanted = list(header.fields if columns is None else columns)
        if geometry:
            wanted.append(header.geometry)
        names = [name for name in stored.names if name in wanted]
        encoding, metadata = _primary(stored)['encoding'], _with_stored_index(stored).metadata
        start = 0
        for table in _tables(file, names):
            keys = np.arange(start, start + len(table))
            start += len(table)
            for at, field in enumerate(table.schema):
                if plain := _FOR_VIEWS.get(str(field.type)):
                    table = table.set_column(at, field.with_type(plain), table[at].cast(plain))
            if geometry:
                shapes = _as_wkb(table[header.geometry], encoding)
                table = table.set_column(names.index(header.geometry), header.geometry, shapes)
            if columns is None and header.id not in (None, *names):
                index = _notes(stored, 'pandas')['index_columns'][0]
                table = table.append_column(header.id, [index['start'] + index['step'] * keys])
            yield keys, table.replace_schema_metadata(metadata)


def _tables(file: pq.ParquetFile, names: list[str]) -> Iterator[pa.Table]:
    yield file.schema_arrow.empty_table().select(names)
    batches = file.iter_batches(BATCH_SIZE, columns=names, use_threads=False)
    with ThreadPoolExecutor(1) as pool:  # The next batch is decoded while this one is in use.
        ahead = pool.submit(next, batches, None)
        while (batch := ahead.result()) is not None:
            ahead = pool.submit(next, batches, None)
            yield pa.Table.from_batches([batch])


def _as_wkb(column: pa.ChunkedArray, encoding: str) -> pa.ChunkedArray:
    column = decoded(column)
    if encoding == 'WKB':
        return column
    notes = {EXTENSION: 'geoarrow.' + encoding.removeprefix('geoarrow.')}
    table = pa.table([column], pa.schema([pa.field('geometry', column.type, metadata=notes)]))
    shapes = GeoDataFrame.from_arrow(table).geometry.to_numpy() if len(table) else []
    return pa.chunked_array([shapely.to_wkb(shapes, flavor='iso').tolist()], pa.binary())


def covering_values(schema: pa.Schema, shapes: list[bytes]) -> dict[str, list[dict[str, float]]]:
    """Return the boxes of new features, if the file has them: readers filter by those.

    Args:
        schema: The file's columns and metadata.
        shapes: The WKB of the new features.
    """
    if not (paths := _covering(schema)):
        return {}
    name = paths['xmin'][0]
    bounds = shapely.bounds(shapely.from_wkb(shapes))
    if schema.field(name).type.field(paths['xmin'][1]).type == pa.float32():
        bounds = np.nextafter(bounds.astype('f4'), np.float32([-np.inf] * 2 + [np.inf] * 2))
    boxes = (dict(zip(CORNERS, row, strict=True)) for row in bounds.tolist())
    rows = [{path[1]: box.get(corner, 0) for corner, path in paths.items()} for box in boxes]
    return {name: rows}


def write(stream: Stream, path: Path, changes: Changes) -> None:
    """Write a file, or raise a ValueError if geometry would change.

    Args:
        stream: The features, with *changes* made.
        path: The new file.
        changes: What the metadata that came with the features does not know of yet.
    """
    schema, kinds, nullable = next(stream.tables()).schema, set(), set()
    with pq.ParquetWriter(path, schema, store_schema=False) as writer:
        for table in filter(len, stream.tables()):
            kinds |= wkb.kinds_of(table[stream.geometry])
            nullable |= {name for name in schema.names if table[name].null_count}
            writer.write_table(table)
        # Metadata comes last in the file. Arrow's readers take it from the stored schema.
        schema = _with_nullable_types(_with_geo(schema, stream, kinds, changes), nullable)
        stored = {b'ARROW:schema': b64encode(schema.serialize())}
        writer.add_key_value_metadata(schema.metadata | stored)


def _with_geo(schema: pa.Schema, stream: Stream, kinds: set[int], changes: Changes) -> pa.Schema:
    if not (geo := _notes(schema, 'geo')):
        wkb.require_simple(kinds, 'GeoParquet')
        columns = {stream.geometry: {'crs': stream.crs and stream.crs.to_json_dict()}}
        geo = {'version': '1.0.0', 'primary_column': stream.geometry, 'columns': columns}
    primary = geo['columns'][stream.geometry]
    names = sorted(wkb.SIMPLE[kind] for kind in kinds) if kinds <= wkb.SIMPLE.keys() else []
    primary |= {'encoding': 'WKB', 'geometry_types': names}  # None listed means any.
    if changes.moves:
        primary.pop('bbox', None)  # It is optional, and must not be too small.
    if 'bbox' in primary:
        primary['bbox'] = changes.widen(primary['bbox'])
    return _with_notes(schema, 'geo', geo)


def _with_nullable_types(schema: pa.Schema, nullable: set[str]) -> pa.Schema:
    """Keep pandas from reading NumPy's integers as rounded floats, now that some are null."""
    pandas = _notes(schema, 'pandas')
    for column in pandas.get('columns', ()):
        if column['field_name'] in nullable and column['numpy_type'] == column['pandas_type']:
            kind = column['numpy_type'].replace('uint', 'UInt').replace('int', 'Int')
            column['numpy_type'] = 'boolean' if kind == 'bool' else kind
    return _with_notes(schema, 'pandas', pandas) if pandas else schema
