"""A validation sample in TensorBoard."""

from typing import TYPE_CHECKING

from torch import Tensor
from torchgeo.datamodules import BaseDataModule
from torchgeo.datasets import RGBBandsMissingError
from torchgeo.datasets.utils import Sample

from ..maps.legend import IGNORE
from ..methods.metrics import predicted_classes

if TYPE_CHECKING:
    from .base import BaseSegmentation


def log_picture(task: 'BaseSegmentation', batch: Sample, logits: Tensor) -> None:
    """Draw the batch's sample that has the most objects, if the logger takes figures."""
    board = getattr(task.logger, 'experiment', None)
    if not hasattr(type(board), 'add_figure') or not isinstance(task.datamodule, BaseDataModule):
        return
    labels = task.given_labels(batch)
    i = int(((labels > 0) & (labels != IGNORE)).sum((1, 2)).argmax())
    one = {k: v[i : i + 1] for k, v in batch.items() if isinstance(v, Tensor)}
    one |= task.further_panels(one) | {'prediction': predicted_classes(logits[i : i + 1])}
    if 'mask_valid' not in one:
        one['image'] = task.denormalised(one['image'])
    try:
        figure = task.datamodule.plot({name: value[0].cpu() for name, value in one.items()})
    except RGBBandsMissingError:
        return
    if figure:
        board.add_figure(task.picture_tag, figure, task.global_step)  # type: ignore[union-attr]
