"""The repaired map: the given labels with the additions and removals that passed review."""

import glob
import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame

from ..errors import InputError, listing
from ..files import refuse_existing
from ..sources.geometry import in_crs
from ..sources.legend import key
from ..sources.offsets import MOVE
from ..sources.overlap import alike, covered, overlaps, source_column
from ..sources.vectors.copying import copy_layer, driver_for, write_added
from ..sources.vectors.layer import Layer
from ..sources.vectors.origins import ORIGINS, origin_field, withdrawn
from ..sources.vectors.tables import UID, Changes
from .attributes import class_values, field_values, osm_tags
from .fitting import MapOffsets, on_imagery, without_slivers
from .osm import write_osm
from .removals import decide_removals, find_removed
from .rounds import Round, find_series
from .verdicts import decide, read_review

log = logging.getLogger(__name__)


def merge(
    review: Path,
    output: Path,
    min_score: float | None = None,
    labels: str | None = None,
    *,
    only_new: bool = False,
    tags: Mapping[str, str] | None = None,
    move_labels: bool = False,
) -> dict[str, int]:
    """Write the repaired map, or its new objects.

    Args:
        review: A reviewed ``corrections.gpkg``.
        output: A new GeoPackage, GeoJSON, FlatGeobuf, GeoParquet, Shapefile or OSM file.
        min_score: If given, pending additions with at least this score are taken too.
        labels: Where the given vector file is now, if it has moved.
        only_new: Whether to leave the given objects out, as an OSM file always does.
        tags: Attributes for the new objects.
        move_labels: Whether the given objects go onto the imagery, and not the new ones to them.

    Returns:
        How many features of each origin the map has, and how many objects were left out of it.
    """
    refuse_existing(output)
    is_osm = output.suffix.lower() == '.osm'
    if not is_osm:
        driver_for(output)
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f'--min-score {min_score} must be from 0 to 1.')
    named, series = Round.open(review), find_series([review])
    layer = _map_of(named, labels)
    decided = decide(series, named)
    taken = _taken(named, decided, min_score)
    gone, changed = find_removed(decide_removals(series, named), layer, named)

    # Objects are compared where the map has them.
    offsets, fitted = MapOffsets.read(named, layer), taken
    if offsets:
        fitted, decided = offsets.moved_back(taken), offsets.moved_back(decided)
    elif move_labels:
        log.warning(f'--move-labels moves nothing: no label of {review} has an offset.')
    values = class_values(named, taken, layer)
    class_field = named.vector_labels['class_field'] if named.vector_labels else 'class_id'
    origin, counts = origin_field(layer)
    columns = [name for name in (class_field, origin, UID) if name in layer.header.fields]
    outlines = pd.concat([decided.geometry, fitted.geometry[fitted['origin'] == 'pending']])
    near = layer.outlines(outlines, columns + source_column(named.georeferenced))
    near = near.drop(gone.index, errors='ignore')
    rejected = withdrawn(near, origin, decided, named.georeferenced)
    removed, near = near[rejected], near[~rejected]
    meant = offsets.in_line(near) if offsets else near
    mapped = _already_mapped(taken, fitted, meant, class_field, values, named.georeferenced)

    new = taken[~mapped]
    if offsets and not move_labels:
        new = without_slivers(fitted[~mapped], near, named.georeferenced)
    values = {name: [own[n] for n in np.flatnonzero(~mapped)] for name, own in values.items()}
    report = {'skipped as already mapped': int(mapped.sum())}
    if only_new or is_osm:
        counts = Counter(new['origin'])
        if len(gone) + len(removed):
            log.warning(
                f'{output} holds new objects alone. Remove {len(gone) + len(removed):,} by hand.'
            )
    else:
        counts += Counter(new['origin'])
        for rows in (removed, gone):
            counts -= Counter(rows.reindex(columns=[origin])[origin].astype(object).fillna('given'))
        report |= {'removed as rejected': len(removed), 'removed as gone': len(gone)}
        report |= {'not removed, as changed since the export': changed}
    if is_osm:
        own = osm_tags(len(new), values if named.vector_labels else {}, tags or {}, layer)
        write_osm(output, new.geometry, own, (new['origin'] == 'accepted').tolist())
    else:
        values = field_values(new, values, tags or {}, layer, origin)
        moves = offsets.moves() if offsets and move_labels and not only_new else {}
        wrap = bool(new.crs and new.crs.is_geographic) and not layer.extent[2] > 180
        added = in_crs(new.geometry, layer.crs_in_use, wrap)
        left_out = [*removed.index, *gone.index]
        changes = Changes(left_out, added, values, origin, moves)
        (write_added if only_new else copy_layer)(layer, output, changes)
        report['moved onto the imagery'] = len(moves.keys() - set(left_out))
    report = {name: counts[name] for name in ORIGINS} | report
    always = 'accepted' if only_new or is_osm else 'given'
    return {name: count for name, count in report.items() if count or name == always}


