"""A task's network, which takes its sizes, classes and band statistics from the data."""

import textwrap
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn
from torchgeo.datamodules import BaseDataModule
from torchgeo.datasets.utils import Sample
from torchgeo.tasks import SemanticSegmentation
from torchvision.models._api import WeightsEnum

from ..data.module import SceneDataModule
from ..errors import InputError
from ..maps.legend import UNMAPPED
from .agreement import changed_settings, check_classes, check_patches
from .arguments import SIZES, resumes
from .checkpoints import DATA, AtomicCheckpointIO
from .running import RunningTask, plain
from .weights import band_scaling, check_bands, download_failed, find_weights, load_weights


class NetworkTask(RunningTask, SemanticSegmentation):
    """The part of a segmentation task that builds the network and feeds it raw imagery."""

    band_mean: Tensor
    band_std: Tensor
    #: The id, name and label value of each class, once a SceneDataModule has given them.
    classes: list[dict[str, Any]] | None = None
    #: Identifies the imagery, labels and verdicts of the latest training.
    fingerprint: str | None = None
    #: Whether the network has been trained, or taken from a checkpoint.
    trained = False
    #: The keyword arguments that were given.
    arguments: dict[str, Any]
    _imagenet = False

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
        self._open_sizes = set(self._left_out)
        if self.binary and settings['num_classes'] not in (None, 1, 2):
            raise InputError(f'num_classes={settings["num_classes"]} needs task: multiclass.')
        if not self.binary and not 2 <= self.num_classes <= UNMAPPED:
            raise InputError(f'num_classes={self.num_classes} must be from 2 to {UNMAPPED}.')
        weights = self.weights
        if isinstance(weights, str) and '_Weights.' in weights:
            weights = find_weights(weights)
        bands = weights.meta.get('in_chans', 3) if isinstance(weights, WeightsEnum) else 3
        settings['in_channels'] = settings['in_channels'] or bands
        settings['num_classes'] = None if self.binary else self.num_classes
        self.build_modules()

    def build_network(self) -> nn.Module:
        """Return a new network; override it to train an architecture of your own."""
        weights, self.weights = self.weights, self._imagenet
        try:
            SemanticSegmentation.configure_models(self)
        except OSError as error:
            raise download_failed('true', error) from error
        except (KeyError, RuntimeError, ValueError) as error:
            cause = textwrap.shorten(str(error), 200)
            raise InputError(
                f'model={self.hparams["model"]} cannot be built on '
                f'backbone={self.hparams["backbone"]}: {cause}'
            ) from error
        finally:
            self.weights = weights
        return self.model

    def build_modules(self) -> None:
        """Create the modules whose shapes depend on the numbers of bands and classes."""
        self.model = self.build_network().to(memory_format=torch.channels_last)
        self.register_buffer('band_mean', torch.zeros(self.hparams['in_channels']))
        self.register_buffer('band_std', torch.ones(self.hparams['in_channels']))

    def setup(self, stage: str) -> None:
        """Take sizes, statistics and classes from a SceneDataModule, and pretrained weights."""
        super().setup(stage)
        data = self.datamodule
        starts = stage == 'fit' and not self.trained and not resumes(self.trainer)
        if isinstance(data, SceneDataModule):
            if not self.trained:
                self._adopt(data, stage)
            if not resumes(self.trainer):
                self.check_data(data, stage)
        elif 'num_classes' in self._left_out and not self.binary:
            raise InputError('Set num_classes, or task: binary. Only SceneDataModule can tell it.')
        if starts:
            self._load_weights(data)
        if isinstance(data, SceneDataModule):
            self._check_batches(data, stage)

    def _sizes(self, data: SceneDataModule, stage: str) -> dict[str, int]:
        sizes = {'in_channels': data.num_bands(stage)}
        if stage == 'predict':
            return sizes
        names = data.legend.names
        if self.binary and len(names) > 2:
            raise InputError(
                f'task=binary, but the labels have the classes {names}. Use task: multiclass '
                f'(num_classes={len(names)}), or map them to 0 and 1 with `classes`.'
            )
        return sizes if self.binary else sizes | {'num_classes': len(names)}

    def _adopt(self, data: SceneDataModule, stage: str) -> None:
        sizes = self._sizes(data, stage)
        self._resize({name: sizes[name] for name in self._left_out & sizes.keys()})
        if stage == 'fit':
            self.classes = data.legend.table()
            self.band_mean, self.band_std = data.mean.clone(), data.std.clone()

    def check_data(self, data: SceneDataModule, stage: str) -> None:
        """Refuse data whose classes or bands are not the network's."""
        if self.classes and stage != 'predict':
            check_classes(self.classes, data.legend)
        for name, value in self._sizes(data, stage).items():
            if self.hparams[name] != value:
                raise InputError(
                    f'{name}={self.hparams[name]}, but the data has {value}. Set it to '
                    f'{value} or leave it out; a checkpoint needs data like its own.'
                )

    def _check_batches(self, data: SceneDataModule, stage: str) -> None:
        uses_all = check_patches(self.model, self.hparams['in_channels'], data.shape)
        if not uses_all and isinstance(self.trainer.strategy, DDPStrategy):
            self.trainer.strategy._ddp_kwargs['find_unused_parameters'] = True
        stride = getattr(getattr(self.model, 'encoder', None), 'output_stride', 1)
        pools = self.hparams['model'] in ('deeplabv3+', 'upernet') or max(data.shape) <= stride
        if data.batch_size == 1 and pools and stage == 'fit':
            raise InputError(
                'batch_size=1 leaves this model one value to normalise. Use 2 or more.'
            )

    def _load_weights(self, data: Any) -> None:
        weights = find_weights(self.weights)
        if self.hparams['model'] == 'fcn':
            for name in ('freeze_backbone', 'freeze_decoder'):
                if self.hparams[name]:
                    raise InputError(f'{name} has no effect on model=fcn. Leave it out.')
            if weights is True:
                raise InputError('model=fcn has no ImageNet weights. Set `weights: false`.')
        if isinstance(weights, WeightsEnum):
            ours = isinstance(data, SceneDataModule)
            check_bands(weights, self.hparams['in_channels'], data.band_names if ours else [])
            if ours:
                self.band_mean, self.band_std = band_scaling(weights, data.mean, data.std)
        if weights is True:
            self._imagenet, own = True, self.model
            pretrained, self.model = self.build_network(), own
            own.load_state_dict(pretrained.state_dict())
        elif weights:
            load_weights(self.model, weights)
        if weights and hasattr(self, 'mean_teacher'):
            self.get_submodule('mean_teacher.teacher').load_state_dict(self.model.state_dict())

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

    def calibrated(self, logits: Tensor) -> Tensor:
        """Return logits as training reads them."""
        return logits

    def data_facts(self) -> dict[str, Any]:
        """Return what the data has told the task, for a checkpoint."""
        facts = {'classes': self.classes, 'fingerprint': self.fingerprint}
        return facts | {name: self.hparams[name] for name in SIZES}

    def restore(self, facts: dict[str, Any], settings: dict[str, Any]) -> list[str]:
        """Check a checkpoint against the settings and the data, and name what has changed."""
        if 'lr' not in self.arguments:
            self.hparams['lr'] = settings.get('lr', self.hparams['lr'])
        sizes = {name: facts[name] for name in SIZES}
        own = plain(dict(self.hparams)) | {name: facts[name] for name in self._open_sizes}
        changes = changed_settings(own, plain(settings) | sizes)
        self.classes, self.fingerprint, self.trained = (
            facts['classes'],
            facts.get('fingerprint'),
            True,
        )
        self._resize({name: facts[name] for name in self._open_sizes})
        data = self._trainer and self.datamodule
        if isinstance(data, SceneDataModule):
            stage = self.trainer.state.fn or 'fit'
            self.check_data(data, stage)
            if stage == 'fit' and self.fingerprint != data.fingerprint:
                changes += [DATA] if self.fingerprint or data.sources.reviews else []
        return changes

    def begin_training(self) -> None:
        """Note the data that is about to be learnt."""
        self.trained, self.fingerprint = True, getattr(self.datamodule, 'fingerprint', None)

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
