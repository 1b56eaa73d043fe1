"""The results as tables and a plot, written into the docs."""

import json
import re
from pathlib import Path
from statistics import fmean

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.accuracy.datasets import DUBAI_NAMES
from benchmarks.accuracy.plan import STARTS, runs
from benchmarks.accuracy.training import FEW

DOCS = Path(__file__).parents[2] / 'docs'
SETTING = ['data', 'labels']


def overall(iou):
    """Return the buildings' IoU, or the mean over land cover's classes."""
    return iou[1] if len(iou) == 2 else fmean(iou)


def scored(run, result):
    """Yield what differs from the run's own fields, for each network that it scored."""
    if run.method == 'cct-domains':
        for data, labels in FEW.items():
            yield {'data': data, 'labels': labels, 'classes': result[data]['student']}
    elif '+' in run.labels and run.method in ('uncorrected', 'annealed', 'cct', 'cct-weak'):
        yield {'classes': result['student']}  # CCT has no teacher.
        if run.method == 'uncorrected':
            yield {'method': 'averaged', 'classes': result['teacher']}
    else:
        yield {'classes': result['teacher']}
        if 'calibrated' in result:
            yield {'method': 'calibrated', 'classes': result['calibrated']}


def collect(folder):
    paths = {run: folder / f'{run.name}.json' for run in runs()}
    results = {run: json.loads(path.read_text()) for run, path in paths.items() if path.exists()}
    rows = pd.DataFrame(
        vars(run) | result | own for run, result in results.items() for own in scored(run, result)
    )
    return rows.assign(IoU=rows['classes'].map(overall))


def markdown(table):
    rows = [table.columns, ['---'] * table.shape[1], *table.round(1).fillna('–').to_numpy()]
    return '\n'.join('| ' + ' | '.join(map(str, row)) + ' |' for row in rows)


def spread(values):
    return f'{values.mean():.1f}' + (
        f' ± {values.std():.1f} ({len(values)})' if len(values) > 1 else ''
    )


def summary(rows, methods):
    cells = rows[rows['method'].isin(methods)].groupby([*SETTING, 'method'])['IoU'].agg(spread)
    table = cells.unstack('method').reindex(columns=methods).dropna(axis=1, how='all')
    return table.reset_index()


def remaining(rows):
    """Compare the remaining errors, and the steps to the final IoU of the paper's recipe."""
    means = rows.groupby([*SETTING, 'method'])['IoU'].mean()
    first = rows[rows['seed'] == 0].set_index([*SETTING, 'method'])
    for data, labels, method in first.index:
        keys = [(data, 'complete', 'uncorrected'), (data, labels, 'paper'), (data, labels, 'ours')]
        if method == 'ours' and labels in ('drop50', 'drop70') and set(keys) <= set(first.index):
            complete, paper, ours = (means[key] for key in keys)
            goal, curve = first['IoU'][keys[1]], first['curve'][keys[2]]
            yield {
                'data': data,
                'labels': labels,
                'remaining error: paper': complete - paper,
                'ours': complete - ours,
                'steps: paper': f'{first["steps"][keys[1]]:.0f}',
                'ours, to its IoU': next(
                    (str(point['step']) for point in curve if overall(point['iou']) >= goal), None
                ),
            }


def classes(rows):
    rows = rows[(rows['data'] == 'dubai') & (rows['seed'] == 0)].sort_values(
        'labels', kind='stable'
    )
    table = pd.DataFrame(rows['classes'].tolist(), rows.index, DUBAI_NAMES)
    return pd.concat([rows[['labels', 'method']], table], axis=1)


def triggers(rows):
    for weights, own in rows.groupby('weights'):
        cells = {'weights': weights}
        for row in own.itertuples():
            if row.method in STARTS:
                cells[f'start at {STARTS[row.method]:.0%}'] = row.IoU
            else:
                step = row.start * row.epoch
                cells[f'plateau, epochs of {row.epoch:.0f}'] = f'{row.IoU:.1f} (step {step:.0f})'
        yield cells


def choices(rows):
    for row in rows.dropna(subset='chosen').itertuples():
        curve = pd.DataFrame(row.curve).set_index('step')
        iou = curve['iou'].map(overall)
        yield {
            'data': row.data,
            'labels': row.labels,
            "run's best": iou.max(),
            'best.ckpt': iou[row.chosen],
            'lowest val_loss': iou[curve['val_loss'].idxmin()],
        }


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
    few = rows['labels'].str.contains('+', regex=False)
    study = rows['epoch'].notna() | rows['method'].isin(STARTS)
    main, compared = rows[~few & ~study], ['uncorrected', 'calibrated', 'paper', 'ours']
    others = ['pixel-wise', 'bootstrapping', 'relaxation', 'superpixels']
    semi = ['uncorrected', 'annealed', 'averaged', 'cct', 'cct-weak', 'cct-domains']
    tables = {
        'aio2': summary(main, compared),
        'remaining': remaining(main),
        'others': summary(main, others),
        'classes': classes(main),
        'triggers': triggers(rows[study]),
        'choices': choices(rows),
        'cct': summary(rows[few], [*semi, 'ours', 'cct+ours']),
    }
    text = page.read_text()
    for name, table in tables.items():
        table = markdown(pd.DataFrame(table))
        text = re.sub(f'(?s)(<!-- {name} -->).*?(<!-- end -->)', rf'\1\n\n{table}\n\n\2', text)
    page.write_text(text)
    plot(main[main['method'].isin(compared)])
