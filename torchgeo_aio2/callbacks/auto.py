"""Settings that a run chooses for itself, and the callback that records them."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision

from ..data.auto import log_choices
from ..errors import redacted
from ..files import atomic
from ..models.networks import OWN_NETWORKS
from ..models.speed import has_bfloat16
from .trainers import config_saver


def choose_precision(trainer: Trainer) -> None:
    """Use bfloat16 where the hardware has it, unless the command line has named a precision."""
    saver, device = config_saver(trainer), trainer.strategy.root_device.type
    if saver is None or saver.config.trainer.precision or saver.config.trainer.plugins:
        return
    if has_bfloat16(device):
        trainer.strategy.precision_plugin = MixedPrecision('bf16-mixed', device)
    saver.config.trainer.precision = trainer.precision
    if trainer.is_global_zero:
        log_choices({'precision': trainer.precision})


def record_choices(config: Any, task: Any) -> None:
    """Put what a task and its data have chosen in the place of ``auto``.

    Args:
        config: The parsed configuration of ``fit``; it is changed in place.
        task: A task that has been set up.
    """
    if task.hparams.get('model') in OWN_NETWORKS:
        for name in ('model', 'freeze_backbone', 'lr'):
            config.model.init_args[name] = task.hparams[name]
    if config.model.get('init_args', {}).get('instances') == 'auto':
        config.model.init_args['instances'] = task.instance_classes or False
    for domain, part in task.parts.items():
        data = config.data.init_args.domains[domain] if domain else config.data
        for name, value in part.data.chosen.items():
            if name in data.get('init_args', ()):
                data.init_args[name] = value


class RecordChoices(Callback):
    """Writes the logs' ``config.yaml`` again: without credentials, and with what was chosen."""

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        if (path := _saved_config(trainer)) and redacted(text := path.read_text('utf-8')) != text:
            _rewrite(path, text)

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        if saver := config_saver(trainer):
            record_choices(saver.config, task)
            if path := _saved_config(trainer):
                _rewrite(
                    path, saver.parser.dump(saver.config, skip_none=False, skip_validation=True)
                )


def _saved_config(trainer: Trainer) -> Path | None:
    """Return the file that Lightning has written, on the first rank; every rank must ask."""
    saver = config_saver(trainer)
    if not (saver and saver.save_to_log_dir and (folder := trainer.log_dir)):
        return None
    path = Path(folder, saver.config_filename)
    return path if trainer.is_global_zero and path.exists() else None


def _rewrite(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(redacted(text), 'utf-8')
