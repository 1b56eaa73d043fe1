"""The callback that turns a finished run into review files."""

import logging
import shlex
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor

from ..audit.additions import Options
from ..audit.review import Subject, export_round
from ..data.grids import make_grids
from ..data.module import SceneDataModule
from ..data.scenes import find_scenes
from ..data.stock import StockLabels, image_files, stock_ground
from ..errors import InputError
from ..files import local_path, staging
from ..methods.triggers import has_learnt
from .aio2 import AIO2Segmentation
from .cct import CCTSegmentation
from .checkpoints import load_checkpoint, own_state
from .phase import Phase
from .predict import as_in_prediction, check_overlap, make_tiler
from .trainers import config_saver, is_trial, run_folder

log = logging.getLogger(__name__)
Searching = AIO2Segmentation | CCTSegmentation


def _phase(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return own_state(checkpoint).get('phase') or asdict(Phase())


class ExportCorrections(Callback):
    """Writes ``corrections.gpkg``, a QGIS project and a report when ``fit`` ends."""

    def __init__(
        self,
        output_dir: str | Path,
        *,
        min_area: float | None = None,
        sliver_radius: int | None = None,
        simplify: float = 1.0,
        overlap: float = 0.25,
        corrected_mask: bool = False,
    ) -> None:
        """Say where and how.

        Args:
            output_dir: The folder. Earlier rounds in it are never changed.
            min_area: The least area of an addition, in square metres (pixels if there is no
                CRS); default a quarter of a small labelled object's.
            sliver_radius: Beside a label, a strip in which no square of this radius, in pixels,
                fits is no addition; default by the labelled objects' size.
            simplify: How far, in pixels, simplifying may move an outline.
            overlap: The share of a patch that is blended with the next.
            corrected_mask: Whether to write the labels with their additions as rasters too.
        """
        self.output_dir = local_path(output_dir, 'output_dir').absolute()
        self.options = Options(min_area, sliver_radius, simplify)
        self.overlap, self.corrected_mask = check_overlap(overlap), corrected_mask

    def on_fit_start(self, trainer: Trainer, task: LightningModule) -> None:
        """Refuse now what would fail when training is over."""
        if not isinstance(task, Searching):
            raise InputError(
                'ExportCorrections needs AIO2Segmentation or CCTSegmentation as the task.'
            )
        task.rule.check(task.num_classes)
        self._subject(task)
        run_folder(trainer)
        for saver in trainer.checkpoint_callbacks:  # The export reads their files.
            local_path(getattr(saver, 'dirpath', None) or '', 'ModelCheckpoint.dirpath')
        with staging(next(p for p in (self.output_dir, *self.output_dir.parents) if p.exists())):
            pass

    def on_fit_end(self, trainer: Trainer, task: Any) -> None:
        if is_trial(trainer):
            log.info('A fast_dev_run exports nothing.')
            return
        if trainer.progress_bar_callback:  # Or it would be drawn again below our last words.
            trainer.progress_bar_callback.teardown(trainer, task, 'fit')
        checkpoint = self._choose_checkpoint(trainer)
        saver = config_saver(trainer)
        saved = run_folder(trainer) / saver.config_filename if saver else None
        try:
            self.export(task, checkpoint, saver.parser.dump(saver.config) if saver else None)
        except Exception as error:
            log.debug('The export failed.', exc_info=True)
            retry = ['torchgeo-aio2', 'export', '--config', saved or 'CONFIG.yaml']
            retry += ['--ckpt-path', checkpoint, '--output-dir', self.output_dir]
            raise InputError(
                f'The export failed: {error if isinstance(error, InputError) else repr(error)}\n'
                f'The trained model is safe in {checkpoint}. To try again:\n'
                f'  {shlex.join(map(str, retry))}'
            ) from error

    def _choose_checkpoint(self, trainer: Trainer) -> Path:
        """Return the best checkpoint after the trigger, else one of the last step."""
        savers = [c for c in trainer.checkpoint_callbacks if isinstance(c, ModelCheckpoint)]
        task: Any = trainer.lightning_module
        best = [s.best_model_path for s in savers if s.monitor and s.best_model_score is not None]
        last = [path for s in savers for path in (s.last_model_path, s.best_model_path)]
        chosen = None
        for path in [*best, *last, trainer.ckpt_path] if trainer.is_global_zero else ():
            if path and Path(path).is_file():
                checkpoint = load_checkpoint(path)
                in_phase = _phase(checkpoint)['start'] == getattr(task, 'resume_epoch', None)
                if in_phase and (path in best or checkpoint['global_step'] == trainer.global_step):
                    chosen = path
                    break
        if (chosen := trainer.strategy.broadcast(chosen)) is None:
            folder = run_folder(trainer) / 'checkpoints'
            trainer.save_checkpoint(chosen := folder / f'exported-step={trainer.global_step}.ckpt')
        return Path(chosen).absolute()

    def export(self, task: Searching, path: Path, configuration: str | None) -> None:
        """Write a round from a checkpoint, for a task that has its trainer and data."""
        checkpoint = load_checkpoint(path)
        network, prefix = deepcopy(task.get_submodule(task.searcher)), f'{task.searcher}.'
        weights = {k: v for k, v in checkpoint['state_dict'].items() if k.startswith(prefix)}
        network.load_state_dict({k.removeprefix(prefix): v for k, v in weights.items()})
        if isinstance(task, AIO2Segmentation):
            counts = task.calibration.counts.clone()
            task.calibration.counts.copy_(checkpoint['state_dict']['calibration.counts'])
        phase = _phase(checkpoint)
        settings = {name: value for name, value in task.hparams.items() if name[0] != '_'}
        run = {
            'checkpoint': str(path),
            'epoch': len(phase['curve']) or checkpoint['epoch'] + 1,
            'configuration': {
                'model': settings,
                'export': asdict(self.options),
                'yaml': configuration,
            },
            'training': {name: phase[name] for name in ('curve', 'discarded', 'start', 'reason')},
        }
        del checkpoint, weights
        subject, tiler = self._subject(task), make_tiler(task, network, self.overlap)
        result = export_round(
            subject, tiler, task.rule, self.options, run, self.output_dir, self.corrected_mask
        )
        if isinstance(task, AIO2Segmentation):
            task.calibration.counts.copy_(counts)
        if result is None:
            return
        written, additions = result
        if phase['curve'] and not has_learnt(phase['curve'][-1], phase['chance']):
            log.warning(
                'The teacher has learnt little, so expect wrong additions. Train for longer.'
            )
        if not subject.grids[0].placed:
            log.info(
                'The imagery has no georeference: coordinates are pixels (x = column, y = -row).'
            )
        log.info(f'Searched with the network of epoch {run["epoch"]}: {path}')
        log.info(f'QGIS project: {written.with_suffix(".qgs")}')
        log.info(f'Wrote {len(additions):,} additions to {written}')
        if hasattr(task.datamodule, 'judge_additions'):
            log.info(task.datamodule.judge_additions(additions))

    def _subject(self, task: Searching) -> Subject:
        data = task.datamodule
        if isinstance(data, SceneDataModule):
            grounds, sources = data.search_grounds, data.sources
            decided = sources.decided(data.legend) if sources.reviews else None
            grids = [grid for ground in grounds for grid in ground.grids]
            return Subject(grounds, grids, task.class_table, sources.reviews, decided)

        def prepare(mask: Tensor) -> Tensor:
            image = torch.zeros(1, len(task.band_mean), *mask.shape)
            batch = as_in_prediction(task.trainer, {'image': image, 'mask': mask[None]})
            return task.given_labels(batch)[0]

        parts = ('train', 'val', 'predict')
        ground, files = stock_ground(data, parts, StockLabels(prepare)), image_files(data, parts)
        backdrop = (
            make_grids([scene for file in files for scene in find_scenes(file, 'images')])
            if files
            else []
        )
        return Subject([ground], backdrop, task.class_table)
