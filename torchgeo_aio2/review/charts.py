"""The report's charts, as data URIs."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pyproj import CRS

from ..sources.offsets import metres_per_unit

#: The map of gaps draws each object up to this many, and counts them in squares beyond.
MAX_DOTS = 20_000


def data_uri(image: io.BytesIO, kind: str) -> str:
    """Encode a picture as a data URI, to embed it in a page.

    Args:
        image: The bytes of the picture's file.
        kind: Its MIME subtype, such as ``jpeg`` or ``svg+xml``.
    """
    return f'data:image/{kind};base64,{base64.b64encode(image.getvalue()).decode()}'


def curve_chart(training: dict[str, Any], epoch: int) -> str:
    """Draw the teacher's IoU over the whole run.

    Args:
        training: The field of that name in a round's ``run``.
        epoch: The one whose network searched.
    """
    figure = Figure((5, 3), layout='constrained')
    axes = figure.add_subplot(xlabel='Epoch', ylabel='IoU with the given labels')
    for key, label in (('curve', 'taught ground'), ('unseen_curve', 'held-out ground')):
        if curve := training.get(key):
            axes.plot(np.arange(len(curve)) + 1, curve, '.-', label=label)
    if (start := training['start']) is not None:
        axes.axvline(start, color='grey', label='correction begins')
        if discarded := training['discarded']:
            epochs = np.arange(len(discarded)) + start + 1
            axes.plot(epochs, discarded, ':', color='grey', label='discarded by the rewind')
    axes.axvline(epoch, color='green', linestyle='--', label='the network that searched')
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(frameon=False, loc='outside lower center', ncols=2)
    figure.savefig(image := io.BytesIO(), format='svg', metadata={'Date': None})
    return data_uri(image, 'svg+xml')


def gap_map(additions: pd.DataFrame, labels: pd.DataFrame, crs: CRS | None) -> str:
    """Draw where the additions are, among the given objects.

    Args:
        additions: Those that have not been rejected; there must be some.
        labels: The given objects. Both have ``x`` and ``y``.
        crs: Their CRS.
    """
    added, given = (rows[['x', 'y']].dropna().to_numpy() for rows in (additions, labels))
    corner = np.vstack([added, given]).min(0)
    to_metres = metres_per_unit(added[:1], crs)[0]
    added, given = ((xy - corner) @ to_metres.T for xy in (added, given))
    (x0, y0), (x1, y1) = np.quantile(np.vstack([added, given]), (0, 1), axis=0)
    figure = Figure(
        (5, np.clip(5 * (y1 - y0 + 1) / (x1 - x0 + 1), 2, 6) + 0.8), layout='constrained'
    )
    axes = figure.add_subplot(
        xlabel='Metres east', ylabel='Metres north', aspect='equal', adjustable='datalim'
    )
    if (count := len(added) + len(given)) <= MAX_DOTS:
        size = np.clip(8000 / count, 1, 20)
        axes.scatter(given[:, 0], given[:, 1], size, '#7fb8dd', linewidths=0, label='given')
        axes.scatter(added[:, 0], added[:, 1], size, '#e06000', linewidths=0, label='added')
        figure.legend(
            frameon=False, loc='outside lower center', ncols=2, markerscale=(20 / size) ** 0.5
        )
    else:
        side = max(x1 - x0, y1 - y0) / 60
        bins = np.arange(x0, x1 + 2 * side, side), np.arange(y0, y1 + 2 * side, side)
        *_, cells = axes.hist2d(added[:, 0], added[:, 1], bins, cmin=1, cmap='Oranges', vmin=0)
        figure.colorbar(cells, label=f'Additions in a square of {side:,.0f} m', location='bottom')
    figure.savefig(image := io.BytesIO(), format='png', dpi=130)
    return data_uri(image, 'png')
