import pytest
import torch

from torchgeo_aio2.methods.aio2.calibration import Calibration


def town(on_objects, elsewhere, labelled):
    """Return scores, and labels that have a share of the objects, which cover a fifth."""
    rng = torch.Generator().manual_seed(0)
    truth, kept = (torch.rand(4, 64, 64, generator=rng) < share for share in (0.2, labelled))
    p = torch.where(truth, on_objects, elsewhere)
    return torch.stack([1 - p, p], 1), (truth & kept).long(), truth


@pytest.mark.parametrize('labelled', [0.1, 0.5, 1])
def test_a_timid_network_is_raised_to_the_objects_and_no_further(labelled):
    scores, labels, truth = town(0.3, 0.12, labelled)
    raised = Calibration(2)(scores, labels, [1])
    assert torch.equal(raised[:, 1] > 0.5, truth)
    torch.testing.assert_close(raised.sum(1), torch.ones_like(raised[:, 0]))


MOSTLY_FOUND = torch.tensor([0.9, 0.9, 0.3, 0.3, 0.9, 0.9, 0.9, 0.9]).repeat(8)


@pytest.mark.parametrize(
    'case',
    [(MOSTLY_FOUND, 0.1, 0.5), (0.99, 0.6, 0.5), (0.3, 0.1, 0), (1.0, 0.0, 1), (0.0, 0.0, 1)],
)
def test_no_change_if_half_is_found_or_none_would_help(case):
    scores, labels, _ = town(*case)
    torch.testing.assert_close(Calibration(2)(scores, labels, [1]), scores)


def test_it_remembers_earlier_batches_and_skips_ignored_pixels():
    scores, labels, truth = town(0.3, 0.12, 0.5)
    calibration = Calibration(2)
    calibration(scores, labels, [1])
    raised = calibration(scores, torch.full_like(labels, 255), [1])
    assert torch.equal(raised[:, 1] > 0.5, truth)
    assert calibration.counts.sum() == pytest.approx(0.99 * labels.numel() / 4)
