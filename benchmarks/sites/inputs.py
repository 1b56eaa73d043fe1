"""The imagery and the incomplete labels of each case."""

import os
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely

from benchmarks.accuracy.datasets import made
from torchgeo_aio2.sources import Box, find_scenes, make_mosaics
from torchgeo_aio2.sources.drop import choose, drop
from torchgeo_aio2.sources.geometry import transformed

IMAGES = {'banepa': 'train', 'atlanta': 'sample_geotiff.tif'}
LABELS = {'atlanta': 'geotiff_labels.geojson'}


def site(name):
    """Return a site's imagery and complete labels."""
    root = Path(os.environ['AIO2_DATA'], name).absolute()
    return str(root / IMAGES.get(name, 'tiles')), str(root / LABELS.get(name, 'labels.geojson'))


def halved(name, seed, work):
    images, truth = site(name)
    return images, made(work / f'{name}-{seed}.geojson', lambda p: drop(truth, p, 0.5, seed))


def at_zoom(zoom):
    def inputs(name, seed, work):
        images, labels = halved(name, seed, work)
        return f'{images}/*-{zoom}.png', labels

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

    def write(path):
        transform = mosaic.transform @ rasterio.Affine.translation(box.x0, box.y0)
        layout = {'height': box.shape[0], 'width': box.shape[1], 'count': 3, 'dtype': 'uint8'}
        with rasterio.open(path, 'w', crs=mosaic.crs, transform=transform, **layout) as file:
            image, valid = mosaic.read(box)
            file.write(image)
            file.write_mask(valid)

    return made(work / f'{name}-crop-{seed}.tif', write), labels
