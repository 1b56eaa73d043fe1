"""The callback that hides Lightning's warnings on which users cannot act."""

import warnings
from contextlib import ExitStack
from typing import Any

from lightning import Callback, Trainer

from .best import BestCheckpoint

USELESS = (
    '`isinstance.treespec',
    r'Found \d+ module.s. in eval',
    'Precision .* summary',
    'The number of training batches',
    'It is recommended to use `self.log',
    'Total length of `list` across ranks is zero',
    r'Be aware that when using `ckpt_path`.*\["BestCheckpoint[^"]*"\]',
)


class QuietWarnings(Callback):
    """Filters those warnings for the length of one call to the Trainer."""

    def __init__(self) -> None:
        self._filters = ExitStack()

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        self._filters.enter_context(warnings.catch_warnings())
        savers = (c for c in trainer.checkpoint_callbacks if not isinstance(c, BestCheckpoint))
        # A new folder loses nothing, unless a callback of the user's own ranks the epochs.
        ranks = stage == 'fit' and any(getattr(saver, 'monitor', None) for saver in savers)
        for text in USELESS if ranks else (*USELESS, 'The dirpath has changed'):
            warnings.filterwarnings('ignore', text)

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        self._filters.close()

    on_exception = teardown
