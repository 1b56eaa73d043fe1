from pathlib import Path

import geopandas
import pytest
import torch
from affine import Affine

from tests.making import (
    MAPPED,
    PLACE,
    Perfect,
    burnt,
    config,
    last_checkpoint,
    picture,
    raster,
    saved,
    torchgeo,
    town,
    vector,
)
from tests.tasks.test_aio2 import EVERY_EPOCH, PERFECT, logged
from torchgeo_aio2.methods.metrics import class_scores, omission_proof_score


class Scored(Perfect):
    def log(self, name, value, **options):
        scores = [0.9, 0.5, 0.6, 0.597, 0.58, 0.4, 0.3]
        super().log(name, scores[self.current_epoch] if name == 'val_score' else value, **options)


def fit(trainer=(), *more, separate=True):
    data = town()
    if separate:
        there = PLACE @ Affine.translation(900, 0)
        data['val_images'] = raster('val.tif', picture(), there)
        data['val_labels'] = raster('val_mask.tif', burnt(MAPPED), there)
    trainer = {'max_epochs': 6} | dict(trainer)
    task = 'tests.callbacks.test_best.Scored'
    torchgeo('fit', *config(data, {'trigger': 1}, trainer, {}, task=task), *more)
    latest = max(Path('review').glob('*.gpkg'), key=lambda path: len(path.name))
    return geopandas.read_file(latest, layer='run')['epoch'][0]


def test_the_score_prefers_finding_unlabelled_objects_to_missing_labelled_ones():
    """Of 1,000 object pixels 300 are labelled; one model finds all, the other a fifth of each."""
    finds, shy = torch.tensor([[9000, 700], [0, 300]]), torch.tensor([[9560, 140], [240, 60]])
    assert omission_proof_score(finds, 0) == pytest.approx(0.3**0.5)
    assert omission_proof_score(shy, 0) == pytest.approx((0.3 * 0.2) ** 0.5)
    assert class_scores(shy)['Recall'][0] > class_scores(finds)['Recall'][0]
    assert omission_proof_score(torch.tensor([[5, 1], [0, 0]]), 0) == 0


def test_the_score_is_logged():
    there = PLACE @ Affine.translation(900, 0)
    data = town() | {
        'val_images': raster('val.tif', picture(), there),
        'val_labels': raster('val_mask.tif', burnt(MAPPED), there),
    }
    torchgeo('fit', *config(data, task=PERFECT))
    assert logged('val_score') == pytest.approx([0.5**0.5] * 2)


def test_the_latest_of_the_best_after_the_trigger_is_kept_and_exported():
    assert fit() == 4
    folder = last_checkpoint().parent
    assert {path.name: saved(path)['epoch'] for path in folder.iterdir()} == {
        'best.ckpt': 3,
        'epoch=5-step=12.ckpt': 5,
    }


def test_a_score_on_a_handful_of_held_out_objects_must_fall_further():
    assert fit(separate=False) == 5


@pytest.mark.parametrize('after', [1, 3, 4, 5, 6])
@pytest.mark.parametrize('logger', [{}, {'logger': False}])
def test_a_resumed_run_exports_what_an_unbroken_one_does(after, logger):
    stop = {'class_path': 'tests.tasks.test_aio2.Stop', 'init_args': {'after': after}}
    fit({'callbacks': [stop]} | logger)
    Path('run').rename('moved')
    assert fit(logger, '--ckpt_path', next(Path('moved').rglob('epoch=*.ckpt'))) == 4
    assert saved(next(Path('run').rglob('best.ckpt')))['epoch'] == 3


def test_scores_on_other_data_do_not_count():
    fit()
    path, earlier = last_checkpoint(), last_checkpoint().with_name('best.ckpt')
    other = ['--data.labels', vector('fewer.gpkg', MAPPED[1:])]
    assert fit({'max_epochs': 7}, '--ckpt_path', path, *other) == 7
    assert saved(earlier)['epoch'] == 3


@pytest.mark.parametrize('trainer', [{'limit_val_batches': 0}, {'callbacks': [EVERY_EPOCH]}])
def test_no_best_without_validation_or_beside_the_users_own_callback(trainer):
    assert fit(trainer) == 6
    assert not list(Path().rglob('best*'))
