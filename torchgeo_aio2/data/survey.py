"""Per-block label counts and band statistics, on which the split and the sampling rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from ..sources import Box, LabelledImagery, PolygonIndex, concat_polygons, file_outlines
from ..sources.legend import IGNORE, UNMAPPED
from ..sources.rasters import runs

ANCHORS = 16
#: Validation stops growing here, so that it stays a small part of each epoch.
MAX_VALIDATION_PIXELS = 512 * 256**2
STATISTICS_PIXELS = 16 << 20


@dataclass(eq=False)
class LabelBlock:
    """Label statistics of one square block of a mosaic.

    Attributes:
        mosaic_index: The mosaic's position in the imagery.
        box: The block in the mosaic's pixels.
        labelled_box: The bounding box of its labelled pixels.
        counts: Pixels of each class, then unmapped, then ignored ones, ``(num_classes + 2,)``.
        fixed: The number of pixels where nothing may be added.
        anchors: For each class in it, random ``(x, y)`` pixels of that class, ``(ANCHORS, 2)``.
    """

    mosaic_index: int
    box: Box
    labelled_box: Box
    counts: np.ndarray
    fixed: int
    anchors: dict[int, np.ndarray]

    @property
    def classes(self) -> np.ndarray:
        """Pixels of each class."""
        return self.counts[:-2]


def block_size(pixels: int) -> int:
    """Choose a block's side: 512 px, halved until imagery of this area has 40 blocks or more."""
    size = 512
    while size >= 16 and pixels < 40 * size**2:
        size //= 2
    return size


def survey(
    imagery: LabelledImagery, num_classes: int, size: int, holdout: PolygonIndex | None = None
) -> list[LabelBlock]:
    """Count the labels in each block of each mosaic.

    Args:
        imagery: Its nodata is left out of the counts only if it is small enough to be cached.
        num_classes: The number of classes, the background included.
        size: A block's side in pixels.
        holdout: Areas to leave out of the counts.
    """
    blocks, rng = [], np.random.default_rng(0)
    for index, mosaic in enumerate(imagery.mosaics):
        for box in mosaic.cells(size):
            mask, fixed = imagery.read_labels(index, box)
            valid = imagery.valid(index, box)
            if holdout is not None:
                valid &= holdout.rasterize(mosaic, box) == 0
            mask[~valid] = IGNORE
            starts, values, lengths = runs(mask)
            counts = np.bincount(values, lengths, 256).astype(int)
            counts[IGNORE] -= box.area - np.count_nonzero(valid)
            anchors = {}
            for c in np.flatnonzero(counts[:num_classes]).tolist():
                own = np.flatnonzero(values == c)
                ends, picks = lengths[own].cumsum(), rng.integers(counts[c], size=ANCHORS)
                run = np.searchsorted(ends, picks, 'right')
                y, x = np.divmod(starts[own[run]] + ends[run] - 1 - picks, box.shape[1])
                anchors[c] = np.column_stack([x + box.x0, y + box.y0])
            counts = counts[[*range(num_classes), UNMAPPED, IGNORE]]
            labelled_box = _bounds(mask < UNMAPPED, box)
            blocks.append(LabelBlock(index, box, labelled_box, counts, int(fixed.sum()), anchors))
    return blocks


def _bounds(mask: np.ndarray, box: Box) -> Box:
    xs, ys = (np.flatnonzero(mask.any(axis)).tolist() or [0] for axis in (0, 1))
    return Box(box.x0 + xs[0], box.y0 + ys[0], box.x0 + xs[-1] + 1, box.y0 + ys[-1] + 1)


