"""Learning objects' outlines, by which objects that touch are told apart."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..tuning import OUTLINE_RADIUS
from .morphology import dilate


def beside_change(ids: Tensor) -> Tensor:
    """Mark the pixels of ``(..., H, W)`` that differ from the one above, below or beside them."""
    marks = torch.zeros_like(ids, dtype=torch.bool)
    for axis in (-1, -2):
        length = ids.shape[axis] - 1
        changes = ids.narrow(axis, 0, length) != ids.narrow(axis, 1, length)
        for start in (0, 1):
            marks.narrow(axis, start, length).logical_or_(changes)
    return marks


def outline_loss(
    logits: Tensor, labels: Tensor, ids: Tensor | None, classes: Sequence[int]
) -> Tensor:
    """Return the loss of an outline output. Only given objects count, so missing ones do no harm.

    Args:
        logits: The output, ``(B, 1, H, W)``.
        labels: Given classes, ``(B, H, W)``; 255 is ignored.
        ids: A number that differs between neighbouring objects, ``(B, H, W)``. Without it, as
            with masks, objects of one class that touch are one.
        classes: The classes whose outlines are learnt.
    """
    labels = labels.byte()
    outline = beside_change(labels) if ids is None else beside_change(labels) | beside_change(ids)
    objects = reduce(or_, (labels == c for c in classes))
    counted = dilate(objects, 1 + OUTLINE_RADIUS) & ~dilate(labels == 255, 1 + OUTLINE_RADIUS)
    # Cross-entropy plus Dice, without the one-hot targets that slow SegmentationLoss down.
    logits, weight = logits[:, 0].float().contiguous(), counted.float()
    target = (dilate(outline, OUTLINE_RADIUS) & counted).float()
    entropy = binary_cross_entropy_with_logits(logits, target, weight, reduction='sum')
    predicted, wanted = logits.sigmoid() * weight, target.sum()
    dice = 1 - 2 * (predicted * target).sum() / (predicted.sum() + wanted).clamp_min(1e-7)
    return entropy / weight.sum().clamp_min(1) + dice * (wanted > 0)
