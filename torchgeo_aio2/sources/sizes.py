"""The size and shape of the labelled objects."""

from typing import NamedTuple

import numpy as np
import shapely

from ..tuning import COUNTABLE, SPECK_PIXELS, SQUARE_SHARE
from .geometry import edges
from .legend import UNMAPPED


class ObjectSize(NamedTuple):
    """The number of objects, and their widths in pixels in the class where they are narrowest.

    A width is four times the area over the perimeter: a square's side, and twice a road's width.

    Attributes:
        small: The lower quartile.
        typical: The median.
        objects: The number of objects of all classes.
    """

    small: float
    typical: float
    objects: int


class ClassStyle(NamedTuple):
    """What the given objects of one class look like.

    Attributes:
        countable: Whether they are things, such as houses, and not land cover.
        square: Whether their walls meet at right angles.
        small: The 10th percentile of their areas, in pixels.
        typical: The median area.
    """

    countable: bool
    square: bool
    small: float
    typical: float


class ObjectSample:
    """Some of the labelled objects that are neither background nor ignored."""

    def __init__(
        self, polygons: np.ndarray, classes: np.ndarray, share: float = 1, step: float = 1
    ) -> None:
        """Keep the objects.

        Args:
            polygons: In units of a pixel's side, with angles as on the ground.
            classes: The class index of each.
            share: The share of all objects that these are.
            step: The side of the pixels that they may have been traced from.
        """
        kept = (classes > 0) & (classes < UNMAPPED) & (shapely.area(polygons) > 0)
        self.by_class = {int(c): polygons[kept & (classes == c)] for c in np.unique(classes[kept])}
        self.count, self.step = round(kept.sum() / share), step

    def size(self) -> ObjectSize | None:
        """Measure the objects, if there are any."""
        each = (4 * shapely.area(own) / shapely.length(own) for own in self.by_class.values())
        quartiles = [np.percentile(widths, (25, 50)).tolist() for widths in each]
        return ObjectSize(*min(quartiles), self.count) if quartiles else None  # type: ignore[call-arg]

    def styles(self) -> dict[int, ClassStyle]:
        """Describe each class that has objects."""
        return {c: _style(own, self.step) for c, own in self.by_class.items()}


def _style(polygons: np.ndarray, step: float) -> ClassStyle:
    areas = shapely.area(polygons)
    small, typical = np.percentile(areas, (10, 50)).tolist()
    # By area, since most of the objects in a land-cover mask are specks.
    usual = np.quantile(areas, 0.5, weights=areas, method='inverted_cdf')
    plain = shapely.simplify(polygons, 1.2 * step)  # Or a mask's pixel steps would look square.
    solidity = np.average(shapely.area(plain) / shapely.area(shapely.convex_hull(plain)), 0, areas)
    walls, owner = edges(plain)
    lengths, turned = np.abs(walls), np.abs(walls) * np.exp(4j * np.angle(walls))
    aligned = np.hypot(np.bincount(owner, turned.real), np.bincount(owner, turned.imag))
    squareness = np.average(aligned / np.bincount(owner, lengths), 0, areas)
    square, countable = (
        bool(usual <= spread * typical and solidity >= least) for spread, least in COUNTABLE
    )
    square &= bool(squareness >= SQUARE_SHARE)
    if typical < SPECK_PIXELS * step**2:  # Such specks have no shape.
        square = countable = False
    return ClassStyle(square or countable, square, small, typical)
