"""Fitting additions, which lie on the imagery, to a map that lies off it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from ..sources.geometry import groups, polygonal, repaired
from ..sources.offsets import MOVE, Offsets, anchors_of, translated
from ..sources.overlap import near_pairs, overlaps, source_column, unchanged
from ..sources.vectors.layer import Layer
from .geopackage import read_table
from .rounds import Round


def on_imagery(labels: GeoDataFrame) -> GeoDataFrame:
    """Move the rows of a layer ``labels`` by their offsets; those of format 1 have none."""
    moves = labels.reindex(columns=MOVE).astype(float).fillna(0).to_numpy()
    return labels.set_geometry(translated(labels.geometry, moves))


@dataclass(frozen=True)
class MapOffsets:
    """How far a map lies from the imagery, as the map is now.

    Attributes:
        labels: The given objects that it still has, where they lie on the imagery, with their
            ``MOVE``, and in ``key`` their key in the map if they have yet to be moved there.
        georeferenced: Whether the coordinates are those of a map.
    """

    labels: GeoDataFrame
    georeferenced: bool

    @classmethod
    def read(cls, named: Round, layer: Layer) -> 'MapOffsets | None':
        """Find a round's labels in the map; return None if none of them was moved.

        Args:
            named: The round.
            layer: The map. It may have been edited since, or moved by an earlier merge.
        """
        moved = {'where': 'dx_m != 0 OR dy_m != 0', 'max_features': 1, 'columns': MOVE}
        if named.run['format_version'] < 2 or read_table(named.path, 'labels', **moved).empty:
            return None
        columns = source_column(named.georeferenced)
        given = read_table(named.path, 'labels', columns=[*MOVE, 'origin', *columns])
        given = repaired(given[given['origin'] == 'given'])
        labels = repaired(on_imagery(given))
        features = layer.outlines(pd.concat([given.geometry, labels.geometry]), columns)
        before, after = (unchanged(own, features, named.georeferenced) for own in (given, labels))
        labels[MOVE] = labels[MOVE].mul(after < 0, axis=0)
        labels['key'] = np.append(features.index, -1)[np.where(after < 0, before, -1)]
        return cls(labels[(before >= 0) | (after >= 0)], named.georeferenced)

    def moves(self) -> dict[int, np.ndarray]:
        """Return the move, in metres east and north, of each feature of the map that has one."""
        rows = self.labels[self.labels['key'] >= 0]
        return dict(zip(rows['key'].tolist(), rows[MOVE].to_numpy(), strict=True))

    def in_line(self, features: GeoDataFrame) -> GeoDataFrame:
        """Put those of a map's features that are off on their own in line with their neighbours."""
        rows = self.moved_back(self.labels[self.labels['key'].isin(features.index)])
        shapes = features.geometry.copy()
        shapes[rows['key']] = rows.geometry.to_numpy()
        return features.set_geometry(shapes)

    def moved_back(self, additions: GeoDataFrame) -> GeoDataFrame:
        """Move polygons from the imagery to the map. Those that touch stay together."""
        labels, own = self.labels, self.labels[MOVE].to_numpy()
        if additions.empty or not own.any():
            return additions
        anchors, crs = anchors_of(labels.geometry.to_numpy()), labels.crs and labels.crs.to_wkt()
        images = None if self.georeferenced else labels['source'].tolist()
        side = np.median(shapely.area(labels.geometry.to_numpy())) ** 0.5
        points = additions.set_geometry(additions.representative_point())
        moves = Offsets(anchors, own, 0 * own, crs, side / 20, images).at(points)
        group = groups(near_pairs(additions, additions, self.georeferenced), len(additions))
        shared = pd.DataFrame(moves).groupby(group).transform('median').to_numpy().copy()
        # A wall that is shared with a given object stays so, unless that one moved on its own.
        for a, b in near_pairs(additions, labels, self.georeferenced).T:
            if np.hypot(*(own[b] - moves[a])) <= np.hypot(*moves[a]) / 4:
                shared[group == group[a]] = own[b]
        return additions.set_geometry(translated(additions.geometry, -shared))


def without_slivers(
    moved: GeoDataFrame, features: GeoDataFrame, georeferenced: bool
) -> GeoDataFrame:
    """Cut off what moving has pushed over a neighbour's wall.

    Args:
        moved: The additions.
        features: The map's objects, in the same CRS. One that covers most of an addition is what
            that lies on, such as a meadow under a pond.
        georeferenced: Whether the coordinates are those of a map.
    """
    others = pd.concat([moved, features], ignore_index=True)
    pairs = overlaps(moved, others, georeferenced).query('a < b and 0 < of_a < 0.5 and of_b < 0.5')
    shapes, walls = moved.geometry.to_numpy().copy(), others.geometry.to_numpy()
    for a, b in pairs[['a', 'b']].to_numpy():
        shapes[a] = polygonal([shapes[a] - walls[b]])[0]
    return moved.set_geometry(shapes, crs=moved.crs)
