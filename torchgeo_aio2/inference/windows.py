"""Running a network on one block of imagery, in overlapping windows that are blended."""

import math
from dataclasses import dataclass
from hashlib import sha256
from itertools import batched
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..models.predictor import Predictor
from ..models.speed import has_bfloat16, window_step
from ..sources import Box, LabelledImagery, Mosaic

BLOCK = 1024
#: The longest side of a large window: on a CPU, larger ones fall out of its cache.
CPU_SIDE, GPU_SIDE = 608, 1280
#: The least overlap of large windows within a block.
BLENDED = 32
#: One thread uses the network while others read and trace; not every dataset can be read by two.
_NETWORK, READING = Lock(), Lock()


class PredictedBlock(NamedTuple):
    """A square of a mosaic, with the predictions on it and on a margin around it.

    Attributes:
        core: The square, in the mosaic's pixels.
        box: The square with its margin.
        scores: Each class's probability on *box*, and then an outline's if that was asked for;
            ``(C, H, W)``, and 0 where there is no imagery.
        valid: Where in *box* there is imagery, bool ``(H, W)``.
        image: The imagery on *box*, ``(bands, H, W)``.
    """

    core: Box
    box: Box
    scores: Tensor
    valid: np.ndarray
    image: np.ndarray


class BlockPixels(NamedTuple):
    """All the imagery that the predictions on a block depend on.

    Attributes:
        tiles: The windows that have any.
        whole: A box around all windows and the block's margin.
        image: Its pixels, ``(bands, H, W)``.
        valid: Where there is imagery in it.
    """

    tiles: list[Box]
    whole: Box
    image: np.ndarray
    valid: np.ndarray


