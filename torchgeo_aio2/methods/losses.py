"""Segmentation losses with ignored pixels, soft targets and pixel weights."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from ..errors import check_choice

LossName = Literal['ce+dice', 'ce', 'bce', 'dice', 'jaccard', 'focal']
EPSILON = 1e-7


def probabilities(logits: Tensor) -> Tensor:
    """Turn ``(B, C, H, W)`` logits into float32 probabilities; one channel becomes [1 - p, p]."""
    if logits.shape[1] > 1:
        return logits.float().softmax(1)
    p = logits.float().sigmoid()
    return torch.cat([1 - p, p], 1)


def one_hot(labels: Tensor, num_classes: int, ignore_index: int | None = None) -> Tensor:
    """Turn hard labels into float32 one-hot targets, ``(B, C, H, W)``.

    Args:
        labels: Class indices, ``(B, H, W)``; any out of range gets all zeros.
        num_classes: The number of channels, C.
        ignore_index: A label that gets all zeros even if it is in range.
    """
    classes = torch.arange(num_classes, device=labels.device)[:, None, None]
    target = (labels[:, None] == classes).float()
    if ignore_index is not None and 0 <= ignore_index < num_classes:
        target[:, ignore_index] = 0
    return target


class SegmentationLoss(nn.Module):
    """Cross-entropy, focal, Dice or Jaccard loss, or cross-entropy plus Dice.

    Dice and Jaccard are taken over the whole batch, and averaged over the classes that
    occur in it (the object class alone for one-channel logits). With no pixel to count,
    every loss is 0.
    """

    class_weights: Tensor | None

    def __init__(
        self,
        name: LossName = 'ce+dice',
        ignore_index: int | None = 255,
        class_weights: Tensor | Sequence[float] | None = None,
    ) -> None:
        """Choose the loss.

        Args:
            name: The loss; ``bce`` is ``ce``.
            ignore_index: The hard label of pixels that do not count.
            class_weights: A weight for each class in the cross-entropy and focal terms.
        """
        super().__init__()
        check_choice('loss', name, LossName)
        self.terms = name.split('+')
        self.ignore_index = ignore_index
        weights = None if class_weights is None else torch.as_tensor(class_weights).float()
        self.register_buffer('class_weights', weights, persistent=False)

    def forward(self, logits: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        """Compute the loss.

        Args:
            logits: ``(B, C, H, W)``; one channel for a binary task.
            target: Hard labels ``(B, H, W)``, or distributions ``(B, max(C, 2), H, W)`` that
                are all zero at ignored pixels.
            weight: A weight for each pixel, ``(B, H, W)``.
        """
        logits = logits.float().contiguous()
        binary = logits.shape[1] == 1
        log_p = logsigmoid(torch.cat([-logits, logits], 1)) if binary else logits.log_softmax(1)
        if target.ndim == 3:
            target = one_hot(target, log_p.shape[1], self.ignore_index)
        if weight is not None:
            target = target * weight[:, None]
        losses = [
            _overlap(log_p, target, term, first_class=int(binary))
            if term in ('dice', 'jaccard')
            else self._cross_entropy(log_p, target, focal=term == 'focal')
            for term in self.terms
        ]
        return torch.stack(losses).sum()

    def _cross_entropy(self, log_p: Tensor, target: Tensor, focal: bool) -> Tensor:
        if self.class_weights is not None:
            target = target * self.class_weights[:, None, None]
        if focal:  # Normalised by the focal weights, as TorchGeo's is.
            target = target * (1 - log_p.exp()).square()
        return -(target * log_p).sum() / target.sum().clamp_min(EPSILON)


def _overlap(log_p: Tensor, target: Tensor, term: str, first_class: int) -> Tensor:
    counted = target.sum(1, keepdim=True)
    p, target = log_p[:, first_class:].exp(), target[:, first_class:]
    axes = (0, 2, 3)
    shared, true, predicted = (p * target).sum(axes), target.sum(axes), (p * counted).sum(axes)
    whole = (true + predicted) / 2 if term == 'dice' else true + predicted - shared
    present = true > 0
    return ((1 - shared / whole.clamp_min(EPSILON)) * present).sum() / present.sum().clamp_min(1)
