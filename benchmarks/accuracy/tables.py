"""The results as tables, written into the docs."""

import json
import re
from pathlib import Path

import pandas as pd

from benchmarks.accuracy.cases import CASES, DRONE_SITES

RESULTS = Path(__file__).with_name('results')
PAGE = Path(__file__).parents[2] / 'docs/accuracy.md'
#: Each column's heading, with its key in a result, its factor and its decimals.
OBJECTS = {
    'found, %': ('found', 100, 1),
    'precision, %': ('precision', 100, 1),
    'object F1': ('object_f1', 1, 3),
}
IOU = {'IoU': ('iou', 100, 1)}
OUTLINES = {
    'best quarter, %': ('best_quarter', 100, 0),
    'vertices': ('vertices', 1, 1),
    'given': ('given_vertices', 1, 0),
    'right angles, %': ('right_angles', 100, 0),
    'given, %': ('given_right_angles', 100, 0),
    'overlaps': ('overlaps', 1, 0),
}
OFFSETS = {
    'median error, px': ('error', 1, 2),
    'single ones within 2 px, %': ('alone_within_2', 100, 0),
    'absent ones first, %': ('absent_first', 100, 0),
}
SECONDS = {'seconds': ('seconds', 1, 0)}


def collect():
    paths = {case: RESULTS / f'{case.name}.json' for case in CASES}
    return pd.DataFrame(
        vars(case) | json.loads(path.read_text()) for case, path in paths.items() if path.exists()
    )


def cell(values, factor, decimals, spread):
    """Return the mean over the seeds and, if wanted, their deviation."""
    values = values.dropna() * factor
    deviation = f' ± {values.std():.{decimals}f}' * (spread and len(values) > 1)
    return f'{values.mean():.{decimals}f}{deviation}' if len(values) else '–'


def table(rows, keys, columns):
    lines = [[*keys, 'seeds', *columns], ['---'] * (len(keys) + 1 + len(columns))]
    for names, own in rows.groupby(keys, sort=False):
        own = own.reindex(columns=[key for key, *_ in columns.values()])
        cells = [
            cell(own[key], *style, key in ('iou', 'object_f1')) for key, *style in columns.values()
        ]
        lines.append([*names, str(len(own)), *cells])
    return '\n'.join(f'| {" | ".join(line)} |' for line in lines)


def write():
    rows, text = collect(), PAGE.read_text()
    sites, offsets, methods, few = (
        rows[rows['table'] == name] for name in ('sites', 'offsets', 'methods', 'few')
    )
    drawn = sites[(sites['labels'] == 'drop50') & sites['site'].isin(DRONE_SITES)]
    place, how = ['site', 'labels'], ['site', 'labels', 'method']
    tables = {
        'sites': table(sites, place, OBJECTS | IOU | SECONDS),
        'outlines': table(drawn, place, OUTLINES),
        'offsets': table(offsets, place, IOU | {'object F1': OBJECTS['object F1']} | OFFSETS),
        'methods': table(methods, how, IOU | OBJECTS | {'unseen F1': ('unseen_f1', 1, 3)}),
        'few': table(few, ['method'], IOU),
    }
    for name, own in tables.items():
        text = re.sub(f'(?s)(<!-- {name} -->).*?(<!-- end -->)', rf'\1\n\n{own}\n\n\2', text)
    PAGE.write_text(text)
