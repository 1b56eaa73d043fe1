"""Reading back what a reviewer decided."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries

from ..errors import InputError, listing
from ..sources import key
from ..sources.geometry import polygonal
from ..sources.overlap import alike, covered, on_images, overlaps
from ..tuning import SAME_OBJECT
from .geopackage import REMOVAL_FIELDS, VERDICTS, read_run, read_table
from .rounds import Round, Series, reference

log = logging.getLogger(__name__)

#: The verdicts that have an effect.
DECISIVE = ('accept', 'reject')
#: What a round keeps of each verdict that it was trained on, besides the outline.
FIELDS = ['uid', 'verdict', 'value', 'source']
REMOVAL_RECORD = ['uid', 'verdict', 'checksum', 'source']


def read_review(path: str | Path) -> GeoDataFrame:
    """Read a review file's additions, as editing in QGIS leaves them.

    Returns:
        Valid polygons, each with one of ``VERDICTS``. The class is in ``class_id``,
        ``class_name`` and ``value``, which is what stands for it in the given labels.
    """
    run, rows = read_run(path), read_table(path, 'additions')
    # A shape with no uid was drawn by the reviewer, who thereby vouches for it.
    rows = read_verdicts(path, 'additions', rows, drawn='accept')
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
        class_id=[found[pair]['id'] for pair in pairs],
        class_name=[found[pair]['name'] for pair in pairs],
        value=pd.Series([found[pair]['value'] for pair in pairs], rows.index, dtype=object),
    )


def read_verdicts(path: str | Path, layer: str, rows: GeoDataFrame, drawn: str) -> GeoDataFrame:
    """Give the rows of a reviewed layer valid polygons, and one of ``VERDICTS`` each.

    Args:
        path: The review file, for messages.
        layer: The layer's name.
        rows: Its rows as they were saved.
        drawn: The verdict of a shape that the reviewer drew and gave none.
    """
    for field in {'uid', 'verdict', 'class_id', 'class_name', 'score'} - set(rows.columns):
        raise InputError(f'{path}: the field {field!r} of `{layer}` is gone. Restore it.')
    shapes = GeoSeries(polygonal(rows.geometry.force_2d().to_numpy()), rows.index, crs=rows.crs)
    rows = rows.set_geometry(shapes)[~shapes.is_empty]
    verdicts = rows['verdict'].astype('string').fillna('').str.strip().str.lower()
    default = rows['uid'].isna().map({True: drawn, False: 'pending'})
    verdicts = verdicts.where(verdicts != '', default).astype(object)
    for fid in rows.index[~verdicts.isin(VERDICTS)]:
        raise InputError(
            f'{path}: row {fid} of `{layer}` has the verdict {rows["verdict"][fid]!r}. '
            f'Change it to one of: {listing(VERDICTS)}.'
        )
    return rows.assign(verdict=verdicts)


def read_removals(path: str | Path) -> GeoDataFrame:
    """Read a review file's removals, each with one of ``VERDICTS``; format 1 has none."""
    if read_run(path)['format_version'] < 2:
        return GeoDataFrame(columns=REMOVAL_FIELDS, geometry=[])
    return read_verdicts(path, 'removals', read_table(path, 'removals'), drawn='pending')


def _class_of(class_id: Any, name: Any, run: dict[str, Any], row: str) -> dict[str, Any]:
    classes = run['classes']
    if key(class_id) is None and key(name) is None:
        matches = [c for c in classes if c['corrected']]
    else:
        matches = [c for c in classes if key(class_id) in (None, c['id'])]
        matches = [c for c in matches if key(name) in (None, key(c['name']))]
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


def decide(series: Series, like: Round | None = None) -> GeoDataFrame:
    """Return each accepted or rejected object once, with the verdict of the latest round on it.

    Args:
        series: The rounds.
        like: The round whose CRS and image names the result has; default the latest.

    Returns:
        Outlines with ``FIELDS``, and in ``round`` the file that each is from, unless that is gone.
        Rejected ones come first, so that an accepted one covers them when they are rasterized.
    """
    like = like or series.rounds[-1]
    rounds = [
        (earlier.get('exported', ''), _remembered(by, earlier, series))
        for by, earlier in series.gone
    ]
    for own in series.rounds:
        rows = read_review(own.path)
        log.info(f'Review {own.path}: {tally(rows)}')
        rounds.append((own.exported, rows.assign(round=own.path)))
        if own.path == like.path or own is series.rounds[0]:
            crs = rows.crs
    kept = GeoDataFrame(columns=[*FIELDS, 'score', 'round'], geometry=[], crs=crs)
    images = dict.fromkeys(like.run['inputs']['images'])
    for _, rows in sorted(rounds, key=lambda pair: pair[0]):
        rows = rows.reindex(columns=kept.columns).astype(dict.fromkeys(kept.columns[:-1], object))
        rows = comparable(rows, kept.crs, None if like.georeferenced else images)
        kept = _overruled(kept, rows, like.georeferenced)
    return kept.sort_values('verdict', ascending=False, kind='stable', ignore_index=True)


