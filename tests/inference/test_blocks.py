"""Blocks are independent: who runs them, in how many attempts, changes nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import torch
from distributed import LocalCluster
from geopandas.testing import assert_geodataframe_equal

from tests.making import (
    Brightness,
    Perfect,
    aio2,
    config,
    last_checkpoint,
    picture,
    raster,
    torchgeo,
    vector,
)
from torchgeo_aio2.inference import windows
from torchgeo_aio2.inference.blocks import BlockSearch
from torchgeo_aio2.sources import spool

ROOT = str(Path(__file__).parents[2])
SHAPE = 96, 4200
EDGES = [0, 1024, 2048, 3072, 4096]
#: Some lie on the seams between those blocks, and the last spans three.
HOUSES = [shapely.box(x, 10, x + 14, 24) for x in range(10, 4180, 70)]
HOUSES += [shapely.box(4090, 34, 4104, 48), shapely.box(2000, 60, 4150, 80)]


class Mortal(Brightness):
    """Kills one process, other than the test's, after as many calls as the file ``fuse`` says."""

    def __init__(self):
        super().__init__(None)
        self.fuse, self.calls = Path('fuse').absolute(), 0

    def forward(self, x):
        self.calls += 1
        is_other = os.environ['TEST_PROCESS'] != str(os.getpid())
        if is_other and self.fuse.exists() and self.calls >= int(self.fuse.read_text()):
            self.fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)


class MortalTask(Perfect):
    def build_network(self):
        return Mortal()


@pytest.fixture
def trained(monkeypatch):
    """The arguments of a trained model, and one undisturbed process's export in ``alone``."""
    monkeypatch.setenv('PYTHONPATH', ROOT)
    monkeypatch.setenv('TEST_PROCESS', str(os.getpid()))
    files = {'images': raster('a.tif', picture(HOUSES, SHAPE)), 'batch_size': 64}
    files |= {'labels': vector('a.gpkg', HOUSES[:-2:2])}
    trainer = {'max_epochs': 1, 'limit_val_batches': 0}
    task = 'tests.inference.test_blocks.MortalTask'
    arguments = config(files, {'align': False}, trainer, {'output_dir': 'alone'}, task)
    torchgeo('fit', *arguments)
    return [*arguments, '--ckpt_path', str(last_checkpoint())]


def assert_as_alone(folder):
    assert len(geopandas.read_file('alone/corrections.gpkg', layer='additions')) == 32
    for layer in ('additions', 'labels', 'removals'):
        assert_geodataframe_equal(
            *(geopandas.read_file(f'{f}/corrections.gpkg', layer=layer) for f in ('alone', folder))
        )
    assert not Path(folder, '.blocks').exists()


@pytest.fixture
def searches(monkeypatch):
    """The left edges of the blocks that the network is run on."""
    edges, search = [], BlockSearch._search

    def counted(self, block, *arguments):
        edges.append(block.core.x0)
        return search(self, block, *arguments)

    monkeypatch.setattr(BlockSearch, '_search', counted)
    return edges


def test_local_workers_find_the_same(trained):
    aio2('export', *trained, '--output-dir=shared', '--workers=2')
    assert_as_alone('shared')


def test_threads_find_the_same(trained, monkeypatch):
    monkeypatch.setattr(torch, 'get_num_threads', lambda: 2)
    aio2('export', *trained, '--output-dir=threads')
    assert_as_alone('threads')


def test_dask_finds_and_predicts_the_same_though_a_worker_is_killed(trained):
    def predict(**settings):
        writer = {'class_path': 'torchgeo_aio2.WritePredictions', 'init_args': settings}
        torchgeo('predict', *trained, f'--trainer.callbacks=[{writer}]')
        with rasterio.open(f'{settings["output_dir"]}/a_probabilities.tif') as file:
            return file.read()

    Path('fuse').write_text('2')
    with LocalCluster(1, threads_per_worker=1, host='127.0.0.1', dashboard_address=None) as cluster:
        aio2('export', *trained, '--output-dir=dask', '--scheduler', cluster.scheduler_address)
        assert not Path('fuse').exists()
        shared = predict(output_dir='far', scheduler=cluster.scheduler_address)
    assert_as_alone('dask')
    np.testing.assert_array_equal(shared, predict(output_dir='near'))


def test_a_killed_export_goes_on_where_it_stopped(trained, searches):
    Path('fuse').write_text('8')
    command = [Path(sys.executable).with_name('torchgeo-aio2'), 'export', *trained]
    assert subprocess.run([*command, '--output-dir=again']).returncode == -signal.SIGKILL
    assert not Path('again/corrections.gpkg').exists()
    searches.clear()
    aio2('export', *trained, '--output-dir=again')
    assert 0 < len(searches) < len(EDGES) and searches == EDGES[-len(searches) :]
    assert_as_alone('again')


@pytest.mark.parametrize(
    ('change', 'expected'),
    [
        ('nothing', []),
        ('pixel', [0]),
        ('label', [0]),
        ('--model.o2c_threshold=0.6', EDGES),
        ('--trainer.precision=bf16-mixed', EDGES),
    ],
)
def test_a_kept_block_is_used_only_while_its_inputs_hold(
    trained, searches, monkeypatch, change, expected
):
    arguments = [*trained, '--output-dir=again', '--trainer.precision=32-true']
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr('torchgeo_aio2.inference.export.write_round', lambda *_: 1 / 0)
        aio2('export', *arguments)
    if change == 'pixel':
        raster('a.tif', picture([*HOUSES, shapely.box(50, 50, 64, 64)], SHAPE))
    if change == 'label':
        Path('a.gpkg').unlink()
        vector('a.gpkg', [HOUSES[1], *HOUSES[2:-2:2]])
    searches.clear()
    aio2('export', *arguments, *[change] * change.startswith('--'))
    assert searches == expected


@pytest.mark.parametrize(('rows', 'block'), [(3, 1024), (7, 300)])
def test_tables_that_do_not_fit_in_memory_give_the_same(trained, monkeypatch, rows, block):
    monkeypatch.setattr(spool, 'CHUNK_ROWS', rows)
    monkeypatch.setattr(windows, 'BLOCK', block)
    aio2('export', *trained, '--output-dir=spooled')
    assert_as_alone('spooled')


@pytest.mark.parametrize(
    ('option', 'message'),
    [('--workers=0', 'must be at least 1'), ('--scheduler=udp://127.0.0.1:9', 'cannot be reached')],
)
def test_workers_that_cannot_be_had_are_refused(trained, option, message):
    with pytest.raises(ValueError, match=message):
        aio2('export', *trained, '--output-dir=none', option)
