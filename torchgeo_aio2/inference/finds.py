"""Counting the given objects that a model finds, on ground that it was taught and on other."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import shapely
from geopandas import GeoDataFrame

from ..review.identity import onto_mosaics
from ..sources import CLASS_INDEX, Mosaic
from ..sources.overlap import overlapping

TAUGHT, HOLDOUT, NEW = range(3)


def count_finds(
    given: Iterable[tuple[GeoDataFrame, np.ndarray]],
    additions: Iterable[GeoDataFrame],
    ground: dict[str, Any] | None,
    mosaics: Sequence[Mosaic],
    num_classes: int,
) -> list[dict[str, list[int]]]:
    """Count each class's given objects, those of them that are found, and its additions.

    Args:
        given: The objects of the user's map, where they lie on the imagery, in chunks. With each
            comes its objects' mean probability: NaN if the imagery does not show all of one.
        additions: The additions, in the same CRS.
        ground: The ``ground`` of the profile that the model was trained on. If that is not known,
            all ground counts as taught.
        mosaics: The imagery that was searched.
        num_classes: The number of classes, the background included.

    Returns:
        For each class, the three counts under ``taught``, ``unseen`` and ``holdout``, which is the
        part of the unseen ground that lies among the taught.
    """
    # By what is counted, by class and by kind of ground.
    counts = np.zeros((3, 256, 3), int)
    for rows, probability in given:
        where = rows[CLASS_INDEX].to_numpy(int), _kind_of_ground(rows, ground, mosaics)
        np.add.at(counts[0], where, np.isfinite(probability))
        np.add.at(counts[1], where, probability > 0.5)
    for rows in additions:
        np.add.at(
            counts[2], (rows[CLASS_INDEX].to_numpy(int), _kind_of_ground(rows, ground, mosaics)), 1
        )
    kinds = {'taught': [TAUGHT], 'unseen': [HOLDOUT, NEW], 'holdout': [HOLDOUT]}
    return [
        {name: counts[:, c, own].sum(1).tolist() for name, own in kinds.items()}
        for c in range(num_classes)
    ]


def _kind_of_ground(
    frame: GeoDataFrame, ground: dict | None, mosaics: Sequence[Mosaic]
) -> np.ndarray:
    if ground is None:
        return np.full(len(frame), TAUGHT)
    kinds = np.full(len(frame), NEW)
    if (ground['crs'] is None) == (mosaics[0].crs is None):
        cells = {name: ground[name] for name in ('source', 'holdout')}
        areas = GeoDataFrame(cells, geometry=shapely.from_wkb(ground['wkb']), crs=ground['crs'])
        areas, points = (
            onto_mosaics(areas, mosaics),
            frame.set_geometry(frame.representative_point()),
        )
        row, area = overlapping(points, areas, mosaics[0].georeferenced)
        kinds[row] = TAUGHT
        kinds[row[areas['holdout'].to_numpy(bool)[area]]] = HOLDOUT
    return kinds
