"""The losses, metrics and steps that our segmentation tasks share."""

from typing import Any

import torch
from torch import Tensor
from torchgeo.datasets.utils import Sample

from ..errors import InputError
from ..maps.legend import IGNORE
from ..methods.losses import LossName, SegmentationLoss, probabilities
from .agreement import ARCHITECTURE, cannot_change
from .batches import fixed_batches
from .consistency import Consistency
from .metrics import Scores
from .network import NetworkTask
from .pictures import log_picture

#: The arguments, besides the settings of correction, that may differ from a checkpoint's.
ADJUSTABLE = (
    *('lr', 'patience', 'loss', 'class_weights', 'pos_weight', 'ignore_index', 'labels'),
    *('cct', 'consistency_weight', 'ramp_up', 'abce', 'weak_weight', 'background_class'),
)


class BaseSegmentation(NetworkTask):
    """TorchGeo's segmentation task, made safe for ignored pixels and raw imagery."""

    picture_tag, log_prefix = 'image/0', ''
    #: Present in a task that learns from unlabelled imagery too.
    consistency: Consistency

    def __init__(
        self,
        *,
        in_channels: int | None = None,
        loss: LossName = 'ce+dice',
        ignore_index: int | None = IGNORE,
        patience: int | None = None,
        compile_network: bool = False,
        **kwargs: Any,
    ) -> None:
        """Initialize the task.

        Args:
            in_channels: Number of bands; default that of a SceneDataModule, else 3.
            loss: The loss. All of them skip ignored pixels; "bce" is "ce".
            ignore_index: A label to ignore. 255 always is.
            patience: Epochs with no better validation result after which the learning rate is
                cut to a tenth; default never.
            compile_network: Whether to train through torch.compile.
            **kwargs: The other arguments of TorchGeo's SemanticSegmentation.
        """
        if kwargs.get('task') == 'multilabel':
            raise InputError('task=multilabel is not supported. Use binary or multiclass.')
        super().__init__(
            in_channels=in_channels,  # type: ignore[arg-type]
            loss=loss,  # type: ignore[arg-type]
            ignore_index=ignore_index,
            patience=patience,  # type: ignore[arg-type]
            **kwargs,
        )
        self.compile_network, self.arguments = compile_network, kwargs

    def use_arguments(self, arguments: dict[str, Any]) -> None:
        """Put a user's arguments in the place of a checkpoint's."""
        for name in arguments.keys() - {*ADJUSTABLE, *ARCHITECTURE}:
            raise cannot_change(name, arguments[name], self.hparams.get(name))
        self.hparams.update(arguments)
        self.configure_losses()
        self.configure_metrics()

    @property
    def wants_unlabelled(self) -> bool:
        """Whether the task learns from unlabelled imagery too."""
        return hasattr(self, 'consistency')

    @property
    def searcher(self) -> str:
        """The name of the submodule that an export searches with."""
        return 'model'

    def configure_losses(self) -> None:
        """Initialize the loss."""
        weights = self.hparams['class_weights']
        if (positive := self.hparams['pos_weight']) is not None:
            if not self.binary or weights is not None:
                raise InputError('pos_weight is for a binary task with no class_weights.')
            weights = [1.0, torch.as_tensor(positive).item()]
        self.criterion = SegmentationLoss(self.hparams['loss'], IGNORE, weights)

    def configure_metrics(self) -> None:
        """Initialize the metrics, under the parent's names."""
        for stage in ('train', 'val', 'test'):
            scores = Scores(f'{stage}_', self.num_classes, self.binary, self.hparams['labels'])
            setattr(self, f'{stage}_metrics', scores)

    def setup(self, stage: str) -> None:
        """Prepare the training, and check the settings against the classes."""
        super().setup(stage)
        if stage == 'fit' and self.wants_unlabelled:
            self.consistency.setup(self)
        if stage == 'fit' and self.compile_network:
            # In place, so that checkpoints keep their names.
            for name in {'model', self.searcher}:
                self.get_submodule(name).compile()
        for name in ('labels', 'class_weights'):
            values = self.hparams[name]
            allowed = (
                (self.num_classes, 1) if self.binary and name == 'labels' else (self.num_classes,)
            )
            if values is not None and len(values) not in allowed:
                raise InputError(
                    f'{name} has {len(values)} entries for {self.num_classes} classes.'
                )

    def given_labels(self, batch: Sample) -> Tensor:
        """Return a batch's ``(B, H, W)`` labels, with 255 for all that are ignored."""
        mask = batch['mask'].flatten(0, -3).long()
        ignored = self.hparams['ignore_index']
        return mask if ignored in (None, IGNORE) else mask.masked_fill(mask == ignored, IGNORE)

    def check_labels(self, labels: Tensor) -> None:
        """Refuse classes that the network lacks; this waits for the device."""
        low, high = labels.masked_fill(labels == IGNORE, 0).aminmax()
        if low < 0 or high >= self.num_classes:
            raise InputError(
                f'The masks hold class {int(low if low < 0 else high)}, but the task has classes 0 '
                f'to {self.num_classes - 1}. Use task: multiclass with num_classes={int(high) + 1} '
                'or more, or set ignore_index.'
            )

    def sample_batches(self, count: int) -> list[Sample]:
        """Return a fixed, checked sample of training batches."""
        batches = fixed_batches(self.trainer, self.seed or 0, count)
        for batch in batches:
            self.inputs(batch)
            self.check_labels(self.given_labels(batch))
        return batches

    def total_loss(
        self,
        logits: Tensor,
        labels: Tensor,
        target: Tensor,
        weight: Tensor | None,
        unlabelled: Sample | None,
    ) -> Tensor:
        """Return the loss against a weighted target, plus that on unlabelled images if wanted."""
        if not self.wants_unlabelled:
            return self.criterion(logits, target, weight)
        if (hard := self.consistency.pixel_weight(self, logits, labels)) is not None:
            weight = hard if weight is None else weight * hard
        return self.criterion(logits, target, weight) + self.consistency(self, unlabelled)

    def log_training(self, loss: Tensor, logits: Tensor, labels: Tensor) -> None:
        """Record a training step; its metrics are against the given labels."""
        self.train_metrics.update(logits, labels)
        self.log('train_loss', loss, batch_size=len(labels))
        # Reading the loss waits for the GPU, which could be working while the next batch is read.
        if self.train_metrics.update_count % 10 == 1:  # type: ignore[operator]
            self.trainer.progress_bar_metrics[f'{self.log_prefix}train_loss'] = loss.item()

    def on_train_epoch_end(self) -> None:
        """Log the metrics, and stop before a checkpoint could keep a diverged network."""
        self.check_finite()
        if self.train_metrics.update_called:
            super().on_train_epoch_end()

    def check_finite(self) -> None:
        """Refuse to go on with NaN in the student."""
        if not torch.stack([p.sum() for p in self.model.parameters()]).isfinite().all():
            raise InputError(
                f'Training diverged in epoch {self.current_epoch + 1}. Lower lr, and resume from '
                'the last checkpoint or start again.'
            )

    def _evaluate(self, batch: Sample, stage: str) -> Tensor:
        labels = self.given_labels(batch)
        self.check_labels(labels)
        logits = self.calibrated(self.predictor(self.inputs(batch)))
        getattr(self, f'{stage}_metrics').update(logits, labels)
        counted = int((labels != IGNORE).flatten(1).any(1).sum())
        self.log(
            f'{stage}_loss', self.criterion(logits, labels), batch_size=counted, sync_dist=True
        )
        return logits

    def validation_step(self, batch: Sample, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Score a batch against its given labels."""
        logits = self._evaluate(batch, 'val')
        if batch_idx == 0 and not self.trainer.sanity_checking and self.trainer.is_global_zero:
            log_picture(self, batch, logits)

    def test_step(self, batch: Sample, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Score a batch against its given labels."""
        self._evaluate(batch, 'test')

    def predict_step(
        self, batch: Sample, batch_idx: int, dataloader_idx: int = 0
    ) -> dict[str, Tensor | None]:
        """Return ``probabilities`` and the batch's ``bounds``, ``transform`` and ``window``."""
        logits = self.calibrated(self.predictor(self.inputs(batch)))
        scores = probabilities(logits)[:, int(self.binary) :]
        places = {name: batch.get(name) for name in ('bounds', 'transform', 'window')}
        return {'probabilities': scores, **places}

    def further_panels(self, batch: Sample) -> dict[str, Tensor]:
        """Return more class maps to draw beside a batch's labels and prediction."""
        return {}


def streams(batch: Any) -> tuple[Sample, Sample | None]:
    """Part a training batch into its labelled images and its unlabelled ones, if any."""
    return (batch['labelled'], batch['unlabelled']) if 'labelled' in batch else (batch, None)
