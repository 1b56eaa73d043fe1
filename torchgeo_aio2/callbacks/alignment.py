"""The callback that moves the labels onto the imagery as a run goes on."""

import logging
from typing import Any

from lightning import Callback, Trainer

from .. import tuning
from ..inference.offsets import find_offsets
from ..sources.offsets import Offsets
from .lightning_internals import restart_workers
from .windows import window_for

log = logging.getLogger(__name__)


class AlignLabels(Callback):
    """Measures the labels' offsets before the first step, and again as the teacher learns.

    Attributes:
        offsets: The latest measurement.
        due: The optimizer step after which they are measured again.
        fingerprint: That of the data which they belong to.
    """

    def __init__(self) -> None:
        self.load_state_dict({})

    def state_dict(self) -> dict[str, Any]:
        offsets = self.offsets and self.offsets.state_dict()
        return {'offsets': offsets, 'due': self.due, 'fingerprint': self.fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.offsets = Offsets.from_state_dict(state['offsets']) if state.get('offsets') else None
        self.due, self.fingerprint = state.get('due', 0), state.get('fingerprint')

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        """Carry on with a checkpoint's offsets, if they are of these labels."""
        if not task.aligns or self.fingerprint != task.data.fingerprint:
            self.load_state_dict({})
        for imagery in task.data.map_imagery:
            imagery.move_labels(self.offsets)

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.state.fn == 'validate':
            self.on_fit_start(trainer, task)
            restart_workers(trainer)

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if task.aligns and self.offsets is None:
            self._measure(trainer, task)

    def on_train_epoch_start(self, trainer: Trainer, task: Any) -> None:
        if task.aligns and trainer.global_step >= self.due and self._measure(trainer, task):
            task.probe.draw(task)

    def _measure(self, trainer: Trainer, task: Any) -> bool:
        """Measure and apply the offsets, and say whether the labels may have changed."""
        data, step, before = task.data, trainer.global_step, self.offsets
        found: Any = None
        if trainer.is_global_zero:
            window = None
            if task.schedule.phase.has_learnt:
                window = window_for(trainer, task.to_predictor(predict_with='teacher'), data)
            taught = step * data.batch_size * data.shape[0] * data.shape[1]
            pixels = max(tuning.SURVEY_PIXELS, int(tuning.SURVEY_SHARE * taught))
            found = find_offsets(data.map_imagery, window, task.settings.max_shift, pixels)
        self.offsets = found = trainer.strategy.broadcast(found)
        self.fingerprint = data.fingerprint
        settled = before is not None and found.distance_to(before) < 0.5
        self.due = max(tuning.FIRST_SURVEY, step * tuning.SURVEY_GROWTH[settled])
        if trainer.is_global_zero and not settled:
            log.info(f'Alignment at step {step:,}: {found}')
        if not (found.any() or (before and before.any())):
            return False
        for imagery in data.map_imagery:
            imagery.move_labels(found)
        restart_workers(trainer)
        return True
