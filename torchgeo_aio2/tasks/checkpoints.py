"""The checkpoint format, and saving that a kill or a full disk cannot spoil."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from ..errors import InputError
from ..files import existing, staging

FORMAT_VERSION = 1
#: The key under which a checkpoint holds what is ours.
KEY = 'torchgeo_aio2'
#: Stands for the imagery, labels and verdicts among the things that differ from a checkpoint's.
DATA = 'the data'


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
    """Read a checkpoint without running any code in it."""
    try:
        return torch.load(existing(path, argument), map_location='cpu', weights_only=True)
    except (RuntimeError, UnpicklingError, EOFError, OSError) as error:
        raise InputError(
            f'{argument}: {path} is damaged, or holds more than tensors and plain values. Name a '
            'checkpoint, or a state dict from torch.save.'
        ) from error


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
        with staging(Path(path).parent) as folder:  # Under a name that no *.ckpt search finds.
            with (folder / 'unfinished').open('wb') as file:
                torch.save(checkpoint, file)
            (folder / 'unfinished').replace(path)
