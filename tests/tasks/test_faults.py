import multiprocessing
import os
import resource
import signal
import sys
from itertools import count
from pathlib import Path
from sys import monitoring

import geopandas
import numpy as np
import pytest
import torch
from lightning import Callback
from torchgeo.tasks import SemanticSegmentation

from tests.making import config, last_checkpoint, picture, saved, torchgeo, town, vector
from tests.tasks.test_aio2 import ACT, SCRIPTED, assert_same_weights
from torchgeo_aio2 import AIO2Segmentation

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='Needs fork and /proc.')
forks = pytest.mark.skipif(
    torch.cuda.is_available(), reason='CUDA does not survive a fork; set CUDA_VISIBLE_DEVICES="".'
)
SHORT = {'max_epochs': 7, 'limit_val_batches': 0}
WATCHER = monitoring.DEBUGGER_ID
SOURCE = str(Path(__file__).parents[2] / 'torchgeo_aio2')


def fit_in_a_child(arguments, prepare):
    """Run ``torchgeo fit`` in a forked process, which need not import everything again."""

    def run():
        prepare()
        torchgeo('fit', *arguments)

    child = multiprocessing.get_context('fork').Process(target=run)
    child.start()
    child.join(300)
    return child.exitcode


def watch_lines(on_line):
    """Call a function before each line of our tasks and of our writing of files."""

    watched = (
        f'{SOURCE}/tasks/',
        f'{SOURCE}/callbacks/',
        f'{SOURCE}/models/checkpoints.py',
        f'{SOURCE}/files.py',
        f'{SOURCE}/inference/export.py',
        f'{SOURCE}/review/writer.py',
        f'{SOURCE}/review/geopackage.py',
    )

    def line(code, number):
        return on_line(code) if code.co_filename.startswith(watched) else monitoring.DISABLE

    monitoring.use_tool_id(WATCHER, 'watch_lines')
    monitoring.register_callback(WATCHER, monitoring.events.LINE, line)
    monitoring.set_events(WATCHER, monitoring.events.LINE)


