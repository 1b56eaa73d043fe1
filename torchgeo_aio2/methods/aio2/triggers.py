"""Rules that read the teacher's training IoU, once an epoch, and say when to start correcting."""

from collections.abc import Sequence
from statistics import fmean, linear_regression
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ...errors import InputError
from ...tuning import LEARNT_SHARE, PLATEAU_GAIN, PLATEAU_STEPS


class ACTTracker:
    """The adaptive correction trigger of Liu et al. (2024).

    It waits until the curve steepens again, which shows that the network has begun to
    memorise, and then names an earlier epoch to go back to. Epochs count from 1.
    """

    def __init__(self, window_sizes: Sequence[int] = (10, 20, 30, 40)) -> None:
        """Start with an empty curve.

        Args:
            window_sizes: Numbers of epochs over which slopes are taken.
        """
        if not window_sizes or min(window_sizes) < 2:
            raise InputError(
                f'act_window_sizes={list(window_sizes)} needs one or more sizes of at least 2.'
            )
        self.window_sizes = list(window_sizes)
        self.curve: list[float] = []
        self.resume_epoch: int | None = None
        self._lowest: dict[int, tuple[float, int]] = {}
        self._reports: dict[int, int] = {}

    @property
    def earliest_epoch(self) -> int:
        """The first epoch at which these windows can fire."""
        return max(self.window_sizes) + int(fmean(self.window_sizes)) + 1

    @property
    def transition_end(self) -> int:
        """The paper's I_t so far: the mean of the epochs at which each window was flattest."""
        flattest = {size: epoch for size, (_, epoch) in self._lowest.items()} | self._reports
        return int(fmean(flattest.get(size, len(self.curve)) for size in self.window_sizes))

    def update(self, iou: float) -> int | None:
        """Add one epoch's IoU; once ACT has fired, return the epoch to go back to (I_r)."""
        if self.resume_epoch is not None:
            return self.resume_epoch
        self.curve.append(float(iou))
        epoch = len(self.curve)
        for size in self.window_sizes:
            if epoch < size:
                continue
            slope = max(0.0, linear_regression(range(size), self.curve[-size:]).slope)
            if size not in self._lowest or slope < self._lowest[size][0]:
                self._lowest[size] = slope, epoch
            lowest, flattest = self._lowest[size]
            if slope > lowest and epoch - flattest > fmean(self.window_sizes):
                self._reports[size] = flattest
        if self._reports.keys() == set(self.window_sizes):
            self.resume_epoch = self.estimate()
        return self.resume_epoch

    def estimate(self) -> int:
        """Return the epoch to go back to (I_r) from the curve so far, even if ACT has not fired."""
        end = self.transition_end
        return max(1, (early_learning_end(self.curve[:end]) + end) // 2)

    def state_dict(self) -> dict[str, Any]:
        """Return the windows and the curve, from which all else follows."""
        return {'window_sizes': list(self.window_sizes), 'curve': list(self.curve)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from :meth:`state_dict`."""
        ACTTracker.__init__(self, state['window_sizes'])
        for iou in state['curve']:
            self.update(iou)


def early_learning_end(curve: Sequence[float]) -> int:
    """Return I_e: the number of epochs at which a fit to the curve is steeper than its chord."""
    x = np.arange(1.0, len(curve) + 1)

    def fitted(p: np.ndarray) -> np.ndarray:
        return p[0] * (1 - np.exp(-p[1] * x ** p[2]))

    fit = least_squares(lambda p: fitted(p) - curve, (1, 0.5, 0.5), bounds=(0, (1, np.inf, 1)))
    (a, b, c), y = fit.x, fitted(fit.x)
    derivative = a * b * c * x ** (c - 1) * np.exp(-b * x**c)
    return int((derivative > (y[-1] - y[0]) / max(1, len(x) - 1)).sum())


def has_learnt(iou: float, chance: float) -> bool:
    """Say whether an IoU is clearly above chance.

    Args:
        iou: The training IoU, from 0 to 1.
        chance: The IoU of predicting a class everywhere.
    """
    return iou > chance + LEARNT_SHARE * (1 - chance)


def on_plateau(
    curve: Sequence[float], steps_per_epoch: float, chance: float, scarcity: float = 0
) -> bool:
    """Say whether the curve has gained less than 5% from one span of epochs to the next.

    Spans are measured in steps, so that short epochs do not look flat, and a curve that has
    not left *chance* behind is a slow start, not a plateau.

    Args:
        curve: The teacher's IoU after each epoch.
        steps_per_epoch: Optimizer steps, to turn ``PLATEAU_STEPS`` into a span of epochs.
        chance: The IoU of predicting a class everywhere.
        scarcity: From 0 for many given objects to 1 for few, which get a shorter span.
    """
    span = max(1, round(np.interp(scarcity, (0, 1), PLATEAU_STEPS) / steps_per_epoch))
    if len(curve) < 2 * span:
        return False
    before, now = fmean(curve[-2 * span : -span]), fmean(curve[-span:])
    return has_learnt(min(before, now), chance) and now < (1 + PLATEAU_GAIN) * before
