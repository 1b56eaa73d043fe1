"""Training batches: their two streams, and a fixed sample of them."""

from itertools import islice
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import DataLoader
from torchgeo.datasets.utils import Sample

from ..callbacks.resume import ExactResume
from ..callbacks.trainers import find_callback
from .checks import check_labels


def streams(batch: Any) -> tuple[Sample, Sample | None]:
    """Part a training batch into its labelled images and its unlabelled ones, if any."""
    return (batch['labelled'], batch['unlabelled']) if 'labelled' in batch else (batch, None)


def fixed_batches(task: Any, count: int) -> list[Sample]:
    """Draw and check the same training batches whenever a run starts or resumes, on the CPU.

    Args:
        task: A task whose training has started.
        count: The number of batches.
    """
    trainer, source = task.trainer, task.datamodule or task
    loader: Any = trainer.train_dataloader
    direct = loader = loader['labelled'] if isinstance(loader, dict) else loader
    indexed = isinstance(loader, DataLoader) and hasattr(loader.dataset, '__len__')
    if indexed and (loader.num_workers or loader.pin_memory):  # Starting workers would cost more.
        direct = DataLoader(
            loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
        )
    with isolate_rng():
        seed = getattr(find_callback(trainer, ExactResume), 'seed', 0)  # A Tuner takes it away.
        torch.manual_seed(seed + trainer.global_rank)
        _set_epoch(loader, 0)
        batches = [
            source.on_after_batch_transfer(source.on_before_batch_transfer(batch, 0), 0)
            for batch in islice(direct, count)
        ]
        _set_epoch(loader, trainer.current_epoch)
    for batch in batches:
        task.inputs(batch)
        check_labels(task.given_labels(batch), task.num_classes)
    return batches


def _set_epoch(loader: Any, epoch: int) -> None:
    for holder in (loader, getattr(loader, 'batch_sampler', loader)):
        if hasattr(sampler := getattr(holder, 'sampler', holder), 'set_epoch'):
            sampler.set_epoch(epoch)
