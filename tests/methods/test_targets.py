import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchgeo_aio2.methods.aio2.completeness import (
    CompletenessEstimator,
    CorrectionWeights,
    count_log_odds,
    unseen_share,
)
from torchgeo_aio2.methods.aio2.o2c import missed_objects
from torchgeo_aio2.methods.aio2.rule import CorrectionRule
from torchgeo_aio2.methods.aio2.targets import PseudoLabelTargets, warmup_target
from torchgeo_aio2.methods.losses import one_hot
from torchgeo_aio2.tuning import MISSING_SHARE, TEACHER_PRECISION

RULE = CorrectionRule([1], 0)


def correction_weights(*values):
    return CorrectionWeights(*torch.tensor([values, values], dtype=torch.float))


def street():
    """From the left: a label, its touching neighbour, a certain object and a faint one."""
    labels, p = torch.zeros(1, 9, 34, dtype=torch.long), torch.zeros(1, 9, 34)
    labels[0, 2:7, 1:5] = 1
    p[0, 2:7, 1:11], p[0, 2:7, 15:20], p[0, 4, 17], p[0, 2:7, 25:30] = 0.9, 0.6, 0.95, 0.8
    return labels, torch.stack([1 - p, p], 1)


def test_what_is_added_doubted_and_trusted():
    labels, scores = street()
    assert missed_objects(labels, scores, RULE).objects == 2
    missed = missed_objects(
        labels, scores, RULE, certain=CompletenessEstimator(2)(labels, scores, RULE)
    )
    assert missed.objects == 1
    pseudo_labels, half, none = (
        PseudoLabelTargets('ignore', 3, 2, True),
        correction_weights(0, 1),
        correction_weights(0, 0),
    )
    rows = (
        pseudo_labels.target(labels, missed, RULE, half)[0, 1, 4],
        pseudo_labels.weight(labels, scores, missed, RULE, half)[0, 4],
    )
    assert [''.join(str(int(value)) for value in row) for row in rows] == [
        '0111100000000001111100000000000000',
        '2222222000011100111001111111111111',
    ]
    assert torch.equal(pseudo_labels.target(labels, missed, RULE, none), one_hot(labels, 2))
    assert (pseudo_labels.weight(labels, scores, missed, RULE, none) == 1).all()
    assert (
        PseudoLabelTargets('soft', 5, 1, False).weight(labels, scores, missed, RULE, half) == 1
    ).all()


@pytest.mark.parametrize('boundary', ['ignore', 'soft', 'erode'])
def test_each_class_is_taught_as_far_as_it_is_trusted(boundary):
    predicted = torch.tensor([1] * 5 + [0] * 3 + [2] * 5).expand(1, 5, 13)
    labels, rule = torch.zeros_like(predicted), CorrectionRule([1, 2], 0)
    missed = missed_objects(labels, one_hot(predicted, 3), rule)
    target = PseudoLabelTargets(boundary, 3, 2, True).target(
        labels, missed, rule, correction_weights(0, 1, 0.25)
    )
    assert target[0, :, 2, [2, 10]].T.tolist() == [[0, 1, 0], [0.75, 0, 0.25]]
    torch.testing.assert_close(target.sum(1), torch.ones(1, 5, 13))


@pytest.mark.parametrize(('labelled', 'trust'), [(100, 0), (90, 0), (73, 0.6), (44, 1), (0, 1)])
def test_the_need_follows_the_labelled_share_of_certain_pixels(labelled, trust):
    labels, evidence = (torch.arange(100) < labelled).long()[None, None], CompletenessEstimator(2)
    evidence(labels, one_hot(torch.ones_like(labels), 2), RULE)
    assert evidence.correction_weights().trust.tolist() == pytest.approx([0, trust], abs=1e-5)
    if labelled:
        shortfall = max(0, 100 * TEACHER_PRECISION / labelled - 1)
        assert evidence.correction_weights().shortfall[1] == pytest.approx(shortfall, abs=1e-5)


def test_the_bar_outlasts_a_batch_with_no_labels_and_complete_ground_is_not_counted():
    (labels, scores), evidence = street(), CompletenessEstimator(2)
    certain = evidence(labels, scores, RULE)
    assert torch.equal(evidence(labels * 0, scores, RULE), certain)
    before = evidence.correction_weights()
    evidence((scores[:, 1] > 0).long(), scores, RULE, torch.ones_like(labels))
    torch.testing.assert_close(evidence.correction_weights(), before)


def test_with_few_labels_a_faint_object_is_not_taught_as_background():
    labels, scores = street()
    scores[0, :, 2:7, 25:30] = torch.tensor([0.55, 0.45])[:, None, None]
    how = missed_objects(labels, scores, RULE), RULE, correction_weights(0, 0)
    targets = PseudoLabelTargets('ignore', 3, 2, True)
    many, few = (targets.weight(labels, scores, *how, scarcity)[0, 4] for scarcity in (0, 1))
    assert many[[2, 17, 22, 27]].tolist() == [1, 1, 1, 1]
    assert few[[2, 17, 22, 27]].tolist() == [1, 1, 1, 0]
    runaway = targets.weight(labels, scores, *how, 1, torch.tensor([1, 0.1]))
    assert runaway[0, 4, 27] == 1


def test_the_warmup_allows_for_missing_objects_only_where_they_could_be():
    labels, scores = street()
    labels[0, 0], fixed = 255, torch.arange(34).expand(1, 9, 34) > 22
    torch.testing.assert_close(warmup_target(labels, scores, RULE, fixed, 0), one_hot(labels, 2))
    target = warmup_target(labels, scores, RULE, fixed, 1)[0]
    odds = MISSING_SHARE * 0.9 / 0.1
    expected = [1, 0, odds / (1 + odds), 0, 0]  # Given, beside it, further off, ground, fixed.
    assert target[1, 4, [2, 6, 9, 13, 27]].tolist() == pytest.approx(expected, abs=1e-5)
    torch.testing.assert_close(target.sum(0), (labels[0] != 255).float())


@given(missing=st.integers(0, 9), bias=st.floats(-6, 3))
def test_the_unseen_share_does_not_depend_on_how_timid_the_teacher_is(missing, bias):
    labels = (torch.arange(40) < 10 - missing).long().expand(1, 3, 40)
    p = (4.0 * (torch.arange(40) < 10) - 2 + bias).sigmoid().expand(1, 3, 40)
    share = unseen_share(count_log_odds(labels, torch.stack([1 - p, p], 1), RULE))
    assert share.tolist() == pytest.approx([1, 1 - missing / 10])
