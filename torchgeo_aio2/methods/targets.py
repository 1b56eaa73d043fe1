"""What the student is taught once correction has begun."""

from typing import Literal

import torch
from torch import Tensor

from .losses import one_hot
from .morphology import dilate
from .o2c import Missed, Rule, hard_labels, soft_labels

Boundary = Literal['soft', 'erode']
#: Pixels this close to a given object were looked at by whoever drew it.
NEAR = 2


def corrected_target(
    labels: Tensor, missed: Missed, rule: Rule, num_classes: int, size: int, boundary: Boundary
) -> Tensor:
    """Return the ``(B, C, H, W)`` class distribution of the labels with their additions."""
    if boundary == 'soft':
        return soft_labels(one_hot(labels, num_classes), missed, rule, max(size, 1))
    return one_hot(hard_labels(labels, missed, rule, size), num_classes)


def trust(
    labels: Tensor, scores: Tensor, missed: Missed, rule: Rule, near_weight: float, doubt: bool
) -> Tensor | None:
    """Weigh each pixel by how far its target can be believed.

    Args:
        labels: Given classes, ``(B, H, W)``.
        scores: The class scores that *missed* came from.
        missed: The additions.
        rule: What may be added over what. Only a background class can hide missed objects.
        near_weight: The weight on and around given objects.
        doubt: Whether to give no weight to background that is predicted as an object, but was
            not added because it touches a label: it is often a missed neighbour.
    """
    if rule.background_class is None or (near_weight == 1 and not doubt):
        return None
    given, predicted = torch.zeros_like(missed.free), torch.zeros_like(missed.free)
    for c in rule.classes:
        given |= labels == c
        predicted |= scores[:, c] > rule.threshold
    near = dilate(given, NEAR)
    weight = 1 + (near_weight - 1) * near.float()
    return weight * ~(predicted & missed.free & ~near & ~missed.added.bool()) if doubt else weight
