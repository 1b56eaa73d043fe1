"""Tables whose geometry is a column of well-known text."""

import gzip
import re
import zipfile
from contextlib import ExitStack
from typing import Any

import pyogrio

from . import gdal
from .tables import Header

DRIVER = 'CSV'
_WKT = re.compile(r'\s*(SRID=\d+;)?(MULTI|CURVE)?(POLYGON|LINESTRING|POINT|GEOMETRYCOLL)', re.I)


class NoGeometry(ValueError):
    """A table has no column of WKT."""


def is_table(path: str) -> bool:
    """Say whether a file is delimited text, which GDAL knows only by its name."""
    return path.lower().removesuffix('.gz').endswith(('.csv', '.tsv', '.psv', '.txt'))


def read_header(path: str) -> Header:
    """Describe a table. Its geometry is found by its content, under any heading."""
    _refuse_nul(path)
    path = gdal.plain_path(path)
    if path.endswith('.gz'):
        path = f'/vsigzip/{path}'
    if path.lower().removesuffix('.gz').endswith('.txt'):
        path = f'{DRIVER}:{path}'
    first = pyogrio.read_dataframe(path, read_geometry=False, max_features=100, encoding='UTF-8')
    columns = [name for name in first if first[name].astype(str).str.match(_WKT).any()]
    if not columns:
        raise NoGeometry(
            f'none of its columns {list(first)} holds WKT such as POLYGON ((…)). The first line '
            'must have the headings'
        )
    # A table may have each object's centre too.
    column = max(columns, key=lambda name: first[name].astype(str).str.len().max())
    options = {'GEOM_POSSIBLE_NAMES': column, 'encoding': 'UTF-8'}
    _require_whole(path, column, options)
    return gdal.read_header(path, None, options | {'KEEP_GEOM_COLUMNS': 'NO'})


def _refuse_nul(path: str) -> None:
    """GDAL takes a NUL for the end of its row, and would lose the geometry after it."""
    with ExitStack() as stack:
        file: Any
        if inside := re.fullmatch(r'/vsizip/(.+?\.zip)/(.+)', path, re.IGNORECASE):
            archive = stack.enter_context(zipfile.ZipFile(inside[1]))
            file = stack.enter_context(archive.open(inside[2]))
        else:
            file = stack.enter_context(open(path, 'rb'))
        rows = stack.enter_context(gzip.open(file)) if path.endswith('.gz') else file
        if line := next((n for n, row in enumerate(rows, 1) if b'\0' in row), None):
            raise ValueError(f'row {line} has a NUL character. Save it as "CSV UTF-8"')


def _require_whole(path: str, column: str, options: dict[str, str]) -> None:
    """Refuse text that GDAL would take for no geometry, as when a spreadsheet has cut it short."""
    with pyogrio.open_arrow(path, columns=[column], use_pyarrow=True, **options) as (_, batches):
        line = 2
        for batch in batches:
            for text, absent in zip(
                batch[0].to_pylist(), batch[-1].is_null().to_pylist(), strict=True
            ):
                if absent and _WKT.match(text or ''):
                    raise ValueError(
                        f'row {line} has the broken WKT {text[:40]!r}. It needs quotes around it, '
                        'and decimal points'
                    )
                line += 1
