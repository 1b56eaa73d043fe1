"""Estimating label completeness from the teacher's confident predictions.

A false addition reinforces itself once it is trained on. So only confident objects are added, and
only as far as more of them are unlabelled than the teacher's own errors would explain.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...tuning import COMPLETENESS_MEMORY, TEACHER_PRECISION, TRUST_SPAN
from .rule import CorrectionRule

#: Log-odds on held-out ground are counted in this many bins of this width, around 0.
BINS, BIN_WIDTH = 96, 0.25


def labelled_share(labelled: Tensor, unlabelled: Tensor) -> Tensor:
    """Estimate the share of a class that the labels hold.

    A network finds unlabelled objects about as well as labelled ones, so the labelled share of what
    it finds is that of all.

    Args:
        labelled: The pixels predicted as the class that are labelled as it.
        unlabelled: The pixels predicted as the class where it could be added.
    """
    return labelled / (labelled + unlabelled)


class CorrectionWeights(NamedTuple):
    """How strongly each class is corrected; both are ``(C,)``.

    Attributes:
        trust: How far additions replace the given labels, from 0 to 1.
        shortfall: The missing area over the labelled area: 1 if half of the objects are missing.
    """

    trust: Tensor
    shortfall: Tensor


class CompletenessEstimator(nn.Module):
    """Estimates each class's labelled share over recent batches; one has too few objects."""

    #: For each class: the log-odds of its labelled, predicted pixels, and their number; then the
    #: confident pixels that are labelled, and those that could be added.
    sums: Tensor

    def __init__(self, num_classes: int) -> None:
        """Start with all sums at zero."""
        super().__init__()
        self.register_buffer('sums', torch.zeros(num_classes, 4))

    def forward(
        self, labels: Tensor, scores: Tensor, rule: CorrectionRule, fixed: Tensor | None = None
    ) -> Tensor:
        """Add a batch to the running sums, and mark its confident predictions.

        Args:
            labels: Given classes, ``(B, H, W)``.
            scores: The teacher's probabilities, ``(B, C, H, W)``.
            rule: The classes to count, their threshold, and where they could be added.
            fixed: Pixels to leave out of the sums, ``(B, H, W)``.

        Returns:
            Bool ``(B, H, W)``: the predicted pixels whose log-odds reach the running mean of those
            that are both predicted and labelled as their class.
        """
        given = labels.to(torch.int16)
        if fixed is not None:  # An area that is known to be complete says nothing of the rest.
            given = given.masked_fill(fixed.bool().view_as(given), -1)
        free = rule.free(given)
        marks = torch.zeros_like(free)
        for c in rule.classes:
            sums, score = self.sums[c].mul_(COMPLETENESS_MEMORY), scores[:, c].contiguous()
            predicted, labelled = score > rule.threshold, given == c
            odds, found = score.logit(1e-6), predicted & labelled
            sums[:2] += torch.stack([(odds * found).sum(), found.count_nonzero()])
            certain = predicted & (odds >= sums[0] / sums[1].clamp_min(1e-6) - 1e-3)
            kinds = (labelled, free & ~labelled)
            sums[2:] += torch.stack([(certain & kind).count_nonzero() for kind in kinds])
            marks |= certain
        return marks

    def correction_weights(self, unseen: Tensor | float = 1.0) -> CorrectionWeights:
        """Return the weights that follow from the sums; zero for a class with no counts.

        Args:
            unseen: Each class's labelled share on held-out ground. Memorising can only raise the
                share on taught ground, so the lower of the two counts.
        """
        share = labelled_share(self.sums[:, 2] + 1e-6, self.sums[:, 3]).clamp(max=unseen)
        trust = ((TEACHER_PRECISION - share) / TRUST_SPAN).clamp(0, 1)
        return CorrectionWeights(trust, (TEACHER_PRECISION / share - 1).clamp_min(0))


def count_log_odds(
    labels: Tensor, scores: Tensor, rule: CorrectionRule, fixed: Tensor | None = None
) -> Tensor:
    """Count pixels by their log-odds for each class, ``(C, 2, BINS)``: addable, then labelled.

    Args:
        labels: Given classes, ``(B, H, W)``.
        scores: The teacher's probabilities, ``(B, C, H, W)``.
        rule: The classes to count, and where they could be added.
        fixed: Pixels to leave out, ``(B, H, W)``.
    """
    if fixed is not None:
        labels = labels.masked_fill(fixed.bool().view_as(labels), -1)
    counts, free = scores.new_zeros(scores.shape[1], 2, BINS), rule.free(labels)
    for c in rule.classes:
        bins = (scores[:, c].logit(1e-6).nan_to_num() / BIN_WIDTH + BINS / 2).clamp(0, BINS - 1)
        cells, counted = bins.long() + BINS * (labels == c), free | (labels == c)
        counts[c].view(-1).scatter_add_(0, cells.flatten(), counted.flatten().to(counts))
    return counts


def unseen_share(counts: Tensor) -> Tensor:
    """Return each class's labelled share of the pixels that score as high as half of its labels.

    This needs no threshold, so it holds however timid the teacher is on ground new to it. It is 1
    for a class with no labels there.

    Args:
        counts: The sum of :func:`count_log_odds` over the held-out ground.
    """
    addable, labelled = counts.flip(2).cumsum(2).unbind(1)
    median = (labelled < labelled[:, -1:] / 2).sum(1, keepdim=True)
    share = labelled_share(labelled.gather(1, median), addable.gather(1, median))[:, 0]
    return share.where(labelled[:, -1] > 0, 1)
