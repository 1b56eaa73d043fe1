"""The benchmark's imagery, and the ways in which its labels are spoilt."""

import os
import warnings
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage

from benchmarks.accuracy.offsets import smooth
from torchgeo_aio2.files import atomic
from torchgeo_aio2.sources.drop import choose, drop
from torchgeo_aio2.sources.finding.files import find_rasters
from torchgeo_aio2.sources.rasters import colour_of, read_codes

LAND, BUILDING, VEGETATION = '#8429F6', '#3C1098', '#FEDD3A'
DUBAI = {
    LAND: 0,
    BUILDING: 1,
    VEGETATION: 2,
    '#6EC1E4': 3,
    '#E2A929': 4,
    '#9B9B9B': 255,
    '#000000': 255,
}


def made(path, make):
    """Return a derived file or folder, making it first if it is not there."""
    if not path.exists():
        make(path)
    return str(path)


def splits(name):
    """Return the (images, complete labels) of ``train``, ``val`` and ``test``."""
    root = Path(os.environ['AIO2_DATA'], name)
    if name == 'massachusetts':
        return {
            p: ([str(root / p / 'images')], str(root / p / 'masks'))
            for p in ('train', 'val', 'test')
        }
    if name == 'banepa':  # By columns of tiles.
        tiles = sorted((root / 'train').glob('*.tif'))
        columns = sorted({tile.name.split('-')[1] for tile in tiles})
        parts = {'train': columns[:4], 'val': columns[4:5], 'test': columns[5:]}
        return {
            part: (
                [str(t) for t in tiles if t.name.split('-')[1] in own],
                str(root / 'labels.geojson'),
            )
            for part, own in parts.items()
        }
    tiles = sorted({path.name.split('_')[0] for path in (root / 'images').iterdir()})
    parts = {'train': [tiles[i] for i in (0, 1, 3, 4)], 'val': tiles[2:3], 'test': tiles[5:]}
    return {
        part: ([str(root / 'images' / f'{tile}_*') for tile in own], str(root / 'masks'))
        for part, own in parts.items()
    }


def spoilt(name, labels, how, seed, work):
    """Return labels that are ``complete``, ``dropNN`` or ``shifted``."""
    if how == 'complete':
        return labels
    source = Path(labels)
    path = work / f'{name}-{source.parent.name}-{how}-{seed}{source.suffix}'
    if how.startswith('drop'):
        kinds = {'classes': [BUILDING, VEGETATION], 'background': LAND} if name == 'dubai' else {}
        return made(path, lambda p: drop(labels, p, int(how[4:]) / 100, seed, **kinds))
    files = sorted(source.iterdir())
    return made(path, lambda p: _rewrite(files, p, lambda file: _shifted(file, seed)))


def mask_offsets(places, seed):
    """Return the simulated offset of masks: a third of a Massachusetts house, in metres or px."""
    return smooth(places, 4, 720, seed)


def _shifted(file, seed):
    codes = read_codes(file, by_colour=True)
    rows, columns = np.indices(codes.shape)
    with warnings.catch_warnings(action='ignore'), rasterio.open(file) as source:
        transform = source.transform
    x, y = transform @ (columns + 0.5, rows + 0.5)
    origins = x + 1j * y - mask_offsets(x + 1j * y, seed)
    columns, rows = ~transform @ (origins.real, origins.imag)
    return ndimage.map_coordinates(codes, [rows - 0.5, columns - 0.5], order=0, mode='nearest')


def _rewrite(files, folder, change):
    with atomic(folder) as partial, warnings.catch_warnings(action='ignore'):
        partial.mkdir()
        for file in files:
            distinct, positions = np.unique(change(file), return_inverse=True)
            rgb = np.array([colour_of(int(code)) for code in distinct], np.uint8)[positions]
            with rasterio.open(file) as source:
                meta = source.meta | {'count': 3, 'driver': 'GTiff', 'compress': 'deflate'}
            with rasterio.open(partial / f'{file.stem}.tif', 'w', **meta) as copy:
                copy.write(rgb.transpose(2, 0, 1))


def few_chips(images, share, seed):
    """Return the images that keep their labels, and the rest."""
    paths = [str(own.path) for entry in images for own in find_rasters(entry, 'images')]
    labelled = choose(len(paths), share, seed)
    return [[p for p, kept in zip(paths, labelled, strict=True) if kept == own] for own in (1, 0)]
