"""A validation sample in TensorBoard."""

from typing import Any

from torch import Tensor
from torchgeo.datasets import RGBBandsMissingError
from torchgeo.datasets.utils import Sample

from ..callbacks.trainers import steps_per_epoch
from ..methods.metrics import predicted_classes
from ..sources import IGNORE

#: A picture takes as long as a few steps, so short epochs get one about this often.
PICTURE_STEPS = 100


def log_picture(task: Any, batch: Sample, logits: Tensor) -> None:
    """Draw the batch's sample that has the most objects, if the logger takes figures.

    Args:
        task: The task that is validating.
        batch: A validation batch.
        logits: Its logits for the classes, ``(B, C, H, W)``.
    """
    board: Any = getattr(task.logger, 'experiment', None)
    if not hasattr(type(board), 'add_figure') or not hasattr(task.datamodule, 'plot'):
        return
    if task.current_epoch % max(1, PICTURE_STEPS // max(1, steps_per_epoch(task.trainer))):
        return
    labels = task.given_labels(batch)
    i = int(((labels > 0) & (labels != IGNORE)).sum((1, 2)).argmax())
    one = {k: v[i : i + 1] for k, v in batch.items() if isinstance(v, Tensor)}
    one |= task.further_panels(one) | {'prediction': predicted_classes(logits[i : i + 1])}
    one['image'] = task.data.raw_images(one['image'])
    try:
        figure = task.datamodule.plot({name: value[0].cpu() for name, value in one.items()})
    except RGBBandsMissingError:
        return
    if figure:
        board.add_figure(task.picture_tag, figure, task.global_step)