def _already_mapped(
    taken: GeoDataFrame,
    fitted: GeoDataFrame,
    near: GeoDataFrame,
    class_field: str | None,
    values: dict[str, list[Any]],
    georeferenced: bool,
) -> np.ndarray:
    """Mark the objects that the map has by now; *fitted* is where it would have them."""
    pairs = overlaps(fitted, near, georeferenced)
    mapped = covered(pairs, len(taken))
    if class_field:
        classes = pd.Series(map(key, values[class_field]), dtype=object)
        own = alike(pairs, classes, near[class_field].astype(object).map(key))
        unclear = mapped & ~covered(pairs[own], len(taken))
        mapped[unclear] = ~_proposed_over_labels(taken[unclear], georeferenced)
    return mapped


def _map_of(named: Round, moved: str | None) -> Layer:
    """Return the user's vector layer, or the review file's tracing of their masks."""
    source = named.vector_labels
    if source is None:
        if moved:
            raise InputError(
                f'--labels is for vector labels, but {named.path} was made from masks.'
            )
        rows = named.run['inputs'].get('map_rows')
        where = "origin = 'given'" if rows is None else f"origin = 'given' AND fid <= {rows}"
        return Layer(str(named.path), 'review file', 'labels', needs_crs=False, where=where)
    files = [source, *named.run['inputs'].get('further_labels', ())]
    path, *more = [moved] if moved else (_present(named, file) for file in files)
    log.info(f'Merging into {listing([path, *more])}')
    return Layer(
        path,
        '--labels',
        name=source['layer'],
        crs=source['crs'],
        line_width=source.get('line_width'),
        select=source.get('where'),
        more=tuple(more),
        bbox=source.get('bbox') and tuple(source['bbox']),
    )


def _present(named: Round, source: dict[str, Any]) -> str:
    places = named.places(source)
    path = next((p for p in places if p.exists() or glob.glob(str(p), recursive=True)), None)
    if path is None:
        raise InputError(
            f'{source["path"]}, the map that {named.path} is about, is gone. Name it with '
            "--labels. If it is lost, save the review file's layer `labels`, which is the part "
            'near the imagery, as a file and name that.'
        )
    return str(path)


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


def _proposed_over_labels(rows: GeoDataFrame, georeferenced: bool) -> np.ndarray:
    """Mark the objects that lay on another class at their export, as a pond may in a meadow.

    The others have been mapped since, though under another class.
    """
    result = np.zeros(len(rows), bool)
    for path, positions in rows.groupby('round').indices.items():
        own = rows.iloc[positions]
        layer = Layer(str(path), 'review file', 'labels', needs_crs=False)
        columns = [name for name in (*MOVE, 'source') if name in layer.header.fields]
        labels = on_imagery(layer.outlines(own.geometry, columns))
        result[positions] = covered(overlaps(own, labels, georeferenced), len(own))
    return result
