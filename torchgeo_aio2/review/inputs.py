"""The inputs of an export."""

from collections.abc import Sequence
from dataclasses import dataclass

from geopandas import GeoDataFrame

from ..sources import LabelledImagery, Mosaic
from .identity import onto_mosaics


@dataclass
class ExportInputs:
    """The imagery, labels and verdicts of a round.

    Attributes:
        imagery_sets: The imagery to search, with its labels. The first set's labels are the map.
        backdrop: The imagery as files, for QGIS.
        reviews: The review files whose verdicts count.
        decided: Their accepted and rejected additions, with the class in ``CLASS_INDEX``.
        removals: Their accepted and rejected removals.
        mosaics: The mosaics of all sets. Results are in the first one's CRS.
    """

    imagery_sets: list[LabelledImagery]
    backdrop: Sequence[Mosaic] = ()
    reviews: Sequence[str] = ()
    decided: GeoDataFrame | None = None
    removals: GeoDataFrame | None = None

    def __post_init__(self) -> None:
        self.mosaics = [mosaic for imagery in self.imagery_sets for mosaic in imagery.mosaics]
        if self.decided is not None:
            self.decided = onto_mosaics(self.decided, self.mosaics)
        if self.removals is not None:
            self.removals = onto_mosaics(self.removals, self.mosaics)
