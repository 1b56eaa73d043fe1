"""The callback that steers a ``fit`` through warm-up, trigger, rewind and correction."""

import logging
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Callback, Trainer

from ..errors import InputError
from ..files import local_path
from ..methods.aio2 import Settings
from ..models.checkpoints import load_checkpoint, own_state
from .best import restart_best_checkpoints, restart_early_stopping
from .lightning_internals import rewind
from .phase import Phase
from .resume import ExactResume
from .trainers import budget, find_callback, is_trial, run_folder
from .warmup import nearest

log = logging.getLogger(__name__)


class EpochSummary(NamedTuple):
    """What a task's ``summarise_epoch`` tells the schedule.

    Attributes:
        iou: The teacher's IoU with the given labels.
        chance: The IoU of predicting the corrected classes everywhere.
        predicted: The share of pixels on which the teacher predicts them.
        added: The number of objects added to each class.
        trust: How far each class's additions are taught, from 0 to 1.
    """

    iou: float
    chance: float
    predicted: float
    added: list[int]
    trust: list[float]


class CorrectionSchedule(Callback):
    """Decides when correction begins, keeps the warm-up's checkpoints, and says what it did."""

    def __init__(self) -> None:
        self.settings, self.phase = Settings(), Phase()
        self._correction_saved = False
        self._said: set[object] = set()

    @property
    def warming_up(self) -> bool:
        """Whether correction is still to come."""
        return self.phase.start is None and self.settings.trigger != 'never'

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.phase)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.phase = Phase(**deepcopy(state))

    def follow_new_trigger(self) -> None:
        """Stop correcting if the trigger, given anew, is never or still to come."""
        trigger = self.settings.trigger
        if trigger == 'never' or (isinstance(trigger, int) and trigger > len(self.phase.curve)):
            self.phase.start = None

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        """Check that the run can correct, and say what it will."""
        settings, start, self._speaks = self.settings, self.phase.start, trainer.is_global_zero
        if start is None and (settings.act_checkpoint_dir or settings.trigger == 'act'):
            self._choose_folder(trainer, task.profile.fingerprint)
        if settings.trigger == 'never':
            self._say('trigger=never: training on the given labels alone.')
            return
        added, over = (
            ', '.join(f'{task.class_table[c]["name"]} ({c})' for c in classes)
            for classes in (task.rule.classes, task.rule.replaceable)
        )
        self.phase.check_budget(settings, trainer)
        state = 'after the warm-up' if start is None else f'begun after epoch {start}'
        self._say(f'Correction ({state}; trigger={settings.trigger}) adds {added} over {over}.')

    def on_train_epoch_start(self, trainer: Trainer, task: Any) -> None:
        """Start correcting if it is time; scores from the warm-up must not outlive it."""
        done, phase = trainer.current_epoch, self.phase
        scarcity = task.data_profile.scarcity
        if self.warming_up and (reason := phase.due(self.settings, trainer, done, scarcity)):
            self._start(done, reason)
        if self.warming_up or phase.start == done:
            restart_early_stopping(trainer)
        if phase.start == done:
            restart_best_checkpoints(trainer)
        if self._correction_saved:  # No resumed run can need the warm-up's checkpoints now.
            self._discard(trainer, list(phase.warmup_checkpoints))
        shown = 'warm-up' if self.warming_up else 'plain' if phase.start is None else 'correcting'
        trainer.progress_bar_metrics['phase'] = shown  # type: ignore[assignment]

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        """Keep EarlyStopping from ending the warm-up."""
        if self.warming_up and trainer.state.fn == 'fit':
            restart_early_stopping(trainer)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        """Extend the curve, keep warm-up checkpoints, and rewind if ACT says so."""
        epoch, done = task.summarise_epoch(), trainer.current_epoch + 1
        self.phase.curve[done - 1 :], self.phase.chance = [epoch.iou], epoch.chance
        if self.phase.start is not None:
            self._comment(epoch, done, task)
        elif due := self.phase.rewind_due(self.settings, trainer):
            self._rewind(trainer, *due, done)
        elif not is_trial(trainer):
            self._keep_checkpoint(trainer, done)

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        self._correction_saved = self.phase.start is not None

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        """Clear up, and own up to a run that was stopped in its warm-up."""
        if self.phase.start is not None:
            self._discard(trainer, list(self.phase.warmup_checkpoints))
        elif self.warming_up:
            self._say('The run stopped before correction; resume it with --ckpt_path.', warn=True)

    def _start(self, done: int, reason: str) -> None:
        phase = self.phase
        phase.start, phase.reason = done, reason
        self._say(f'Correction begins after epoch {done}: {reason}.')
        if phase.curve and not phase.has_learnt:
            self._say(
                f"The teacher's training IoU is {phase.curve[-1]:.2f}, little above chance "
                f'({phase.chance:.2f}), so it may add nothing or the wrong things. '
                'Train for longer.',
                warn=True,
            )

    def _rewind(self, trainer: Trainer, target: int, reason: str, done: int) -> None:
        phase, files = self.phase, self.phase.warmup_checkpoints
        epochs = [epoch for epoch, path in files.items() if Path(path).exists()]
        if not epochs or done < budget(trainer):
            epochs.append(done)
        epoch = trainer.strategy.broadcast(nearest(epochs, target))
        if epoch != done:
            checkpoint = load_checkpoint(files[epoch])
            find_callback(trainer, ExactResume).optimizer.apply_to(checkpoint)
            rewind(trainer, checkpoint)
            phase.curve, phase.discarded = phase.curve[:epoch], phase.curve[epoch:]
            saved = own_state(checkpoint)['phase']
            phase.unseen_curve = saved.get('unseen_curve', [])
            phase.unseen_share = saved.get('unseen_share', [])
            reason += f', so the run went back to its checkpoint of epoch {epoch}'
        else:
            reason += ', and no warm-up checkpoint is nearer to that than the present'
        self._start(epoch, reason)

    def _choose_folder(self, trainer: Trainer, fingerprint: str | None) -> None:
        folder = self.settings.act_checkpoint_dir or run_folder(trainer) / 'warmup'
        self._folder = local_path(folder, 'act_checkpoint_dir').absolute()
        for path in sorted(self._folder.glob('warmup-epoch=*.ckpt'))[:1]:
            theirs = own_state(load_checkpoint(path))['data'][''].get('fingerprint', fingerprint)
            if self.settings.act_checkpoint_dir and theirs != fingerprint:
                raise InputError(
                    f'act_checkpoint_dir: {path} is from other data, and is never replaced. Name '
                    'another folder.'
                )

    def _keep_checkpoint(self, trainer: Trainer, done: int) -> None:
        settings, files = self.settings, self.phase.warmup_checkpoints
        is_due = done % settings.checkpoint_every_n_epochs == 0
        if settings.trigger == 'act':
            tracker = self.phase.tracker(settings)
            is_due |= done == 1 and settings.checkpoint_every_n_epochs >= tracker.earliest_epoch
            if files:  # I_t never falls, and I_r is at least half of it.
                first = nearest(files, tracker.transition_end // 2)
                self._discard(trainer, [epoch for epoch in files if epoch < first])
        if is_due and (settings.trigger == 'act' or settings.act_checkpoint_dir):
            files[done] = str(self._folder / f'warmup-epoch={done:03d}.ckpt')
            trainer.save_checkpoint(files[done], weights_only=False)

    def _discard(self, trainer: Trainer, epochs: list[int]) -> None:
        """Delete warm-up checkpoints that were not asked for, and their folder once it is empty."""
        for epoch in epochs if self.settings.act_checkpoint_dir is None else ():
            path = Path(self.phase.warmup_checkpoints.pop(epoch))
            if trainer.is_global_zero:
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()

    def _comment(self, epoch: EpochSummary, done: int, task: Any) -> None:
        if not any(epoch.added):
            self._say(
                f'Epoch {done} added no object: the teacher predicts the corrected classes on '
                f'{epoch.predicted:.1%} of the ground, with an IoU of {epoch.iou:.2f}. Near 0% or '
                '100% it has collapsed; train for longer, or start correction later.',
                warn=True,
                once='nothing added',
            )
        for c in (c for c in task.rule.classes if epoch.added[c] and not epoch.trust[c]):
            self._say(
                f'The labels of {task.class_table[c]["name"]} ({c}) look complete in epoch {done}, '
                'so additions to them are not taught. An export still finds any that are missing.',
                once=c,
            )

    def _say(self, message: str, warn: bool = False, once: object = None) -> None:
        if self._speaks and (once is None or once not in self._said):
            log.log(logging.WARNING if warn else logging.INFO, message)
        self._said.add(once)
