"""Running a task's network over whole scenes, and the rasters of ``torchgeo predict``."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.trainer.states import RunningStage
from torch import Tensor, nn
from torchgeo.datamodules import GeoDataModule
from torchgeo.datasets.utils import Sample

from ..audit.inference import Tiler
from ..audit.rasters import write_predictions
from ..data.module import SceneDataModule
from ..data.stock import stock_ground
from ..errors import InputError, listing
from ..files import local_path
from ..methods.losses import probabilities
from .trainers import config_saver, run_folder

if TYPE_CHECKING:
    from .base import BaseSegmentation

log = logging.getLogger(__name__)


def check_overlap(overlap: float) -> float:
    """Refuse an overlap that is no usable share of a tile."""
    if not 0 <= overlap <= 0.75:
        raise InputError(f'overlap={overlap} must be from 0 to 0.75.')
    return overlap


def as_in_prediction(trainer: Trainer, batch: Sample) -> Sample:
    """Let a stock data module treat a batch as it does when predicting."""
    stage, trainer.state.stage = trainer.state.stage, RunningStage.PREDICTING
    try:
        return trainer.datamodule.on_after_batch_transfer(batch, 0)  # type: ignore[attr-defined]
    finally:
        trainer.state.stage = stage


def make_tiler(task: 'BaseSegmentation', network: nn.Module, overlap: float) -> Tiler:
    """Run one of a task's networks with the patch size, device and precision of its trainer."""
    trainer, data = task.trainer, task.datamodule
    device = trainer.strategy.root_device
    network.to(device).eval()
    task.to(device)

    @torch.no_grad()
    def run(image: Tensor, valid: Tensor) -> Tensor:
        batch = {'image': image.to(device), 'mask_valid': valid.to(device)}
        if not isinstance(data, SceneDataModule):
            blank = torch.zeros_like(batch.pop('mask_valid'), dtype=torch.long)
            batch = as_in_prediction(trainer, batch | {'mask': blank})
        with trainer.precision_plugin.forward_context():
            return probabilities(task.calibrated(network(task.inputs(batch)))).cpu()

    size = data.patch_size
    shape = (size, size) if isinstance(size, int) else tuple(size)
    return Tiler(run, task.num_classes, shape, data.batch_size, overlap)


class WritePredictions(Callback):
    """Writes class and probability rasters; our tasks add it to ``predict`` by themselves."""

    def __init__(self, output_dir: str | Path | None = None, overlap: float = 0.25) -> None:
        """Say where and how.

        Args:
            output_dir: The folder; default "predictions" in the run's log folder.
            overlap: The share of a patch that is blended with the next.
        """
        self.output_dir = local_path(output_dir, 'output_dir') if output_dir else None
        self.overlap = check_overlap(overlap)

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if stage == 'predict' and config_saver(trainer) and trainer.progress_bar_callback:
            trainer.progress_bar_callback.disable()  # Its loop is skipped, so it would stay at 0.

    def on_predict_start(self, trainer: Trainer, module: Any) -> None:
        module.on_predict_start()
        self.is_all_done = (
            config_saver(trainer) is not None or not trainer.predict_loop.return_predictions
        )
        home = self.output_dir or run_folder(trainer) / 'predictions'
        for domain, task in module.parts.items():
            if self.is_all_done or isinstance(task.datamodule, GeoDataModule):
                self._write(task, Path(home, domain))

    def _write(self, task: 'BaseSegmentation', folder: Path) -> None:
        data = task.datamodule
        is_ours = isinstance(data, SceneDataModule)
        ground = data.predict_ground if is_ours else stock_ground(data, ['predict'])
        blocks = make_tiler(task, task.predictor, self.overlap).blocks(ground)
        written = write_predictions(blocks, ground.grids, task.class_table, task.binary, folder)
        if task.trainer.is_global_zero:
            log.info(f'Wrote to {folder}: {listing(path.name for path in written)}')

    def on_predict_batch_start(self, *args: Any, **kwargs: Any) -> None:
        if self.is_all_done:  # Nobody receives the patches' predictions, so end Lightning's loop.
            raise StopIteration
