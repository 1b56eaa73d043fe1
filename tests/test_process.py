"""As a library, the package leaves the process as it found it."""

import subprocess
import sys
import warnings

import pytest
from lightning import Trainer
from rasterio.env import get_gdal_config

from tests.making import Perfect, module, town
from torchgeo_aio2 import ExportCorrections


def test_importing_changes_nothing():
    code = """
import sys, pyogrio, rasterio.env, torchgeo.tasks
def state():
    option = pyogrio.get_gdal_config_option('OGR_FLATGEOBUF_STREAM_BASE_IMPL')
    return sys.excepthook, rasterio.env.get_gdal_config('GDAL_CACHEMAX'), option
before = state()
from torchgeo_aio2 import *
assert state() == before, state()
"""
    subprocess.run([sys.executable, '-c', code], check=True)


@pytest.mark.parametrize('trigger', [1, 9])
def test_a_run_leaves_no_filter_or_cache_size_behind(trigger):
    def state():
        return [f for f in warnings.filters if 'eval' in str(f[1])], get_gdal_config(
            'GDAL_CACHEMAX'
        )

    warnings.resetwarnings()
    before = state()
    trainer = Trainer(max_epochs=2, logger=False, callbacks=ExportCorrections('review'))
    try:
        trainer.fit(Perfect(task='binary', trigger=trigger), module(**town(), length=4))
    except ValueError:
        assert trigger == 9
    assert state() == before


def test_an_uncaught_refusal_ends_a_script_with_its_message_alone():
    code = 'from torchgeo_aio2 import ACTTracker\nACTTracker([])'
    result = subprocess.run([sys.executable, '-c', code], capture_output=True, text=True)
    assert (result.returncode, result.stderr[:23]) == (1, 'Error: act_window_sizes')
