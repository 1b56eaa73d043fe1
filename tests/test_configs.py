"""Every file in ``configs/`` and ``examples/`` runs, at a small size."""

import runpy
import sys
from pathlib import Path

import pytest
import yaml
from affine import Affine

from tests.making import ACCELERATOR, HOUSES, PLACE, burnt, picture, raster, torchgeo, vector
from tests.tasks.test_stock import landcover_ai

ROOT = Path(__file__).parents[1]
SMALL = [
    '--trainer.max_epochs=2',
    '--trainer.limit_train_batches=2',
    '--trainer.limit_val_batches=1',
    f'--trainer.accelerator={ACCELERATOR}',
    '--trainer.devices=1',
]
SIZES = {'patch_size': 32, 'batch_size': 2}


@pytest.mark.parametrize(
    'path', sorted((ROOT / 'configs').glob('*.yaml')), ids=lambda path: path.stem
)
def test_configuration(path, caplog):
    for folder, x in (
        ('imagery', 0),
        ('unlabelled', 900),
        ('cover/imagery', 0),
        ('cover/unlabelled', 900),
    ):
        raster(f'{folder}/a.tif', picture(), PLACE @ Affine.translation(x, 0))
    for folder in ('masks', 'cover/masks'):
        raster(f'{folder}/a.tif', burnt([(house, n % 6) for n, house in enumerate(HOUSES)]))
    vector('osm_buildings.gpkg')
    Path('tags.csv').write_text('a.tif,building')
    text = yaml.safe_load(path.read_text())
    model, data = text['model']['init_args'], text['data']['init_args']
    model.get('shared', model)['backbone'] = 'tu-test_resnet'
    for own in data['domains'].values() if 'domains' in data else [text['data']]:
        own['init_args'] |= SIZES | ({'size': 256} if path.stem == 'quickstart' else {})
    more = []
    if model.get('trigger') == 'act':
        model['act_window_sizes'], more = [2], ['--trainer.max_epochs=5']
    Path('config.yaml').write_text(yaml.safe_dump(text))
    torchgeo('fit', '--config', 'config.yaml', *SMALL, *more)
    assert len(list(Path('runs').rglob('epoch=*.ckpt'))) == 1
    assert len(list(Path('runs').rglob('corrections.gpkg'))) == (
        'ExportCorrections' in path.read_text()
    )
    if path.stem == 'quickstart':
        assert (
            'left-out buildings' in caplog.messages[-1]
            and 'corrections.gpkg' in caplog.messages[-2]
        )


@pytest.mark.parametrize(
    ('name', 'result'),
    [('review_loop', 'map.gpkg'), ('plain_pytorch', 'plain.pt'), ('smoothness', 'smoothness.png')],
)
def test_example(name, result, monkeypatch):
    monkeypatch.setattr(sys, 'argv', [name, '2'])
    runpy.run_path(str(ROOT / f'examples/{name}.py'), run_name='__main__')
    assert len(list(Path('runs').rglob(result))) == 1


def test_stock_example():
    landcover_ai()
    torchgeo(
        'fit',
        '--config',
        ROOT / 'examples/landcover_ai.yaml',
        *SMALL,
        '--data.batch_size=2',
        '--model.backbone=tu-test_resnet',
    )
    assert len(list(Path('runs').rglob('epoch=*.ckpt'))) == 1
