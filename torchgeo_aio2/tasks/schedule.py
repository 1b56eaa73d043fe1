"""Steering a ``fit`` through warm-up, trigger, rewind and correction."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from ..files import local_path
from ..methods.triggers import has_learnt
from . import rewind
from .best import restart_best_checkpoints, restart_early_stopping
from .checkpoints import DATA
from .trainers import budget, is_trial, run_folder

if TYPE_CHECKING:
    from .aio2 import AIO2Segmentation

log = logging.getLogger(__name__)


class Schedule:
    """Acts on a task's :class:`Phase`, and tells the user what it did."""

    def __init__(self, task: 'AIO2Segmentation') -> None:
        self.task = task
        self.safely_past_warmup = False
        self.said: set[object] = set()

    @property
    def warming_up(self) -> bool:
        """Whether correction is still to come."""
        return not self.task.o2c_active and self.task.settings.trigger != 'never'

    def _say(self, message: str, level: int = logging.INFO) -> None:
        if self.task.trainer.is_global_zero:
            log.log(level, message)

    def _say_once(self, topic: object, message: str, level: int = logging.INFO) -> None:
        if topic not in self.said:
            self.said.add(topic)
            self._say(message, level)

    def begin(self) -> None:
        """Check that the run can correct, and say what it will."""
        task, settings = self.task, self.task.settings
        if DATA in task.changes:
            restart_best_checkpoints(task.trainer)
            restart_early_stopping(task.trainer)
        if settings.act_checkpoint_dir and not task.o2c_active:
            rewind.refuse_others(
                local_path(settings.act_checkpoint_dir, 'act_checkpoint_dir'), task.fingerprint
            )
        elif settings.trigger == 'act':
            run_folder(task.trainer)
        if settings.trigger == 'never':
            self._say('trigger=never: training on the given labels alone.')
            return
        names = [row['name'] for row in task.class_table]
        added, over = (
            ', '.join(f'{names[c]} ({c})' for c in classes)
            for classes in (task.rule.classes, task.rule.replaceable)
        )
        task.phase.check_budget(settings, task.trainer)
        state = f'begun after epoch {task.resume_epoch}' if task.o2c_active else 'after the warm-up'
        self._say(f'Correction ({state}; trigger={settings.trigger}) adds {added} over {over}.')

    def before_epoch(self) -> None:
        """Start correcting if it is time; scores from the warm-up must not outlive it."""
        task, trainer = self.task, self.task.trainer
        done = trainer.current_epoch
        if self.warming_up and (reason := task.phase.due(task.settings, trainer, done)):
            self._start(done, reason)
        if self.warming_up or task.resume_epoch == done:
            restart_early_stopping(trainer)
        if task.resume_epoch == done:
            restart_best_checkpoints(trainer)
        if self.safely_past_warmup:
            self._discard(list(task.phase.warmup_checkpoints))
        shown = 'correcting' if task.o2c_active else 'warm-up' if self.warming_up else 'plain'
        trainer.progress_bar_metrics['phase'] = shown  # type: ignore[assignment]

    def before_validation(self) -> None:
        """Keep EarlyStopping from ending the warm-up."""
        if self.warming_up and self.task.trainer.state.fn == 'fit':
            restart_early_stopping(self.task.trainer)

    def after_epoch(
        self, iou: float, chance: float, predicted: float, added: list[int], trust: list[float]
    ) -> None:
        """Extend the curve, keep warm-up checkpoints, and rewind if ACT says so."""
        task, trainer = self.task, self.task.trainer
        phase, settings, done = task.phase, task.settings, trainer.current_epoch + 1
        phase.curve[done - 1 :] = [iou]
        phase.chance = chance
        if task.o2c_active:
            if not any(added):
                self._say_once(
                    'nothing added',
                    f'Epoch {done} added no object: the teacher predicts the corrected classes on '
                    f'{predicted:.1%} of the ground, with an IoU of {iou:.2f}. Near 0% or 100% it '
                    'has collapsed; train for longer, or start correction later.',
                    logging.WARNING,
                )
            for c in (c for c in task.rule.classes if added[c] and not trust[c]):
                self._say_once(
                    c,
                    f'The labels of {task.class_table[c]["name"]} ({c}) look complete in epoch '
                    f'{done}, so additions to them are not taught. An export still finds any that '
                    'are missing.',
                )
            return
        if due := phase.rewind_due(settings, trainer):
            self._rewind(*due, done)
        elif not is_trial(trainer):
            self._keep_checkpoint(done)

    def _keep_checkpoint(self, done: int) -> None:
        task, settings = self.task, self.task.settings
        saved, every = task.phase.warmup_checkpoints, settings.checkpoint_every_n_epochs
        is_due = done % every == 0
        if settings.trigger == 'act':
            tracker = task.phase.tracker(settings)
            is_due |= done == 1 and every >= tracker.earliest_epoch
            if saved:  # I_t never falls, and I_r is at least half of it.
                first = rewind.nearest(saved, tracker.transition_end // 2)
                self._discard([epoch for epoch in saved if epoch < first])
        if is_due and (settings.trigger == 'act' or settings.act_checkpoint_dir):
            folder = settings.act_checkpoint_dir or run_folder(task.trainer) / 'warmup'
            rewind.save(task.trainer, saved, Path(folder), done)

    def _rewind(self, target: int, reason: str, done: int) -> None:
        phase, trainer = self.task.phase, self.task.trainer
        epochs = [e for e, path in phase.warmup_checkpoints.items() if Path(path).exists()]
        if not epochs or done < budget(trainer):
            epochs.append(done)
        epoch = trainer.strategy.broadcast(rewind.nearest(epochs, target))
        if epoch != done:
            rewind.rewind(trainer, phase.warmup_checkpoints[epoch])
            phase.curve, phase.discarded = phase.curve[:epoch], phase.curve[epoch:]
            reason += f', so the run went back to its checkpoint of epoch {epoch}'
        else:
            reason += ', and no warm-up checkpoint is nearer to that than the present'
        self._start(epoch, reason)

    def _start(self, done: int, reason: str) -> None:
        phase = self.task.phase
        phase.start, phase.reason = done, reason
        self._say(f'Correction begins after epoch {done}: {reason}.')
        if phase.curve and not has_learnt(phase.curve[-1], phase.chance):
            self._say(
                f"The teacher's training IoU is {phase.curve[-1]:.2f}, little above chance "
                f'({phase.chance:.2f}), so it may add nothing or the wrong things. '
                'Train for longer.',
                logging.WARNING,
            )

    def note_checkpoint(self) -> None:
        """Once a correcting checkpoint exists, no resumed run can need the warm-up's."""
        self.safely_past_warmup = self.task.o2c_active

    def end(self) -> None:
        """Clear up, and own up to a run that was stopped in its warm-up."""
        if self.task.o2c_active:
            self._discard(list(self.task.phase.warmup_checkpoints))
        elif self.warming_up:
            self._say(
                'The run stopped before correction; resume it with --ckpt_path.', logging.WARNING
            )

    def _discard(self, epochs: list[int]) -> None:
        if self.task.settings.act_checkpoint_dir is None:
            rewind.discard(self.task.trainer, self.task.phase.warmup_checkpoints, epochs)
