"""A checkpoint against the settings and the data of a later command."""

import shutil
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import torch
import yaml
from lightning import Trainer

from tests.making import (
    EXACT,
    HOUSES,
    MAPPED,
    MISSING,
    Brightness,
    aio2,
    burnt,
    config,
    last_checkpoint,
    module,
    on_grid,
    picture,
    raster,
    saved,
    torchgeo,
    town,
    vector,
)
from tests.tasks.test_aio2 import ACT, PERFECT, SCRIPTED, assert_same_weights, logged
from tests.tasks.test_cct import CCT, domains_config, with_unlabelled
from torchgeo_aio2 import AIO2Segmentation

LONGER = ['--trainer.max_epochs', 3]
VERSION_1 = Path(__file__).parents[1] / 'fixtures/v1.ckpt'


def rate():
    return saved()['optimizer_states'][0]['param_groups'][0]['lr']


def with_checkpoint(command, arguments, path):
    if command in ('export', 'check'):
        more = ['--output-dir', 'out'] if command == 'export' else []
        aio2(command, *arguments, '--ckpt_path', path, *more)
    else:
        torchgeo(command, *arguments, '--ckpt_path', path, *LONGER)


def kinds(names, **more):
    labels = vector(f'of{"-".join(map(str, names))}.gpkg', kind=(list(names) * 8)[:8])
    return town() | {'labels': labels, 'test_labels': labels, 'class_field': 'kind'} | more


@pytest.mark.parametrize('command', ['fit', 'validate', 'test', 'export', 'check'])
@pytest.mark.parametrize(
    ('task', 'before', 'after'),
    [
        ('binary', ['house'], ['shed']),
        ('multiclass', ['house', 'shed'], ['shed', 'house']),
        ('multiclass', [10, 20], [10, 20, 30]),
    ],
)
def test_other_classes_are_refused(command, task, before, after):
    torchgeo('fit', *config(kinds(before, classes=before), {'task': task}, {'max_epochs': 1}))
    arguments = config(kinds(after, classes=after), {'task': task})
    with pytest.raises(ValueError, match=f'model has the classes.*{before[0]}.*labels have'):
        with_checkpoint(command, arguments, last_checkpoint())
    assert not Path('out').exists()


@pytest.mark.parametrize('labels', ['spelling', 'group', 'no field', 'mask'])
def test_the_same_class_in_other_labels_is_accepted(labels):
    torchgeo('fit', *config(kinds(['house']), task=PERFECT))
    data = {
        'spelling': lambda: kinds([' HOUSE']),
        'group': lambda: kinds(['hut', 'house'], classes={'hut': 1, 'house': 1}),
        'no field': lambda: town() | {'test_labels': 'labels.gpkg'},
        'mask': lambda: town() | dict.fromkeys(['labels', 'test_labels'], 'mask.tif'),
    }[labels]()
    raster('mask.tif', burnt(MAPPED) * 255)
    with_checkpoint('test', config(data, task=PERFECT), last_checkpoint())
    assert logged('test_OverallJaccardIndex') == [0.5]


@pytest.mark.parametrize('command', ['validate', 'test', 'predict'])
def test_an_untrained_network_is_refused(command):
    data = town() | {'test_labels': 'labels.gpkg'}
    with pytest.raises(ValueError, match='Give --ckpt_path'):
        torchgeo(command, *config(data))
    with pytest.raises(ValueError, match='untrained'):
        task = AIO2Segmentation(model='fcn', task='binary')
        getattr(Trainer(logger=False), command)(task, module(**data, val_fraction=0.1))
    assert not list(Path().rglob('*_classes.tif'))


@pytest.mark.parametrize('command', ['fit', 'test', 'predict', 'export'])
@pytest.mark.parametrize(
    ('model', 'task', 'message'),
    [
        ({'num_filters': 8}, 'AIO2Segmentation', 'num_filters=8, but the checkpoint has'),
        ({'model': 'unet'}, 'AIO2Segmentation', 'model=unet, but the checkpoint has model=fcn'),
        ({'task': 'multiclass'}, 'AIO2Segmentation', 'task=multiclass, but the checkpoint'),
        ({'in_channels': 4}, 'AIO2Segmentation', 'in_channels=4'),
        ({}, 'CCTSegmentation', 'is of AIO2Segmentation, not torchgeo_aio2.CCTSegmentation'),
    ],
)
def test_what_a_checkpoint_fixes_is_refused(command, model, task, message):
    arguments = config(town() | {'test_labels': 'labels.gpkg'}, model, task=f'torchgeo_aio2.{task}')
    with pytest.raises(ValueError, match=message):
        with_checkpoint(command, arguments, VERSION_1)


