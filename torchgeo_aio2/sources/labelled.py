"""Imagery together with all that is known about its labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .boxes import Box
from .legend import IGNORE, UNMAPPED
from .masks import MaskLabels
from .mosaics import Mosaic
from .polygons import PolygonIndex
from .vectors.labels import VectorLabels

#: Stands for a rejected addition among the classes of accepted ones.
REJECTED = UNMAPPED
#: Imagery, and labels, stay in memory once read if all of them fit in this many bytes.
CACHE_BYTES = 400 << 20

Pair = tuple[np.ndarray, np.ndarray]


class Pixels(NamedTuple):
    """A window of ground.

    Attributes:
        image: ``(C, H, W)``, as in the files; 0 where invalid.
        valid: Where there is imagery.
        mask: uint8 classes, or ``IGNORE`` or ``UNMAPPED``.
        fixed: Where nothing may be added.
    """

    image: np.ndarray
    valid: np.ndarray
    mask: np.ndarray
    fixed: np.ndarray


@dataclass
class LabelledImagery:
    """Grids, their labels, and the areas and verdicts that qualify those.

    Attributes:
        mosaics: The imagery.
        labels: Its labels, if any.
        area: Inside it, ground with no polygon is background.
        complete: Where the labels are known to be complete.
        verdicts: Accepted additions with their class, and rejected ones.
        clip_to_area: Whether even labelled ground is unmapped outside *area*.
        single_pass: Whether each pixel is read once, so that keeping it gains nothing.
    """

    mosaics: Sequence[Mosaic]
    labels: VectorLabels | MaskLabels | None = None
    area: PolygonIndex | None = None
    complete: PolygonIndex | None = None
    verdicts: PolygonIndex | None = None
    clip_to_area: bool = False
    single_pass: bool = False
    _caches: dict[tuple[str, int], '_Cells'] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.pixels = sum(box.area for mosaic in self.mosaics for box in mosaic.boxes)
        depth = max(mosaic.count * mosaic.dtype.itemsize for mosaic in self.mosaics)
        # Counted in whole squares, as they are kept: small images take more than their pixels.
        kept = sum(len(mosaic.cells(_Cells.SIZE)) for mosaic in self.mosaics) * _Cells.SIZE**2
        self.keeps_images = not self.single_pass and kept * (depth + 1) <= CACHE_BYTES
        self.keeps_labels = not self.single_pass and kept * 2 <= CACHE_BYTES

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {'_caches': {}}  # Spawned workers read for themselves.

    def for_export(self) -> 'LabelledImagery':
        """Return this ground for one pass that sees every label, inside *area* or not."""
        return replace(self, clip_to_area=False, single_pass=True)

    def read(self, number: int, box: Box) -> Pixels:
        """Read a window of a grid."""
        return Pixels(*self.read_image(number, box), *self.read_labels(number, box))

    def read_image(self, number: int, box: Box) -> Pair:
        """Return a window's ``image`` and ``valid``."""
        read = self.mosaics[number].read
        return self._cells('image', number, read)(box) if self.keeps_images else read(box)

    def read_labels(self, number: int, box: Box) -> Pair:
        """Return a window's ``mask`` and ``fixed``."""
        read = partial(self._compose, self.mosaics[number])
        return self._cells('labels', number, read)(box) if self.keeps_labels else read(box)

    def _cells(self, kind: str, number: int, read: Callable[[Box], Pair]) -> '_Cells':
        return self._caches.setdefault((kind, number), _Cells(read, self.mosaics[number].box))

    def _compose(self, mosaic: Mosaic, box: Box) -> Pair:
        labels = self.labels
        mask = labels.read(mosaic, box) if labels else np.full(box.shape, UNMAPPED, np.uint8)
        fixed = np.zeros(box.shape, bool)
        if self.complete is not None:
            fixed = self.complete.rasterize(mosaic, box).view(bool)
        if self.area is not None:
            inside = self.area.rasterize(mosaic, box).view(bool) | fixed
            if isinstance(labels, VectorLabels) and labels.background:
                mask *= ~inside | (mask != UNMAPPED)
            if self.clip_to_area:
                mask[~inside] = UNMAPPED
        if self.verdicts is not None:
            verdict = self.verdicts.rasterize(mosaic, box, IGNORE)
            np.copyto(mask, verdict, where=verdict < REJECTED)
            fixed |= verdict == REJECTED
            if self.rejects_to_background:
                mask[(verdict == REJECTED) & (mask == UNMAPPED)] = 0
        return mask, fixed

    @property
    def rejects_to_background(self) -> bool:
        """Whether class 0 is open ground, which a rejected addition then is."""
        if self.labels is None:
            return False
        return len(self.labels.legend.names) == 2 or getattr(self.labels, 'background', False)


class _Cells:
    """Keeps what a reader returns, in squares."""

    SIZE = 256

    def __init__(self, read: Callable[[Box], Pair], whole: Box) -> None:
        self.read, self.whole = read, whole
        self.cells: dict[Box, Pair] = {}

    def __call__(self, box: Box) -> Pair:
        out: list[np.ndarray] = []
        for cell in box.cells(self.SIZE):
            part = cell & box
            arrays = self.cells.get(cell) or self.read(cell)
            if (cell & self.whole).area:
                self.cells[cell] = arrays
            out = out or [np.empty((*a.shape[:-2], *box.shape), a.dtype) for a in arrays]
            for target, array in zip(out, arrays, strict=True):
                target[part.within(box)] = array[part.within(cell)]
        return out[0], out[1]
