"""The Predictor, and networks that have more outputs than classes."""

import pickle
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import torch

from tests.making import (
    EXACT,
    HOUSES,
    MISSING,
    Brightness,
    burnt,
    config,
    last_checkpoint,
    on_grid,
    picture,
    raster,
    saved,
    torchgeo,
    town,
)
from tests.tasks.test_aio2 import PERFECT, logged
from tests.tasks.test_cct import domains_config, with_unlabelled
from tests.tasks.test_stock import LAND_COVER, landcover_ai
from torchgeo_aio2 import AIO2Segmentation, MultiDomainCCTSegmentation, Predictor
from torchgeo_aio2.methods.losses import probabilities
from torchgeo_aio2.tasks import base

VERSION_1 = Path(__file__).parents[1] / 'fixtures/v1.ckpt'


@pytest.mark.parametrize('predict_with', ['teacher', 'student'])
def test_it_gives_what_predict_writes_and_survives_pickling(predict_with):
    image = picture().astype('u2') * 100
    data = town() | {'images': raster('a.tif', image), 'patch_size': 96, 'val_fraction': 0}
    model = {'model': 'unet', 'backbone': 'tu-test_resnet', 'predict_with': predict_with}
    arguments = config(data, model | {'trigger': 1})
    torchgeo('fit', *arguments)
    torchgeo('predict', *arguments, '--ckpt_path', last_checkpoint(), '--trainer.precision=32-true')
    with rasterio.open(next(Path('run').rglob('*_probabilities.tif'))) as file:
        written = file.read(1)
    predictor = pickle.loads(pickle.dumps(Predictor.from_checkpoint(last_checkpoint())))
    np.testing.assert_allclose(predictor(image)[1], written, atol=1e-5)
    assert predictor(torch.ones(2, 3, 45, 70)).shape == (2, 2, 45, 70)
    profile = predictor.profile
    assert [row['name'] for row in predictor.classes] == ['background', 'object']
    assert profile.value_range == [image.min(), image.max()]
    assert (len(profile.band_names), profile.resolution) == (3, pytest.approx(0.3, rel=1e-3))


def test_a_format_1_checkpoint_predicts_in_a_process_with_nothing_else():
    Path('predictor.pickle').write_bytes(pickle.dumps(Predictor.from_checkpoint(VERSION_1)))
    np.save('image.npy', picture())
    code = (
        'import pickle, numpy\n'
        "predictor = pickle.load(open('predictor.pickle', 'rb'))\n"
        "numpy.save('classes.npy', predictor(numpy.load('image.npy')).argmax(0))"
    )
    subprocess.run([sys.executable, '-c', code], check=True)
    assert (np.load('classes.npy') == burnt(HOUSES)).mean() > 0.97


def test_nan_is_nodata_and_other_bands_are_refused():
    predictor, image = Predictor.from_checkpoint(VERSION_1), picture().astype('f4')
    valid = np.ones(image.shape[1:], bool)
    valid[40:50, 40:50] = False
    expected = predictor(image, valid)
    image[1, ~valid] = np.nan
    torch.testing.assert_close(predictor(image), expected)
    with pytest.raises(ValueError, match='in_channels=3, but the images have 4 bands'):
        predictor(picture(bands=4))


def test_an_architecture_of_ones_own_is_given():
    torchgeo('fit', *config(task=PERFECT))
    with pytest.raises(ValueError, match='give what that returns as `network`'):
        Predictor.from_checkpoint(last_checkpoint())
    predictor = Predictor.from_checkpoint(last_checkpoint(), network=Brightness(None))
    np.testing.assert_array_equal(predictor(picture()).argmax(0), burnt(HOUSES))


def test_a_domain_is_named():
    torchgeo('fit', *domains_config())
    with pytest.raises(ValueError, match=r"must be one of \['.*'houses'"):
        Predictor.from_checkpoint(last_checkpoint())
    task = MultiDomainCCTSegmentation.load_from_checkpoint(last_checkpoint(), 'cpu').eval()
    for domain, bands in (('houses', 3), ('cover', 5)):
        x = torch.from_numpy(picture(bands=bands)).float()[None]
        predictor = Predictor.from_checkpoint(last_checkpoint(), domain=domain)
        torch.testing.assert_close(predictor(x), probabilities(task(x, domain)))


def test_it_normalises_as_the_stock_data_module_did():
    torchgeo('fit', *config(model=LAND_COVER | {'trigger': 'never'}, **landcover_ai()))
    task = AIO2Segmentation.load_from_checkpoint(last_checkpoint(), 'cpu').eval()
    x = torch.from_numpy(picture()).float()[None]
    expected = probabilities(task(x / 255))
    torch.testing.assert_close(Predictor.from_checkpoint(last_checkpoint())(x), expected)


class Outlined(AIO2Segmentation):
    """Has an output before the classes' that says the opposite."""

    def configure_outputs(self):
        return {'outline': 1} | super().configure_outputs()

    def build_network(self):
        network = Brightness(self.hparams['num_classes'])
        network.register_forward_hook(lambda _, __, y: torch.cat([-y[:, -1:], y], 1))
        return network


@pytest.mark.parametrize('task', ['binary', 'multiclass'])
def test_a_further_output_is_no_class(task):
    data = town() | EXACT | {'patch_size': 96, 'val_fraction': 0}
    torchgeo('fit', *config(data, {'task': task, 'trigger': 1}, None, {}, f'{__name__}.Outlined'))
    assert logged('train_teacher_iou') == [0.5, 0.5]
    additions = geopandas.read_file('review/corrections.gpkg', layer='additions')
    np.testing.assert_array_equal(on_grid(additions), burnt(MISSING))
    outputs = Outlined.load_from_checkpoint(last_checkpoint()).to_predictor().outputs(picture())
    np.testing.assert_array_equal(outputs['outline'][0, 0] < 0, burnt(HOUSES))


class Wider(AIO2Segmentation):
    def configure_outputs(self):
        return super().configure_outputs() | {'outline': 2}


def test_torchgeos_networks_get_a_channel_for_each_output():
    torchgeo('fit', *config(with_unlabelled(), {'cct': True}, task=f'{__name__}.Wider'))
    outputs = Predictor.from_checkpoint(last_checkpoint()).outputs(picture())
    assert {name: logits.shape[1] for name, logits in outputs.items()} == {
        'classes': 1,
        'outline': 2,
    }


def test_a_network_is_built_once_for_the_data_or_the_checkpoint(monkeypatch):
    built, make = [], base.make_network

    def counted(settings, *arguments, **options):
        built.append(settings['in_channels'])
        return make(settings, *arguments, **options)

    monkeypatch.setattr(base, 'make_network', counted)
    arguments = config(town() | {'images': raster('five.tif', picture(bands=5))}, export={})
    torchgeo('fit', *arguments)
    torchgeo('fit', *arguments, '--ckpt_path', last_checkpoint(), '--trainer.max_epochs', 3)
    assert built == [5, 5]
    assert len(saved()['state_dict']['band_mean']) == 5


def test_a_new_task_works_as_a_plain_module():
    first, second = (AIO2Segmentation(model='fcn', num_classes=4, in_channels=2) for _ in 'ab')
    second.load_state_dict(first.state_dict())
    x = torch.rand(1, 2, 8, 8)
    torch.testing.assert_close(second(x), first(x))
    assert next(AIO2Segmentation(model='fcn').parameters()).shape[1] == 3
