"""What a trainer says of its run: how long it is, how it was started and where it writes."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Trainer
from lightning.pytorch.cli import SaveConfigCallback

from ..files import local_path


def steps_per_epoch(trainer: Trainer) -> float:
    """Return the optimizer steps in an epoch; infinite for a loader with no length."""
    return float(np.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches))


def progress(trainer: Trainer, step: int, endless: float) -> float:
    """Return the share of the run that is over at a step, or *endless* if it has no end.

    Args:
        trainer: The running trainer.
        step: The number of optimizer steps taken.
        endless: The result for a run with no limit on its steps.
    """
    steps = trainer.estimated_stepping_batches
    return min(1.0, step / steps) if 0 < steps < float('inf') else endless


def is_trial(trainer: Trainer) -> bool:
    """Say whether this is a ``fast_dev_run``."""
    return bool(trainer.fast_dev_run)  # type: ignore[attr-defined]


def validates(trainer: Trainer) -> bool:
    """Say whether a run whose training has started has any validation batch."""
    return trainer.enable_validation and any(trainer.num_val_batches)


def epoch_limit(trainer: Trainer) -> float:
    """Return ``max_epochs``, or infinity if there is none."""
    return math.inf if trainer.max_epochs in (None, -1) else trainer.max_epochs


def budget(trainer: Trainer) -> float:
    """Return the number of epochs that the run has; it may be infinite."""
    limits = [epoch_limit(trainer)]
    if trainer.max_steps != -1:
        limits.append(max(1, math.ceil(trainer.max_steps / steps_per_epoch(trainer))))
    return min(limits)


def run_folder(trainer: Trainer) -> Path:
    """Return the folder of the run's logs; every rank must ask."""
    return local_path(trainer.log_dir or trainer.default_root_dir, 'default_root_dir')


def find_callback(trainer: Any, kind: type) -> Any:
    """Return the trainer's callback of a class, or None.

    Args:
        trainer: The trainer to look in.
        kind: The class; a subclass counts too.
    """
    return next((callback for callback in trainer.callbacks if isinstance(callback, kind)), None)


def config_saver(trainer: Trainer) -> SaveConfigCallback | None:
    """Return the callback that holds the configuration, if a command line started the run."""
    return find_callback(trainer, SaveConfigCallback)
