"""The methods, and the runs that the tables need."""

from itertools import product

from benchmarks.accuracy.baselines import (
    Annealed,
    Bootstrapping,
    PixelWise,
    Relaxation,
    SuperpixelVote,
)
from benchmarks.accuracy.training import FEW, Run
from torchgeo_aio2 import AIO2Segmentation, CCTSegmentation, MultiDomainCCTSegmentation

PAPER = {
    'trigger': 'act',
    'o2c_boundary': 'soft',
    'o2c_filter_size': 5,
    'o2c_near_weight': 1,
    'o2c_ignore_touching': False,
    'o2c_confident': False,
    'align': False,
}
#: Fixed starts of correction, as shares of the run.
STARTS = {'start10': 0.1, 'start30': 0.3, 'start50': 0.5}
#: Each method's task and its settings.
METHODS = {
    'uncorrected': (AIO2Segmentation, {'trigger': 'never', 'align': False}),
    'paper': (AIO2Segmentation, PAPER),
    'ours': (AIO2Segmentation, {}),
    'pixel-wise': (PixelWise, {}),
    'bootstrapping': (Bootstrapping, {'trigger': 0}),
    'relaxation': (Relaxation, {'trigger': 'never'}),
    'superpixels': (SuperpixelVote, {'trigger': 0}),
    'annealed': (Annealed, {'trigger': 'never'}),
    'cct': (CCTSegmentation, {}),
    'cct-weak': (CCTSegmentation, {}),
    'cct+ours': (AIO2Segmentation, {'cct': True}),
    'cct-domains': (MultiDomainCCTSegmentation, {}),
    **{name: (AIO2Segmentation, {'trigger': share}) for name, share in STARTS.items()},
}
MAIN = ('uncorrected', 'paper', 'ours')


def runs():
    """Yield every run, the most telling first."""
    mass = 'massachusetts'
    for data in (mass, 'banepa', 'dubai'):
        yield Run(data, 'complete', 'uncorrected')
        yield from (Run(data, 'drop50', method) for method in MAIN)
        yield Run(data, 'complete', 'ours')
    for labels in ('drop70', 'drop30', 'blocks50'):
        yield from (Run(mass, labels, method) for method in MAIN)
    for seed in (1, 2):
        yield Run(mass, 'complete', 'uncorrected', seed)
        yield from (Run(mass, 'drop50', method, seed) for method in MAIN)
    yield from (Run(mass, 'drop50', method) for method in ('pixel-wise', 'bootstrapping'))
    yield from (Run('dubai', 'drop50', method) for method in ('relaxation', 'superpixels'))
    for weights in ('imagenet', 'random'):
        yield from (Run(mass, 'drop50', 'ours', 0, weights, epoch) for epoch in (10, 40, 400))
        yield from (Run(mass, 'drop50', method, 0, weights) for method in STARTS)
    for (data, labels), seed in product(FEW.items(), range(3)):
        yield from (
            Run(data, labels, method, seed) for method in ('uncorrected', 'annealed', 'cct')
        )
    yield Run('dubai', 'few10+complete', 'cct-weak')
    yield Run('both', 'few+complete', 'cct-domains')
    yield from (
        Run(mass, 'few5+drop50', method) for method in ('uncorrected', 'ours', 'cct', 'cct+ours')
    )