def choose_validation(
    imagery: LabelledImagery, blocks: Sequence[LabelBlock], fraction: float, seed: int
) -> list[LabelBlock]:
    """Choose holdout blocks, stratified by their number of object pixels.

    At least half of each class's pixels stay in training.

    Args:
        imagery: If it has complete areas, blocks in those are preferred.
        blocks: All blocks, from :func:`survey`.
        fraction: The share of the labelled blocks to hold out, up to ``MAX_VALIDATION_PIXELS``.
        seed: Seed of the choice within each stratum.
    """
    candidates = _first_views(imagery, [block for block in blocks if block.classes.any()])
    largest = max(block.box.area for block in blocks)
    count = min(max(1, round(fraction * len(candidates))), MAX_VALIDATION_PIXELS // largest or 1)
    if imagery.complete is not None:
        share = {block: block.fixed / block.box.area for block in candidates}
        best = max(share.values(), default=0)
        if complete := [block for block in candidates if share[block] > 0.9 * best]:
            candidates, count = complete, min(count, -(-len(complete) // 2))

    rng = np.random.default_rng(seed)
    spare = sum(block.classes for block in blocks) / 2
    occupied = [block for block in candidates if block.classes[1:].any()]
    occupied.sort(key=lambda block: block.classes[1:].sum())
    empty = [block for block in candidates if not block.classes[1:].any()]
    wanted = -(-count * len(occupied) // max(1, len(candidates)))
    chosen = []
    for group, size in ((occupied, wanted), (empty, count - wanted)):
        for stratum in np.array_split(np.arange(len(group)), size) if size else ():
            for block in (group[i] for i in rng.permutation(stratum)):
                if (block.classes <= spare).all():
                    chosen.append(block)
                    spare = spare - block.classes
                    break
    return chosen


def _first_views(imagery: LabelledImagery, blocks: list[LabelBlock]) -> list[LabelBlock]:
    """Drop blocks that an earlier mosaic covers too, or many dates would hold out every place."""
    mosaics = imagery.mosaics
    if len(mosaics) == 1 or not mosaics[0].georeferenced or not blocks:
        return blocks
    files = file_outlines(mosaics, mosaics[0]).geometry
    owners = np.repeat(np.arange(len(mosaics)), [len(mosaic.boxes) for mosaic in mosaics])
    centres = shapely.centroid(outline(imagery, blocks).polygons.to_numpy())
    block, file = shapely.STRtree(files).query(centres, 'intersects')
    repeated = set(block[owners[file] < np.array([b.mosaic_index for b in blocks])[block]].tolist())
    return [block for i, block in enumerate(blocks) if i not in repeated]


def outline(imagery: LabelledImagery, blocks: Sequence[LabelBlock]) -> PolygonIndex:
    """Return blocks as polygons, so that a holdout applies to overlapping mosaics too.

    Args:
        imagery: The result is in its first mosaic's CRS.
        blocks: Blocks of that imagery; the polygons are ordered by mosaic.
    """
    boxes: dict[int, list[Box]] = {}
    for block in blocks:
        boxes.setdefault(block.mosaic_index, []).append(block.box)
    parts = [(imagery.mosaics[n], imagery.mosaics[n].outlines(boxes[n])) for n in sorted(boxes)]
    return PolygonIndex(concat_polygons(parts, imagery.mosaics[0]))


def band_statistics(
    imagery: LabelledImagery, blocks: Sequence[LabelBlock]
) -> tuple[np.ndarray, np.ndarray, list[float], float] | None:
    """Compute band statistics on the valid pixels of evenly spread blocks.

    Args:
        imagery: The imagery to read.
        blocks: The blocks to sample from; about ``STATISTICS_PIXELS`` are read at most.

    Returns:
        Each band's mean and standard deviation, ``(C,)``, the ``[min, max]`` over all bands, and
        the share of nodata; or None if no pixel is valid.
    """
    bands = imagery.mosaics[0].count
    budget = STATISTICS_PIXELS * 4 // max(4, bands)
    step = -(-sum(block.box.area for block in blocks) // budget)
    samples, covered = [], 0
    for start in range(step):  # Further rounds only if the first met nothing but nodata.
        for block in blocks[start::step]:
            image, valid = imagery.read_image(block.mosaic_index, block.box)
            samples.append(image.reshape(bands, -1) if valid.all() else image[:, valid])
            covered += int(np.count_nonzero(imagery.mosaics[block.mosaic_index].covered(block.box)))
        if count := sum(sample.shape[1] for sample in samples):
            mean = sum(sample.sum(1, dtype=float) for sample in samples) / count
            variance = sum(np.square(s - mean[:, None]).sum(1) for s in samples) / count
            ends = sorted(float(end) for s in samples if s.size for end in (s.min(), s.max()))
            std = np.where(variance > 0, np.sqrt(variance), 1)
            return mean, std, [ends[0], ends[-1]], 1 - count / covered
    return None
