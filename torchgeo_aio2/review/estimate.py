"""How many objects a map lacks, from verdicts and held-out labels, with no complete reference.

The missing objects are the right additions, over the share of objects that the model finds.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from .. import tuning

#: The intervals come from this many random draws.
DRAWS = 4000
PRECISION = 0.9


def review_sample(additions: pd.DataFrame) -> np.ndarray:
    """Mark a random sample of additions, spread evenly over each class's ranking."""
    marks, rng = np.zeros(len(additions), bool), np.random.default_rng(0)
    least, most = tuning.SAMPLE_RANGE
    for rows in additions.groupby('class_id').indices.values():
        if len(rows) > 2 * least:  # Fewer are soon reviewed whole.
            count = min(most, max(least, len(rows) // 3))
            ranks = (np.arange(count) + rng.random(count)) * len(rows) / count
            marks[rows[ranks.astype(int)]] = True
    return marks


@dataclass(frozen=True)
class Estimate:
    """What is known about one class. A range is a 90% interval, or wider.

    Attributes:
        additions: The number of additions.
        judged: How many of them are accepted or rejected.
        unknown: How many have scores of which no verdict says anything. The ranges allow for all of
            them being right, and for none.
        right: The least, likeliest and greatest number of right additions.
        recall: The same for the share of objects that the model finds; None with no unseen label.
        missing: The same for the objects that the map lacks, if there is a *recall*.
        min_score: The lowest score from which ``PRECISION`` of the additions are right, if any.
    """

    additions: int
    judged: int
    unknown: int
    right: tuple[int, ...]
    recall: tuple[float, ...] | None
    missing: tuple[int, ...] | None
    min_score: float | None


def estimate(rows: pd.DataFrame, unseen: int, found: int) -> Estimate:
    """Estimate how many of one class's objects are missing.

    Args:
        rows: Its additions, with ``uid``, ``score``, ``verdict`` and perhaps ``sample``.
        unseen: The number of given objects on ground that the model was not taught.
        found: How many of those it finds.
    """
    rng, accepted = np.random.default_rng(0), rows['verdict'] == 'accept'
    proposed = rows[rows['uid'].notna() & rows['score'].notna()]
    # The parts of a split are one addition, which is right if any part is.
    proposed = proposed.assign(wrong=~accepted).sort_values('wrong', kind='stable')
    proposed = proposed.drop_duplicates('uid').sort_values(['score', 'uid'], ascending=False)
    verdicts = proposed['verdict'].to_numpy()
    judged, right = np.isin(verdicts, ('accept', 'reject')), verdicts == 'accept'
    sample = proposed.reindex(columns=['sample'])['sample'].fillna(0).to_numpy(bool)
    evidence, start = _representative(verdicts != 'pending', sample)

    sure = int((accepted & rows['uid'].notna()).sum())
    draws, known = np.full(DRAWS, sure), judged.copy()
    bands = np.array_split(np.arange(start, len(proposed)), tuning.SCORE_BANDS)
    evidence[:start] = True
    evidence &= judged
    for band in (np.arange(start), *bands):
        used, others = band[evidence[band]], band[~evidence[band]]
        if len(used) > 1:
            known[band], yes = True, right[used].sum()
            among = rng.binomial(len(others), rng.beta(yes + 0.5, len(used) - yes + 0.5, DRAWS))
            # Of the others, those that have a verdict are counted already.
            draws += np.clip(among - right[others].sum(), 0, (~judged[others]).sum())
    unknown = int((~known).sum())

    def spread(low: np.ndarray, high: np.ndarray) -> list[float]:
        return [np.quantile(low, 0.05), np.median(low + high) / 2, np.quantile(high, 0.95)]

    recall = missing = None
    if unseen:
        shares = rng.beta(found + 0.5, unseen - found + 0.5, DRAWS)
        # One addition may be two objects, or half of one.
        factors = np.exp(rng.normal(0, tuning.COUNT_ERROR, DRAWS)) / shares
        recall = tuple(map(float, spread(shares, shares)))
        ends = spread(draws * factors, (draws + unknown) * factors + (1 - shares) / shares)
        missing = tuple(max(int(accepted.sum()), round(end)) for end in ends)
    counts = tuple(round(end) for end in spread(draws, draws + unknown))
    chances = np.where(judged, right, _chances(right, evidence) * known)
    least = _least_score(proposed['score'].to_numpy(), chances, verdicts == 'pending')
    return Estimate(len(proposed), int(judged.sum()), unknown, counts, recall, missing, least)


def _representative(seen: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, int]:
    """Mark the verdicts that speak for their neighbours in the ranking.

    Args:
        seen: Which additions have been looked at, best first.
        sample: Which belong to the random sample.

    Returns:
        The marks, and the length of the run of best additions that was reviewed in order. Those
        say nothing about worse ones.
    """
    in_order = np.flatnonzero(seen & (seen.cumsum() >= 0.9 * np.arange(1, len(seen) + 1)))
    start = int(in_order.max(initial=-1)) + 1
    # Beside a reviewed sample, other verdicts may be on whatever caught the eye.
    sampled = sample[start:].any() and seen[start:][sample[start:]].mean() >= 0.5
    return seen & sample if sampled else seen, start


def _chances(right: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Return each addition's chance of being right, by a logistic regression on its rank."""
    terms = np.column_stack([np.ones(len(right)), np.linspace(-1, 1, len(right))])
    signed = terms[evidence] * np.where(right[evidence], -1, 1)[:, None]
    fit = minimize(lambda w: np.logaddexp(0, signed @ w).sum() + 0.05 * w @ w, np.zeros(2))
    return expit(terms @ fit.x)


def _least_score(scores: np.ndarray, chances: np.ndarray, pending: np.ndarray) -> float | None:
    """Return the lowest score from which all additions, and pending ones, are precise enough."""
    good = np.diff(scores, append=-1) < 0
    for counted in (np.ones_like(pending), pending):
        good &= (chances * counted).cumsum() >= PRECISION * counted.cumsum()
    return float(scores[good].min()) if good.any() else None
