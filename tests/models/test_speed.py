import numpy as np
import pytest
import rasterio
import segmentation_models_pytorch as smp
import torch
from torch import nn

from tests.making import config, last_checkpoint, picture, raster, torchgeo
from torchgeo_aio2 import Predictor
from torchgeo_aio2.inference import windows
from torchgeo_aio2.models.compact import CompactUNet
from torchgeo_aio2.models.speed import MARGIN, folded, margin_needed


def unet():
    return smp.Unet('resnet18', encoder_weights=None)


class Forked(nn.Module):
    """Uses a convolution's output twice, so that its batch norm must stay."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)

    def forward(self, x):
        x = self.convolution(x)
        return x + self.norm(x)


@pytest.mark.parametrize(
    ('make', 'left'), [(unet, 0), (lambda: CompactUNet(3, 1, False, False), 0), (Forked, 1)]
)
@torch.no_grad()
def test_folding_batch_norm_changes_no_result(make, left):
    torch.manual_seed(0)
    network, x = make(), torch.randn(2, 3, 64, 64)
    network(3 * x + 1)
    quick = folded(network.eval(), x[:1])
    assert sum(isinstance(part, nn.BatchNorm2d) for part in quick.modules()) == left
    torch.testing.assert_close(quick(x), network(x), atol=1e-3, rtol=1e-3)


class Fixed(nn.Module):
    def forward(self, x):
        return x + torch.zeros(256, 256)


@pytest.mark.parametrize(
    ('make', 'side', 'expected'),
    [
        (unet, 256, MARGIN),
        (unet, 64, None),
        (Fixed, 256, None),
        (lambda: smp.DeepLabV3Plus('resnet18', encoder_weights=None), 256, None),
    ],
)
@torch.no_grad()
def test_only_networks_that_can_take_them_get_large_windows(make, side, expected):
    assert margin_needed(make().eval(), torch.zeros(1, 3, side, side)) == expected


def predicted(arguments, name, **settings):
    writer = {'class_path': 'torchgeo_aio2.WritePredictions'}
    writer['init_args'] = {'output_dir': name} | settings
    torchgeo('predict', *arguments, f'--trainer.callbacks=[{writer}]')
    with rasterio.open(f'{name}/wide_probabilities.tif') as file:
        return file.read(1)


def test_large_windows_leave_no_seams_and_bfloat16_is_close(monkeypatch):
    monkeypatch.setattr(windows, 'BLOCK', 200)
    monkeypatch.setattr(windows, 'CPU_SIDE', 160)
    monkeypatch.setattr(windows, 'has_bfloat16', lambda device: True)
    arguments = config(None, {'lr': 0.05})
    torchgeo('fit', *arguments)
    image = np.tile(picture(), (3, 5))
    arguments += [
        '--ckpt_path',
        last_checkpoint(),
        '--data.predict_images',
        raster('wide.tif', image),
    ]
    at_once = Predictor.from_checkpoint(last_checkpoint())(image)[1].numpy()
    exact = predicted(arguments, 'exact', mixed_precision=False)
    # Inside a block, a window's padded edge keeps its small share of the blend.
    np.testing.assert_allclose(exact, at_once, atol=1 / windows.BLENDED)
    np.testing.assert_allclose(exact[198:202, 198:202], at_once[198:202, 198:202], atol=1e-4)
    assert 0 < np.abs(predicted(arguments, 'quick') - exact).max() < 0.03
