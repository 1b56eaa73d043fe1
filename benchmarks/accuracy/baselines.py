"""Other remedies for wrong labels, each small enough to copy."""

import torch
from torch import nn
from torch.nn.functional import max_pool2d

from torchgeo_aio2 import AIO2Segmentation, CCTSegmentation
from torchgeo_aio2.methods.losses import one_hot, probabilities


class Supervised(CCTSegmentation):
    """CCT's task without CCT: the same network and schedule, on the labelled imagery alone."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.cct = None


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
