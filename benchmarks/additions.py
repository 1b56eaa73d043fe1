"""Score each cut of an export's ranking: ``python -m benchmarks.additions GPKG COMPLETE``."""

import argparse

import numpy as np
import pandas as pd
import shapely

from torchgeo_aio2.cli.score import compare
from torchgeo_aio2.review.measures import share_on


def curve(additions, dropped):
    """Return precision and recall for each cut of the ranking."""
    ranked = additions.sort_values('score', ascending=False)
    area = shapely.area(ranked.geometry.to_numpy())
    shared = area * share_on(ranked, dropped)
    right = shared >= area / 2
    return pd.DataFrame(
        {
            'score': np.sort(additions['score'])[::-1],
            'right': right.cumsum() / np.arange(1, len(right) + 1),
            'precision by area': shared.cumsum() / area.cumsum(),
            'dropped area covered': shared.cumsum()
            / shapely.area(dropped.geometry.to_numpy()).sum(),
        }
    )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('gpkg')
    parser.add_argument('complete')
    args = parser.parse_args()
    _, additions, dropped, _ = next(compare(args.gpkg, args.complete))
    table = curve(additions, dropped)
    shares = [0.1, 0.25, 0.5, 0.75, 1.0]
    print(f'{len(table):,} additions')
    print(table.iloc[[int(s * len(table)) - 1 for s in shares]].set_axis(shares).round(3))
    covered = table['dropped area covered'][table['precision by area'] >= 0.75].max()
    print(f'Dropped area covered at 75% precision: {covered:.3f}')
