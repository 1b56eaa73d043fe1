"""What an export searches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from geopandas import GeoDataFrame

from ..sources.labelled import LabelledImagery
from ..sources.mosaics import Mosaic
from ..sources.vectors.copying import check_readable
from ..sources.vectors.labels import VectorLabels


@dataclass
class ExportInputs:
    """What a round is about.

    Attributes:
        imagery_sets: The imagery and labels to search.
        backdrop: The imagery as files, for QGIS.
        classes: The ``id``, ``name`` and label ``value`` of each class.
        reviews: The review files whose verdicts count.
        decided: Their accepted and rejected additions, with the class in ``number``.
    """

    imagery_sets: list[LabelledImagery]
    backdrop: Sequence[Mosaic]
    classes: list[dict[str, Any]]
    reviews: Sequence[str] = ()
    decided: GeoDataFrame | None = None

    def __post_init__(self) -> None:
        # Training reads only the outlines and classes; an export and a merge read everything.
        for imagery in self.imagery_sets:
            if isinstance(imagery.labels, VectorLabels):
                check_readable(imagery.labels.layer)

    @property
    def mosaics(self) -> list[Mosaic]:
        """All grids; results are in the first one's CRS."""
        return [mosaic for imagery in self.imagery_sets for mosaic in imagery.mosaics]
