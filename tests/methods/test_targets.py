import pytest
import torch

from torchgeo_aio2.methods.aio2.completeness import CompletenessEstimator, CorrectionWeights
from torchgeo_aio2.methods.aio2.o2c import missed_objects
from torchgeo_aio2.methods.aio2.rule import CorrectionRule
from torchgeo_aio2.methods.aio2.targets import PseudoLabelTargets
from torchgeo_aio2.methods.losses import one_hot
from torchgeo_aio2.tuning import TEACHER_PRECISION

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
