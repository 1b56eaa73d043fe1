"""Reading a user's vector layer, and repairing it into valid polygons."""

import logging
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio
import shapely
from geopandas import GeoDataFrame, GeoSeries
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS
from pyproj.exceptions import CRSError
from shapely.errors import ShapelyError

from ...errors import InputError, listing
from .. import spool
from ..geometry import LINEAR, beside, repaired
from . import gdal, geojson, geoparquet, wkb, wkt
from .finding import find_layers
from .region import Region, boxes_of
from .repair import as_polygons
from .tables import Batch, Header, flat, free_name
from .union import DRIVER as UNION
from .union import Member, Union

log = logging.getLogger(__name__)
#: What the libraries raise for a file that they cannot read or write.
FILE_ERRORS = (DataSourceError, DataLayerError, pa.ArrowException, ShapelyError, ValueError)


def parse_crs(text: str | int, argument: str) -> CRS:
    """Read a CRS that a user typed.

    Args:
        text: An EPSG code, WKT or anything else that pyproj takes.
        argument: The setting that gave it, for messages.
    """
    try:
        return CRS.from_user_input(text)
    except CRSError as error:
        raise InputError(f'{argument}={text!r} is no CRS. Write it as EPSG:32633.') from error


@dataclass(frozen=True)
class Layer:
    """One layer of a vector file, and how to understand it.

    Attributes:
        path: A file, or a folder or glob of files that are read as one.
        argument: The setting that named the file, for messages.
        name: The layer, if the file has several.
        crs: The CRS of a file that declares none.
        line_width: The width of lines in metres; without it they are not labels.
        needs_crs: Whether to refuse a layer whose CRS is unknown.
        where: A filter on the attributes, in GDAL's SQL; for a GeoPackage only.
        select: Another, for any format. It chooses the labels, but a copy keeps all features.
        more: Further files that are read with it.
        bbox: The part of an OpenStreetMap file that counts, in degrees.
    """

    path: str
    argument: str = 'labels'
    name: str | None = None
    crs: str | None = None
    line_width: float | None = None
    needs_crs: bool = True
    where: str | None = None
    select: str | None = None
    more: tuple[str, ...] = ()
    bbox: tuple[float, ...] | None = None

    def __str__(self) -> str:
        return f'{self.argument}: {self.path}'

    @contextmanager
    def reading(self, fast: bool = False) -> Iterator[None]:
        """Turn the libraries' errors into a refusal.

        Args:
            fast: Whether to use FlatGeobuf's own Arrow reader. In GDAL 3.12 it returns a corrupt
                table after a null geometry, and for a ``bbox`` that holds no feature.
        """
        pyogrio.set_gdal_config_options({'OGR_FLATGEOBUF_STREAM_BASE_IMPL': not fast})
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings('ignore', 'Measured|Non closed ring|Several features')
                yield
        except InputError:
            raise
        except (*FILE_ERRORS, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            way_out = ''
            if re.search('UTF-?8', str(error), re.IGNORECASE):
                way_out = " Save it as UTF-8, or name a Shapefile's encoding in a .cpg file: 1252."
            raise InputError(f'{self} cannot be read ({error}).{way_out}') from error
        finally:
            pyogrio.set_gdal_config_options({'OGR_FLATGEOBUF_STREAM_BASE_IMPL': None})

    @cached_property
    def _headers(self) -> list[Header]:
        with self.reading():
            lines = self.line_width is not None
            return find_layers([self.path, *self.more], self.argument, self.name, lines, self.bbox)

    @cached_property
    def _union(self) -> Union | None:
        if len(self._headers) == 1:
            return None
        members = []
        for header in self._headers:
            part = replace(self, path=header.path, more=())
            vars(part)['_headers'] = [header]
            members.append(Member(header, part.crs_in_use, part._straight_batches))
        return Union(members)

    @cached_property
    def header(self) -> Header:
        """What the files say about the layer."""
        return self._union.header if self._union else self._headers[0]

    def _straight_batches(self, *args: Any) -> Iterator[Batch]:
        name = self.header.geometry
        for keys, table in self.batches(*args):
            if any(kind % 1000 >= wkb.COLLECTION for kind in wkb.kinds_of(table[name])):
                shapes = shapely.to_wkb(self._shapes(keys, table[name]), flavor='iso')
                table = table.set_column(table.column_names.index(name), name, [shapes.tolist()])
            yield keys, table

    def batches(
        self,
        columns: Sequence[str] | None = None,
        geometry: bool = True,
        bbox: tuple[float, ...] | None = None,
    ) -> Iterator[Batch]:
        """Read features exactly, some at a time. The first batch is empty, and gives the types.

        Args:
            columns: The attributes that are needed; default all.
            geometry: Whether the geometry is.
            bbox: Features outside it may be left out.
        """
        header = self.header
        for column in set(columns or ()) - set(header.fields):
            raise InputError(
                f'{self} has no field {column!r}. Set class_field to one of: '
                f'{listing(header.fields)}.'
            )
        if bbox and header.extent:  # For most of a layer, a scan is quicker than its index.
            own, whole = shapely.box(*bbox), shapely.box(*header.extent)
            bbox = bbox if whole and (own & whole).area < whole.area / 2 else None
        if self._union:
            batches = self._union.batches(columns, geometry, bbox)
        elif header.driver == geoparquet.DRIVER:
            batches = geoparquet.read_batches(header, columns, geometry)
        else:
            batches = gdal.read_batches(header, columns, geometry, bbox, self.where)
        while True:
            with self.reading(fast=header.indexed and bbox is None):
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    @cached_property
    def extent(self) -> tuple[float, ...]:
        """The bounds of all features; NaN if there are none."""
        if self.header.extent is not None:
            return self.header.extent
        low = high = np.full(2, np.nan)
        for keys, table in self.batches([]):
            bounds = self._bounds(keys, table)
            low = np.fmin.reduce(np.vstack([low, bounds[:, :2]]))
            high = np.fmax.reduce(np.vstack([high, bounds[:, 2:]]))
        return (*low, *high)

    def read(
        self, near: Sequence[GeoSeries] = (), columns: list[str] | None = None
    ) -> GeoDataFrame:
        """Read features for our own use, in the file's order and indexed by their keys.

        Curves become straight segments, and attributes get types that a GeoPackage has.

        Args:
            near: If given, some outlines. Features far from all of them are left out.
            columns: The attributes to read; default all.
        """
        return pd.concat(self._chunks(near, columns)).sort_index()

    def _chunks(
        self, near: Sequence[GeoSeries], columns: list[str] | None
    ) -> Iterator[GeoDataFrame]:
        header = self.header
        region = Region.around(near, self.crs_in_use, header.extent)
        words = (self.select or '').lower()
        tested = [name for name in header.fields if name.lower() in words]
        wanted, parts = None if columns is None else list({*columns, *tested}), []
        for keys, table in self.batches(wanted, bbox=region.bounds if region else None):
            rows = table.add_column(0, '', [keys])
            parts.append(rows.filter(region.may_meet(self._bounds(keys, rows))) if region else rows)
            if sum(map(len, parts)) >= spool.CHUNK_ROWS:
                yield self._frame(pa.concat_tables(parts), region, columns, tested)
                parts = [rows.slice(0, 0)]
        yield self._frame(pa.concat_tables(parts), region, columns, tested)

    def _frame(
        self, table: pa.Table, region: Region | None, columns: list[str] | None, tested: list[str]
    ) -> GeoDataFrame:
        header, crs = self.header, self.crs_in_use
        if self.select:
            table = table.filter(self._selected(table.select(tested), self.select))
        keys, table = table[0].to_numpy(), table.remove_column(0)
        shapes = self._shapes(keys, table[header.geometry])
        if columns is None:
            # Only a key with a name of its own tells the user something.
            skipped = {header.geometry, 'fid'} if header.id == 'fid' else {header.geometry}
            columns = [name for name in table.column_names if name not in skipped]
        names = {name: name for name in columns}
        if 'geometry' in names:
            names['geometry'] = free_name('geometry', columns, '_given')
        cells = {new: pd.arrays.ArrowExtensionArray(flat(table[n])) for n, new in names.items()}
        frame = GeoDataFrame(cells, keys, geometry=GeoSeries(shapes, keys, crs))
        return (frame.iloc[region.meets(shapes)] if region else frame).sort_index()

    def _selected(self, attributes: pa.Table, where: str) -> np.ndarray:
        cells = {name: attributes[name] for name in attributes.column_names}
        for name in cells if self._headers[0].driver == wkt.DRIVER else ():
            with suppress(pa.ArrowInvalid):  # A table has only text, and "10" is less than "9".
                given = pc.if_else(pc.equal(cells[name], ''), None, cells[name])
                cells[name] = given
                cells[name] = given.cast(pa.float64())
        try:
            if not cells:
                raise ValueError('it names no field')
            return gdal.matching(pa.table(cells), where)
        except FILE_ERRORS as error:
            raise InputError(
                f'where={where!r} does not fit {self} ({error}). Write it in SQL, such as '
                f'"building IS NOT NULL", with the fields {listing(self.header.fields, 40)}.'
            ) from error

    def ids(self) -> Callable[[np.ndarray], pd.api.extensions.ExtensionArray]:
        """Return a function from keys to the features' own ids: all whole numbers, or all text."""
        header, own = self.header, []
        with self.reading():
            if geojson.is_collection(header):
                own = [feature.get('id') for feature in geojson.features(header.path)]
            elif header.driver == geoparquet.DRIVER and header.id:
                own = [
                    id_ for _, table in self.batches() for id_ in flat(table[header.id]).to_pylist()
                ]
        own = [key if id_ is None else id_ for key, id_ in enumerate(own)]
        whole = all(type(id_) is int and abs(id_) < 2**63 for id_ in own)
        ids = pd.array(own, 'Int64') if whole else pd.array(list(map(str, own)), 'string')
        return ids.take if len(ids) else partial(pd.array, dtype='Int64')

    def _bounds(self, keys: np.ndarray, table: pa.Table) -> np.ndarray:
        column = table[self.header.geometry]
        bounds = wkb.quick_bounds(column)
        rest = np.isnan(bounds[:, 0])
        bounds[rest] = shapely.bounds(self._shapes(keys[rest], column.filter(rest)))
        return bounds

    def _shapes(self, keys: np.ndarray, column: pa.ChunkedArray) -> np.ndarray:
        with self.reading():
            # A collection may hold curves too.
            curved = any(kind % 1000 >= wkb.COLLECTION for kind in wkb.kinds_of(column))
            if curved and self.header.driver not in ('GeoJSON', geoparquet.DRIVER, UNION):
                return shapely.from_wkb(gdal.linear_geometry(self.header, keys), on_invalid='fix')
            return shapely.from_wkb(column.to_numpy(), on_invalid='fix')

    def outlines(self, near: GeoSeries, columns: list[str] | None) -> GeoDataFrame:
        """Return the features near some shapes as valid 2-D polygons, with lines widened.

        Args:
            near: The shapes. The result is in their CRS.
            columns: The attributes to read, or None for all.
        """
        if near.empty:
            return GeoDataFrame(columns=columns, geometry=[], crs=near.crs)
        frame = self.read([near], columns)
        shapes = shapely.force_2d(frame.geometry.to_numpy())
        self._widen(shapes, frame.crs)
        frame = frame.set_geometry(GeoSeries(shapes, frame.index, crs=frame.crs))
        frame = frame.to_crs(near.crs) if frame.crs and near.crs else frame
        return repaired(beside(frame, near.total_bounds[::2]))

    @cached_property
    def crs_in_use(self) -> CRS | None:
        """The CRS that the file declares, or else the one that the user gave."""
        declared = self.header.crs
        crs = None if declared is None else CRS.from_user_input(declared)
        if crs is not None and crs.name.lower().startswith('undefined'):
            crs = None
        # GeoJSON that declares nothing is read as degrees, even when it is in metres.
        if crs is not None and crs.is_geographic:
            crs = None if (np.abs(self.extent) > (360, 90, 360, 90)).any() else crs
        given = None if self.crs is None else parse_crs(self.crs, 'labels_crs')
        if crs is None and given is None and self.needs_crs:
            raise InputError(
                f'{self} declares no CRS that fits its coordinates ({_extent(self.extent)}). '
                'Set labels_crs to the CRS that they are in, such as EPSG:32633.'
            )
        if crs and given and self.argument == 'labels' and not crs.equals(given, True):
            log.warning(f'{self} declares {crs.name}, so labels_crs is not used for it.')
        return crs or given

    def polygons(
        self,
        near: Sequence[GeoSeries],
        columns: list[str] | None,
        counts: Counter[str] | None = None,
    ) -> Iterator[GeoDataFrame]:
        """Read as :meth:`read` does, a chunk at a time, and keep valid 2-D polygons.

        Args:
            near: If given, some outlines. Features far from all of them are left out.
            columns: The attributes to read; default all.
            counts: What is repaired or skipped is counted in this.
        """
        if counts is not None:
            away = 'away from the imagery' + (' or left out by `where`' if self.select else '')
            counts[away] = self.header.count
            with self.reading():
                counts['not of the type Feature, skipped'] = sum(
                    map(geojson.skipped, self._headers)
                )
        kinds: Counter[str] = Counter()
        for frame in self._chunks(near, columns):
            kinds['all'] += len(frame)
            yield as_polygons(frame, self._widen if self.line_width else None, kinds, counts)
        if counts is not None:
            counts[away] -= kinds['all']
        if self.line_width is None and kinds['lines'] > kinds['areas']:
            raise InputError(f'{self} is mostly lines. Set line_width, in metres, to use them.')
        if kinds['all'] and not kinds['kept']:
            raise InputError(f'{self} holds no polygons. Points cannot be labels.')

    def _widen(self, geometries: np.ndarray, crs: CRS | None) -> None:
        """Turn lines into polygons, in place, if they have a width."""
        kinds = (*LINEAR, shapely.GeometryType.GEOMETRYCOLLECTION)
        thin = np.isin(shapely.get_type_id(geometries), kinds) & ~shapely.is_empty(geometries)
        if self.line_width is None or not thin.any():
            return
        shapes = GeoSeries(geometries[thin], crs=crs)
        metric = shapes.to_crs(shapes.estimate_utm_crs())
        parts = metric.explode()
        lines = parts[np.isin(shapely.get_type_id(parts.to_numpy()), LINEAR)]
        widened = pd.concat([parts.buffer(0), lines.buffer(self.line_width / 2)])
        joined = widened.to_frame('geometry').dissolve(level=0)
        geometries[thin] = joined.to_crs(crs).geometry.to_numpy()

    def no_overlap(self, near: Sequence[GeoSeries]) -> InputError:
        """Make the refusal for a layer that has nothing on the imagery."""
        crs, extent = self.crs_in_use, self.extent
        imagery = boxes_of(near, crs)
        return InputError(
            f'{self} has no polygon on the imagery. In {crs and crs.name}, the layer spans '
            f'{_extent(extent)} and the imagery spans '
            f'{_extent(shapely.total_bounds(imagery) if len(imagery) else None)}. '
            'Check `layer`, `where`, and the CRS of both (labels_crs, images_crs).'
        )


def _extent(bounds: Sequence[float] | None) -> str:
    if bounds is None or not np.isfinite(bounds).all():
        return 'nothing'
    return 'x {0:.8g} to {2:.8g}, y {1:.8g} to {3:.8g}'.format(*bounds)
