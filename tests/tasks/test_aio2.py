import subprocess
import sys
import warnings
from copy import deepcopy
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import rasterio
import torch
from lightning import Callback, Trainer
from lightning.pytorch.tuner import Tuner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchgeo.tasks import SemanticSegmentation

from tests.making import (
    EXACT,
    HOUSES,
    MAPPED,
    MISSING,
    Perfect,
    aio2,
    burnt,
    config,
    last_checkpoint,
    module,
    picture,
    raster,
    saved,
    torchgeo,
    town,
    vector,
)
from torchgeo_aio2 import AIO2Segmentation, find_nearest_checkpoint
from torchgeo_aio2.data.profile import DataProfile
from torchgeo_aio2.review.geopackage import read_run

PERFECT = 'tests.making.Perfect'
EVERY_EPOCH = {
    'class_path': 'ModelCheckpoint',
    'init_args': {'save_top_k': -1, 'filename': '{epoch}', 'dirpath': 'all'},
}
ACT = {'trigger': 'act', 'act_window_sizes': [2], 'checkpoint_every_n_epochs': 2}


class Scripted(AIO2Segmentation):
    """Has a network with dropout, and a curve that is flattest at epoch 4, so ACT fires at 7."""

    def build_network(self):
        return torch.nn.Sequential(
            torch.nn.Dropout(0.2), torch.nn.BatchNorm2d(3), super().build_network()
        )

    def _score_teacher(self):
        curve = [0.3, 0.4, 0.45, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75]
        return curve[self.current_epoch], 0.1, 0.1


class Stop(Callback):
    def __init__(self, after: int):
        self.left = after

    def on_train_epoch_end(self, trainer, task):
        self.left -= 1
        trainer.should_stop = self.left == 0


SCRIPTED = 'tests.tasks.test_aio2.Scripted'


def phase(path=None):
    return saved(path)['torchgeo_aio2']['phase']


def logged(name):
    return pd.read_csv(max(Path('run').glob('version_*/metrics.csv')))[name].dropna().tolist()


def assert_same_weights(a, b):
    torch.testing.assert_close(a['state_dict'], b['state_dict'], rtol=0, atol=0)


MODELS = [
    ('unet', 'tu-test_resnet', 'binary'),
    ('deeplabv3+', 'resnet18', 'multiclass'),
    ('fcn', 'resnet18', 'multiclass'),
    ('upernet', 'tu-test_resnet', 'binary'),
    ('segformer', 'tu-test_resnet', 'multiclass'),
    ('dpt', 'tu-test_vit', 'binary'),
]


@pytest.mark.parametrize(('model', 'backbone', 'task'), MODELS)
def test_every_model(model, backbone, task):
    data = town() | {
        'length': 2,
        'batch_size': 2,
        'patch_size': 160 if model == 'dpt' else 64,
        'val_fraction': 0,
    }
    torchgeo(
        'fit', *config(data, {'model': model, 'backbone': backbone, 'task': task, 'trigger': 1})
    )
    assert phase()['start'] == 1
    assert len(logged('train_teacher_iou')) == 2


@pytest.mark.parametrize(
    'settings',
    [{}, {'correct_model': 'student'}, {'correct_base': 'epoch', 'o2c_boundary': 'erode'}],
)
def test_additions_are_logged_from_the_trigger_on(settings, caplog):
    data = town() | EXACT | {'patch_size': 96, 'val_fraction': 0}
    torchgeo('fit', *config(data, {'trigger': 1} | settings, task=PERFECT))
    assert logged('added_objects/object') == [0, 8 * len(MISSING)]
    assert logged('added_pixels/object') == [0, 8 * burnt(MISSING).sum()]
    assert logged('added_trust/object') == [0, 1]
    assert logged('train_teacher_iou') == [0.5, 0.5]
    assert 'adds object (1) over background (0)' in caplog.text
    assert 'Correction begins after epoch 1: trigger=1' in caplog.text


@pytest.mark.parametrize('scarcity', [0, 1])
def test_complete_labels_are_left_alone_and_the_log_says_so(scarcity, caplog, monkeypatch):
    monkeypatch.setattr(DataProfile, 'scarcity', scarcity)
    data = town() | {'patch_size': 96, 'val_fraction': 0}
    data['labels'] = vector('nearly.gpkg', HOUSES[1:])
    losses = []
    for trigger in ('never', 0):
        torchgeo('fit', *config(data, {'trigger': trigger}, task=PERFECT))
        losses.append(logged('train_loss'))
    if scarcity:  # Among few labels, the one unmapped house is not taught as background either.
        assert all(guarded < plain for plain, guarded in zip(*losses, strict=True))
    else:
        assert losses[0] == pytest.approx(losses[1])
    assert logged('added_trust/object') == [0, 0]
    assert caplog.text.count('labels of object (1) look complete') == 1


