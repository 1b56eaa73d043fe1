"""Making a run repeatable, and a fixed sample of its training batches."""

from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.fabric.utilities.data import _set_sampler_epoch
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import DataLoader
from torchgeo.datasets.utils import Sample


def seed_epoch(trainer: Trainer, seed: int, first: bool) -> None:
    """Make an epoch's random numbers depend on (seed, epoch, rank), and not on a restart."""
    entropy = np.random.SeedSequence([seed, trainer.current_epoch, trainer.global_rank])
    torch.manual_seed(int(entropy.generate_state(1)[0]))
    if first:  # Lightning opened the loader before it told the samplers the epoch.
        iter(trainer.fit_loop._data_fetcher)  # type: ignore[arg-type]


def finish_epoch(checkpoint: dict[str, Any]) -> None:
    """Mark the epoch at whose end a checkpoint was saved as complete.

    With ``max_steps``, Lightning would otherwise resume by ending that epoch a second time.
    """
    loop = checkpoint.get('loops', {}).get('fit_loop')
    if (
        loop
        and (epochs := loop['epoch_progress'])['current']['processed']
        > epochs['current']['completed']
    ):
        for counts in epochs.values():
            counts['completed'] = counts['processed']
        batches = loop['epoch_loop.batch_progress']
        batches |= {'current': dict.fromkeys(batches['current'], 0), 'is_last_batch': False}


def fixed_batches(trainer: Trainer, seed: int, count: int) -> list[Sample]:
    """Draw the same training batches whenever a run starts or resumes; they stay on the CPU."""
    loader: Any = trainer.train_dataloader
    loader = loader['labelled'] if isinstance(loader, dict) else loader
    with isolate_rng():
        torch.manual_seed(seed + trainer.global_rank)
        _set_sampler_epoch(loader, 0)
        direct = loader
        if (
            isinstance(loader, DataLoader)
            and (loader.num_workers or loader.pin_memory)
            and hasattr(loader.dataset, '__len__')
        ):
            direct = DataLoader(
                loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
            )
        batches = [
            trainer.lightning_module._apply_batch_transfer_handler(batch, torch.device('cpu'))
            for batch in islice(direct, count)
        ]
        _set_sampler_epoch(loader, trainer.current_epoch)
    return batches
