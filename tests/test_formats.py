"""Files of each released format version must keep opening. Never regenerate the fixtures."""

import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import torch
from shapely import box
from shapely.affinity import translate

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
    vector,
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


def test_checkpoint_version_2_with_outlines_and_offsets_resumes():
    assert Predictor.from_checkpoint(FIXTURES / 'v2-aligned.ckpt').instance_classes == [1]
    arguments = config(shifted_town(), trainer={'max_epochs': 4})
    torchgeo('fit', *arguments, '--ckpt_path', FIXTURES / 'v2-aligned.ckpt')
    field = saved()['torchgeo_aio2']['alignment']['offsets']['field']
    np.testing.assert_allclose(np.median(field, 0), (-0.9, 0.6), atol=0.15)


def shifted_town():
    """The town with its labels 3 px east and 2 px south, and one more on bare ground."""
    shapes = [translate(house, 3, 2) for house in (*MAPPED, box(20, 17, 28, 24))]
    return town() | {'labels': vector('shifted.gpkg', shapes, name=list('abcdefghi'))}


def test_geopackage_version_2_trains_merges_and_reports():
    """It accepts the removal and the addition on MISSING[0], and rejects that on MISSING[1]."""
    shutil.copy(FIXTURES / 'v2.gpkg', 'corrections.gpkg')
    sample = whole(module(**shifted_town(), reviews='corrections.gpkg'))
    given = [translate(house, 3, 2) for house in MAPPED]
    np.testing.assert_array_equal(sample['mask'], burnt([*given, MISSING[0]]))
    aio2('merge', 'corrections.gpkg', '--output', 'map.gpkg', '--move-labels')
    merged = geopandas.read_file('map.gpkg')
    assert merged['name'].dropna().tolist() == list('abcdefgh')
    assert (on_grid(merged) == burnt([*MAPPED, MISSING[0]])).mean() > 0.99
    aio2('report', '.')
    assert Path('corrections.html').read_text('utf-8').count('<figure>') == 9


def test_geopackage_version_1_trains_merges_and_reports():
    shutil.copy(FIXTURES / 'v1.gpkg', 'corrections.gpkg')
    sample = whole(module(**town(), reviews='corrections.gpkg'))
    np.testing.assert_array_equal(sample['mask'], burnt([*MAPPED, MISSING[0]]))
    np.testing.assert_array_equal(sample['mask_fixed'], burnt([MISSING[1]]))
    aio2('merge', 'corrections.gpkg', '--output', 'map.gpkg')
    np.testing.assert_array_equal(on_grid(geopandas.read_file('map.gpkg')), sample['mask'])
    aio2('report', '.')
    assert Path('corrections.html').read_text('utf-8').count('<figure>') == 8
