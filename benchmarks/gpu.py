"""Check and time the CUDA path: ``python -m benchmarks.gpu``.

It needs torch, torchvision, SciPy, scikit-image and cuCIM, and no geo library. ``cpu`` as an
argument tries the script itself where there is no GPU.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import nn
from torchvision.models import resnet50
from torchvision.models.feature_extraction import create_feature_extractor

from benchmarks.speed.timing import race
from tests.plain_o2c import plain_o2c
from torchgeo_aio2 import MeanTeacherWrapper, online_object_correction
from torchgeo_aio2.methods.aio2.calibration import Calibration
from torchgeo_aio2.methods.aio2.completeness import CompletenessEstimator
from torchgeo_aio2.methods.aio2.o2c import missed_objects
from torchgeo_aio2.methods.aio2.rule import CorrectionRule
from torchgeo_aio2.methods.aio2.settings import Settings
from torchgeo_aio2.methods.cct.consistency import CrossConsistency
from torchgeo_aio2.methods.cct.features import FeatureHook
from torchgeo_aio2.methods.cct.perturbations import PERTURBATIONS
from torchgeo_aio2.methods.components import labeller
from torchgeo_aio2.methods.losses import SegmentationLoss

DEVICE = sys.argv[1] if len(sys.argv) > 1 else 'cuda'
ON_GPU = DEVICE == 'cuda'


class UNet(nn.Module):
    """A ResNet-50 U-Net with the widths of the one that TorchGeo builds."""

    def __init__(self):
        super().__init__()
        self.encoder = create_feature_extractor(
            resnet50(), ['relu', *(f'layer{n}' for n in range(1, 5))]
        )
        widths = zip((3072, 768, 384, 128, 32), (256, 128, 64, 32, 16), strict=True)
        self.blocks = nn.ModuleList(
            nn.Sequential(*self._unit(a, b), *self._unit(b, b)) for a, b in widths
        )
        self.head = nn.Conv2d(16, 1, 3, padding=1)

    @staticmethod
    def _unit(inputs, outputs):
        return (
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        )

    def forward(self, x):
        *skips, x = self.encoder(x).values()
        for block in self.blocks:
            x = nn.functional.interpolate(x, scale_factor=2)
            x = block(torch.cat([x, skips.pop()], 1) if skips else x)
        return self.head(x)


def batch(seed, count, classes, side):
    rng = np.random.default_rng(seed)
    field = gaussian_filter(rng.normal(size=(count, classes, side, side)), (0, 0, 3, 3)) * 30 - 3
    logits = torch.from_numpy(field).float()
    scores = (logits.softmax(1) if seed % 2 else logits.sigmoid()).numpy()
    return (field.argmax(1) * (rng.random((count, side, side)) < 0.005)), scores


def correct(labels, scores, *settings):
    classes = list(range(1, scores.shape[1]))
    return online_object_correction(labels, scores, classes, *settings, background_class=0)


def on_device(*arrays):
    return [torch.from_numpy(array).to(DEVICE) for array in arrays]


def check_results():
    reference = np.load(Path(__file__).parents[1] / 'tests/reference/o2c_binary.npz')
    p = reference['prediction'].astype(np.float32)
    result = correct(*on_device(reference['labels'], np.stack([1 - p, p], 1)))
    np.testing.assert_array_equal(result.cpu(), reference['hard'])
    for seed in range(40):
        labels, scores = batch(seed, 3, 2 + seed % 3, 97)
        settings = ['priority_order', 'teacher_confidence'][seed // 2 % 2], [-1, 5][seed // 20]
        expected = plain_o2c(labels, scores, list(range(1, scores.shape[1])), *settings, 0)
        np.testing.assert_array_equal(
            correct(*on_device(labels, scores), *settings).cpu(), expected
        )
    print(f'{DEVICE} equals the CPU bit for bit; the labeller was {labeller(DEVICE)}')


def finished(function):
    return lambda: (function(), ON_GPU and torch.cuda.synchronize())


def time_o2c(count, side):
    labels, scores = on_device(*batch(0, count, 2, side))
    network, x = UNet().to(DEVICE), torch.randn(count, 3, side, side, device=DEVICE)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)

    def step():
        with torch.autocast(DEVICE, torch.bfloat16):
            SegmentationLoss()(network(x), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    def loop():
        on_device(plain_o2c(labels.cpu().numpy(), scores.cpu().numpy(), [1], background=0))

    contenders = {'ours': lambda: correct(labels, scores), 'loop': loop, 'step': step}
    times = race({name: finished(run) for name, run in contenders.items()}, 15)
    ours, plain, whole = times.values()
    print(
        f'O2C on {count}×{side}²: {ours * 1e3:.1f} ms, '
        f'{plain / ours:.1f}× the loop, {ours / whole:.1%} of a step'
    )


def count_synchronisations():
    labels, scores = on_device(*batch(0, 2, 2, 64))
    pair, z = (
        MeanTeacherWrapper(nn.Conv2d(2, 1, 1).to(DEVICE)),
        torch.rand(2, 8, 16, 16, device=DEVICE),
    )
    rule, pseudo_labels = CorrectionRule([1], 0), Settings().pseudo_labels
    calibration, evidence = Calibration(2).to(DEVICE), CompletenessEstimator(2).to(DEVICE)

    def targets():
        raised = calibration(scores, labels, rule.classes)
        missed = missed_objects(labels, raised, rule, certain=evidence(labels, raised, rule))
        pseudo_labels.target(labels, missed, rule, evidence.correction_weights())
        pseudo_labels.weight(labels, raised, missed, rule, evidence.correction_weights())

    parts = {
        'teacher update': pair.update,
        'loss': lambda: SegmentationLoss()(pair(scores), labels).backward(),
        'O2C': lambda: correct(labels, scores),
        'the default targets': targets,
    }
    for name in PERTURBATIONS:
        module = CrossConsistency(FeatureHook('', 8, 4), 1, {name: 2}).to(DEVICE)
        parts[name] = lambda module=module: module(z, scores, labels < 9)[0].backward()
    if ON_GPU:
        with warnings.catch_warnings(action='ignore'):  # That the mode is a prototype.
            torch.cuda.set_sync_debug_mode('warn')
    for name, run in parts.items():
        with (
            warnings.catch_warnings(record=True, action='always') as caught,
            torch.autocast(DEVICE, torch.bfloat16),
        ):
            run()
        waits = sum('synchronizing CUDA' in str(warning.message) for warning in caught)
        print(f'{name} ran under bf16, with {waits} host synchronisations by torch')


if __name__ == '__main__':
    print(
        torch.cuda.get_device_name() if ON_GPU else 'No GPU: these figures say nothing about one.'
    )
    check_results()
    for size in [(64, 256), (16, 512)] if ON_GPU else [(2, 64)]:
        time_o2c(*size)
    count_synchronisations()
