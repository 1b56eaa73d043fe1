"""Scoring the teacher against the given labels, which is the curve that a trigger reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchgeo.datasets.utils import Sample

from ..methods import metrics
from ..sources import IGNORE
from .batches import fixed_batches


class TeacherScore(NamedTuple):
    """How well some classes are predicted.

    Attributes:
        iou: Their mean IoU with the given labels.
        chance: The IoU of predicting them everywhere.
        predicted: The share of pixels that are predicted as them.
    """

    iou: float
    chance: float
    predicted: float

    @classmethod
    def of(cls, matrix: Tensor, classes: Sequence[int]) -> 'TeacherScore':
        """Score those of some classes that are labelled.

        Args:
            matrix: A confusion matrix, ``(C, C)``, with a row for each given class.
            classes: The classes that are corrected.
        """
        shares = matrix / matrix.sum().clamp_min(1)
        scored = [c for c in classes if matrix[c].any()] or list(classes)
        iou = metrics.class_scores(matrix)['JaccardIndex'][scored].mean()
        chance, predicted = shares[scored].sum(1).mean(), shares[:, list(classes)].sum()
        return cls(float(iou), float(chance), float(predicted))


class TeacherProbe:
    """Counts the teacher's predictions in an epoch, or else runs it on a fixed sample."""

    def __init__(self) -> None:
        self.batches: list[Sample] = []

    def draw(self, task: Any) -> None:
        """Read the sample, with the labels as they lie now."""
        # A fixed sample gives a smooth curve, and a sixth of an epoch adds a twentieth to it.
        count = min(16, max(2, task.trainer.num_training_batches // 6))
        self.batches = fixed_batches(task, int(count))

    def reset(self, task: Any) -> None:
        """Start an epoch's count."""
        shape = task.num_classes + 1, task.num_classes
        self._matrix = torch.zeros(shape, dtype=torch.long, device=task.device)

    def count(self, logits: Tensor, labels: Tensor) -> None:
        """Count a batch on which the teacher has been run.

        Args:
            logits: Its output for the classes, ``(B, C, H, W)``.
            labels: The given labels, ``(B, H, W)``.
        """
        predicted, classes = metrics.predicted_classes(logits), self._matrix.shape[1]
        self._matrix += metrics.confusion_matrix(predicted, labels, classes, IGNORE)

    @torch.no_grad()
    def matrix(self, task: Any) -> Tensor:
        """Return the epoch's confusion matrix over all ranks, ``(C, C)``."""
        for batch in () if self._matrix.any() else self.batches:
            batch = task.transfer_batch_to_device(batch, task.device, 0)
            with task.trainer.precision_plugin.forward_context():
                logits = task.class_logits(task.teacher, task.inputs(batch))
            self.count(logits, task.given_labels(batch))
        return task.trainer.strategy.reduce(self._matrix, reduce_op='sum')[:-1].cpu()
