"""Building networks, naming their outputs and normalising their inputs."""

import textwrap
from collections.abc import Mapping
from contextvars import Context
from typing import Any

import torch
from torch import Tensor, nn
from torchgeo.tasks import SemanticSegmentation

from ..data.profile import DataProfile
from ..errors import InputError
from ..tuning import DECODER_RATE, FROZEN_PIXELS, LEARNING_RATE
from .compact import COMPACT, CompactUNet
from .dinov2 import DINOV2, Dinov2UNet

#: The networks that are not TorchGeo's, by their value of ``model``.
OWN_NETWORKS = {COMPACT: CompactUNet, DINOV2: Dinov2UNet}

#: The names of the outputs that hold the logits of the classes, and of objects' outlines.
CLASSES, OUTLINE = 'classes', 'outline'


def split_outputs(output: Tensor, channels: Mapping[str, int]) -> dict[str, Tensor]:
    """Name the parts of a network's output.

    Args:
        output: ``(B, C, H, W)``.
        channels: The number of channels of each output, in their order.
    """
    return dict(zip(channels, output.split(list(channels.values()), 1), strict=True))


def instance_classes(settings: Mapping[str, Any], profile: DataProfile) -> list[int]:
    """Return the classes that ``instances`` stands for.

    Args:
        settings: A task's arguments.
        profile: The data that its network was built for.
    """
    wanted, styles = settings.get('instances'), profile.styles or {}
    if isinstance(wanted, list):
        return wanted
    if wanted == 'auto':
        classes = [c for c, style in styles.items() if style['countable']]
    else:
        classes = list(range(settings['num_classes'] or 2)) if wanted else []
    return [c for c in classes if c != settings['background_class']]


def network_defaults(settings: Mapping[str, Any], pretrained: bool, pixels: int | None) -> dict:
    """Choose those of ``model``, ``backbone``, ``freeze_backbone`` and ``lr`` that are None.

    Args:
        settings: A task's arguments.
        pretrained: Whether the network starts from trained weights.
        pixels: The labelled ground, if it is known.
    """
    if is_compact(settings):
        small = pixels is not None and pixels < FROZEN_PIXELS
        frozen = settings['freeze_backbone']
        if frozen is None:
            frozen = pretrained and small and not settings['freeze_decoder']
        rate = DECODER_RATE if frozen else LEARNING_RATE
        usual = {'model': COMPACT, 'freeze_backbone': frozen, 'lr': rate}
    else:
        usual = {
            'model': 'unet',
            'backbone': 'resnet50',
            'freeze_backbone': False,
            'lr': LEARNING_RATE,
        }
    return {name: value for name, value in usual.items() if settings[name] is None}


def is_compact(settings: Mapping[str, Any]) -> bool:
    """Say whether a task's arguments name a compact network, or no network at all."""
    return (settings['model'] or settings['backbone'] or COMPACT) in OWN_NETWORKS


def download_failed(weights: object, error: Exception) -> InputError:
    """Make the refusal for weights that cannot be had.

    Args:
        weights: The setting, as the user would write it.
        error: What the download raised.
    """
    cause = (str(error).splitlines() or [type(error).__name__])[0]
    return InputError(
        f'weights={weights} could not be downloaded ({cause}). Go online once, give a file as '
        '`weights`, or set `weights: false` to start from random weights.'
    )


def make_network(
    settings: Mapping[str, Any], channels: Mapping[str, int], imagenet: bool = False
) -> nn.Module:
    """Build one of our networks, or one that TorchGeo's segmentation task would.

    Args:
        settings: That task's ``model``, ``backbone``, ``in_channels`` and so on.
        channels: The number of channels of each output.
        imagenet: Whether the encoder starts from ImageNet weights.
    """
    names = ('model', 'backbone', 'in_channels', 'num_filters', 'freeze_backbone', 'freeze_decoder')
    arguments = {name: settings[name] for name in names if name in settings}
    count = sum(channels.values())
    arguments |= {'num_classes': count} if count > 1 else {'task': 'binary'}
    try:
        if settings['model'] in OWN_NETWORKS:
            network = OWN_NETWORKS[settings['model']](
                settings['in_channels'], count, imagenet, settings['freeze_backbone']
            )
            for part in (network.decoder, network.segmentation_head):
                part.requires_grad_(not settings.get('freeze_decoder'))
            return network
        # In a new context, or the command line would give it the calling task's arguments.
        return Context().run(SemanticSegmentation, weights=imagenet, **arguments).model
    except OSError as error:
        raise download_failed('true', error) from error
    except (KeyError, RuntimeError, ValueError) as error:
        cause = textwrap.shorten(str(error), 200)
        raise InputError(f'The network {arguments} cannot be built: {cause}') from error


def output_stride(network: nn.Module) -> int:
    """Return the stride of a network's coarsest features; 1 if it does not say."""
    return getattr(getattr(network, 'encoder', None), 'output_stride', 1)


def size_multiple(network: nn.Module) -> int:
    """Return the number that an image's sides must be multiples of."""
    is_strict = getattr(network, 'requires_divisible_input_shape', False)
    return output_stride(network) if is_strict else 1


def band_values(values: Any, image: Tensor) -> Tensor:
    """Shape one value for each band, or one for all, to broadcast over an image.

    Args:
        values: ``(C,)`` or ``(1,)``.
        image: ``(B, C, H, W)``; it gives the device.
    """
    return torch.as_tensor(values, device=image.device).reshape(-1, 1, 1)


def normalise(image: Tensor, valid: Tensor | None, mean: Tensor, std: Tensor) -> Tensor:
    """Turn pixel values into a network's input.

    Args:
        image: ``(B, C, H, W)``.
        valid: Where there is imagery, ``(B, H, W)``; the rest becomes the mean.
        mean: Each band's mean, ``(C,)``.
        std: Each band's deviation.
    """
    if image.shape[1] != len(mean):
        raise InputError(
            f'in_channels={len(mean)}, but the images have {image.shape[1]} bands. '
            f'Set it to {image.shape[1]}.'
        )
    image = (image - band_values(mean, image)) / band_values(std, image)
    image = image if valid is None else image * valid[:, None]
    return image.contiguous(memory_format=torch.channels_last)
