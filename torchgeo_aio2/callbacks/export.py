"""The callback that turns a finished run into review files."""

import logging
import os
import shlex
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from ..errors import InputError, redacted
from ..files import local_path, staging
from ..inference.candidates import PolygonOptions
from ..inference.executors import Workers
from ..inference.export import export_corrections
from ..inference.offsets import export_offsets
from ..inference.outlines import Outline
from ..models.checkpoints import load_checkpoint, own_state
from ..review.geopackage import read_table
from ..sources import LabelledImagery
from ..sources.offsets import Offsets
from .journal import Journal
from .phase import Phase
from .trainers import config_saver, find_callback, is_trial, run_folder
from .windows import check_overlap, window_for

log = logging.getLogger(__name__)


def _phase(checkpoint: dict[str, Any]) -> Phase:
    return Phase(**own_state(checkpoint).get('phase', {}))


class ExportCorrections(Callback):
    """Writes ``corrections.gpkg``, a QGIS project and a report when ``fit`` ends."""

    def __init__(
        self,
        output_dir: str | Path,
        *,
        outline: Outline = 'auto',
        min_area: float | None = None,
        sliver_radius: int | None = None,
        simplify: float = 1.0,
        corrected_mask: bool = False,
        overlap: float | None = None,
        mixed_precision: bool = True,
        workers: int = 1,
        scheduler: str | None = None,
    ) -> None:
        """Say where and how.

        Args:
            output_dir: The folder. Earlier rounds in it are never changed.
            outline: "square", "smooth", "pixels", or "auto" to follow each class's given objects.
            min_area: The least area of an addition, in square metres (pixels if there is no
                CRS); default a quarter of a small labelled object's.
            sliver_radius: Beside a label, a strip in which no square of this radius, in pixels,
                fits is no addition; default by the labelled objects' size.
            simplify: How far, in pixels, simplifying may move a smooth outline; 0 keeps
                the pixels.
            corrected_mask: Whether to write the labels with their additions as rasters too.
            overlap: If given, windows are patches that share this much with the next; by default
                they are as large as suits the network and the device.
            mixed_precision: Whether to use bfloat16 where the hardware has it.
            workers: The number of local processes that share the blocks.
            scheduler: The address of a Dask scheduler, whose workers then share them.
        """
        self.output_dir = local_path(output_dir, 'output_dir').absolute()
        self.options = PolygonOptions(min_area, sliver_radius, simplify, corrected_mask, outline)
        self.overlap, self.mixed_precision = check_overlap(overlap), mixed_precision
        self.workers = Workers(workers, scheduler)

    def check(self, task: Any) -> None:
        """Refuse now what would fail once the search is over."""
        task.rule.check(task.num_classes)
        for imagery in task.data.export_inputs(task.hparams['ignore_index']).imagery_sets:
            imagery.labels.check_exportable()
        with staging(next(p for p in (self.output_dir, *self.output_dir.parents) if p.exists())):
            pass

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        if not hasattr(type(task), 'rule'):
            raise InputError('ExportCorrections needs AIO2Segmentation or CCTSegmentation.')
        self.check(task)
        run_folder(trainer)
        for saver in trainer.checkpoint_callbacks:  # The export reads their files.
            local_path(getattr(saver, 'dirpath', None) or '', 'ModelCheckpoint.dirpath')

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
            self.export(trainer, task, checkpoint)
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
                in_phase = _phase(checkpoint).start == getattr(task, 'resume_epoch', None)
                if in_phase and (path in best or checkpoint['global_step'] == trainer.global_step):
                    chosen = path
                    break
        if (chosen := trainer.strategy.broadcast(chosen)) is None:
            folder = run_folder(trainer) / 'checkpoints'
            trainer.save_checkpoint(chosen := folder / f'exported-step={trainer.global_step}.ckpt')
        return Path(chosen).absolute()

    def _history(self, trainer: Trainer, task: Any, path: Path, checkpoint: dict) -> dict[str, Any]:
        """Return the whole run's curves and warnings, though its best checkpoint may be early."""
        phase = latest = _phase(checkpoint)
        warnings = own_state(checkpoint).get('warnings', [])
        if trainer.state.fn == 'fit' and hasattr(task, 'schedule'):
            latest = task.schedule.phase
        elif last := max(path.parent.glob('epoch=*.ckpt'), key=os.path.getmtime, default=None):
            with suppress(InputError):
                later = load_checkpoint(last)
                if phase.curve and _phase(later).curve[: len(phase.curve)] == phase.curve:
                    latest, warnings = _phase(later), own_state(later).get('warnings', [])
        journal = find_callback(trainer, Journal)
        history = {
            n: getattr(latest, n) for n in ('curve', 'unseen_curve', 'discarded', 'start', 'reason')
        }
        history['warnings'] = list(
            dict.fromkeys([*warnings, *(journal.warnings if journal else ())])
        )
        return history | {'learnt': phase.has_learnt if phase.curve else None}

    def export(self, trainer: Trainer, task: Any, path: Path) -> None:
        """Write a round from a checkpoint.

        Args:
            trainer: It gives the device, the precision and the configuration, and need not run.
            task: The task that wrote the checkpoint, connected to its data.
            path: The checkpoint.
        """
        checkpoint, saver = load_checkpoint(path), config_saver(trainer)
        searcher = {'predict_with': 'teacher'} if hasattr(task, 'teacher') else {}
        predictor = task.to_predictor(checkpoint['state_dict'], **searcher)
        phase = _phase(checkpoint)
        inputs = task.data.export_inputs(task.hparams['ignore_index'])
        run = {
            'checkpoint': str(path),
            'epoch': len(phase.curve) or checkpoint['epoch'] + 1,
            'configuration': {
                'model': {name: value for name, value in task.hparams.items() if name[0] != '_'},
                'export': asdict(self.options),
                'yaml': redacted(saver.parser.dump(saver.config, skip_validation=True))
                if saver
                else None,
            },
            'training': self._history(trainer, task, path, checkpoint),
        }
        del checkpoint
        window = window_for(trainer, predictor, task.data, self.overlap, self.mixed_precision)

        def measure(imagery: LabelledImagery) -> Offsets:
            return export_offsets(
                imagery, window if phase.has_learnt else None, task.settings.max_shift
            )

        result = export_corrections(
            window,
            inputs,
            task.rule,
            self.options,
            self.output_dir,
            run,
            measure=measure if task.aligns else None,
            workers=self.workers,
        )
        if result is None:
            return
        written, count = result
        if not inputs.mosaics[0].georeferenced:
            log.info('With no georeference, coordinates are pixels (x = column, y = -row).')
        log.info(f'Searched with the network of epoch {run["epoch"]}: {path}')
        log.info(f'QGIS project: {written.with_suffix(".qgs")}')
        log.info(f'Wrote {count:,} additions to {written}')
        if hasattr(task.data, 'judge_additions'):
            log.info(task.data.judge_additions(read_table(written, 'additions')))
