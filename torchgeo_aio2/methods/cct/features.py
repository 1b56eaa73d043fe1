"""Capturing the features z that CCT perturbs, and measuring their smoothness."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class FeatureHook(NamedTuple):
    """The point in a network at which the features z are captured.

    Attributes:
        module: The name of the main decoder's first module, whose input is z.
        channels: The channels of z.
        scale: How many pixels of the image a position of z spans, along each side.
    """

    module: str
    channels: int
    scale: int


def find_feature_hook(network: nn.Module) -> FeatureHook:
    """Choose a point where scales are fused; only a U-Net's finest skip connection bypasses it."""
    if isinstance(own := getattr(network, 'feature_hook', None), FeatureHook):
        return own
    modules = dict(network.named_modules())
    if 'backbone.6' in modules:  # TorchGeo's FCN
        return FeatureHook('backbone.6', modules['backbone.6'].in_channels, 1)
    if 'decoder.center' in modules:  # U-Net
        blocks = modules['decoder.blocks']
        index = len(blocks) - 2
        return FeatureHook(
            f'decoder.blocks.{index}', _convolutions(blocks[index - 1])[-1].out_channels, 4
        )
    head = modules['segmentation_head']
    scale = 2 if hasattr(head, 'upsampling_factor') else 4  # DPT fuses at half size.
    return FeatureHook('segmentation_head', _convolutions(head)[0].in_channels, scale)


def _convolutions(module: nn.Module) -> list[nn.Conv2d]:
    return [part for part in module.modules() if isinstance(part, nn.Conv2d)]


def encoder_parameters(network: nn.Module, hook: FeatureHook) -> list[str]:
    """Return the names of the parameters that come before z.

    Args:
        network: Its parameters must be registered in the order in which they are used.
        hook: Its module's first parameter ends the list, and is not in it.
    """
    names = [name for name, _ in network.named_parameters()]
    return names[: next(i for i, name in enumerate(names) if name.startswith(f'{hook.module}.'))]


def with_features(network: nn.Module, hook: FeatureHook, x: Tensor) -> tuple[Tensor, Tensor]:
    """Run a network, and return z, ``(B, channels, h, w)``, and the logits.

    Args:
        network: The segmentation network.
        hook: Names the module whose input is captured.
        x: Normalised images, ``(B, C, H, W)``.
    """
    seen: list[Tensor] = []
    with network.get_submodule(hook.module).register_forward_pre_hook(
        lambda _, z: seen.append(z[0])
    ):
        logits = network(x)
    return seen[0], logits


def on_both(
    network: nn.Module, hook: FeatureHook, labelled: Tensor, unlabelled: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a network's output for labelled images, and z and the output for unlabelled ones.

    Patches of one size go in one batch. Apart, the main decoder would learn under the batch-norm
    statistics of the labelled ones, and predict under a mixture of both.

    Args:
        network: The segmentation network.
        hook: Names the module whose input is z.
        labelled: Normalised images, ``(B, C, H, W)``.
        unlabelled: Others.
    """
    if labelled.shape[1:] != unlabelled.shape[1:]:
        return network(labelled), *with_features(network, hook, unlabelled)
    z, output = with_features(network, hook, torch.cat([labelled, unlabelled]))
    return output[: len(labelled)], z[len(labelled) :], output[len(labelled) :]


def smoothness_map(x: Tensor) -> Tensor:
    """Return each position's mean Euclidean distance to its 8 neighbours.

    Args:
        x: Images or features, ``(..., C, H, W)``.

    Returns:
        ``(..., H, W)``; at the border, the mean over the neighbours that exist.
    """
    x, (height, width) = x.float(), x.shape[-2:]
    total, count = torch.zeros_like(x[..., 0, :, :]), x.new_zeros(height, width)
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        here = ..., slice(0, height - down), slice(max(0, -across), width - max(0, across))
        there = ..., slice(down, height), slice(max(0, across), width - max(0, -across))
        distance = torch.linalg.vector_norm(x[here] - x[there], dim=-3)
        for side in (here, there):
            total[side] += distance
            count[side] += 1
    return total / count.clamp_min(1)
