"""The base of our segmentation tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import Callback
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchgeo.datasets.utils import Sample
from torchgeo.tasks import SemanticSegmentation
from torchvision.models._api import WeightsEnum

from ..callbacks.auto import choose_precision
from ..callbacks.trainers import progress, validates
from ..data.adapters import Data, adapt, request_samples
from ..data.auto import log_choices
from ..data.profile import DataProfile
from ..errors import InputError
from ..methods.cct.features import on_both
from ..methods.cct.unlabelled import CCTSettings, UnlabelledLoss
from ..methods.losses import LossName, SegmentationLoss, probabilities
from ..models.checkpoints import DATA, NETWORK, SIZES, class_table, save_for_torchgeo
from ..models.compact import CompactUNet
from ..models.networks import (
    CLASSES,
    band_values,
    is_compact,
    make_network,
    network_defaults,
    normalise,
    split_outputs,
)
from ..models.predictor import Predictor
from ..models.weights import find_weights, load_weights, normalisation_for
from ..sources import IGNORE
from . import checks, hooks
from .arguments import resumes
from .metrics import Scores
from .pictures import log_picture

Model = Literal['compact', 'dinov2', 'unet', 'deeplabv3+', 'fcn', 'upernet', 'segformer', 'dpt']
#: The attributes that exist once the network is built.
BUILT = {'model', 'profile', 'channels', 'band_mean', 'band_std'}
BUILT |= {'mean_teacher', 'calibration', 'evidence', 'consistency'}


class BaseSegmentation(SemanticSegmentation):
    """TorchGeo's segmentation task, made safe for ignored pixels and raw imagery.

    The network is built once: from the data's profile when ``fit`` starts, from a checkpoint's
    when one is loaded, or from the arguments alone if it is used before either.
    """

    #: The data that the network was built for.
    profile: DataProfile
    #: The number of channels of each of the network's outputs.
    channels: dict[str, int]
    band_mean: Tensor
    band_std: Tensor
    #: The settings of a task that learns from unlabelled imagery too, and its auxiliary decoders.
    cct: CCTSettings | None = None
    consistency: UnlabelledLoss
    #: Whether the learning rate falls to 0 over the run. A task with a teacher has no need.
    anneals = False
    #: Whether the labels are moved onto the imagery.
    aligns: Any = False
    #: What differs from the checkpoint that was loaded.
    changes: Sequence[str] = ()
    #: The Trainer's call that is under way.
    stage: str | None = None
    picture_tag, log_prefix = 'image/0', ''

    def __init__(
        self,
        *,
        model: Model | None = None,
        backbone: str | None = None,
        freeze_backbone: bool | None = None,
        in_channels: int | None = None,
        loss: LossName = 'ce+dice',
        ignore_index: int | None = IGNORE,
        lr: float | None = None,
        patience: int | None = None,
        compile_network: bool = False,
        **kwargs: Any,
    ) -> None:
        """Initialize the task.

        Args:
            model: The network: "compact" (default), which starts from ImageNet unless *weights* is
                false; "dinov2", which adds DINOv2-S to it; or one of TorchGeo's.
            backbone: The encoder of TorchGeo's models; default "resnet50". Alone, it means "unet".
            freeze_backbone: Whether the encoder stays as it starts; by default only a pretrained
                compact one does, on a small site.
            in_channels: Number of bands; default that of a SceneDataModule, else 3.
            loss: The loss. All of them skip ignored pixels; "bce" is "ce".
            ignore_index: A label to ignore. 255 always is.
            lr: The learning rate; default 0.001, or 0.004 if the compact encoder is frozen.
            patience: Epochs with no better validation result after which the learning rate is
                cut to a tenth; default never.
            compile_network: Whether to train through torch.compile.
            **kwargs: The other arguments of TorchGeo's SemanticSegmentation.
        """
        own: Any = {'in_channels': in_channels, 'loss': loss, 'lr': lr, 'patience': patience}
        own |= {'model': model, 'backbone': backbone, 'freeze_backbone': freeze_backbone}
        super().__init__(ignore_index=ignore_index, **own, **kwargs)
        self.compile_network, self._lr_given = compile_network, lr is not None
        self.connect(None)
        self.register_state_dict_pre_hook(hooks.require_network)
        self.register_load_state_dict_pre_hook(hooks.require_network)

    @property
    def binary(self) -> bool:
        """Whether the network has one logit, for the object class."""
        return self.hparams['task'] == 'binary'

    @property
    def num_classes(self) -> int:
        """The number of classes, the background included."""
        return self.hparams['num_classes'] or 2

    @property
    def class_table(self) -> list[dict[str, Any]]:
        """The ``id`` on export, ``name`` and label ``value`` of each class."""
        return class_table(self.hparams, self.profile)

    @property
    def parts(self) -> dict[str, Any]:
        """The segmentation tasks that this one consists of, by the name of their domain."""
        return {'': self}

    @property
    def predicting_network(self) -> nn.Module:
        """The network that validates, tests and predicts."""
        return self.model

    # Building the network.

    @property
    def is_built(self) -> bool:
        """Whether the network exists yet."""
        return 'profile' in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name in BUILT and not self.is_built:
            if self.stage in ('validate', 'test', 'predict'):
                raise InputError('Give --ckpt_path: without it the network is untrained.')
            self._build(DataProfile())
            return getattr(self, name)
        return super().__getattr__(name)

    def configure_models(self) -> None:
        """Check the arguments; the network waits until the data's bands and classes are known."""
        checks.check_task(self.hparams)

    def configure_outputs(self) -> dict[str, int]:
        """Name the network's outputs, with the number of channels of each."""
        return {CLASSES: 1 if self.binary else self.num_classes}

    def build_network(self) -> nn.Module:
        """Return a new network; override it to train an architecture of your own."""
        return make_network(self.hparams, self.channels, imagenet=self._find_weights() is True)

    def _find_weights(self) -> WeightsEnum | Path | bool:
        return is_compact(self.hparams) if self.weights is None else find_weights(self.weights)

    def build_modules(self) -> None:
        """Create the modules that go with the network."""
        if self.cct:
            channels, background = self.channels[CLASSES], self.hparams['background_class'] or 0
            self.consistency = UnlabelledLoss(self.model, channels, self.cct, background)

    def _build(self, profile: DataProfile) -> None:
        settings, weights = self.hparams, self._find_weights()
        settings.update(network_defaults(settings, bool(weights), profile.pixels))
        usual = weights.meta.get('in_chans', 3) if isinstance(weights, WeightsEnum) else 3
        bands = settings['in_channels'] = settings['in_channels'] or profile.in_channels or usual
        found = settings['num_classes'] or len(profile.classes or ()) or 2
        settings['num_classes'] = None if self.binary else found
        self.channels = self._outputs_for(profile)
        self.register_buffer('band_mean', torch.zeros(bands))
        self.register_buffer('band_std', torch.ones(bands))
        self.model = self.build_network().to(memory_format=torch.channels_last)
        if not isinstance(weights, bool):
            load_weights(self.model, weights, self.channels)
        self.build_modules()
        self.configure_metrics()
        self.train(self.training)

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

    # Joining a Trainer, its data and its checkpoint.

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        return hooks.parameters(self, recurse)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return hooks.configure_optimizers(self)

    def configure_callbacks(self) -> list[Callback]:
        return hooks.configure_callbacks(self)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        hooks.save_checkpoint(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        hooks.load_checkpoint(self, checkpoint)

    def use_arguments(self, arguments: dict[str, Any]) -> None:
        """Put a user's arguments in the place of those that Lightning took from a checkpoint."""
        checks.check_adjustable(arguments, self.hparams)
        self.hparams.update(arguments)
        self.configure_losses()

    def connect(self, datamodule: Any) -> None:
        """Tell a data module, before its ``setup``, which samples this task takes."""
        request_samples(datamodule, unlabelled=self.cct is not None)
        self.datamodule = datamodule
        self.data: Data = adapt(datamodule)
        #: The profile of that data, once it is set up.
        self.data_profile = DataProfile()

    def setup(self, stage: str) -> None:
        """Build the network for the data, unless a checkpoint is about to."""
        if self.is_built:
            self.data.follow(self.profile, stage)
        self.stage, self.data_profile = stage, self.data.profile(stage)
        if resumes(self.trainer) or not (self.is_built or stage == 'fit'):
            return
        if stage == 'fit' and not (self.is_built and self.profile.in_channels):
            self._start_from(self.data_profile)
        self._prepare()

    def _start_from(self, profile: DataProfile) -> None:
        weights = self._find_weights()
        checks.check_new_run(self.hparams, weights, profile)
        mean, std = normalisation_for(weights, profile)
        if not self.is_built:
            self._build(profile)
        self.profile = replace(profile, in_channels=len(self.band_mean))
        if profile.raw:
            self.band_mean, self.band_std = mean, std

    def restore(self, facts: dict[str, Any], arguments: dict[str, Any]) -> list[str]:
        """Take a checkpoint's part for this task, and name what has changed since.

        Args:
            facts: What :meth:`data_facts` returned.
            arguments: The task's arguments at that time.
        """
        if not self._lr_given:
            self.hparams['lr'] = arguments['lr']
        self.hparams.update({name: self.hparams[name] or facts[name] for name in SIZES})
        self.hparams.update({n: arguments[n] for n in NETWORK if self.hparams[n] is None})
        changes = checks.changed_arguments(self.hparams, arguments)
        profile = DataProfile.from_state_dict(facts)
        self.data.follow(profile, self.stage)
        if self.stage:
            self.data_profile = self.data.profile(self.stage)
        data = self.data_profile
        # A Trainer in Python reveals its checkpoint only after the data has built a network.
        if not self.is_built or self._outputs_for(profile) != self.channels:
            self.weights = False
            self._build(profile)
        self.profile = profile
        checks.check_outputs(self.channels, facts.get('channels'), self.hparams)
        if self.stage:
            self._prepare()
        differs = profile.fingerprint != data.fingerprint if profile.fingerprint else data.reviewed
        return [*changes, DATA] if self.stage == 'fit' and differs else changes

    def _outputs_for(self, profile: DataProfile) -> dict[str, int]:
        self.profile = profile
        return self.configure_outputs()

    def _prepare(self) -> None:
        checks.check_data(self.hparams, self.profile, self.data_profile)
        checks.check_patches(self.model, self.channels, self.hparams, self.data, self.trainer)
        if isinstance(self.model, CompactUNet):
            choose_precision(self.trainer)
            self.data.test_on(self.model.window)
        if self.stage != 'fit':
            return
        data = self.data_profile
        self.profile = replace(self.profile, fingerprint=data.fingerprint, ground=data.ground)
        if isinstance(self.model, CompactUNet) and self.trainer.is_global_zero:
            log_choices({n: self.hparams[n] for n in NETWORK if self.hparams[n] is not None})
        if self.cct:
            unlabelled = getattr(self.datamodule, 'unlabelled', None)
            checks.check_unlabelled(unlabelled is not None or self.datamodule is None)
            # DDP wants a gradient for every trainable parameter.
            has_tags = bool(getattr(unlabelled, 'tags', None))
            self.consistency.auxiliary.classifier.requires_grad_(has_tags)
        if self.compile_network:  # In place, so that checkpoints keep their names.
            for network in (self.model, getattr(self, 'teacher', self.model)):
                network.compile()

    def teardown(self, stage: str) -> None:
        self.stage = None

    def data_facts(self) -> dict[str, Any]:
        """Return what the data has told the task, for a checkpoint."""
        built = {name: self.hparams[name] for name in SIZES + NETWORK}
        return self.profile.state_dict() | built | {'channels': self.channels}

    def to_predictor(self, state: dict[str, Tensor] | None = None, **settings: Any) -> Predictor:
        """Return a Predictor with a copy of this task's weights.

        Args:
            state: Another state dict of this task to take them from.
            **settings: Settings to override, such as ``predict_with``.
        """
        network, settings = self.model, {**self.hparams, **settings}
        return Predictor(network, state or self.state_dict(), settings, self.profile, self.channels)

    def save_network(self, path: str | Path) -> None:
        """Save the predicting network alone, as a checkpoint of TorchGeo's SemanticSegmentation.

        That task does not normalise: apply the file's ``band_mean`` and ``band_std`` first.
        """
        statistics = self.band_mean, self.band_std
        save_for_torchgeo(path, self.predicting_network, self.channels, self.hparams, *statistics)

    # From a batch to logits.

    def normalise(self, image: Tensor, valid: Tensor | None = None) -> Tensor:
        """Apply the band statistics to ``(B, C, H, W)``; invalid pixels become the mean.

        Args:
            image: Raw values.
            valid: Where there is imagery, ``(B, H, W)``; default everywhere.
        """
        return normalise(image, valid, self.band_mean, self.band_std)

    def inputs(self, batch: Sample) -> Tensor:
        """Return a batch's normalised images, ``(B, C, H, W)``."""
        image, own, data = batch['image'].flatten(1, -3), self.profile, self.data_profile
        if own.raw and data.mean and not data.raw:  # Trained on the other kind of data module.
            image = self.data.raw_images(image)
        elif data.raw and own.mean and not own.raw:
            image = (image - band_values(own.mean, image)) / band_values(own.std, image)
        return self.normalise(image, batch.get('mask_valid'))

    def given_labels(self, batch: Sample) -> Tensor:
        """Return a batch's ``(B, H, W)`` labels, with 255 for all that are ignored."""
        mask = batch['mask'].flatten(0, -3).long()
        ignored = self.hparams['ignore_index']
        return mask if ignored in (None, IGNORE) else mask.masked_fill(mask == ignored, IGNORE)

    def class_logits(self, network: nn.Module, x: Tensor) -> Tensor:
        """Run a network on normalised images, and return its output for the classes.

        Args:
            network: The student, the teacher or a copy of either.
            x: The images, ``(B, C, H, W)``.
        """
        return split_outputs(network(x), self.channels)[CLASSES]

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits, ``(B, C, H, W)``, of images as the data module serves them."""
        return self.class_logits(self.predicting_network, self.normalise(x.flatten(1, -3)))

    def predicted_logits(self, batch: Sample) -> Tensor:
        """Return the logits by which a batch is validated, tested or predicted."""
        return self.class_logits(self.predicting_network, self.inputs(batch))

    # The steps.

    def run_student(
        self, batch: Sample, unlabelled: Sample | None
    ) -> tuple[dict[str, Tensor], Tensor | float]:
        """Return the student's outputs for a labelled batch, and its loss on an unlabelled one.

        Args:
            batch: The student may see it in other colours.
            unlabelled: It is needed, and used, only by a task with CCT.
        """
        x = self.inputs(self.data.student_view(batch))
        if not self.cct:
            return split_outputs(self.model(x), self.channels), 0.0
        checks.check_unlabelled(unlabelled is not None)
        assert unlabelled is not None
        hook = self.consistency.auxiliary.hook
        output, z, others = on_both(self.model, hook, x, self.inputs(unlabelled))
        scores = probabilities(split_outputs(others.detach(), self.channels)[CLASSES])
        loss, terms = self.consistency(z, scores, unlabelled, self._progress)
        for name, value in terms.items():
            self.log(f'train_{name}', value, batch_size=len(z))
        return split_outputs(output, self.channels), loss

    def supervised_loss(
        self, logits: Tensor, labels: Tensor, target: Tensor, weight: Tensor | None = None
    ) -> Tensor:
        """Return the loss on labelled images.

        Args:
            logits: The student's output for the classes, ``(B, C, H, W)``.
            labels: The given labels, ``(B, H, W)``.
            target: What is taught: labels, or distributions ``(B, C, H, W)``.
            weight: Each pixel's weight, ``(B, H, W)``.
        """
        if self.cct:
            weight = self.consistency.weigh(weight, logits, labels, self._progress)
        return self.criterion(logits, target, weight)

    @property
    def _progress(self) -> float:
        return progress(self.trainer, self.global_step, 1)

    def log_training(self, loss: Tensor, logits: Tensor, labels: Tensor) -> None:
        """Record a training step; its metrics are against the given labels.

        Args:
            loss: The step's loss.
            logits: The student's output for the classes, ``(B, C, H, W)``.
            labels: The given labels, ``(B, H, W)``.
        """
        self.train_metrics.update(logits, labels)
        self.log('train_loss', loss, batch_size=len(labels))
        # Reading the loss waits for the GPU, which could be working while the next batch is read.
        if self.train_metrics.update_count % 10 == 1:  # type: ignore[operator]
            self.trainer.progress_bar_metrics[f'{self.log_prefix}train_loss'] = loss.item()

    def on_train_start(self) -> None:
        if self.hparams['patience'] is not None and not validates(self.trainer):
            raise InputError('patience needs validation data. Give some, or leave patience out.')

    def on_train_epoch_end(self) -> None:
        """Log the metrics, and stop before a checkpoint could keep a diverged network."""
        checks.check_finite(self.model, self.current_epoch)
        if self.train_metrics.update_called:
            super().on_train_epoch_end()

    def evaluate(self, batch: Sample, stage: str) -> Tensor:
        """Score a batch and return its logits.

        Args:
            batch: Its labels are taken as given.
            stage: ``val`` or ``test``.
        """
        logits, labels = self.predicted_logits(batch), self.given_labels(batch)
        checks.check_labels(labels, self.num_classes)
        getattr(self, f'{stage}_metrics').update(logits, labels)
        counted = int((labels != IGNORE).flatten(1).any(1).sum())
        loss = self.criterion(logits, labels)
        self.log(f'{stage}_loss', loss, batch_size=counted, sync_dist=True)
        return logits

    def validation_step(self, batch: Sample, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Score a batch against its given labels."""
        logits = self.evaluate(batch, 'val')
        if batch_idx == 0 and not self.trainer.sanity_checking and self.trainer.is_global_zero:
            log_picture(self, batch, logits)

    def test_step(self, batch: Sample, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Score a batch against its given labels."""
        self.evaluate(batch, 'test')

    def predict_step(
        self, batch: Sample, batch_idx: int, dataloader_idx: int = 0
    ) -> dict[str, Tensor | None]:
        """Return ``probabilities`` and the batch's ``bounds``, ``transform`` and ``window``."""
        scores = probabilities(self.predicted_logits(batch))[:, int(self.binary) :]
        places = {name: batch.get(name) for name in ('bounds', 'transform', 'window')}
        return {'probabilities': scores, **places}

    def further_panels(self, batch: Sample) -> dict[str, Tensor]:
        """Return more class maps to draw beside a batch's labels and prediction."""
        return {}
