import os
import subprocess
import sys
from hashlib import blake2s
from pathlib import Path

import pytest
import timm
import torch
import yaml

from tests.making import config, last_checkpoint, picture, raster, saved, torchgeo, town
from torchgeo_aio2 import AIO2Segmentation, Predictor
from torchgeo_aio2.callbacks import auto
from torchgeo_aio2.models import networks
from torchgeo_aio2.models.compact import BACKBONE

UNNAMED = {'model': None, 'trigger': 1}


def same_encoder(state, bands=3):
    pretrained = timm.create_model(BACKBONE, True, in_chans=bands).state_dict()
    own = {k.removeprefix('model.encoder.'): v for k, v in state.items() if 'model.enc' in k}
    return all(torch.equal(value.cpu(), pretrained[name]) for name, value in own.items())


@pytest.mark.parametrize('bands', [1, 3, 13])
def test_the_default_is_pretrained_and_frozen_on_a_small_site(bands):
    image = picture(bands=bands).astype('u2')
    arguments = config(town() | {'images': raster('a.tif', image)}, UNNAMED)
    torchgeo('fit', *arguments)
    assert same_encoder(saved()['state_dict'], bands)
    assert Predictor.from_checkpoint(last_checkpoint())(image[:, :37, :50]).shape == (2, 37, 50)
    torchgeo('fit', *arguments, '--ckpt_path', last_checkpoint(), '--trainer.max_epochs=3')
    assert same_encoder(saved()['state_dict'], bands) and saved()['epoch'] == 2


@pytest.mark.parametrize(
    ('settings', 'limit'),
    [({}, 1000), ({'freeze_backbone': False}, 1e9), ({'weights': False}, 1e9)],
)
def test_the_encoder_learns_on_a_large_site_or_from_random_weights(settings, limit, monkeypatch):
    monkeypatch.setattr(networks, 'FROZEN_PIXELS', limit)
    torchgeo('fit', *config(None, UNNAMED | settings))
    assert saved()['hyper_parameters']['freeze_backbone'] is False
    assert saved()['state_dict']['model.encoder.bn1.num_batches_tracked'] >= 4
    assert not same_encoder(saved()['state_dict'])


@pytest.mark.parametrize(
    ('named', 'expected'), [({'backbone': 'resnet18'}, 'resnet18'), ({'model': 'unet'}, 'resnet50')]
)
def test_naming_a_model_or_a_backbone_keeps_torchgeos_meaning(named, expected):
    task = AIO2Segmentation(task='binary', **named)
    assert task.model.name == f'u-{expected}'
    assert all(parameter.requires_grad for parameter in task.model.parameters())


def test_what_the_compact_network_cannot_do_is_refused():
    with pytest.raises(ValueError, match='has its own encoder'):
        AIO2Segmentation(model='compact', backbone='resnet18')
    with pytest.raises(ValueError, match='Load the checkpoint with Predictor'):
        AIO2Segmentation(task='binary', weights=False).save_network('a.ckpt')


def test_offline_the_message_names_the_setting_and_nothing_is_written():
    files = town()
    offline = os.environ | {'HF_HUB_OFFLINE': '1', 'HF_HUB_CACHE': str(Path('empty').absolute())}
    command = [Path(sys.executable).with_name('torchgeo-aio2'), 'repair', *files.values()]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert result.returncode and '`weights: false`' in result.stderr
    assert 'Traceback' not in result.stderr and not Path('runs/repair/config.yaml').exists()


@pytest.mark.parametrize(
    ('fast', 'given', 'expected'),
    [(True, None, 'bf16-mixed'), (False, None, '32-true'), (True, '32-true', '32-true')],
)
def test_precision_follows_the_device_unless_it_is_given(fast, given, expected, monkeypatch):
    monkeypatch.setattr(auto, 'has_bfloat16', lambda device: fast)
    types = set()

    def watch(module, inputs, output):
        if isinstance(module, networks.CompactUNet) and module.training:
            types.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(watch):
        torchgeo('fit', *config(None, UNNAMED | {'weights': False}, {'precision': given}))
    assert types == {torch.bfloat16 if 'bf16' in expected else torch.float32}
    recorded = yaml.safe_load(Path('run/version_0/config.yaml').read_text())
    assert recorded['trainer']['precision'] == expected


def test_the_weights_of_released_checkpoints_keep_their_names_and_shapes():
    state = networks.CompactUNet(3, 1, pretrained=False, frozen=True).state_dict()
    layout = repr([(name, tuple(value.shape)) for name, value in state.items()])
    assert blake2s(layout.encode(), digest_size=8).hexdigest() == 'f355242219c48478'
