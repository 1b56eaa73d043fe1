"""The field that says which features of a map an earlier merge added."""

from collections import Counter
from typing import Any

import numpy as np
from geopandas import GeoDataFrame

from ..overlap import covered, overlaps
from .layer import Layer
from .tables import UID, flat, free_name

ORIGINS = ('given', 'accepted', 'pending')
NAMES = ('origin', 'aio2_origin')


def is_ours(field: str) -> bool:
    """Say whether a field may be one that a merge adds."""
    return field in (NAMES[0], 'fid') or field.startswith('aio2_')


def origin_field(layer: Layer) -> tuple[str, Counter[str]]:
    """Return the name that the field has or is to have, and how many features have each origin.

    A map that was merged before keeps its field; a user's namesake is left alone.
    """
    header = layer.header
    for name in reversed([f for f in header.fields if f == NAMES[0] or f.startswith(NAMES[1])]):
        if (counts := _count_origins(layer, name)) is not None:
            return name, counts
    taken = [*header.fields, header.id or '']
    name = NAMES[0] if free_name(NAMES[0], taken) == NAMES[0] else free_name(NAMES[1], taken)
    return name, Counter(given=header.count)


def _count_origins(layer: Layer, name: str) -> Counter[str] | None:
    """Count the values of a field, or return None if they show that it is not ours."""
    counts: Counter[Any] = Counter()
    for _, table in layer.batches([name], geometry=False):
        found = flat(table[name]).value_counts().to_pylist()
        counts.update({row['values']: row['counts'] for row in found})
        if counts.keys() - {None, *ORIGINS}:
            return None
    empty = counts.pop(None, 0)
    return counts + Counter(given=empty) if counts or not empty else None


def withdrawn(
    features: GeoDataFrame, origin: str, decided: GeoDataFrame, georeferenced: bool
) -> np.ndarray:
    """Mark the features that a merge added and a reviewer has since rejected.

    Args:
        features: Valid polygons of a map.
        origin: The name of their field of origins, if they have one.
        decided: Accepted and rejected objects, in the same CRS.
        georeferenced: Whether both are georeferenced.
    """
    result = np.zeros(len(features), bool)
    if origin in features:
        ours = features[origin].isin(ORIGINS[1:]).to_numpy(bool)
        pairs, count = overlaps(features[ours], decided, georeferenced), ours.sum()
        accept = decided['verdict'].to_numpy()[pairs['b']] == 'accept'
        # An outline that was drawn over a rejected one stays.
        upheld = np.bincount(pairs['a'][accept], pairs['of_a'][accept], count) > 0.95
        result[ours] = covered(pairs[~accept], count) & ~upheld
    if UID in features:  # A merge may have moved them away from their outlines on the imagery.
        accepted, rejected = (decided['uid'][decided['verdict'] == v] for v in ('accept', 'reject'))
        uids = features[UID].astype(object)
        lone = ~uids.isin(accepted) & uids.isin(rejected.dropna())
        met = overlaps(features[lone], decided[decided['verdict'] == 'accept'], georeferenced)
        result[lone.to_numpy(bool)] |= ~covered(met, lone.sum())
    return result
