"""Cross-consistency as a part that any of our tasks can hold."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torchgeo.datasets.utils import Sample

from ..errors import InputError, listing
from ..methods.cct.consistency import CrossConsistency, abce_weight, ramp
from ..methods.cct.features import find_tap, with_features
from ..methods.cct.perturbations import PAPER_DECODERS
from ..methods.losses import probabilities
from .trainers import progress

if TYPE_CHECKING:
    from .base import BaseSegmentation


@dataclass(frozen=True)
class CCTSettings:
    """:class:`CCTSegmentation` describes each of these."""

    decoders: Mapping[str, int] | None = None
    # The paper's 30 is for an error averaged over 21 classes; with few it swamps the labels.
    consistency_weight: float = 3.0
    ramp_up: float = 0.3
    abce: bool = False
    weak_weight: float = 0.4

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> 'CCTSettings':
        """Read the ``cct`` setting of AIO2Segmentation."""
        names = [field.name for field in fields(cls)]
        if unknown := values.keys() - set(names):
            raise InputError(f'cct: {listing(unknown)} is not one of: {listing(names)}.')
        return cls(**values)

    def __post_init__(self) -> None:
        if min(self.consistency_weight, self.weak_weight) < 0 or not 0 <= self.ramp_up <= 1:
            raise InputError('CCT weights must not be negative, and ramp_up must be from 0 to 1.')


class Consistency(nn.Module):
    """The auxiliary decoders of a task, and what they add to its loss."""

    def __init__(
        self, task: 'BaseSegmentation', settings: CCTSettings, background_class: int
    ) -> None:
        super().__init__()
        self.settings = settings
        decoders = PAPER_DECODERS if settings.decoders is None else settings.decoders
        outputs = 1 if task.binary else task.num_classes
        self.auxiliary = CrossConsistency(find_tap(task.model), outputs, decoders, background_class)

    def setup(self, task: 'BaseSegmentation') -> None:
        """Refuse a ``fit`` that has no unlabelled data."""
        unlabelled = getattr(task.trainer_datamodule, 'unlabelled', None)
        if unlabelled is None and task.trainer_datamodule is not None:
            raise InputError(NO_UNLABELLED)
        # DDP wants a gradient for every trainable parameter.
        self.auxiliary.classifier.requires_grad_(bool(getattr(unlabelled, 'tags', None)))

    def pixel_weight(
        self, task: 'BaseSegmentation', logits: Tensor, labels: Tensor
    ) -> Tensor | None:
        """Return ab-CE's weights for the supervised loss, if it is on."""
        return abce_weight(logits, labels, _progress(task)) if self.settings.abce else None

    def forward(self, task: 'BaseSegmentation', batch: Sample | None) -> Tensor:
        """Return the loss on a batch of unlabelled images."""
        if batch is None:
            raise InputError(NO_UNLABELLED)
        x, settings = task.inputs(batch), self.settings
        valid = batch.get(
            'mask_valid', batch.get('counted', torch.ones_like(x[:, 0], dtype=torch.bool))
        )
        z, logits = with_features(task.model, self.auxiliary.tap, x)
        tag_loss, weak = z.new_zeros(()), None
        if 'tags' in batch:
            tag_loss, weak = self.auxiliary.weak_labels(z, valid, batch['tags'])
        consistency, taught = self.auxiliary(z, probabilities(logits.detach()), valid, weak)
        task.log('train_consistency', consistency, batch_size=len(x))
        if weak is not None:
            task.log('train_tag_loss', tag_loss, batch_size=len(x))
        rise = ramp(_progress(task), settings.ramp_up)
        return tag_loss + rise * (
            settings.consistency_weight * consistency + settings.weak_weight * taught
        )


NO_UNLABELLED = (
    'CCT needs unlabelled imagery. Give SceneDataModule unlabelled_images, or an `area` that '
    'leaves some imagery out; wrap a stock data module in torchgeo_aio2.WithUnlabelled.'
)


def _progress(task: 'BaseSegmentation') -> float:
    return progress(task.trainer, task.global_step, 1)
