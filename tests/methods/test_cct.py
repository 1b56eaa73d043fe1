import math

import pytest
import torch
from torch.nn import functional

from torchgeo_aio2.methods.cct.consistency import CrossConsistency, abce_weight, ramp
from torchgeo_aio2.methods.cct.decoders import AuxiliaryDecoders, activate
from torchgeo_aio2.methods.cct.features import FeatureHook, smoothness_map
from torchgeo_aio2.methods.cct.perturbations import PAPER_DECODERS, PERTURBATIONS, Perturbed
from torchgeo_aio2.methods.cct.weak import activation_labels


@pytest.fixture
def z():
    torch.manual_seed(0)
    return torch.rand(2, 16, 20, 24) + 0.1


OBJECTS = torch.zeros(2, 20, 24, dtype=torch.uint8)
OBJECTS[0, 2:12, 3:18] = OBJECTS[1, 15:, 19:] = OBJECTS[1, 0, 0] = 2


def dense(factors):
    return math.prod(factor for factor in factors if factor is not None)


def perturbed(name, z, count=5):
    return dense(PERTURBATIONS[name](z, OBJECTS, AuxiliaryDecoders(count, 16, 3, 2)))


def test_f_noise_scales_by_up_to_three_tenths(z):
    ratio = perturbed('f_noise', z) / z
    assert (ratio.min(), ratio.max()) == pytest.approx((0.7, 1.3), abs=1e-3)
    assert not torch.equal(ratio[0], ratio[1])


def test_f_drop_zeroes_the_most_active_positions(z):
    z = z * torch.rand(2, 1, 20, 24)
    activity = z.sum(1) / z.sum(1).amax((1, 2), keepdim=True)
    for copy in perturbed('f_drop', z):
        for zeroed, own in zip(copy.sum(1) == 0, activity, strict=True):
            assert 0.6 <= own[zeroed].min() > own[~zeroed].max() < 0.9


def test_object_and_context_masks(z):
    on = OBJECTS[:, None] > 0
    assert torch.equal(perturbed('object_mask', z)[0], z * ~on)
    assert torch.equal(perturbed('context_mask', z)[0], z * on)


def test_g_cutout_zeroes_a_box_in_every_object_however_small(z):
    zeroed = perturbed('g_cutout', z, 40).sum(2) == 0
    assert not zeroed[:, OBJECTS == 0].any()
    assert zeroed.sum((2, 3)).tolist() == [[4 * 6, 2 * 2 + 1]] * 40
    assert (zeroed[:, 0].any(2).sum(1) == 4).all()
    assert zeroed[:, 0].any(0).sum() > 0.85 * 10 * 15


def test_dropout_drops_half_of_the_channels_whole(z):
    ratio = (perturbed('dropout', z, 50) / z).flatten(3)
    assert torch.equal(ratio.amin(3), ratio.amax(3))
    assert (ratio == 0).float().mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize('outputs', [1, 3])
@pytest.mark.parametrize('half', [False, True])
def test_i_vat_beats_a_random_direction_and_leaves_no_gradient(z, outputs, half):
    decoders = AuxiliaryDecoders(2, 16, outputs, 2)
    z = (z.bfloat16() if half else z).requires_grad_()
    with torch.autocast('cpu', enabled=half):
        step = dense(PERTURBATIONS['i_vat'](z, OBJECTS, decoders)) - z
    assert z.grad is None and decoders.weight.grad is None
    torch.testing.assert_close(step.flatten(2).norm(dim=2), torch.full((2, 2), 2.0))
    random = 2 * functional.normalize(torch.randn_like(step).flatten(2), dim=2).view_as(step)
    clean = activate(decoders(Perturbed(z.float())))
    changes = [
        (activate(decoders(Perturbed(z + r))) - clean).square().sum() for r in (step, random)
    ]
    assert changes[0] > 3 * changes[1]


