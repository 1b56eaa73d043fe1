"""Pixel windows."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rasterio.windows import Window


class Box(NamedTuple):
    """A pixel window: columns from x0 and rows from y0, up to but not including x1 and y1.

    Attributes:
        x0: The first column.
        y0: The first row.
        x1: One past the last column.
        y1: One past the last row.
    """

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def at(cls, x: int, y: int, shape: tuple[int, int]) -> 'Box':
        """Make a box from its top left corner and its size.

        Args:
            x: The first column.
            y: The first row.
            shape: Height and width in pixels.
        """
        return cls(x, y, x + shape[1], y + shape[0])

    @classmethod
    def around(cls, bounds: Sequence[float]) -> 'Box':
        """Make the smallest box that holds ``(x0, y0, x1, y1)``, up to rounding errors."""
        low = (math.floor(v + 1e-4) for v in bounds[:2])
        high = (math.ceil(v - 1e-4) for v in bounds[2:])
        return cls(*low, *high)

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return max(0, self.y1 - self.y0), max(0, self.x1 - self.x0)

    @property
    def area(self) -> int:
        """The number of pixels."""
        height, width = self.shape
        return height * width

    def __and__(self, other: 'Box') -> 'Box':
        x0, y0, x1, y1 = other
        return Box(max(self.x0, x0), max(self.y0, y0), min(self.x1, x1), min(self.y1, y1))

    def grown(self, margin: int) -> 'Box':
        """Add a margin on every side."""
        return Box(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def inside(self, outer: 'Box') -> 'Box':
        """Shift the box to lie inside *outer*, or to its top left corner if it does not fit."""
        height, width = self.shape
        x, y = min(self.x0, outer.x1 - width), min(self.y0, outer.y1 - height)
        return Box.at(max(x, outer.x0), max(y, outer.y0), self.shape)

    def within(self, outer: 'Box') -> tuple:
        """Return the slices that select this box in an array whose last two axes cover *outer*."""
        rows = slice(self.y0 - outer.y0, self.y1 - outer.y0)
        return ..., rows, slice(self.x0 - outer.x0, self.x1 - outer.x0)

    def window(self, outer: 'Box') -> Window:
        """Return this box as a rasterio window of a file that covers *outer*."""
        return Window(self.x0 - outer.x0, self.y0 - outer.y0, *self.shape[::-1])

    def cells(self, size: int) -> Iterator['Box']:
        """Yield the *size* px squares, aligned to (0, 0), that intersect this box, row by row."""
        for y in range(self.y0 // size * size, self.y1, size):
            for x in range(self.x0 // size * size, self.x1, size):
                yield Box(x, y, x + size, y + size)

    def tiles(self, shape: tuple[int, int]) -> Iterator['Box']:
        """Cover this box with tiles of (height, width) *shape*; the last ones may overhang."""
        for y in range(self.y0, self.y1, shape[0]):
            for x in range(self.x0, self.x1, shape[1]):
                yield Box.at(x, y, shape)
