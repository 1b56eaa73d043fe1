"""The student's pseudo-label targets and pixel weights, once correction has begun."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ...tuning import FAINT_SHARE, MISSING_SHARE, NEAR_LABEL, PLAUSIBLE_PRECISION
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
        scarcity: float = 0,
        precision: Tensor | None = None,
    ) -> Tensor:
        """Return each pixel's loss weight, ``(B, H, W)``: lower where its target is doubtful.

        Args:
            labels: Given classes, ``(B, H, W)``.
            scores: The probabilities in which the additions were found, ``(B, C, H, W)``.
            missed: The additions, from :func:`missed_objects`.
            rule: The rule with which they were found.
            weights: Their ``trust`` scales the ignoring of outlines, and their ``shortfall`` scales
                *near_weight* and *ignore_touching*.
            scarcity: From 0 for many given objects to 1 for few. As far as that, background that
                is faintly predicted is not taught either, or it would be memorised.
            precision: Each class's labelled share of predictions, ``(C,)``; a low one lifts that.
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
            if scarcity:  # Whatever the trust: a few mapped streets can look complete.
                least = rule.threshold * (1 - scarcity**2 * (1 - FAINT_SHARE))
                faint = (scores[:, c] > least) & ~missed.added.bool()
                low, high = PLAUSIBLE_PRECISION
                plausible = (
                    1 if precision is None else ((precision[c] - low) / (high - low)).clamp(0, 1)
                )
                doubt = doubt.maximum(faint * min(1, 2 * scarcity) * plausible)
        return 1 + (self.near_weight - 1) * extra - doubt * far


def warmup_target(
    labels: Tensor, scores: Tensor, rule: CorrectionRule, fixed: Tensor | None, scarcity: float
) -> Tensor:
    """Return a ``(B, C, H, W)`` target that allows for objects being missing from the background.

    It is each class's probability given that nobody has mapped it there, as in learning from
    positive and unlabelled data. The more a pixel looks like an object, the less it is taught as
    background, so a missed object is not memorised before the trigger fires.

    Args:
        labels: Given classes, ``(B, H, W)``.
        scores: The student's own probabilities, ``(B, C, H, W)``.
        rule: The classes that may be missing, and those that they were left as.
        fixed: Pixels where none is missing, ``(B, H, W)``.
        scarcity: From 0, which gives the labels themselves, to 1 for few given objects.
    """
    given = one_hot(labels, scores.shape[1])
    open_ground = rule.free(labels)
    if fixed is not None:
        open_ground &= ~fixed.bool().view_as(labels)
    prior = given.clone()
    for c in rule.classes:
        prior[:, c] += (open_ground & ~dilate(labels == c, NEAR_LABEL)) * MISSING_SHARE * scarcity
    posterior = prior * scores.clamp_min(1e-6)
    return posterior / posterior.sum(1, keepdim=True).clamp_min(1e-12)
