"""The count of missing objects, from verdicts that are simulated from a known truth."""

import numpy as np
import pandas as pd
import pytest

from torchgeo_aio2.review.estimate import estimate, review_sample
from torchgeo_aio2.review.findings import failures

COUNT, RECALL = 600, 0.8


def trial(seed):
    """Return additions that are right as often as their score says, and the missing count."""
    rng = np.random.default_rng(seed)
    scores = np.linspace(1, 0.3, COUNT)
    rows = pd.DataFrame({'uid': np.arange(COUNT).astype(str), 'score': scores, 'class_id': 1})
    right = rng.random(COUNT) < scores
    rows = rows.assign(sample=review_sample(rows), truth=np.where(right, 'accept', 'reject'))
    missing = right.sum() + rng.negative_binomial(right.sum(), RECALL)
    return rows, missing, rng.binomial(70, RECALL)


def judged(rows, which):
    return rows.assign(verdict=rows['truth'].where(which, 'pending'))


REVIEWS = {
    'the sample': lambda rows: rows['sample'],
    'the best': lambda rows: rows.index < 100,
    'the sample and the best': lambda rows: rows['sample'] | (rows.index < 150),
    'the sample, and right ones that catch the eye': lambda rows: (
        rows['sample'] | ((rows['truth'] == 'accept') & (rows.index % 3 == 0))
    ),
    'any hundred': lambda rows: rows.index % 6 == 3,
}


@pytest.mark.parametrize('review', REVIEWS)
def test_the_interval_holds_the_truth_however_one_reviews(review):
    held, errors = [], []
    for seed in range(40):
        rows, missing, found = trial(seed)
        result = estimate(judged(rows, REVIEWS[review](rows)), 70, found)
        low, likely, high = result.missing
        held.append(low <= missing <= high)
        errors.append(likely / missing - 1)
        assert result.unknown == (500 if review == 'the best' else 0)
    assert np.mean(held) >= 0.85
    assert review == 'the best' or (abs(np.mean(errors)) < 0.04 and high - low < 0.4 * missing)


def test_the_least_score_gives_the_precision_that_it_promises():
    precisions = []
    for seed in range(40):
        rows, _, _ = trial(seed)
        if (least := estimate(judged(rows, rows['sample']), 0, 0).min_score) is not None:
            precisions.append((rows['truth'][rows['score'] >= least] == 'accept').mean())
    assert len(precisions) > 20 and 0.87 < np.mean(precisions) < 0.97
    assert estimate(rows.assign(verdict='pending'), 0, 0).min_score is None


def test_splits_and_drawn_shapes_count_as_objects():
    rows = pd.DataFrame({'uid': ['a', 'a', 'b', None], 'score': [0.9, 0.9, 0.5, np.nan]})
    result = estimate(rows.assign(verdict=['accept', 'accept', 'reject', 'accept']), 500, 500)
    assert (result.additions, result.right, result.missing) == (2, (2, 2, 2), (3, 3, 3))


@pytest.mark.parametrize(
    ('taught', 'unseen', 'words'),
    [
        ([90, 86, 80], [10, 8, 11], None),
        ([90, 86, 0], [10, 9, 0], None),
        ([125, 122, 9], [13, 12, 5], None),
        ([90, 12, 3], [10, 1, 0], 'learnt little'),
        ([90, 89, 15], [10, 3, 2], 'memorised'),
        ([90, 89, 15], [10, 9, 10], 'gaps and all'),
    ],
)
def test_a_failed_run_is_told_from_a_good_one(taught, unseen, words):
    row = {'name': 'a', 'corrected': True, 'taught': taught, 'unseen': unseen, 'holdout': unseen}
    texts = list(failures({'classes': [row], 'training': {}}))
    assert [words in text for text in texts] == [True] * bool(words)


@pytest.mark.parametrize(
    ('taught', 'holdout', 'memorised'), [(0.72, 0.32, True), (0.4, 0.2, False), (0.8, 0.7, False)]
)
def test_a_gap_between_the_curves_shows_memorising(taught, holdout, memorised):
    training = {'curve': [taught] * 9, 'unseen_curve': [holdout] * 9}
    texts = list(failures({'classes': [], 'training': training}))
    assert ['memorised' in text for text in texts] == [True] * memorised
