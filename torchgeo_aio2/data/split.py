"""Splitting labelled imagery into training blocks and a validation holdout."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from ..errors import InputError
from ..sources import LabelledImagery, PolygonIndex, concat_polygons, file_outlines
from .survey import LabelBlock, band_statistics, block_size, choose_validation, outline, survey


@dataclass
class Split:
    """The training and validation blocks, and the band statistics of the training blocks.

    Attributes:
        blocks: Every block.
        training: The blocks that patches are drawn from.
        validation: The blocks that are held out.
        holdout: The validation blocks or images as polygons, which training must not see.
        ground: What is taught and what is held out, as in :class:`DataProfile`.
        mean: Each band's mean in a sample of the training blocks, ``(C,)``.
        std: Each band's standard deviation there, ``(C,)``.
        value_range: The lowest and the highest value there.
        nodata: The share of nodata there.
    """

    blocks: list[LabelBlock]
    training: list[LabelBlock]
    validation: list[LabelBlock]
    holdout: PolygonIndex | None
    ground: dict[str, Any]
    mean: np.ndarray
    std: np.ndarray
    value_range: list[float]
    nodata: float

    @property
    def pixels(self) -> int:
        """The labelled ground that is trained on, the background included."""
        return sum(int(block.classes.sum()) for block in self.training)


def split(
    imagery: LabelledImagery,
    explicit: LabelledImagery | None,
    fraction: float,
    seed: int,
    source: str,
) -> Split:
    """Count the labels by block, choose the holdout, and compute the band statistics.

    Args:
        imagery: The training imagery and labels.
        explicit: Validation imagery that replaces holdout blocks; its footprint is not trained on.
        fraction: The share of blocks to hold out; 0 for none.
        seed: Seed of the choice of blocks.
        source: The labels' name, for messages.
    """
    names, size = imagery.labels.legend.names, block_size(imagery.pixels)
    holdout = None
    if explicit is not None and imagery.mosaics[0].georeferenced:
        holdout = PolygonIndex(file_outlines(explicit.mosaics, imagery.mosaics[0]))
    blocks = survey(imagery, len(names), size, holdout)
    if holdout is not None and not any(block.counts.any() for block in blocks):
        raise InputError(
            'val_images cover all of `images`, which leaves nothing to train on. Name other '
            'ground, or leave val_images out to have blocks held out.'
        )
    totals = np.sum([block.classes for block in blocks], 0)
    occurring = [name for name, total in zip(names, totals, strict=True) if total]
    if len(occurring) < 2:
        raise InputError(
            f'labels: {source} gives the valid imagery the classes {occurring}, and training '
            'needs two. With `unlabelled: ignore` there must be background polygons (see '
            'class_field); otherwise check `classes` and `area`.'
        )
    validation = []
    if explicit is None and fraction:
        validation = choose_validation(imagery, blocks, fraction, seed)
        holdout = outline(imagery, validation) if validation else None
    chosen = set(validation)
    training = [block for block in blocks if block.classes.any() and block not in chosen]
    statistics = band_statistics(imagery, training)
    if statistics is None:
        raise InputError(f'images: all labelled pixels are nodata ({imagery.mosaics[0].name}).')
    return Split(blocks, training, validation, holdout, _ground(imagery, holdout), *statistics)


def _ground(imagery: LabelledImagery, holdout: PolygonIndex | None) -> dict[str, Any]:
    mosaics, first = imagery.mosaics, imagery.mosaics[0]
    outlines = concat_polygons(
        [(mosaic, mosaic.outlines([mosaic.box])) for mosaic in mosaics], first
    )
    shapes, sources = list(outlines.geometry), outlines['source'].tolist()
    if holdout is not None:
        shapes, sources = shapes + list(holdout.polygons), sources + list(holdout.sources)
    wkb = shapely.to_wkb(shapely.simplify(shapes, first.pixel_size), hex=True).tolist()
    held = [n >= len(mosaics) for n in range(len(shapes))]
    return {'crs': first.crs and first.crs.to_wkt(), 'wkb': wkb, 'source': sources, 'holdout': held}
