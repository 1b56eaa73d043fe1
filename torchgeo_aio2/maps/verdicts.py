"""Reading back what a reviewer decided."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from geopandas import GeoDataFrame, GeoSeries

from ..errors import InputError, listing
from .geometry import polygonal
from .geopackage import VERDICTS, read_run, read_table
from .legend import key

log = logging.getLogger(__name__)


def read_review(path: str | Path) -> GeoDataFrame:
    """Read a review file's additions, as editing in QGIS leaves them.

    Returns:
        Valid polygons, each with one of ``VERDICTS``. The class is in ``class_id``,
        ``class_name`` and ``value``, which is what stands for it in the given labels.
    """
    run, rows = read_run(path), read_table(path, 'additions')
    for field in {'uid', 'verdict', 'class_id', 'class_name', 'score'} - set(rows.columns):
        raise InputError(f'{path}: the field {field!r} of `additions` is gone. Restore it.')
    shapes = GeoSeries(polygonal(rows.geometry.force_2d().to_numpy()), rows.index, crs=rows.crs)
    rows = rows.set_geometry(shapes)[~shapes.is_empty]

    verdicts = rows['verdict'].astype('string').fillna('').str.strip().str.lower()
    # A shape with no uid was drawn by the reviewer, who thereby vouches for it.
    default = rows['uid'].isna().map({True: 'accept', False: 'pending'})
    verdicts = verdicts.where(verdicts != '', default).astype(object)
    for fid in rows.index[~verdicts.isin(VERDICTS)]:
        raise InputError(
            f'{path}: row {fid} of `additions` has the verdict {rows["verdict"][fid]!r}. '
            f'Change it to one of: {listing(VERDICTS)}.'
        )
    if run['coordinates'] == 'pixels':
        if len(run['inputs']['images']) == 1:
            rows['source'] = run['inputs']['images'][0]
        for fid in rows.index[rows['source'].isna()]:
            raise InputError(f'{path}: row {fid} of `additions` needs its image in `source`.')

    named = rows[['class_id', 'class_name']].astype(object).where(lambda cells: cells.notna(), None)
    pairs = list(named.itertuples(index=False, name=None))
    first_rows = dict(zip(reversed(pairs), reversed(rows.index), strict=True))
    found = {
        pair: _class_of(pair[0], pair[1], run, f'{path}: row {fid}')
        for pair, fid in first_rows.items()
    }
    return rows.assign(
        verdict=verdicts,
        class_id=[found[pair]['id'] for pair in pairs],
        class_name=[found[pair]['name'] for pair in pairs],
        value=pd.Series([found[pair]['value'] for pair in pairs], rows.index, dtype=object),
    )


def _class_of(class_id: Any, name: Any, run: dict[str, Any], row: str) -> dict[str, Any]:
    classes = run['classes']
    if key(class_id) is None and key(name) is None:
        matches = [c for c in classes if c['corrected']]
    else:
        matches = [
            c
            for c in classes
            if key(class_id) in (None, c['id']) and key(name) in (None, key(c['name']))
        ]
    if len(matches) != 1:
        choices = listing(f'{c["id"]} {c["name"]}' for c in classes)
        raise InputError(
            f'{row} of `additions` has class_id {class_id} and class_name {name!r}. Make them '
            f'name one of: {choices}.'
        )
    return matches[0]


def tally(rows: GeoDataFrame) -> str:
    """Count verdicts, for the log."""
    counts = rows['verdict'].value_counts()
    drawn = rows['uid'].isna().sum()
    return ', '.join(f'{counts.get(v, 0):,} {v}' for v in VERDICTS) + f' ({drawn:,} drawn)'


def read_rounds(paths: Sequence[str | Path]) -> GeoDataFrame:
    """Read several rounds, oldest first; a later verdict on an object replaces an earlier one."""
    kept: GeoDataFrame | None = None
    for path in paths:
        rows = read_review(path)
        log.info(f'Review {path}: {tally(rows)}')
        if kept is not None:
            judged = rows['uid'][rows['verdict'] != 'pending'].dropna()
            rows = rows.to_crs(kept.crs) if rows.crs and kept.crs else rows
            rows = pd.concat([kept[~kept['uid'].isin(judged)], rows], ignore_index=True)
        kept = rows
    return kept
