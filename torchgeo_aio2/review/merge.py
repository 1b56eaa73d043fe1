"""The repaired map: the given labels with the additions that passed review."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from geopandas import GeoDataFrame

from ..errors import InputError
from ..files import refuse_existing
from ..sources.geometry import in_crs
from ..sources.legend import key, name_of
from ..sources.overlap import alike, covered, overlaps
from ..sources.vectors.copying import copy_layer, driver_for
from ..sources.vectors.layer import Layer
from ..sources.vectors.origins import ORIGINS, origin_field, withdrawn
from ..sources.vectors.tables import Changes, decoded, is_text
from .rounds import Round, find_series
from .verdicts import decide, read_review

log = logging.getLogger(__name__)


def merge(
    review: Path, output: Path, min_score: float | None = None, labels: str | None = None
) -> dict[str, int]:
    """Write the repaired map.

    Args:
        review: A reviewed ``corrections.gpkg``.
        output: A new GeoPackage, GeoJSON, FlatGeobuf or GeoParquet file.
        min_score: If given, pending additions with at least this score are taken too.
        labels: Where the given vector file is now, if it has moved.

    Returns:
        How many features of each origin the map has, and how many objects were left out of it.
    """
    refuse_existing(output)
    driver_for(output)
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f'--min-score {min_score} must be from 0 to 1.')
    named = Round.open(review)
    layer = _map_of(named, labels)
    decided = decide(find_series([review]), named)
    taken = _taken(named, decided, min_score)

    vector = named.vector_labels
    class_field = vector['class_field'] if vector else 'class_id'
    values = _class_values(named, taken, layer)
    origin, counts = origin_field(layer)
    columns = [name for name in (class_field, origin) if name in layer.header.fields]
    outlines = pd.concat([decided.geometry, taken.geometry[taken['origin'] == 'pending']])
    near = layer.outlines(outlines, columns + ['source'] * (not named.georeferenced))
    rejected = withdrawn(near, origin, decided, named.georeferenced)
    removed, near = near[rejected], near[~rejected]

    pairs = overlaps(taken, near, named.georeferenced)
    mapped = covered(pairs, len(taken))
    if class_field:
        classes = pd.Series(map(key, values[class_field]), dtype=object)
        own = alike(pairs, classes, near[class_field].astype(object).map(key))
        unclear = mapped & ~covered(pairs[own], len(taken))
        mapped[unclear] = ~_proposed_over_labels(taken[unclear], named.georeferenced)

    values[origin] = taken['origin'].tolist()
    new = np.flatnonzero(~mapped)
    added = in_crs(taken.geometry.iloc[new], layer.crs_in_use)
    values = {name: [own[n] for n in new] for name, own in values.items()}
    copy_layer(layer, output, Changes(removed.index, added, values, origin))

    counts += Counter(values[origin])
    counts -= Counter(removed[origin] if len(removed) else ())
    report = {name: counts[name] for name in ORIGINS}
    report |= {'skipped as already mapped': int(mapped.sum()), 'removed as rejected': len(removed)}
    return {name: count for name, count in report.items() if count or name == 'given'}


def _map_of(named: Round, moved: str | None) -> Layer:
    """Return the user's vector layer, or the review file's tracing of their masks."""
    source = named.vector_labels
    if source is None:
        if moved:
            raise InputError(
                f'--labels is for vector labels, but {named.path} was made from masks.'
            )
        rows = named.run['inputs'].get('map_rows')
        where = "origin = 'given'" + f' AND fid <= {rows}' * (rows is not None)
        return Layer(str(named.path), 'review file', 'labels', needs_crs=False, where=where)
    path = moved or next((place for place in named.places(source) if place.exists()), None)
    if path is None:
        raise InputError(
            f'{source["path"]}, the map that {named.path} is about, is gone. Name it with '
            "--labels. If it is lost, save the review file's layer `labels`, which is the part "
            'near the imagery, as a file and name that.'
        )
    log.info(f'Merging into {path}')
    return Layer(str(path), '--labels', source['layer'], source['crs'], source.get('line_width'))


def _taken(named: Round, decided: GeoDataFrame, min_score: float | None) -> GeoDataFrame:
    """Return the objects that belong in the map, with their ``origin``."""
    pending = read_review(named.path).query('verdict == "pending"').assign(round=named.path)
    pairs = overlaps(pending, decided, named.georeferenced)
    # A verdict on a part of an object keeps the whole from being taken unseen.
    judged = covered(pairs, len(pending))
    judged[pairs['a'][pairs['of_b'] > 0.5]] = True
    pending = pending[~judged]
    accepted = decided[decided['verdict'] == 'accept'].assign(origin='accepted')
    chosen = pending[pending['score'] >= (np.inf if min_score is None else min_score)]
    taken = pd.concat([accepted, chosen.assign(origin='pending')], ignore_index=True)
    if taken.empty and len(pending):
        way_out = 'give --min-score' if min_score is None else 'lower --min-score'
        log.warning(f'No addition is taken. Accept some in QGIS and save, or {way_out}.')
    return taken


def _class_values(named: Round, taken: GeoDataFrame, layer: Layer) -> dict[str, list[Any]]:
    """Return the fields that give new objects their class and, in pixel space, their image."""
    if named.vector_labels:
        field = named.vector_labels['class_field']
        return {field: _spelled(taken['value'], layer, field)} if field else {}
    today = {key(row['value']): row for row in named.run['classes']}
    if unknown := set(map(key, taken['value'])) - today.keys():
        raise InputError(
            f'An accepted object has the class {unknown.pop()!r}, which {named.path} lacks. '
            'Reject it, or merge a round that has the class.'
        )
    rows = [today[key(value)] for value in taken['value']]
    values = {'class_id': [row['id'] for row in rows], 'class_name': [row['name'] for row in rows]}
    return values if named.georeferenced else values | {'source': taken['source'].tolist()}


def _spelled(values: pd.Series, layer: Layer, field: str) -> list[Any]:
    """Spell class values as the user's field does."""
    wanted = {key(value): value for value in values}
    spelling: dict[Any, Any] = {}
    for _, table in layer.batches([field], geometry=False):
        column = decoded(table[field])
        for value in column.unique().to_pylist():
            spelling.setdefault(key(value), value)
        if wanted.keys() <= spelling.keys():
            break
    for own in wanted.keys() - spelling.keys():
        if column.type == pa.bool_():
            spelling[own] = own in ('yes', 1)
        else:
            spelling[own] = name_of(wanted[own]) if is_text(column.type) else own
    return [spelling[key(value)] for value in values]


def _proposed_over_labels(rows: GeoDataFrame, georeferenced: bool) -> np.ndarray:
    """Mark the objects that lay on another class at their export, as a pond may in a meadow.

    The others have been mapped since, though under another class.
    """
    result = np.zeros(len(rows), bool)
    for path, positions in rows.groupby('round').indices.items():
        own = rows.iloc[positions]
        layer = Layer(str(path), 'review file', 'labels', needs_crs=False)
        labels = layer.outlines(own.geometry, ['source'] * (not georeferenced))
        result[positions] = covered(overlaps(own, labels, georeferenced), len(own))
    return result
