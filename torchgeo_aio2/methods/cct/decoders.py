"""Auxiliary decoders: a 1×1 convolution and a pixel shuffle each, run as one product."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Perturbed(NamedTuple):
    """Perturbed copies of z for D decoders, as factors, so that a mask needs no copy of z.

    Attributes:
        features: z itself, ``(B, C, h, w)``, or a copy for each decoder, ``(D, B, C, h, w)``.
        channels: A factor for each channel, ``(D, B, C, 1, 1)``.
        positions: A factor for each position, ``(D or 1, B, 1, h, w)``.
    """

    features: Tensor
    channels: Tensor | None = None
    positions: Tensor | None = None


class AuxiliaryDecoders(nn.Module):
    """The D decoders of one perturbation.

    Outputs are ``(D, B, outputs, scale², h, w)``: the pixel shuffle is left undone, because
    unshuffling one target is cheaper than shuffling D outputs.
    """

    def __init__(self, count: int, channels: int, outputs: int, scale: int) -> None:
        """Start with equal weights for the pixels of a cell, to avoid checkerboards.

        Args:
            count: The number of decoders, D.
            channels: The channels of z.
            outputs: The main decoder's channels; 1 for a binary task.
            scale: The upsampling factor from z to the image.
        """
        super().__init__()
        self.count, self.outputs = count, outputs
        weight = torch.randn(count, outputs, channels) / channels**0.5 / 4
        self.weight = nn.Parameter(weight.repeat_interleave(scale**2, 1))
        self.bias = nn.Parameter(torch.zeros(count, outputs * scale**2))

    def forward(self, perturbed: Perturbed) -> Tensor:
        """Decode; the convolution is linear, so factors apply to its small weights and output."""
        z, channels, positions = perturbed
        weight = self.weight[:, None]
        if channels is not None:
            weight = weight * channels[..., 0].transpose(-1, -2)
        if z.ndim == 5:
            logits = weight @ z.flatten(-2)
        else:  # One product serves all decoders.
            logits = weight.transpose(0, 1).flatten(1, 2) @ z.flatten(-2)
            logits = logits.unflatten(1, (self.count, -1)).transpose(0, 1)
        logits = logits.unflatten(-1, z.shape[-2:])
        bias = self.bias.to(logits.dtype)[:, None, :, None, None]
        logits = (
            logits + bias
            if positions is None
            else torch.addcmul(bias, logits, positions.to(logits.dtype))
        )
        return logits.unflatten(2, (self.outputs, -1))

    def curvature(self, z: Tensor, direction: Tensor) -> Tensor:
        """Multiply directions by the Hessian of the output's KL divergence with respect to z.

        This is VAT's power iteration in the limit of a small probe, which no precision can lose.

        Args:
            z: The features at which the Hessian is taken, ``(B, C, h, w)``.
            direction: One for each decoder, ``(D, B, C, h, w)``, as is the result.
        """
        p = activate(self(Perturbed(z)))
        change = (self.weight[:, None] @ direction.flatten(-2)).view_as(p)
        centre = p * change if self.outputs == 1 else (p * change).sum(2, keepdim=True)
        pull = (p * (change - centre)).flatten(2, 3).flatten(-2)
        return (self.weight[:, None].transpose(-1, -2) @ pull).view_as(direction)


def activate(logits: Tensor) -> Tensor:
    """Turn auxiliary logits into float32 probabilities."""
    return logits.float().sigmoid() if logits.shape[2] == 1 else logits.softmax(2, torch.float32)
