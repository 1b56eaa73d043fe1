"""What is measured on ground that the network is not taught."""

import numpy as np
import pytest
import shapely
from affine import Affine

from tests.making import (
    EXACT,
    HOUSES,
    MAPPED,
    MISSING,
    PLACE,
    Perfect,
    config,
    picture,
    raster,
    saved,
    torchgeo,
    vector,
)
from tests.tasks.test_aio2 import logged, phase

EAST = Affine.translation(96, 0)


def memorised():
    """A town in which `Perfect` sees only the mapped houses, and one in which it sees all."""
    shapes = [*MAPPED, *(shapely.affinity.translate(house, 96) for house in MAPPED)]
    data = {'images': raster('a.tif', picture(MAPPED)), 'labels': vector('a.gpkg', shapes)}
    return data | EXACT | {'val_images': raster('b.tif', picture(HOUSES), PLACE @ EAST)}


def test_a_memorised_map_does_not_look_complete():
    torchgeo('fit', *config(memorised(), {'trigger': 1}, task='tests.making.Perfect'))
    assert logged('train_teacher_iou') == [1, 1]
    assert logged('completeness/object') == pytest.approx([0.5, 0.5], abs=0.02)
    assert logged('added_trust/object') == [0, 1]


def test_separate_validation_labels_never_steer():
    data = memorised() | {'val_labels': vector('b.gpkg', MISSING, PLACE @ EAST)}
    torchgeo('fit', *config(data, {'trigger': 1}, task='tests.making.Perfect'))
    assert logged('added_trust/object') == [0, 0] and not phase()['unseen_curve']


class Memorising(Perfect):
    def _score_teacher(self):
        return 0.3 * 1.1**self.current_epoch, 0.1, 0.1


@pytest.mark.parametrize('steps', [10, 40])
def test_the_trigger_fires_by_steps_while_the_training_curve_still_rises(steps):
    data = memorised() | {'length': steps, 'batch_size': 1}
    trainer = {'max_epochs': 100, 'max_steps': 200, 'log_every_n_steps': 10}
    torchgeo('fit', *config(data, None, trainer, task=f'{__name__}.Memorising'))
    assert 'held-out' in phase()['reason'] and phase()['start'] * steps == 80
    assert saved()['global_step'] == 200 and np.diff(phase()['curve']).min() > 0
