"""Leaving objects out of complete labels, for experiments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from scipy import ndimage

from ..errors import InputError
from ..files import atomic, existing, refuse_existing
from .finding.files import find_rasters
from .geometry import groups, polygonize, touching, transformed
from .legend import IGNORE, key
from .opening import open_once, with_sidecars
from .rasters import NODATA, colour_code, colour_of, palette, read_codes
from .vectors.copying import copy_layer
from .vectors.finding import is_vector
from .vectors.layer import Layer
from .vectors.tables import Changes, flat


def choose(count: int, rate: float, seed: int) -> np.ndarray:
    """Choose a random share of objects. With one seed, a higher rate adds to a lower one.

    Args:
        count: The number of objects.
        rate: The share to choose, from 0 to 1.
        seed: Fixes the order in which objects are chosen.

    Returns:
        A boolean mask of the chosen ones, ``(count,)``.
    """
    if not 0 <= rate <= 1:
        raise InputError(f'--rate {rate} must be a share from 0 to 1, such as 0.5.')
    return np.random.default_rng(seed).permutation(count) < round(rate * count)


def drop(
    labels: str,
    output: Path,
    rate: float,
    seed: int = 0,
    *,
    layer: str | None = None,
    class_field: str | None = None,
    classes: Sequence[str] = (),
    background: str = '0',
) -> tuple[int, int]:
    """Write a copy of vector labels or masks that lacks a share of the objects.

    Args:
        labels: A vector file, or a mask file or folder.
        output: The new file or folder.
        rate: The share to leave out.
        seed: Seed of the random choice.
        layer: The layer of a vector file.
        class_field: The attribute that *classes* are values of.
        classes: The values or colours whose objects may be left out; default all.
        background: The value or colour that replaces an object in a mask.

    Returns:
        The number of objects left out, and the number that there were.
    """
    refuse_existing(output)
    if not is_vector(labels):
        return _drop_from_masks(labels, output, rate, seed, classes, background)
    if classes and not class_field:
        raise InputError('--classes needs --class-field, the attribute that holds them.')
    source = Layer(labels, name=layer, needs_crs=False)
    parts = []
    for keys, table in source.batches([class_field] if classes and class_field else [], False):
        if classes:
            wanted = set(map(key, classes))
            keys = keys[[key(value) in wanted for value in flat(table[class_field]).to_pylist()]]
        parts.append(keys)
    eligible = np.sort(np.concatenate(parts))
    dropped = eligible[choose(len(eligible), rate, seed)]
    _require_objects(len(eligible), labels)
    copy_layer(source, output, Changes(dropped))
    return len(dropped), len(eligible)


def _require_objects(count: int, labels: str) -> None:
    if not count:
        raise InputError(f'{labels} holds no object to leave out. Check --classes.')


def _drop_from_masks(
    labels: str, output: Path, rate: float, seed: int, classes: Sequence[str], background: str
) -> tuple[int, int]:
    headers = find_rasters(labels, 'labels')
    paths = [header.path for header in headers]
    by_colour = any(colour_code(text) is not None for text in (*classes, background))
    fill = key(background)
    if not isinstance(fill, int):
        raise InputError(f'--background {background} must be a whole number or a #rrggbb colour.')
    found = {int(c) for path in paths for c in np.unique(read_codes(path, by_colour=by_colour))}
    found -= {NODATA, fill}
    wanted = found & {key(c) for c in classes} if classes else (found - {IGNORE} or found)

    def objects(path: Path) -> tuple[np.ndarray, np.ndarray]:
        codes = read_codes(path, by_colour=by_colour)
        ids, kinds = np.zeros_like(codes), [NODATA]
        for code in sorted(wanted):
            own, count = ndimage.label(codes == code, np.ones((3, 3)))
            ids[own > 0] = own[own > 0] + len(kinds) - 1
            kinds += [code] * count
        return ids, np.array(kinds[1:], int)

    # An object that runs over the border of adjoining files stays or goes as one.
    kinds, starts, outlines, owners, pixel = [], [0], [np.empty(0, object)], [np.empty(0, int)], 0.0
    for header in headers:
        ids, own_kinds = objects(header.path)
        if transform := header.place.transform:
            ids[1:-1, 1:-1] = 0
            polygons, values = polygonize(ids)
            outlines.append(transformed(polygons, transform))
            owners.append(values - 1 + starts[-1])
            pixel = abs(transform.determinant) ** 0.5
        kinds.append(own_kinds)
        starts.append(starts[-1] + len(own_kinds))
    _require_objects(starts[-1], labels)
    kind = np.concatenate(kinds)
    pairs = np.concatenate(owners)[touching(shapely.envelope(np.concatenate(outlines)), pixel / 4)]
    file = np.searchsorted(starts, pairs, 'right')
    group = groups(pairs[:, (kind[pairs[0]] == kind[pairs[1]]) & (file[0] != file[1])], len(kind))
    dropped = choose(group.max() + 1, rate, seed)

    single = Path(labels).expanduser().is_file()
    is_folder = Path(labels).expanduser().is_dir()
    common = os.path.commonpath([path.parent for path in paths])
    root = existing(labels, 'labels') if is_folder else common
    with atomic(output) as partial:
        for path, a, b in zip(paths, starts[:-1], starts[1:], strict=True):
            erase = np.concatenate([[False], dropped[group[a:b]]])[objects(path)[0]]
            target = partial if single else partial / path.relative_to(root)
            _write_erased(path, target, erase, fill, by_colour)
    return int(dropped.sum()), len(dropped)


def _write_erased(path: Path, target: Path, erase: np.ndarray, fill: int, by_colour: bool) -> None:
    with with_sidecars(), open_once(path) as raster:
        values, colours, meta = raster.read(), palette(raster), raster.meta
        colormap: Any = None if colours is None else raster.colormap(1)
    if colours is not None and by_colour:
        # A palette that lacks the background's colour gets it at a free index.
        index = [*np.flatnonzero(colours == fill), int(values.max()) + 1][0]
        colormap, fill = colormap | {index: (*colour_of(fill), 255)}, index
    for band, level in zip(values, colour_of(fill)[: 3 if len(values) > 2 else 1], strict=False):
        band[erase] = level
    is_png = target.suffix.lower() == '.png'
    lossless = {'driver': 'PNG'} if is_png else {'driver': 'GTiff', 'compress': 'deflate'}
    if not is_png and target.suffix.lower() not in ('.tif', '.tiff'):
        target = target.with_suffix('.tif')
    target.parent.mkdir(parents=True, exist_ok=True)
    place = {'transform': None} if meta['transform'].is_identity else {}
    with with_sidecars(), rasterio.open(target, 'w', **meta | lossless | place) as copy:
        if colormap is not None:
            copy.write_colormap(1, colormap)
        copy.write(values)
