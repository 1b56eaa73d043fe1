"""Other remedies for wrong labels, each small enough to copy."""

import numpy as np
import torch
from skimage.segmentation import slic
from torch import nn
from torch.nn.functional import max_pool2d

from torchgeo_aio2 import AIO2Segmentation
from torchgeo_aio2.methods.losses import one_hot, probabilities


class Annealed(AIO2Segmentation):
    """With ``trigger: never``, supervised training under CCT's learning-rate schedule."""

    anneals = True


class PixelWise(AIO2Segmentation):
    """Relabel each pixel of which the teacher is more than 80% sure."""

    @torch.no_grad()
    def correct(self, x, logits, labels, batch):
        certainty, classes = probabilities(self.teacher(x)).max(1)
        return torch.where((certainty > 0.8) & (labels != 255), classes, labels), None


class Bootstrapping(AIO2Segmentation):
    """Teach 0.7 of the label and 0.3 of the student's own prediction."""

    @torch.no_grad()
    def correct(self, x, logits, labels, batch):
        target = one_hot(labels, self.num_classes)
        return 0.7 * target + 0.3 * probabilities(logits) * target.sum(1, keepdim=True), None


class RelaxedLoss(nn.Module):
    """Label relaxation (Zhu et al., CVPR 2019): at a border, any neighbour's class is right.

    Replace a task's ``criterion`` with it, and leave ``trigger`` at ``never``.
    """

    def forward(self, logits, labels, weight=None):
        p, counted = probabilities(logits), labels != 255
        allowed = max_pool2d(one_hot(labels, p.shape[1]), 3, 1, 1)
        likelihood = (p * allowed).sum(1).clamp_min(1e-7)
        return -(likelihood.log() * counted).sum() / counted.sum().clamp_min(1)


class Relaxation(AIO2Segmentation):
    def configure_losses(self):
        self.criterion = RelaxedLoss()


def slico(image, size=100):
    """Cut a ``(C, H, W)`` image into SLICO superpixels of about *size* pixels."""
    pixels = image.permute(1, 2, 0).cpu().numpy()
    pixels = (pixels - pixels.min()) / max(np.ptp(pixels), 1e-6)
    return torch.from_numpy(slic(pixels, pixels[..., 0].size // size, slic_zero=True)).to(
        image.device
    )


def majority_vote(labels, regions, num_classes, fixed_classes=()):
    """Give each region its commonest class.

    *regions* may come from anywhere, such as SAM; 0 is in no region. Ignored pixels and those of
    *fixed_classes* neither vote nor change.
    """
    voting = (labels != 255) & (regions > 0) & ~torch.isin(labels, labels.new_tensor(fixed_classes))
    cells = (regions * num_classes + labels)[voting]
    votes = torch.bincount(cells, minlength=(int(regions.max()) + 1) * num_classes)
    return torch.where(voting, votes.view(-1, num_classes).argmax(1)[regions], labels)


class SuperpixelVote(AIO2Segmentation):
    """Train on labels that are snapped to regions; only the rule's classes take part."""

    regions = staticmethod(slico)

    @torch.no_grad()
    def correct(self, x, logits, labels, batch):
        fixed = sorted(set(range(self.num_classes)) - {*self.rule.classes, *self.rule.replaceable})
        pairs = zip(batch['image'], labels, strict=True)
        return torch.stack(
            [
                majority_vote(own, self.regions(image), self.num_classes, fixed)
                for image, own in pairs
            ]
        ), None
