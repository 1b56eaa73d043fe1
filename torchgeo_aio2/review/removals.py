"""Given objects that the imagery does not show: proposing them, and reading their verdicts."""

import re
from collections.abc import Iterable
from hashlib import blake2s
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from ..sources import key
from ..sources.geometry import repaired
from ..sources.legend import CLASS_INDEX, TRACED
from ..sources.overlap import overlaps, unchanged
from ..sources.vectors.layer import Layer
from ..sources.vectors.origins import is_ours
from ..tuning import SAME_OBJECT
from .geopackage import LABEL_FIELDS, REMOVAL_FIELDS, read_table
from .rounds import Round, Series
from .verdicts import DECISIVE, REMOVAL_RECORD, comparable, read_removals, unpacked

#: The columns that an export gives labels for its own use.
OURS = (CLASS_INDEX, TRACED)


def checksums(attributes: pd.DataFrame) -> list[str]:
    """Return a digest of each feature's attributes, by which a later change to them shows."""
    names = {name: re.sub('(_given)+$', '', name) for name in attributes}
    names = {name: own for name, own in names.items() if not is_ours(own) and own != 'geometry'}
    digests = []
    for _, row in attributes[list(names)].astype(object).iterrows():
        cells = sorted((names[n], repr(key(v))) for n, v in row.items() if key(v) is not None)
        digests.append(blake2s(repr(cells).encode(), digest_size=8).hexdigest())
    return digests


def propose_removals(
    labels: Iterable[GeoDataFrame],
    scores: np.ndarray,
    decided: GeoDataFrame | None,
    georeferenced: bool,
) -> GeoDataFrame:
    """Return the layer ``removals``, most surely absent first.

    Args:
        labels: The rows of the layer ``labels`` that are the user's map, by their positions.
        scores: How surely each is absent, from 0 to 1; NaN if it is not to be proposed.
        decided: The removals of earlier rounds, in the same CRS. Rejected ones do not come back.
        georeferenced: Whether the coordinates are those of a map.
    """
    rows = pd.concat(chunk[np.isfinite(scores[chunk.index])] for chunk in labels)
    rows = rows.iloc[np.argsort(-scores[rows.index], kind='stable')]
    own = [name for name in rows if name not in ('geometry', *LABEL_FIELDS) and name not in OURS]
    sources = [None] * len(rows) if georeferenced else rows['source'].tolist()
    shapes = shapely.to_wkb(shapely.normalize(rows.geometry.to_numpy()))
    places = (
        wkb + Path(name or '').name.encode() for wkb, name in zip(shapes, sources, strict=True)
    )
    rows = rows[['geometry', 'given_id', 'class_id', 'class_name', 'dx_m', 'dy_m']].assign(
        uid=[blake2s(place, digest_size=8).hexdigest() for place in places],
        score=scores[rows.index].round(6),
        verdict='pending',
        note=None,
        source=sources,
        checksum=checksums(rows[own]),
    )
    if decided is not None:
        rows = rows[unchanged(repaired(rows), decided, georeferenced) < 0]
    return rows[[*REMOVAL_FIELDS, 'geometry']]


def decide_removals(series: Series, like: Round | None = None) -> GeoDataFrame:
    """Return each accepted or rejected removal once, with the verdict of the latest round on it.

    Args:
        series: The rounds.
        like: The round whose CRS and image names the result has; default the latest.
    """
    like = like or series.rounds[-1]
    rounds = [(own.exported, read_removals(own.path)) for own in series.rounds]
    rounds += [
        (old['exported'], unpacked(old['removals'])) for _, old in series.gone if 'removals' in old
    ]
    crs = read_table(like.path, 'additions', max_features=1).crs
    images = None if like.georeferenced else dict.fromkeys(like.run['inputs']['images'])
    kept = GeoDataFrame(columns=REMOVAL_RECORD, geometry=[], crs=crs)
    for _, rows in sorted(rounds, key=lambda pair: pair[0]):
        rows = rows[rows['verdict'].isin(DECISIVE)].reindex(columns=kept.columns)
        if len(rows):
            rows = comparable(rows.astype(dict.fromkeys(REMOVAL_RECORD, object)), crs, images)
            kept = pd.concat(
                [kept[unchanged(kept, rows, like.georeferenced) < 0], rows], ignore_index=True
            )
    return kept


def find_removed(decided: GeoDataFrame, layer: Layer, named: Round) -> tuple[GeoDataFrame, int]:
    """Find accepted removals in a map, by outline and attributes: ids may be only row numbers.

    Args:
        decided: What :func:`decide_removals` returned.
        layer: The map.
        named: The round that is merged.

    Returns:
        The features to remove, and the number of objects that stay because they have changed.
    """
    accepted = decided[decided['verdict'] == 'accept']
    near = layer.outlines(accepted.geometry, None)
    if near.empty:
        return near, 0
    found = unchanged(near, accepted, named.georeferenced)
    same = found >= 0
    if named.vector_labels:
        recorded = accepted['checksum'].to_numpy()[found[same]]
        same[same] = recorded == np.array(checksums(near[same].drop(columns='geometry')), object)
    # One that is nowhere to be seen has been removed already.
    pairs = overlaps(accepted, near, named.georeferenced)
    return near[same], len(set(pairs['a'][pairs['iou'] >= SAME_OBJECT]) - set(found[same]))
