"""Copying a user's layer with features added or left out. The others pass through untouched."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyproj import CRS

from ...errors import InputError, listing
from ...files import atomic
from . import database, gdal, geojson, geoparquet, shapefile, wkb
from .finding import DRIVERS
from .layer import FILE_ERRORS, Layer
from .tables import Changes, Stream, decoded, highest_id, is_text


def driver_for(path: Path) -> str:
    """Return the format that a file is to be written in."""
    drivers = DRIVERS | {'.shp': gdal.SHAPEFILE}
    if path.suffix.lower() not in drivers:
        raise InputError(f'{path} must end in one of {listing(drivers)}.')
    return drivers[path.suffix.lower()]


def check_readable(layer: Layer) -> None:
    """Read all that a copy of a layer would, so that a fault anywhere in it is refused now."""
    for _ in layer.batches():
        pass
    with layer.reading():
        if geojson.is_collection(layer.header):
            for _ in geojson.features(layer.header.path):
                pass


def copy_layer(layer: Layer, output: Path, changes: Changes) -> None:
    """Write a copy of a layer, a batch at a time, or refuse if its format would change features.

    Args:
        layer: The user's layer.
        output: A new file, whose suffix gives its format.
        changes: The features to leave out and to add.
    """
    header, driver = layer.header, driver_for(output)
    alike = driver == header.driver and layer.where is None and Path(header.path).is_file()
    with _refusing(layer, output):
        if alike and driver == 'GPKG' and database.takes(header, changes):
            schema = changes.with_fields(next(layer.batches())[1]).schema
            with atomic(output) as partial:
                database.copy(header, partial, changes, schema, layer.crs_in_use)
        elif alike and geojson.is_collection(header):
            with atomic(output) as partial:
                geojson.copy(header, partial, changes, layer.crs_in_use)
        else:
            _write(_changed(_kept(layer, changes), changes), output, changes)


def write_added(layer: Layer, output: Path, changes: Changes) -> None:
    """Write new features alone, with the fields that they have values for, typed as in a layer.

    Args:
        layer: The user's layer.
        output: A new file, whose suffix gives its format.
        changes: The features to add.
    """
    header = layer.header
    names = [*(name for name in changes.values if name in header.fields), header.geometry]
    empty = next(layer.batches())[1].select(names).replace_schema_metadata()
    stream = Stream(lambda: iter([empty]), header.name, header.geometry, layer.crs_in_use)
    with _refusing(layer, output):
        _write(_changed(stream, changes), output, changes)


@contextmanager
def _refusing(layer: Layer, output: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*FILE_ERRORS, sqlite3.Error) as error:
        raise InputError(
            f'{layer.path} cannot be copied to {output}: {error}. Mend that, or give --output '
            "another suffix: the layer's own and .gpkg hold the most."
        ) from error


def _write(stream: Stream, output: Path, changes: Changes) -> None:
    if (driver := driver_for(output)) == gdal.SHAPEFILE:
        return shapefile.write(stream, output)
    with atomic(output) as partial:
        if driver == geojson.DRIVER:
            geojson.write(stream, partial)
        elif driver == geoparquet.DRIVER:
            geoparquet.write(stream, partial, changes)
        else:
            gdal.write(stream, partial, driver)


def _kept(layer: Layer, changes: Changes) -> Stream:
    header, removed = layer.header, np.asarray(changes.removed, int)
    batches, geometry, id_ = layer.batches, header.geometry, header.id
    if geojson.is_collection(header):
        columns = geojson.Columns(header)
        batches, geometry, id_ = columns.batches, columns.geometry, columns.id  # type: ignore[assignment]

    def tables() -> Iterator[pa.Table]:
        for keys, table in batches():
            if changes.moves.keys() & set(keys.tolist() if changes.moves else ()):
                table = _moved(table, keys, geometry, changes, layer.crs_in_use)
            yield table.filter(~np.isin(keys, removed)) if len(removed) else table

    is_key = id_ is not None and header.driver not in (geojson.DRIVER, geoparquet.DRIVER)
    return Stream(tables, header.name, geometry, layer.crs_in_use, id_, is_key)


def _moved(
    table: pa.Table, keys: np.ndarray, geometry: str, changes: Changes, crs: CRS | None
) -> pa.Table:
    shapes = changes.moved(keys, table[geometry].to_pylist(), crs)
    columns = geoparquet.covering_values(table.schema, shapes) | {geometry: shapes}
    for name, values in columns.items():
        field = table.schema.field(name)
        table = table.set_column(
            table.column_names.index(name), field, [pa.array(values, field.type)]
        )
    return table


def _changed(given: Stream, changes: Changes) -> Stream:
    """Mark the given features' origin, and let the new ones follow them."""
    new: list[pa.Table] = []  # Made once, though a writer may pass over the features twice.

    def tables() -> Iterator[pa.Table]:
        kinds, highest = set(), 0
        for table in given.tables():
            if not new:
                kinds |= wkb.kinds_of(table[given.geometry])
                if given.id and _can_number(table[given.id]):
                    highest = max(highest, highest_id(table[given.id]))
            table = changes.with_fields(table)
            # New features have no value for most fields.
            schema = pa.schema([f.with_nullable(True) for f in table.schema], table.schema.metadata)
            yield pa.table(table.columns, schema)
        if not new:
            new.append(_new_rows(given, changes, schema, kinds, highest))
        yield new[0]

    return replace(given, tables=tables)


def _can_number(ids: pa.ChunkedArray) -> bool:
    kind = decoded(ids).type
    return pa.types.is_integer(kind) or is_text(kind)


def _new_rows(
    given: Stream, changes: Changes, schema: pa.Schema, kinds: set[int], highest: int
) -> pa.Table:
    shapes, owners = wkb.encode_like(changes.added.to_numpy(), kinds)
    values = changes.values_of(owners) | geoparquet.covering_values(schema, shapes)
    values[given.geometry] = shapes
    if given.id and given.id not in values and _can_number(ids := schema.empty_table()[given.id]):
        spell = str if is_text(decoded(ids).type) else int
        values[given.id] = [spell(highest + 1 + n) for n in range(len(shapes))]
    columns = [pa.array(values.get(f.name, [None] * len(shapes)), f.type) for f in schema]
    return pa.table(columns, schema)
