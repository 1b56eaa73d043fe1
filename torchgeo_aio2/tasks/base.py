"""What our tasks share: fitting the network to the data, loss, metrics and checkpoints."""

import os
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torchgeo.datamodules import BaseDataModule
from torchgeo.datasets.utils import Sample
from torchgeo.models import get_weight
from torchgeo.tasks import SemanticSegmentation
from torchvision.models._api import WeightsEnum

from ..data.module import SceneDataModule
from ..errors import InputError
from ..maps.legend import IGNORE, UNMAPPED
from ..methods.losses import LossName, SegmentationLoss, probabilities
from .agreement import check_batches, sizes_of
from .batches import fixed_batches
from .checkpoints import AtomicCheckpointIO
from .consistency import Consistency
from .metrics import Scores
from .pictures import log_picture
from .running import RunningTask

SIZES = ('in_channels', 'num_classes')


class BaseSegmentation(RunningTask, SemanticSegmentation):
    """TorchGeo's segmentation task, made safe for ignored pixels and raw imagery."""

    picture_tag = 'image/0'
    band_mean: Tensor
    band_std: Tensor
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
        self.compile_network = compile_network
        #: The id, name and label value of each class, once a SceneDataModule has given them.
        self.classes: list[dict[str, Any]] | None = None

    @property
    def binary(self) -> bool:
        """Whether the network has one output, for the object class."""
        return self.hparams['task'] == 'binary'

    @property
    def num_classes(self) -> int:
        """The number of classes, the background included."""
        return self.hparams['num_classes'] or 2

    @property
    def class_table(self) -> list[dict[str, Any]]:
        """The ``id`` on export, ``name`` and label ``value`` of each class."""
        plain = (
            ['background', 'object']
            if self.binary
            else [f'class {n}' for n in range(self.num_classes)]
        )
        table = self.classes or [
            {'id': n, 'name': name, 'value': n} for n, name in enumerate(plain)
        ]
        names = self.hparams['labels'] or []
        names = [row['name'] for row in table[: len(table) - len(names)]] + names
        return [row | {'name': name} for row, name in zip(table, names, strict=True)]

    @property
    def trainer_datamodule(self) -> Any:
        """The data module that feeds this task, if there is one."""
        return getattr(self._trainer, 'datamodule', None)

    @property
    def datamodule(self) -> Any:
        """The part of that data module that has the labels."""
        return getattr(self.trainer_datamodule, 'labelled', self.trainer_datamodule)

    @property
    def wants_unlabelled(self) -> bool:
        """Whether the task learns from unlabelled imagery too."""
        return hasattr(self, 'consistency')

    @property
    def searcher(self) -> str:
        """The name of the submodule that an export searches with."""
        return 'model'

    @property
    def predictor(self) -> nn.Module:
        """The network that validates, tests and predicts."""
        return self.model

    def configure_models(self) -> None:
        """Build the network; sizes that were left out are provisional until :meth:`setup`."""
        settings = self.hparams
        self._left_out = {n for n in SIZES if settings[n] is None}
        if self.binary and settings['num_classes'] not in (None, 1, 2):
            raise InputError(f'num_classes={settings["num_classes"]} needs task: multiclass.')
        if not self.binary and not 2 <= self.num_classes <= UNMAPPED:
            raise InputError(f'num_classes={self.num_classes} must be from 2 to {UNMAPPED}.')
        weights = self.weights
        if isinstance(weights, str) and not os.path.exists(weights):
            weights = get_weight(weights)
        bands = weights.meta.get('in_chans', 3) if isinstance(weights, WeightsEnum) else 3
        settings['in_channels'] = settings['in_channels'] or bands
        settings['num_classes'] = None if self.binary else self.num_classes
        self.build_modules()

    def build_network(self) -> nn.Module:
        """Return a new network; override it to train an architecture of your own."""
        SemanticSegmentation.configure_models(self)
        return self.model

    def build_modules(self) -> None:
        """Create the modules whose shapes depend on the numbers of bands and classes."""
        self.model = self.build_network().to(memory_format=torch.channels_last)
        self.register_buffer('band_mean', torch.zeros(self.hparams['in_channels']))
        self.register_buffer('band_std', torch.ones(self.hparams['in_channels']))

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
        """Take sizes, statistics and classes from a SceneDataModule, and check the settings."""
        super().setup(stage)
        if isinstance(self.datamodule, SceneDataModule):
            self._adopt(self.datamodule, stage)
        elif 'num_classes' in self._left_out and not self.binary:
            raise InputError('Set num_classes, or task: binary. Only SceneDataModule can tell it.')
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

    def _adopt(self, data: SceneDataModule, stage: str) -> None:
        found = sizes_of(self, data, stage)
        wrong = {name: value for name, value in found.items() if self.hparams[name] != value}
        for name in wrong.keys() - self._left_out:
            raise InputError(
                f'{name}={self.hparams[name]}, but the data has {wrong[name]}. Set it to '
                f'{wrong[name]} or leave it out; a checkpoint needs data like its own.'
            )
        self._resize(found)
        check_batches(self, data)
        if stage == 'fit' and self.classes is None:
            self.classes = data.legend.table()
            self.band_mean.copy_(data.mean)
            self.band_std.copy_(data.std)

    def _resize(self, sizes: dict[str, Any]) -> None:
        """Settle sizes, keeping the Parameter objects, which ``--optimizer`` already holds."""
        self._left_out -= sizes.keys()
        if all(self.hparams[name] == value for name, value in sizes.items()):
            return
        self.hparams.update(sizes)
        old = dict(self.named_parameters())
        self.build_modules()
        for name, new in list(self.named_parameters()):
            if name in old:
                owner, _, attribute = name.rpartition('.')
                old[name].data = new.data
                setattr(self.get_submodule(owner), attribute, old[name])
        self.configure_metrics()

    def normalise(self, image: Tensor, valid: Tensor | None = None) -> Tensor:
        """Apply the band statistics to ``(B, C, H, W)``; invalid pixels become the mean."""
        if image.shape[1] != len(self.band_mean):
            raise InputError(
                f'in_channels={len(self.band_mean)}, but the images have {image.shape[1]} bands. '
                f'Set it to {image.shape[1]}.'
            )
        mean, std = (v.to(image.device)[:, None, None] for v in (self.band_mean, self.band_std))
        image = (image - mean) / std
        image = image if valid is None else image * valid[:, None]
        return image.contiguous(memory_format=torch.channels_last)

    def inputs(self, batch: Sample) -> Tensor:
        """Return a batch's normalised images."""
        image = batch['image'].flatten(1, -3)
        if (
            self.classes
            and 'mask_valid' not in batch
            and isinstance(self.datamodule, BaseDataModule)
        ):
            image = self.denormalised(image)  # The network knows raw imagery by our statistics.
        return self.normalise(image, batch.get('mask_valid'))

    def denormalised(self, image: Tensor) -> Tensor:
        """Undo a stock data module's normalisation."""
        mean, std = (
            torch.as_tensor(v).to(image) for v in (self.datamodule.mean, self.datamodule.std)
        )
        return image * std.reshape(-1, 1, 1) + mean.reshape(-1, 1, 1)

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

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits, ``(B, C, H, W)``, of images as the data module serves them."""
        return self.predictor(self.normalise(x.flatten(1, -3)))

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
        self.log('train_loss', loss, batch_size=len(labels), prog_bar=True)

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
        logits = self.predictor(self.inputs(batch))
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
        scores = probabilities(self.predictor(self.inputs(batch)))[:, int(self.binary) :]
        places = {name: batch.get(name) for name in ('bounds', 'transform', 'window')}
        return {'probabilities': scores, **places}

    def further_panels(self, batch: Sample) -> dict[str, Tensor]:
        """Return more class maps to draw beside a batch's labels and prediction."""
        return {}

    def data_facts(self) -> dict[str, Any]:
        """Return what the data has told the task, for a checkpoint."""
        return {'classes': self.classes} | {name: self.hparams[name] for name in SIZES}

    def take_data_facts(self, facts: dict[str, Any]) -> None:
        """Continue from :meth:`data_facts`."""
        self.classes = facts['classes']
        self._resize({name: facts[name] for name in self._left_out})

    def save_network(self, path: str | Path) -> None:
        """Save the predicting network alone, as a checkpoint of TorchGeo's SemanticSegmentation.

        That task does not normalise: apply the file's ``band_mean`` and ``band_std`` first.
        """
        names = ('model', 'backbone', 'task', 'num_filters', *SIZES)
        checkpoint = {
            'state_dict': self.predictor.state_dict(prefix='model.'),
            'hyper_parameters': {name: self.hparams[name] for name in names},
            'pytorch-lightning_version': lightning.__version__,
            'band_mean': self.band_mean,
            'band_std': self.band_std,
        }
        AtomicCheckpointIO().save_checkpoint(checkpoint, path)


def streams(batch: Any) -> tuple[Sample, Sample | None]:
    """Part a training batch into its labelled images and its unlabelled ones, if any."""
    return (batch['labelled'], batch['unlabelled']) if 'labelled' in batch else (batch, None)
