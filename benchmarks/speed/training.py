"""Training steps and epochs, beside bare PyTorch and TorchGeo's own task."""

import time
from copy import deepcopy
from statistics import median

import torch
from lightning import Callback, Trainer
from torch.nn import functional
from torchgeo.tasks import SemanticSegmentation

from benchmarks.speed.plain_cct import plain_consistency
from benchmarks.speed.reading import StockModule
from benchmarks.speed.scenes import scene
from benchmarks.speed.timing import race, timed
from torchgeo_aio2 import AIO2Segmentation, CCTSegmentation, SceneDataModule
from torchgeo_aio2.methods.cct.consistency import CrossConsistency
from torchgeo_aio2.methods.cct.features import FeatureHook
from torchgeo_aio2.methods.cct.perturbations import PAPER_DECODERS

MODEL = {'backbone': 'resnet18', 'task': 'binary'}
BATCH, STEPS = 4, 12


def bare(network, batch):
    """Return a function that takes one plain PyTorch step."""
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    x = torch.randn(batch, 3, 256, 256, device=next(network.parameters()).device)
    x = x.contiguous(memory_format=torch.channels_last)

    def step():
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(network(x), (x[:, :1] > 1).float()).backward()
        optimizer.step()

    return step


def stock_task(model):
    task = SemanticSegmentation(**model, loss='bce')
    task.monitor = 'train_loss'  # Neither side validates.
    return task


class Clock(Callback):
    """Times whole epochs, with a bare step of the same network after each step, for comparison."""

    def __init__(self, beside_bare):
        self.beside_bare, self.epochs, self.bare = beside_bare, [], []

    def on_train_start(self, trainer, task):
        self.bare_step = bare(deepcopy(task.model), BATCH * self.beside_bare)

    def on_train_epoch_start(self, trainer, task):
        self.on_train_end(trainer, task)
        self.start, self.bare = time.perf_counter(), []

    def on_train_end(self, trainer, task):
        if hasattr(self, 'start'):
            self.epochs.append(time.perf_counter() - self.start)

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        if self.beside_bare and index % 2:
            self.bare.append(timed(self.bare_step)[0])
            self.start += self.bare[-1]


def epoch(task, data, beside_bare=0, precision=32, accelerator='cpu'):
    clock = Clock(beside_bare)
    Trainer(
        max_epochs=2,  # The first also pays for memory and kernels, as the first bare step does.
        accelerator=accelerator,
        devices=1,
        precision=precision,
        limit_val_batches=0,
        callbacks=clock,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(task, data)
    return clock.epochs[-1] / (data.length // data.batch_size), median(clock.bare or [0])


def run(work, case):
    files = scene(work, 4096, 10_000, compress='deflate')

    def data(**more):
        return SceneDataModule(
            *files, batch_size=BATCH, length=BATCH * STEPS, augment='flips+turns', **more
        )

    def compare(name, task, batches=1, **more):
        step, plain = epoch(task, data(**more), batches)
        return f'{name}: {step * 1e3:,.0f} ms, {step / plain:.2f}× the time of a bare step'

    if case == 'steps':
        yield compare('Warm-up step', AIO2Segmentation(**MODEL, trigger='never'))
        yield compare('Correcting step', AIO2Segmentation(**MODEL, trigger=0))
        yield compare(
            'The same, correct_base=epoch',
            AIO2Segmentation(**MODEL, trigger=0, correct_base='epoch'),
        )
    if case == 'stock':
        stock, _ = epoch(stock_task(MODEL), StockModule(*files, BATCH, BATCH * STEPS))
        for precision in (32, 'bf16-mixed'):
            ours, _ = epoch(AIO2Segmentation(**MODEL, trigger=0), data(), precision=precision)
            yield (
                f'Correcting epoch at {precision}: {ours * STEPS:.1f} s, '
                f'stock default {stock * STEPS:.1f} s, {ours / stock:.2f}× its time'
            )
    if case == 'cct':
        yield compare('CCT step', CCTSegmentation(**MODEL), 2, unlabelled_images=files[0])
        yield _auxiliary()


def _auxiliary():
    module = CrossConsistency(FeatureHook('', 64, 4), 1, PAPER_DECODERS)
    z = torch.rand(BATCH, 64, 64, 64, requires_grad=True)
    p = functional.interpolate(torch.rand(BATCH, 1, 16, 16) ** 4, 256, mode='bilinear')
    target, counted = torch.cat([1 - p, p], 1), p[:, 0] >= 0
    ours, loop = race(
        {
            'ours': lambda: module(z, target, counted)[0].backward(),
            'loop': lambda: plain_consistency(module, z, p).backward(),
        }
    ).values()
    return (
        f'Auxiliary part: {ours * 1e3:.0f} ms, plain loop {loop * 1e3:.0f} ms, {loop / ours:.1f}×'
    )
