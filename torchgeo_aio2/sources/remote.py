"""Rasters that are not on a local disk: their names, and the patience that they need."""

import logging
import os
import re
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry

from ..errors import InputError, redacted

#: A local file, or any other name that GDAL opens, such as ``/vsicurl/https://…``.
Location = Path | str

_BUCKETS = {'s3': '/vsis3/', 'gs': '/vsigs/', 'az': '/vsiaz/'}
_REMOTE = re.compile(r'://|/vsi(curl|s3|gs|az|adls|oss|swift|(web)?hdfs)')
#: A request is repeated this often, and given up after this many seconds with no data.
RETRIES, PATIENCE = 3, 10


def is_local(entry: object) -> bool:
    """Say whether a setting's entry is a path, and not a URL or one of GDAL's virtual paths."""
    return '://' not in str(entry) and not str(entry).startswith('/vsi')


def is_remote(location: Location) -> bool:
    """Say whether reading goes over a network."""
    return isinstance(location, str) and bool(_REMOTE.search(location))


def gdal_name(url: str) -> str:
    """Return GDAL's name for a URL; a virtual path stays as it is."""
    scheme, _, rest = url.partition('://')
    if scheme in ('http', 'https', 'ftp'):
        return f'/vsicurl/{url}'
    return _BUCKETS[scheme] + rest if scheme in _BUCKETS else url


def public_name(location: Location) -> str:
    """Return the name under which a raster is shown and recorded, without any credentials."""
    if isinstance(location, Path):
        return str(location)
    return redacted(location.removeprefix('/vsicurl/'))


def network_options() -> dict[str, str]:
    """Return GDAL's settings for remote reads; the user's environment overrules ours."""
    ours = {
        'GDAL_HTTP_MAX_RETRY': RETRIES,
        'GDAL_HTTP_RETRY_DELAY': 0.3,
        'GDAL_HTTP_CONNECTTIMEOUT': PATIENCE,
        'GDAL_HTTP_LOW_SPEED_TIME': PATIENCE,
        'GDAL_HTTP_LOW_SPEED_LIMIT': 1,
    }
    options = {name: os.environ.get(name, str(value)) for name, value in ours.items()}
    # The `torchgeo` command turns signing off, which would lock users out of their own buckets.
    signs = bool(os.environ.keys() & {'AWS_ACCESS_KEY_ID', 'AWS_PROFILE'})
    return options | {'AWS_NO_SIGN_REQUEST': 'NO' if signs else 'YES'}


def get(url: str) -> requests.Response:
    """Request a URL, again if the server is busy or stalls; the body is read on demand."""
    retry = Retry(RETRIES + 2, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503, 504))
    session = requests.Session()
    for scheme in ('http://', 'https://'):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    try:
        return session.get(url, timeout=PATIENCE, stream=True)
    except requests.RequestException as error:
        raise InputError(f'{url} cannot be read ({error}). Try again later.') from None


def _without_credentials(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage()), None
    return True


# These libraries log whole URLs when a request fails.
for _name in ('rasterio._env', 'rasterio._err', 'rasterio._base', 'urllib3.connectionpool'):
    logging.getLogger(_name).addFilter(_without_credentials)
