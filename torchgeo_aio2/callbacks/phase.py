"""When warm-up ends and correction begins."""

from dataclasses import dataclass, field

from lightning import Trainer

from ..errors import InputError
from ..methods.aio2 import ACTTracker, Settings, has_learnt, on_plateau
from .trainers import budget, is_trial, steps_per_epoch


@dataclass
class Phase:
    """A run's history, as checkpoints keep it.

    Attributes:
        curve: The teacher's training IoU after each epoch that counts.
        discarded: The same for the epochs that a rewind discarded.
        chance: The IoU of predicting the corrected classes everywhere.
        unseen_curve: The teacher's IoU on held-out ground after each epoch, if that is validated.
        unseen_share: The labelled share of each class there, by the latest validation.
        start: The number of warm-up epochs, once correction has begun.
        reason: Why it began.
        warmup_checkpoints: The file of each warm-up epoch that ACT may go back to.
    """

    curve: list[float] = field(default_factory=list)
    discarded: list[float] = field(default_factory=list)
    chance: float = 0.0
    unseen_curve: list[float] = field(default_factory=list)
    unseen_share: list[float] = field(default_factory=list)
    start: int | None = None
    reason: str = ''
    warmup_checkpoints: dict[int, str] = field(default_factory=dict)

    @property
    def has_learnt(self) -> bool:
        """Whether the teacher's latest IoU is clearly above chance."""
        return bool(self.curve) and has_learnt(self.curve[-1], self.chance)

    def add_unseen(self, epoch: int, iou: float, share: list[float]) -> None:
        """Record a validation on held-out ground.

        Args:
            epoch: The epoch in which it ran, from 0. Skipping one ends the curve.
            iou: The teacher's IoU.
            share: Each class's labelled share.
        """
        self.unseen_share = share
        if len(self.unseen_curve) >= epoch:
            self.unseen_curve[epoch:] = [iou]

    def tracker(self, settings: Settings) -> ACTTracker:
        """Run ACT over the curve."""
        tracker = ACTTracker()
        tracker.load_state_dict({'window_sizes': settings.act_window_sizes, 'curve': self.curve})
        return tracker

    def check_budget(self, settings: Settings, trainer: Trainer) -> None:
        """Refuse a trigger that could not leave an epoch for correction.

        Args:
            settings: The settings of correction.
            trainer: It gives the length of the run.
        """
        epochs, trigger = budget(trainer), settings.trigger
        if self.start is not None or is_trial(trainer):
            return
        if trigger == 'act' and (earliest := self.tracker(settings).earliest_epoch) > epochs:
            raise InputError(
                f'ACT with act_window_sizes={list(settings.act_window_sizes)} cannot fire before '
                f'epoch {earliest}, but the run has {epochs}. Raise max_epochs (or max_steps), '
                'shrink the windows, or use trigger: plateau.'
            )
        if isinstance(trigger, int) and trigger >= epochs:
            raise InputError(
                f'trigger={trigger} leaves none of the {epochs} epochs for correction. Lower it, '
                'raise max_epochs (or max_steps), or use trigger: never.'
            )

    def due(self, settings: Settings, trainer: Trainer, done: int, scarcity: float) -> str | None:
        """Return a reason to start correcting, with no rewind, after *done* epochs.

        Args:
            settings: The settings of correction.
            trainer: It gives the length of the run and of an epoch.
            done: The number of finished epochs.
            scarcity: From 0 for many given objects to 1 for few.
        """
        trigger = settings.trigger
        if trigger != 'never' and is_trial(trainer):
            return 'this is a fast_dev_run'
        if isinstance(trigger, int):
            return f'trigger={trigger}' if done >= trigger else None
        if trigger != 'plateau':
            return None
        # While a network memorises, only the held-out curve levels off.
        for name, curve in (('training', self.curve), ('held-out', self.unseen_curve)):
            if on_plateau(curve, steps_per_epoch(trainer), self.chance, scarcity):
                return f"the teacher's {name} IoU has levelled off"
        if done + 1 > budget(trainer) / 2:
            return 'no plateau came before the deadline, half of the run'
        return None

    def rewind_due(self, settings: Settings, trainer: Trainer) -> tuple[int, str] | None:
        """Return the epoch that ACT wants to go back to, and why.

        Args:
            settings: The settings of correction.
            trainer: It gives the length of the run.
        """
        if settings.trigger != 'act':
            return None
        tracker, done = self.tracker(settings), trainer.current_epoch + 1
        if (epoch := tracker.resume_epoch) is not None:
            return epoch, f'ACT fired after epoch {done} with I_r={epoch}'
        if done >= budget(trainer):
            epoch = tracker.estimate()
            silent = f'ACT was silent at its deadline, epoch {done}'
            return epoch, f'{silent}; its estimate is I_r={epoch}'
        return None
