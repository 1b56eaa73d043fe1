"""The training ground, parted from the ground that is kept for validation."""

from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..sources.labelled import Ground
from ..sources.polygons import Shapes, file_outlines
from .survey import Block, band_statistics, block_size, choose_validation, outline, survey


@dataclass
class Split:
    """What training needs to know about its ground.

    Attributes:
        blocks: Every block.
        training: The blocks that patches are drawn from.
        validation: The blocks that are held out.
        held: The ground that training must not see.
        mean: Each band's mean on the training ground.
        std: Each band's deviation there.
        value_range: The lowest and the highest value there.
        nodata: The share of nodata there.
    """

    blocks: list[Block]
    training: list[Block]
    validation: list[Block]
    held: Shapes | None
    mean: np.ndarray
    std: np.ndarray
    value_range: list[float]
    nodata: float


def split(
    ground: Ground, explicit: Ground | None, patch: int, fraction: float, seed: int, source: str
) -> Split:
    """Survey the training ground, and hold out blocks unless there is *explicit* validation."""
    assert ground.labels is not None
    names, size = ground.labels.legend.names, block_size(ground.pixels, patch)
    held = None
    if explicit is not None and ground.grids[0].placed:
        held = Shapes(file_outlines(explicit.grids, ground.grids[0]))
    blocks = survey(ground, len(names), size, held)
    if held is not None and not any(block.counts.any() for block in blocks):
        raise InputError(
            'val_images cover all of `images`, which leaves nothing to train on. Name other '
            'ground, or leave val_images out to have blocks held out.'
        )
    occurring = [
        name for name, n in zip(names, np.sum([b.classes for b in blocks], 0), strict=True) if n
    ]
    if len(occurring) < 2:
        raise InputError(
            f'labels: {source} gives the valid imagery the classes {occurring}, and training '
            'needs two. With `unlabelled: ignore` there must be background polygons (see '
            'class_field); otherwise check `classes` and `area`.'
        )
    validation = []
    if explicit is None and fraction:
        validation = choose_validation(ground, blocks, fraction, seed)
        held = outline(ground, validation) if validation else None
    chosen = set(validation)
    training = [block for block in blocks if block.classes.any() and block not in chosen]
    statistics = band_statistics(ground, training)
    if statistics is None:
        raise InputError(
            f'images: all labelled pixels are nodata ({ground.grids[0].scenes[0].path}).'
        )
    return Split(blocks, training, validation, held, *statistics)
