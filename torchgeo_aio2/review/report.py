"""One self-contained HTML page about a run and its additions."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..completeness import labelled_share
from ..errors import InputError
from ..files import atomic, existing
from .geopackage import VERDICTS, earlier_rounds, read_run, round_number
from .templates import render
from .verdicts import read_review


def data_uri(image: io.BytesIO, kind: str) -> str:
    """Encode a picture as a data URI, to embed it in a page.

    Args:
        image: The bytes of the picture's file.
        kind: Its MIME subtype, such as ``jpeg`` or ``svg+xml``.
    """
    return f'data:image/{kind};base64,{base64.b64encode(image.getvalue()).decode()}'


def report_page(name: str, run: dict[str, Any], additions: pd.DataFrame) -> str:
    """Return the HTML report on a review file.

    Args:
        name: The review file's name, to show on the page.
        run: Its ``run`` row, with the JSON fields decoded.
        additions: Its additions, with their present verdicts.
    """
    rows = []
    for row in (row for row in run['classes'] if row['corrected']):
        own = additions[additions['class_id'] == row['id']]
        counts = own['verdict'].value_counts()
        labelled, found, added = row['pixels']
        # A network that finds next to none of the labels says nothing about what they lack.
        share = labelled_share(found, added) if found > 0.1 * labelled else None
        area = own['area_m2'].sum() if run['coordinates'] == 'map' else None
        cells = {'name': row['name'], 'additions': len(own), 'area': area, 'completeness': share}
        rows.append(cells | {'verdicts': [counts.get(verdict, 0) for verdict in VERDICTS]})
    pictured = additions[additions['uid'].isin(run['thumbnails'])].drop_duplicates('uid')
    top = pictured.sort_values('score', ascending=False).to_dict('records')
    curve = _curve(run['training']) if run['training']['curve'] else None
    return render(
        'report.html', name=name, run=run, rows=rows, top=top, curve=curve, verdicts=VERDICTS
    )


def _curve(training: dict[str, Any]) -> str:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure((7.5, 2.8), layout='constrained')
    axes = figure.add_subplot(xlabel='Epoch', ylabel='IoU with the given labels')
    curve: Sequence[float] = training['curve']
    axes.plot(np.arange(len(curve)) + 1, curve, '.-', label='teacher')
    if (start := training['start']) is not None:
        axes.axvline(start, color='darkorange', label='correction begins')
        if discarded := training['discarded']:
            epochs = np.arange(len(discarded)) + start + 1
            axes.plot(epochs, discarded, ':', color='grey', label='discarded by the rewind')
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    figure.savefig(image := io.BytesIO(), format='svg', metadata={'Date': None})
    return data_uri(image, 'svg+xml')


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
    page, target = (
        report_page(path.name, read_run(path), read_review(path)),
        path.with_suffix('.html'),
    )
    if target.exists() and b': what the map lacks</title>' not in target.read_bytes():
        raise InputError(f'{target} is no report, and is never replaced. Rename it.')
    with atomic(target) as partial:
        partial.write_text(page, encoding='utf-8')
    return target
