from typing import get_args

import pytest
import torch
from torch.nn import functional

from torchgeo_aio2.methods.losses import LossName, SegmentationLoss, one_hot


def case(channels):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, channels, 8, 8, generator=generator, requires_grad=True)
    return logits, torch.randint(max(channels, 2), (2, 8, 8), generator=generator)


def test_cross_entropy_equals_torch():
    logits, labels = case(3)
    labels[0, :3] = 255
    weights = torch.tensor([1.0, 2, 5])
    expected = functional.cross_entropy(logits, labels, weights, ignore_index=255)
    torch.testing.assert_close(SegmentationLoss('ce', 255, weights)(logits, labels), expected)


def test_binary_soft_cross_entropy_plus_dice():
    logits, _ = case(1)
    soft, p = torch.rand(2, 1, 8, 8), logits.sigmoid()
    dice = 1 - 2 * (p * soft).sum() / (p.sum() + soft.sum())
    expected = functional.binary_cross_entropy_with_logits(logits, soft) + dice
    loss = SegmentationLoss()(logits, torch.cat([1 - soft, soft], 1))
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize('name', get_args(LossName))
@pytest.mark.parametrize('channels', [1, 3])
class TestEveryLoss:
    def test_ignored_pixels_are_as_good_as_absent(self, name, channels):
        logits, labels = case(channels)
        labels[0] = 255
        loss = SegmentationLoss(name)
        torch.testing.assert_close(loss(logits, labels), loss(logits[1:], labels[1:]))
        assert not torch.autograd.grad(loss(logits, labels), logits)[0][0].any()

    def test_double_weight_counts_a_pixel_twice(self, name, channels):
        logits, labels = case(channels)
        weight = torch.tensor([2.0, 1])[:, None, None].expand(2, 8, 8)
        loss = SegmentationLoss(name)
        weighted = loss(logits, one_hot(labels, max(channels, 2)), weight)
        torch.testing.assert_close(weighted, loss(logits[[0, 0, 1]], labels[[0, 0, 1]]))

    def test_a_wholly_ignored_batch_is_harmless(self, name, channels):
        logits, labels = case(channels)
        loss = SegmentationLoss(name)(logits, torch.full_like(labels, 255))
        assert loss == 0
        assert not torch.autograd.grad(loss, logits)[0].any()
