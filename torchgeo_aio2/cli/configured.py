"""``check`` and ``export``: the parts of ``torchgeo-aio2`` that read a training configuration."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.cli import LightningCLI, SaveConfigCallback
from PIL import Image
from torchgeo.datamodules import BaseDataModule
from torchgeo.tasks import BaseTask

from ..callbacks.export import ExportCorrections
from ..callbacks.journal import Journal
from ..callbacks.trainers import run_folder
from ..data.module import SceneDataModule
from ..data.preview import preview
from ..data.summary import count_mask_objects
from ..errors import InputError
from ..files import atomic, existing, numbered_name, refuse_existing
from ..inference.executors import Workers
from ..models.checkpoints import load_checkpoint
from ..sources.headers import CHECK_SOFTWARE
from ..tasks.arguments import given_arguments
from ..tasks.checks import check_data

log = logging.getLogger(__name__)


class _KeepConfig(SaveConfigCallback):
    def save_config(self, *args: Any) -> None:
        """Write nothing: the task only reads the command line from here."""


@contextmanager
def foreign_arguments() -> Iterator[None]:
    """Silence Lightning's warning that it parses other arguments than the command line's."""
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', "LightningCLI's args parameter")
        yield


class Configured(LightningCLI):
    """Reads a configuration as ``torchgeo fit`` does, into one process that writes no logs."""

    def __init__(self, arguments: Sequence[str]) -> None:
        logging.getLogger('lightning.pytorch.utilities.rank_zero').setLevel(logging.WARNING)
        with foreign_arguments():
            super().__init__(
                BaseTask,
                BaseDataModule,
                save_config_callback=_KeepConfig,
                save_config_kwargs={'save_to_log_dir': False},
                seed_everything_default=0,
                subclass_mode_model=True,
                subclass_mode_data=True,
                args=['fit', *arguments],
            )

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        callbacks = self.config_init['fit']['trainer']['callbacks'] or []
        callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
        self.exporters = [c for c in callbacks if isinstance(c, ExportCorrections)]
        alone = {'devices': 1, 'num_nodes': 1, 'strategy': 'auto', 'enable_progress_bar': False}
        off = dict.fromkeys(['enable_checkpointing', 'enable_model_summary'], False)
        return super().instantiate_trainer(
            callbacks=self.exporters[:], logger=False, **alone, **off
        )

    def fit(self, **kwargs: Any) -> None:
        """Leave the running to the caller."""
        self.fit_arguments = kwargs


class _Ready(Exception):
    pass


class _StopBeforeFirstStep(Callback):
    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        raise _Ready

    on_fit_end = on_train_batch_start  # A finished checkpoint has no step, and must not export.


def run_until_first_step(cli: Configured) -> None:
    """Start ``fit``, so that it refuses what it would, and stop before it learns anything."""
    cli.trainer.callbacks.insert(0, _StopBeforeFirstStep())  # type: ignore[attr-defined]
    with suppress(_Ready):
        cli.trainer.fit(**cli.fit_arguments)


def _stamp(config: str | Path) -> dict[str, str]:
    return {'Software': CHECK_SOFTWARE, 'Source': str(existing(config, '--config'))}


def picture_path(given: Path | None, folder: Path, config: str | Path) -> Path:
    """Choose a file that is new, or an earlier picture of the same configuration.

    Args:
        given: The file that the user asked for, if any.
        folder: Where the picture goes otherwise.
        config: The configuration's file.
    """
    stamp = _stamp(config)

    def is_free(path: Path) -> bool:
        with suppress(OSError), Image.open(path) as image:
            return stamp.items() <= image.info.items()
        return not path.exists()

    if given is None:
        name = numbered_name('check', lambda name: is_free(folder / f'{name}.png'))
        return folder / f'{name}.png'
    if not is_free(given):
        refuse_existing(given)
    if given.suffix.lower() != '.png':
        raise InputError(f'--output {given} must end in .png.')
    return given


def draw_labels(data: SceneDataModule, picture: Path, config: str | Path) -> None:
    """Draw the labels over the imagery.

    Args:
        data: A data module that has been set up.
        picture: The PNG file to write.
        config: The configuration's file, which the picture records.
    """
    with atomic(picture) as partial:
        preview(data.training_imagery, data.split).savefig(
            partial, dpi=130, metadata=_stamp(config)
        )
    log.info(f'Labels over imagery: {picture}')


def check(config: str, overrides: Sequence[str], picture: Path | None) -> None:
    """Run ``fit`` up to its first step, so that it refuses what it would, and draw the labels.

    Args:
        config: The YAML file.
        overrides: Further arguments, as for ``torchgeo fit``.
        picture: The PNG file to write; default ``check.png`` in ``default_root_dir``.
    """
    cli = Configured(['--config', config, *overrides])
    picture = picture_path(picture, run_folder(cli.trainer), config)
    run_until_first_step(cli)
    data = cli.datamodule
    if isinstance(data, SceneDataModule):
        if data.test_images or data.test_labels:
            data.setup('test')
        if not data.vector_labels:
            counts = zip(data.legend.names, count_mask_objects(data.training_imagery), strict=True)
            log.info('Objects in the masks: ' + ', '.join(f'{n:,} {name}' for name, n in counts))
        draw_labels(data, picture, config)
    log.info('Ready to train.')


def export(
    config: str,
    overrides: Sequence[str],
    checkpoint: str,
    output_dir: Path | None,
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Write a round of review files from a checkpoint, with the configuration's export options.

    Args:
        config: The YAML file.
        overrides: Further arguments, as for ``torchgeo fit``.
        checkpoint: The checkpoint whose teacher searches.
        output_dir: The folder; default that of the configuration's ExportCorrections.
        workers: The number of local processes; likewise.
        scheduler: The address of a Dask scheduler; likewise.
    """
    path = existing(checkpoint, '--ckpt-path')
    cli = Configured(['--config', config, '--ckpt_path', str(path), *overrides])
    task: Any = cli.model
    if not hasattr(type(task), 'rule'):
        raise InputError(f'{path} is no checkpoint of AIO2Segmentation or CCTSegmentation.')
    if not cli.exporters and output_dir is None:
        raise InputError(f'Give --output-dir: {config} has no ExportCorrections that names one.')
    exporter = cli.exporters[0] if cli.exporters else ExportCorrections('')
    exporter.output_dir = (output_dir or exporter.output_dir).absolute()

    if workers is not None or scheduler:
        exporter.workers = Workers(1 if workers is None else workers, scheduler)
    cli.trainer.callbacks.append(journal := Journal())  # type: ignore[attr-defined]
    try:
        task.use_arguments(given_arguments(cli.trainer, task))
        task.connect(cli.datamodule)
        task.on_load_checkpoint(load_checkpoint(path))
        cli.datamodule.prepare_data()
        if task.data.is_raw:
            task.data.export_with(task.profile)
        else:  # A stock data module makes its datasets there.
            task.data.data.setup('fit')
        check_data(task.hparams, task.profile, task.data.profile('export'))
        exporter.check(task)
        exporter.export(cli.trainer, task, path)
    finally:
        journal.teardown()
