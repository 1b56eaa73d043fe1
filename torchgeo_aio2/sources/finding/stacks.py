"""Recognising the files that are the bands of one scene."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import InputError, listing
from ..bands import band_in_file
from ..headers import RasterHeader, footprint

log = logging.getLogger(__name__)

#: The files of one scene.
Stack = tuple[RasterHeader, ...]
#: As in Sentinel-2's ``R10m/…_B02_10m.jp2``.
_RESOLUTION = re.compile(r'(?<![a-z0-9])r?\d+m(?![a-z0-9])')


def stack_bands(headers: Sequence[RasterHeader], argument: str) -> list[Stack]:
    """Group the files that show one place, and whose names differ only in a band.

    Args:
        headers: Files that the user has not grouped.
        argument: The setting that named them, for messages.
    """
    if all(len(header.bands) > 1 for header in headers):
        return [(header,) for header in headers]
    groups: dict[object, dict[str, RasterHeader]] = {}
    for header in sorted(headers, key=lambda header: -header.place.shape[0]):
        band, rest = band_in_file(header.path.stem) or ('', None)
        key = header if rest is None else (_product(header), _RESOLUTION.sub('', rest))
        groups.setdefault(key, {}).setdefault(band, header)  # A band's finest copy.

    stacks = []
    for group in groups.values():
        files = sorted(group.values(), key=_band_rank)
        if len(files) > 1 and all(_same_place(file, files[0]) for file in files):
            stacks.append(tuple(files))
    used = {header.location for stack in stacks for header in stack}
    products: dict[Path, list[RasterHeader]] = {}
    for stack in stacks:
        products.setdefault(_product(stack[0]), []).append(stack[0])
    # Quality masks, previews and coarser copies come with the bands.
    others = [header for header in headers if header.location not in used]
    spare = [h for h in others if any(_same_place(h, o) for o in products.get(_product(h), ()))]
    if stacks:
        left = f' Not used: {listing((h.path.name for h in spare), 8)}.' if spare else ''
        names = listing(header.path.name for header in stacks[0])
        log.info(f'{argument}: files such as {names} are the bands of one scene.{left}')
    used |= {header.location for header in spare}
    stacks += [(header,) for header in others if header.location not in used]
    order = {header.location: n for n, header in enumerate(headers)}
    return sorted(stacks, key=lambda stack: order[stack[0].location])


def refuse_unnamed_bands(headers: Sequence[RasterHeader], argument: str) -> None:
    """Refuse one-band files of one place that may as well be bands as dates.

    Args:
        headers: The files of one folder or glob that are in no stack.
        argument: The setting that named them, for messages.
    """
    first: dict[tuple, RasterHeader] = {}
    for header in (own for own in headers if len(own.bands) == 1 and own.place.transform):
        other = first.setdefault((header.path.parent, header.place.transform), header)
        if len({re.sub(r'\d+', '', own.path.stem) for own in (header, other)}) > 1:
            a, b = other.name, header.name
            raise InputError(
                f'{argument}: {a} and {b} have one band each, and show the same place. If they are '
                f'bands of one scene, give [[{a}, {b}]]; if they are scenes, [{a}, {b}].'
            )


def _product(header: RasterHeader) -> Path:
    folder = header.path.parent
    return folder.parent if _RESOLUTION.fullmatch(folder.name.casefold()) else folder


def _band_rank(header: RasterHeader) -> tuple:
    """Order colours first, and ``B2`` before ``B10``."""
    band = (band_in_file(header.path.stem) or ('',))[0]
    colour = 'rgb'.index(band[0]) if band in ('red', 'green', 'blue', *'rgb') else 3
    return -len(header.bands), colour, re.sub(r'\d+', lambda number: number[0].zfill(3), band)


def _same_place(a: RasterHeader, b: RasterHeader) -> bool:
    one, other = footprint(a.place), footprint(b.place)
    return a.place.crs == b.place.crs and np.abs(one - other).max() < (one[2] - one[0]) / 20
