"""What an export searches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from geopandas import GeoDataFrame

from ..sources.vectors.copying import check_readable
from ..sources.mosaics import Grid
from ..sources.labelled import Ground
from ..sources.vectors.labels import VectorLabels


@dataclass
class Subject:
    """What a round is about.

    Attributes:
        grounds: The imagery and labels to search.
        backdrop: The imagery as files, for QGIS.
        classes: The ``id``, ``name`` and label ``value`` of each class.
        reviews: The review files whose verdicts count.
        decided: Their accepted and rejected additions, with the class in ``number``.
    """

    grounds: list[Ground]
    backdrop: Sequence[Grid]
    classes: list[dict[str, Any]]
    reviews: Sequence[str] = ()
    decided: GeoDataFrame | None = None

    def __post_init__(self) -> None:
        # Training reads only the outlines and classes; an export and a merge read everything.
        for ground in self.grounds:
            if isinstance(ground.labels, VectorLabels):
                check_readable(ground.labels.layer)

    @property
    def grids(self) -> list[Grid]:
        """All grids; results are in the first one's CRS."""
        return [grid for ground in self.grounds for grid in ground.grids]
