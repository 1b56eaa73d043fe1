import json
from pathlib import Path

import numpy as np
import pytest

from torchgeo_aio2 import ACTTracker
from torchgeo_aio2.methods.aio2.triggers import early_learning_end, on_plateau

CASES = json.loads((Path(__file__).parents[1] / 'reference/act_curves.json').read_text())


@pytest.mark.parametrize('case', CASES)
def test_act_reference_with_a_restart(case):
    tracker, results = ACTTracker(case['window_sizes']), []
    for epoch, iou in enumerate(case['curve']):
        if epoch in (45, 150):
            state, tracker = tracker.state_dict(), ACTTracker()
            tracker.load_state_dict(state)
        results.append(tracker.update(iou))
    silent = (case['fires_after_epoch'] or len(results) + 1) - 1
    assert results == [None] * silent + [case['I_r']] * (len(results) - silent)
    if case['I_r']:
        assert tracker.transition_end == case['I_t']
        assert early_learning_end(case['curve'][: case['I_t']]) == case['I_e']


def test_act_fires_at_its_earliest_epoch():
    tracker = ACTTracker()
    fired = [tracker.update(epoch**2 / 1e4) is not None for epoch in range(1, 100)]
    assert fired.index(True) + 1 == tracker.earliest_epoch == 66


@pytest.mark.parametrize('value', [0.0, 0.4, 1.0])
def test_act_has_an_estimate_for_a_flat_curve(value):
    tracker = ACTTracker([2, 3])
    assert [tracker.update(value) for _ in range(10)] == [None] * 10
    assert 1 <= tracker.estimate() <= 2


@pytest.mark.parametrize('steps', [5, 40, 400])
def test_plateau_waits_out_a_slow_start_for_any_epoch_length(steps):
    step = np.arange(1, 4000 // steps) * steps
    curve = 0.08 + 0.35 * (1 - np.exp(-np.maximum(step - 800, 0) / 150))
    fired = next(n for n in range(len(curve)) if on_plateau(curve[:n], steps, chance=0.08))
    assert 1200 <= fired * steps <= 1500 + 2 * steps