def test_correction_teaches_the_missing_objects():
    losses = {}
    for trigger in ('never', 0):
        data = town() | {'patch_size': 96, 'val_fraction': 0}
        torchgeo('fit', *config(data, {'trigger': trigger}, task=PERFECT))
        losses[trigger] = logged('train_loss')[0]
    assert losses[0] < 0.7 * losses['never']


def test_plateau_fires_by_itself_or_at_its_deadline(caplog):
    torchgeo(
        'fit',
        *config(
            town() | {'length': 120, 'batch_size': 1},
            {},
            {'max_epochs': 6, 'limit_val_batches': 0},
            task=PERFECT,
        ),
    )
    assert (phase()['start'], 'levelled off' in caplog.text) == (2, True)
    torchgeo('fit', *config(trainer={'max_epochs': 5}))
    assert (phase()['start'], 'deadline' in caplog.text) == (2, True)


def test_a_collapsed_teacher_is_reported(caplog):
    data = town() | EXACT | {'images': raster('flat.tif', picture() * 0 + 9)}
    torchgeo('fit', *config(data, task=PERFECT))
    assert 'little above chance' in caplog.text
    assert 'added no object: the teacher predicts the corrected classes on 0.0%' in caplog.text


@pytest.mark.parametrize('budget', [{'max_epochs': 9}, {'max_epochs': -1, 'max_steps': 18}])
def test_act_rewinds_to_what_a_separate_run_from_its_checkpoint_gives(budget, caplog):
    schedule = {
        'optimizer': {'class_path': 'torch.optim.Adam', 'init_args': {'lr': 0.01}},
        'lr_scheduler': {
            'class_path': 'torch.optim.lr_scheduler.ExponentialLR',
            'init_args': {'gamma': 0.9},
        },
    }
    arguments = config(
        None, ACT | {'act_checkpoint_dir': 'warm'}, budget, task=SCRIPTED, **schedule
    )
    torchgeo('fit', *arguments)
    rewound = saved()
    assert 'ACT fired after epoch 7' in caplog.text
    assert (phase()['start'], len(phase()['discarded']), rewound['global_step']) == (2, 5, 18)
    assert rewound['state_dict']['mean_teacher._extra_state'] == 18
    assert find_nearest_checkpoint('warm', 5).name == 'warmup-epoch=004.ckpt'
    torchgeo(
        'fit', *arguments, '--ckpt_path', find_nearest_checkpoint('warm', 1), '--model.trigger', 2
    )
    assert phase()['reason'] == 'trigger=2'
    assert_same_weights(saved(), rewound)


def test_act_rewinds_at_its_deadline_and_clears_up(caplog):
    torchgeo('fit', *config(None, ACT, {'max_epochs': 6}, task=SCRIPTED))
    assert 'silent at its deadline' in caplog.text
    assert (phase()['start'], saved()['epoch']) == (2, 5)
    assert not list(Path('run').rglob('warmup*'))


@pytest.mark.parametrize(
    ('model', 'after', 'workers'),
    [
        ({'trigger': 4}, 2, 0),
        ({'trigger': 4}, 4, 1),
        ({'trigger': 4, 'correct_base': 'epoch'}, 6, 0),
        ({}, 3, 0),
        (ACT, 5, 0),
        (ACT, 7, 0),
        (ACT, 9, 0),
    ],
)
def test_a_resumed_run_ends_as_one_that_never_stopped(model, after, workers):
    arguments = config(town() | {'num_workers': workers}, model, {'max_epochs': 8}, task=SCRIPTED)
    torchgeo('fit', *arguments)
    unstopped = saved()
    torchgeo(
        'fit',
        *arguments,
        '--trainer.callbacks+=tests.tasks.test_aio2.Stop',
        f'--trainer.callbacks.after={after}',
    )
    assert saved()['global_step'] < unstopped['global_step']
    torchgeo('fit', *arguments, '--ckpt_path', last_checkpoint())
    assert_same_weights(saved(), unstopped)
    assert phase()['curve'] == unstopped['torchgeo_aio2']['phase']['curve']


