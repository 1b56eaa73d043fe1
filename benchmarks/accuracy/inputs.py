"""The arguments of ``repair`` for each case: imagery, incomplete labels and any options."""

import json
import os
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

from benchmarks.accuracy.datasets import DUBAI, few_chips, made, splits, spoilt
from benchmarks.accuracy.offsets import simulate
from benchmarks.accuracy.regions import REGIONS, write_votes
from torchgeo_aio2.sources import Box, PolygonIndex, file_outlines, find_scenes, make_mosaics
from torchgeo_aio2.sources.drop import choose, drop
from torchgeo_aio2.sources.geometry import transformed

IMAGES = {
    'massachusetts': 'val/images',
    'banepa': 'train',
    'atlanta': 'sample_geotiff.tif',
    'slovenia': 's2_scene3.tif',
}
LABELS = {'massachusetts': 'val/masks', 'atlanta': 'geotiff_labels.geojson', 'slovenia': 'lulc.tif'}


def site(name):
    """Return a site's imagery and complete labels."""
    root = Path(os.environ['AIO2_DATA'], name).absolute()
    return str(root / IMAGES.get(name, 'tiles')), str(root / LABELS.get(name, 'labels.geojson'))


def halved(name, seed, work):
    images, truth = site(name)
    path = work / f'{name}-{seed}{Path(truth).suffix}'
    return images, made(path, lambda p: drop(truth, p, 0.5, seed))


def dropped(percent):
    def inputs(name, seed, work):
        images, truth = site(name)
        path = work / f'{name}-drop{percent}-{seed}.geojson'
        return images, made(path, lambda p: drop(truth, p, percent / 100, seed))

    return inputs


def as_masks(name, seed, work):
    """Rasterize the given objects, so that those which touch become one."""
    images, labels = halved(name, seed, work)

    def write(folder):
        folder.mkdir()
        objects = PolygonIndex(geopandas.read_file(labels))
        for number, mosaic in enumerate(make_mosaics(find_scenes(images, 'images'))):
            mask = objects.rasterize(mosaic, mosaic.box)
            layout = dict(zip(('height', 'width'), mask.shape, strict=True), count=1, dtype='uint8')
            place = {'crs': mosaic.crs, 'transform': mosaic.transform}
            with rasterio.open(folder / f'{number}.tif', 'w', **layout, **place) as file:
                file.write(mask, 1)

    return images, made(work / f'{name}-masks-{seed}', write)


def offset(kind):
    """Drop half of the objects, and spoil the rest in one of the ways of ``offsets``."""

    def inputs(name, seed, work):
        images, labels = halved(name, seed, work)
        if name == 'massachusetts':
            return images, spoilt(name, labels, 'shifted', seed, work)
        given, truth = map(geopandas.read_file, (labels, site(name)[1]))
        mosaics = make_mosaics(find_scenes(images, 'images'))
        ground = file_outlines(mosaics, mosaics[0]).geometry
        path = work / f'{name}-{kind}-{seed}.gpkg'
        return images, made(path, lambda p: simulate(kind, given, truth, ground, seed).to_file(p))

    return inputs


def neighbourhoods(name, seed, work):
    """Leave out all objects in half of the squares of 100 m."""
    images, truth = site(name)
    objects = geopandas.read_file(truth)
    centres = objects.to_crs(objects.estimate_utm_crs()).centroid.get_coordinates()
    squares, square = np.unique(centres // 100, axis=0, return_inverse=True)
    kept = objects[~choose(len(squares), 0.5, seed)[square]]
    return images, made(work / f'{name}-squares-{seed}.geojson', kept.to_file)


def cropped(name, seed, work):
    """Cut out the smallest square that holds 50 given objects, around a random one."""
    images, labels = halved(name, seed, work)
    mosaic = max(make_mosaics(find_scenes(images, 'images')), key=lambda m: m.box.area)
    given = geopandas.read_file(labels).to_crs(mosaic.crs).geometry.to_numpy()
    given = transformed(given, ~mosaic.transform)
    x, y = map(int, np.random.default_rng(seed).choice(given).centroid.coords[0])
    boxes = (Box(x, y, x, y).grown(n).inside(mosaic.box) & mosaic.box for n in range(8, 9999, 4))
    box = next(b for b in boxes if shapely.intersects(shapely.box(*b), given).sum() >= 50)

    return made(work / f'{name}-crop-{seed}.tif', lambda p: write_part(p, mosaic, box)), labels


def write_part(path, mosaic, box):
    transform = mosaic.transform @ Affine.translation(box.x0, box.y0)
    layout = {'height': box.shape[0], 'width': box.shape[1], 'count': 3, 'dtype': 'uint8'}
    with rasterio.open(path, 'w', crs=mosaic.crs, transform=transform, **layout) as file:
        image, valid = mosaic.read(box)
        file.write(image)
        file.write_mask(valid)


def split(how, method):
    """Use a site's training split, with labels that are ``complete``, ``dropNN`` or ``fewNN``."""

    def inputs(name, seed, work):
        images, labels = splits(name)['train']
        options = []
        if how.startswith('few'):
            images, rest = few_chips(images, int(how[3:]) / 100, seed)
            options += [f'--data.unlabelled_images={json.dumps(rest)}']
        else:
            labels = spoilt(name, labels, how, seed, work)
        if method in REGIONS:
            path = work / f'{name}-{how}-{seed}-{method}'
            labels = made(path, lambda p: write_votes(images, labels, REGIONS[method], p))
        if name == 'dubai':
            options += [f'--data.classes={json.dumps(DUBAI)}', '--model.classes_to_correct=[1,2]']
            options += ['--model.background_class=0']
        return images[0], labels, f'--data.images={json.dumps(images)}', *options

    return inputs


def slovenia(name, seed, work):
    """Turn half of the meadows, shrubs and settlements into forest."""
    images, truth = site(name)
    kinds = {'classes': ['3', '4', '8'], 'background': '2'}
    labels = made(work / f'{name}-{seed}.tif', lambda p: drop(truth, p, 0.5, seed, **kinds))
    classes = json.dumps({2: 0, 3: 1, 4: 2, 8: 3, 0: 255, 1: 255})
    options = '--model.task=multiclass', '--model.background_class=0'
    return images, labels, f'--data.classes={classes}', *options
