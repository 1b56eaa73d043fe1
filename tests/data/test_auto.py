from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import yaml
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from tests.making import (
    PLACE,
    aio2,
    burnt,
    config,
    last_checkpoint,
    module,
    raster,
    torchgeo,
    town,
    vector,
)
from torchgeo_aio2 import SceneDataModule
from torchgeo_aio2.data import auto
from torchgeo_aio2.sources.sizes import ObjectSize

AUTO = dict.fromkeys(['resolution', 'patch_size', 'batch_size', 'length', 'num_workers'], 'auto')


def village(side, name='a.gpkg'):
    """Houses of some side in pixels, of which every other is mapped, on 1,024² px."""
    houses = [shapely.box(x, y, x + side, y + side) for x in (20, 300, 600) for y in (20, 300)]
    return np.stack([20 + 160 * burnt(houses, (1024, 1024))] * 3), vector(name, houses[::2]), houses


@pytest.mark.parametrize('masks', [False, True])
@pytest.mark.parametrize(
    ('side', 'resolution', 'patch'), [(24, 0.3, 64), (48, 0.6, 64), (200, 0.6, 128)]
)
def test_resolution_and_patch_follow_the_objects(side, resolution, patch, masks, caplog):
    image, labels, houses = village(side)
    labels = raster('mask.tif', burnt(houses, (1024, 1024))) if masks else labels
    data = module(images=raster('a.tif', image), labels=labels, **AUTO)
    assert (data.chosen['resolution'], data.shape) == (resolution, (patch, patch))
    assert data.training_imagery.mosaics[0].resolution == pytest.approx((resolution,) * 2)
    batches = list(data.train_dataloader())
    assert len(batches) == 20 and batches[0]['mask'].shape == (data.batch_size, patch, patch)
    assert f'resolution={resolution}, patch_size={patch}, batch_size=' in caplog.text


@given(width=st.floats(1, 500), pixels=st.integers(10**6, 10**10))
def test_all_levels_of_a_pyramid_get_one_grid(width, pixels):
    coarse = auto.pixel_factor(ObjectSize(width, width, 9), pixels)
    fine = auto.pixel_factor(ObjectSize(4 * width, 4 * width, 9), 16 * pixels)
    assert fine == 4 * coarse or width < 18


def test_small_objects_are_enlarged_only_where_the_search_stays_quick():
    small = ObjectSize(8, 10, 500)
    assert [auto.pixel_factor(small, n) for n in (10**6, 10**8)] == [0.5, 1]


def test_a_gpu_gets_larger_batches_only_on_a_large_site():
    sizes = [auto.batch_size(n, 64**2, gpu) for gpu in (False, True) for n in (10**6, 10**9)]
    assert sizes == [16, 16, 16, 128]


def test_the_patch_size_changes_neither_split_nor_mapped_area():
    image, labels, _ = village(24)
    files = {'images': raster('a.tif', image), 'labels': labels, 'val_fraction': 0.2}
    splits = [module(**files, patch_size=size).split for size in (32, 96, 256, 'auto')]
    held = [[block.box for block in split.validation] for split in splits]
    counts = np.array([[block.counts for block in split.blocks] for split in splits])
    assert held[0] and held == held[:1] * 4
    assert counts[..., -2].any() and (counts == counts[0]).all()


def test_choices_are_recorded_and_a_checkpoint_keeps_its_own():
    image, labels, houses = village(48)
    data = {'images': raster('a.tif', image), 'labels': labels} | AUTO
    trainer = {'max_epochs': 1, 'limit_train_batches': 1, 'limit_val_batches': 1}
    torchgeo('fit', *config(data, None, trainer, task='tests.making.Perfect'))
    recorded = yaml.safe_load(Path('run/version_0/config.yaml').read_text())['data']['init_args']
    assert [recorded[name] for name in AUTO] == [0.6, 64, 16, 320, 0]

    path = last_checkpoint()
    data['labels'] = vector('sheds.gpkg', [shapely.box(20, 20, 40, 40)])  # These would get 0.3 m.
    arguments = config(data, None, trainer, task='tests.making.Perfect')
    torchgeo('predict', *arguments, '--ckpt_path', path)
    with rasterio.open(next(Path('run').rglob('a_classes.tif'))) as predicted:
        assert predicted.transform.almost_equals(PLACE @ Affine.scale(2))
        np.testing.assert_array_equal(predicted.read(1), burnt(houses, (1024, 1024))[::2, ::2])
    aio2('export', *arguments, '--ckpt-path', path, '--output-dir', 'review')
    additions = geopandas.read_file('review/corrections.gpkg', layer='additions')
    assert additions['area_m2'].iloc[0] == pytest.approx((48 * 0.3) ** 2, rel=0.01)
    with rasterio.open('review/corrections.imagery.vrt') as backdrop:
        np.testing.assert_array_equal(backdrop.read(), image)
    torchgeo('fit', *arguments, '--ckpt_path', path, '--trainer.max_epochs=2')
    assert 'resolution: 0.6' in (last_checkpoint().parents[1] / 'config.yaml').read_text()


def test_a_size_that_a_program_sets_later_stays():
    data = SceneDataModule(**town(), patch_size='auto')
    data.batch_size = 3
    data.setup('fit')
    assert len(next(iter(data.train_dataloader()))['image']) == 3
