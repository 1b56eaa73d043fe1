"""Warm-up checkpoints, and going back to one inside a running ``fit``."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError

if TYPE_CHECKING:
    from lightning import Trainer


def nearest(epochs: Iterable[int], epoch: int) -> int:
    """Return the nearest of some epochs, and the earlier of two that are equally near."""
    return min(epochs, key=lambda other: (abs(other - epoch), other))


def find_nearest_checkpoint(directory: str | Path, epoch: int) -> Path:
    """Return the warm-up checkpoint that is nearest to an epoch.

    Args:
        directory: A run's ``act_checkpoint_dir``, with files such as ``warmup-epoch=005.ckpt``.
        epoch: A number of finished epochs.

    Raises:
        InputError: If the folder holds no such file.
    """
    names = ((re.search(r'epoch[=_-]?(\d+)', p.name), p) for p in Path(directory).glob('*.ckpt'))
    found = {int(match[1]): path for match, path in names if match}
    if not found:
        raise InputError(
            f'{directory} holds no warm-up checkpoint. Set act_checkpoint_dir to keep them.'
        )
    return found[nearest(found, epoch)]


def refuse_others(folder: Path, fingerprint: str | None) -> None:
    """Refuse a folder whose warm-up checkpoints, which a run would replace, are of other data."""
    from .checkpoints import load_checkpoint, own_state

    for path in sorted(folder.glob('warmup-epoch=*.ckpt'))[:1]:
        if (
            own_state(load_checkpoint(path))['data'][''].get('fingerprint', fingerprint)
            != fingerprint
        ):
            raise InputError(
                f'act_checkpoint_dir: {path} is from other data, and is never replaced. Name '
                'another folder.'
            )


def save(trainer: 'Trainer', saved: dict[int, str], folder: Path, epoch: int) -> None:
    """Save a warm-up checkpoint, and note it in *saved*."""
    saved[epoch] = str(folder.expanduser().absolute() / f'warmup-epoch={epoch:03d}.ckpt')
    trainer.save_checkpoint(saved[epoch], weights_only=False)


def discard(trainer: 'Trainer', saved: dict[int, str], epochs: Iterable[int]) -> None:
    """Delete warm-up checkpoints, and their folder once it is empty."""
    for path in [Path(saved.pop(epoch)) for epoch in list(epochs)]:
        if trainer.is_global_zero:
            path.unlink(missing_ok=True)
            with suppress(OSError):
                path.parent.rmdir()


def rewind(trainer: 'Trainer', path: str) -> None:
    """At an epoch's end, put networks, optimizer, scheduler and counters back as they were."""
    checkpoint = trainer.strategy.load_checkpoint(path, weights_only=True)
    trainer.lightning_module.optimizer_setup.apply_to(checkpoint)  # type: ignore[union-attr, operator]
    trainer.strategy.load_model_state_dict(checkpoint)
    trainer.strategy.load_optimizer_state_dict(checkpoint)
    for config, state in zip(
        trainer.lr_scheduler_configs, checkpoint['lr_schedulers'], strict=True
    ):
        config.scheduler.load_state_dict(state)
    # With the counters back, discarded epochs count against neither max_epochs nor max_steps.
    loop, state = trainer.fit_loop, checkpoint['loops']['fit_loop']
    loop.epoch_progress.load_state_dict(state['epoch_progress'])
    steps = loop.epoch_loop.automatic_optimization.optim_progress
    steps.load_state_dict(state['epoch_loop.automatic_optimization.optim_progress'])
    trainer.strategy.barrier()