def test_a_given_rate_and_loss_take_effect_and_last():
    resume = ['--ckpt_path', VERSION_1, '--trainer.max_epochs', 5]
    torchgeo('fit', *config(), *resume)
    assert rate() == 0.02
    usual = logged('train_loss')[0]
    torchgeo('fit', *config(None, {'lr': 0.0, 'loss': 'dice'}), *resume)
    weight = 'model.last.weight'
    assert torch.equal(saved()['state_dict'][weight], saved(VERSION_1)['state_dict'][weight])
    assert logged('train_loss')[0] < usual
    written = yaml.safe_load(Path('run/version_1/config.yaml').read_text())['model']['init_args']
    assert (written['lr'], written['loss']) == (0, 'dice')
    torchgeo('fit', *config(), '--ckpt_path', last_checkpoint(), '--trainer.max_epochs', 6)
    assert (rate(), saved()['hyper_parameters']['loss']) == (0, 'dice')


@pytest.mark.parametrize(('given', 'expected'), [({}, 0.02), ({'lr': 0.005}, 0.005)])
def test_a_rate_given_in_python(given, expected):
    task = AIO2Segmentation(model='fcn', num_filters=4, task='binary', **given)
    trainer = Trainer(max_epochs=5, logger=False)
    trainer.fit(task, module(**town()), ckpt_path=VERSION_1)
    assert trainer.optimizers[0].param_groups[0]['lr'] == task.hparams['lr'] == expected


def test_a_new_rate_scales_a_schedule_and_other_optimizer_settings_take_effect():
    def fit(rate, gamma, *more):
        optimizer = ['--optimizer', 'SGD', '--optimizer.lr', rate]
        schedule = ['--lr_scheduler', 'ExponentialLR', '--lr_scheduler.gamma', gamma]
        torchgeo('fit', *config(), *optimizer, *schedule, *more)

    fit(0.08, 0.5)
    path = last_checkpoint()
    assert rate() == pytest.approx(0.02)
    fit(0.008, 0.1, '--optimizer.weight_decay', 0.5, '--ckpt_path', path, *LONGER)
    assert rate() == pytest.approx(0.0002)
    assert saved()['optimizer_states'][0]['param_groups'][0]['weight_decay'] == 0.5
    with pytest.raises(ValueError, match='state of SGD, not of AdamW'):
        with_checkpoint('fit', config(), path)


def test_a_new_patience_takes_effect_and_needs_validation():
    torchgeo('fit', *config(None, {'patience': 9}))
    with_checkpoint('fit', config(None, {'patience': 4}), last_checkpoint())
    assert saved()['lr_schedulers'][0]['patience'] == 4
    with pytest.raises(ValueError, match='patience needs validation'):
        aio2('check', *config(town() | {'val_fraction': 0}, {'patience': 4}))


def test_a_rewind_keeps_the_new_rate():
    arguments = config(None, ACT, {'max_epochs': 8}, task=SCRIPTED)
    stop = ['--trainer.callbacks+=tests.tasks.test_aio2.Stop', '--trainer.callbacks.after=5']
    torchgeo('fit', *arguments, *stop)
    torchgeo('fit', *arguments, '--ckpt_path', last_checkpoint(), '--model.lr', 0.0005)
    assert (saved()['torchgeo_aio2']['phase']['start'], rate()) == (2, 0.0005)


def test_cct_settings_take_effect_or_are_refused():
    torchgeo('fit', *config(with_unlabelled(), {'ramp_up': 0}, task=CCT))
    path, losses = last_checkpoint(), []
    for weight in (0, 1000):
        with_checkpoint(
            'fit', config(with_unlabelled(), {'consistency_weight': weight}, task=CCT), path
        )
        losses.append(logged('train_loss')[0])
    assert losses[1] - losses[0] == pytest.approx(1000 * logged('train_consistency')[0], rel=1e-3)
    with pytest.raises(ValueError, match=r'decoders=.* cannot change'):
        with_checkpoint(
            'fit', config(with_unlabelled(), {'decoders': {'dropout': 1}}, task=CCT), path
        )


