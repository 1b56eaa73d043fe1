"""Reading a user's vector layer, and repairing it into valid polygons."""

import logging
import warnings
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import geopandas
import numpy as np
import pandas as pd
import pyogrio
import shapely
from geopandas import GeoDataFrame, GeoSeries
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS
from pyproj.exceptions import CRSError

from ..errors import InputError, listing
from ..files import existing
from .geometry import LINEAR, POLYGONAL, polygonal

log = logging.getLogger(__name__)
PARQUET = ('.parquet', '.geoparquet')
DRIVERS = {'.gpkg': 'GPKG', '.geojson': 'GeoJSON', '.json': 'GeoJSON', '.fgb': 'FlatGeobuf'}
VECTOR_SUFFIXES = (*DRIVERS, *PARQUET, '.shp', '.zip', '.gdb', '.kml', '.gml', '.geojsonl')


def is_vector(path: object) -> bool:
    """Say whether a path names a vector file rather than rasters."""
    return isinstance(path, str | Path) and Path(path).suffix.lower() in VECTOR_SUFFIXES


def parse_crs(text: str | int, argument: str) -> CRS:
    """Read a CRS that a user typed."""
    try:
        return CRS.from_user_input(text)
    except CRSError as error:
        raise InputError(f'{argument}={text!r} is no CRS. Write it as EPSG:32633.') from error


