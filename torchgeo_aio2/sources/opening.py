"""Opening and reading rasters through GDAL, so that a failed read is never taken for nodata."""

import atexit
import multiprocessing
import os
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache
from pathlib import Path

import rasterio
import rasterio.cache
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from ..errors import InputError
from .remote import Location, is_remote, network_options, public_name

#: These formats open all of their files at once, so reading them needs no settings.
PLAIN = ('GTiff', 'PNG', 'JPEG')
#: The seconds before each further attempt at a remote read; GDAL also repeats single requests.
PAUSES = (0.1, 0.2, 0.5, 1, 2)
#: How often each remote raster has had to be opened anew.
_renewals: Counter[Location] = Counter()


@contextmanager
def small_block_cache() -> Iterator[None]:
    """Limit GDAL's cache meanwhile: each worker would fill its default, 5% of the memory."""
    before = get_gdal_config('GDAL_CACHEMAX')
    set_gdal_config('GDAL_CACHEMAX', before if 'GDAL_CACHEMAX' in os.environ else 256 << 20)
    try:
        yield
    finally:
        set_gdal_config('GDAL_CACHEMAX', before)


@contextmanager
def with_sidecars() -> Iterator[None]:
    """Let GDAL see sidecar files, which `torchgeo` hides; silence NotGeoreferencedWarning."""
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN='TRUE'), warnings.catch_warnings():
        warnings.simplefilter('ignore', NotGeoreferencedWarning)
        yield


def _settings(location: Location) -> rasterio.Env:
    # Each sidecar that is sought on a server costs a request.
    options = {'GDAL_DISABLE_READDIR_ON_OPEN': 'EMPTY_DIR' if is_remote(location) else 'TRUE'}
    if multiprocessing.parent_process():  # A fork has GDAL's thread pool, but not its threads.
        options['GDAL_NUM_THREADS'] = '1'
    plain = isinstance(location, Path) and location.suffix.lower() in ('.tif', '.png', '.jpg')
    return rasterio.Env(**options, **{} if plain else network_options())


def _opened(location: Location, **options: str) -> rasterio.DatasetReader:
    with warnings.catch_warnings(action='ignore', category=NotGeoreferencedWarning):
        raster = rasterio.DatasetReader(location, **options)
        # A GIS ignores the EXIF orientation of a JPEG with a world file, and a viewer does not.
        is_photo = raster.driver == 'JPEG' and raster.transform.is_identity
        if is_photo and raster.get_tag_item('EXIF_Orientation') not in (None, '1'):
            raster = rasterio.DatasetReader(location, APPLY_ORIENTATION='YES')
    return raster


@contextmanager
def open_once(path: Path) -> Iterator[rasterio.DatasetReader]:
    """Open a local raster that will not be read again soon; call it :func:`with_sidecars`."""
    try:
        raster = _opened(path)
        try:
            yield raster
        finally:
            raster.close()
    except (OSError, RasterioError) as error:
        raise unreadable(path, error) from error


@lru_cache(maxsize=128)
def _handle(location: Location, *_: object) -> rasterio.DatasetReader:
    # Headers have been read by now, and a TIFF opens several times as fast without its CRS.
    is_tiff = isinstance(location, Path) and location.suffix.lower() in ('.tif', '.tiff')
    with _settings(location):
        raster = _opened(location, **{'GEOREF_SOURCES': 'NONE'} if is_tiff else {})
        raster.mask_flag_enums  # noqa: B018 - GDAL seeks a .msk file when first asked.
    return raster


atexit.register(_handle.cache_clear)  # Closing later, in Python's shutdown, prints errors.


@cache
def _own_connections(process: int) -> None:
    """Drop the connections that a worker has inherited, on which answers would get mixed up."""
    rasterio.cache.invalidate_all()


def version_of(location: Location) -> object:
    """Return something that changes whenever a raster has to be opened anew."""
    if isinstance(location, str):
        return _renewals[location]
    status = location.stat()
    return status.st_mtime_ns, status.st_size


def read_raster[T](location: Location, read: Callable[[rasterio.DatasetReader], T]) -> T:
    """Call a function on an open raster, which may lack its georeference.

    Args:
        location: The raster; a remote one gets several attempts. Each thread keeps its handle
            until the file changes.
        read: What to do with it.
    """
    local, remote = isinstance(location, Path), is_remote(location)
    for pause in (*PAUSES * remote, None):
        try:
            if not local:
                _own_connections(os.getpid())
            raster = _handle(location, os.getpid(), threading.get_ident(), version_of(location))
            with nullcontext() if local and raster.driver in PLAIN else _settings(location):
                return read(raster)
        except (OSError, RasterioError) as error:
            if pause is None:
                # The cause of a remote error would show its credentials.
                raise unreadable(location, error) from (None if remote else error)
        time.sleep(pause)
        if str(location).startswith('/vsi'):  # GDAL remembers a file that was not found.
            rasterio.cache.invalidate(location)
            _renewals[location] += 1
    raise AssertionError('The last attempt returns or raises.')


def unreadable(location: Location, error: BaseException) -> InputError:
    """Build the error to raise for a raster that GDAL cannot read.

    Args:
        location: The raster to name in the message.
        error: What rasterio raised; the message quotes GDAL's first reason.
    """
    while error.__cause__:
        error = error.__cause__
    name, way_out = public_name(location), 'Replace it, or leave it out.'
    if is_remote(location):
        name = name.partition('<ServerUrl>')[2].partition('<')[0] or name
        way_out = 'Check its address and any credentials, or try again later.'
    return InputError(f'{name} cannot be read ({str(error).strip()}). {way_out}')
