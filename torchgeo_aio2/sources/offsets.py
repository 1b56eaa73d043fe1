"""How far the labels lie from the imagery, place by place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries
from pyproj import CRS, Geod, Transformer
from scipy.spatial import KDTree

from ..tuning import FIELD_REACH
from .geometry import shifted

#: The columns that hold a move east and north: in metres, or in coordinates if there is no CRS.
MOVE = ['dx_m', 'dy_m']
#: In pixel space, images are laid out this far apart, so that none has a neighbour.
IMAGE_SPACING = 100 * FIELD_REACH


@lru_cache(8)
def _to_degrees(crs: CRS) -> Transformer:
    return Transformer.from_crs(crs, 4326, always_xy=True)


def metres_per_unit(xy: np.ndarray, crs: CRS | None) -> np.ndarray:
    """Return the ``(N, 2, 2)`` matrices that turn a small step in a CRS into metres east and north.

    Args:
        xy: Where the steps start, ``(N, 2)``.
        crs: If it is None, a step stays as it is.
    """
    if crs is None or crs.is_engineering:
        unit = crs.axis_info[0].unit_conversion_factor if crs else 1
        return np.tile(np.eye(2) * unit, (len(xy), 1, 1))
    step, to_degrees = (1e-5 if crs.is_geographic else 1, _to_degrees(crs))
    start, *ends = (
        to_degrees.transform(*(xy + step * move).T.tolist()) for move in np.eye(3, 2, -1)
    )
    columns = []
    for end in ends:
        azimuth, _, metres = map(np.array, Geod(ellps='WGS84').inv(*start, *end))
        columns.append(metres / step * [np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))])
    return np.array(columns).T


def to_units(moves: np.ndarray, xy: np.ndarray, crs: CRS | None) -> np.ndarray:
    """Turn moves in metres east and north into steps in a CRS.

    Args:
        moves: ``(N, 2)``.
        xy: Where each starts, ``(N, 2)``.
        crs: That of *xy* and of the result.
    """
    steps, some = np.zeros(moves.shape), moves.any(1)
    if some.any():
        steps[some] = np.linalg.solve(metres_per_unit(xy[some], crs), moves[some, :, None])[..., 0]
    return steps


def anchors_of(shapes: np.ndarray) -> np.ndarray:
    """Return a point inside each shape, ``(N, 2)``; that of an empty one is 0."""
    xy, index = shapely.get_coordinates(shapely.point_on_surface(shapes), return_index=True)
    anchors = np.zeros((len(shapes), 2))
    anchors[index] = xy
    return anchors


def translated(shapes: GeoSeries, moves: np.ndarray) -> GeoSeries:
    """Move each shape as a whole.

    Args:
        shapes: In any CRS.
        moves: Metres east and north, ``(N, 2)``.
    """
    result, some = shapes.to_numpy().copy(), moves.any(1)
    steps = to_units(moves[some], anchors_of(result[some]), shapes.crs)
    result[some] = shifted(result[some], steps)
    return GeoSeries(result, shapes.index, shapes.crs)


@dataclass(frozen=True, eq=False)
class Offsets:
    """The moves that put labels on the imagery, as measured at some objects.

    Attributes:
        anchors: A point of each object, ``(N, 2)``.
        field: The move of its neighbourhood, in metres east and north, ``(N, 2)``.
        own: Its further move, which is mostly 0.
        crs: The CRS of *anchors*, as WKT. Without one, moves are in their coordinates.
        pixel: A pixel's side in those coordinates.
        images: In pixel space, the name of the image that each object is on.
    """

    anchors: np.ndarray
    field: np.ndarray
    own: np.ndarray
    crs: str | None
    pixel: float
    images: Sequence[str] | None = None

    def state_dict(self) -> dict[str, Any]:
        """Return plain values for a checkpoint."""
        arrays = {name: getattr(self, name).tolist() for name in ('anchors', 'field', 'own')}
        return arrays | {'crs': self.crs, 'pixel': self.pixel, 'images': self.images}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> 'Offsets':
        """Read :meth:`state_dict`."""
        arrays = {name: np.reshape(state[name], (-1, 2)) for name in ('anchors', 'field', 'own')}
        return cls(**arrays, crs=state['crs'], pixel=state['pixel'], images=state['images'])

    def any(self) -> bool:
        """Say whether anything moves."""
        return bool(self.field.any() or self.own.any())

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._places(self.anchors, self.images))

    def _places(self, xy: np.ndarray, images: Any) -> np.ndarray:
        if self.images is None:
            return xy / self.pixel
        numbers = pd.Index(dict.fromkeys(self.images)).get_indexer(pd.Index(images))
        return xy / self.pixel + numbers[:, None] * IMAGE_SPACING

    def at(self, points: GeoDataFrame, own: bool = False) -> np.ndarray:
        """Return the moves at some places, in metres east and north, ``(N, 2)``.

        Args:
            points: Points, with the name of their image in ``source`` if they are in pixel space.
            own: Whether they are the anchors of objects, whose own moves are to be added.
        """
        if not self.any() or points.empty:
            return np.zeros((len(points), 2))
        shapes = points.geometry.to_crs(self.crs) if self.crs else points.geometry
        places = self._places(shapely.get_coordinates(shapes.to_numpy()), points.get('source'))
        distances, near = self._tree.query(places, np.arange(min(3, len(self.anchors))) + 1)
        # The median, and not a mean, keeps the border between two districts sharp.
        same_image = distances < (np.inf if self.images is None else IMAGE_SPACING / 2)
        near = np.where(same_image, near, near[:, :1])
        moves = np.median(self.field[near], 1) * same_image[:, :1]
        measured = own & (distances[:, :1] < 0.5)
        return np.where(measured, (self.field + self.own)[near[:, 0]], moves)

    def of(self, objects: GeoDataFrame) -> np.ndarray:
        """Return the moves of polygons; see :meth:`at`."""
        points = shapely.points(anchors_of(objects.geometry.to_numpy()))
        return self.at(objects.set_geometry(points, crs=objects.crs), own=True)

    def distance_to(self, other: 'Offsets') -> float:
        """Return by how many pixels the field has changed, at the 75th percentile."""
        points = GeoDataFrame(geometry=shapely.points(self.anchors), crs=self.crs)
        points['source'] = self.images
        change = to_units(self.field - other.at(points), self.anchors, points.crs) / self.pixel
        return float(np.percentile(np.append(np.hypot(*change.T), 0), 75))

    def __str__(self) -> str:
        """Describe the offset for the log."""
        return describe(self.field + self.own, self.crs is not None, int(self.own.any(1).sum()))


def describe(moves: np.ndarray, in_metres: bool, alone: int = 0) -> str:
    """Say in a sentence how far objects are moved.

    Args:
        moves: Each object's move east and north, ``(N, 2)``.
        in_metres: Whether those are in metres, and not in pixels.
        alone: How many have a move of their own.
    """
    lengths, unit = np.hypot(*moves.T), 'm' if in_metres else 'px'
    if not lengths.any():
        return 'No offset between the labels and the imagery was found.'
    east, north = np.median(moves[lengths > 0], 0)
    singly = f'; {alone:,} on their own' if alone else ''
    return (
        f'{np.count_nonzero(lengths):,} of {len(lengths):,} labels move onto the imagery, by '
        f'a median of {np.median(lengths[lengths > 0]):.2f} {unit} ({east:+.2f} east, '
        f'{north:+.2f} north) and at most {lengths.max():.2f} {unit}{singly}.'
    )