@dataclass(frozen=True)
class Layer:
    """One layer of a vector file, and how to understand it.

    Attributes:
        path: The file.
        argument: The setting that named the file, for messages.
        name: The layer, if the file has several.
        crs: The CRS of a file that declares none.
        line_width: The width of lines in metres; without it they are not labels.
        needs_crs: Whether to refuse a layer whose CRS is unknown.
    """

    path: str
    argument: str = 'labels'
    name: str | None = None
    crs: str | None = None
    line_width: float | None = None
    needs_crs: bool = True

    def __str__(self) -> str:
        return f'{self.argument}: {self.path}'

    def read(
        self, near: Sequence[GeoSeries] = (), columns: list[str] | None = None
    ) -> GeoDataFrame:
        """Read features as they are, in the file's order.

        Args:
            near: If given, the footprints of imagery. Features far from all of them are left
                unread, and ``attrs`` gives their number and the whole layer's extent.
            columns: The attributes to read; default all.
        """
        path = existing(self.path, self.argument)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings('ignore', 'Measured|Non closed ring|Several features')
                if path.suffix.lower() in PARQUET:
                    return self._read_parquet(path, near, columns)
                return self._read_gdal(_inside_zip(path), near, columns)
        except InputError:
            raise
        except (DataSourceError, DataLayerError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f'{self} cannot be read ({error}). Save it again from a GIS; text must be UTF-8.'
            ) from error

    def _read_gdal(
        self, path: str, near: Sequence[GeoSeries], columns: list[str] | None
    ) -> GeoDataFrame:
        name = self._choose_layer(path)
        info = pyogrio.read_info(path, name, force_feature_count=True, force_total_bounds=True)
        self._check_fields(columns, list(info['fields']))
        crs = self._resolve_crs(info['crs'], info['total_bounds'])
        region = _region(near, crs, info['total_bounds'])
        frame = pyogrio.read_dataframe(
            path, name, columns=columns, mask=region, fid_as_index=True, on_invalid='fix'
        )
        frame = frame.sort_index().set_crs(crs, allow_override=True)
        if columns is None and info['fid_column'] not in ('', 'fid', *frame.columns):
            frame.insert(0, info['fid_column'], frame.index)  # A key with a name of its own.
            frame.index.name = None
        for field, dtype in zip(info['fields'], info['dtypes'], strict=True):
            if field not in frame:
                continue
            if dtype == 'datetime64[D]':
                frame[field] = frame[field].dt.date
            elif dtype.startswith(('int', 'bool')) and frame[field].dtype.kind == 'f':  # Has nulls.
                frame[field] = frame[field].astype('boolean' if dtype == 'bool' else dtype.title())
        frame.attrs = {
            'layer': name,
            'extent': info['total_bounds'],
            'unread': info['features'] - len(frame),
        }
        return frame

    def _read_parquet(
        self, path: Path, near: Sequence[GeoSeries], columns: list[str] | None
    ) -> GeoDataFrame:
        import pyarrow.parquet

        schema = pyarrow.parquet.read_schema(path)
        self._check_fields(columns, schema.names)
        whole = geopandas.read_parquet(path)
        extent = whole.total_bounds if len(whole) else None
        crs = self._resolve_crs(whole.crs, extent)
        frame = whole if columns is None else whole[[*columns, whole.geometry.name]]
        if frame.geometry.name != 'geometry':
            frame = frame.rename_geometry('geometry')
        frame = frame.set_crs(crs, allow_override=True).reset_index(drop=True)
        if (region := _region(near, crs, extent)) is not None:
            frame = frame.iloc[np.sort(frame.sindex.query(region))]
        frame.attrs = {'layer': path.stem, 'extent': extent, 'unread': len(whole) - len(frame)}
        return frame

    def _choose_layer(self, path: str) -> str:
        kinds = {name: kind for name, kind in pyogrio.list_layers(path) if kind}
        unusable = ('Point', 'Line') if self.line_width is None else ('Point',)
        usable = [name for name, kind in kinds.items() if not any(u in kind for u in unusable)]
        usable = usable or list(kinds)
        if self.name in kinds or (self.name is None and len(usable) == 1):
            return self.name or usable[0]
        if len(kinds) == 1 and self.argument != 'labels':
            return usable[0]  # `layer` is about the training labels' file.
        way_out = 'Set `layer` to one' if 'labels' in self.argument else 'Save one by itself'
        raise InputError(f'{self} has the layers [{listing(usable)}]. {way_out}.')

    def _check_fields(self, columns: list[str] | None, fields: list[str]) -> None:
        for column in set(columns or ()) - set(fields):
            raise InputError(
                f'{self} has no field {column!r}. Set class_field to one of: {listing(fields)}.'
            )

    def _resolve_crs(
        self, declared: str | CRS | None, extent: Sequence[float] | None
    ) -> CRS | None:
        crs = None if declared is None else CRS.from_user_input(declared)
        if crs is not None and crs.name.lower().startswith('undefined'):
            crs = None
        # GeoJSON that declares nothing is read as degrees, even when it is in metres.
        if crs is not None and crs.is_geographic and extent is not None:
            crs = None if (np.abs(extent) > (360, 90, 360, 90)).any() else crs
        given = None if self.crs is None else parse_crs(self.crs, 'labels_crs')
        if crs is None and given is None and self.needs_crs:
            raise InputError(
                f'{self} declares no CRS that fits its coordinates ({_extent(extent)}). '
                'Set labels_crs to the CRS that they are in, such as EPSG:32633.'
            )
        if crs and given and self.argument == 'labels' and not crs.equals(given, True):
            log.warning(f'{self} declares {crs.name}, so labels_crs is not used for it.')
        return crs or given

    def polygons(
        self, near: Sequence[GeoSeries] = (), columns: list[str] | None = None
    ) -> GeoDataFrame:
        """Read as :meth:`read` does, and keep valid 2-D polygons; ``attrs`` counts the repairs."""
        frame = self.read(near, columns)
        attrs, shapes = frame.attrs, frame.geometry.to_numpy().copy()
        counts: Counter[str] = Counter({'away from the imagery': attrs['unread']})
        raised = shapely.has_z(shapes)
        counts['flattened to 2-D'] = raised.sum()
        shapes[raised] = shapely.force_2d(shapes[raised])
        empty = shapely.is_missing(shapes) | shapely.is_empty(shapes)
        counts['null or empty, skipped'] = empty.sum()

        kind = shapely.get_type_id(shapes)
        lines, areas = np.isin(kind, LINEAR) & ~empty, np.isin(kind, POLYGONAL) & ~empty
        mixed = (kind == shapely.GeometryType.GEOMETRYCOLLECTION) & ~empty
        if self.line_width is not None and (lines | mixed).any():
            shapes[lines | mixed] = self._widen(GeoSeries(shapes[lines | mixed], crs=frame.crs))
            counts['lines widened'] = lines.sum()
        elif lines.sum() > (areas | mixed).sum():
            raise InputError(f'{self} is mostly lines. Set line_width, in metres, to use them.')
        counts['collections reduced to polygons'] = mixed.sum()
        counts['invalid, repaired'] = (~shapely.is_valid(shapes[areas])).sum()
        shapes = polygonal(shapes)
        keep = ~shapely.is_empty(shapes)
        counts['points, lines or slivers, skipped'] = (~keep & ~empty).sum()
        if len(frame) and not keep.any():
            raise InputError(f'{self} holds no polygons. Points cannot be labels.')

        frame = frame.set_geometry(GeoSeries(shapes, frame.index, crs=frame.crs))[keep]
        repeated = _duplicates(frame)
        counts['duplicates, skipped'] = repeated.sum()
        frame = frame[~repeated]
        frame.attrs = attrs | {'repairs': {what: int(n) for what, n in counts.items() if n}}
        return frame

    def _widen(self, shapes: GeoSeries) -> np.ndarray:
        assert self.line_width is not None
        metric = shapes.to_crs(shapes.estimate_utm_crs())
        parts = metric.explode()
        lines = parts[np.isin(shapely.get_type_id(parts.to_numpy()), LINEAR)]
        widened = pd.concat([parts.buffer(0), lines.buffer(self.line_width / 2)])
        return widened.to_frame('geometry').dissolve(level=0).to_crs(shapes.crs).geometry.to_numpy()

    def no_overlap(
        self, crs: CRS | None, extent: Sequence[float] | None, near: Sequence[GeoSeries]
    ) -> InputError:
        """Make the refusal for a layer that has nothing on the imagery."""
        imagery = _boxes(near, crs)
        return InputError(
            f'{self} has no polygon on the imagery. In {crs and crs.name}, the layer spans '
            f'{_extent(extent)} and the imagery spans '
            f'{_extent(shapely.total_bounds(imagery) if len(imagery) else None)}. '
            'Check `layer`, and the CRS of both (labels_crs, images_crs).'
        )


