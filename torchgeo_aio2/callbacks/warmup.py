"""The files of warm-up checkpoints."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError


def nearest(epochs: Iterable[int], epoch: int) -> int:
    """Return the nearest of some epochs, and the earlier of two that are equally near.

    Args:
        epochs: Those to choose from.
        epoch: The one that is wanted.
    """
    return min(epochs, key=lambda other: (abs(other - epoch), other))


def find_nearest_checkpoint(directory: str | Path, epoch: int) -> Path:
    """Return the warm-up checkpoint that is nearest to an epoch.

    Args:
        directory: A run's ``act_checkpoint_dir``, with files such as ``warmup-epoch=005.ckpt``.
        epoch: A number of finished epochs.

    Raises:
        InputError: If the folder holds no such file.
    """
    names = ((re.search(r'epoch[=_-]?(\d+)', p.name), p) for p in Path(directory).glob('*.ckpt'))
    found = {int(match[1]): path for match, path in names if match}
    if not found:
        raise InputError(
            f'{directory} holds no warm-up checkpoint. Set act_checkpoint_dir to keep them.'
        )
    return found[nearest(found, epoch)]
