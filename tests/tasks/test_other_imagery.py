"""A checkpoint on imagery that is not like its own."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import torch
from affine import Affine

from tests import making
from tests.making import HOUSES, PLACE, burnt, config, last_checkpoint, picture, raster, vector
from tests.sources.test_delivered import declare
from torchgeo_aio2 import InputError

#: Only the first band shows the houses.
RED = np.concatenate([picture(bands=1), picture(HOUSES[:1], bands=2)])


def fit(images):
    data = {'images': images, 'labels': vector('labels.gpkg')}
    trainer = {'max_epochs': 1, 'limit_val_batches': 0}
    making.torchgeo('fit', *config(data, None, trainer, task='tests.making.Perfect'))


def predict(images):
    trained = '--config', 'config.yaml', '--ckpt_path', last_checkpoint()
    making.torchgeo('predict', *trained, '--data.predict_images', images)
    (path,) = Path('run').rglob(f'{Path(images).stem}_classes.tif')
    with rasterio.open(path) as file:
        return file.read(1)


def test_band_order_and_resolution_are_adapted_to():
    fit(raster('a.tif', RED))
    pixels = np.concatenate([RED[::-1], RED[1:2]]).repeat(2, 1).repeat(2, 2)
    other = raster('b.tif', pixels, PLACE @ Affine.scale(0.5), photometric='minisblack')
    declare(other, descriptions=['blue', 'green', 'red', 'nir'])
    np.testing.assert_array_equal(predict(other), burnt(HOUSES))

    trained = '--config', 'config.yaml', '--ckpt_path', last_checkpoint()
    making.aio2('export', *trained, '--images', other, '--output-dir', 'new')
    assert len(geopandas.read_file('new/corrections.gpkg', layer='additions')) == len(HOUSES)

    declare(raster('c.tif', RED), descriptions=['nir', 'red', 'green'])
    with pytest.raises(InputError, match=r'c\.tif has the bands \[nir, red, green\]'):
        predict('c.tif')


@pytest.mark.parametrize(
    ('trained', 'other'),
    [
        (RED, RED.astype('u2') * 257),
        (RED, RED / np.float32(255)),
        (RED.astype('u2') * 40, RED),
        (10 * np.log10(RED / np.float32(2000)), RED / np.float32(20)),
    ],
)
def test_another_range_is_refused_before_anything_is_written(trained, other):
    fit(raster('a.tif', trained))
    with pytest.raises(InputError, match=r'b\.tif has .* values from .* trained on has'):
        predict(raster('b.tif', other))
    assert not list(Path('run').rglob('*.tif'))


def test_fit_refuses_to_search_another_range():
    images = raster('a.tif', RED.astype('u2') * 257), raster('b.tif', RED.astype('u2'))
    with pytest.raises(InputError, match=r'b\.tif has uint16 values'):
        making.module(images=images[0], predict_images=images[1], labels=vector('labels.gpkg'))


def test_an_earlier_checkpoint_gets_the_stored_values():
    fit(raster('a.tif', RED))
    checkpoint = making.saved()
    del checkpoint['torchgeo_aio2']['data']['']['scaled']
    torch.save(checkpoint, last_checkpoint())
    other = declare(raster('b.tif', RED), scales=[1e-3] * 3)
    np.testing.assert_array_equal(predict(other), burnt(HOUSES))
