"""STAC items and item collections, as the files of scenes."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from rasterio.drivers import raster_driver_extensions

from ...errors import InputError, listing
from ...files import existing
from ..headers import RasterHeader, read_header
from ..opening import with_sidecars
from ..remote import gdal_name, get, is_local
from .stacks import Stack

log = logging.getLogger(__name__)

#: A search with more items than this wants narrowing.
MAX_ITEMS = 10_000
#: Assets of imagery that are about its quality, or small copies.
_AUXILIARY = {'thumbnail', 'overview', 'metadata', 'cloud', 'data-mask', 'saturation', 'snow-ice'}


def is_stac(entry: str) -> bool:
    """Say whether an entry of `images` is JSON; a STAC API's addresses have no suffix."""
    suffix = Path(entry if is_local(entry) else urlsplit(entry).path).suffix[1:].lower()
    if not entry.startswith(('http://', 'https://')):
        return is_local(entry) and suffix in ('json', 'geojson')
    if suffix in raster_driver_extensions():
        return False
    with get(entry) as response:
        return 'json' in suffix + response.headers.get('Content-Type', '')


def stac_stacks(entry: str, argument: str, bands: Sequence[int | str] | None) -> list[Stack]:
    """Describe the imagery of each item.

    Args:
        entry: The path or URL of an item or an item collection, such as a search's result.
        argument: The setting that named it, for messages.
        bands: The setting; it may name assets.
    """
    try:
        items = list(_items(entry if not is_local(entry) else str(existing(entry, argument))))
        chosen = [(base, _choose(item['assets'], bands)) for base, item in items]
    except (KeyError, TypeError, AttributeError, ValueError, requests.RequestException) as error:
        raise InputError(
            f'{argument}: {entry} is no STAC item or item collection with imagery ({error!r}).'
        ) from None
    if not chosen:
        raise InputError(f'{argument}: {entry} lists no item.')
    log.info(f'{argument}: of each STAC item, the assets [{listing(chosen[0][1])}] are used.')
    with with_sidecars():
        return [tuple(_header(base, *pair) for pair in own.items()) for base, own in chosen]


def _items(address: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each item of each page, with the address that its links are relative to."""
    count = 0
    while address:
        if is_local(address):
            page = json.loads(Path(address).read_bytes())
        else:
            (response := get(address)).raise_for_status()
            page = response.json()
        items = page['features'] if page['type'] == 'FeatureCollection' else [page]
        yield from ((address, item) for item in items)
        if (count := count + len(items)) > MAX_ITEMS:
            raise ValueError(f'over the limit of {MAX_ITEMS:,} items; narrow the search')
        links = [link for link in page.get('links', ()) if link['rel'] == 'next' and items]
        if links and links[0].get('method', 'GET') != 'GET':
            raise ValueError('it is one page of a search; save all of its items in one file')
        address = urljoin(address, links[0]['href']) if links and items != [page] else None


def _choose(assets: dict[str, dict], bands: Sequence[int | str] | None) -> dict[str, dict]:
    """Take the assets that `bands` names, else the one for viewing, else all that hold data."""
    if bands and all(band in assets for band in bands):
        return {str(band): assets[str(band)] for band in bands}
    images = {
        key: asset
        for key, asset in assets.items()
        if asset.get('type', 'image/').startswith('image/')
        and not {key, *asset.get('roles', ())} & _AUXILIARY
    }
    visual = [key for key, asset in images.items() if 'visual' in (key, *asset.get('roles', ()))]
    data = [key for key, asset in images.items() if 'data' in asset.get('roles', ['data'])]
    if not visual and not data:
        raise ValueError(f'none of the assets [{listing(assets)}] is an image')
    return {key: images[key] for key in visual[:1] or data}


def _header(base: str, key: str, asset: dict[str, Any]) -> RasterHeader:
    """Read an asset's file, and add the names, scale and offset that only its item declares."""
    href = asset['href']
    if is_local(base) and is_local(href):
        header = read_header(existing(Path(base).parent / href, f'the asset {key} of {base}'))
    else:
        header = read_header(gdal_name(urljoin(base, href)))
    declared = asset.get('raster:bands') or asset.get('bands') or []
    bands = list(header.bands)
    for n, own in enumerate(declared[: len(bands)]):
        own = {name.removeprefix('raster:'): value for name, value in own.items()}
        if (bands[n].scale, bands[n].offset) == (1, 0):
            bands[n] = bands[n]._replace(scale=own.get('scale', 1), offset=own.get('offset', 0))
    if len(bands) == 1:
        bands[0] = bands[0]._replace(description=key)
    return header._replace(bands=tuple(bands))
