"""The checkpoint format, and saving that a kill or a full disk cannot spoil."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from ..errors import InputError
from ..files import existing, staging

FORMAT_VERSION = 1
#: The key under which a checkpoint holds what is ours.
KEY = 'torchgeo_aio2'


def own_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return our part of a checkpoint."""
    if KEY not in checkpoint:
        raise InputError(
            'The checkpoint was not written by a torchgeo_aio2 task. To start from its encoder, '
            'give it as `weights`.'
        )
    if (found := checkpoint[KEY]['format_version']) > FORMAT_VERSION:
        raise InputError(
            f'The checkpoint has format version {found}, and this torchgeo-aio2 reads up to '
            f'{FORMAT_VERSION}. Upgrade it.'
        )
    return checkpoint[KEY]


def load_checkpoint(path: str | Path) -> dict[str, Any]:
    """Read a checkpoint without running any code in it."""
    return torch.load(existing(path, 'checkpoint'), map_location='cpu', weights_only=True)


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
