"""A text summary of a user's imagery and labels."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ..errors import listing
from ..sources import LabelledImagery, VectorLabels
from .split import Split


def describe(imagery: LabelledImagery, split: Split, validation: LabelledImagery | None) -> str:
    """Summarise the imagery, the labels and the split in a few lines for the log.

    Args:
        imagery: The training imagery and labels.
        split: Its blocks and statistics.
        validation: The imagery of `val_images`, or None if blocks are held out instead.
    """
    lines = [*_imagery(imagery, split), *_labels(imagery, split), _split(split, validation)]
    return '\n'.join(lines)


def _count(number: int, noun: str) -> str:
    return f'1 {noun}' if number == 1 else f'{number:,} {noun}s'


def _imagery(imagery: LabelledImagery, split: Split) -> Iterator[str]:
    mosaics = imagery.mosaics
    scenes = sum(len(mosaic.scenes) for mosaic in mosaics)
    yield (
        f'Imagery: {_count(scenes, "scene")} in {_count(len(mosaics), "mosaic")}, '
        f'{imagery.pixels:,} pixels, {_count(mosaics[0].count, "band")} of '
        f'{listing({str(mosaic.dtype): 0 for mosaic in mosaics})}, {split.nodata:.1%} nodata'
    )
    places: dict[str, None] = {}
    for mosaic in mosaics:
        across, down = mosaic.resolution
        unit = mosaic.crs.axis_info[0].unit_name if mosaic.crs else 'unit'
        crs = mosaic.crs.name if mosaic.crs else 'unknown'
        place = f'CRS {crs}, resolution {across:.4g}×{down:.4g} {unit}'
        places[place if mosaic.georeferenced else 'no georeference: coordinates are pixels'] = None
    yield f'  {listing(places, 4)}'


def _labels(imagery: LabelledImagery, split: Split) -> Iterator[str]:
    labels = imagery.labels
    counts = np.sum([block.counts for block in split.blocks], 0)
    shares = counts / counts.sum()
    objects = np.zeros(256, int)
    if isinstance(labels, VectorLabels):
        objects = np.bincount(labels.shapes.values, minlength=256)
        repairs = [f'{n:,} {what}' for what, n in (+labels.repairs).items()]
        repaired = f' ({"; ".join(repairs)})' if repairs else ''
        yield f'Labels: {len(labels.shapes):,} polygons{repaired}'
    else:
        yield f'Labels: {_count(len(labels.files()["masks"]), "mask")}'
    for c, name in enumerate(labels.legend.names):
        polygons = f', {objects[c]:,} objects' if objects[c] else ''
        yield f'  {c} {name}: {counts[c]:,} pixels ({shares[c]:.1%}){polygons}'
    if counts[-2]:
        yield f'  unmapped: {shares[-2]:.1%}, searched for additions but not taught (see `area`)'
    if counts[-1]:
        yield f'  ignored: {shares[-1]:.1%}'


def _split(split: Split, validation: LabelledImagery | None) -> str:
    if validation is not None:
        holdout = f'{validation.pixels:,} pixels of val_images'
    else:
        holdout = f'{len(split.validation):,} blocks'
    side = max(max(block.box.shape) for block in split.blocks)
    training = f'{len(split.training):,} blocks of {side} px'
    return f'Split: {training} for training, {holdout} for validation'


def count_mask_objects(imagery: LabelledImagery) -> list[int]:
    """Count each class's 8-connected regions, separately in each square of 4,096 px."""
    counts = [0] * len(imagery.labels.legend.names)
    for index, mosaic in enumerate(imagery.mosaics):
        for box in mosaic.cells(4096):
            mask = imagery.read_labels(index, box)[0]
            for c in range(len(counts)):
                counts[c] += ndimage.label(mask == c, np.ones((3, 3)))[1]
    return counts
