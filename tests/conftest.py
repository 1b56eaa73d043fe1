import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.serving import serving

settings.register_profile(
    'seeded',
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile('seeded')
torch.set_num_threads(1)
torch.backends.cudnn.deterministic = True


def pytest_collection_finish():
    """Spare the collector from walking through torch's million objects again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _as_under_torchgeo(tmp_path, monkeypatch):
    """Run in an empty folder, with the GDAL setting that the ``torchgeo`` command makes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('GDAL_DISABLE_READDIR_ON_OPEN', 'EMPTY_DIR')
    monkeypatch.setenv('PL_GLOBAL_SEED', '0')
    monkeypatch.setenv('OMP_NUM_THREADS', '1')


DATA = os.environ.get('AIO2_DATA') and Path(os.environ['AIO2_DATA']).absolute()


@pytest.fixture
def real():
    if not DATA:
        pytest.skip('Set AIO2_DATA to the folder of real data.')
    return DATA


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / 'www') as running:
        yield running