def test_domains_take_a_new_rate():
    arguments = domains_config()
    torchgeo('fit', *arguments)
    with_checkpoint(
        'fit', [*arguments, '--model.shared', '{model: fcn, lr: 0.5}'], last_checkpoint()
    )
    assert saved()['lr_schedulers'][0]['base_lrs'] == [0.5]


def test_a_finished_checkpoint_learns_new_verdicts_only_with_more_epochs():
    files = town()
    torchgeo('fit', *config(files, export={}, task=PERFECT))
    path, review = last_checkpoint(), 'review/corrections.gpkg'
    rows = geopandas.read_file(review, layer='additions')
    pyogrio.write_dataframe(rows.assign(verdict='accept'), review, 'additions')
    arguments = config(files | {'reviews': review}, export={}, task=PERFECT)
    with pytest.raises(ValueError, match=r'nothing would be learnt.*the data.*raise max_epochs'):
        torchgeo('fit', *arguments, '--ckpt_path', path)
    with pytest.raises(ValueError, match='change of lr'):
        torchgeo('fit', *config(files, {'lr': 0.1}, task=PERFECT), '--ckpt_path', path)
    with pytest.raises(ValueError, match='finished 2 epochs'):
        torchgeo(
            'fit', *config(files, task=PERFECT), '--ckpt_path', path, '--trainer.max_epochs', 1
        )
    assert len(list(Path('review').glob('*.gpkg'))) == 1
    reviewed = files | EXACT | {'reviews': review}
    with_checkpoint('fit', config(reviewed, export={}, task=PERFECT), path)
    assert logged('train_teacher_iou') == [1]
    assert geopandas.read_file('review/corrections-2.gpkg', layer='run')['epoch'][0] == 3


class Timid(AIO2Segmentation):
    """Gives every house a probability of 0.31, and the ground next to none."""

    def build_network(self):
        network = Brightness(self.hparams['num_classes'])
        network.register_forward_hook(self.lower)
        return network

    @staticmethod
    def lower(network, inputs, logits):
        objects = torch.where(logits[:, -1:] > 0, -0.8, -9.0) + 0 * logits[:, -1:]
        return torch.cat([logits[:, :-1], objects], 1)


@pytest.mark.parametrize('task', ['binary', 'multiclass'])
def test_export_prediction_and_test_see_a_raised_class_as_training_does(task):
    data = town() | {'test_labels': vector('all.gpkg', HOUSES)}
    arguments = config(data, {'task': task, 'trigger': 1}, None, {}, f'{__name__}.Timid')
    torchgeo('fit', *arguments)
    path = last_checkpoint()
    assert logged('added_objects/object')[-1] > 0
    aio2('export', *arguments, '--ckpt-path', path)
    for name in ('corrections', 'corrections-2'):
        additions = geopandas.read_file(f'review/{name}.gpkg', layer='additions')
        np.testing.assert_array_equal(on_grid(additions), burnt(MISSING))
    torchgeo('test', *arguments, '--ckpt_path', path)
    assert logged('test_OverallJaccardIndex') == [1]
    torchgeo('predict', *arguments, '--ckpt_path', path)
    with rasterio.open(next(Path('run').rglob('*_classes.tif'))) as classes:
        np.testing.assert_array_equal(classes.read(1), burnt(HOUSES))
    aio2('export', *arguments, '--ckpt-path', path, '--model.o2c_confident', 'false')
    assert geopandas.read_file('review/corrections-3.gpkg', layer='additions').empty


def test_warm_up_checkpoints_of_other_data_are_not_replaced():
    model = {'trigger': 'never', 'act_checkpoint_dir': 'warm', 'checkpoint_every_n_epochs': 1}
    for _ in range(2):
        torchgeo('fit', *config(None, model))
    shutil.copy('warm/warmup-epoch=001.ckpt', 'first.ckpt')
    with pytest.raises(ValueError, match='from other data'):
        torchgeo('fit', *config(town() | {'images': raster('b.tif', picture() // 2)}, model))
    assert_same_weights(saved('warm/warmup-epoch=001.ckpt'), saved('first.ckpt'))


def test_a_schedule_that_lightning_would_ignore_is_refused():
    with pytest.raises(ValueError, match='without --optimizer'):
        torchgeo('fit', *config(), '--lr_scheduler', 'ExponentialLR', '--lr_scheduler.gamma', 0.5)