def test_given_settings_win_over_a_checkpoint_and_others_come_from_it():
    torchgeo('fit', *config(None, {'trigger': 1, 'predict_with': 'teacher', 'o2c_threshold': 0.4}))
    torchgeo(
        'fit',
        *config(None, {'predict_with': 'student', 'trigger': 'never'}, {'max_epochs': 3}),
        '--ckpt_path',
        last_checkpoint(),
    )
    task = AIO2Segmentation.load_from_checkpoint(last_checkpoint(), weights_only=True)
    assert (task.settings.predict_with, task.settings.o2c_threshold) == ('student', 0.4)
    assert (task.o2c_active, task.resume_epoch) == (False, None)


def test_a_loaded_checkpoint_normalises_by_itself():
    image = picture(bands=5).astype('u2') * 100
    data = module(
        images=raster('a.tif', image),
        labels=vector('a.gpkg', kind=list('abcd') * 2),
        class_field='kind',
    )
    task = AIO2Segmentation(
        model='fcn', trigger=0, predict_with='teacher', act_checkpoint_dir=Path('warm')
    )
    trainer = Trainer(max_epochs=1, logger=False)
    trainer.fit(task, data)
    loaded = AIO2Segmentation.load_from_checkpoint(
        trainer.checkpoint_callback.best_model_path, 'cpu', weights_only=True
    )
    x = torch.from_numpy(image).float()[None]
    normalised = (x - data.mean[:, None, None]) / data.std[:, None, None]
    torch.testing.assert_close(loaded.eval()(x), task.teacher(normalised))
    assert (loaded(x).shape[1], loaded.o2c_active) == (5, True)
    override = AIO2Segmentation.load_from_checkpoint(
        trainer.checkpoint_callback.best_model_path, 'cpu', predict_with='student'
    )
    torch.testing.assert_close(override.eval()(x), task.model.eval()(normalised))


class OwnOptimizer(AIO2Segmentation):
    def configure_optimizers(self):
        optimizer = getattr(torch.optim, self.kind)(self.parameters(), 0.1, weight_decay=0.01)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


@pytest.mark.parametrize('kind', ['SGD', 'Adagrad'])
def test_an_optimizer_from_the_command_line_trains_a_network_sized_in_setup(kind, monkeypatch):
    data = town() | {'images': raster('five.tif', picture(bands=5))}
    optimizer = ['--optimizer', kind, '--optimizer.lr', 0.1, '--optimizer.weight_decay', 0.01]
    schedule = ['--lr_scheduler', 'ExponentialLR', '--lr_scheduler.gamma', 0.5]
    torchgeo('fit', *config(data, trainer={'callbacks': [EVERY_EPOCH]}), *optimizer, *schedule)
    first, second = (saved(f'all/epoch={n}.ckpt') for n in (0, 1))
    weights = [
        checkpoint['state_dict']['model.backbone.0.weight'] for checkpoint in (first, second)
    ]
    assert weights[0].shape[1] == 5 and not torch.equal(*weights)
    monkeypatch.setattr(OwnOptimizer, 'kind', kind, raising=False)
    torchgeo('fit', *config(data, task=f'{__name__}.OwnOptimizer'))
    assert_same_weights(saved(), second)


def test_the_warm_up_neither_stops_early_nor_keeps_the_best_checkpoint():
    watch = {'monitor': 'train_teacher_iou', 'mode': 'min'}
    callbacks = [
        {'class_path': 'EarlyStopping', 'init_args': watch | {'patience': 1}},
        {'class_path': 'ModelCheckpoint', 'init_args': watch},
    ]
    torchgeo(
        'fit',
        *config(
            None, {'trigger': 5}, {'max_epochs': 10, 'callbacks': callbacks}, {}, task=SCRIPTED
        ),
    )
    assert len(logged('train_teacher_iou')) == 7
    assert geopandas.read_file('review/corrections.gpkg', layer='run')['epoch'][0] == 6