def comparable(rows: GeoDataFrame, crs: Any, images: dict[str, None] | None) -> GeoDataFrame:
    """Bring a round's rows into the coordinates of another.

    Args:
        rows: Polygons with ``source``.
        crs: The CRS to reproject them to.
        images: In pixel space, the names to match their images to; new ones are added to it.
    """
    if images is not None:
        rows = rows.assign(source=on_images(rows['source'], images).fillna(rows['source']))
        images |= dict.fromkeys(rows['source'])
    shapes = rows.to_crs(crs).geometry if rows.crs and crs else rows.geometry
    return rows.set_geometry(GeoSeries(polygonal(shapes.to_numpy()), rows.index, crs))


def _overruled(old: GeoDataFrame, rows: GeoDataFrame, georeferenced: bool) -> GeoDataFrame:
    """Apply a round to the verdicts before it.

    Objects are matched by their outlines: the halves of a split share a uid, and a drawn shape or
    an object that was found in another folder shares none with its earlier outline.
    """
    decisive = rows['verdict'].isin(DECISIVE)
    new, undecided = _deduplicated(rows[decisive], georeferenced), rows[~decisive]
    pairs = overlaps(old, new, georeferenced)
    same_class = alike(pairs, old['value'].map(key), new['value'].map(key))
    # Rejecting a later proposal of another class (a pond on a meadow) keeps the earlier verdict.
    bears = same_class | alike(pairs, old['uid'], new['uid'])
    pairs = pairs[bears | (new['verdict'].to_numpy()[pairs['b']] == 'accept')]
    replaced = covered(pairs, len(old))

    shapes = old.geometry.to_numpy().copy()
    for a, b in pairs[~replaced[pairs['a']] & (pairs['of_b'] > 0.5)][['a', 'b']].to_numpy():
        shapes[a] = shapes[a].difference(new.geometry.iloc[b])  # A verdict on a small part.
    staying = old.set_geometry(GeoSeries(polygonal(shapes), old.index, old.crs))[~replaced]

    # Where a split leaves one half undecided, the verdict on the whole holds for that half.
    undecided = undecided[~covered(overlaps(undecided, new, georeferenced), len(undecided))]
    halves = overlaps(undecided, old[replaced], georeferenced).query('of_a > 0.5')
    halves = halves.drop_duplicates('a')
    spared = old[replaced].iloc[halves['b']]
    spared = spared.set_geometry(undecided.geometry.to_numpy()[halves['a']], crs=old.crs)
    return pd.concat([staying, spared, new], ignore_index=True)


def _deduplicated(rows: GeoDataFrame, georeferenced: bool) -> GeoDataFrame:
    """Of two accepted outlines of one object in one round, keep the one that was drawn later."""
    pairs, classes = overlaps(rows, rows, georeferenced), rows['value'].map(key)
    twins = alike(pairs, classes, classes) & alike(pairs, rows['verdict'], rows['verdict'])
    twins &= (pairs['a'] < pairs['b']) & (pairs['iou'] >= SAME_OBJECT)
    return rows[~np.isin(np.arange(len(rows)), pairs['a'][twins])]


def remember(series: Series, directory: Path) -> list[dict[str, Any]]:
    """Return a record of each round, with its verdicts in case its file gets lost.

    Args:
        series: The rounds that a new round was trained on.
        directory: The new round's folder, to which the recorded paths are relative.
    """
    notes = [earlier for _, earlier in series.gone if 'verdicts' in earlier]
    for by, earlier in series.gone:
        if 'verdicts' not in earlier:
            notes.append(earlier | {'exported': ''} | _packed(_remembered(by, earlier, series)))
    for own in series.rounds:
        note = reference(own.path, directory) | {'exported': own.exported}
        note |= {'removals': _packed(read_removals(own.path), REMOVAL_RECORD)}
        notes.append(note | _packed(read_review(own.path)))
    return notes


def _packed(rows: GeoDataFrame, fields: list[str] = FIELDS) -> dict[str, Any]:
    rows = rows[rows['verdict'].isin(DECISIVE)]
    cells = rows.reindex(columns=fields).astype(object)
    verdicts = cells.where(cells.notna(), None).assign(wkb=rows.geometry.to_wkb(hex=True))
    return {'crs': rows.crs and rows.crs.to_wkt(), 'verdicts': verdicts.to_dict('list')}


def unpacked(record: dict[str, Any]) -> GeoDataFrame:
    """Return the verdicts that :func:`remember` recorded, with their outlines."""
    cells = pd.DataFrame(record['verdicts'], dtype=object)
    shapes = shapely.from_wkb(cells.pop('wkb').to_numpy())
    return GeoDataFrame(cells, geometry=shapes, crs=record['crs'])


def _remembered(by: Round, earlier: dict[str, Any], series: Series) -> GeoDataFrame:
    """Return what a later round kept of one whose file is gone."""
    log.warning(f'{earlier["path"]} is gone, so its verdicts count as {by.path} recorded them.')
    if 'verdicts' in earlier:
        return unpacked(earlier)
    # Version 0.1 kept only the accepted objects, and those of all rounds together.
    rows = read_table(by.path, 'labels', where="origin = 'accepted'")
    values = {row['id']: row['value'] for row in by.run['classes']}
    rows = rows.assign(uid=None, verdict='accept', value=rows['class_id'].map(values))
    rows = comparable(rows, rows.crs, None)
    for other in (r for r in series.rounds if r.exported < by.exported):
        current = comparable(read_review(other.path), rows.crs, None)
        rows = rows[~covered(overlaps(rows, current, by.georeferenced), len(rows))]
    return rows
