"""The losses of cross-consistency training."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    interpolate,
    logsigmoid,
    pixel_unshuffle,
)

from ...errors import InputError, listing
from ..losses import one_hot, probabilities
from ..metrics import predicted_classes
from .decoders import AuxiliaryDecoders, activate
from .features import FeatureHook
from .perturbations import PERTURBATIONS
from .weak import activation_labels


def ramp(progress: float, length: float) -> float:
    """Return the ramp-up factor of the unsupervised loss, which rises from near 0 to 1.

    Args:
        progress: The share of the training that is over.
        length: The share of the training after which the factor is 1.
    """
    return math.exp(-5 * (1 - progress / length) ** 2) if progress < length else 1.0


def abce_weight(logits: Tensor, labels: Tensor, progress: float) -> Tensor:
    """Return the pixel weights of annealed bootstrapped cross-entropy (ab-CE).

    Args:
        logits: ``(B, C, H, W)``; one channel for a binary task.
        labels: Given classes, ``(B, H, W)``.
        progress: The share of the training that is over; it raises the bound from chance to 0.9.

    Returns:
        ``(B, H, W)``: 1 where the labelled class's probability is below the bound, else 0.
    """
    p = probabilities(logits.detach())
    chance = 1 / p.shape[1]
    bound = chance + (0.9 - chance) * (1 - math.exp(-5 * min(1, progress / 0.4)))
    return ((p * one_hot(labels, p.shape[1])).sum(1) < bound).float()


class CrossConsistency(nn.Module):
    """Auxiliary decoders that must agree with the main one, each on its own perturbed z."""

    def __init__(
        self,
        hook: FeatureHook,
        outputs: int,
        decoders: Mapping[str, int],
        background_class: int = 0,
    ) -> None:
        """Create the decoders, and a classifier for tags.

        Args:
            hook: Where the encoder's features z are taken.
            outputs: The main decoder's channels; 1 for a binary task.
            decoders: The number of decoders for each perturbation.
            background_class: The class that is no object.
        """
        super().__init__()
        counts = list(decoders.values())
        if set(decoders) - set(PERTURBATIONS) or not any(counts) or min(counts) < 0:
            raise InputError(
                f'decoders={dict(decoders)} must give a count, at least one of them positive, to '
                f'any of: {listing(PERTURBATIONS)}.'
            )
        self.hook, self.outputs, self.background_class = hook, outputs, background_class
        self.total = sum(counts)
        self.groups = nn.ModuleDict(
            {
                name: AuxiliaryDecoders(count, hook.channels, outputs, hook.scale)
                for name, count in decoders.items()
                if count
            }
        )
        self.classifier = nn.Conv2d(hook.channels, max(outputs, 2), 1)

    def forward(
        self, z: Tensor, target: Tensor, counted: Tensor, weak: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the consistency loss and the loss on weak labels.

        Args:
            z: The features of unlabelled images, ``(B, channels, h, w)``.
            target: The main decoder's probabilities for them, ``(B, max(outputs, 2), H, W)``.
            counted: The pixels that take part, ``(B, H, W)``.
            weak: Pseudo-labels from :meth:`weak_labels`, ``(B, h, w)``.
        """
        target, z = target.detach(), z.contiguous()
        classes = predicted_classes(interpolate(target, z.shape[-2:], mode='nearest-exact'))
        present = (
            interpolate(counted[:, None].float(), z.shape[-2:], mode='nearest-exact')[:, 0] > 0
        )
        objects = ((classes + 1) * ((classes != self.background_class) & present)).to(torch.uint8)
        target = self._unshuffled(target[:, -self.outputs :], z)
        share = self._unshuffled(counted[:, None].float(), z)
        share = share / (share.sum().clamp_min(1) * self.outputs * self.total)
        consistency = weak_loss = z.new_zeros((), dtype=torch.float32)
        for name, decoders in self.groups.items():
            logits = decoders(PERTURBATIONS[name](z, objects, decoders))  # type: ignore[arg-type]
            consistency = consistency + ((activate(logits) - target).square().sum(0) * share).sum()
            if weak is not None:
                weak_loss = weak_loss + self._cross_entropy(logits.float(), weak) / self.total
        return consistency, weak_loss

    def _unshuffled(self, maps: Tensor, z: Tensor) -> Tensor:
        """Lay ``(B, C, H, W)`` out as the decoders' outputs are."""
        size = [side * self.hook.scale for side in z.shape[-2:]]
        maps = (
            maps if list(maps.shape[-2:]) == size else interpolate(maps, size, mode='nearest-exact')
        )
        return pixel_unshuffle(maps.contiguous(), self.hook.scale).unflatten(1, (maps.shape[1], -1))

    def _cross_entropy(self, logits: Tensor, weak: Tensor) -> Tensor:
        both = (
            logsigmoid(torch.cat([-logits, logits], 2))
            if self.outputs == 1
            else logits.log_softmax(2)
        )
        target = one_hot(weak, both.shape[2])
        return -(both.mean(3).sum(0) * target).sum() / target.sum().clamp_min(1)

    def weak_labels(self, z: Tensor, valid: Tensor, tags: Tensor) -> tuple[Tensor, Tensor]:
        """Classify images by their pooled features, and derive pseudo-labels from the maps.

        Args:
            z: The features of unlabelled images, ``(B, channels, h, w)``.
            valid: Where there is imagery, ``(B, H, W)``.
            tags: ``(B, C)``: 1 for a class in the image, 0 for one that is not, -1 if untagged.

        Returns:
            The classifier's loss on the tags, and labels ``(B, h, w)`` with 255 for unsure.
        """
        maps = self.classifier(z).float()
        present = interpolate(valid[:, None].float(), z.shape[-2:], mode='nearest-exact')
        pooled = (maps * present).sum((2, 3)) / present.sum((2, 3)).clamp_min(1)
        known = (tags >= 0).float()
        known[:, self.background_class] = 0
        loss = binary_cross_entropy_with_logits(pooled, tags.clamp_min(0), known, reduction='sum')
        labels = activation_labels(maps.detach() * present, tags, self.background_class)
        return loss / known.sum().clamp_min(1), labels.masked_fill(present[:, 0] == 0, 255)
