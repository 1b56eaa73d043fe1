"""Imagery with no labels, as a second stream of training batches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchgeo.datasets.utils import Sample, stack_samples

from ..sources.labelled import LabelledImagery
from ..sources.mosaics import make_mosaics
from ..sources.polygons import PolygonIndex
from ..sources.scenes import Scene
from .dataset import SceneDataset
from .samplers import Augment, Patch, RandomPatches
from .split import Split
from .survey import LabelBlock, block_size


class UnlabelledDataset(SceneDataset):
    """Patches with ``image``, ``mask_valid`` and, if there are weak labels, ``tags``."""

    def __init__(
        self,
        scenes: Sequence[Scene],
        patch: int,
        training: tuple[LabelledImagery, Split] | None = None,
        tags: Mapping[Path, np.ndarray] | None = None,
    ) -> None:
        """Serve scenes, and what is unmapped of the training ground; never validation ground."""
        self.tags = tags = tags or {}
        # A tag is about one image, so a tagged image joins no mosaic.
        sets = [[s] for s in scenes if s.path in tags] + [[s for s in scenes if s.path not in tags]]
        mosaics = [mosaic for part in sets if part for mosaic in make_mosaics(part)]
        size = block_size(sum(box.area for mosaic in mosaics for box in mosaic.boxes), patch)
        self.blocks = [
            LabelBlock(
                n,
                box,
                box,
                np.array([sum((box & mosaic.boxes[i]).area for i in mosaic.hits(box)), 0, 0]),
                0,
                {},
            )
            for n, mosaic in enumerate(mosaics)
            for box in mosaic.cells(max(size, patch))
        ]
        holdout: PolygonIndex | None = None
        if training is not None:
            imagery, split = training
            holdout = split.holdout
            self.blocks += [
                replace(
                    b,
                    mosaic=b.mosaic + len(mosaics),
                    labelled_box=b.box,
                    counts=np.array([b.counts[-2], 0, 0]),
                )
                for b in split.blocks
                if b.counts[-2] and b not in split.validation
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
        """Pair a loader with one that gives as many batches, of the same size."""
        size, workers = labelled.batch_size or 1, labelled.num_workers
        sampler = RandomPatches(
            self.imagery.mosaics, self.blocks, shape, 1, size, seed + 1, augment
        )
        # Lightning has yet to share a stock loader between the ranks.
        ranks = 1 if isinstance(labelled.sampler, RandomPatches) else sampler.num_replicas
        sampler.num_samples = max(1, len(labelled) // ranks) * size
        own = DataLoader(
            self,
            size,
            sampler=sampler,
            num_workers=workers,
            collate_fn=stack_samples,
            pin_memory=labelled.pin_memory,
            persistent_workers=workers > 0,
        )
        return {'labelled': labelled, 'unlabelled': own}