def _inside_zip(path: Path) -> str:
    """Point GDAL at the folder of a zipped Shapefile, which it seeks only at the top."""
    if path.suffix.lower() != '.zip':
        return str(path)
    with zipfile.ZipFile(path) as archive:
        members = [PurePosixPath(name) for name in archive.namelist()]
    shapefiles = [m for m in members if m.suffix.lower() == '.shp' and m.name[0] != '.']
    inner = shapefiles[0].parent if shapefiles else '.'
    return f'/vsizip/{path.as_posix()}/{inner}'.removesuffix('/.')


def _boxes(near: Sequence[GeoSeries], crs: CRS | None) -> np.ndarray:
    local = [part.to_crs(crs) if part.crs and crs else part for part in near]
    bounds = np.concatenate([part.bounds.to_numpy() for part in local])
    return shapely.box(*bounds[np.isfinite(bounds).all(1)].T)


def _region(
    near: Sequence[GeoSeries], crs: CRS | None, extent: Sequence[float] | None
) -> shapely.Geometry | None:
    """Return the area to read, or None for all of it."""
    if not near or extent is None or not np.isfinite(extent).all():
        return None
    boxes = _boxes(near, crs)
    # The margin takes in lines that reach the imagery only once they are widened.
    grown = shapely.buffer(boxes, 0.05 * np.sqrt(shapely.area(boxes)), join_style='mitre')
    region = shapely.union_all(grown)
    return None if region.is_empty or region.covers(shapely.box(*extent)) else region


def _extent(bounds: Sequence[float] | None) -> str:
    if bounds is None or not np.isfinite(bounds).all():
        return 'nothing'
    return 'x {0:.8g} to {2:.8g}, y {1:.8g} to {3:.8g}'.format(*bounds)


def _duplicates(frame: GeoDataFrame) -> np.ndarray:
    """Mark the features that a later one repeats exactly."""
    suspects = frame.bounds.duplicated(keep=False).to_numpy()
    repeated = np.zeros(len(frame), bool)
    if suspects.any():
        repeated[suspects] = frame[suspects].to_wkb(hex=True).astype(str).duplicated(keep='last')
    return repeated
