"""What the teacher's certain predictions say about how much the labels lack.

A false addition, once taught, feeds itself. So only certain objects are added, and only as far as
more of them are unlabelled than the teacher's own errors would explain.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...completeness import labelled_share
from ...tuning import COMPLETENESS_MEMORY, TEACHER_PRECISION, TRUST_SPAN
from .rule import CorrectionRule


class CorrectionWeights(NamedTuple):
    """How much correcting each class needs; both are ``(C,)``.

    Attributes:
        trust: How far additions replace the given labels, from 0 to 1.
        shortfall: The missing area over the labelled area: 1 if half of the objects are missing.
    """

    trust: Tensor
    shortfall: Tensor


class CompletenessEstimator(nn.Module):
    """Running sums over recent batches, of which one alone has too few objects."""

    #: For each class: the log-odds of its labelled, predicted pixels, and their number; then the
    #: certain pixels that are labelled, and those that could be added.
    sums: Tensor

    def __init__(self, num_classes: int) -> None:
        """Start with no evidence."""
        super().__init__()
        self.register_buffer('sums', torch.zeros(num_classes, 4))

    def forward(
        self, labels: Tensor, scores: Tensor, rule: CorrectionRule, fixed: Tensor | None = None
    ) -> Tensor:
        """Count a batch, and mark predictions as certain as labelled ones are on average.

        The arguments are those of :func:`missed_objects`.
        """
        given = labels.to(torch.int16)
        if fixed is not None:  # Ground that is known to be complete says nothing of the rest.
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

    @property
    def correction_weights(self) -> CorrectionWeights:
        """The need that the sums show; none without any."""
        share = labelled_share(self.sums[:, 2] + 1e-6, self.sums[:, 3])
        trust = ((TEACHER_PRECISION - share) / TRUST_SPAN).clamp(0, 1)
        return CorrectionWeights(trust, (TEACHER_PRECISION / share - 1).clamp_min(0))
