"""The consistency loss of a binary task as a plain loop over decoders and images."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional


def plain_consistency(module, features, target):
    losses = []
    for name, group in module.groups.items():
        for weight, bias in zip(group.weight, group.bias, strict=True):

            def decode(z, weight=weight, bias=bias):
                return functional.pixel_shuffle(
                    functional.conv2d(z, weight[..., None, None], bias), 4
                )

            for z, p in zip(features, target, strict=True):
                perturbed = _perturb(name, z, p[0, 2::4, 2::4] > 0.5, decode)
                losses.append(functional.mse_loss(decode(perturbed).sigmoid(), p))
    return torch.stack(losses).mean()


def _perturb(name, z, objects, decode):
    if name == 'f_noise':
        return z * torch.empty_like(z).uniform_(0.7, 1.3)
    if name == 'f_drop':
        return z * (z.sum(0) < np.random.uniform(0.6, 0.9) * z.sum(0).max())
    if name in ('object_mask', 'context_mask'):
        return z * (objects == (name == 'context_mask'))
    if name == 'dropout':
        return functional.dropout2d(z[None])[0]
    if name == 'g_cutout':
        keep = torch.ones_like(objects)
        for box in ndimage.find_objects(ndimage.label(objects, np.ones((3, 3)))[0]):
            sizes = [max(1, round(0.4 * (side.stop - side.start))) for side in box]
            y, x = (
                np.random.randint(s.start, s.stop - n + 1) for s, n in zip(box, sizes, strict=True)
            )
            keep[y : y + sizes[0], x : x + sizes[1]] = False
        return z * keep
    clean, probe = z.detach(), (1e-2 * (torch.rand_like(z) - 0.5)).requires_grad_()
    change = functional.binary_cross_entropy_with_logits(
        decode(clean + probe), decode(clean).sigmoid().detach()
    )
    (direction,) = torch.autograd.grad(change, probe)
    return z + 2 * direction / direction.norm()
