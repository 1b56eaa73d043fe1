"""Learning from unlabelled imagery with cross-consistency training."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ..errors import InputError
from ..methods.aio2 import CorrectionRule
from ..methods.cct.unlabelled import CCTSettings
from ..models.networks import CLASSES
from .base import BaseSegmentation
from .batches import fixed_batches, streams


class CCTSegmentation(BaseSegmentation):
    """Semantic segmentation whose encoder also learns from imagery that has no labels."""

    anneals = True
    cct: CCTSettings

    def __init__(
        self,
        *,
        decoders: dict[str, int] | None = None,
        consistency_weight: float = CCTSettings.consistency_weight,
        ramp_up: float = CCTSettings.ramp_up,
        abce: bool = CCTSettings.abce,
        weak_weight: float = CCTSettings.weak_weight,
        background_class: int = 0,
        **kwargs: Any,
    ) -> None:
        """Initialize the task.

        Args:
            decoders: The number of auxiliary decoders for any of f_noise, f_drop, object_mask,
                context_mask, g_cutout, i_vat and dropout; default the paper's 30.
            consistency_weight: The full weight of the consistency loss.
            ramp_up: The share of training over which that weight rises.
            abce: Whether the supervised loss skips pixels that are already learnt (ab-CE).
            weak_weight: The weight of labels that come from image tags.
            background_class: The class that is no object, for masks, cutouts, tags and export.
            **kwargs: The arguments of TorchGeo's SemanticSegmentation.
        """
        self.cct = CCTSettings(decoders, consistency_weight, ramp_up, abce, weak_weight)
        super().__init__(**kwargs)
        self.hparams['background_class'] = background_class

    def use_arguments(self, arguments: dict[str, Any]) -> None:
        super().use_arguments(arguments)
        self.cct = replace(self.cct, **{k: v for k, v in arguments.items() if hasattr(self.cct, k)})

    def build_modules(self) -> None:
        if not 0 <= (background := self.hparams['background_class']) < self.num_classes:
            raise InputError(f'background_class={background} must be below {self.num_classes}.')
        super().build_modules()

    @property
    def rule(self) -> CorrectionRule:
        """What an export may add: any other class, over the background."""
        skipped = (self.hparams['background_class'], self.hparams['ignore_index'])
        return CorrectionRule([c for c in range(self.num_classes) if c not in skipped], skipped[0])

    def on_train_start(self) -> None:
        super().on_train_start()
        fixed_batches(self, 2)  # To refuse wrong bands or classes before the first step.

    def training_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Teach the main decoder the labels, and the auxiliary ones the main one's predictions."""
        batch, unlabelled = streams(batch)
        labels = self.given_labels(batch)
        outputs, unsupervised = self.run_student(batch, unlabelled)
        loss = self.supervised_loss(outputs[CLASSES], labels, labels) + unsupervised
        self.log_training(loss, outputs[CLASSES], labels)
        return loss
