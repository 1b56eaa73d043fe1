"""O2C as one would first write it: the oracle for tests, and the baseline for benchmarks."""

import numpy as np
from scipy.ndimage import uniform_filter
from skimage.measure import label


def plain_o2c(
    labels, scores, classes, conflict='priority_order', size=-1, background=None, fixed=None
):
    result = labels.copy()
    for i in range(len(labels)):
        free = np.isin(labels[i], classes) if background is None else labels[i] == background
        if fixed is not None:
            free &= ~fixed[i]
        winner = np.full(labels[i].shape, -1, np.int16)
        best = np.zeros(labels[i].shape, scores.dtype)
        for c in classes:
            components, count = label(scores[i, c] > 0.5, connectivity=2, return_num=True)
            missed = np.ones(count + 1, bool)
            missed[0] = False
            missed[components[labels[i] == c]] = False
            wins = missed[components] & free
            if conflict == 'priority_order':
                wins &= winner < 0
            else:
                wins &= scores[i, c] > best
                best[wins] = scores[i, c][wins]
            winner[wins] = c
        for c in classes:
            added = winner == c
            if size > 1:
                added &= uniform_filter(added.astype(float), size, mode='constant') > 0.5
            result[i][added] = c
    return result
