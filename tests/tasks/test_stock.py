"""Our task with TorchGeo's data modules, and our data module with TorchGeo's task."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import torch
from affine import Affine
from PIL import Image
from torchgeo.datamodules import GeoDataModule
from torchgeo.datasets import ChesapeakeCVPR, RasterDataset
from torchgeo.samplers import GriddedPatchSampler, RandomPatchSampler
from torchgeo.tasks import SemanticSegmentation

from tests.making import (
    HOUSES,
    MAPPED,
    MISSING,
    Brightness,
    aio2,
    burnt,
    config,
    frame,
    last_checkpoint,
    on_grid,
    picture,
    raster,
    saved,
    torchgeo,
)
from torchgeo_aio2 import AIO2Segmentation

LAND_COVER = {'task': 'multiclass', 'num_classes': 5, 'background_class': 0, 'trigger': 1}


def landcover_ai():
    Path('data/output').mkdir(parents=True)
    for n in range(4):
        Image.fromarray(picture().transpose(1, 2, 0)).save(f'data/output/a_{n}.jpg')
        Image.fromarray(burnt(MAPPED) * (n + 1)).save(f'data/output/a_{n}_m.png')
    for split in ('train', 'val', 'test'):
        Path(f'data/{split}.txt').write_text('a_0\na_1\na_2\na_3\n')
    data = {'init_args': {'batch_size': 2}, 'dict_kwargs': {'root': 'data'}}
    return {'data': data, 'source': 'LandCoverAIDataModule'}


def test_landcover_ai_trains_resumes_and_is_normalised_once():
    arguments = config(model=LAND_COVER, **landcover_ai())
    torchgeo('fit', *arguments, '--trainer.max_epochs', 3)
    unstopped = saved()['state_dict']
    assert unstopped['band_std'].tolist() == [1, 1, 1]
    torchgeo('fit', *arguments)
    torchgeo('fit', *arguments, '--trainer.max_epochs', 3, '--ckpt_path', last_checkpoint())
    torch.testing.assert_close(saved()['state_dict'], unstopped, rtol=0, atol=0)


@pytest.mark.parametrize(
    ('model', 'exporter', 'message'),
    [
        ({'num_classes': 3}, None, 'num_classes=[45] or more'),
        ({'num_classes': None}, None, 'Set num_classes'),
        ({'in_channels': 4}, None, 'Set it to 3'),
        ({}, {}, 'LandCoverAIDataModule has no georeference'),
    ],
)
def test_mismatches_are_refused(model, exporter, message, monkeypatch):
    monkeypatch.setattr(AIO2Segmentation, 'training_step', lambda *_: pytest.fail('It trained.'))
    with pytest.raises(ValueError, match=message):
        torchgeo('fit', *config(model=LAND_COVER | model, export=exporter, **landcover_ai()))


class Bright(AIO2Segmentation):
    """Right about :func:`picture` if it comes divided by 255, once."""

    def build_network(self):
        network = Brightness(self.hparams['num_classes'])
        network.register_forward_pre_hook(
            lambda _, inputs: (
                inputs[0][:, :1].expand(-1, 6, -1, -1)
                * inputs[0].new_tensor([2.0, 0, 0, 0, 0, 0])[:, None, None]
            )
        )
        return network


def test_chesapeake_trains_and_exports():
    for name in ChesapeakeCVPR._files['base']:
        if not name.endswith('geojson'):
            Path('data', name if '.' in name else f'{name}/empty').parent.mkdir(
                parents=True, exist_ok=True
            )
            Path('data', name if '.' in name else f'{name}/empty').touch()
    place = Affine(1, 0, 450_000, 0, -1, 4_300_000)
    raster('data/image.tif', picture(bands=4), place, 26918)
    raster('data/lc.tif', burnt(MAPPED), place, 26918)
    fields = {'split': ['de-train'], 'naip-new': ['image.tif'], 'lc': ['lc.tif']}
    frame([shapely.box(0, 0, 96, 96)], place, 26918, **fields).to_crs(3857).to_file(
        'data/spatial_index.geojson'
    )
    splits = {f'{part}_splits': ['de-train'] for part in ('train', 'val', 'test')}
    data = {
        'init_args': splits | {'batch_size': 2, 'patch_size': 32, 'length': 4},
        'dict_kwargs': {'root': 'data'},
    }
    model = LAND_COVER | {'in_channels': 4, 'num_classes': 7}
    torchgeo(
        'fit',
        *config(data, model, None, {}, 'tests.tasks.test_stock.Bright', 'ChesapeakeCVPRDataModule'),
    )
    additions = geopandas.read_file('review/corrections.gpkg', layer='additions')
    np.testing.assert_array_equal(on_grid(additions, place), burnt(MISSING))


class Masks(RasterDataset):
    is_image = False


class Paired(GeoDataModule):
    def __init__(self):
        super().__init__(RasterDataset, batch_size=2, patch_size=32, length=4)

    def setup(self, stage):
        self.dataset = RasterDataset('image.tif') & Masks('mask.tif')
        self.train_sampler = RandomPatchSampler(self.dataset, size=32, length=4)
        self.sampler = GriddedPatchSampler(self.dataset, size=32, stride=32)


def test_a_raster_dataset_exports_and_predicts():
    raster('image.tif', picture())
    raster('mask.tif', burnt(MAPPED))
    arguments = config(
        {}, None, None, {}, 'tests.tasks.test_stock.Bright', 'tests.tasks.test_stock.Paired'
    )
    torchgeo('fit', *arguments)
    aio2('export', *arguments, '--ckpt-path', last_checkpoint())
    for name in ('corrections', 'corrections-2'):
        additions = geopandas.read_file(f'review/{name}.gpkg', layer='additions')
        np.testing.assert_array_equal(on_grid(additions), burnt(MISSING))
    torchgeo('predict', *arguments, '--ckpt_path', last_checkpoint())
    with rasterio.open(next(Path('run').rglob('*_classes.tif'))) as classes:
        np.testing.assert_array_equal(classes.read(1), burnt(HOUSES))


class Watched(SemanticSegmentation):
    def training_step(self, batch, batch_idx):
        assert batch['image'].mean().abs() < 0.5 < batch['image'].std() < 1.5
        return super().training_step(batch, batch_idx)


def test_torchgeos_own_task_gets_normalised_patches():
    model = {'task': 'multiclass', 'num_classes': 2}
    with pytest.raises(ValueError, match=r'ignore_index=None.*Set it to 255'):
        torchgeo('fit', *config(None, model, task='SemanticSegmentation'))
    torchgeo(
        'fit',
        *config(
            None,
            model | {'ignore_index': 255},
            {'logger': None},
            task='tests.tasks.test_stock.Watched',
        ),
    )
    assert saved()['global_step'] == 4
