"""Imagery with no labels, as a second stream of training batches."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchgeo.datasets.utils import Sample, stack_samples

from ..sources import Box, ImageSource, LabelledImagery, PolygonIndex, make_mosaics
from ..sources.resampling import at_resolution
from .augmentation import Augment
from .dataset import SceneDataset
from .samplers import Patch, RandomPatches
from .split import Split
from .survey import LabelBlock, block_size


class UnlabelledDataset(SceneDataset):
    """Patches with ``image``, ``mask_valid`` and, if there are weak labels, ``tags``."""

    def __init__(
        self,
        scenes: Sequence[ImageSource],
        patch: int,
        training: tuple[LabelledImagery, Split] | None = None,
        tags: Mapping[Path, np.ndarray] | None = None,
        resolution: float | None = None,
    ) -> None:
        """Collect the blocks to sample from: the scenes, and unmapped parts of training imagery.

        Args:
            scenes: Images with no labels; there may be none.
            patch: A patch's shorter side in pixels; no block is smaller.
            training: The training imagery and its split, whose holdout is never shown.
            tags: Each tagged image's classes, from :func:`read_tags`. Others get -1 throughout.
            resolution: Metres a pixel to resample the scenes to; default their own.
        """
        self.tags = tags = tags or {}
        # A tag is about one image, so a tagged image joins no mosaic.
        sets = [[s] for s in scenes if s.path in tags] + [[s for s in scenes if s.path not in tags]]
        mosaics = [mosaic for part in sets if part for mosaic in make_mosaics(part)]
        mosaics = at_resolution(mosaics, resolution)
        size = block_size(sum(box.area for mosaic in mosaics for box in mosaic.boxes))
        self.blocks = [
            _block(index, box, sum((box & mosaic.boxes[i]).area for i in mosaic.hits(box)))
            for index, mosaic in enumerate(mosaics)
            for box in mosaic.cells(max(size, patch))
        ]
        holdout: PolygonIndex | None = None
        if training is not None:
            imagery, split = training
            holdout = split.holdout
            unmapped = (b for b in split.blocks if b.counts[-2] and b not in split.validation)
            self.blocks += [
                _block(b.mosaic_index + len(mosaics), b.box, b.counts[-2]) for b in unmapped
            ]
            mosaics += imagery.mosaics
        super().__init__(LabelledImagery(mosaics), holdout)

    def __getitem__(self, index: Patch | tuple) -> Sample:  # type: ignore[override]
        sample = super().__getitem__(index)
        sample = {name: sample[name] for name in ('image', 'mask_valid')}
        if self.tags:
            unknown = np.full_like(next(iter(self.tags.values())), -1)
            path = self.imagery.mosaics[index[0]].scenes[0].path
            sample['tags'] = torch.from_numpy(self.tags.get(path, unknown))
        return sample

    def beside(
        self, labelled: DataLoader, shape: tuple[int, int], seed: int, augment: Augment
    ) -> dict[str, DataLoader]:
        """Pair a labelled loader with an unlabelled one that gives as many batches.

        Args:
            labelled: Its batch size, workers and memory pinning are copied.
            shape: An unlabelled patch's height and width in pixels.
            seed: The run's seed; the next is used, so that the two loaders draw differently.
            augment: How unlabelled patches are flipped and turned.

        Returns:
            The loaders under the keys ``labelled`` and ``unlabelled``.
        """
        size, workers = labelled.batch_size or 1, labelled.num_workers
        mosaics = self.imagery.mosaics
        sampler = RandomPatches(mosaics, self.blocks, shape, 1, size, seed + 1, augment)
        # Lightning has yet to share a stock loader between the ranks.
        ranks = 1 if isinstance(labelled.sampler, RandomPatches) else sampler.num_replicas
        sampler.num_samples = max(1, len(labelled) // ranks) * size
        options: Any = {'num_workers': workers, 'persistent_workers': workers > 0}
        options |= {'collate_fn': stack_samples, 'pin_memory': labelled.pin_memory}
        own = DataLoader(self, size, sampler=sampler, **options)
        return {'labelled': labelled, 'unlabelled': own}


def _block(mosaic: int, box: Box, pixels: int) -> LabelBlock:
    """Describe a square to a sampler as if its unlabelled pixels were of one class."""
    return LabelBlock(mosaic, box, box, np.array([pixels, 0, 0]), 0, {})
