from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from tests.plain_o2c import plain_o2c
from torchgeo_aio2 import online_object_correction
from torchgeo_aio2.methods import components
from torchgeo_aio2.methods.aio2 import o2c
from torchgeo_aio2.methods.aio2.o2c import cut_reach, missed_objects, soft_labels
from torchgeo_aio2.methods.aio2.rule import CorrectionRule
from torchgeo_aio2.methods.losses import one_hot

DEVICES = ['cpu', 'cuda'] if torch.cuda.is_available() else ['cpu']
REFERENCE = np.load(Path(__file__).parents[1] / 'reference/o2c_binary.npz')
BINARY = CorrectionRule([1], 0)
seeded = settings(max_examples=150)


@pytest.fixture(params=[*DEVICES, 'cpu as on a GPU'], scope='module')
def device(request):
    """The last keeps tensors where a CPU would take NumPy views."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (o2c, components) if 'GPU' in request.param else ():
            patch.setattr(module, 'native', lambda tensor: tensor)
        yield request.param.split()[0]


def two(p):
    return torch.stack([1 - p.float(), p.float()], -3)


def random_case(seed, exclusive):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 4), 4, rng.integers(1, 24), rng.integers(1, 24))
    field = gaussian_filter(rng.normal(size=shape), (0, 0, 1, 1)) * 8
    logits = torch.from_numpy(field).float()
    scores = logits.softmax(1) if exclusive else (logits - 1).sigmoid()
    labels = rng.choice([0, 1, 2, 3, 255], scores[:, 0].shape, p=[0.8, 0.04, 0.04, 0.06, 0.06])
    return labels, scores.numpy(), rng.random(labels.shape) < 0.1


def test_reference(device):
    labels = torch.from_numpy(REFERENCE['labels']).to(device)
    scores = two(torch.from_numpy(REFERENCE['prediction'])).to(device)
    hard = online_object_correction(labels, scores, [1], background_class=0)
    assert (hard.dtype, hard.device) == (labels.dtype, labels.device)
    np.testing.assert_array_equal(hard.cpu(), REFERENCE['hard'])
    soft = soft_labels(one_hot(labels, 2), missed_objects(labels, scores, BINARY), BINARY, 5)
    np.testing.assert_allclose(soft[:, 1].cpu(), REFERENCE['soft5'], atol=1e-6)


@seeded
@given(
    seed=st.integers(0, 10**6),
    exclusive=st.booleans(),
    classes=st.permutations([1, 2, 3]).flatmap(lambda c: st.sampled_from([c, c[:2]])),
    conflict=st.sampled_from(['priority_order', 'teacher_confidence']),
    size=st.sampled_from([-1, 3]),
    background=st.sampled_from([0, None]),
)
def test_equals_a_plain_loop(device, seed, exclusive, classes, conflict, size, background):
    labels, scores, fixed = random_case(seed, exclusive)
    inputs = [torch.tensor(array, device=device) for array in (labels, scores, fixed)]
    result = online_object_correction(
        *inputs[:2], classes, conflict, size, background_class=background, fixed=inputs[2]
    )
    expected = plain_o2c(labels, scores, classes, conflict, size, background, fixed)
    np.testing.assert_array_equal(result.cpu(), expected)
    for tensor, array in zip(inputs, (labels, scores, fixed), strict=True):
        np.testing.assert_array_equal(tensor.cpu(), array)


@seeded
@given(seed=st.integers(0, 10**6), background=st.sampled_from([0, None]))
def test_soft_targets_are_distributions_and_leave_protected_pixels(seed, background):
    labels, scores, fixed = map(torch.from_numpy, random_case(seed, False))
    rule = CorrectionRule([2, 1], background)
    missed = missed_objects(labels, scores, rule, fixed)
    target = one_hot(labels, 4)
    soft = soft_labels(target, missed, rule, 3)
    torch.testing.assert_close(soft.sum(1), (labels != 255).float())
    assert soft.min() >= 0
    assert (soft == target).all(1)[fixed | (labels == 3)].all()


@seeded
@given(seed=st.integers(0, 10**6), exclusive=st.booleans())
def test_confidence_only_moves_whole_objects_from_added_to_faint(device, seed, exclusive):
    labels, scores, fixed = (torch.tensor(a, device=device) for a in random_case(seed, exclusive))
    rule = CorrectionRule([1, 2], 0)
    plain = missed_objects(labels, scores, rule, fixed)
    gated = missed_objects(labels, scores, rule, fixed, certain=scores.amax(1) > 0.9)
    assert torch.equal(gated.added.bool() | gated.faint, plain.added.bool())
    assert (gated.objects <= plain.objects).all()


@pytest.mark.parametrize('dtype', [torch.uint8, torch.int16, torch.int64, torch.float32])
def test_any_dtype_and_layout(device, dtype):
    labels, scores, _ = random_case(5, True)
    scores = torch.tensor(scores, device=device).bfloat16().mT.requires_grad_()
    result = online_object_correction(
        torch.tensor(labels, device=device).to(dtype).mT, scores, [1, 2], background_class=0
    )
    expected = plain_o2c(labels, scores.detach().float().mT.cpu().numpy(), [1, 2], background=0)
    assert result.dtype == dtype and (expected != labels).any()
    np.testing.assert_array_equal(result.mT.cpu(), expected)


def test_objects_do_not_join_across_the_batch_and_are_counted():
    labels = torch.zeros(2, 4, 6, dtype=torch.long)
    labels[0, 3, 0] = 1
    predicted = torch.zeros(2, 4, 6)
    predicted[:, :, 0] = predicted[:, :2, 3:] = 1
    missed = missed_objects(labels, two(predicted), BINARY)
    assert missed.added[:, 0, 0].tolist() == [0, 2]
    assert missed.objects.tolist() == [3]


def test_cutting_finds_a_touching_neighbour_but_no_sliver():
    labels = torch.zeros(1, 30, 40, dtype=torch.long)
    labels[0, 5:15, 5:15] = 1
    predicted = torch.zeros(1, 30, 40)
    predicted[0, 4:16, 4:15] = predicted[0, 5:15, 15:25] = predicted[0, 25, 5:30] = 1
    expected = torch.zeros(1, 30, 40, dtype=torch.bool)
    expected[0, 5:15, 15:25] = expected[0, 25, 5:30] = True
    missed = missed_objects(labels, two(predicted), BINARY, cut_radius=1)
    assert torch.equal(missed.added.bool(), expected)


@seeded
@given(seed=st.integers(0, 10**6))
def test_cutting_is_local(seed):
    labels, scores, fixed = map(torch.from_numpy, random_case(seed, False))
    rule, reach = CorrectionRule([1, 2], 0), cut_reach(1)
    whole = missed_objects(labels, scores, rule, fixed, cut_radius=1).added
    at = labels.shape[-1] // 2
    part = missed_objects(labels[..., at:], scores[..., at:], rule, fixed[..., at:], cut_radius=1)
    assert torch.equal(part.added[..., reach:], whole[..., at + reach :])


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ({'classes_to_correct': [1]}, 'no pixel can change'),
        ({'classes_to_correct': [3], 'background_class': 0}, 'from 0 to 2'),
        ({'classes_to_correct': [0, 1], 'background_class': 0}, 'Take it out'),
        ({'classes_to_correct': [1, 2], 'filter_size': 4}, 'odd'),
        ({'classes_to_correct': [1, 2], 'conflict_resolution': 'vote'}, 'priority_order'),
        ({'classes_to_correct': [1, 2], 'fixed': torch.zeros(3)}, 'must be'),
    ],
)
def test_wrong_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        online_object_correction(torch.zeros(4, 4).long(), torch.zeros(3, 4, 4), **arguments)
