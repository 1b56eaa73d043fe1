"""A user's own loop: ``python -m benchmarks.speed.plain_loop CHECKPOINT IMAGE OUTPUT``."""

import sys
from itertools import batched, product

import numpy as np
import rasterio
import torch

from torchgeo_aio2 import Predictor

SIDE, STRIDE = 256, 192

checkpoint, image, output = sys.argv[1:]
predictor = Predictor.from_checkpoint(checkpoint)
network = predictor.network.to(memory_format=torch.contiguous_format)
with rasterio.open(image) as source:
    pixels, layout = (
        source.read(),
        source.meta | {'driver': 'GTiff', 'count': 1, 'dtype': 'float32'},
    )

total, count = np.zeros((2, *pixels.shape[1:]), 'f4')
starts = ([*range(0, size - SIDE, STRIDE), size - SIDE] for size in pixels.shape[1:])
for corners in batched(product(*starts), 4):
    windows = [np.s_[..., y : y + SIDE, x : x + SIDE] for y, x in corners]
    x = predictor.normalise(torch.from_numpy(np.stack([pixels[w] for w in windows])).float(), None)
    with torch.inference_mode():
        scores = network(x.contiguous())[:, 0].sigmoid().numpy()
    for window, own in zip(windows, scores, strict=True):
        total[window] += own
        count[window] += 1
with rasterio.open(output, 'w', **layout, tiled=True, compress='deflate', zlevel=1) as file:
    file.write(total / count, 1)
