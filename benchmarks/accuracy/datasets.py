"""The benchmark's imagery, and the ways in which its labels are spoilt."""

import os
import warnings
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from scipy import ndimage

from benchmarks.offsets import smooth
from torchgeo_aio2.files import atomic
from torchgeo_aio2.sources.drop import choose, drop
from torchgeo_aio2.sources.finding.files import find_rasters
from torchgeo_aio2.sources.rasters import colour_code, colour_of, read_codes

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
DUBAI_NAMES = ['land', 'building', 'vegetation', 'road', 'water']


def made(path, make):
    """Return a derived file or folder, making it first if it is not there."""
    if not path.exists():
        make(path)
    return str(path)


def splits(name, work):
    """Return the (images, complete labels) of ``train``, ``val`` and ``test``."""
    root = Path(os.environ['AIO2_DATA'], name)
    if name == 'massachusetts':
        return {
            p: (str(root / p / 'images'), str(root / p / 'masks')) for p in ('train', 'val', 'test')
        }
    if name == 'banepa':  # By columns of tiles, at half resolution.
        tiles = sorted(
            Path(made(work / 'banepa-half', lambda p: _halve(root / 'train', p))).glob('*.tif')
        )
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
    """Return labels that are ``complete``, ``dropNN``, ``blocks50`` or ``shifted``."""
    if how == 'complete':
        return labels
    source = Path(labels)
    path = work / f'{name}-{source.parent.name}-{how}-{seed}{source.suffix}'
    if how.startswith('drop'):
        kinds = {'classes': [BUILDING, VEGETATION], 'background': LAND} if name == 'dubai' else {}
        return made(path, lambda p: drop(labels, p, int(how[4:]) / 100, seed, **kinds))
    files = sorted(source.iterdir())
    blank = dict(zip(files, choose(len(files), 0.5, seed), strict=True))

    def change(file):
        codes = read_codes(file, by_colour=True)
        return codes * ~blank[file] if how == 'blocks50' else _shifted(codes, file, seed)

    return made(path, lambda p: _rewrite(files, p, change))


def mask_offsets(places, seed):
    """Return the simulated offset of masks: a third of a Massachusetts house, in metres or px."""
    return smooth(places, 4, 720, seed)


def _shifted(codes, file, seed):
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


def _halve(source, folder):
    with atomic(folder) as partial:
        partial.mkdir()
        for file in source.glob('*.tif'):
            with rasterio.open(file) as tile:
                pixels = tile.read(out_shape=(3, 256, 256), resampling=Resampling.average)
                meta = tile.meta | {
                    'driver': 'GTiff',
                    'width': 256,
                    'height': 256,
                    'transform': tile.transform @ Affine.scale(2),
                }
            with rasterio.open(partial / file.name, 'w', **meta) as copy:
                copy.write(pixels)


def few_chips(name, images, masks, share, seed, work):
    """Keep the labels of a share of the images. The rest are unlabelled, and have tags."""
    paths = [own.path for entry in np.atleast_1d(images) for own in find_rasters(entry, 'images')]
    labelled = choose(len(paths), share, seed)
    rest = [path for path, kept in zip(paths, labelled, strict=True) if not kept]
    classes = (
        {colour_code(c): n for c, n in DUBAI.items() if n < 255} if name == 'dubai' else {255: 1}
    )
    ids = {own.path.stem: own.path for own in find_rasters(masks, 'masks')}

    def write_tags(target):
        rows = [
            [
                path.name,
                *(
                    classes[c]
                    for c in np.unique(read_codes(ids[path.stem], by_colour=True))
                    if c in classes
                ),
            ]
            for path in rest
        ]
        with atomic(target) as partial:
            partial.write_text('\n'.join(','.join(map(str, row)) for row in rows))

    return {
        'images': [str(path) for path in paths if path not in rest],
        'unlabelled_images': list(map(str, rest)),
        'weak_labels': made(work / f'{name}-tags-{share}-{seed}.csv', write_tags),
    }
