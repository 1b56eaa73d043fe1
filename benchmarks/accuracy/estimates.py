"""How often the count of missing objects holds: ``python -m benchmarks.accuracy.estimates``.

It reads the runs of the drone sites. A simulated mapper accepts an addition that lies mostly
on missing objects.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import inputs
from benchmarks.accuracy.cases import CASES, DRONE_SITES
from torchgeo_aio2.cli.score import compare
from torchgeo_aio2.review.findings import estimates
from torchgeo_aio2.review.geopackage import read_run
from torchgeo_aio2.review.measures import share_on

TRIALS, VERDICTS = 20, 100


def trials(case, review):
    """Yield a row for each random sample, and one for reviewing only the best."""
    ((_, additions, missing, _),) = compare(review, inputs.site(case.site)[1])
    right, run = share_on(additions, missing) > 0.5, read_run(review)
    rng, ranks = np.random.default_rng(0), np.arange(len(additions))
    count = min(VERDICTS, len(additions) // 2)
    for trial in range(TRIALS + 1):
        judged = rng.permutation(ranks) < count if trial else ranks < count
        verdicts = np.where(judged, np.where(right, 'accept', 'reject'), 'pending')
        (own,) = estimates(run, additions.assign(verdict=verdicts, sample=0)).values()
        low, likely, high = own.missing
        taken = additions['score'] >= (own.min_score or np.inf)
        yield {
            'reviewed': 'at random' if trial else 'the best',
            'site': case.site,
            'case': case.labels,
            'holds': low <= len(missing) <= high,
            'error': likely / len(missing) - 1,
            'half width': (high - low) / 2 / len(missing),
            'precision from min-score': right[taken].mean() if taken.any() else np.nan,
        }


work = Path(sys.argv[1] if sys.argv[1:] else 'runs/accuracy', 'test')
cases = [c for c in CASES if c.table == 'sites' and c.site in DRONE_SITES]
cases = [c for c in cases if c.labels in ('drop30', 'drop50', 'drop70')]
reviews = {case: work / case.name / 'review/corrections.gpkg' for case in cases}
table = pd.DataFrame(row for c, path in reviews.items() if path.exists() for row in trials(c, path))
print(table.groupby(['reviewed', 'site', 'case']).mean().round(3).to_string())
print(table.groupby('reviewed')['holds'].mean().round(3).to_string())
