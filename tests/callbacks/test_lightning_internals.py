"""These fail when Lightning changes a private part that we use, or when we use one elsewhere."""

import re
from pathlib import Path

import pytest
import torch
from lightning import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader, DistributedSampler

import torchgeo_aio2
from torchgeo_aio2.callbacks import lightning_internals as internals

QUIET = {'logger': False, 'enable_progress_bar': False, 'enable_model_summary': False}


class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.ended = torch.nn.Parameter(torch.zeros(())), [], []

    def training_step(self, batch):
        self.seen.append(int(batch))
        return (self.weight - batch).square().sum()

    def predict_step(self, batch):
        self.seen.append(internals.returns_predictions(self.trainer))

    def on_train_epoch_end(self):
        self.ended.append(self.current_epoch)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def fit(*callbacks, loader=None, path=None, **limits):
    task, trainer = Line(), Trainer(accelerator='cpu', callbacks=list(callbacks), **limits, **QUIET)
    trainer.fit(task, loader or DataLoader(range(3)), ckpt_path=path)
    return task, trainer


def test_a_reopened_loader_follows_its_sampler_of_now():
    sampler = DistributedSampler(range(9), 1, 0)

    class Reopen(Callback):
        def on_train_epoch_start(self, trainer, task):
            sampler.set_epoch(7)
            internals.reopen_training_loader(trainer)

    task, _ = fit(
        Reopen(), loader=DataLoader(range(9), sampler=sampler, num_workers=1), max_epochs=1
    )
    assert task.seen == list(sampler)


def test_restarted_workers_get_the_dataset_as_it_is_now():
    values, seen = [1.0] * 2, []

    class Changing(Callback):
        def on_train_epoch_start(self, trainer, module):
            values[:] = [float(trainer.current_epoch)] * 2
            internals.restart_workers(trainer)

        def on_train_batch_start(self, trainer, module, batch, index):
            seen.append(float(batch))

    loader = DataLoader(values, num_workers=1, persistent_workers=True, collate_fn=torch.tensor)
    fit(Changing(), loader=loader, max_epochs=3)
    assert seen == [0, 0, 1, 1, 2, 2]


def test_a_finished_epoch_is_not_ended_again():
    _, trainer = fit(max_steps=6)
    checkpoint = torch.load(trainer.checkpoint_callback.best_model_path, weights_only=True)
    assert internals.finish_epoch(checkpoint) == 2
    torch.save(checkpoint, 'finished.ckpt')
    task, _ = fit(path='finished.ckpt', max_steps=9)
    assert (task.ended, task.seen) == ([2], [0, 1, 2])


def test_a_rewound_run_ends_as_a_straight_one():
    class Rewind(Callback):
        def on_train_epoch_end(self, trainer, task):
            if len(task.ended) == 0:
                trainer.save_checkpoint('first.ckpt')
            elif len(task.ended) == 2:
                internals.rewind(trainer, torch.load('first.ckpt', weights_only=True))

    (straight, _), (rewound, trainer) = fit(max_epochs=4), fit(Rewind(), max_epochs=4)
    assert (len(rewound.seen), trainer.global_step) == (18, 12)
    assert rewound.weight == straight.weight


def test_ddp_is_told_of_unused_parameters():
    trainers = [
        Trainer(accelerator='cpu', strategy=s, **QUIET)
        for s in ('ddp', 'ddp_find_unused_parameters_true')
    ]
    internals.allow_unused_parameters(trainers[0])
    assert trainers[0].strategy._ddp_kwargs == trainers[1].strategy._ddp_kwargs != {}


@pytest.mark.parametrize('wanted', [True, False])
def test_whether_predictions_are_returned(wanted):
    Trainer(**QUIET).predict(task := Line(), DataLoader([0]), return_predictions=wanted)
    assert task.seen == [wanted]


def test_no_other_module_uses_a_private_part():
    private = re.compile(
        r'(trainer|strategy|module)\._[a-z]|\._trainer|_loop\b|lightning.* import _'
    )
    files = Path(torchgeo_aio2.__file__).parent.rglob('*.py')
    assert [p.name for p in files if private.search(p.read_text())] == ['lightning_internals.py']
