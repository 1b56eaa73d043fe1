"""Every file in ``configs/`` and ``examples/`` runs, at a small size."""

import runpy
import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
import torch
import yaml
from affine import Affine
from PIL import Image

from tests.making import ACCELERATOR, HOUSES, PLACE, burnt, picture, raster, saved, torchgeo, vector
from tests.tasks.test_stock import landcover_ai
from torchgeo_aio2.review.geopackage import read_run

ROOT = Path(__file__).parents[1]
SMALL = [
    '--trainer.max_epochs=2',
    '--trainer.limit_train_batches=2',
    '--trainer.limit_val_batches=1',
    f'--trainer.accelerator={ACCELERATOR}',
    '--trainer.devices=1',
]
SIZES = {'patch_size': 32, 'batch_size': 2}


def assert_trained_as(arguments, epochs):
    (path,) = Path('runs').rglob('epoch=*.ckpt')
    checkpoint = saved(path)
    own = checkpoint['torchgeo_aio2']
    used = checkpoint['hyper_parameters'] | own.get('settings', {})
    assert {name: used[name] for name in arguments} == arguments
    assert (checkpoint['epoch'] + 1, checkpoint['global_step']) == (epochs, 2 * epochs)
    assert all(value.isfinite().all() for value in checkpoint['state_dict'].values())
    if 'phase' in own:
        assert own['phase']['start'] < epochs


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
    if 'backbone' in model:
        model['backbone'] = 'tu-test_resnet'
    for own in data['domains'].values() if 'domains' in data else [text['data']]:
        own['init_args'] |= SIZES | ({'size': 256} if path.stem == 'quickstart' else {})
    more = []
    if model.get('trigger') == 'act':
        model['act_window_sizes'], more = [2], ['--trainer.max_epochs=5']
    Path('config.yaml').write_text(yaml.safe_dump(text))
    torchgeo('fit', '--config', 'config.yaml', *SMALL, *more)
    if model.pop('weights', None) is False:  # Checkpoints do not record it.
        model['freeze_backbone'] = False
    assert_trained_as(model, epochs=5 if more else 2)
    reviews = list(Path('runs').rglob('corrections.gpkg'))
    assert len(reviews) == ('ExportCorrections' in path.read_text())
    for review in reviews:
        labelled = [row['pixels'][0] for row in read_run(review)['classes'] if row['corrected']]
        assert min(labelled) > 0 and len(geopandas.read_file(review, layer='labels')) >= 8
    if path.stem == 'quickstart':
        assert (
            'left-out buildings' in caplog.messages[-1]
            and 'corrections.gpkg' in caplog.messages[-2]
        )


def example(name, result, monkeypatch):
    monkeypatch.setattr(sys, 'argv', [name, '2'])
    runpy.run_path(str(ROOT / f'examples/{name}.py'), run_name='__main__')
    (path,) = Path('runs').rglob(result)
    return path


def test_the_review_loop_keeps_the_map_and_adds_only_left_out_buildings(monkeypatch):
    merged = geopandas.read_file(example('review_loop', 'map.gpkg', monkeypatch))
    given, left_out = (
        geopandas.read_file(next(Path('runs').rglob(name)))
        for name in ('labels.gpkg', 'left_out.gpkg')
    )
    assert merged.geometry[: len(given)].geom_equals_exact(given.geometry, 0).all()
    added = merged[len(given) :].union_all()
    assert added.intersection(left_out.union_all()).area >= added.area / 2


def test_the_plain_loop_corrects_and_saves_a_teacher(monkeypatch, capsys):
    state = torch.load(example('plain_pytorch', 'plain.pt', monkeypatch))
    assert state['encoder.bn1.num_batches_tracked'] == 8
    assert all(value.isfinite().all() for value in state.values())
    first, second = capsys.readouterr().out.splitlines()
    assert first.endswith(' 0 pixels added') and second.startswith('epoch 2')


def test_the_smoothness_picture_has_four_drawn_panels(monkeypatch):
    image = np.asarray(
        Image.open(example('smoothness', 'smoothness.png', monkeypatch)).convert('L')
    )
    assert all(panel[60:-20, 20:-20].std() > 5 for panel in np.hsplit(image, 4))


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
    assert_trained_as({'num_classes': 5, 'backbone': 'tu-test_resnet'}, epochs=2)
