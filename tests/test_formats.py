"""Files of each released format version must keep opening. Never regenerate the fixtures."""

import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import torch

from tests.making import (
    MAPPED,
    MISSING,
    aio2,
    burnt,
    config,
    module,
    on_grid,
    picture,
    saved,
    torchgeo,
    town,
    whole,
)
from torchgeo_aio2 import AIO2Segmentation, Predictor

FIXTURES = Path(__file__).with_name('fixtures')


def test_checkpoint_version_1_predicts_and_resumes():
    task = AIO2Segmentation.load_from_checkpoint(FIXTURES / 'v1.ckpt', weights_only=True).eval()
    assert (task.resume_epoch, task.settings.predict_with) == (3, 'teacher')
    predicted = task(torch.from_numpy(picture()).float()[None])[0, 0] > 0
    assert (predicted.numpy() == burnt(MAPPED + MISSING)).mean() > 0.97
    torchgeo('fit', *config(trainer={'max_epochs': 5}), '--ckpt_path', FIXTURES / 'v1.ckpt')
    assert len(saved()['torchgeo_aio2']['phase']['curve']) == 5


def test_checkpoint_version_2_predicts_at_its_resolution_and_resumes():
    predictor = Predictor.from_checkpoint(FIXTURES / 'v2.ckpt')
    assert (predictor.profile.resolution, predictor.profile.objects) == pytest.approx(
        (0.15, 8), 0.01
    )
    arguments = config(town() | {'resolution': 'auto'}, trainer={'max_epochs': 5}, export={})
    torchgeo('fit', *arguments, '--ckpt_path', FIXTURES / 'v2.ckpt')
    assert len(saved()['torchgeo_aio2']['phase']['unseen_curve']) == 5
    added = on_grid(geopandas.read_file('review/corrections.gpkg', layer='additions'))
    assert (added == burnt(MISSING)).mean() > 0.97


def test_geopackage_version_1_trains_merges_and_reports():
    shutil.copy(FIXTURES / 'v1.gpkg', 'corrections.gpkg')
    sample = whole(module(**town(), reviews='corrections.gpkg'))
    np.testing.assert_array_equal(sample['mask'], burnt([*MAPPED, MISSING[0]]))
    np.testing.assert_array_equal(sample['mask_fixed'], burnt([MISSING[1]]))
    aio2('merge', 'corrections.gpkg', '--output', 'map.gpkg')
    np.testing.assert_array_equal(on_grid(geopandas.read_file('map.gpkg')), sample['mask'])
    aio2('report', '.')
    assert Path('corrections.html').read_text('utf-8').count('<figure>') == 8
