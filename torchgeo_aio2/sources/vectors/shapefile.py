"""Writing a Shapefile, unless it would truncate something."""

import warnings
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyogrio

from ...files import refuse_existing, staging
from . import gdal, wkb
from .tables import Stream, flat

SUFFIXES = ('.dbf', '.shx', '.prj', '.cpg', '.shp')
#: The bytes of a field's name.
MAX_NAME = 10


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
    if {kind % 1000 for kind in kinds} - {wkb.POLYGON, wkb.MULTIPOLYGON} or max(
        kinds, default=0
    ) > 2000:
        raise ValueError('a Shapefile of polygons holds no curves, lines, points or M values')

    def converted(table: pa.Table) -> pa.Table:
        return pa.table(
            {name: flat(table[name]) for name in names} | {'geometry\n': table[stream.geometry]}
        )

    batches = (batch for table in stream.tables() for batch in converted(table).to_batches())
    reader = pa.RecordBatchReader.from_batches(converted(schema.empty_table()).schema, batches)
    layer = {
        'geometry_name': 'geometry\n',
        'geometry_type': 'Polygon' + ' Z' * (max(kinds, default=0) > 1000),
    }
    with staging(path.parent) as folder, warnings.catch_warnings(action='ignore'):
        draft, crs = folder / 'draft.shp', stream.crs and stream.crs.to_wkt()
        pyogrio.write_arrow(
            reader,
            gdal.plain_path(draft),
            driver=gdal.SHAPEFILE,
            crs=crs,
            encoding='UTF-8',
            **layer,
        )
        # GDAL cuts long text and rounds numbers with a warning at most.
        header = gdal.read_header(str(draft), None)
        written = (table for _, table in gdal.read_batches(header, None, False, None, None))
        both = (
            chain.from_iterable(_rows(t, names) for t in own) for own in (stream.tables(), written)
        )
        for row, read in zip(*both, strict=True) if names else ():
            for name, value, kept in zip(names, row, read, strict=True):
                # It has only null for empty text and NaN.
                if (
                    value != kept
                    and (kept is not None or value not in ('', None))
                    and value == value
                ):
                    raise ValueError(
                        f'a Shapefile would cut or round {str(value)[:60]!r} in {name!r}'
                    )
        for suffix in SUFFIXES:
            if draft.with_suffix(suffix).exists():
                draft.with_suffix(suffix).replace(
                    path if suffix == '.shp' else path.with_suffix(suffix)
                )


def _rows(table: pa.Table, names: list[str]) -> zip:
    return zip(*(flat(table[name]).to_pylist() for name in names), strict=True)
