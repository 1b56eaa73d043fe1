"""A task's network, which takes its sizes, classes and band statistics from the data."""

import os
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn
from torchgeo.datamodules import BaseDataModule
from torchgeo.datasets.utils import Sample
from torchgeo.models import get_weight
from torchgeo.tasks import SemanticSegmentation
from torchvision.models._api import WeightsEnum

from ..data.module import SceneDataModule
from ..errors import InputError
from ..maps.legend import UNMAPPED
from .agreement import check_batches, sizes_of
from .checkpoints import AtomicCheckpointIO
from .running import RunningTask

SIZES = ('in_channels', 'num_classes')


class NetworkTask(RunningTask, SemanticSegmentation):
    """The part of a segmentation task that builds the network and feeds it raw imagery."""

    band_mean: Tensor
    band_std: Tensor
    #: The id, name and label value of each class, once a SceneDataModule has given them.
    classes: list[dict[str, Any]] | None = None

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

    def setup(self, stage: str) -> None:
        """Take sizes, statistics and classes from a SceneDataModule."""
        super().setup(stage)
        if isinstance(self.datamodule, SceneDataModule):
            self._adopt(self.datamodule, stage)
        elif 'num_classes' in self._left_out and not self.binary:
            raise InputError('Set num_classes, or task: binary. Only SceneDataModule can tell it.')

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

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits, ``(B, C, H, W)``, of images as the data module serves them."""
        return self.predictor(self.normalise(x.flatten(1, -3)))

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
        AtomicCheckpointIO().save_checkpoint(move_data_to_device(checkpoint, 'cpu'), path)
