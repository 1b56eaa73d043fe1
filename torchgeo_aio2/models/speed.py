"""What makes a trained network quick: folded batch norm, reduced precision and large windows."""

from copy import deepcopy

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from .compact import CompactUNet, DepthwiseConv2d
from .networks import output_stride, size_multiple

#: With any of these, a pixel's result depends on the whole window.
_GLOBAL = (nn.AdaptiveAvgPool2d, nn.Linear, nn.MultiheadAttention, nn.GroupNorm, nn.InstanceNorm2d)
#: A network whose patches were fewer strides wide has learnt to rely on their padding: a U-Net that
#: was trained on 64 px loses over a point of IoU on large windows.
LEAST_STRIDES = 8
#: The context beyond a block from which a further pixel no longer changes the IoU.
MARGIN = 32


def has_bfloat16(device: str) -> bool:
    """Say whether a kind of device has instructions for it; without them it is slower."""
    if device == 'cuda':
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == 'cpu' and torch.cpu._is_avx512_bf16_supported()


def margin_needed(network: nn.Module, patch: Tensor) -> int | None:
    """Return the context that a network needs around a large window; None if it takes none.

    Args:
        network: In evaluation mode.
        patch: An input of the size that it was trained on, ``(1, C, H, W)``.
    """
    if isinstance(network, CompactUNet):
        return network.margin
    is_local = not any(isinstance(part, _GLOBAL) for part in network.modules())
    if not is_local or min(patch.shape[-2:]) < LEAST_STRIDES * output_stride(network):
        return None
    other = patch.new_zeros(*patch.shape[:2], 96, 160)
    try:
        return MARGIN if network(other).shape[-2:] == other.shape[-2:] else None
    except (AssertionError, RuntimeError, ValueError):
        return None


def window_step(network: nn.Module) -> int:
    """Return the lattice on which large windows start, so that neighbours agree where they meet."""
    multiple = size_multiple(network)
    return getattr(network, 'window_step', multiple if multiple > 1 else 32)


def folded(network: nn.Module, x: Tensor) -> nn.Module:
    """Return a copy in which batch norm is a part of the convolution before it, if that is exact.

    Args:
        network: In evaluation mode.
        x: An input on which the pairs are found, and the copy is checked.
    """
    copy, made_by, pairs = deepcopy(network), {}, {}

    def note(part: nn.Module, inputs: tuple, output: Tensor) -> None:
        if isinstance(part, nn.Conv2d):
            made_by[output] = part
        elif inputs[0] in made_by:
            pairs[part] = made_by[inputs[0]]

    kinds = (nn.Conv2d, DepthwiseConv2d, nn.BatchNorm2d, BatchNormAct2d)
    hooks = [part.register_forward_hook(note) for part in copy.modules() if type(part) in kinds]
    wanted = copy(x)
    for hook in hooks:
        hook.remove()
    for name, part in list(copy.named_modules()):
        if part in pairs and part.running_mean is not None:
            fused = fuse_conv_bn_eval(pairs[part], part)
            pairs[part].weight, pairs[part].bias = fused.weight, fused.bias
            copy.set_submodule(name, getattr(part, 'act', nn.Identity()))
    is_exact = (copy(x) - wanted).abs().max() <= 1e-3 * wanted.abs().max() + 1e-6
    return copy.to(memory_format=torch.channels_last) if is_exact else network
