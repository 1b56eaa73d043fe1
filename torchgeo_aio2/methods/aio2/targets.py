"""The student's pseudo-label targets and pixel weights, once correction has begun."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ...tuning import NEAR_LABEL
from ..losses import one_hot
from ..morphology import dilate
from .completeness import CorrectionWeights
from .o2c import MissedObjects, hard_labels, soft_labels
from .rule import CorrectionRule

Boundary = Literal['ignore', 'soft', 'erode']


@dataclass(frozen=True)
class PseudoLabelTargets:
    """How additions enter the loss.

    Attributes:
        boundary: What becomes of an addition's outline, within a box of *filter_size*. It is left
            out of the loss (``ignore``), so that shapes are learnt from given objects alone;
            blurred (``soft``); or trimmed (``erode``).
        filter_size: The box's odd size, or -1 for none.
        near_weight: The weight on and around given objects.
        ignore_touching: Whether to give no weight to background that is predicted as an object
            but was not added because it touches a label: it is often a missed neighbour.
    """

    boundary: Boundary
    filter_size: int
    near_weight: float
    ignore_touching: bool

    def target(
        self,
        labels: Tensor,
        missed: MissedObjects,
        rule: CorrectionRule,
        weights: CorrectionWeights,
    ) -> Tensor:
        """Return the ``(B, C, H, W)`` class distribution of the labels with their additions.

        Args:
            labels: Given classes, ``(B, H, W)``; those of *C* or more get all-zero targets.
            missed: The additions, from :func:`missed_objects`.
            rule: The rule with which they were found.
            weights: Their ``trust`` is the share of a pixel's target that an addition takes.
        """
        given = one_hot(labels, len(weights.trust))
        if self.boundary == 'soft':
            corrected = soft_labels(given, missed, rule, max(self.filter_size, 1))
        else:
            size = self.filter_size if self.boundary == 'erode' else -1
            corrected = one_hot(hard_labels(labels, missed, rule, size), len(weights.trust))
        moved = corrected.sub_(given).clamp_min_(0).mul_(weights.trust[:, None, None])
        return moved.addcmul_(given, 1 - moved.sum(1, keepdim=True))

    def weight(
        self,
        labels: Tensor,
        scores: Tensor,
        missed: MissedObjects,
        rule: CorrectionRule,
        weights: CorrectionWeights,
    ) -> Tensor:
        """Return each pixel's loss weight, ``(B, H, W)``: lower where its target is doubtful.

        Args:
            labels: Given classes, ``(B, H, W)``.
            scores: The probabilities in which the additions were found, ``(B, C, H, W)``.
            missed: The additions, from :func:`missed_objects`.
            rule: The rule with which they were found.
            weights: Their ``trust`` scales the ignoring of outlines, and their ``shortfall`` scales
                *near_weight* and *ignore_touching*.
        """
        passed = missed.added.bool() if missed.faint is None else missed.added.bool() | missed.faint
        extra, doubt = scores.new_zeros(2, *labels.shape)
        far = missed.free
        for c in rule.classes:
            if self.boundary == 'ignore' and self.filter_size > 1:
                added, radius = missed.added == c + 1, self.filter_size // 2
                outline = dilate(added, radius) & dilate(~added, radius)
                doubt = doubt.maximum(outline * weights.trust[c])
            if rule.background_class is None:  # Every pixel is then on a given object.
                continue
            # Both measures favour objects, which does harm unless objects are really missing.
            near = dilate(labels == c, NEAR_LABEL)
            extra, far = (extra.maximum(near * weights.shortfall[c].clamp(max=2)), far & ~near)
            if self.ignore_touching:
                touching = (scores[:, c] > rule.threshold) & ~passed
                doubt = doubt.maximum(touching * weights.shortfall[c].clamp(max=1))
        return 1 + (self.near_weight - 1) * extra - doubt * far
