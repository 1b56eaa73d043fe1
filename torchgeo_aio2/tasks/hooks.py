"""The Lightning hooks that a task for one domain and a task for several have in common.

Each takes the task, whose ``parts`` are its segmentation tasks by the name of their domain.
"""

from collections.abc import Iterator
from typing import Any

from lightning import Callback
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from ..callbacks.auto import RecordChoices
from ..callbacks.journal import Journal
from ..callbacks.predict import WritePredictions
from ..callbacks.quiet import QuietWarnings
from ..callbacks.resume import ExactResume
from ..callbacks.time_left import TimeLeft
from ..callbacks.trainers import config_saver, find_callback, progress
from ..errors import InputError
from ..models.checkpoints import FORMAT_VERSION, KEY, own_state, plain, task_arguments
from .arguments import given_arguments


def require_network(task: Any, *args: Any) -> None:
    """Have a network built from the arguments alone, if nothing has built it yet."""
    for part in task.parts.values():
        part.model  # noqa: B018


def parameters(task: Any, recurse: bool = True) -> Iterator[nn.Parameter]:
    """Give a command line's ``--optimizer``, which is made before the network, a placeholder.

    Args:
        task: Either kind of task.
        recurse: As in ``nn.Module.parameters``.
    """
    if '_instantiator' not in task.hparams:
        require_network(task)
    return iter(list(nn.Module.parameters(task, recurse)) or [nn.Parameter()])


def configure_optimizers(task: Any) -> OptimizerLRScheduler:
    """Use AdamW. With *patience* its rate is cut on a plateau, whether or not it anneals."""
    first = next(iter(task.parts.values()))
    trained = [parameter for parameter in task.parameters() if parameter.requires_grad]
    # Lightning cannot clip the scaled gradients of a fused optimizer.
    fused = first.stage is None or not task.trainer.gradient_clip_val
    optimizer = AdamW(trained, first.hparams['lr'], fused=fused)
    schedule: Any
    if (patience := first.hparams['patience']) is not None:
        plateau = ReduceLROnPlateau(optimizer, task.mode, patience=patience)
        schedule = {'scheduler': plateau, 'monitor': first.log_prefix + task.monitor}
    elif first.anneals:
        falling = LambdaLR(optimizer, lambda n: (1 - (n and progress(task.trainer, n, 0))) ** 0.9)
        schedule = {'scheduler': falling, 'interval': 'step'}
    else:
        return optimizer
    return {'optimizer': optimizer, 'lr_scheduler': schedule}


def configure_callbacks(task: Any) -> list[Callback]:
    """Join a Trainer's call, before the data is set up, and return the callbacks that it lacks."""
    trainer, task.changes = task.trainer, []
    saver = config_saver(trainer)
    if saver and saver.config.get('lr_scheduler') and not saver.config.get('optimizer'):
        raise InputError('Lightning ignores --lr_scheduler without --optimizer. Give both.')
    if arguments := given_arguments(trainer, task):
        task.use_arguments(arguments)
    task.connect(trainer.datamodule)
    own: dict = {'fit': [TimeLeft, Journal], 'predict': [WritePredictions]}
    kinds = [ExactResume, QuietWarnings, RecordChoices, *own.get(trainer.state.fn, [])]
    return [kind() for kind in kinds if find_callback(trainer, kind) is None]


def save_checkpoint(task: Any, checkpoint: dict[str, Any]) -> None:
    """Add what each part has taken from its data.

    Args:
        task: Either kind of task.
        checkpoint: It is changed in place.
    """
    facts = {name: part.data_facts() for name, part in task.parts.items()}
    checkpoint.setdefault(KEY, {}).update(format_version=FORMAT_VERSION, data=facts)
    checkpoint['hyper_parameters'] = plain(checkpoint['hyper_parameters'], keep=['pos_weight'])
    checkpoint['hyper_parameters'].pop('compile_network', None)  # That is for each run to choose.


def load_checkpoint(task: Any, checkpoint: dict[str, Any]) -> None:
    """Build and check each part for a checkpoint, and note in ``changes`` what differs from it.

    Args:
        task: Either kind of task.
        checkpoint: Its weights are loaded afterwards, by the caller.
    """
    facts, task.changes = own_state(checkpoint)['data'], []
    if facts.keys() != task.parts.keys():
        raise InputError(f'The checkpoint has the domains {list(facts)}, not {list(task.parts)}.')
    for name, part in task.parts.items():
        if part.stage == 'fit' and 'optimizer_states' not in checkpoint:
            raise InputError('The checkpoint holds only weights. Start from it with `weights`.')
        task.changes += part.restore(facts[name], task_arguments(checkpoint, name))
