"""The task's arguments as a user gave them, which ``--ckpt_path`` replaces with a checkpoint's."""

from pathlib import Path
from pydoc import locate
from typing import Any

from lightning import LightningModule, Trainer

from ..callbacks.trainers import config_saver
from ..errors import InputError
from ..models.checkpoints import NETWORK, SIZES


def resumes(trainer: Trainer) -> bool:
    """Say whether a command line names a checkpoint; a Trainer tells only after ``setup``."""
    saver = config_saver(trainer)
    return saver is not None and Path(saver.config.get('ckpt_path') or '').is_file()


def given_arguments(trainer: Trainer, task: LightningModule) -> dict[str, Any]:
    """Return the arguments that a command line gave, but Lightning took from its checkpoint.

    Args:
        trainer: It holds the parser, if a command line started the run.
        task: The task as Lightning made it, from the checkpoint's class and arguments.
    """
    saver = config_saver(trainer)
    if saver is None or not resumes(trainer):
        return {}
    given = saver.parser.parse_args(saver.parser.args, defaults=False).model.as_dict()
    if not isinstance(task, locate(given['class_path'])):  # type: ignore[arg-type]
        raise InputError(
            f'The checkpoint is of {type(task).__name__}, not {given["class_path"]}. Name its '
            'task, or start a new run from it with `weights`.'
        )
    used = saver.config.model.init_args
    arguments = {
        name: value
        for name, value in given.get('init_args', {}).items()
        if value != used.get(name) and (value is not None or name not in SIZES + NETWORK)
    }
    for name, value in arguments.items():  # So that the run's config.yaml tells the truth.
        used[name] = value
    return arguments