@pytest.fixture(scope='module')
def unharmed(tmp_path_factory):
    """The final checkpoint of a run that nothing stops, and the function that each line was in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp('unharmed'))
        lines = []
        arguments = config(None, ACT, SHORT, {}, SCRIPTED)
        watch_lines(lambda code: lines.append(code.co_name))
        try:
            torchgeo('fit', *arguments)
        finally:
            monitoring.set_events(WATCHER, 0)
            monitoring.free_tool_id(WATCHER)
        return saved(), lines, Path('review/corrections.gpkg').read_bytes()


@forks
@pytest.mark.parametrize('seed', range(20))
def test_a_killed_fit_resumes_and_harms_nothing(unharmed, seed):
    final, lines, earlier = unharmed
    place = [None, 'rewind', 'save_checkpoint', 'write_round', 'new_round'][seed % 5]
    function = place or np.random.default_rng(seed).choice(lines)
    moment, seen = np.random.default_rng(seed).integers(lines.count(function)), count()
    Path('review').mkdir()
    Path('review/corrections.gpkg').write_bytes(earlier)

    def kill(code):
        if code.co_name == function and next(seen) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    arguments = config(None, ACT, SHORT, {}, SCRIPTED)
    assert fit_in_a_child(arguments, lambda: watch_lines(kill)) == -signal.SIGKILL
    checkpoints = sorted(Path('run').glob('*/checkpoints/*.ckpt'), key=os.path.getmtime)
    torchgeo('fit', *arguments, *(['--ckpt_path', checkpoints[-1]] if checkpoints else []))
    assert_same_weights(saved(), final)
    assert Path('review/corrections.gpkg').read_bytes() == earlier
    rounds = list(Path('review').glob('*.gpkg'))
    assert len(rounds) > 1
    assert all(len(geopandas.list_layers(path)) == 5 for path in rounds)


@forks
@pytest.mark.parametrize(
    ('limit', 'message'), [(20_000, 'Cannot write in'), (90_000, 'model is safe in')]
)
def test_a_full_disk_gives_a_clear_error(limit, message, capfd):
    def fill():  # A limit on file size fails a write as a full disk does.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    assert fit_in_a_child(config(export={}), fill) == 1
    assert message in capfd.readouterr().err
    assert not list(Path('review').glob('*')) and not list(Path().rglob('.partial*'))
    assert all(saved(path) for path in Path('run').rglob('*.ckpt'))


class Spoil(AIO2Segmentation):
    """Gets a wholly ignored batch, then one with no objects."""

    def training_step(self, batch, batch_idx):
        batch['mask'] = torch.full_like(batch['mask'], [255, 0][batch_idx])
        return super().training_step(batch, batch_idx)


@pytest.mark.parametrize('loss', ['ce+dice', 'focal', 'jaccard'])
def test_empty_batches_and_an_absent_class_leave_no_nan(loss):
    data = town() | {
        'labels': vector('a.gpkg', kind=['a'] * 8),
        'class_field': 'kind',
        'classes': ['a', 'absent'],
    }
    torchgeo(
        'fit',
        *config(
            data, {'task': 'multiclass', 'loss': loss}, None, {}, 'tests.tasks.test_faults.Spoil'
        ),
    )
    assert all(value.isfinite().all() for value in saved()['state_dict'].values())
    assert (
        geopandas.read_file('review/corrections.gpkg', layer='additions')['score']
        .between(0, 1)
        .all()
    )


class Gauge(Callback):
    readings = []  # noqa: RUF012

    def on_train_epoch_end(self, trainer, task):
        pages = int(Path('/proc/self/statm').read_text().split()[1])
        self.readings.append(
            (pages * resource.getpagesize() / 2**20, len(os.listdir('/proc/self/fd')))
        )


def test_memory_and_open_files_stay_flat():
    trainer = {
        'max_epochs': 200,
        'callbacks': [{'class_path': 'tests.tasks.test_faults.Gauge'}],
        'limit_val_batches': 1,
        'logger': False,
    }
    torchgeo('fit', *config(town() | {'length': 4, 'patch_size': 96}, {'trigger': 10}, trainer))
    memory, files = np.array(sys.modules['tests.tasks.test_faults'].Gauge.readings).T
    assert np.median(memory[-20:]) - np.median(memory[30:50]) < 15
    assert files[-1] <= files[30]


def test_the_network_alone_loads_in_torchgeos_task():
    torchgeo('fit', *config())
    task = AIO2Segmentation.load_from_checkpoint(last_checkpoint()).eval()
    task.save_network('network.ckpt')
    task.cpu()
    stock, file = (
        SemanticSegmentation.load_from_checkpoint('network.ckpt').eval(),
        saved('network.ckpt'),
    )
    x = torch.from_numpy(picture()).float()[None]
    torch.testing.assert_close(
        stock((x - file['band_mean'][:, None, None]) / file['band_std'][:, None, None]), task(x)
    )


def test_a_later_format_is_refused():
    torchgeo('fit', *config())
    checkpoint = saved()
    checkpoint['torchgeo_aio2']['format_version'] += 1
    torch.save(checkpoint, 'later.ckpt')
    with pytest.raises(ValueError, match='format version 3'):
        AIO2Segmentation.load_from_checkpoint('later.ckpt')


def test_a_compiled_network_trains_to_the_same_checkpoint():
    arguments = config(None, {'trigger': 1}, {'limit_val_batches': 0})
    torchgeo('fit', *arguments)
    eager = saved()['state_dict']
    torchgeo('fit', *arguments, '--model.compile_network', 'true')
    assert torch._dynamo.utils.counters['stats']['unique_graphs'] > 0
    torch.testing.assert_close(saved()['state_dict'], eager, atol=1e-3, rtol=1e-3)
