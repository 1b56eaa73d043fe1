"""Two CPU ranks through the real command."""

import os
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import torch
from affine import Affine
from geopandas.testing import assert_geodataframe_equal
from lightning import Callback

from tests.callbacks.test_alignment import seen, site
from tests.making import (
    MAPPED,
    PLACE,
    aio2,
    burnt,
    config,
    last_checkpoint,
    picture,
    raster,
    torchgeo,
    town,
)
from tests.tasks.test_aio2 import ACT, SCRIPTED
from tests.tasks.test_cct import CCT, with_unlabelled
from torchgeo_aio2.inference import windows as inference

RANKS = {'accelerator': 'cpu', 'strategy': 'ddp', 'devices': 2}
WITNESS = {'class_path': 'tests.tasks.test_ranks.Witness'}


class Witness(Callback):
    """Saves what each rank saw. It also makes blocks small, so that there are some to share."""

    def setup(self, trainer, task, stage):
        self.windows, self.counted, self.blocks = [], 0, 0
        inference.BLOCK, run = 40, inference.SlidingWindow.block

        def count(*arguments):
            self.blocks += 1
            return run(*arguments)

        inference.SlidingWindow.block = count

    def on_train_batch_start(self, trainer, task, batch, index):
        self.windows += batch.get('labelled', batch)['window'].tolist()

    def on_validation_epoch_end(self, trainer, task):
        self.counted = int(task.val_metrics.matrix.sum())

    def teardown(self, trainer, task, stage):
        seen = {name: getattr(self, name) for name in ('windows', 'counted', 'blocks')} | {
            'state': task.state_dict(),
            'start': getattr(task, 'resume_epoch', None),
        }
        torch.save(seen, f'rank{trainer.global_rank}.pt')


def on_two_ranks(*arguments):
    environment = os.environ | {'PYTHONPATH': str(Path(__file__).parents[2])}
    command = [Path(sys.executable).with_name('torchgeo'), *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr[-3000:]
    return [torch.load(f'rank{rank}.pt') for rank in (0, 1)]


def test_aio2_ranks_agree_and_count_validation_once():
    data = town() | {
        'val_images': raster('val.tif', picture()[:, :30], PLACE @ Affine.translation(0, 96))
    }
    data |= {
        'val_labels': raster('val_mask.tif', burnt(MAPPED)[:30], PLACE @ Affine.translation(0, 96)),
        'length': 16,
    }
    arguments = config(data, ACT, RANKS | {'max_epochs': 8, 'callbacks': [WITNESS]}, {}, SCRIPTED)
    first, second = on_two_ranks('fit', *arguments)
    assert first['start'] == second['start'] == 2
    torch.testing.assert_close(first['state'], second['state'], rtol=0, atol=0)
    assert np.mean([a == b for a, b in zip(first['windows'], second['windows'], strict=True)]) < 0.1
    assert first['counted'] + second['counted'] == 30 * 96  # Three patches, on two ranks.
    assert not list(Path('run').rglob('warmup*'))
    assert [path.name for path in Path('review').glob('*.gpkg')] == ['corrections.gpkg']


def test_ranks_train_and_export_on_the_same_moved_labels():
    data = site() | {'augment': 'flips+turns'}
    trainer = RANKS | {'callbacks': [WITNESS], 'max_epochs': 1}
    on_two_ranks('fit', *config(data, {}, trainer, {}, 'tests.callbacks.test_alignment.Watching'))
    assert seen().min() > 0.85
    labels = geopandas.read_file('review/corrections.gpkg', layer='labels')
    np.testing.assert_allclose(labels[['dx_m', 'dy_m']].median(), (-1.5, 0.9), atol=0.15)


def test_a_network_with_unused_parameters_trains_on_two_ranks():
    data = town() | {'patch_size': 160, 'batch_size': 1, 'length': 4, 'val_fraction': 0}
    model = {'model': 'dpt', 'backbone': 'tu-test_vit'}
    first, second = on_two_ranks('fit', *config(data, model, RANKS | {'callbacks': [WITNESS]}))
    assert len(first['windows']) == 4
    torch.testing.assert_close(first['state'], second['state'], rtol=0, atol=0)


def test_cct_trains_and_ranks_share_export_and_prediction(monkeypatch):
    monkeypatch.setattr(inference, 'BLOCK', 40)
    data = with_unlabelled() | {'length': 200}
    arguments = config(
        data, {'lr': 0.02, 'num_filters': 8}, RANKS | {'callbacks': [WITNESS]}, {}, CCT
    )
    first, second = on_two_ranks('fit', *arguments)
    torch.testing.assert_close(first['state'], second['state'], rtol=0, atol=0)
    assert (first['blocks'], second['blocks']) == (5, 4)
    checkpoint = last_checkpoint()
    assert [
        rank['blocks'] for rank in on_two_ranks('predict', *arguments, '--ckpt_path', checkpoint)
    ] == [5, 4]

    arguments = config(data, {'num_filters': 8}, task=CCT)
    aio2('export', *arguments, '--ckpt-path', checkpoint, '--output-dir', 'alone')
    shared, alone = (
        geopandas.read_file(f'{folder}/corrections.gpkg', layer='additions')
        for folder in ('review', 'alone')
    )
    assert len(alone) > 0
    assert_geodataframe_equal(shared, alone)
    torchgeo('predict', *arguments, '--ckpt_path', checkpoint)
    shared, alone = (
        rasterio.open(path).read() for path in Path('run').rglob('*_probabilities.tif')
    )
    np.testing.assert_allclose(shared, alone, atol=1e-6)
