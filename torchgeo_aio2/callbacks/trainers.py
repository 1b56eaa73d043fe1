"""What a trainer says of its run: how long it is, how it was started and where it writes."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.cli import SaveConfigCallback

from ..data.adapters import Data
from ..data.auto import widened
from ..errors import InputError
from ..files import local_path
from ..inference.windows import SlidingWindow
from ..models.compact import CompactUNet
from ..models.predictor import Predictor
from ..models.speed import folded, margin_needed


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


def check_overlap(overlap: float | None) -> float | None:
    """Refuse an overlap that is no usable share of a window."""
    if not 0 <= (overlap or 0) <= 0.75:
        raise InputError(f'overlap={overlap} must be from 0 to 0.75.')
    return overlap


def window_for(
    trainer: Trainer,
    predictor: Predictor,
    data: Data,
    overlap: float | None = None,
    mixed_precision: bool = True,
) -> SlidingWindow:
    """Run a Predictor on a trainer's device, in the windows and the precision that suit both.

    Args:
        trainer: It need not be running. A precision that it has been given is kept.
        predictor: It is made quicker, and moved to the device.
        data: The data module whose imagery will be read.
        overlap: If given, windows are patches, and have this share in common with the next.
        mixed_precision: Whether to use bfloat16 where the hardware has it.
    """
    types = {'bf16-mixed': torch.bfloat16, '16-mixed': torch.float16}
    predictor.autocast = types.get(str(trainer.precision)) if mixed_precision else None
    saver = config_saver(trainer)
    chosen = predictor.autocast or (saver and saver.config.trainer.precision)
    side = predictor.network.window if isinstance(predictor.network, CompactUNet) else 0
    window = SlidingWindow(predictor, *widened(data.shape, data.batch_size, side))
    window = replace(window, mixed_precision=mixed_precision and not chosen)
    window = window if overlap is None else replace(window, overlap=overlap)

    if not (data.is_raw or predictor.profile.raw):  # The module may do more than subtract a mean.
        predictor.normalise = data.normalise  # type: ignore[union-attr]
    else:
        size = predictor.profile.in_channels or 3, *(predictor.profile.patch_size or data.shape)
        patch = torch.randn(1, *size, generator=torch.Generator().manual_seed(0))
        context = margin_needed(predictor.network, patch) if overlap is None else None
        predictor.network = folded(predictor.network, patch[..., :64, :64] if context else patch)
        window = replace(window, context=context)
    return window.on(trainer.strategy.root_device)