@dataclass(frozen=True)
class SlidingWindow:
    """Sliding-window inference, with overlapping windows blended by linear ramps.

    Attributes:
        predictor: The network.
        shape: A window's height and width in pixels, unless there is a *context*.
        batch_size: Such windows in a batch.
        overlap: The share of such a window that it has in common with the next.
        outlines: Whether the probability of an outline is wanted too.
        context: If given, a block is covered by a few large windows, which reach this many pixels
            beyond it.
        mixed_precision: Whether to use bfloat16 on any device that has it.
    """

    predictor: Predictor
    shape: tuple[int, int]
    batch_size: int = 16
    overlap: float = 0.25
    outlines: bool = False
    context: int | None = None
    mixed_precision: bool = False

    @property
    def num_classes(self) -> int:
        """The number of classes, the background included."""
        return len(self.predictor.classes)

    def on(self, device: torch.device | str) -> 'SlidingWindow':
        """Move the network to a device, and use the precision that suits it."""
        self.predictor.to(device)
        if self.mixed_precision:
            has_it = has_bfloat16(self.predictor.device.type)
            self.predictor.autocast = torch.bfloat16 if has_it else None
        return self

    def digest(self) -> bytes:
        """Return a digest of all in the network and the settings that bears on a prediction."""
        predictor = self.predictor
        windows = self.shape, self.overlap, self.outlines, self.context
        settings = windows, predictor.autocast, predictor.classes, predictor.profile
        digest = sha256(repr(settings).encode())
        for tensor in predictor.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.digest()

    def cells(self, mosaic: Mosaic) -> list[Box]:
        """List a mosaic's blocks, row by row. Small windows that cross an edge are run twice."""
        return mosaic.cells(BLOCK if self.context else 2 * BLOCK)

    def reach(self, margin: int) -> int:
        """Return how far beyond a block imagery is read, if *margin* pixels are predicted too."""
        if self.context:
            return self._context(margin) + window_step(self.predictor.network)
        return margin + max(self.shape)

    def _context(self, margin: int) -> int:
        return max(self.context or 0, margin + 8)

    def read(self, imagery: LabelledImagery, index: int, core: Box, margin: int = 0) -> BlockPixels:
        """Read what :meth:`block` needs.

        Args:
            imagery: Its labels are not read.
            index: The mosaic's position in it.
            core: The block.
            margin: Pixels around it that are predicted with it.
        """
        mosaic, box = imagery.mosaics[index], core.grown(margin)
        tiles = (
            self._large(core, margin, mosaic.box) if self.context else self._small(box, mosaic.box)
        )
        corner = min(tiles[0].x0, box.x0), min(tiles[0].y0, box.y0)
        whole = Box(*corner, max(tiles[-1].x1, box.x1), max(tiles[-1].y1, box.y1))
        with READING:
            image, valid = imagery.read_image(index, whole)
        tiles = [tile for tile in tiles if valid[(tile & box).within(whole)].any()]
        return BlockPixels(tiles, whole, image, valid)

    def block(
        self,
        imagery: LabelledImagery,
        index: int,
        core: Box,
        margin: int = 0,
        pixels: BlockPixels | None = None,
    ) -> PredictedBlock:
        """Predict one block.

        Args:
            imagery: Its labels are not read.
            index: The mosaic's position in it.
            core: The block.
            margin: Pixels around it that are predicted with it.
            pixels: What :meth:`read` has returned, if it has been called already.
        """
        tiles, whole, image, valid = pixels or self.read(imagery, index, core, margin)
        box, channels = core.grown(margin), self.num_classes + self.outlines
        predict = self.predictor.with_outline if self.outlines else self.predictor
        scores, total = torch.zeros(channels, *box.shape), torch.zeros(box.shape)
        weights = self._weights(tiles[0].shape) if tiles else total
        for batch in batched(tiles, 1 if self.context else self.batch_size):
            images = np.stack([image[t.within(whole)] for t in batch], dtype=np.float32)
            valids = np.stack([valid[t.within(whole)] for t in batch])
            with _NETWORK:
                results = predict(torch.from_numpy(images), torch.from_numpy(valids)).cpu()
            if not results.sum().isfinite():
                raise InputError(
                    'The network has diverged: it predicts NaN. Use an earlier checkpoint.'
                )
            for tile, own in zip(batch, results, strict=True):
                here, there = (tile & box).within(box), (tile & box).within(tile)
                total[here] += weights[there]
                # A running mean, unlike a sum and a division, leaves equal values exactly equal.
                scores[here].lerp_(own[there], weights[there] / total[here])
        image, valid = image[box.within(whole)], valid[box.within(whole)].copy()
        scores = scores if valid.all() else scores.mul_(torch.from_numpy(valid))
        return PredictedBlock(core, box, scores, valid, image)

    def _weights(self, shape: tuple[int, int]) -> Tensor:
        ramps = [torch.arange(1.0, side + 1) for side in shape]
        widths = [2 * BLENDED if self.context else self.overlap * side for side in shape]
        rows, columns = (
            r.minimum(r.flip(0)).clamp(max=1 + w) for r, w in zip(ramps, widths, strict=True)
        )
        return torch.outer(rows, columns)

    def _small(self, box: Box, whole: Box) -> list[Box]:
        """List the windows of one lattice over the mosaic that reach into a box."""

        def starts(low: int, high: int, size: int, side: int) -> list[int]:
            stride, last = max(1, side - int(self.overlap * side)), max(0, size - side)
            return [start for start in (*range(0, last, stride), last) if low - side < start < high]

        ys = starts(box.y0, box.y1, whole.y1, self.shape[0])
        xs = starts(box.x0, box.x1, whole.x1, self.shape[1])
        return [Box.at(x, y, self.shape) for y in ys for x in xs]

    def _large(self, core: Box, margin: int, whole: Box) -> list[Box]:
        """Cover a block and its context with as few equal windows as suit the device."""
        box = core.grown(self._context(margin)) & whole
        longest = CPU_SIDE if self.predictor.device.type == 'cpu' else GPU_SIDE
        step = window_step(self.predictor.network)

        def spread(low: int, high: int) -> tuple[list[int], int]:
            low, high = low // step, -(-high // step)
            count = math.ceil((high - low) * step / longest)
            side = math.ceil((high - low + (count - 1) * BLENDED / step) / count)
            starts = np.linspace(low, high - side, count)
            return [round(start) * step for start in starts], side * step

        (xs, width), (ys, height) = spread(box.x0, box.x1), spread(box.y0, box.y1)
        return [Box.at(x, y, (height, width)) for y in ys for x in xs]
