"""The callback that shows how long training will go on."""

import math
import time
from datetime import timedelta
from typing import Any

from lightning import Callback, Trainer

from .trainers import budget


class TimeLeft(Callback):
    """Adds the time left in the whole run to the progress bar, which counts only an epoch."""

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self._started, self._batches = time.monotonic(), 0

    def on_train_batch_end(self, trainer: Any, task: Any, *args: Any) -> None:
        self._batches += 1
        epochs = budget(trainer) - trainer.current_epoch
        left = epochs * trainer.num_training_batches - args[-1] - 1
        if trainer.max_steps != -1:
            steps = trainer.max_steps - trainer.global_step
            left = min(left, steps * trainer.accumulate_grad_batches)
        if math.isfinite(left):
            seconds = max(0, left) * (time.monotonic() - self._started) / self._batches
            trainer.progress_bar_metrics['left'] = str(timedelta(seconds=round(seconds)))
