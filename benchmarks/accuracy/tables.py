"""The results as tables and a plot, written into the docs."""

import json
import re
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from .datasets import DUBAI_NAMES
from .plan import runs

DOCS = Path(__file__).parents[2] / 'docs'


def collect(folder):
    """Return a row for each finished run, and for each calibrated threshold."""
    rows = []
    for run in runs():
        if (path := folder / f'{run.name}.json').exists():
            result = json.loads(path.read_text())
            # CCT has no teacher, so its comparisons are between students.
            scores = {run.method: result['student' if '+' in run.labels else 'teacher']}
            scores |= (
                {'calibrated': result['calibrated']}
                if 'calibrated' in result and '+' not in run.labels
                else {}
            )
            for method, iou in scores.items():
                objects = iou[1:] if len(iou) == 2 else iou
                rows.append(
                    vars(run)
                    | {
                        'method': method,
                        'IoU': sum(objects) / len(objects),
                        'classes': iou,
                        'result': result,
                    }
                )
    return pd.DataFrame(rows)


def markdown(table):
    rows = [table.columns, ['---'] * table.shape[1], *table.fillna('–').to_numpy()]
    return '\n'.join('| ' + ' | '.join(map(str, row)) + ' |' for row in rows)


def spread(values):
    return f'{values.mean():.1f}' + (
        f' ± {values.std():.1f} ({len(values)})' if len(values) > 1 else ''
    )


def summary(rows):
    cells = rows.groupby(['data', 'labels', 'method'], sort=False)['IoU'].agg(spread)
    return markdown(cells.unstack('method', sort=False).reset_index())


def details(rows):
    """Give each class's IoU on land cover."""
    rows = rows[(rows['data'] == 'dubai') & (rows['seed'] == 0)]
    classes = pd.DataFrame(rows['classes'].tolist(), rows.index, DUBAI_NAMES).round(1)
    return markdown(pd.concat([rows[['labels', 'method']], classes], axis=1)) if len(rows) else ''


def plot(rows):
    rows = rows[
        (rows['data'] == 'massachusetts') & rows['labels'].str.fullmatch(r'complete|drop\d+')
    ]
    figure = Figure((6, 3.6), layout='constrained')
    axes = figure.add_subplot(
        xlabel='Buildings left out of the labels (%)', ylabel='Test IoU', title='Massachusetts'
    )
    dropped = rows['labels'].str.replace('complete', 'drop0').str[4:].astype(int)
    for method, own in rows.groupby('method', sort=False):
        axes.plot(own.groupby(dropped)['IoU'].mean(), 'o-', label=method)
    axes.legend(frameon=False)
    figure.savefig(DOCS / 'images/accuracy.png', dpi=110)


def write(folder):
    rows, page = collect(folder), DOCS / 'accuracy.md'
    few, text = rows['labels'].str.contains('+', regex=False), page.read_text()
    tables = {
        'aio2': summary(rows[~few]),
        'classes': details(rows[~few]),
        'cct': summary(rows[few]) if few.any() else '',
    }
    for name, table in tables.items():
        text = re.sub(f'(?s)(<!-- {name} -->).*?(<!-- end -->)', rf'\1\n\n{table}\n\n\2', text)
    page.write_text(text)
    plot(rows[~few])
