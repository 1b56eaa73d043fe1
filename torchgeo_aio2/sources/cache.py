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

    def __init__(self, capacity: float = math.inf, side: int = CELL, shared: bool = False) -> None:
        """Start empty.

        Args:
            capacity: The most bytes that are kept.
            side: A cell's side in pixels.
            shared: Whether spawned workers get a copy, rather than read for themselves.
        """
        self.room, self.side, self.shared = capacity, side, shared
        self.cells: dict[tuple[Hashable, Box], tuple] = {}

    def __getstate__(self) -> dict[str, Any]:
        empty = {'cells': {}, 'room': self.room + sum(map(_bytes, self.cells.values()))}
        return vars(self) if self.shared else vars(self) | empty

    def read(self, name: Hashable, read: Callable[[Box], tuple], box: Box, whole: Box) -> Any:
        """Return new arrays with a window's contents.

        Args:
            name: Tells this reader from others.
            read: Returns some arrays whose last two axes cover a cell.
            box: The window.
            whole: Cells outside it are not kept.
        """
        out: list[np.ndarray] = []
        for cell in box.cells(self.side):
            part = cell & box
            known = self.cells.pop((name, cell), None)
            arrays = known or read(cell)
            if (cell & whole).area:
                self.cells[name, cell] = arrays
                self.room -= 0 if known else _bytes(arrays)
            while self.room < 0:
                self.room += _bytes(self.cells.pop(next(iter(self.cells))))
            out = out or [np.empty((*a.shape[:-2], *box.shape), a.dtype) for a in arrays]
            for target, array in zip(out, arrays, strict=True):
                target[part.within(box)] = array[part.within(cell)]
        return tuple(out)


def _bytes(arrays: tuple) -> int:
    return sum(array.nbytes for array in arrays)
