"""This process's distributed rank and global seed."""

import os

from torch import distributed


def world_and_rank() -> tuple[int, int]:
    """Return the number of ranks, and which of them this process is."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size(), distributed.get_rank()
    return 1, 0


def global_seed() -> int:
    """Return the seed that ``seed_everything`` was given, or 0."""
    return int(os.environ.get('PL_GLOBAL_SEED', 0))
