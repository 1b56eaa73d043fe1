"""From whole predicted areas to scored objects, and from those to outlines."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries

from .. import tuning
from ..sources import CLASS_INDEX, Mosaic, PolygonIndex, to_mosaic_crs
from ..sources.geometry import polygonal, transformed
from ..sources.sizes import ClassStyle
from .outlines import Pen
from .parting import is_fragment, part
from .topology import draw_all, windows_of
from .windows import BLOCK

#: What is known of an object between tracing and drawing, besides its geometry.
COLUMNS = {CLASS_INDEX: int, 'pixels': float, 'credit': float, 'edge': float, 'direction': complex}
NO_OBJECTS = pd.DataFrame(columns=[*COLUMNS, 'geometry', 'source', 'drawn']).astype(COLUMNS)
#: An area with a side of more pixels than this is no group of countable things, and stays whole.
MAX_PARTED_SIDE = 4096


def rank_keys(rows: pd.DataFrame, pixel: float) -> np.ndarray:
    """Return the ``(3, N)`` keys by which ``np.lexsort`` puts objects best first.

    Args:
        rows: The objects. Their ``geometry`` settles ties of their ``score``.
        pixel: A pixel's side in the geometry's units.
    """
    corners = (shapely.bounds(rows['geometry'].to_numpy()) / pixel).round(3)
    return np.array([corners[:, 0], corners[:, 3], -rows['score'].to_numpy(float)])


def best_first(rows: pd.DataFrame, pixel: float) -> pd.DataFrame:
    """Sort objects by their :func:`rank_keys`."""
    return rows.iloc[np.lexsort(rank_keys(rows, pixel))]


def least_area(style: ClassStyle, min_area: float | None, mosaic: Mosaic) -> float:
    """Return the least area of an object, in a mosaic's pixels.

    Args:
        style: That of its class.
        min_area: The setting, in square metres.
        mosaic: The imagery.
    """
    if min_area is None:
        return float(np.clip(tuning.SMALL_SHARE * style.small, *tuning.MIN_AREA_RANGE))
    return min_area / (mosaic.pixel_area or 1)


@dataclass(frozen=True)
class Drafter:
    """Parts, scores and draws objects; one block's and those on seams alike.

    Attributes:
        first: The mosaic whose CRS the results are in.
        styles: What each class's given objects look like.
        pens: What draws each class.
        parted: The classes whose objects are parted by their outlines.
        replaceable: The classes of given objects on which those of another class may lie.
        min_area: The setting.
    """

    first: Mosaic
    styles: Mapping[int, ClassStyle]
    pens: Mapping[int, Pen]
    parted: list[int]
    replaceable: list[int]
    min_area: float | None

    def in_crs(self, shapes: np.ndarray, mosaic: Mosaic) -> np.ndarray:
        """Bring shapes from a mosaic's pixels into the CRS of the results.

        Args:
            shapes: Valid polygons.
            mosaic: The imagery.
        """
        shapes = transformed(shapes, mosaic.transform)
        if mosaic.georeferenced and mosaic.coordinate_space != self.first.coordinate_space:
            shapes = to_mosaic_crs(GeoSeries(shapes, crs=mosaic.crs), self.first).to_numpy()
        return shapes

    def objects(self, areas: pd.DataFrame, mosaic: Mosaic) -> pd.DataFrame:
        """Turn whole areas into objects that are yet to be drawn, in the CRS of the results.

        Args:
            areas: Rows of a :class:`Tracer`.
            mosaic: The imagery in whose pixels they are.

        Returns:
            ``COLUMNS``, in which ``credit`` is the score times the pixels; ``geometry``, ``source``
            and the empty ``drawn``.
        """
        parts = [NO_OBJECTS]
        for c, own in areas.groupby(CLASS_INDEX):
            parts += self._objects(own, c, mosaic)
        rows = pd.concat([own[[*COLUMNS, 'geometry']] for own in parts], ignore_index=True)
        rows, polygons = rows.astype(COLUMNS), rows['geometry'].to_numpy()
        sources = np.zeros(len(rows), int)
        if len(mosaic.scenes) > 1 and len(rows):
            files = shapely.STRtree(shapely.box(*np.array(mosaic.boxes).T))
            row, file = files.query_nearest(shapely.point_on_surface(polygons))
            sources[:] = len(mosaic.scenes)
            np.minimum.at(sources, row, file)
        return rows.assign(
            source=np.array([scene.name for scene in mosaic.scenes], object)[sources],
            direction=rows['direction'] * np.exp(4j * self._convergence(mosaic)),
            geometry=polygonal(self.in_crs(polygons, mosaic)),
            drawn=None,
        )

    def _objects(self, own: pd.DataFrame, c: int, mosaic: Mosaic) -> list[pd.DataFrame]:
        typical, least = self.styles[c].typical, least_area(self.styles[c], self.min_area, mosaic)
        own = own[(own['pixels'] >= least) | (own['edge'] > 0)]  # Another mosaic may go on.
        bounds = shapely.bounds(own['geometry'].to_numpy()).reshape(-1, 4)
        parted = ((bounds[:, 2:] - bounds[:, :2]).max(1) <= MAX_PARTED_SIDE) & (c in self.parted)
        found = []
        for _, near in own[parted].groupby(list(bounds[parted, :2].T // BLOCK)):
            rows = part(np.concatenate([p for parts in near['parts'] for p in parts]), typical)
            rows = rows[(rows['pixels'] >= least) | (rows['edge'] > 0)]
            found.append(rows.assign(credit=rows['score'] * rows['pixels'], **{CLASS_INDEX: c}))
        # The mean probability, lowered for an object that is small or lies along a label.
        own, usual = own[~parted], min(typical, tuning.FULL_SCORE_PIXELS)
        size = (own['pixels'] / (tuning.SMALL_SHARE * usual)).clip(upper=1)
        credit = own['probability'] * size * (1 - own['near_label'] / own['pixels'])
        return [*found, own.assign(credit=credit)]

    def _convergence(self, mosaic: Mosaic) -> float:
        """Return the angle by which a mosaic's CRS is turned in that of the results."""
        if mosaic.crs == self.first.crs:
            return 0
        x, y = mosaic.transform @ (mosaic.box.x1 / 2, mosaic.box.y1 / 2)
        east = GeoSeries([shapely.LineString([(x, y), (x + mosaic.pixel_size, y)])], crs=mosaic.crs)
        (x0, y0), (x1, y1) = to_mosaic_crs(east, self.first).iloc[0].coords
        return np.arctan2(y1 - y0, (x1 - x0) * self.first.narrowing(y0))

    def settle(
        self,
        rows: pd.DataFrame,
        mosaic: Mosaic,
        given: PolygonIndex,
        ground: np.ndarray,
        unknown: np.ndarray,
    ) -> tuple[GeoDataFrame, pd.DataFrame]:
        """Draw the objects on which nothing that is still unknown can have any bearing.

        An object gives way to better ones beside it. It waits if it lies near unknown ground, or
        beside a better one that waits. So the result is that of drawing all at once, best first.

        Args:
            rows: Rows of :meth:`objects`, and any that have waited.
            mosaic: In pixel space, the image that they are on.
            given: The given objects, where they lie on the imagery.
            ground: Polygons that make up the ground on which objects may be added.
            unknown: Polygons in which further objects may yet be found.

        Returns:
            The finished additions; and the rows that wait, with their drawn neighbours.
        """
        rows = rows.assign(score=(rows['credit'] / rows['pixels']).clip(0, 1).round(6))
        rows = best_first(rows, self.first.pixel_size)
        windows, fresh = windows_of(rows['geometry'].to_numpy(), self.first), rows['drawn'].isna()
        # An unknown object's own window reaches as far again.
        near = shapely.STRtree(unknown).query(windows_of(windows, self.first), 'intersects')[0]
        is_open = np.isin(np.arange(len(rows)), near) & fresh.to_numpy()
        kept = is_open | ~self._is_speck(rows)
        rows, windows, is_open = rows[kept], windows[kept], is_open[kept]
        fresh = rows['drawn'].isna().to_numpy()

        a, b = shapely.STRtree(windows).query(windows)
        waits, gives_way = is_open.copy(), fresh[a] & ((b < a) | is_open[b])
        while (more := gives_way & waits[b] & ~waits[a]).any():
            waits[a[more]] = True

        ready = rows[~waits]
        space = self.first if self.first.georeferenced else mosaic
        shapes, touches, cut = draw_all(
            ready, windows[~waits], given, ground, self.pens, self.replaceable, space
        )
        drawn = rows['drawn'].to_numpy().copy()
        drawn[~waits] = shapes
        needed = waits.copy()
        needed[b[waits[a]]] = True

        cut &= ready['edge'].to_numpy() > 0
        cells = {
            CLASS_INDEX: ready[CLASS_INDEX].to_numpy(),
            'source': ready['source'].to_numpy(),
            'score': (ready['score'].to_numpy() * np.where(cut, tuning.EDGE_SCORE, 1)).round(6),
            'flags': np.array([None, 'edge', 'touches', 'edge,touches'])[cut + 2 * touches],
        }
        done = GeoDataFrame(cells, geometry=shapes, crs=self.first.crs)
        new = fresh[~waits] & ~shapely.is_empty(shapes)
        return done[new], rows.drop(columns='score').assign(drawn=drawn)[needed]

    def _is_speck(self, rows: pd.DataFrame) -> np.ndarray:
        typical = rows[CLASS_INDEX].map({c: self.styles[c].typical for c in self.parted})
        least = rows[CLASS_INDEX].map({c: pen.least for c, pen in self.pens.items()})
        small = (rows['edge'] > 0) & (rows['pixels'] < least)
        return (small | is_fragment(rows['score'], rows['pixels'], typical)).to_numpy(bool)
