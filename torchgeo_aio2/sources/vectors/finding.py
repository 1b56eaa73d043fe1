"""Finding the vector layers that a setting names: in files, folders and zip archives."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import Any

import pyogrio
import shapely
from pyogrio.errors import DataSourceError

from ...errors import InputError, listing
from ...files import find_files, scratch_folder
from ..finding.files import is_raster
from . import gdal, geoparquet, osm, wkt
from .tables import Header

#: The formats that can be written, by suffix.
DRIVERS = {'.gpkg': 'GPKG', '.geojson': 'GeoJSON', '.json': 'GeoJSON', '.fgb': 'FlatGeobuf'}
DRIVERS |= dict.fromkeys(['.parquet', '.geoparquet'], geoparquet.DRIVER)
#: GDAL opens these, but they are parts of another file, or our own review files.
_SKIPPED = re.compile(r'.*\.(dbf|shx|mid|dat|txt)|corrections(-\d+)?\.gpkg|\..*', re.IGNORECASE)


def is_vector(where: object, argument: str = 'labels') -> bool:
    """Say whether a file, folder, glob or list holds vector labels rather than masks.

    Args:
        where: The setting. Masks count, and not a vector file that lies among them.
        argument: Its name, for messages.
    """
    if not where:
        return False
    entries: Any = where if isinstance(where, list | tuple) else [where]
    kinds = {not any(map(is_raster, _files(entry, argument))) for entry in entries}
    if len(kinds) > 1:
        raise InputError(
            f'{argument} takes vector files or masks, but has both: {listing(entries)}.'
        )
    return kinds.pop()


def _files(where: str | Path, argument: str) -> list[Path]:
    return find_files(where, argument, lambda folder: any(folder.glob('*.gdbtable')))


def find_layers(
    entries: Sequence[str], argument: str, name: str | None, lines: bool, bbox: tuple | None
) -> list[Header]:
    """Describe the layers that are read as one.

    Args:
        entries: Files, folders or globs.
        argument: The setting that named them, for messages.
        name: The layer to take from a file that has several.
        lines: Whether lines are labels too.
        bbox: The part of an OpenStreetMap file that is wanted, in degrees.
    """
    headers = []
    for entry in entries:
        files = _files(entry, argument)
        paths = [path for file in files for path in (_inside_zip(file) or [str(file)])]
        alone = len(paths) == 1 and not any(Path(entry).expanduser() in f.parents for f in files)
        if not alone:
            paths = [path for path in paths if not _SKIPPED.fullmatch(Path(path).name)]
        found = list(_headers(paths, argument, name, lines, bbox, alone))
        if not found:
            raise InputError(f'{argument}: {entry} holds no raster or vector file that GDAL reads.')
        if len(found) > 1:
            found = _of_one_kind(found, name, lines, f'{argument}: {entry}')
        headers += found
    return list({(header.path, header.name): header for header in headers}.values())


def _headers(
    paths: list[str], argument: str, name: str | None, lines: bool, bbox: tuple | None, alone: bool
) -> Iterator[Header]:
    for path in paths:
        suffix = Path(path).suffix.lower()
        try:
            if DRIVERS.get(suffix) == geoparquet.DRIVER:
                yield geoparquet.read_header(path)
            elif wkt.is_table(path):
                with suppress(*[] if alone else [wkt.NoGeometry]):
                    yield wkt.read_header(path)
            elif osm.is_osm(path):
                yield osm.read_header(path, name or ('lines' if lines else 'multipolygons'), bbox)
            elif suffix == '.geojson':  # It has one layer, and each opening parses all of it.
                yield gdal.read_header(path, None)
            elif layer := _choose_layer(path, argument, name, lines, alone):
                yield gdal.read_header(path, layer)
        except DataSourceError as error:
            must_be_vector = alone or (suffix in {*DRIVERS, '.shp'} and suffix != '.json')
            if must_be_vector or 'not recognized as' not in str(error):
                raise


def _choose_layer(path: str, argument: str, name: str | None, lines: bool, alone: bool) -> str:
    """Return the layer to read; nothing for a table that lies among other files."""
    kinds = {own: kind for own, kind in pyogrio.list_layers(gdal.plain_path(path)) if kind}
    usable = [own for own, kind in kinds.items() if _is_usable(kind, lines)] or list(kinds)
    if name in kinds or (name is None and len(usable) == 1):
        return name or usable[0]
    # `layer` is about the training labels' file.
    if len(kinds) <= 1 and (not alone or (kinds and argument != 'labels')):
        return ''.join(kinds)
    way_out = 'Set `layer` to one' if 'labels' in argument else 'Save one by itself'
    raise InputError(f'{argument}: {path} has the layers [{listing(usable)}]. {way_out}.')


def _is_usable(geometry_type: str, lines: bool) -> bool:
    return 'Point' not in geometry_type and (lines or 'Line' not in geometry_type)


def _of_one_kind(headers: list[Header], name: str | None, lines: bool, where: str) -> list[Header]:
    """Keep the files that are parts of one layer, and refuse a folder of different layers."""
    headers = [own for own in headers if _is_usable(own.geometry_type, lines)] or headers
    if name is not None:
        if named := [own for own in headers if own.name == name]:
            return named
        raise InputError(
            f'{where} has the layers [{listing(h.name for h in headers)}], not {name}.'
        )
    kinds = {re.sub(r'\d+', '', own.name): own for own in headers if own.extent and own.count}
    for a, b in combinations(list(kinds.values())[:50], 2):
        one, other = shapely.box(*a.extent or ()), shapely.box(*b.extent or ())
        if a.fields != b.fields and (one & other).area > min(one.area, other.area) / 2:
            raise InputError(
                f'{where} has the layers [{listing(h.name for h in kinds.values())}], which cover '
                'the same ground with other fields. Set `layer` to one, or list the files to read.'
            )
    return headers


def _inside_zip(path: Path) -> list[str]:
    """List an archive's files, for GDAL seeks them only at its top, and by the archive's name."""
    if path.suffix.lower() != '.zip':
        return []
    with zipfile.ZipFile(path) as archive:
        members = [PurePosixPath(name) for name in archive.namelist() if name[-1] != '/']
        databases = {member.parent for member in members if member.suffix == '.gdbtable'}
        files = [member for member in members if member.parent not in databases]
        named = [own for own in databases if own.suffix == '.gdb']
        paths = [f'/vsizip/{path.as_posix()}/{name}' for name in sorted([*named, *files])]
        for database in sorted(databases - set(named)):  # GDAL knows one by its folder's suffix.
            (copy := Path(scratch_folder(), f'{path.stem}.gdb')).mkdir()
            for member in (own for own in members if own.parent == database):
                (copy / member.name).write_bytes(archive.read(str(member)))
            paths.append(str(copy))
    return paths
