"""Running a network over imagery of any size: overlapping tiles, blended block by block."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from tqdm import tqdm

from ..data.process import world_and_rank
from ..errors import InputError
from ..models.predictor import Predictor
from ..sources import Box, LabelledImagery

BLOCK = 1024
#: Tiles that a later block needs again are kept up to this many bytes.
KEPT_BYTES = 256 << 20


class PredictedBlock(NamedTuple):
    """A square of a mosaic, with the predictions on it and on a margin around it.

    Attributes:
        mosaic_index: The mosaic's position in the imagery.
        core: The square, in the mosaic's pixels.
        box: The square with its margin.
        scores: Each class's probability on *box*, and then an outline's if that was asked for;
            ``(C, H, W)``, and 0 where there is no imagery.
        valid: Where in *box* there is imagery, bool ``(H, W)``.
        image: The imagery on *box*, ``(bands, H, W)``.
    """

    mosaic_index: int
    core: Box
    box: Box
    scores: Tensor
    valid: np.ndarray
    image: np.ndarray


@dataclass(frozen=True)
class SlidingWindow:
    """Sliding-window inference, with overlapping tiles blended by linear ramps.

    Attributes:
        predictor: The network.
        shape: A tile's height and width in pixels.
        batch_size: Tiles in a batch.
        overlap: The share of a tile that it has in common with the next.
        outlines: Whether the probability of an outline is wanted too.
    """

    predictor: Predictor
    shape: tuple[int, int]
    batch_size: int = 16
    overlap: float = 0.25
    outlines: bool = False

    @property
    def num_classes(self) -> int:
        """The number of classes, the background included."""
        return len(self.predictor.classes)

    def blocks(
        self, imagery: LabelledImagery, margin: int = 0, title: str = 'Predicting'
    ) -> Iterator[PredictedBlock]:
        """Yield the predictions block by block, in the order of the mosaics.

        Ranks share the work, so all must iterate; only the first gets results.

        Args:
            imagery: Its labels are not read.
            margin: Pixels around each block that are predicted with it.
            title: The progress bar's label.
        """
        world, rank = world_and_rank()
        cells = [(i, cell) for i, m in enumerate(imagery.mosaics) for cell in m.cells(BLOCK)]
        kept: dict[tuple[int, Box], np.ndarray] = {}
        with tqdm(desc=title, total=len(cells), unit='block', disable=rank > 0) as bar:
            for turn in batched(cells, world):
                own = self.block(imagery, *turn[rank], margin, kept) if rank < len(turn) else None
                results = [own] * world
                if world > 1:
                    distributed.gather_object(own, results if rank == 0 else None)
                if rank == 0:
                    yield from filter(None, results)
                bar.update(len(turn))

    def block(
        self,
        imagery: LabelledImagery,
        index: int,
        core: Box,
        margin: int = 0,
        kept: dict | None = None,
    ) -> PredictedBlock:
        """Predict one window, in this process alone.

        Args:
            imagery: Its labels are not read.
            index: The mosaic's position in it.
            core: The window.
            margin: Pixels around it that are predicted with it.
            kept: Tiles that have been predicted; those that a later block needs are put in.
        """
        kept = {} if kept is None else kept
        mosaic, box = imagery.mosaics[index], core.grown(margin)
        ys = self._starts(box.y0, box.y1, mosaic.box.y1, self.shape[0])
        xs = self._starts(box.x0, box.x1, mosaic.box.x1, self.shape[1])
        tiles = [Box.at(x, y, self.shape) for y in ys for x in xs]
        corner = min(xs[0], box.x0), min(ys[0], box.y0)
        whole = Box(*corner, max(tiles[-1].x1, box.x1), max(tiles[-1].y1, box.y1))
        image, valid = imagery.read_image(index, whole)
        tiles = [tile for tile in tiles if valid[(tile & box).within(whole)].any()]
        predict = self.predictor.with_outline if self.outlines else self.predictor
        channels = self.num_classes + self.outlines
        for batch in batched([t for t in tiles if (index, t) not in kept], self.batch_size):
            images = np.stack([image[t.within(whole)] for t in batch]).astype(np.float32)
            valids = np.stack([valid[t.within(whole)] for t in batch])
            scores = predict(torch.from_numpy(images), torch.from_numpy(valids)).cpu()
            if not scores.sum().isfinite():
                raise InputError(
                    'The network has diverged: it predicts NaN. Use an earlier checkpoint.'
                )
            # As NumPy copies: torch's aligned blocks, held this long, fragment the heap.
            kept |= {(index, t): np.array(s) for t, s in zip(batch, scores.numpy(), strict=True)}

        scores, total = torch.zeros(channels, *box.shape), torch.zeros(box.shape)
        ramps = [torch.arange(1.0, side + 1) for side in self.shape]
        rows, columns = (r.minimum(r.flip(0)).clamp(max=1 + self.overlap * len(r)) for r in ramps)
        weights = torch.outer(rows, columns)
        for tile in tiles:
            here, there = (tile & box).within(box), (tile & box).within(tile)
            total[here] += weights[there]
            # A running mean, unlike a sum and a division, leaves equal values exactly equal.
            own = torch.from_numpy(kept[index, tile][there])
            scores[here].lerp_(own, weights[there] / total[here])
            if tile.x1 <= core.x1 - margin and tile.y1 <= core.y1 - margin:
                del kept[index, tile]
        capacity = KEPT_BYTES // (4 * channels * weights.numel())
        past = {key for key in kept if key[0] != index or key[1].y1 <= box.y0}
        for key in [*past, *[key for key in kept if key not in past][capacity:]]:
            del kept[key]
        image, valid = image[box.within(whole)], valid[box.within(whole)].copy()
        return PredictedBlock(index, core, box, scores.mul_(torch.from_numpy(valid)), valid, image)

    def _starts(self, low: int, high: int, size: int, side: int) -> list[int]:
        """List where the tiles that reach into a span start; the last ends with the mosaic."""
        stride, last = max(1, side - int(self.overlap * side)), max(0, size - side)
        return [start for start in (*range(0, last, stride), last) if low - side < start < high]
