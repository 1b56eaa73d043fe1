from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchgeo_aio2.inference.windows import SlidingWindow
from torchgeo_aio2.sources import Box


@given(
    step=st.sampled_from([16, 32, 64, 256]),
    context=st.sampled_from([None, 32, 48]),
    margin=st.integers(0, 80),
    corner=st.tuples(st.integers(0, 1400), st.integers(0, 1400)),
    shape=st.tuples(st.integers(1, 1024), st.integers(1, 1024)),
)
def test_windows_cover_a_block_and_stay_within_its_reach(step, context, margin, corner, shape):
    """A job is given only the files within that reach, and would take any other for nodata."""
    network = SimpleNamespace(window_step=step)
    predictor = SimpleNamespace(network=network, device=torch.device('cpu'))
    window, whole = SlidingWindow(predictor, (96, 128), context=context), Box(0, 0, 1500, 1500)
    imagery = SimpleNamespace(
        mosaics=[SimpleNamespace(box=whole)],
        read_image=lambda index, box: (None, np.ones(box.shape, bool)),
    )
    core = Box.at(*corner, shape) & whole
    pixels = window.read(imagery, 0, core, margin)
    assert pixels.whole & core.grown(window.reach(margin)) == pixels.whole
    covered = np.zeros(pixels.whole.shape, bool)
    for tile in pixels.tiles:
        covered[tile.within(pixels.whole)] = True
    assert covered[(core.grown(margin) & whole).within(pixels.whole)].all()
