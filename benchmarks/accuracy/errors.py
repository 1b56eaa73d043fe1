"""Where Massachusetts' error lies: ``python -m benchmarks.accuracy.errors [RUNS] [SPLIT]``.

Each kind of wrong pixel is given in points of IoU, as its share of the union.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import torch
from scipy import ndimage

from benchmarks.accuracy.datasets import splits
from torchgeo_aio2 import Predictor

#: Pixels this close to a found building's outline, and the area of a small building.
NEAR, SMALL = 2, 100


def wrong_pixels(found, truth):
    """Count the pixels of each kind in one image."""
    objects, count = ndimage.label(truth)
    areas = np.bincount(objects.ravel())
    missed = truth & (np.bincount(objects.ravel(), found.ravel(), count + 1) < areas / 4)[objects]
    near = ndimage.binary_dilation(truth, iterations=NEAR)
    return {
        'IoU': (found & truth).sum(),
        'outline too wide': (found & ~truth & near).sum(),
        'outline too narrow': (truth & ~found & ~missed).sum(),
        'small buildings missed': (missed & ~found & (areas < SMALL)[objects]).sum(),
        'others missed': (missed & ~found & (areas >= SMALL)[objects]).sum(),
        'false buildings': (found & ~near).sum(),
    }


def shares(checkpoint, images, masks):
    predictor, total = Predictor.from_checkpoint(checkpoint), Counter()
    for path in sorted(Path(images).glob('*.tif')):
        with rasterio.open(path) as image, rasterio.open(Path(masks, path.name)) as mask:
            total.update(wrong_pixels(predictor(image.read())[1].numpy() > 0.5, mask.read(1) > 0))
    return {kind: 100 * pixels / total.total() for kind, pixels in total.items()}


torch.set_num_threads(1)
runs, split = [*sys.argv[1:], *['runs/accuracy/test', 'test'][len(sys.argv) - 1 :]]
(images,), masks = splits('massachusetts')[split]
rows = pd.DataFrame(
    {'run': path.parents[3].name[:-2]} | shares(path, images, masks)
    for path in sorted(Path(runs).glob('methods_massachusetts_*/*/*/checkpoints/best.ckpt'))
)
print(rows.groupby('run').mean().round(1).to_string())
