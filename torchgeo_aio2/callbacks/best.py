"""Best scores: keeping the best checkpoint, and forgetting those of the warm-up."""

import filecmp
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import Tensor

from ..models.checkpoints import DATA, atomic_checkpoint, load_checkpoint
from ..tuning import BEST_TOLERANCE
from .trainers import validates

SCORE = 'val_score'
#: After a change of any of these, earlier scores cannot be compared with later ones.
RESCORING = {DATA, 'trigger', 'predict_with', 'o2c_confident', 'background_class', 'ignore_index'}
RESCORING |= {'align'}


class BestCheckpoint(ModelCheckpoint):
    """Keeps ``best.ckpt``: the latest checkpoint whose score is about the highest."""

    def __init__(self) -> None:
        super().__init__(filename='best', monitor=SCORE, mode='max')
        #: The highest score since correction began or the data changed.
        self.peak = 0.0

    @classmethod
    def join(cls, trainer: Any) -> None:
        """Go before Lightning's own checkpoint callback, unless the user has configured one."""
        if list(map(vars, trainer.checkpoint_callbacks)) == [vars(ModelCheckpoint())]:
            trainer.callbacks.insert(trainer.callbacks.index(trainer.checkpoint_callback), cls())

    def on_train_start(self, trainer: Any, task: LightningModule) -> None:
        super().on_train_start(trainer, task)
        if not validates(trainer):
            trainer.callbacks = [other for other in trainer.callbacks if other is not self]

    def check_monitor_top_k(self, trainer: Trainer, current: Tensor | None = None) -> bool:
        if current is None:
            return False
        self.peak = max(self.peak, float(current))
        task: Any = trainer.lightning_module
        tolerance = np.interp(
            task.data_profile.scarcity * task.data.holds_out, (0, 1), BEST_TOLERANCE
        )
        good = float(current) >= (1 - tolerance) * self.peak or not self.best_model_path
        return trainer.strategy.broadcast(bool(good))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {'peak': self.peak}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Leave it to :meth:`on_load_checkpoint`, which knows where the checkpoint lies."""

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        """Carry on from the best checkpoint beside the resumed one, if its score still counts."""
        state = checkpoint['callbacks'].get(self.state_key)
        if not state or not state['best_model_path'] or RESCORING & set(task.changes):
            return
        score = state['best_model_score']
        self.peak = state.get('peak', float(score))
        earlier = Path(str(trainer.ckpt_path)).with_name(Path(state['best_model_path']).name)
        # A later one is from epochs that this run is about to train again.
        step = load_checkpoint(earlier)['global_step'] if earlier.is_file() else math.inf
        if step <= checkpoint['global_step']:
            own = Path(str(self.dirpath), earlier.name)
            if trainer.is_global_zero and not own.exists():
                with atomic_checkpoint(own) as partial:
                    shutil.copyfile(earlier, partial)
            trainer.strategy.barrier()
            if filecmp.cmp(earlier, own, shallow=False):
                self.best_model_path = self.kth_best_model_path = str(own)
                self.best_k_models, self.best_model_score = {str(own): score}, score


def restart_early_stopping(trainer: Trainer) -> None:
    """Make EarlyStopping forget the scores that it has seen."""
    for stopper in trainer.early_stopping_callbacks:
        if isinstance(stopper, EarlyStopping):
            stopper.wait_count = 0
            stopper.best_score = stopper.best_score.new_tensor(_worst(stopper.mode))


def restart_best_checkpoints(trainer: Trainer) -> None:
    """Make ModelCheckpoint forget its best scores; their files stay."""
    for saver in trainer.checkpoint_callbacks:
        if isinstance(saver, BestCheckpoint):
            saver.peak = 0.0  # It keeps its path, so the next best.ckpt replaces the old.
        elif isinstance(saver, ModelCheckpoint) and saver.monitor:
            saver.best_k_models, saver.best_model_score = {}, None
            saver.best_model_path = saver.kth_best_model_path = ''
            saver.kth_value = saver.kth_value.new_tensor(_worst(saver.mode))


def _worst(mode: str) -> float:
    return math.inf if mode == 'min' else -math.inf