@pytest.mark.parametrize(
    ('trainer', 'model', 'steps'),
    [
        ({'accumulate_grad_batches': 2}, {}, 2),
        ({'precision': 'bf16-mixed', 'gradient_clip_val': 1.0}, {}, 4),
        ({'max_epochs': -1, 'max_steps': 5}, {}, 5),
        ({'logger': False, 'limit_val_batches': 0}, {'loss': 'focal'}, 4),
        ({'val_check_interval': 1}, {'patience': 0, 'pos_weight': None}, 4),
    ],
)
def test_trainer_options(trainer, model, steps):
    torchgeo('fit', *config(None, model, trainer, {}))
    assert saved()['state_dict']['mean_teacher._extra_state'] == steps
    assert saved()['global_step'] == steps
    run = read_run('review/corrections.gpkg')
    assert saved(run['checkpoint'])['torchgeo_aio2']['phase']['start'] == phase()['start'] == 1
    assert run['classes'][1]['pixels'][0] == burnt(MAPPED).sum()


def test_fast_dev_run_corrects_and_writes_nothing(caplog):
    torchgeo('fit', *config(None, {'trigger': 'act'}, {'fast_dev_run': True}, {}))
    assert 'Correction begins' in caplog.text
    assert not Path('review').exists()


@pytest.mark.parametrize(
    ('data', 'model', 'message'),
    [
        ({}, {'o2c_filter_size': 4}, 'o2c_filter_size=4 must be a positive odd'),
        ({}, {'classes_to_correct': [2]}, r'classes_to_correct=\[2\].*0 to 1'),
        ({}, {'task': 'multilabel', 'num_labels': 2}, 'multilabel is not supported'),
        ({}, {'in_channels': 4}, 'in_channels=4, but the data has 3'),
        ({}, {'task': 'multiclass', 'num_classes': 5}, 'num_classes=5, but the data has 2'),
        ({}, {'trigger': 'act'}, 'cannot fire before epoch 66'),
        ({}, {'trigger': 2}, 'none of the 2 epochs'),
        ({}, {'alpha': 1.0}, 'alpha'),
        ({}, {'class_weights': [1.0, 2.0, 3.0]}, 'class_weights has 3 entries'),
        ({'labels': 'nowhere.gpkg'}, {}, 'labels: nowhere.gpkg does not exist'),
        ({'images': 'nowhere'}, {}, 'images: nowhere does not exist'),
        ({'predict_images': 'nowhere'}, {}, 'predict_images: nowhere does not exist'),
        ({'test_images': 'nowhere'}, {}, 'test_images: nowhere does not exist'),
        ({'labels': 'three.tif'}, {}, 'task=binary.*num_classes=3'),
        ({'labels': 'three.tif'}, {'task': 'multiclass'}, 'Set background_class'),
        ({'patch_size': 40}, {'model': 'deeplabv3+', 'backbone': 'resnet18'}, 'multiple of 16'),
    ],
)
@pytest.mark.parametrize('command', ['fit', 'check'])
def test_wrong_settings_are_refused_before_the_first_step(
    command, data, model, message, monkeypatch
):
    monkeypatch.setattr(AIO2Segmentation, 'training_step', lambda *_: pytest.fail('It trained.'))
    raster('three.tif', burnt(MAPPED) + burnt(HOUSES))
    with pytest.raises(ValueError, match=message):
        (torchgeo if command == 'fit' else aio2)(command, *config(town() | data, model))


def test_a_default_run_and_its_resumption_print_no_warning():
    """But for the advice to use workers, which users can follow."""
    arguments = config(trainer={'logger': None, 'log_every_n_steps': 50}, export={})
    command = [sys.executable, '-m', 'torchgeo', 'fit', *arguments]
    output = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    command += ['--ckpt_path', last_checkpoint(), '--trainer.max_epochs=3']
    output += subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert 'corrections-2.gpkg' in output
    assert [line for line in output.splitlines() if '.py:' in line and 'workers' not in line] == []


@pytest.mark.parametrize('task', ['AIO2Segmentation', 'CCTSegmentation'])
@pytest.mark.parametrize('val_fraction', [0, 0.1])
def test_no_command_warns_of_a_default_checkpoint(task, val_fraction, recwarn):
    data = town() | {'test_labels': 'labels.gpkg', 'val_fraction': val_fraction}
    data |= {'unlabelled_images': 'image.tif'} if task[0] == 'C' else {}
    arguments = config(data, task=f'torchgeo_aio2.{task}')
    torchgeo('fit', *arguments)
    arguments += ['--ckpt_path', last_checkpoint(), '--trainer.max_epochs=3']
    for command in ('validate', 'test', 'predict', 'fit'):
        warnings.resetwarnings()  # Each command is a new process.
        torchgeo(command, *arguments)
    shown = [str(w.message) for w in recwarn if issubclass(w.category, UserWarning)]
    assert [text for text in shown if 'workers' not in text] == []


