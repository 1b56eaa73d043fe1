"""The callback that keeps a run's warnings, for its report."""

import logging
from typing import Any

from lightning import Callback, Trainer

from ..models.checkpoints import KEY

#: A run keeps this many different warnings.
MAX_WARNINGS = 100
_LOGGER = logging.getLogger(__name__.partition('.')[0])


class Journal(logging.Handler, Callback):
    """Collects this package's warnings until a call to the Trainer ends; checkpoints keep them."""

    def __init__(self) -> None:
        """Start at once: the data, which warns most, is set up before any callback is."""
        super().__init__(logging.WARNING)
        self.warnings: dict[str, None] = {}
        _LOGGER.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings[record.getMessage()] = None

    def __reduce__(self) -> tuple:
        return Journal, (), {'warnings': self.warnings}  # A handler's lock cannot be pickled.

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        _LOGGER.addHandler(self)

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(KEY, {})['warnings'] = list(self.warnings)

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        self.warnings = dict.fromkeys(checkpoint[KEY].get('warnings', ())) | self.warnings

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        _LOGGER.removeHandler(self)

    on_exception = teardown
