"""O2C beside a plain scikit-image loop."""

import os
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from benchmarks.accuracy.datasets import DUBAI
from benchmarks.speed.timing import race
from tests.plain_o2c import plain_o2c
from torchgeo_aio2 import online_object_correction
from torchgeo_aio2.sources.rasters import colour_code, read_codes


def thinned(complete, classes):
    """Return labels that lack half of the objects, and one-hot scores that have them all."""
    rng, labels = np.random.default_rng(0), complete.copy()
    for image, c in ((image, c) for image in labels for c in range(1, classes)):
        ids, count = ndimage.label(image == c, np.ones((3, 3)))
        image[np.append(False, rng.random(count) < 0.5)[ids]] = 0
    return labels, np.stack([complete == c for c in range(classes)], 1).astype(np.float32)


def buildings():
    files = sorted(Path(os.environ['AIO2_DATA'], 'massachusetts/train/masks').iterdir())[:64]
    return thinned(np.stack([read_codes(file) // 255 for file in files]).astype(np.int64), 2)


def land_cover():
    files = sorted(Path(os.environ['AIO2_DATA'], 'dubai/masks').iterdir())[:32]
    codes = np.concatenate([np.split(read_codes(f, by_colour=True)[:512, :256], 2) for f in files])
    classes = sum((codes == colour_code(colour)) * min(c, 5) for colour, c in DUBAI.items())
    return thinned(classes, 6)


def run():
    torch.set_num_threads(1)
    labels, scores = buildings()
    rng = np.random.default_rng(0)
    noise = rng.random(labels.shape, np.float32)

    def sheet(array):  # 64 patches, 16 times over, as one image.
        rows = [np.concatenate(list(array[i % 2 * 32 :][:32]), -1) for i in range(32)]
        return np.concatenate(rows, -2)[None]

    cases = {
        '64×256², buildings': (labels, scores),
        '4×256², buildings': (labels[:4], scores[:4]),
        '64×256², 6 classes': land_cover(),
        '64×256², noise': (
            (rng.random(labels.shape) < 0.1).astype(np.int64),
            np.stack([1 - noise, noise], 1),
        ),
        '1×8,192², buildings': (sheet(labels), sheet(scores)),
    }
    for name, (given, p) in cases.items():
        classes, tensors = list(range(1, p.shape[1])), [torch.from_numpy(a) for a in (given, p)]
        contenders = {
            'ours': lambda t=tensors, c=classes: online_object_correction(
                *t, c, background_class=0
            ),
            'loop': lambda a=(given, p, classes): plain_o2c(*a, background=0),
        }
        np.testing.assert_array_equal(*(run() for run in contenders.values()))
        times = race(contenders, 3 if given.size > 1e7 else 9)
        ours, loop = times.values()
        yield (
            f'O2C {name}: {ours * 1e3:.1f} ms ({ours / given.size * 1e9:.1f} ns/px), '
            f'loop {loop * 1e3:.1f} ms, {loop / ours:.1f}×'
        )