def test_a_refusal_has_no_traceback():
    arguments = config(None, {'o2c_filter_size': 4})
    result = subprocess.run(
        [sys.executable, '-m', 'torchgeo', 'fit', *arguments], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith('Error: o2c_filter_size=4')
    assert 'Traceback' not in result.stderr


@pytest.mark.parametrize(
    'settings',
    [{'task': 'binary'}, {'task': 'multiclass', 'num_classes': 4, 'labels': list('abcd')}],
)
def test_metrics_equal_the_parents(settings):
    ours, theirs = (
        task(model='fcn', ignore_index=255, **settings)
        for task in (AIO2Segmentation, SemanticSegmentation)
    )
    logits = torch.randn(2, settings.get('num_classes', 1), 16, 16)
    logits[:, 3:] = -9  # A class that never occurs.
    labels = torch.randint(min(3, settings.get('num_classes', 2)), (2, 16, 16))
    labels[:, :3] = 255
    ours.val_metrics.update(logits, labels)
    theirs.val_metrics.update(logits.squeeze(1), labels)
    torch.testing.assert_close(ours.val_metrics.compute(), theirs.val_metrics.compute())


def test_tensorboard_gets_a_picture_and_the_bar_shows_the_phase(capsys):
    torchgeo('fit', *config(trainer={'logger': None, 'enable_progress_bar': True}))
    events = EventAccumulator('run/lightning_logs/version_0').Reload()
    assert events.Images('image/0')[0].width == 1200
    bar = capsys.readouterr().out
    assert 'correcting' in bar and 'train_loss' in bar


def test_predict_leaves_no_unfinished_bar(capsys):
    arguments = config(trainer={'enable_progress_bar': True})
    torchgeo('fit', *arguments)
    capsys.readouterr()
    torchgeo('predict', *arguments, '--ckpt_path', last_checkpoint())
    out, err = capsys.readouterr()
    assert 'Predicting' not in out and 'Predicting: 100%' in err


def test_divergence_stops_the_run_before_it_is_saved_or_exported():
    with pytest.raises(ValueError, match='diverged'):
        torchgeo('fit', *config(None, {'lr': 1e30}, {'max_epochs': 5}, {}))
    assert all(
        v.isfinite().all()
        for p in Path('run').rglob('*.ckpt')
        for v in saved(p)['state_dict'].values()
    )
    assert not Path('review').exists()


@pytest.mark.parametrize('confident', [True, False])
def test_the_picture_shows_what_is_added_and_teaches_nothing(confident):
    task, (faint, *clear) = Perfect(task='binary', o2c_confident=confident), MISSING
    image = torch.tensor(3 * burnt([*MAPPED, *clear]) + 1.2 * burnt([faint])).expand(1, 3, -1, -1)
    batch = {'image': image.float(), 'mask': torch.tensor(burnt(MAPPED))[None]}
    before = deepcopy(task.state_dict())
    shown = task.further_panels(batch)['additions'][0]
    assert (shown.numpy() == burnt(clear if confident else MISSING)).all()
    torch.testing.assert_close(task.state_dict(), before, rtol=0, atol=0)


def test_one_trainer_tunes_fits_tests_and_predicts_again_and_again():
    task, data = Perfect(task='binary'), module(**town(), test_labels='labels.gpkg', length=8)
    trainer = Trainer(max_epochs=2, logger=False, enable_progress_bar=False)
    Tuner(trainer).lr_find(task, datamodule=data, num_training=3)
    trainer.fit(task, data)
    assert (task.resume_epoch, trainer.test(task, data)[0]['test_OverallRecall']) == (1, 1)
    for wanted in (True, False, True):
        batches = trainer.predict(task, data, return_predictions=wanted) or []
        assert sum(len(batch['probabilities']) for batch in batches) == 9 * wanted
        with rasterio.open(path := Path('predictions/image_classes.tif')) as file:
            assert (file.read(1) == burnt(HOUSES)).all()
        path.unlink()


class Forgetful(AIO2Segmentation):
    def configure_callbacks(self):
        return super().configure_callbacks()[:-1]


def test_a_task_that_drops_its_schedule_is_refused():
    with pytest.raises(ValueError, match='callbacks of its parent'):
        torchgeo('fit', *config(task=f'{__name__}.Forgetful'))
