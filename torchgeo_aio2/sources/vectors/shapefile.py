"""Writing a Shapefile, unless it would truncate something."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyogrio

from ...files import refuse_existing, staging
from . import gdal, wkb
from .tables import Stream, flat

SUFFIXES = ('.dbf', '.shx', '.prj', '.cpg', '.shp')
#: The bytes of a field's name.
MAX_NAME = 10
#: A name for the column of WKB that no field has.
GEOMETRY = 'geometry\n'


def write(stream: Stream, path: Path) -> None:
    """Write features, or raise a ValueError that names what a Shapefile cannot hold.

    Args:
        stream: The features.
        path: The ``.shp`` file, which appears after the files that go with it.
    """
    for suffix in (*SUFFIXES, '.qix', '.sbn'):  # An old index would hide features.
        refuse_existing(path.with_suffix(suffix))
    schema = next(stream.tables()).schema
    names = [name for name in schema.names if name != stream.geometry]
    if stream.id_is_key and stream.id == 'fid':
        names.remove('fid')  # A Shapefile numbers its rows itself.
    for name in names:
        if len(name.encode()) > MAX_NAME or sum(n.lower() == name.lower() for n in names) > 1:
            raise ValueError(f'a Shapefile would shorten or change the name of the field {name!r}')
    kinds = set().union(*(wkb.kinds_of(table[stream.geometry]) for table in stream.tables()))
    highest = max(kinds, default=0)
    if {kind % 1000 for kind in kinds} - {wkb.POLYGON, wkb.MULTIPOLYGON} or highest > 2000:
        raise ValueError('a Shapefile of polygons holds no curves, lines, points or M values')

    def converted(table: pa.Table) -> pa.Table:
        cells = {name: flat(table[name]) for name in names}
        return pa.table(cells | {GEOMETRY: table[stream.geometry]})

    batches = (batch for table in stream.tables() for batch in converted(table).to_batches())
    reader = pa.RecordBatchReader.from_batches(converted(schema.empty_table()).schema, batches)
    with staging(path.parent) as folder, warnings.catch_warnings(action='ignore'):
        draft = folder / 'draft.shp'
        pyogrio.write_arrow(
            reader,
            gdal.plain_path(draft),
            driver=gdal.SHAPEFILE,
            geometry_name=GEOMETRY,
            geometry_type='Polygon Z' if highest > 1000 else 'Polygon',
            crs=stream.crs and stream.crs.to_wkt(),
            encoding='UTF-8',
        )
        if names:
            _require_same_values(stream, draft, names)
        for suffix in SUFFIXES:
            target = path if suffix == '.shp' else path.with_suffix(suffix)
            if draft.with_suffix(suffix).exists():
                draft.with_suffix(suffix).replace(target)


def _require_same_values(stream: Stream, draft: Path, names: list[str]) -> None:
    """Read a file back, since GDAL cuts long text and rounds numbers with a warning at most."""
    header = gdal.read_header(str(draft), None)
    written = (table for _, table in gdal.read_batches(header, None, False, None, None))
    for row, read in zip(_rows(stream.tables(), names), _rows(written, names), strict=True):
        for name, value, kept in zip(names, row, read, strict=True):
            # A Shapefile has only null for NaN and for empty text.
            is_null = value != value or (value == '' and kept is None)
            if value != kept and not is_null:
                raise ValueError(f'a Shapefile would cut or round {str(value)[:60]!r} in {name!r}')


def _rows(tables: Iterable[pa.Table], names: list[str]) -> Iterator[tuple]:
    for table in tables:
        yield from zip(*(flat(table[name]).to_pylist() for name in names), strict=True)
