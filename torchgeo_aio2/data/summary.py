"""What was found in a user's files, in words and as a picture."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from ..errors import listing
from ..sources.boxes import Box
from ..sources.labelled import Ground
from .plot import display, overlay, plot_panels
from .split import Split
from ..sources.vectors.labels import VectorLabels


def describe(ground: Ground, split: Split, validation: Ground | None) -> str:
    """Summarise the imagery, the labels and the split."""
    return '\n'.join([*_imagery(ground, split), *_labels(ground, split), _split(split, validation)])


def _count(number: int, noun: str) -> str:
    return f'{number:,} {noun}' + 's' * (number != 1)


def _imagery(ground: Ground, split: Split) -> Iterator[str]:
    grids = ground.grids
    scenes = sum(len(grid.scenes) for grid in grids)
    yield (
        f'Imagery: {_count(scenes, "scene")} in {_count(len(grids), "mosaic")}, '
        f'{ground.pixels:,} pixels, {_count(grids[0].count, "band")} of '
        f'{listing({str(grid.dtype): 0 for grid in grids})}, {split.nodata:.1%} nodata'
    )
    places: dict[str, None] = {}
    for grid in grids:
        across, down = grid.resolution
        unit = grid.crs.axis_info[0].unit_name if grid.crs else 'unit'
        crs = grid.crs.name if grid.crs else 'unknown'
        place = f'CRS {crs}, resolution {across:.4g}×{down:.4g} {unit}'
        places[place if grid.placed else 'no georeference: coordinates are pixels'] = None
    yield f'  {listing(places, 4)}'


def _labels(ground: Ground, split: Split) -> Iterator[str]:
    labels = ground.labels
    assert labels is not None
    counts = np.sum([block.counts for block in split.blocks], 0)
    shares = counts / counts.sum()
    objects = None
    if isinstance(labels, VectorLabels):
        objects = np.bincount(labels.shapes.values, minlength=256)
        repairs = [f'{n:,} {what}' for what, n in labels.frame.attrs['repairs'].items()]
        yield f'Labels: {len(labels.frame):,} polygons' + f' ({"; ".join(repairs)})' * bool(repairs)
    else:
        yield f'Labels: {_count(len(labels.places), "mask")}'
    for number, name in enumerate(labels.legend.names):
        polygons = (
            f', {objects[number]:,} objects' if objects is not None and objects[number] else ''
        )
        yield f'  {number} {name}: {counts[number]:,} pixels ({shares[number]:.1%}){polygons}'
    if counts[-2]:
        yield f'  unmapped: {shares[-2]:.1%}, searched for additions but not taught (see `area`)'
    if counts[-1]:
        yield f'  ignored: {shares[-1]:.1%}'


def _split(split: Split, validation: Ground | None) -> str:
    if validation is not None:
        held = f'{validation.pixels:,} pixels of val_images'
    else:
        held = f'{len(split.validation):,} blocks'
    side = max(max(block.box.shape) for block in split.blocks)
    return f'Split: {len(split.training):,} blocks of {side} px for training, {held} for validation'


def count_mask_objects(ground: Ground) -> list[int]:
    """Count each class's connected areas in masks, in squares of 4,096 px."""
    assert ground.labels is not None
    counts = [0] * len(ground.labels.legend.names)
    for number, grid in enumerate(ground.grids):
        for box in grid.cells(4096):
            mask = ground.read_labels(number, box)[0]
            for c in range(len(counts)):
                counts[c] += ndimage.label(mask == c, np.ones((3, 3)))[1]
    return counts


def preview(ground: Ground, split: Split, side: int = 384) -> Figure:
    """Draw labels over imagery in up to eight places, from dense in objects to sparse."""
    assert ground.labels is not None
    blocks = sorted(split.training, key=lambda block: -block.classes[1:].sum())
    blocks = [block for block in blocks if block.classes[1:].any()] or blocks
    windows: dict[tuple[int, Box], str] = {}
    for block in blocks[:: max(1, len(blocks) // 8)][:8]:
        grid = ground.grids[block.grid]
        x, y = block.anchors[max(block.anchors)][0].tolist()
        box = Box(x, y, x, y).grown(side // 2).inside(grid.box) & grid.box
        windows[block.grid, box] = grid.scenes[grid.hits(Box(x, y, x + 1, y + 1))[0]].path.name
    panels = []
    for (number, box), name in windows.items():
        image, valid, mask, _ = ground.read(number, box)
        panels.append((name, overlay(display(image, valid), mask) * valid[..., None]))
    return plot_panels(panels, ground.labels.legend.names)
