"""What the student is taught once correction has begun."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .losses import one_hot
from .morphology import dilate
from .o2c import Missed, Rule, hard_labels, soft_labels

Boundary = Literal['ignore', 'soft', 'erode']
#: Pixels this close to a given object were looked at by whoever drew it.
NEAR = 2


@dataclass(frozen=True)
class Teaching:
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

    def target(self, labels: Tensor, missed: Missed, rule: Rule, num_classes: int) -> Tensor:
        """Return the ``(B, C, H, W)`` class distribution of the labels with their additions."""
        if self.boundary == 'soft':
            return soft_labels(one_hot(labels, num_classes), missed, rule, max(self.filter_size, 1))
        size = self.filter_size if self.boundary == 'erode' else -1
        return one_hot(hard_labels(labels, missed, rule, size), num_classes)

    def weight(self, labels: Tensor, scores: Tensor, missed: Missed, rule: Rule) -> Tensor:
        """Weigh each pixel, ``(B, H, W)``, by how far its target can be believed."""
        added = missed.added.bool()
        unsure, near, predicted = (torch.zeros_like(added) for _ in range(3))
        if self.boundary == 'ignore' and self.filter_size > 1:
            radius = self.filter_size // 2
            unsure = dilate(added, radius) & dilate(~added, radius)
        if rule.background_class is not None:  # Without one, all ground is on a given object.
            for c in rule.classes:
                near |= labels == c
                predicted |= scores[:, c] > rule.threshold
            near = dilate(near, NEAR)
        # Both measures favour objects, which does harm unless objects are really missing.
        need = torch.as_tensor(1.0 if missed.shortfall is None else missed.shortfall)
        weight = 1 + (self.near_weight - 1) * need.clamp(max=2) * near
        far = missed.free & ~near
        if self.ignore_touching:
            touching = predicted & ~(added if missed.faint is None else added | missed.faint)
            weight = weight - need.clamp(max=1) * (touching & far)
        return weight * ~(unsure & far)
