"""Patch samplers: random for training, regular tiles for evaluation."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from torch.utils.data import DistributedSampler

from ..sources import Box, Mosaic
from ..tuning import CLOSE_UP_SHARE, LOG_CLOSE_UP, LOG_ZOOM, OBJECT_SHARE, RARE_SHARE
from .augmentation import Augment, Warp
from .process import world_and_rank
from .survey import LabelBlock

Sampling = Literal['even', 'objects']
#: Drawn in runs, patches come in turn from this many regions, this many from each, of this side.
REGIONS, RUN, REGION = 16, 64, 1024


class Patch(NamedTuple):
    """The index of a sample in a SceneDataset.

    Attributes:
        mosaic_index: The mosaic's position in the imagery.
        box: The pixel window.
        orientation: Bits that flip columns (1), flip rows (2) and transpose (4).
        keep: If given, pixels outside this box count as nodata.
        warp: If given, the patch is turned and scaled by it.
    """

    mosaic_index: int
    box: Box
    orientation: int = 0
    keep: Box | None = None
    warp: Warp | None = None


class _Sharded(DistributedSampler):
    """Shares patches between ranks itself, which stops Lightning from repeating some."""

    def __init__(self, count: int, seed: int = 0) -> None:
        world, rank = world_and_rank()
        super().__init__(range(count), world, rank, shuffle=False, seed=seed)  # type: ignore[arg-type]


class RandomPatches(_Sharded):
    """Patches around random labelled pixels; they depend only on the seed, epoch and rank."""

    def __init__(
        self,
        mosaics: Sequence[Mosaic],
        blocks: Sequence[LabelBlock],
        shape: tuple[int, int],
        length: int,
        batch_size: int,
        seed: int,
        augment: Augment = 'flips+turns',
        in_runs: bool = False,
        sampling: Sampling = 'even',
    ) -> None:
        """Weight blocks by their labelled pixels, and oversample rare classes.

        Args:
            mosaics: The imagery that the blocks refer to.
            blocks: Where patches are drawn.
            shape: A patch's height and width in pixels.
            length: Patches in an epoch over all ranks, rounded up to whole batches on every rank.
            batch_size: Patches in one rank's batch.
            seed: The same on every rank.
            augment: The random views; ``flips+turns`` turns only square patches.
            in_runs: Whether to stay in a few regions for a while, so that a cache serves most
                patches. Each pixel is as likely to be drawn as otherwise.
            sampling: With ``objects``, many patches are drawn around objects, and some enlarged.
        """
        super().__init__(length, seed)
        self.num_samples = -(-self.num_samples // batch_size) * batch_size
        self.region_share = REGION**2 / sum(block.box.area for block in blocks) * in_runs
        if in_runs:
            blocks = sorted(blocks, key=lambda b: (b.mosaic_index, b.box.y0 // REGION, b.box.x0))
        self.mosaics, self.blocks, self.shape = mosaics, blocks, shape
        self.warps = augment == 'full'
        self.close_ups = self.warps and sampling == 'objects'
        turns = augment == 'flips+turns' and shape[0] == shape[1]
        self.orientations = 8 if turns else 1 if augment == 'none' else 4

        counts = np.array([block.classes for block in blocks], float)
        shares = counts.sum(0) / sum(block.labelled_box.area for block in blocks)
        rare = (shares > 0) & (shares < RARE_SHARE)
        sought = np.where(rare, 0.5 * (1 - shares / RARE_SHARE) / max(1, rare.sum()), 0)
        if sampling == 'objects':  # Each class but the background gets as many.
            present = (shares > 0) & (np.arange(len(shares)) > 0)
            sought = (1 - OBJECT_SHARE) * sought + OBJECT_SHARE * present / max(1, present.sum())
        # Row 0: any labelled area. Row c + 1: a pixel of class c.
        self.kinds = np.concatenate([[1 - sought.sum()], sought])
        weights = np.vstack([counts.sum(1), counts.T])
        self.cumulative = weights.cumsum(1) / np.maximum(1, weights.sum(1, keepdims=True))

    def __iter__(self) -> Iterator[Patch]:
        rng = np.random.default_rng([self.seed, self.epoch, self.rank])
        kinds = rng.choice(len(self.kinds), self.num_samples, p=self.kinds).tolist()
        height, width = self.shape
        draws, numbers = rng.random((self.num_samples, 5)), np.arange(self.num_samples)
        if 0 < self.region_share < 1:
            starts = rng.random((self.num_samples // (REGIONS * RUN) + 1, REGIONS))
            own = starts[numbers // (REGIONS * RUN), numbers % REGIONS]
            draws[:, 0] = (own + self.region_share * draws[:, 0]) % 1
        for kind, (which, across, down, anchor, turn) in zip(kinds, draws.tolist(), strict=True):
            block = self.blocks[int(np.searchsorted(self.cumulative[kind], which, 'right'))]
            warp = self._random_warp(rng) if self.warps else None
            if kind:  # The object lands anywhere in the patch.
                if warp and self.close_ups:  # Those show only the middle of their box.
                    across, down = (0.5 + (at - 0.5) * 0.7 * warp.zoom for at in (across, down))
                anchors = block.anchors[kind - 1]
                x, y = anchors[int(anchor * len(anchors))].tolist()
                box = Box.at(x - int(across * width), y - int(down * height), self.shape)
            else:
                x = block.labelled_box.x0 + int(across * block.labelled_box.shape[1])
                y = block.labelled_box.y0 + int(down * block.labelled_box.shape[0])
                box = Box.at(x - width // 2, y - height // 2, self.shape)
            # A turned patch lacks its corners, so it may overhang to reach those of the imagery.
            slack = min(self.shape) // 4 * self.warps
            box = _on_imagery(self.mosaics[block.mosaic_index], box.grown(-slack), x, y)
            orientation = int(turn * self.orientations)
            yield Patch(block.mosaic_index, box.grown(slack), orientation, warp=warp)

    def _random_warp(self, rng: np.random.Generator) -> Warp:
        is_close = self.close_ups and rng.random() < CLOSE_UP_SHARE
        log_zooms = (-LOG_CLOSE_UP, -LOG_ZOOM) if is_close else (-LOG_ZOOM, LOG_ZOOM)
        return Warp(rng.uniform(0, 2 * np.pi), float(np.exp(rng.uniform(*log_zooms))))


def _on_imagery(mosaic: Mosaic, box: Box, x: int, y: int) -> Box:
    """Shift a patch into the mosaic or, at a gap in it, into the scene nearest to (x, y)."""
    box = box.inside(mosaic.box)
    if len(mosaic.boxes) == 1:
        return box
    files = [mosaic.boxes[i] for i in mosaic.hits(box)] or mosaic.boxes
    if sum((box & file).area for file in files) >= (box & mosaic.box).area:
        return box
    file = min(files, key=lambda f: max(f.x0 - x, x + 1 - f.x1, f.y0 - y, y + 1 - f.y1))
    return box.inside(file)


class LatticePatches(_Sharded):
    """Non-overlapping patches that count each pixel of some boxes once, over all ranks."""

    def __init__(
        self, mosaics: Sequence[Mosaic], boxes: Sequence[tuple[int, Box]], shape: tuple[int, int]
    ) -> None:
        """Tile the boxes, skipping tiles that meet no scene.

        Args:
            mosaics: The imagery that the boxes refer to.
            boxes: Each mosaic index with a window to cover; pixels beyond it count as nodata.
            shape: A patch's height and width in pixels.
        """
        self.patches = [
            Patch(index, tile, keep=tile & box)
            for index, box in boxes
            for tile in box.tiles(shape)
            if mosaics[index].hits(tile & box)
        ]
        super().__init__(len(self.patches))

    def __iter__(self) -> Iterator[Patch]:
        # Ranks must take equally many steps, so the last ones may get a blank patch.
        blanks = [p._replace(keep=Box(0, 0, 0, 0)) for p in self.patches[:1]] * self.num_replicas
        return iter((self.patches + blanks)[self.rank : self.total_size : self.num_replicas])
