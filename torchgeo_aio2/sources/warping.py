"""Raster labels, moved onto the imagery."""

from collections.abc import Callable

import numpy as np
import shapely
from geopandas import GeoDataFrame
from scipy import ndimage

from ..tuning import OWN_SIDE
from .boxes import Box
from .mosaics import Mosaic
from .offsets import Offsets, to_units
from .polygons import to_mosaic_crs

#: Pixels move together in squares of this side.
SQUARE = 16


class MaskWarp:
    """The moves of one mosaic's pixels."""

    def __init__(self, offsets: Offsets, mosaic: Mosaic) -> None:
        """Find the objects on the mosaic that have a move of their own."""
        self.offsets, self.mosaic = offsets, mosaic
        alone = offsets.own.any(1)
        if offsets.images is not None:
            alone &= np.array(offsets.images) == mosaic.name
        points = GeoDataFrame(geometry=shapely.points(offsets.anchors[alone]), crs=offsets.crs)
        xy = shapely.get_coordinates(to_mosaic_crs(points, mosaic).geometry.to_numpy())
        self.anchors = np.column_stack(~mosaic.transform @ xy.T)
        self.moves = self._moves(self.anchors, own=True)

    def _moves(self, pixels: np.ndarray, own: bool = False) -> np.ndarray:
        """Return the move at each (x, y), in whole pixels."""
        mosaic = self.mosaic
        xy = np.column_stack(mosaic.transform @ tuple(pixels.T))
        points = GeoDataFrame(geometry=shapely.points(xy), crs=mosaic.crs).assign(
            source=mosaic.name
        )
        ends = xy + to_units(self.offsets.at(points, own), xy, mosaic.crs)
        return np.rint(np.column_stack(~mosaic.transform @ ends.T) - pixels).astype(int)

    def read(self, read: Callable[[Box], np.ndarray], box: Box) -> np.ndarray:
        """Return the moved labels of a window.

        Args:
            read: Returns a window of the labels as they were given.
            box: The window.
        """
        x, y = np.arange(box.x0, box.x1), np.arange(box.y0, box.y1)[:, None]
        columns, rows = np.meshgrid(np.unique(x // SQUARE), np.unique(y // SQUARE))
        moves = self._moves((np.column_stack([columns.ravel(), rows.ravel()]) + 0.5) * SQUARE)
        moves = moves.reshape(*rows.shape, 2)[y // SQUARE - rows.min(), x // SQUARE - columns.min()]
        reach = int(np.abs(moves).max() + np.abs(self.moves).max(initial=0))
        corners = np.reshape(box.grown(reach + OWN_SIDE), (2, 2))
        near = ((self.anchors >= corners[0]) & (self.anchors < corners[1])).all(1)
        outer = box.grown(reach + 2 * OWN_SIDE * int(near.any()))
        labels, lifted = read(outer), []
        for anchor, move in zip(self.anchors[near].astype(int), self.moves[near], strict=True):
            around = Box(*anchor, *anchor + 1).grown(OWN_SIDE)
            window = labels[around.within(outer)]
            value = window[OWN_SIDE, OWN_SIDE]
            ids = ndimage.label(window == value)[0]
            pixels = np.argwhere(ids == ids[OWN_SIDE, OWN_SIDE])
            window[tuple(pixels.T)] = 0
            lifted.append((pixels[:, ::-1] + around[:2] + move - box[:2], value))
        result = labels[y - moves[..., 1] - outer.y0, x - moves[..., 0] - outer.x0]
        for pixels, value in lifted:
            xs, ys = pixels[((pixels >= 0) & (pixels < box.shape[::-1])).all(1)].T
            result[ys, xs] = value
        return result
