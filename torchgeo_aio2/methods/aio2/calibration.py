"""Calibration: missing labels lower a class's scores, so that it might never be predicted."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...tuning import CALIBRATION_MEMORY, RAISE_STEP, RAISE_STEPS
from .completeness import labelled_share


class Calibration(nn.Module):
    """Raises a class's odds until half of its labelled pixels are predicted.

    It stops sooner where the product of precision and recall peaks. Objects that are left out of
    the labels at random scale that product, but do not move its peak.
    """

    #: Decaying histograms, ``(C, 2, RAISE_STEPS + 2)``: for each class, the pixels with another
    #: label and with its own, by the steps of log-odds that they need to be predicted as it.
    counts: Tensor

    def __init__(self, num_classes: int) -> None:
        """Start with no counts."""
        super().__init__()
        self.register_buffer('counts', torch.zeros(num_classes, 2, RAISE_STEPS + 2))

    def forward(self, scores: Tensor, labels: Tensor, classes: Sequence[int]) -> Tensor:
        """Count a batch, and return its probabilities with the odds of some classes raised.

        Args:
            scores: Probabilities, ``(B, C, H, W)``.
            labels: Given classes, ``(B, H, W)``; those of *C* or more are ignored.
            classes: The classes that the labels lack objects of.
        """
        labels = labels[:, ::2, ::2]
        counted = (labels < scores.shape[1]).float().flatten()
        for c in classes:
            steps = scores[:, c, ::2, ::2].logit() / -RAISE_STEP
            needed = steps.nan_to_num(RAISE_STEPS + 1).ceil()
            cells = needed.clamp(0, RAISE_STEPS + 1).long() + (labels == c) * (RAISE_STEPS + 2)
            self.counts[c].mul_(CALIBRATION_MEMORY)
            self.counts[c].view(-1).scatter_add_(0, cells.flatten(), counted)
        raised = scores * self.log_odds.exp()[:, None, None]
        return raised / raised.sum(1, keepdim=True)

    @property
    def log_odds(self) -> Tensor:
        """How far each class's log-odds are raised, ``(C,)``; 0 for a class with no counts."""
        others, hits = self.counts.cumsum(2).unbind(1)
        peak = (hits.square() / (hits + others).clamp_min(1))[:, :-1].argmax(1)
        return RAISE_STEP * peak.minimum((hits < hits[:, -1:] / 2).sum(1))

    @property
    def precision(self) -> Tensor:
        """The labelled share of the pixels that are predicted as each class, ``(C,)``."""
        others, hits = self.counts[..., 0].unbind(1)
        return labelled_share(hits + 1e-6, others)

    def apply_to(self, logits: Tensor) -> Tensor:
        """Raise ``(B, C, H, W)`` logits as :meth:`forward` raises their probabilities."""
        bias = self.log_odds if logits.shape[1] > 1 else self.log_odds.diff()
        return logits + bias[:, None, None]

    def forget(self, keep: Sequence[int]) -> None:
        """Reset the calibration of every class that is not in *keep*."""
        self.counts[[c for c in range(len(self.counts)) if c not in keep]] = 0
