"""Finding the rasters among a user's files. GDAL decides what is one."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import rasterio
from rasterio.drivers import raster_driver_extensions

from ...errors import InputError
from ...files import find_files
from ..headers import RasterHeader, read_header
from ..opening import with_sidecars

#: GDAL opens some of these sidecars, tables and documents, but none of them is a scene.
SKIPPED = re.compile(
    r'.*\.(ovr|msk|aux|rrd|hdr|xml|prj|wld|json|csv|txt|md|rst|pdf|html|km[lz])'
    r'|.*\.(tf|jg|pg|gf|bp|bl)w'  # World files; .ecw and .raw are rasters.
    r'|corrections.*\.imagery(-\d+)?\.vrt|MSK_.*',
    re.IGNORECASE,
)
#: Files of many kinds end so, so one that GDAL does not know is no damaged raster.
AMBIGUOUS = {'dat', 'map', 'lbl', 'cal', 'gpkg', 'mbtiles', 'xyz', 'asc'}
#: Rasters that only some builds of GDAL read.
PROPRIETARY = {'ecw', 'sid'}


def find_rasters(where: str | Path, argument: str, ours_too: bool = True) -> list[RasterHeader]:
    """Describe the rasters that a setting names, sorted by path; raise if there are none.

    Args:
        where: A file, a folder to search recursively, or a glob. From the last two, sidecars, other
            kinds of file, and this package's outputs are left out; a damaged raster is refused.
        argument: The setting that named it, for messages.
        ours_too: Whether this package's outputs count where there is nothing else.
    """
    with with_sidecars():
        if (path := Path(os.path.abspath(Path(where).expanduser()))).is_file():
            return [_with_bands(read_header(path))]
        reasons: list[InputError] = []
        paths = find_files(where, argument, _is_dataset)
        # Most of the time to open a GeoTIFF goes into checking its CRS against the EPSG's
        # database, which is needed only once for all files with the same keys.
        with rasterio.Env(GTIFF_SRS_SOURCE='GEOKEYS'):
            headers = list(_rasters(paths, reasons))
        headers = _with_checked_crs(headers)
    theirs = [header for header in headers if not header.is_ours] or headers * ours_too
    if not theirs:
        reason = f' For one: {reasons[0]}' if reasons else ''
        raise InputError(f'{argument}: {where} holds no raster that GDAL reads.{reason}')
    return [_with_bands(header) for header in without_sources(theirs)]


def is_raster(path: Path) -> bool:
    """Say whether a file is a raster, though perhaps a damaged one."""
    try:
        with with_sidecars():
            return any(True for _ in _rasters([path], []))
    except InputError as error:  # A VRT may describe vectors too.
        return path.suffix.lower() != '.vrt' or 'not recognized as' not in str(error)


def _is_dataset(folder: Path) -> bool:
    """Say whether a folder is one raster, as a Zarr store is."""
    with suppress(InputError):
        return bool(read_header(folder))
    return False


def _rasters(paths: list[Path], reasons: list[InputError]) -> Iterator[RasterHeader]:
    suffixes = (raster_driver_extensions().keys() | PROPRIETARY) - AMBIGUOUS
    for path in (path for path in paths if not SKIPPED.fullmatch(path.name)):
        try:
            yield read_header(path)
        except InputError as error:
            if 'not recognized as' not in str(error) or path.suffix[1:].lower() in suffixes:
                raise
            reasons.append(error)


def _with_checked_crs(headers: list[RasterHeader]) -> list[RasterHeader]:
    keys = [header.place.crs and header.place.crs.srs for header in headers]
    examples = dict(zip(keys, headers, strict=True))
    checked: dict = {
        key: read_header(own.location).place.crs for key, own in examples.items() if key
    }
    return [
        header._replace(place=replace(header.place, crs=checked.get(key)))
        for header, key in zip(headers, keys, strict=True)
    ]


def without_sources(headers: list[RasterHeader]) -> list[RasterHeader]:
    """Skip the files behind another, such as a VRT, which would count twice."""
    sources = {
        path
        for header in headers
        for name in header.sources
        if (path := Path(name).resolve()) != header.path.resolve()
    }
    return [header for header in headers if not sources or header.path.resolve() not in sources]


def _with_bands(header: RasterHeader) -> RasterHeader:
    if not header.bands:
        names = ' '.join(f"'{name}'" for name in header.subdatasets[:12])
        raise InputError(
            f'{header.name} holds variables (subdatasets), and does not say which are bands. '
            f'Stack those that you want: gdalbuildvrt -separate scene.vrt {names}'
        )
    return header
