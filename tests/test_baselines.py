import math

import pytest
import torch

from benchmarks.accuracy.baselines import RelaxedLoss, majority_vote
from tests.making import config, saved, torchgeo


def test_relaxation_forgives_either_class_at_a_border():
    labels = torch.tensor([[[0, 0, 1, 1, 255]]])
    assert RelaxedLoss()(torch.zeros(1, 1, 1, 5), labels) == pytest.approx(math.log(2) / 2)


def test_a_vote_respects_fixed_classes_and_ignored_pixels():
    labels, regions = torch.tensor([1, 1, 0, 2, 2, 2, 255, 0, 1]), torch.tensor([1] * 7 + [0] * 2)
    assert majority_vote(labels, regions, 3, [2]).tolist() == [1, 1, 1, 2, 2, 2, 255, 0, 1]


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
