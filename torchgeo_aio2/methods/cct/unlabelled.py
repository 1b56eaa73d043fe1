"""The cross-consistency loss on unlabelled images, as a module that any task can hold."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError, listing
from .consistency import CrossConsistency, abce_weight, ramp
from .features import find_feature_hook
from .perturbations import PAPER_DECODERS


@dataclass(frozen=True)
class CCTSettings:
    """The CCT settings; see the same arguments of :class:`CCTSegmentation`."""

    decoders: Mapping[str, int] | None = None
    # The paper's 30 is for an error averaged over 21 classes; with few it swamps the labels.
    consistency_weight: float = 3.0
    ramp_up: float = 0.3
    abce: bool = False
    weak_weight: float = 0.4

    @classmethod
    def of(cls, cct: bool | Mapping[str, Any]) -> 'CCTSettings | None':
        """Read the ``cct`` setting of AIO2Segmentation."""
        if isinstance(cct, bool):
            return cls() if cct else None
        names = [field.name for field in fields(cls)]
        if unknown := cct.keys() - set(names):
            raise InputError(f'cct: {listing(unknown)} is not one of: {listing(names)}.')
        return cls(**cct)

    def __post_init__(self) -> None:
        if min(self.consistency_weight, self.weak_weight) < 0 or not 0 <= self.ramp_up <= 1:
            raise InputError('CCT weights must not be negative, and ramp_up must be from 0 to 1.')


class UnlabelledLoss(nn.Module):
    """A network's auxiliary decoders, and what they add to its loss."""

    def __init__(
        self, network: nn.Module, channels: int, settings: CCTSettings, background_class: int
    ) -> None:
        """Create the decoders.

        Args:
            network: The network whose features they read.
            channels: The channels of its output for the classes.
            settings: The decoders and weights.
            background_class: The class that is no object.
        """
        super().__init__()
        self.settings = settings
        decoders = PAPER_DECODERS if settings.decoders is None else settings.decoders
        self.auxiliary = CrossConsistency(
            find_feature_hook(network), channels, decoders, background_class
        )

    def weigh(
        self, weight: Tensor | None, logits: Tensor, labels: Tensor, progress: float
    ) -> Tensor | None:
        """Multiply the supervised loss's pixel weights by those of ab-CE, if that is on.

        Args:
            weight: The weights so far, ``(B, H, W)``, or None for equal ones.
            logits: The main decoder's output for the labelled batch, ``(B, C, H, W)``.
            labels: Its classes, ``(B, H, W)``.
            progress: The share of the training that is over.
        """
        if not self.settings.abce:
            return weight
        return abce_weight(logits, labels, progress) * (1 if weight is None else weight)

    def forward(
        self, z: Tensor, scores: Tensor, batch: Mapping[str, Tensor], progress: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss on unlabelled images, and its terms to log.

        Args:
            z: Their features, ``(B, channels, h, w)``.
            scores: The main decoder's probabilities for them, ``(B, C, H, W)``.
            batch: Their sample, which may have ``mask_valid`` and ``tags``.
            progress: The share of the training that is over.
        """
        valid = batch.get('mask_valid', torch.ones_like(scores[:, 0], dtype=torch.bool))
        settings, terms, weak = self.settings, {}, None
        if 'tags' in batch:
            terms['tag_loss'], weak = self.auxiliary.weak_labels(z, valid, batch['tags'])
        terms['consistency'], weak_loss = self.auxiliary(z, scores, valid, weak)
        loss = settings.consistency_weight * terms['consistency'] + settings.weak_weight * weak_loss
        return terms.get('tag_loss', 0) + ramp(progress, settings.ramp_up) * loss, terms
