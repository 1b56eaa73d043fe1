"""The perturbations of the encoder's features z, each for many decoders and images at once."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..components import label_components
from .decoders import AuxiliaryDecoders, Perturbed

#: Takes z, the main prediction at z's size (``(B, h, w)`` uint8: 0 off objects, else 1 + class),
#: and the decoders that will see the result.
Perturbation = Callable[[Tensor, Tensor, AuxiliaryDecoders], Perturbed]


def feature_noise(z: Tensor, objects: Tensor, decoders: AuxiliaryDecoders) -> Perturbed:
    """F-Noise: scale each value by up to 30%. The images of a batch share the noise.

    Args:
        z: The encoder's features, ``(B, C, h, w)``.
        objects: Unused.
        decoders: Each gets its own noise.
    """
    return Perturbed(z * z.new_empty(decoders.count, 1, *z.shape[1:]).uniform_(0.7, 1.3))


def feature_drop(z: Tensor, objects: Tensor, decoders: AuxiliaryDecoders) -> Perturbed:
    """F-Drop: zero the most active positions.

    Args:
        z: The encoder's features, ``(B, C, h, w)``; activity is their sum over channels.
        objects: Unused.
        decoders: Each gets its own threshold, from 0.6 to 0.9 of an image's highest activity.
    """
    activity = z.detach().sum(1, keepdim=True, dtype=torch.float32)
    gamma = activity.new_empty(decoders.count, len(z), 1, 1, 1).uniform_(0.6, 0.9)
    return Perturbed(z, positions=activity < gamma * activity.amax((2, 3), keepdim=True))


def object_mask(z: Tensor, objects: Tensor, decoders: AuxiliaryDecoders) -> Perturbed:
    """Obj-Msk: zero the predicted objects.

    Args:
        z: The encoder's features, ``(B, C, h, w)``.
        objects: The main prediction, ``(B, h, w)``; non-zero on objects.
        decoders: Unused; all share the mask.
    """
    return Perturbed(z, positions=objects[None, :, None] == 0)


def context_mask(z: Tensor, objects: Tensor, decoders: AuxiliaryDecoders) -> Perturbed:
    """Con-Msk: zero all but the predicted objects.

    Args:
        z: The encoder's features, ``(B, C, h, w)``.
        objects: The main prediction, ``(B, h, w)``; non-zero on objects.
        decoders: Unused; all share the mask.
    """
    return Perturbed(z, positions=objects[None, :, None] != 0)


def guided_cutout(z: Tensor, objects: Tensor, decoders: AuxiliaryDecoders) -> Perturbed:
    """G-Cutout: in each predicted object's bounding box, zero a box of 0.4 of each side.

    Args:
        z: The encoder's features, ``(B, C, h, w)``.
        objects: The main prediction, uint8 ``(B, h, w)``: 1 + the class on objects, else 0.
        decoders: Each gets its own random boxes.
    """
    ids, count = label_components(objects)
    (batch, height, width), device = objects.shape, z.device
    places = torch.cartesian_prod(*(torch.arange(n, device=device) for n in objects.shape))
    owner = ids.reshape(-1, 1).long().expand(-1, 3)
    empty = places.new_zeros(count + 1, 3)
    low = empty.scatter_reduce(0, owner, places, 'amin', include_self=False)[1:]
    high = empty.scatter_reduce(0, owner, places, 'amax', include_self=False)[1:]
    sides = (high - low + 1)[:, 1:]
    size = (0.4 * sides).round().long().clamp_min(1)
    shares = torch.rand(decoders.count, count, 2, device=device)
    start = low[:, 1:] + (shares * (sides - size + 1)).long()
    # Signs at a box's corners, summed along both axes, fill the box.
    corners = places.new_zeros(decoders.count, batch, height + 1, width + 1)
    decoder = torch.arange(decoders.count, device=device)[:, None]
    for down, across in ((0, 0), (0, 1), (1, 0), (1, 1)):
        y, x = start[..., 0] + down * size[:, 0], start[..., 1] + across * size[:, 1]
        sign = places.new_full((), 1 if down == across else -1)
        corners.index_put_((decoder, low[:, 0], y, x), sign, accumulate=True)
    return Perturbed(z, positions=corners.cumsum(2).cumsum(3)[:, :, None, :-1, :-1] == 0)


def adversarial(z: Tensor, objects: Tensor, decoders: AuxiliaryDecoders) -> Perturbed:
    """I-VAT: add the direction, of length 2, that changes each decoder's output most.

    Args:
        z: The encoder's features, ``(B, C, h, w)``.
        objects: Unused.
        decoders: Each one's direction comes from one power iteration on its weights.
    """
    with torch.no_grad(), torch.autocast(z.device.type, enabled=False):
        start = torch.rand(decoders.count, *z.shape, device=z.device) - 0.5
        direction = decoders.curvature(z.float(), start)
        direction = 2 * normalize(direction.flatten(2), dim=2, eps=1e-30).view_as(direction)
    # Kept in float32: half precision would round so small a step away.
    return Perturbed(z + direction)


def channel_dropout(z: Tensor, objects: Tensor, decoders: AuxiliaryDecoders) -> Perturbed:
    """DropOut: zero half of the channels, and double the rest.

    Args:
        z: The encoder's features, ``(B, C, h, w)``.
        objects: Unused.
        decoders: Each gets its own choice of channels for each image.
    """
    return Perturbed(z, channels=2 * z.new_empty(decoders.count, *z.shape[:2], 1, 1).bernoulli_())


PERTURBATIONS: dict[str, Perturbation] = {
    'f_noise': feature_noise,
    'f_drop': feature_drop,
    'object_mask': object_mask,
    'context_mask': context_mask,
    'g_cutout': guided_cutout,
    'i_vat': adversarial,
    'dropout': channel_dropout,
}
PAPER_DECODERS = dict(zip(PERTURBATIONS, (6, 6, 2, 2, 6, 2, 6), strict=True))
