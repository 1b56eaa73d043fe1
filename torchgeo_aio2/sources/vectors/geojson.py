"""Copying and writing GeoJSON. GDAL would respell its values, and round some."""

import json
import mmap
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from geopandas import GeoSeries
from pyproj import CRS

from ..geometry import in_crs
from ..offsets import translated
from . import tables, wkb
from .jsontext import FEATURE, FEATURES_END, pieces, with_member
from .tables import Batch, Changes, Header, Stream, decoded, free_name, highest_id

DRIVER = 'GeoJSON'
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=tables.to_text).encode


def is_collection(header: Header) -> bool:
    """Say whether a layer is a FeatureCollection, rather than one feature or another format."""
    return header.driver == DRIVER and any(p.role == 'features' for p in pieces(header.path))


def features(path: str) -> Iterator[dict[str, Any]]:
    """Parse a FeatureCollection's features, one at a time."""
    return (piece.value for piece in pieces(path) if piece.role == FEATURE)


def skipped(header: Header) -> int:
    """Count the features of a collection that GDAL leaves out, for lack of their ``type``."""
    if header.driver != DRIVER or not Path(header.path).is_file():
        return 0
    with (
        open(header.path, 'rb') as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        # Parsing takes a hundred times as long as this.
        if sum(1 for _ in re.finditer(rb'"geometry"\s*:', text)) == header.count:
            return 0
    listed = sum(piece.role == FEATURE for piece in pieces(header.path, strict=False))
    return max(0, listed - header.count)


def copy(header: Header, path: Path, changes: Changes, crs: CRS | None) -> None:
    """Copy a FeatureCollection's text, with changes.

    Args:
        header: The layer.
        path: The new file.
        changes: The features to leave out, to move and to add.
        crs: The layer's CRS.
    """
    removed, origin = set(changes.removed), changes.origin
    position, comma, ids, highest, id_type = 0, '', [], 0, None
    with path.open('w', encoding='utf-8', newline='') as file:
        for role, lead, text, value in pieces(header.path):
            if role == FEATURE:
                if (own := value.get('id')) is not None:
                    id_type = str if str in (id_type, type(own)) else int
                    ids.append(str(own))
                    if len(ids) == tables.BATCH_SIZE:
                        highest, ids = max(highest, highest_id(pa.array(ids))), []
                position += 1
                if position - 1 in removed:
                    continue
                if origin and (value.get('properties') or {}).get(origin) is None:
                    text = with_member(text, ['properties', origin], '"given"')
                if position - 1 in changes.moves:
                    shape = shapely.from_geojson(_dumps(value['geometry']), on_invalid='fix')
                    (shape,) = translated(
                        GeoSeries([shape], crs=crs), changes.moves[position - 1][None]
                    )
                    text = with_member(text, ['geometry'], shapely.to_geojson(shape))
                    if 'bbox' in value:
                        text = with_member(text, ['bbox'], _dumps(shape.bounds))
                lead, comma = comma + lead, ','
            elif role == FEATURES_END:
                highest = max(highest, highest_id(pa.array(ids, pa.string())))
                for number, (properties, geometry) in enumerate(_new(header, changes), highest + 1):
                    feature = _feature(id_type and id_type(number), properties, geometry)
                    file.write(f'{comma}\n{feature}')
                    comma = ','
            elif role == 'bbox' and value and (bbox := changes.widen(value)) != value:
                text = _dumps(bbox)
            file.write(lead + text)


def _new(header: Header, changes: Changes) -> Iterator[tuple[dict[str, Any], str]]:
    kinds = [kind for kind, name in wkb.SIMPLE.items() if name == header.geometry_type]
    shapes, owners = wkb.encode_like(changes.added.to_numpy(), kinds)
    for owner, geometry in zip(owners, _geometries(shapely.from_wkb(shapes)), strict=True):
        yield {name: values[owner] for name, values in changes.values.items()}, geometry


def _geometries(shapes: np.ndarray) -> list[str]:
    # GEOS gives an empty polygon an empty ring, which no reader takes.
    return [(text or 'null').replace('[[]]', '[]') for text in shapely.to_geojson(shapes)]


def _feature(id_: Any, properties: dict[str, Any], geometry: str) -> str:
    own = '' if id_ is None else f'"id": {_dumps(id_)}, '
    return f'{{"type": "Feature", {own}"properties": {_dumps(properties)}, "geometry": {geometry}}}'


def write(stream: Stream, path: Path) -> None:
    """Write features in longitude and latitude, or raise a ValueError if they would change more.

    Args:
        stream: The features.
        path: The new file.
    """
    crs = stream.crs
    reproject = crs and not crs.is_engineering and not crs.equals(4326, ignore_axis_order=True)
    with path.open('w', encoding='utf-8') as file:
        file.write(f'{{"type": "FeatureCollection", "name": {_dumps(stream.name)}, "features": [')
        comma = ''
        for table in stream.tables():
            wkb.require_simple(wkb.kinds_of(table[stream.geometry]), DRIVER)
            shapes = shapely.from_wkb(table[stream.geometry].to_numpy(), on_invalid='fix')
            if reproject:
                degrees = in_crs(GeoSeries(shapes, crs=crs), 4326)
                shapes = shapely.orient_polygons(degrees.to_numpy())
                if not np.isfinite(shapely.get_coordinates(shapes)).all():
                    raise ValueError('some of its coordinates have no longitude and latitude')
            fields = (field for field in table.schema if field.name != stream.geometry)
            columns = {field.name: _values(field, table[field.name]) for field in fields}
            ids = columns.pop(stream.id) if stream.id else [None] * len(table)
            for id_, geometry, *values in zip(
                ids, _geometries(shapes), *columns.values(), strict=True
            ):
                properties = dict(zip(columns, values, strict=True))
                file.write(f'{comma}\n{_feature(id_, properties, geometry)}')
                comma = ','
        file.write('\n]}\n')


def _values(field: pa.Field, column: pa.ChunkedArray) -> list[Any]:
    column = decoded(column)
    if column.type in (pa.float32(), pa.float64()):  # JSON has no NaN.
        column = pc.if_else(pc.is_nan(column), None, column)
    values = column.to_pylist()
    return list(map(_parsed, values)) if tables.is_json(field) else values


def _parsed(text: str | None) -> Any:
    with suppress(TypeError, ValueError):  # GDAL leaves plain text in a JSON field unquoted.
        return json.loads(text)  # type: ignore[arg-type]
    return text


class Columns:
    """A FeatureCollection as tables. A property that no one type holds exactly becomes JSON."""

    def __init__(self, header: Header) -> None:
        """Read the file once, to find the types."""
        self.path = header.path
        types: dict[str | None, set[str]] = defaultdict(set)
        for feature in features(self.path):
            for name, value in self._cells(feature).items():
                types[name].add(_type_name(value))
        ids = types.pop(None, set()) - {'NoneType'}
        self.id = free_name('id', map(str, types)) if ids else None
        self.geometry = free_name('geometry', map(str, types))
        #: The field of each property, and under None that of the features' ids.
        self.fields: dict[str | None, pa.Field] = {}
        if self.id:
            self.fields[None] = _field(self.id, ids, pa.field(self.id, pa.string()))
        for name, own in types.items():
            self.fields[name] = _field(name, own, pa.field(name, pa.string(), metadata=tables.JSON))

    @staticmethod
    def _cells(feature: dict[str, Any]) -> dict[str | None, Any]:
        return (feature.get('properties') or {}) | {None: feature.get('id')}

    def batches(self) -> Iterator[Batch]:
        """Read all features, as :meth:`Layer.batches` does."""
        yield np.arange(0), self._table(())
        size = tables.BATCH_SIZE // 8  # Parsed features are large.
        for number, own in enumerate(batched(features(self.path), size)):
            yield np.arange(len(own)) + number * size, self._table(own)

    def _table(self, own: tuple[dict[str, Any], ...]) -> pa.Table:
        rows, columns = list(map(self._cells, own)), []
        for name, field in self.fields.items():
            values = [row.get(name) for row in rows]
            if field.type == pa.string():
                spell = _dumps if tables.is_json(field) else str
                values = [None if value is None else spell(value) for value in values]
            columns.append(pa.array(values, field.type))
        texts = [_dumps(f['geometry']) if f.get('geometry') else None for f in own]
        shapes = shapely.to_wkb(shapely.from_geojson(np.array(texts, object)), flavor='iso')
        schema = pa.schema([*self.fields.values(), (self.geometry, pa.binary())])
        return pa.table([*columns, pa.array(shapes, pa.binary())], schema=schema)


def _type_name(value: Any) -> str:
    if type(value) is int and abs(value) > 2**53:  # More than a float holds.
        return 'long' if -(2**63) <= value < 2**63 else 'huge'
    return type(value).__name__


def _field(name: str | None, types: set[str], otherwise: pa.Field) -> pa.Field:
    for allowed, kind in (
        ({'str'}, pa.string()),
        ({'bool'}, pa.bool_()),
        ({'int', 'long'}, pa.int64()),
        ({'int', 'float'}, pa.float64()),
    ):
        if types - {'NoneType'} <= allowed:
            return pa.field(name, kind)
    return otherwise
