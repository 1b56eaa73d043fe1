"""The checkpoint format, and saving that a kill or a full disk cannot spoil."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from ..data.profile import DataProfile
from ..errors import InputError
from ..files import existing, staging
from .networks import OWN_NETWORKS

FORMAT_VERSION = 2
#: The key under which a checkpoint holds what is ours.
KEY = 'torchgeo_aio2'
#: Stands for the imagery, labels and verdicts among the things that differ from a checkpoint's.
DATA = 'the data'
#: The arguments that are taken from the data or the checkpoint if they are None.
SIZES = ('in_channels', 'num_classes')
#: Those that are taken from the checkpoint, or else chosen, if they are None.
NETWORK = ('model', 'backbone', 'freeze_backbone', 'lr')
#: What they were in format 1, which keeps only those that a domain was given.
VERSION_1_NETWORK = {'model': 'unet', 'backbone': 'resnet50', 'freeze_backbone': False, 'lr': 0.001}


def own_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return our part of a checkpoint."""
    if KEY not in checkpoint:
        raise InputError(
            'The checkpoint was not written by a torchgeo_aio2 task. To start from it, give '
            'it as `weights`.'
        )
    if (found := checkpoint[KEY]['format_version']) > FORMAT_VERSION:
        raise InputError(
            f'The checkpoint has format version {found}, and this torchgeo-aio2 reads up to '
            f'{FORMAT_VERSION}. Upgrade it.'
        )
    return checkpoint[KEY]


def load_checkpoint(path: str | Path, argument: str = 'checkpoint') -> dict[str, Any]:
    """Read a checkpoint without running any code in it.

    Args:
        path: The file. Its tensors are put on the CPU.
        argument: The setting that named it, for messages.
    """
    try:
        return torch.load(existing(path, argument), map_location='cpu', weights_only=True)
    except (RuntimeError, UnpicklingError, EOFError, OSError) as error:
        raise InputError(
            f'{argument}: {path} is damaged, or holds more than tensors and plain values. Name a '
            'checkpoint, or a state dict from torch.save.'
        ) from error


def task_arguments(checkpoint: dict[str, Any], domain: str = '') -> dict[str, Any]:
    """Return the arguments of a checkpoint's task, or of one of its domains.

    Args:
        checkpoint: A loaded checkpoint of one of our tasks.
        domain: The domain's name; empty for a task that has none.
    """
    own, arguments = own_state(checkpoint), checkpoint['hyper_parameters']
    if domain:
        arguments = (arguments['shared'] or {}) | (arguments['domains'][domain] or {})
    facts = own['data'][domain]
    built = {name: facts[name] for name in SIZES + NETWORK if name in facts}
    return VERSION_1_NETWORK | arguments | own.get('settings', {}) | built


def plain(arguments: Mapping[str, Any], keep: Sequence[str] = ()) -> dict[str, Any]:
    """Turn arrays and tuples into lists, which compare simply and load under ``weights_only``.

    Args:
        arguments: A task's arguments.
        keep: The names of arrays to leave as they are.
    """
    lists = {name: list(value) for name, value in arguments.items() if isinstance(value, tuple)}
    arrays = {n: v.tolist() for n, v in arguments.items() if hasattr(v, 'tolist') and n not in keep}
    return {**arguments, **lists, **arrays}


def class_table(arguments: Mapping[str, Any], profile: DataProfile) -> list[dict[str, Any]]:
    """List each class's ``id``, ``name`` and label ``value``; the argument ``labels`` renames.

    Args:
        arguments: A task's arguments.
        profile: The data that it was built for; with no classes there, they are numbered.
    """
    count = arguments['num_classes']
    names = [f'class {n}' for n in range(count)] if count else ['background', 'object']
    table = profile.classes or [{'id': n, 'name': name, 'value': n} for n, name in enumerate(names)]
    given = arguments.get('labels') or []
    names = [row['name'] for row in table[: len(table) - len(given)]] + given
    return [row | {'name': name} for row, name in zip(table, names, strict=True)]


def head_names(network: nn.Module) -> list[str]:
    """Name the tensors of a network's last convolution, which has a row for each output channel."""
    last = [name for name, part in network.named_modules() if isinstance(part, nn.Conv2d)][-1:]
    return [f'{name}.{n}' for name in last for n in network.get_submodule(name).state_dict()]


def save_for_torchgeo(
    path: str | Path,
    network: nn.Module,
    channels: Mapping[str, int],
    arguments: Mapping[str, Any],
    mean: Tensor,
    std: Tensor,
) -> None:
    """Save a network as a checkpoint of SemanticSegmentation, with its band statistics.

    Args:
        path: The file to write.
        network: One of TorchGeo's architectures.
        channels: The number of channels of each of its outputs; only the first is saved.
        arguments: The arguments that built it.
        mean: Each band's mean, ``(C,)``.
        std: Each band's deviation.
    """
    if arguments['model'] in OWN_NETWORKS:
        raise InputError(
            f'TorchGeo has no {arguments["model"]} network. Load the checkpoint with Predictor, or '
            "train one of TorchGeo's by naming `model`."
        )
    names = ('model', 'backbone', 'task', 'num_filters', *SIZES)
    state, classes = network.state_dict(prefix='model.'), next(iter(channels.values()))
    checkpoint = {
        'state_dict': state
        | {f'model.{n}': state[f'model.{n}'][:classes] for n in head_names(network)},
        'hyper_parameters': {name: arguments[name] for name in names},
        'pytorch-lightning_version': lightning.__version__,
        'band_mean': mean,
        'band_std': std,
    }
    AtomicCheckpointIO().save_checkpoint(move_data_to_device(checkpoint, 'cpu'), path)


@contextmanager
def atomic_checkpoint(path: Path) -> Iterator[Path]:
    """Yield a temporary path that no ``*.ckpt`` search finds, and rename it on success."""
    with staging(path.parent) as folder:
        yield folder / 'unfinished'
        (folder / 'unfinished').replace(path)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Stages a checkpoint beside its place.

    Lightning stages it in the system's temporary folder, and the copy from another disk can
    be cut short.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        if '://' in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        with atomic_checkpoint(Path(path)) as partial, partial.open('wb') as file:
            torch.save(checkpoint, file)
