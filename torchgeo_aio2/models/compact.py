"""The default network: a narrow U-Net on the first stages of MobileNetV3."""

from typing import Self

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ..methods.cct.features import FeatureHook

COMPACT = 'compact'
BACKBONE = 'mobilenetv3_large_100.ra_in1k'
#: The encoder's stages that end at strides 2, 4, 8 and 16.
SKIPS = 0, 1, 2, 4
WIDTH = 32


class DepthwiseConv2d(nn.Conv2d):
    """Learns in float32 on a CPU, where its gradient in bfloat16 takes half of a training step."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and self.training and torch.is_autocast_enabled('cpu')):
            return super().forward(x)
        with torch.autocast('cpu', enabled=False):
            return super().forward(x.float()).to(x.dtype)


class Encoder(nn.Module):
    """MobileNetV3 up to stride 16. Once frozen, it keeps its batch-norm statistics too."""

    output_stride = 16
    channels = (16, 24, 40, 112)

    def __init__(self, bands: int, pretrained: bool, frozen: bool) -> None:
        super().__init__()
        whole: nn.Module = timm.create_model(BACKBONE, pretrained, in_chans=bands)
        self.conv_stem, self.bn1 = whole.get_submodule('conv_stem'), whole.get_submodule('bn1')
        self.blocks = nn.ModuleList(whole.get_submodule('blocks').children())[: max(SKIPS) + 1]
        for part in self.modules():
            if isinstance(part, nn.Conv2d) and part.groups > 1:
                part.__class__ = DepthwiseConv2d
        self.frozen = frozen
        self.requires_grad_(not frozen).train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the features at each stride, finest first."""
        x, features = self.bn1(self.conv_stem(x)), []
        for index, stage in enumerate(self.blocks.children()):
            x = stage(x)
            if index in SKIPS:
                features.append(x)
        return features


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class DecoderBlock(nn.Module):
    """Doubles the resolution, and mixes in a skip connection."""

    def __init__(self, inputs: int, skipped: int, outputs: int) -> None:
        super().__init__()
        self.lateral = _convolution(skipped, outputs, 1)
        self.mix = _convolution(inputs + outputs, outputs, 3)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        """Return features at the stride of *skip*, which is half that of *x*."""
        return self.mix(torch.cat([self.lateral(skip), interpolate(x, scale_factor=2.0)], 1))


class Decoder(nn.Module):
    """Fuses the encoder's features, and the bands themselves, at stride 2."""

    def __init__(self, bands: int, channels: tuple[int, ...]) -> None:
        super().__init__()
        finest, fine, coarse, coarsest = channels
        self.bottom = nn.Sequential(_convolution(coarsest, WIDTH, 1), _convolution(WIDTH, WIDTH, 3))
        self.blocks = nn.ModuleList(DecoderBlock(WIDTH, n, WIDTH) for n in (coarse, fine))
        self.top = DecoderBlock(WIDTH, finest + WIDTH // 2, WIDTH // 2)
        # A frozen encoder knows three colours, and would lose what other bands tell apart.
        self.spectrum = _convolution(bands, WIDTH // 2, 4, stride=2)

    def forward(self, image: Tensor, features: list[Tensor]) -> Tensor:
        """Return ``(B, WIDTH / 2, H / 2, W / 2)`` features.

        Args:
            image: The network's input.
            features: The encoder's output.
        """
        finest, *skips, x = features
        x = self.bottom(x)
        for block, skip in zip(self.blocks, reversed(skips), strict=True):
            x = block(x, skip)
        return self.top(x, torch.cat([finest, self.spectrum(image)], 1))


class CompactUNet(nn.Module):
    """A U-Net of 0.9 million weights, of which 0.06 million learn if the encoder is frozen."""

    encoder_class = Encoder
    requires_divisible_input_shape = True
    #: It predicts better, and faster, on windows of this side than on small training patches.
    window = 256
    #: The context that it needs around a large window.
    margin = 48
    feature_hook = FeatureHook('decoder.top', WIDTH, 4)

    def __init__(self, bands: int, outputs: int, pretrained: bool, frozen: bool) -> None:
        """Build the network.

        Args:
            bands: The number of input channels.
            outputs: The number of output channels.
            pretrained: Whether the encoder starts from ImageNet weights.
            frozen: Whether the encoder stays as it starts.
        """
        super().__init__()
        self.encoder = self.encoder_class(bands, pretrained, frozen)
        self.decoder = Decoder(bands, self.encoder.channels)
        self.segmentation_head = nn.Conv2d(WIDTH // 2, outputs, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits, ``(B, outputs, H, W)``, of normalised images."""
        logits = self.segmentation_head(self.decoder(x, self.encoder(x)))
        return interpolate(logits, scale_factor=2.0, mode='bilinear')
