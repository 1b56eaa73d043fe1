"""The callback that writes the rasters of ``torchgeo predict``."""

import logging
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter

from ..errors import listing
from ..files import local_path
from ..inference.executors import Workers
from ..inference.rasters import write_predictions
from .lightning_internals import returns_predictions
from .trainers import config_saver, find_callback, run_folder
from .windows import check_overlap, window_for

log = logging.getLogger(__name__)


class WritePredictions(Callback):
    """Writes class and probability rasters; our tasks add it to ``predict`` by themselves."""

    def __init__(
        self,
        output_dir: str | Path | None = None,
        overlap: float | None = None,
        *,
        mixed_precision: bool = True,
        workers: int = 1,
        scheduler: str | None = None,
    ) -> None:
        """Say where and how.

        Args:
            output_dir: The folder; default "predictions" in the run's log folder.
            overlap: If given, windows are patches that share this much with the next; by default
                they are as large as suits the network and the device.
            mixed_precision: Whether to use bfloat16 where the hardware has it.
            workers: The number of local processes that share the blocks.
            scheduler: The address of a Dask scheduler, whose workers then share them.
        """
        self.output_dir = local_path(output_dir, 'output_dir') if output_dir else None
        self.overlap, self.mixed_precision = check_overlap(overlap), mixed_precision
        self.workers = Workers(workers, scheduler)

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        """Cut Lightning's own loop over patches short if nobody would receive its results."""
        self._limit = trainer.limit_predict_batches
        self._rasters_only = config_saver(trainer) is not None or not returns_predictions(trainer)
        writer = find_callback(trainer, BasePredictionWriter)
        if stage == 'predict' and self._rasters_only and writer is None:
            trainer.limit_predict_batches = 1  # With 0 it would call no hook.
            if config_saver(trainer) and trainer.progress_bar_callback:
                trainer.progress_bar_callback.disable()

    def on_predict_start(self, trainer: Trainer, module: Any) -> None:
        trainer.limit_predict_batches = self._limit
        for domain, task in module.parts.items():
            if self._rasters_only or task.data.has_scenes:
                self._write(trainer, task, domain)

    def _write(self, trainer: Trainer, task: Any, domain: str) -> None:
        folder = Path(self.output_dir or run_folder(trainer) / 'predictions', domain)
        lasting = self.output_dir or local_path(trainer.default_root_dir, 'default_root_dir')
        predictor, imagery = task.to_predictor(), task.data.predict_imagery
        window = window_for(trainer, predictor, task.data, self.overlap, self.mixed_precision)
        if written := write_predictions(window, imagery, folder, self.workers, lasting.absolute()):
            log.info(f'Wrote to {folder}: {listing(path.name for path in written)}')