@pytest.mark.parametrize('outputs', [1, 3])
def test_curvature_is_the_gradient_of_kl_at_a_small_probe(z, outputs):
    decoders, z = AuxiliaryDecoders(2, 16, outputs, 2), z[..., :2, :2]
    direction = torch.randn(2, *z.shape)
    expected = decoders.curvature(z, direction)
    decoders.double()
    probe = (1e-6 * direction.double()).requires_grad_()

    def log_p(features):
        logits = decoders(Perturbed(features))
        return (torch.cat([0 * logits, logits], 2) if outputs == 1 else logits).log_softmax(2)

    kl = functional.kl_div(
        log_p(z + probe), log_p(z.double()).detach(), reduction='sum', log_target=True
    )
    torch.testing.assert_close(
        torch.autograd.grad(kl, probe)[0].float() / 1e-6, expected, atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize('name', PERTURBATIONS)
def test_loss_equals_a_loop_of_convolutions_and_pixel_shuffles(z, name):
    module = CrossConsistency(FeatureHook('', 16, 2), 3, {name: 3})
    decoders = module.groups[name]
    for parameter in decoders.parameters():
        parameter.data.normal_()
    classes = (OBJECTS // 2).repeat_interleave(2, 1).repeat_interleave(2, 2).long()
    target = (
        3.0 * functional.one_hot(classes).movedim(3, 1)[:, [0, 1, 1]]
        + torch.tensor([0, 0, -1.0])[:, None, None]
    ).softmax(1)
    counted = torch.ones(2, 40, 48, dtype=torch.bool)
    counted[0, 30:] = False
    torch.manual_seed(1)
    loss, _ = module(z, target, counted)
    torch.manual_seed(1)
    copies = dense(PERTURBATIONS[name](z, OBJECTS, decoders)).expand(3, *z.shape)
    errors = []
    for copy, weight, bias in zip(copies, decoders.weight, decoders.bias, strict=True):
        p = functional.pixel_shuffle(
            functional.conv2d(copy, weight[..., None, None], bias), 2
        ).softmax(1)
        errors.append((p - target).square().mean(1)[counted].mean())
    torch.testing.assert_close(loss, torch.stack(errors).mean())


def test_no_counted_pixel_and_no_object_are_harmless(z):
    target = torch.tensor([1.0, 0])[:, None, None].expand(2, 2, 40, 48)
    module = CrossConsistency(FeatureHook('', 16, 2), 1, PAPER_DECODERS)
    assert module(z, target, torch.zeros(2, 40, 48, dtype=torch.bool))[0] == 0


def test_ramp():
    assert [ramp(t, 0.1) for t in (0, 0.05, 0.1, 0.9)] == pytest.approx(
        [math.exp(-5), math.exp(-1.25), 1, 1]
    )


def test_abce_bound_rises_from_chance():
    logits, labels = (
        torch.tensor([0.4, 0.6, 0.88, 0.91]).logit().view(1, 1, 1, 4),
        torch.ones(1, 1, 4),
    )
    weights = [abce_weight(logits, labels, t).flatten().tolist() for t in (0, 0.08, 0.4)]
    assert weights == [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]


def test_activation_labels():
    maps = (
        torch.tensor([[9, 9, 9, 9], [10, 3.1, 2, 0.4], [0, 0, 0, 50]])
        .view(1, 3, 1, 4)
        .repeat(3, 1, 1, 1)
    )
    tags = torch.tensor([[0, 1, 0], [0, 0, 0], [-1, -1, -1]])
    assert activation_labels(maps, tags)[:, 0].tolist() == [[1, 1, 255, 0], [0] * 4, [255] * 4]


def test_smoothness_map():
    x = torch.zeros(1, 2, 3, 3)
    x[0, :, 1, 1] = torch.tensor([3.0, 4])
    expected = torch.tensor([[5 / 3, 1, 5 / 3], [1, 5, 1], [5 / 3, 1, 5 / 3]])
    torch.testing.assert_close(smoothness_map(x)[0], expected)
