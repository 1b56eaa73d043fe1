"""Keeping what has been read in memory, in square cells."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .boxes import Box

#: A cell's side in pixels.
CELL = 256


class CellCache:
    """The results of window readers. Once it is full, the cell that was used longest ago goes."""

    def __init__(self, capacity: float = math.inf, shared: bool = False) -> None:
        """Start empty.

        Args:
            capacity: The most cells that are kept.
            shared: Whether spawned workers get a copy, rather than read for themselves.
        """
        self.capacity, self.shared = capacity, shared
        self.cells: dict[tuple[Hashable, Box], tuple] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self.shared else vars(self) | {'cells': {}}

    def read(self, name: Hashable, read: Callable[[Box], tuple], box: Box, whole: Box) -> Any:
        """Return new arrays with a window's contents.

        Args:
            name: Tells this reader from others.
            read: Returns some arrays whose last two axes cover a cell.
            box: The window.
            whole: Cells outside it are not kept.
        """
        out: list[np.ndarray] = []
        for cell in box.cells(CELL):
            part = cell & box
            arrays = self.cells.pop((name, cell), None) or read(cell)
            if (cell & whole).area:
                self.cells[name, cell] = arrays
            if len(self.cells) > self.capacity:
                del self.cells[next(iter(self.cells))]
            out = out or [np.empty((*a.shape[:-2], *box.shape), a.dtype) for a in arrays]
            for target, array in zip(out, arrays, strict=True):
                target[part.within(box)] = array[part.within(cell)]
        return tuple(out)
