"""Training on incomplete labels with AIO2."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, fields
from typing import Any, cast

import torch
from lightning import Callback
from torch import Tensor, distributed, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torchgeo.datasets.utils import Sample

from ..callbacks.alignment import AlignLabels
from ..callbacks.best import SCORE, BestCheckpoint
from ..callbacks.schedule import CorrectionSchedule, EpochSummary
from ..errors import InputError
from ..methods import metrics
from ..methods.aio2 import Boundary, Calibration, Conflict, CorrectionRule, MeanTeacherWrapper
from ..methods.aio2.completeness import (
    CompletenessEstimator,
    CorrectionWeights,
    count_log_odds,
    unseen_share,
)
from ..methods.aio2.o2c import MissedObjects, missed_objects
from ..methods.aio2.settings import Align, Base, Instances, Network, Settings, Trigger
from ..methods.aio2.targets import warmup_target
from ..methods.cct.unlabelled import CCTSettings
from ..methods.instances import outline_loss
from ..methods.losses import probabilities
from ..models.checkpoints import KEY, own_state
from ..models.networks import CLASSES, OUTLINE, instance_classes, is_compact
from .base import BaseSegmentation
from .batches import streams
from .checks import check_finite
from .probe import TeacherProbe, TeacherScore

SETTINGS = [field.name for field in fields(Settings)]


class AIO2Segmentation(BaseSegmentation):
    """Semantic segmentation that puts missed objects back into its labels as it trains."""

    monitor, mode = SCORE, 'max'
    _unseen_share: Tensor

    def __init__(
        self,
        *,
        alpha: float | None = None,
        trigger: Trigger | int | None = None,
        act_window_sizes: Sequence[int] | None = None,
        checkpoint_every_n_epochs: int | None = None,
        act_checkpoint_dir: str | None = None,
        correct_model: Network | None = None,
        correct_base: Base | None = None,
        classes_to_correct: Sequence[int] | None = None,
        background_class: int | None = None,
        conflict_resolution: Conflict | None = None,
        o2c_threshold: float | None = None,
        o2c_confident: bool | None = None,
        o2c_filter_size: int | None = None,
        o2c_boundary: Boundary | None = None,
        o2c_near_weight: float | None = None,
        o2c_ignore_touching: bool | None = None,
        predict_with: Network | None = None,
        instances: Instances | None = None,
        align: Align | None = None,
        max_shift: float | None = None,
        cct: bool | dict[str, Any] = False,
        **kwargs: Any,
    ) -> None:
        """Initialize the task. A setting left out takes a checkpoint's value, else its default.

        Args:
            alpha: The teacher's decay per step; default 0.999.
            trigger: When correction starts: "plateau" (default), "act", after a number of
                epochs, or "never".
            act_window_sizes: ACT's windows in epochs; default 10, 20, 30 and 40.
            checkpoint_every_n_epochs: Epochs between warm-up checkpoints; default 5.
            act_checkpoint_dir: A folder in which to keep warm-up checkpoints. Without it, ACT
                deletes them once it cannot need them.
            correct_model: Whose predictions correct: "teacher" (default) or "student".
            correct_base: "iter" (default) corrects with the live network, "epoch" with a copy
                frozen at each epoch's start.
            classes_to_correct: The classes to add, in order of priority; default all but the
                background.
            background_class: The class that missed objects were left as; default 0 for binary
                tasks and vector labels. With none, classes_to_correct replace each other.
            conflict_resolution: Which class gets a pixel that several propose; default
                "priority_order".
            o2c_threshold: The probability above which a pixel is predicted; default 0.5.
            o2c_confident: Whether to judge predictions by those on labelled objects: a class
                that is predicted too rarely is calibrated, only objects as confident as those
                are added, and only as far as the labels look incomplete; default true.
            o2c_filter_size: Odd size of the box that treats additions' boundaries, or -1 for
                none; default 3.
            o2c_boundary: "ignore" (default) leaves additions' outlines out of the loss, "soft"
                blurs them and "erode" trims them.
            o2c_near_weight: While correcting, the loss weight on and within 2 px of given
                objects; default 2.
            o2c_ignore_touching: While correcting, whether to ignore background that is predicted
                as an object but touches a label; default true.
            predict_with: The network that validates, tests and predicts; default "teacher".
            instances: Whether to learn outlines too, by which the export parts objects that touch:
                true, false, a list of classes, or "auto" for the classes whose given objects are
                countable things. Default "auto" for the compact network, else false.
            align: "auto" (default) measures how far the labels lie from the imagery, and moves them
                onto it for training, validation and export; false leaves them.
            max_shift: The largest move, in metres (pixels if there is no CRS); default about one
                and a half widths of a typical object.
            cct: Whether to learn from unlabelled imagery too: true, or CCTSegmentation's
                settings as a map.
            **kwargs: The arguments of TorchGeo's SemanticSegmentation.
        """
        arguments = locals()
        self.given = {n: _plain(n, arguments[n]) for n in SETTINGS if arguments[n] is not None}
        self.settings = Settings(**self.given)
        self.cct, self.schedule = CCTSettings.of(cct), CorrectionSchedule()
        self.alignment, self.probe = AlignLabels(), TeacherProbe()
        super().__init__(**kwargs)
        self._inherit({'background_class': 0} if self.binary else {})
        self._inherit({'instances': 'auto'} if is_compact(self.hparams) else {})

    @property
    def o2c_active(self) -> bool:
        """Whether the labels are being corrected."""
        return self.resume_epoch is not None

    @property
    def resume_epoch(self) -> int | None:
        """The number of warm-up epochs after which correction began, if it has."""
        return self.schedule.phase.start

    @property
    def teacher(self) -> nn.Module:
        """The running average of :attr:`model`, the student."""
        return self.mean_teacher.teacher

    @property
    def predicting_network(self) -> nn.Module:
        return self.teacher if self.settings.predict_with == 'teacher' else self.model

    @property
    def rule(self) -> CorrectionRule:
        """What may be added over what."""
        return self.settings.rule(self.num_classes, self.hparams['ignore_index'])

    @property
    def instance_classes(self) -> list[int]:
        """The classes whose outlines are learnt."""
        is_ours = type(self).build_network is BaseSegmentation.build_network
        if self.settings.instances == 'auto' and not is_ours:
            return []  # A network of the user's own may have no further output.
        return instance_classes(self.hparams, self.profile)

    @property
    def aligns(self) -> bool:
        """Whether labels are moved onto the imagery; a stock data module's cannot be."""
        return bool(self.settings.align) and self.data.is_raw

    @property
    def correction_weights(self) -> CorrectionWeights:
        """How much correcting each class needs; as if half were missing, unless it is measured."""
        if self.settings.o2c_confident:
            return self.evidence.correction_weights(self._unseen_share)
        return CorrectionWeights(*torch.ones(2, self.num_classes, device=self.device))

    @property
    def _scarcity(self) -> float:
        """How far to guard against memorising, from 0 to 1."""
        return self.data_profile.scarcity if self.settings.o2c_confident else 0

    def _inherit(self, settings: dict[str, Any]) -> None:
        """Take settings from the data or a checkpoint, where none were given."""
        self.settings = Settings(**asdict(self.settings) | settings | self.given)
        self.schedule.settings = self.settings
        self.hparams.update(asdict(self.settings))

    def use_arguments(self, arguments: dict[str, Any]) -> None:
        super().use_arguments(arguments)
        self.cct = CCTSettings.of(self.hparams['cct'])

    def configure_outputs(self) -> dict[str, int]:
        return super().configure_outputs() | ({OUTLINE: 1} if self.instance_classes else {})

    def build_modules(self) -> None:
        if self.settings.has_rule:
            self.rule.check(self.num_classes)
        self.mean_teacher = MeanTeacherWrapper(self.model, self.settings.alpha)
        self.calibration = Calibration(self.num_classes)
        self.evidence = CompletenessEstimator(self.num_classes)
        self.register_buffer('_unseen_share', torch.ones(self.num_classes), persistent=False)
        self._unseen_counts: Any = 0
        if wrong := set(self.instance_classes) - set(range(self.num_classes)):
            raise InputError(f'instances: there is no class {min(wrong)}. Leave it out.')
        super().build_modules()

    def configure_callbacks(self) -> list[Callback]:
        own: dict = {'fit': [self.alignment, self.schedule], 'validate': [self.alignment]}
        if self.trainer.state.fn == 'fit':
            BestCheckpoint.join(self.trainer)
        trainer: Any = self.trainer
        new = [c for c in own.get(trainer.state.fn, []) if c not in trainer.callbacks]
        return super().configure_callbacks() + new

    def setup(self, stage: str) -> None:
        if stage == 'fit' and self.schedule not in self.trainer.callbacks:  # type: ignore[attr-defined]
            raise InputError('configure_callbacks must also return the callbacks of its parent.')
        self._inherit({'background_class': 0} if self.data.profile(stage).has_background else {})
        super().setup(stage)

    def _prepare(self) -> None:
        super()._prepare()
        if self.stage == 'fit' and self.instance_classes:
            self.data.serve_ids()

    def on_train_start(self) -> None:
        super().on_train_start()
        self.mean_teacher.alpha = self.settings.alpha
        self.calibration.forget(keep=self.rule.classes if self.o2c_active else ())
        self.probe.draw(self)
        self.on_train_epoch_start()  # Lightning skips it when it resumes inside an epoch.

    def on_train_epoch_start(self) -> None:
        self._added = torch.zeros(2, self.num_classes, dtype=torch.long, device=self.device)
        self.probe.reset(self)
        self._unseen_share[:] = torch.tensor(self.schedule.phase.unseen_share or 1.0)
        live = self.teacher if self.settings.correct_model == 'teacher' else self.model
        frozen = self.o2c_active and self.settings.correct_base == 'epoch'
        # In a tuple, so that it is not a submodule, which checkpoints would hold.
        self._corrector = (deepcopy(live).eval() if frozen else live,)

    def training_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Teach the student the given labels and, after the trigger, the objects that they miss."""
        batch, unlabelled = streams(batch)
        labels = self.given_labels(batch)
        outputs, unsupervised = self.run_student(batch, unlabelled)
        logits, target, weight = outputs[CLASSES], labels, None
        if self.o2c_active:
            target, weight = self.correct(self.inputs(batch), logits, labels, batch)
        elif self._scarcity and self.settings.trigger == 'plateau':
            scores, fixed = probabilities(logits.detach()), batch.get('mask_fixed')
            target = warmup_target(labels, scores, self.rule, fixed, self._scarcity)
        loss = self.supervised_loss(logits, labels, target, weight) + unsupervised
        if classes := self.instance_classes:
            loss = loss + outline_loss(outputs[OUTLINE], labels, batch.get('mask_ids'), classes)
        self.log_training(loss, logits, labels)
        return loss

    @torch.no_grad()
    def correct(
        self, x: Tensor, logits: Tensor, labels: Tensor, batch: Sample
    ) -> tuple[Tensor, Tensor | None]:
        """Return the target and pixel weights of a correcting step; override it for a new rule.

        Args:
            x: The normalised images, in their own colours.
            logits: The student's output for them, which it may have seen in others.
            labels: The given labels, ``(B, H, W)``.
            batch: The whole batch.
        """
        (network,), rule, settings = self._corrector, self.rule, self.settings
        output = logits if network is self.model else self.class_logits(network, x)
        if network is self.teacher:
            self.probe.count(output, labels)
        scores, missed = self._search(output, labels, batch, self.calibration, self.evidence)
        for i, c in enumerate(rule.classes):
            self._added[0, c] += missed.objects[i]  # type: ignore[index]
            self._added[1, c] += (missed.added == c + 1).count_nonzero()
        teach, weights = settings.pseudo_labels, self.correction_weights
        precision = self.calibration.precision
        weight = teach.weight(labels, scores, missed, rule, weights, self._scarcity, precision)
        return teach.target(labels, missed, rule, weights), weight

    def _search(
        self,
        logits: Tensor,
        labels: Tensor,
        batch: Sample,
        calibration: Calibration,
        evidence: CompletenessEstimator,
    ) -> tuple[Tensor, MissedObjects]:
        """Return a batch's scores and the objects to add; the last two arguments learn from it."""
        scores, rule, fixed = probabilities(logits), self.rule, batch.get('mask_fixed')
        certain = None
        if self.settings.o2c_confident:
            scores = calibration(scores, labels, rule.classes)
            certain = evidence(labels, scores, rule, fixed)
        return scores, missed_objects(labels, scores, rule, fixed, certain=certain)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.mean_teacher.update()

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # A rate that reacts to a metric would bend the curve that the trigger reads.
        if not (self.schedule.warming_up and isinstance(scheduler, ReduceLROnPlateau)):
            super().lr_scheduler_step(scheduler, metric)

    def predicted_logits(self, batch: Sample) -> Tensor:
        logits = super().predicted_logits(batch)
        return self.calibration.apply_to(logits) if self.settings.o2c_confident else logits

    @property
    def _validates_unseen(self) -> bool:
        """Whether this validation may steer the run: separate validation labels never do."""
        fitting = self.stage == 'fit' and not self.trainer.sanity_checking
        return fitting and self.data.holds_out and self.settings.has_rule

    def evaluate(self, batch: Sample, stage: str) -> Tensor:
        logits = super().evaluate(batch, stage)
        if self._validates_unseen:
            labels, fixed = self.given_labels(batch), batch.get('mask_fixed')
            self._unseen_counts += count_log_odds(labels, probabilities(logits), self.rule, fixed)
        return logits

    def on_validation_epoch_end(self) -> None:
        own = cast(Tensor, self.val_metrics.matrix)
        matrix = self.trainer.strategy.reduce(own.clone(), reduce_op='sum')
        score = metrics.omission_proof_score(matrix[:-1], self.settings.background_class)
        self.log(SCORE, score, prog_bar=True)
        if self._validates_unseen:
            counts, self._unseen_counts = self._unseen_counts, 0
            share = unseen_share(self.trainer.strategy.reduce(counts, reduce_op='sum')).tolist()
            iou = TeacherScore.of(matrix[:-1], self._scored_classes).iou
            self.schedule.phase.add_unseen(self.current_epoch, iou, share)
        super().on_validation_epoch_end()

    def summarise_epoch(self) -> EpochSummary:
        """Score the teacher, and log what was added; the schedule calls this at an epoch's end."""
        check_finite(self.model, self.current_epoch)
        if self.trainer.world_size > 1:  # Each rank's buffers have seen its own patches.
            for buffer in self.buffers():
                distributed.broadcast(buffer, 0)
        iou, chance, predicted = self._score_teacher()
        objects, pixels = self.trainer.strategy.reduce(self._added, reduce_op='sum').tolist()
        values, trust = {'train_teacher_iou': iou}, self.correction_weights.trust.tolist()
        for c in self.rule.classes if self.settings.has_rule else ():
            name = self.class_table[c]['name']
            values |= {f'added_objects/{name}': objects[c], f'added_pixels/{name}': pixels[c]}
            values[f'added_trust/{name}'] = trust[c]
            if unseen := self.schedule.phase.unseen_share:
                values[f'completeness/{name}'] = unseen[c]
        self.log_dict({k: float(v) for k, v in values.items()}, sync_dist=True)
        return EpochSummary(iou, chance, predicted, objects, trust)

    def _score_teacher(self) -> TeacherScore:
        return TeacherScore.of(self.probe.matrix(self), self._scored_classes)

    @property
    def _scored_classes(self) -> Sequence[int]:
        return self.rule.classes if self.settings.has_rule else range(self.num_classes)

    def on_train_end(self) -> None:
        self.probe = TeacherProbe()

    def further_panels(self, batch: Sample) -> dict[str, Tensor]:
        if not self.settings.has_rule:
            return {}
        logits = self.class_logits(self.teacher, self.inputs(batch))
        # Copies, or validation labels would steer the training.
        estimators = deepcopy((self.calibration, self.evidence))
        _, missed = self._search(logits, self.given_labels(batch), batch, *estimators)
        return {'additions': (missed.added.long() - 1).clamp_min(0)}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        # The command line lets a checkpoint's hyperparameters override the user's.
        settings = {name: checkpoint['hyper_parameters'].pop(name) for name in SETTINGS}
        # Beside them, for load_from_checkpoint and weights-only files know of no callbacks.
        for name, callback in (('phase', self.schedule), ('alignment', self.alignment)):
            checkpoint.get('callbacks', {}).pop(callback.state_key, None)
            checkpoint[KEY][name] = callback.state_dict()
        checkpoint[KEY]['settings'] = settings

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = own_state(checkpoint)
        if 'phase' not in state:
            raise InputError('The checkpoint is of a CCT task. Start from it with `weights`.')
        saved = {'instances': False} | state['settings']
        self._inherit({name: value for name, value in saved.items() if value is not None})
        super().on_load_checkpoint(checkpoint)
        self.schedule.load_state_dict(state['phase'])
        self.alignment.load_state_dict(state.get('alignment', {}))
        if 'trigger' in self.changes:
            self.schedule.follow_new_trigger()


def _plain(name: str, value: Any) -> Any:
    """Reduce a setting to types that load under ``weights_only``."""
    is_list = name == 'instances' and not isinstance(value, str | bool)
    if is_list or name in ('act_window_sizes', 'classes_to_correct'):
        return [int(item) for item in value]
    return str(value) if name == 'act_checkpoint_dir' else getattr(value, 'item', lambda: value)()
