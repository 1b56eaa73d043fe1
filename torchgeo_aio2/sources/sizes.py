"""How large the labelled objects are."""

from typing import NamedTuple

import numpy as np
import shapely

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

    @classmethod
    def of(cls, polygons: np.ndarray, classes: np.ndarray, share: float = 1) -> 'ObjectSize | None':
        """Measure the objects that are neither background nor ignored, if there are any.

        Args:
            polygons: In pixels.
            classes: The class index of each.
            share: The share of all objects that these are a sample of.
        """
        kept = (classes > 0) & (classes < UNMAPPED) & (shapely.area(polygons) > 0)
        widths = 4 * shapely.area(polygons[kept]) / shapely.length(polygons[kept])
        each = (widths[classes[kept] == c] for c in np.unique(classes[kept]))
        quartiles = [np.percentile(own, (25, 50)).tolist() for own in each]
        return cls(*min(quartiles), round(len(widths) / share)) if quartiles else None  # type: ignore[call-arg]
