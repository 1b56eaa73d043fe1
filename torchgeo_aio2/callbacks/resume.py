"""The callback with which a resumed run continues as one that never stopped."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from ..data.process import global_seed
from ..errors import InputError, listing
from ..models.checkpoints import KEY, AtomicCheckpointIO
from .best import RESCORING, restart_best_checkpoints, restart_early_stopping
from .lightning_internals import finish_epoch, reopen_training_loader
from .optimizer_state import OptimizerSetup
from .trainers import epoch_limit

#: Settings that an export follows with no further training.
EXPORT_SETTINGS = {'o2c_threshold', 'classes_to_correct', 'background_class', 'conflict_resolution'}
EXPORT_SETTINGS |= {'labels', 'predict_with', 'align', 'max_shift'}


class ExactResume(Callback):
    """Seeds each epoch, saves checkpoints atomically, and resumes under the run's own settings.

    The task names what differs from the checkpoint in its ``changes``.
    """

    def __init__(self) -> None:
        self.seed = global_seed()
        self.optimizer: OptimizerSetup | None = None
        self._checkpoint: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = AtomicCheckpointIO()

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        summary = self.optimizer and self.optimizer.summary
        checkpoint[KEY] = {'seed': self.seed, 'optimizer': summary}

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == 'fit':
            self.seed, self._checkpoint = checkpoint[KEY]['seed'], checkpoint

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        """Adapt the checkpoint, whose optimizer and counters Lightning restores next."""
        checkpoint, self._checkpoint = self._checkpoint, None
        self.optimizer, self._first_epoch = OptimizerSetup(trainer), True
        if checkpoint is None:
            return
        if RESCORING & set(task.changes):
            restart_best_checkpoints(trainer)
            restart_early_stopping(trainer)
        changes = {*task.changes, *self.optimizer.apply_to(checkpoint)} - EXPORT_SETTINGS
        done = finish_epoch(checkpoint)
        limit = epoch_limit(trainer)
        finished = done >= limit or 0 <= trainer.max_steps <= checkpoint['global_step']
        if done > limit or (finished and changes):
            cause = f' from the change of {listing(sorted(changes))}' if changes else ''
            raise InputError(
                f'The checkpoint has finished {done} epochs, so nothing would be learnt{cause}. '
                'To go on learning, raise max_epochs (or max_steps). To export alone, use '
                '`torchgeo-aio2 export`.'
            )

    def on_train_epoch_start(self, trainer: Trainer, task: Any) -> None:
        """Make an epoch's random numbers depend on (seed, epoch, rank), and not on a restart."""
        entropy = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        if self._first_epoch:
            reopen_training_loader(trainer)
        self._first_epoch = False
