"""Undoing the timidity that missing labels teach, or a class might never be predicted at all."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

#: The log-odds of a class are raised in up to this many steps of this size: 0.08 becomes 0.5.
STEPS, STEP = 10, 0.25
#: The share of its counts that a batch passes on to the next.
MEMORY = 0.99


class Calibration(nn.Module):
    """Raises a class's odds until half of its labelled pixels are predicted.

    It stops sooner where the product of precision and recall peaks. Objects that are left out of
    the labels at random scale that product, but do not move its peak.
    """

    #: For each class, recent pixels that are not and that are labelled as it, by the steps that
    #: they need to be predicted.
    counts: Tensor

    def __init__(self, num_classes: int) -> None:
        """Start with no counts."""
        super().__init__()
        self.register_buffer('counts', torch.zeros(num_classes, 2, STEPS + 2))

    def forward(self, scores: Tensor, labels: Tensor, classes: Sequence[int]) -> Tensor:
        """Count a batch, and return its probabilities with the odds of some classes raised.

        Args:
            scores: Probabilities, ``(B, C, H, W)``.
            labels: Given classes, ``(B, H, W)``; those of *C* or more are ignored.
            classes: The classes that the labels lack objects of.
        """
        labels, factors = labels[:, ::2, ::2], scores.new_ones(scores.shape[1], 1, 1)
        counted = (labels < scores.shape[1]).float().flatten()
        for c in classes:
            needed = (scores[:, c, ::2, ::2].logit() / -STEP).nan_to_num(STEPS + 1).ceil()
            cells = needed.clamp(0, STEPS + 1).long() + (labels == c) * (STEPS + 2)
            self.counts[c].mul_(MEMORY).view(-1).scatter_add_(0, cells.flatten(), counted)
            others, hits = self.counts[c].cumsum(1)
            peak = (hits.square() / (hits + others).clamp_min(1))[:-1].argmax()
            factors[c] = (STEP * peak.minimum((hits < hits[-1] / 2).sum())).exp()
        raised = scores * factors
        return raised / raised.sum(1, keepdim=True)
