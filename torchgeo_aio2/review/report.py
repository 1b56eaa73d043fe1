"""One self-contained HTML page about a run and its additions."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
from geopandas import GeoDataFrame
from pyproj import CRS

from ..errors import InputError
from ..files import atomic, existing
from ..sources.offsets import MOVE
from .charts import curve_chart, gap_map
from .findings import failures, findings
from .geopackage import VERDICTS, earlier_rounds, read_run, read_table, round_number
from .templates import render
from .verdicts import read_removals, read_review

log = logging.getLogger(__name__)


def for_report(rows: GeoDataFrame) -> pd.DataFrame:
    """Reduce additions or labels to what the report needs: few fields, and a centre's x and y."""
    kinds = {'uid': 'string[pyarrow]', 'sample': 'Int8', 'score': float, 'area_m2': float}
    kinds |= dict.fromkeys(['verdict', 'origin', 'class_name', 'source'], 'category')
    kinds |= {'class_id': 'Int32'} | dict.fromkeys(MOVE, 'float32')
    bounds = rows.bounds.to_numpy()
    x, y = ((bounds[:, :2] + bounds[:, 2:]) / 2).T
    kinds = {name: kind for name, kind in kinds.items() if name in rows}
    return pd.DataFrame(rows[list(kinds)]).astype(kinds).assign(x=x, y=y)


def report_page(
    name: str,
    run: dict[str, Any],
    additions: pd.DataFrame,
    labels: pd.DataFrame,
    removals: pd.DataFrame,
    crs: CRS | None,
) -> str:
    """Return the HTML report on a review file, and log what it leads with.

    Args:
        name: The review file's name, to show on the page.
        run: Its ``run`` row, with the JSON fields decoded.
        additions: Its additions, with their present verdicts, from :func:`for_report`.
        labels: Its given objects, likewise.
        removals: Its removals, with their present verdicts.
        crs: That of all.
    """
    values: dict[str, Any] = {'failures': list(failures(run)), 'rows': []}
    values['findings'] = list(findings(run, additions, labels, removals))
    for heading, text in values['findings']:
        log.info(f'{heading}: {text}')
    for text in values['failures']:
        log.warning(text)
    for row in (row for row in run['classes'] if row['corrected']):
        own = additions[additions['class_id'] == row['id']]
        counts = own['verdict'].value_counts()
        area = own['area_m2'].sum() if run['coordinates'] == 'map' else None
        cells = {'name': row['name'], 'additions': len(own), 'area': area}
        values['rows'].append(cells | {'verdicts': [counts.get(v, 0) for v in VERDICTS]})

    pictured, gone = (
        rows[rows['uid'].isin(run['thumbnails'])]
        .drop_duplicates('uid')
        .sort_values('score', ascending=False, kind='stable')
        .to_dict('records')
        for rows in (additions, removals)
    )
    half = -(-len(pictured) // 2)
    values |= {'best': pictured[:half], 'worst': pictured[half:][::-1], 'gone': gone}
    standing, on_map = additions[additions['verdict'] != 'reject'], run['coordinates'] == 'map'
    values['map'] = gap_map(standing, labels, crs) if on_map and len(standing) else None
    values['images'] = (
        {} if on_map else standing['source'].astype(str).value_counts().head(10).to_dict()
    )
    values['curve'] = (
        curve_chart(run['training'], run['epoch']) if run['training']['curve'] else None
    )
    return render('report.html', name=name, run=run, verdicts=VERDICTS, **values)


def write_report(where: str | Path) -> Path:
    """Write the page of a review file, or of the latest one under a folder, with its verdicts."""
    path = existing(where, 'RUN_DIR')
    if path.is_dir():
        folders = {file.parent for file in path.rglob('corrections*.gpkg')}
        rounds = (p for f in folders if '.partial-' not in f.name for p in earlier_rounds(f))
        found = sorted(rounds, key=lambda p: (round_number(p), p.stat().st_mtime))
        if not found:
            raise InputError(
                f'{where} holds no corrections.gpkg. Run `torchgeo-aio2 export` first.'
            )
        path = found[-1]
    labels = read_table(path, 'labels', columns=['origin', *MOVE])
    tables = for_report(read_review(path)), for_report(labels), read_removals(path)
    page = report_page(path.name, read_run(path), *tables, labels.crs)
    target = path.with_suffix('.html')
    if target.exists() and b': what the map lacks</title>' not in target.read_bytes():
        raise InputError(f'{target} is no report, and is never replaced. Rename it.')
    with atomic(target) as partial:
        partial.write_text(page, encoding='utf-8')
    return target
