"""A callback that checks a stock TorchGeo task's arguments against SceneDataModule's data."""

from typing import Any

from lightning import Callback, Trainer

from .errors import InputError


class CheckStockTask(Callback):
    """Refuses arguments under which a task would crash on the samples, or learn from nodata."""

    def __init__(self, **needed: int) -> None:
        """Take the value that the data needs each argument to have."""
        self.needed = needed

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        settings = task.hparams
        for name, value in self.needed.items():
            unused = name == 'num_classes' and settings.get('task') != 'multiclass'
            if not unused and settings.get(name, value) != value:
                raise InputError(
                    f'{name}={settings[name]} does not fit the data. Set it to {value}.'
                )
        if settings.get('loss') in ('bce', 'jaccard'):
            raise InputError(
                f"TorchGeo's loss={settings['loss']!r} learns from ignored pixels. Use ce, dice or "
                'focal, or AIO2Segmentation with `trigger: never`.'
            )
