"""Reading and writing Arrow tables through GDAL."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio

from ...files import scratch_folder
from . import tables, wkb
from .tables import Batch, Header, Stream, decoded, flat, free_name, free_names

log = logging.getLogger(__name__)
SHAPEFILE = 'ESRI Shapefile'


def plain_path(path: str | Path) -> str:
    """Return a name for a file with no ``!`` in it, at which pyogrio would cut the path."""
    file = Path(path)
    if '!' not in str(path) or str(path).startswith(('/vsi', 'CSV:')):
        return str(path)
    return f'/vsicached?file={path}' if '!' in file.name else str(_link(file.parent) / file.name)


@cache
def _link(folder: Path) -> Path:
    (link := Path(scratch_folder(), 'link')).symlink_to(folder.absolute(), target_is_directory=True)
    return link


def read_header(path: str, name: str | None, options: dict[str, str] | None = None) -> Header:
    """Describe a layer.

    Args:
        path: What GDAL is to open.
        name: The layer, or None for the first.
        options: GDAL's options for opening it.
    """
    # GeoJSON has no dates, and GDAL would respell the text that looks like one.
    options = {'DATE_AS_STRING': 'YES'} if path.lower().endswith(('.geojson', '.json')) else options
    options = options or {}
    forced = {'force_feature_count': True, 'force_total_bounds': True}
    info = pyogrio.read_info(plain_path(path), name, **forced, **options)
    if info['driver'] == SHAPEFILE and info['encoding'] != 'UTF-8':  # It declares none.
        options = {'encoding': 'UTF-8'}
        info = pyogrio.read_info(plain_path(path), name, **forced, **options)
    fields, key = list(info['fields']), info['fid_column']
    return Header(
        path,
        info['driver'],
        info['layer_name'],
        fields,
        free_name('geometry', [*fields, key]),
        info['geometry_type'],
        key if key and key not in fields else None,  # GeoJSON's property `id` is a field too.
        info['crs'],
        info['total_bounds'],
        info['features'],
        options,
        info['capabilities']['fast_spatial_filter'],
    )


def read_batches(
    header: Header,
    columns: Sequence[str] | None,
    geometry: bool,
    bbox: tuple[float, ...] | None,
    where: str | None,
) -> Iterator[Batch]:
    """Read a layer in batches, as :meth:`Layer.batches` does.

    Args:
        header: The layer.
        columns: The attributes to read, or None for all.
        geometry: Whether to read the geometry.
        bbox: Features outside it may be left out.
        where: A filter on the attributes, in GDAL's SQL.
    """
    by_position = header.driver == 'GeoJSON'  # Its ids may repeat, or be missing.
    wanted = {name.lower() for name in columns or ()}  # GDAL cannot tell fixme from FIXME.
    with pyogrio.open_arrow(
        plain_path(header.path),
        header.name,
        columns=None if columns is None else [f for f in header.fields if f.lower() in wanted],
        read_geometry=geometry,
        where=where,
        bbox=None if by_position else bbox,
        return_fids=True,
        batch_size=tables.BATCH_SIZE,
        use_pyarrow=True,
        datetime_as_string=True,  # Arrow has one time zone for a whole column.
        **header.options,
    ) as (meta, reader):
        start = 0
        for batch in chain([pa.RecordBatch.from_pylist([], reader.schema)], reader):
            batch.validate(full=True)  # GDAL passes on text that is not UTF-8.
            table = pa.Table.from_batches([batch])
            keys = np.arange(start, start + len(table)) if by_position else table[0].to_numpy()
            start += len(table)
            if not header.id:
                table = table.remove_column(0)
            if geometry:
                at = table.schema.get_all_field_indices(meta['geometry_name'] or 'wkb_geometry')[-1]
                table = table.set_column(at, header.geometry, decoded(table[at]))
            for at, field in enumerate(table.schema):
                if pa.types.is_dictionary(field.type):  # A coded domain: indices are values.
                    table = table.set_column(at, field.name, table[at].chunk(0).indices)
            yield keys, table


def matching(table: pa.Table, where: str) -> np.ndarray:
    """Mark the rows that pass a filter in GDAL's SQL, in the same way for every format.

    Args:
        table: The attributes that the filter names.
        where: The filter.
    """
    row, file = free_name('row', table.column_names), io.BytesIO()
    cells = {name: flat(table[name]) for name in table.column_names} | {row: np.arange(len(table))}
    key = {'FID': free_name('fid', cells)}
    pyogrio.write_arrow(pa.table(cells), file, 'rows', 'GPKG', layer_options=key)
    with warnings.catch_warnings(action='ignore'):  # That the file in memory has no suffix.
        rows = pyogrio.read_dataframe(file.getvalue(), where=where, read_geometry=False)[row]
    return np.isin(np.arange(len(table)), rows)


def linear_geometry(header: Header, keys: np.ndarray) -> np.ndarray:
    """Return some features' WKB with curves made into straight segments.

    Args:
        header: The layer.
        keys: GDAL's ids of the features.
    """
    path = plain_path(header.path)
    return pyogrio.raw.read(path, header.name, columns=[], fids=keys, **header.options)[2]


def write(stream: Stream, path: Path, driver: str) -> None:
    """Write a GeoPackage or FlatGeobuf file, or raise a ValueError if geometry would change.

    Args:
        stream: The features.
        path: The new file.
        driver: ``GPKG`` or ``FlatGeobuf``.
    """
    schema = next(stream.tables()).schema
    # These hold their values if they fit GDAL's narrower types; otherwise they become text.
    narrowed = {f.name: kind for f in schema if (kind := _narrow_type(f.type))}
    kinds, has_empty = set(), False
    for table in stream.tables():
        kinds |= wkb.kinds_of(table[stream.geometry])
        has_empty |= wkb.has_empty(table[stream.geometry])
        narrowed = {name: kind for name, kind in narrowed.items() if _fits(table[name], kind)}

    names = free_names(name for name in schema.names if name != stream.geometry)
    for name in (name for name, new in names.items() if new != name):
        log.warning(f'{driver} ignores letter case in names, so {name} is now {names[name]}.')
    geometry = free_name('geom', names.values())

    def converted(table: pa.Table) -> pa.Table:
        result = pa.table({geometry: table[stream.geometry]})
        for name, new in names.items():
            field = schema.field(name)
            column = table[name].cast(narrowed[name]) if name in narrowed else flat(table[name])
            notes = {k: v for k, v in (field.metadata or {}).items() if k.startswith(b'GDAL:')}
            notes |= tables.JSON if tables.is_json(field) or pa.types.is_nested(field.type) else {}
            result = result.append_column(pa.field(new, column.type, metadata=notes), column)
        return result

    geometry_type = _geometry_type(kinds)
    if driver == 'GPKG':
        key = stream.id if stream.id_is_key else free_name('fid', names.values())
        options = {'VERSION': '1.2', 'FID': key, 'GEOMETRY_NAME': geometry}
    elif geometry_type == 'Unknown' and max(kinds, default=0) > 1000:
        raise ValueError('FlatGeobuf would lose the Z or M values of curves or mixed geometries')
    else:
        options = {'SPATIAL_INDEX': 'NO' if has_empty else 'YES'}  # An index needs every extent.
    batches = (batch for table in stream.tables() for batch in converted(table).to_batches())
    reader = pa.RecordBatchReader.from_batches(converted(schema.empty_table()).schema, batches)
    layer = {'geometry_name': geometry, 'geometry_type': geometry_type} | options
    with quiet_writing():
        crs = stream.crs and stream.crs.to_wkt()
        pyogrio.write_arrow(reader, plain_path(path), stream.name, driver, crs=crs, **layer)


def write_geopackage_layer(frame: pd.DataFrame, path: Path, name: str, **options: object) -> None:
    """Add a frame of our own to a GeoPackage 1.2, which old QGIS opens without a warning.

    Args:
        frame: The rows, with or without geometry.
        path: The file, which may exist.
        name: The layer.
        options: Passed to :func:`pyogrio.write_dataframe`.
    """
    own = {'FID': free_name('fid', frame), 'GEOMETRY_NAME': free_name('geom', frame)}
    options |= {'dataset_options': {'VERSION': '1.2'}, 'layer_options': own}
    with quiet_writing():
        pyogrio.write_dataframe(frame, plain_path(path), name, 'GPKG', **options)


@contextmanager
def quiet_writing() -> Iterator[None]:
    """Hide the warnings about layers in pixel space and about curves, which are as meant."""
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', "'crs' was not provided|.*Registering non-standard")
        yield


def _narrow_type(kind: pa.DataType) -> pa.DataType | None:
    if pa.types.is_timestamp(kind):
        return pa.timestamp('ms', kind.tz and 'UTC')
    return pa.int64() if kind == pa.uint64() else None


def _fits(column: pa.ChunkedArray, kind: pa.DataType) -> bool:
    with suppress(pa.ArrowInvalid):
        column.cast(kind)
        return True
    return False


def _geometry_type(kinds: set[int]) -> str:
    """Name a layer's type as pyogrio does, which has no name for curves."""
    dimensions, code = divmod(min(kinds, default=0), 1000)
    if len(kinds) != 1 or code not in wkb.NAMES:
        return 'Unknown'
    return ('{}', '{} Z', 'Measured {}', 'Measured 3D {}')[dimensions].format(wkb.NAMES[code])
