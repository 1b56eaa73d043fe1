import math

import numpy as np
import pytest
import torch

from benchmarks.accuracy.baselines import Bootstrapping, PixelWise, RelaxedLoss
from benchmarks.accuracy.regions import majority_vote
from tests.making import HOUSES, MAPPED, Perfect, burnt, config, saved, torchgeo


def test_relaxation_forgives_either_class_at_a_border():
    labels = torch.tensor([[[0, 0, 1, 1, 255]]])
    assert RelaxedLoss()(torch.zeros(1, 1, 1, 5), labels) == pytest.approx(math.log(2) / 2)


def test_each_region_takes_its_commonest_class():
    labels, regions = np.array([1, 1, 0, 0, 0, 1, 0, 1]), np.array([1, 1, 1, 2, 2, 2, 0, 0])
    assert majority_vote(labels, regions).tolist() == [1, 1, 1, 0, 0, 0, 0, 1]


def corrected(rule):
    """Apply a rule to the town, of which the network is 99.9% sure; return the objects."""
    task = type('Task', (Perfect, rule), {})(task='binary')
    x = torch.tensor(9 * burnt(HOUSES) - 3.5).float().expand(1, 3, -1, -1)
    target, weight = task.correct(x, task.model(x), torch.tensor(burnt(MAPPED))[None].long(), {})
    assert weight is None
    return (target[0] if target.ndim == 3 else target[0, 1]).numpy()


def test_pixel_wise_relabels_all_that_the_teacher_is_sure_of():
    np.testing.assert_array_equal(corrected(PixelWise), burnt(HOUSES))


def test_bootstrapping_blends_label_and_prediction():
    expected = 0.7 * burnt(MAPPED) + 0.3 * burnt(HOUSES)
    np.testing.assert_allclose(corrected(Bootstrapping), expected, atol=1e-3)


@pytest.mark.parametrize('name', ['PixelWise', 'Bootstrapping', 'Relaxation'])
def test_each_changes_what_is_learnt(name):
    weights = []
    for task in (f'benchmarks.accuracy.baselines.{name}', 'torchgeo_aio2.AIO2Segmentation'):
        changed = name in task and name != 'Relaxation'
        torchgeo(
            'fit',
            *config(
                None,
                {'trigger': 0 if changed else 'never', 'lr': 0.1},
                {'max_epochs': 10, 'limit_val_batches': 0},
                task=task,
            ),
        )
        weights.append(saved()['state_dict']['model.last.weight'])
    assert weights[0].isfinite().all() and not torch.equal(*weights)
