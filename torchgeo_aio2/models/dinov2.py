"""The compact U-Net, with a frozen DINOv2-S beside its encoder."""

from typing import Any

import timm
import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import interpolate, pad

from .compact import CompactUNet, Encoder

DINOV2 = 'dinov2'
BACKBONE = 'vit_small_patch14_dinov2.lvd142m'
#: DINOv2 sees squares of this side, enlarged so that each of its tokens stands for 8 pixels.
TILE, TOKENS = 64, 8
#: The first half of its blocks, which halves the cost.
BLOCKS = 6


class Dinov2Encoder(Encoder):
    """Adds DINOv2's tokens to the features at stride 8."""

    channels = (16, 24, 40 + 384, 112)

    def __init__(self, bands: int, pretrained: bool, frozen: bool) -> None:
        super().__init__(bands, pretrained, frozen)
        whole: Any = timm.create_model(BACKBONE, pretrained, in_chans=bands, img_size=14 * TOKENS)
        del whole.blocks[BLOCKS:]
        self.transformer = whole.requires_grad_(False)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the features at each stride, finest first."""
        features = super().forward(x)
        # Attention within tiles costs the same for each pixel, whatever the window's size.
        height, width = x.shape[2:]
        x = pad(x, (0, -width % TILE, 0, -height % TILE))
        tiles = rearrange(x, 'b c (y h) (x w) -> (b y x) c h w', h=TILE, w=TILE)
        tiles = interpolate(tiles, 14 * TOKENS, mode='bilinear')
        tokens = self.transformer.forward_features(tiles)[:, 1:]
        sizes = {'y': x.shape[2] // TILE, 'x': x.shape[3] // TILE, 'h': TOKENS}
        tokens = rearrange(tokens, '(b y x) (h w) c -> b c (y h) (x w)', **sizes)
        tokens = tokens[..., : height // 8, : width // 8].to(features[2].dtype)
        features[2] = torch.cat([features[2], tokens], 1)
        return features


class Dinov2UNet(CompactUNet):
    """The compact U-Net on that encoder. DINOv2 never learns; few labels would only spoil it."""

    encoder_class = Dinov2Encoder
    #: Large windows start on multiples of this, so that all of them cut the same tiles.
    window_step = TILE
