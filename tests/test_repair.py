"""``repair`` and ``score``."""

import json
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.making import (
    ACCELERATOR,
    HOUSES,
    MAPPED,
    MISSING,
    aio2,
    burnt,
    export,
    frame,
    picture,
    raster,
    saved,
    torchgeo,
    town,
    vector,
)
from torchgeo_aio2.review.measures import outline_style

SHORT = ['--trainer.max_epochs=2', '--data.length=32', f'--trainer.accelerator={ACCELERATOR}']
REVIEW = 'review/corrections.gpkg'


def score(capsys, *arguments):
    capsys.readouterr()
    aio2('score', *arguments, '--json')
    return json.loads(capsys.readouterr().out)


def test_two_paths_give_the_missing_objects(capsys, caplog):
    aio2('repair', *town().values(), '--trainer.max_epochs=4', SHORT[-1])
    written = {path.name for path in Path('runs/repair').rglob('*')}
    assert {'config.yaml', 'check.png', 'corrections.qgs', 'corrections.html'} <= written
    assert 'Chosen: resolution=0.15, patch_size=64, batch_size=16' in caplog.text
    assert 'left: 0:00:00' in capsys.readouterr().out
    found = score(capsys, f'runs/repair/{REVIEW}', '--truth', vector('all.gpkg', HOUSES))['object']
    assert found['found'] == 1 and found['precision'] > 0.8


def test_its_configuration_repeats_the_run_from_any_folder(monkeypatch):
    labels = vector('a [1]: $x.gpkg', kind=['house', 'shed'] * 4)
    options = '--output-dir', 'out', '--data.class_field', 'kind', '--seed_everything=3', *SHORT
    aio2('repair', raster('a.tif', picture()), labels, *options)
    text = Path('out/config.yaml').read_text()
    assert (
        ': auto' not in text and yaml.safe_load(text)['model']['init_args']['task'] == 'multiclass'
    )
    monkeypatch.chdir('out')
    torchgeo('fit', '--config', 'config.yaml')
    first, second = (saved(path)['state_dict'] for path in Path().rglob('epoch=*.ckpt'))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert Path('review/corrections-2.gpkg').exists()


def test_other_settings_in_the_folder_are_never_replaced():
    Path('config.yaml').write_text('mine')
    with pytest.raises(ValueError, match='holds other settings'):
        aio2('repair', *town().values(), '--output-dir', '.', *SHORT)
    assert Path('config.yaml').read_text() == 'mine' and not Path('review').exists()


def test_bad_input_writes_nothing():
    with pytest.raises(ValueError, match='no field'):
        aio2('repair', *town().values(), '--data.class_field=kind')
    assert not Path('runs').exists()


def test_the_measures_of_known_additions(capsys):
    valid = np.ones((96, 96), bool)
    valid[72:] = False  # Two missing houses lie in nodata, and one beyond the imagery.
    export({'images': raster('a.tif', picture(), valid=valid), 'labels': vector('a.gpkg')})
    rows = geopandas.read_file(REVIEW, layer='additions').iloc[:4]
    x, y = MISSING[1].bounds[:2]
    shapes = [MISSING[0], shapely.box(x, y, x + 4, y + 10), shapely.box(0, 16, 20, 20), MAPPED[0]]
    rows = rows.set_geometry(frame(shapes).geometry).assign(score=[0.9, 0.8, 0.2, 0.1])
    pyogrio.write_dataframe(rows, REVIEW, 'additions')
    frame([*HOUSES, shapely.box(200, 0, 210, 9)]).to_crs(4326).to_file('all.geojson')
    expected = {'additions': 4, 'missing': 6, 'found': 1 / 6, 'precision': 160 / 360}
    expected |= {'object_f1': 0.2, 'vertices': 4, 'right_angles': 1, 'overlaps': 1}
    measures = score(capsys, REVIEW, '--truth', 'all.geojson')['object']
    assert {name: measures[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    aio2('score', REVIEW, '--truth', 'all.geojson', '--min-score', 0.5)
    assert 'precision     100.0%' in capsys.readouterr().out
    assert score(capsys, REVIEW, '--truth', 'a.gpkg')['object']['found'] is None
    with pytest.raises(ValueError, match='--truth'):
        aio2('score', REVIEW, '--truth', vector('far.gpkg', [shapely.box(900, 0, 910, 9)]))


def test_masks_with_no_georeference_are_scored_image_by_image(capsys):
    for name, mapped in (('a', MAPPED), ('b', HOUSES)):
        raster(f'images/{name}.png', picture(), None)
        raster(f'masks/{name}.png', burnt(mapped), None)
        raster(f'truth/{name}.png', burnt(HOUSES), None)
    export({'images': 'images', 'labels': 'masks'})
    (measures,) = score(capsys, REVIEW, '--truth', 'truth').values()
    assert [measures[name] for name in ('missing', 'found', 'object_f1')] == [8, 1, 1]


def test_an_addition_of_another_class_finds_nothing(capsys):
    data = {'labels': vector('a.gpkg', kind=['house', 'shed'] * 4), 'class_field': 'kind'}
    export({'images': raster('a.tif', picture())} | data, model={'task': 'multiclass'})
    rows = geopandas.read_file(REVIEW, layer='additions')
    rows = geopandas.GeoDataFrame(rows.reindex(range(8)).ffill(), geometry=frame(MISSING).geometry)
    pyogrio.write_dataframe(rows.assign(class_id=1, class_name='house'), REVIEW, 'additions')
    kinds = ['house', 'shed'] * 4 + ['house'] * 2 + ['shed'] * 5 + ['barn']
    measures = score(capsys, REVIEW, '--truth', vector('all.gpkg', MAPPED + MISSING, kind=kinds))
    assert (measures['house']['found'], measures['house']['precision']) == pytest.approx((1, 0.25))
    assert (measures['shed']['missing'], measures['shed']['found']) == (5, 0)


@given(angle=st.floats(0, 360))
def test_right_angles_are_those_on_the_ground(angle):
    square = shapely.segmentize(shapely.box(0, 0, 20, 10), 11)
    shapes = [square, shapely.Polygon([(0, 0), (20, 0), (0, 20)]), shapely.box(0, 0, 9, 9)]
    turned = frame([shapely.affinity.rotate(shape, angle) for shape in shapes])
    assert outline_style(turned.to_crs(4326).geometry) == pytest.approx((4, 9 / 11))
