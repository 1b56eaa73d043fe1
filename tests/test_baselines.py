import math

import numpy as np
import pytest
import torch

from benchmarks.accuracy.baselines import Bootstrapping, PixelWise, RelaxedLoss, majority_vote
from tests.making import HOUSES, MAPPED, Perfect, burnt, config, saved, torchgeo


def test_relaxation_forgives_either_class_at_a_border():
    labels = torch.tensor([[[0, 0, 1, 1, 255]]])
    assert RelaxedLoss()(torch.zeros(1, 1, 1, 5), labels) == pytest.approx(math.log(2) / 2)


def test_a_vote_respects_fixed_classes_and_ignored_pixels():
    labels, regions = torch.tensor([1, 1, 0, 2, 2, 2, 255, 0, 1]), torch.tensor([1] * 7 + [0] * 2)
    assert majority_vote(labels, regions, 3, [2]).tolist() == [1, 1, 1, 2, 2, 2, 255, 0, 1]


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


@pytest.mark.parametrize('name', ['PixelWise', 'Bootstrapping', 'SuperpixelVote', 'Relaxation'])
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
