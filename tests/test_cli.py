import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.making import MAPPED, aio2, burnt, config, export, picture, raster, town, vector


def imported_by(code):
    code += '\nimport sys; print(*sys.modules)'
    return subprocess.run(
        [sys.executable, '-c', code], capture_output=True, text=True, check=True
    ).stdout.split()


def test_light_commands_and_methods_import_little():
    export()
    modules = imported_by(
        'from torchgeo_aio2.cli import main\n'
        "main(['drop', 'labels.gpkg', '--output', 'a.gpkg'])\n"
        "main(['merge', 'review/corrections.gpkg', '--output', 'b.gpkg'])\n"
        "main(['report', 'review'])"
    )
    assert 'geopandas' in modules and 'torch' not in modules
    modules = imported_by('from torchgeo_aio2 import ACTTracker, online_object_correction')
    assert 'torch' in modules and not {'torchgeo', 'lightning', 'rasterio'} & set(modules)


@pytest.mark.parametrize('kind', ['vector', 'mask'])
def test_check_describes_and_draws(kind, caplog):
    files = town() | ({'labels': raster('mask.tif', burnt(MAPPED))} if kind == 'mask' else {})
    aio2('check', *config(files, export={}))
    facts = [
        '1 scene',
        'UTM zone 33N',
        '0.3×0.3 metre',
        '3 bands',
        '0.0% nodata',
        '960 pixels',
        '8 object',
        'for validation',
    ]
    assert [fact for fact in facts if fact not in caplog.text] == []
    red, green, _ = np.asarray(Image.open('run/check.png').convert('RGB'), int).T
    assert 0.001 < (green - red > 80).mean() < 0.01  # Thin outlines, which hide nothing.
    assert [path.name for path in Path('run').iterdir()] == ['check.png']
    assert not Path('review').exists()


def test_yaml_as_windows_saves_it(caplog):
    files = {
        'images': raster('données/é.tif', picture()),
        'labels': vector('bâti.gpkg'),
        'classes': ['bâtiment'],
    }
    arguments = config(files)
    Path('config.yaml').write_text(
        Path('config.yaml').read_text('utf-8'), 'utf-8-sig', newline='\r\n'
    )
    aio2('check', *arguments)
    assert '1 bâtiment: 960 pixels' in caplog.text


@pytest.mark.parametrize('name', ['buildings', 'cct'])
def test_init_writes_a_starter_and_never_replaces(name):
    aio2('init', name)
    assert (
        Path(f'{name}.yaml').read_text()
        == (Path(__file__).parents[1] / f'configs/{name}.yaml').read_text()
    )
    with pytest.raises(ValueError, match='never replaced'):
        aio2('init', name)
