"""Setting up the sliding window with which a callback runs a network over the imagery."""

from dataclasses import replace

import torch
from lightning import Trainer

from ..data.adapters import Data
from ..data.auto import widened
from ..errors import InputError
from ..inference.windows import SlidingWindow
from ..models.compact import CompactUNet
from ..models.predictor import Predictor
from ..models.speed import folded, margin_needed
from .trainers import config_saver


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
