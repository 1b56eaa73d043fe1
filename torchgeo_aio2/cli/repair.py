"""``repair``: from imagery and a map to review files, by way of ``torchgeo fit``."""

import json
import logging
import os
import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.utilities import rank_zero_only
from torchgeo.main import main

from ..callbacks.auto import record_choices
from ..callbacks.trainers import config_saver
from ..data.auto import log_choices
from ..errors import InputError
from ..files import atomic
from ..sources.remote import is_local
from .configured import (
    Configured,
    draw_labels,
    foreign_arguments,
    picture_path,
    run_until_first_step,
)

log = logging.getLogger(__name__)

#: The settings of the data that name files.
PATHS = {'labels', 'val_labels', 'test_labels', 'weak_labels', 'area', 'complete_areas', 'reviews'}
PATHS |= {f'{part}images' for part in ('', 'val_', 'test_', 'predict_', 'unlabelled_')}


def repair(starter: Path, images: str, labels: str, folder: Path, overrides: Sequence[str]) -> None:
    """Write ``config.yaml`` and ``check.png``, train, and export.

    Args:
        starter: The configuration to start from.
        images: A file, folder or glob.
        labels: A vector file, or masks.
        folder: Where everything is written.
        overrides: Further arguments, as for ``torchgeo fit``.
    """
    path = folder.absolute() / 'config.yaml'
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]  # DDP runs the command again.
        config = yaml.safe_load(starter.read_text('utf-8'))
        config['trainer'] |= {'default_root_dir': str(path.parent), 'devices': 1}
        config['trainer']['callbacks'][0]['init_args']['output_dir'] = str(path.parent / 'review')
        config['data']['init_args'] |= {'images': images, 'labels': labels}
        _prepare(config, overrides, path)
    with foreign_arguments():
        main(['fit', '--config', str(path)])


def _prepare(config: dict[str, Any], overrides: Sequence[str], path: Path) -> None:
    """Refuse what ``fit`` would, and write the settings that it is to use."""
    arguments = ['--config', json.dumps(config)]
    with _quiet():  # The run itself says all of it again.
        cli: Any = Configured([*arguments, *overrides])
        cli.datamodule.prepare_data()
        if len(cli.datamodule.legend.names) > 2:
            cli = Configured([*arguments, '--model.task=multiclass', *overrides])
        run_until_first_step(cli)
    text = _resolved(cli)
    log_choices(cli.datamodule.chosen | {'precision': cli.trainer.precision})
    if path.exists() and path.read_text('utf-8') != text:
        raise InputError(
            f'{path} holds other settings, and is never replaced. Choose another --output-dir, '
            f'or edit it and run: torchgeo fit --config {shlex.quote(str(path))}'
        )
    with atomic(path) as partial:
        partial.write_text(text, 'utf-8')
    log.info(f'Settings: {path}')
    draw_labels(cli.datamodule, picture_path(None, path.parent, path), path)


def _resolved(cli: Any) -> str:
    """Return the settings that were given or chosen, with paths that hold from any folder."""
    saver: Any = config_saver(cli.trainer)
    config = saver.parser.parse_args(saver.parser.args, defaults=False)
    record_choices(config, cli.model)
    if precision := saver.config.trainer.precision:
        config.trainer.precision = precision
    data = config.data.init_args
    for name in PATHS & set(data.keys()):
        data[name] = _absolute(data[name])
    return saver.parser.dump(config, skip_none=False, skip_validation=True)


@contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action='ignore'):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return [_absolute(item) for item in value]
    return os.path.abspath(os.path.expanduser(value)) if value and is_local(value) else value
