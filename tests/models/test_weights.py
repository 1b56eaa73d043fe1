"""Pretrained weights. TorchGeo's are served from a stand-in, so nothing is downloaded."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import rasterio
import timm
import torch
from torchgeo.tasks import SemanticSegmentation
from torchvision.models._api import WeightsEnum

from tests.making import aio2, config, last_checkpoint, picture, raster, saved, torchgeo, town
from torchgeo_aio2.review.geopackage import read_run

UNET = {'model': 'unet', 'backbone': 'tu-test_resnet', 'lr': 0.0}
ONCE = {'max_epochs': 1, 'limit_val_batches': 0}
RGB = 'ResNet18_Weights.SENTINEL2_RGB_MOCO'


def parameters(prefix, state):
    """Leave out batch-norm statistics, which move whatever the learning rate."""
    return {
        name.removeprefix(prefix): value
        for name, value in state.items()
        if name.startswith(prefix) and name.endswith(('weight', 'bias')) and 'fc.' not in name
    }


@pytest.mark.parametrize(
    'kind', ['ours', 'torchgeo', 'network', 'encoder', 'timm', 'classifier', 'other classes']
)
def test_a_file_as_weights(kind):
    classes = {'num_classes': 5} if kind == 'other classes' else {'task': 'binary'}
    stock = SemanticSegmentation('unet', 'tu-test_resnet', **classes)
    expected, prefix = stock.model.state_dict(), ''
    if kind == 'ours':
        torchgeo('fit', *config(None, UNET | {'lr': 0.1}, ONCE))
        file, expected = saved(), parameters('mean_teacher.teacher.', saved()['state_dict'])
    elif kind in ('torchgeo', 'other classes'):
        file = {'state_dict': stock.state_dict(), 'hyper_parameters': dict(stock.hparams)}
    elif kind in ('network', 'encoder'):
        file = (stock.model if kind == 'network' else stock.model.encoder).state_dict()
    else:
        file = expected = timm.create_model('test_resnet').state_dict()
        prefix = 'encoder.model.'
        if kind == 'classifier':
            file = {'state_dict': {f'model.{name}': value for name, value in file.items()}}
    if kind in ('encoder', 'other classes'):
        expected, prefix = stock.model.encoder.state_dict(), 'encoder.'
    torch.save(file, 'weights.pt')
    torchgeo('fit', *config(None, UNET | {'weights': 'weights.pt'}, ONCE), '--seed_everything', 9)
    for network in ('model.', 'mean_teacher.teacher.'):
        found = parameters(network + prefix, saved()['state_dict'])
        torch.testing.assert_close(found, parameters('', expected))


@pytest.mark.parametrize(
    ('model', 'message'),
    [
        (UNET | {'weights': 'other.pt'}, 'fits neither this network nor its encoder'),
        (UNET | {'weights': 'image.tif'}, 'weights: image.tif is damaged'),
        (UNET | {'weights': 'nowhere.pt'}, 'neither a file nor'),
        ({'weights': True}, 'fcn has no ImageNet weights'),
        ({'freeze_backbone': True}, 'no effect on model=fcn'),
        ({'model': 'unet', 'backbone': 'tu-swin_tiny_patch4_window7_224'}, 'patch_size=.*224'),
        ({'model': 'unet', 'backbone': 'resnet19'}, 'resnet19'),
    ],
)
def test_check_refuses(model, message):
    torch.save({'conv.weight': torch.ones(1)}, 'other.pt')
    with pytest.raises(ValueError, match=message):
        aio2('check', *config(None, model))


@pytest.fixture
def served(monkeypatch):
    state = timm.create_model('resnet18').state_dict()
    monkeypatch.setattr(WeightsEnum, 'get_state_dict', lambda *_, **__: state)
    return state


def sentinel(scale, names=('B02', 'B03', 'B04'), **more):
    image = picture(bands=len(names)).astype('f4') * scale
    files = [raster(f'T33_{name}_10m.tif', band) for name, band in zip(names, image, strict=True)]
    return town() | {'images': [files], 'val_fraction': 0} | more


def test_torchgeos_weights_get_their_own_scaling(served):
    model = UNET | {'backbone': 'resnet18', 'weights': RGB}
    torchgeo('fit', *config(sentinel(20, bands=[3, 2, 1]), model, ONCE))
    state = saved()['state_dict']
    assert (state['band_mean'].tolist(), state['band_std'].tolist()) == ([0] * 3, [10_000] * 3)
    assert torch.equal(state['model.encoder.conv1.weight'], served['conv1.weight'])


@pytest.mark.parametrize(
    ('data', 'message'),
    [
        ({'scale': 20}, "takes the bands .'B4', 'B3', 'B2'.*T33_B02"),
        ({'scale': 20, 'names': ['B08', 'B04', 'B03']}, 'takes the bands'),
        ({'scale': 20, 'names': list('wxyz')}, 'takes the bands'),
        ({'scale': 1, 'bands': [3, 2, 1]}, r'expects values of the order of 1e\+04'),
        ({'scale': 0.002, 'bands': [3, 2, 1]}, 'expects values'),
    ],
)
def test_torchgeos_weights_refuse_other_imagery(served, data, message):
    with pytest.raises(ValueError, match=message):
        aio2('check', *config(sentinel(**data), UNET | {'backbone': 'resnet18', 'weights': RGB}))


def test_offline_the_refusal_is_one_line():
    torchgeo('fit', *config(None, UNET, ONCE))
    arguments = [*config(None, UNET), '--model.weights', 'true']
    offline = os.environ | {'HF_HUB_OFFLINE': '1', 'HF_HUB_CACHE': 'empty'}
    command = [sys.executable, '-m', 'torchgeo', 'fit', *arguments]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert 'Traceback' not in result.stderr
    assert result.stderr.splitlines()[-1].startswith('Error: weights=true could not be downloaded')
    assert '`weights: false`' in result.stderr.splitlines()[-1]


@pytest.mark.parametrize('command', ['predict', 'fit', 'export'])
def test_a_checkpoint_needs_no_download(command, monkeypatch):
    torchgeo('fit', *config(None, UNET, ONCE))
    create = timm.create_model

    def offline(*arguments, pretrained=False, **options):
        assert not pretrained
        return create(*arguments, **options)

    monkeypatch.setattr(timm, 'create_model', offline)
    arguments = [
        *config(None, UNET | {'weights': True}, None, {}),
        '--ckpt_path',
        last_checkpoint(),
    ]
    (aio2 if command == 'export' else torchgeo)(command, *arguments)
    if command == 'predict':
        with rasterio.open(next(Path().rglob('*_probabilities.tif'))) as file:
            assert 0 < file.read().min() < file.read().max() < 1
    else:
        assert read_run('review/corrections.gpkg')['epoch'] == 1 + (command == 'fit')


@pytest.mark.parametrize('given', [True, 'true', 'False'])
def test_imagenet_weights_reach_student_and_teacher(given, monkeypatch):
    create = timm.create_model

    def served(*arguments, pretrained=False, **options):
        encoder = create(*arguments, **options)
        encoder.bn1.weight.data.fill_(7 if pretrained else 1)
        return encoder

    monkeypatch.setattr(timm, 'create_model', served)
    typed = [] if given is True else ['--model.weights', given]
    torchgeo('fit', *config(None, UNET | {'weights': given is True}, ONCE), *typed)
    for network in ('model', 'mean_teacher.teacher'):
        weight = saved()['state_dict'][f'{network}.encoder.model.bn1.weight']
        assert weight.unique().tolist() == [1 if given == 'False' else 7]
