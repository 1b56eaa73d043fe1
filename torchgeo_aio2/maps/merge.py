"""The repaired map: the given labels with the additions that passed review."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
import shapely
from geopandas import GeoDataFrame

from ..errors import InputError
from ..files import refuse_existing
from .geopackage import LABEL_FIELDS, read_run, read_table
from .legend import key
from .vectors import Layer
from .verdicts import read_review, tally
from .writing import write_layer

log = logging.getLogger(__name__)
ORIGIN = 'origin'


def merge(
    review: Path, output: Path, min_score: float | None = None, labels: str | None = None
) -> pd.Series:
    """Write the repaired map, and return how many features of each origin it has.

    Args:
        review: A reviewed ``corrections.gpkg``.
        output: A new GeoPackage, GeoJSON or GeoParquet file.
        min_score: If given, pending additions with at least this score are taken too.
        labels: Where the given vector file is now, if it has moved.
    """
    refuse_existing(output)
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f'--min-score {min_score} must be from 0 to 1.')
    run, additions = read_run(review), read_review(review)
    log.info(f'{review}: {tally(additions)}')
    taken = additions['verdict'] == 'accept'
    if min_score is not None:
        taken |= (additions['verdict'] == 'pending') & (additions['score'] >= min_score)
    if not taken.any() and (additions['verdict'] == 'pending').any():
        log.warning('No addition is taken. Accept some in QGIS and save, or give --min-score.')
    additions = additions[taken]
    additions[ORIGIN] = additions['verdict'].replace({'accept': 'accepted'})

    stored = read_table(review, 'labels')
    carried = stored[ORIGIN] != 'given'  # Accepted in earlier rounds.
    values = {row['id']: row['value'] for row in run['classes']}
    earlier = stored[carried].assign(value=lambda rows: rows['class_id'].map(values))
    new = pd.concat([earlier, additions], ignore_index=True)
    sources = run['inputs']['vector_labels']
    given = _given(stored[~carried], sources, review, labels)

    origin = next(n for n in (ORIGIN, 'aio2_origin') if _is_free_or_ours(given, n))
    given[origin] = given[origin].fillna('given') if origin in given else 'given'
    added = GeoDataFrame({origin: new[ORIGIN]}, geometry=new.geometry)
    if not sources:
        added[given.columns.drop([origin, 'geometry'])] = new[
            given.columns.drop([origin, 'geometry'])
        ]
    elif field := sources[0]['class_field']:
        added[field] = _like(new['value'], given[field])
    added = added.to_crs(given.crs) if added.crs and given.crs else added
    if (given.geom_type == 'Polygon').all():  # Keep a layer of single parts one.
        added = added.explode()
    # Nullable types, or an integer attribute that the additions lack would become a float.
    nullable = given.select_dtypes(['integer', 'bool']).convert_dtypes().dtypes.to_dict()
    merged = pd.concat([given.astype(nullable), added], ignore_index=True)
    write_layer(merged, output, sources[0]['layer'] if sources else 'labels')
    return merged[origin].value_counts()


def _given(
    stored: GeoDataFrame, sources: list[dict[str, Any]], review: Path, moved: str | None
) -> GeoDataFrame:
    """Return the user's own files whole, or else the review file's copy of their part."""
    if not sources:
        if moved:
            raise InputError(f'--labels is for vector labels, but {review} was made from masks.')
        return stored.drop(columns=ORIGIN)
    paths = [_locate(source, review) for source in sources]
    paths[0] = moved or paths[0]
    if all(paths):
        frames = [
            Layer(str(path), '--labels', source['layer'], source['crs']).read()
            for path, source in zip(paths, sources, strict=True)
        ]
        rest = [frame.to_crs(frames[0].crs) for frame in frames[1:]]
        # Validation labels often repeat the training labels' features.
        known = set(shapely.to_wkb(frames[0].geometry.to_numpy())) if rest else set()
        return pd.concat(
            [frames[0], *(f[~f.geometry.to_wkb().isin(known)] for f in rest)], ignore_index=True
        )
    log.warning(
        f'{sources[paths.index(None)]["path"]} is gone, so only the labels near the imagery are '
        'merged, from the review file. Give --labels to merge into the whole map.'
    )
    own = stored.drop(columns=list(LABEL_FIELDS))
    own = own.rename(columns={f'{name}_given': name for name in LABEL_FIELDS})
    return own.to_crs(sources[0]['crs'])


def _locate(source: dict[str, Any], review: Path) -> Path | str | None:
    places = [Path(source['path'])]
    if source['relative_path']:
        places.append(review.absolute().parent / source['relative_path'])
    return next((place for place in places if place.exists()), None)


def _is_free_or_ours(given: GeoDataFrame, name: str) -> bool:
    """A map that was merged before keeps its field; a user's namesake is left alone."""
    if name in given:
        return name != ORIGIN or given[name].dropna().isin(['given', 'accepted', 'pending']).all()
    return name not in given.columns.str.lower()


def _like(values: pd.Series, field: pd.Series) -> pd.Series:
    """Spell class values as the user's field does."""
    spelling = {key(value): value for value in reversed(field.dropna().unique().tolist())}
    spelled = pd.Series([spelling.get(key(v), v) for v in values], values.index, dtype=object)
    return (
        spelled.astype(field.dtype) if pd.api.types.is_numeric_dtype(field) else spelled.astype(str)
    )
