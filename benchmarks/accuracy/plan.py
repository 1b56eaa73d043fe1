"""The methods, and the runs that the tables need."""

from itertools import product

from torchgeo_aio2 import AIO2Segmentation, CCTSegmentation

from .baselines import Bootstrapping, PixelWise, Relaxation, SuperpixelVote
from .training import Run

PAPER = {
    'trigger': 'act',
    'o2c_boundary': 'soft',
    'o2c_filter_size': 5,
    'o2c_near_weight': 1,
    'o2c_ignore_touching': False,
    'o2c_confident': False,
}
#: Each method's task and its settings.
METHODS = {
    'uncorrected': (AIO2Segmentation, {'trigger': 'never'}),
    'paper': (AIO2Segmentation, PAPER),
    'ours': (AIO2Segmentation, {}),
    'pixel-wise': (PixelWise, {}),
    'bootstrapping': (Bootstrapping, {'trigger': 0}),
    'relaxation': (Relaxation, {'trigger': 'never'}),
    'superpixels': (SuperpixelVote, {'trigger': 0}),
    'cct': (CCTSegmentation, {}),
    'cct-weak': (CCTSegmentation, {}),
    'cct+ours': (AIO2Segmentation, {'cct': True}),
}
MAIN = ('uncorrected', 'paper', 'ours')


def runs():
    """Yield every run, the most telling first."""
    mass = 'massachusetts'
    for data in (mass, 'banepa', 'dubai'):
        yield Run(data, 'complete', 'uncorrected')
        yield from (Run(data, 'drop50', method) for method in MAIN)
        yield Run(data, 'complete', 'ours')
    for labels in ('drop70', 'drop30', 'blocks50', 'shifted'):
        yield from (Run(mass, labels, method) for method in MAIN)
    for seed in (1, 2):
        yield Run(mass, 'complete', 'uncorrected', seed)
        yield from (Run(mass, 'drop50', method, seed) for method in MAIN)
    yield from (Run(mass, 'drop50', method) for method in ('pixel-wise', 'bootstrapping'))
    yield from (Run('dubai', 'shifted', method) for method in MAIN)
    for labels, method in product(('drop50', 'shifted'), ('relaxation', 'superpixels')):
        yield Run('dubai', labels, method)
    for (data, labels), seed in product(
        [(mass, 'few5+complete'), ('dubai', 'few10+complete')], range(3)
    ):
        yield from (Run(data, labels, method, seed) for method in ('uncorrected', 'cct'))
    yield Run('dubai', 'few10+complete', 'cct-weak')
    yield from (
        Run(mass, 'few5+drop50', method) for method in ('uncorrected', 'ours', 'cct', 'cct+ours')
    )
