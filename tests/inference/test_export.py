import errno
import shlex
import sqlite3
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import torch
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from tests.making import (
    CRS,
    HOUSES,
    MAPPED,
    MISSING,
    PLACE,
    SIZE,
    aio2,
    burnt,
    config,
    export,
    frame,
    last_checkpoint,
    on_grid,
    picture,
    raster,
    saved,
    searched,
    torchgeo,
    town,
    vector,
)
from torchgeo_aio2 import SceneDataModule
from torchgeo_aio2.data.profile import DataProfile
from torchgeo_aio2.inference import windows as inference
from torchgeo_aio2.inference.candidates import PolygonOptions
from torchgeo_aio2.inference.windows import SlidingWindow
from torchgeo_aio2.methods.aio2.o2c import missed_objects
from torchgeo_aio2.methods.aio2.rule import CorrectionRule
from torchgeo_aio2.review.geopackage import read_run
from torchgeo_aio2.sources import CLASS_INDEX
from torchgeo_aio2.sources.geometry import transformed


def test_the_format():
    files = town()
    rows = frame(MAPPED, osm_id=range(8), class_name='theirs', fid=list('abcdefgh')).to_crs(4326)
    rows.to_file('labels.geojson')
    additions = export(files | {'labels': 'labels.geojson'})
    assert sorted(p.name for p in Path('review').iterdir()) == [
        f'corrections.{s}' for s in ('gpkg', 'html', 'imagery.vrt', 'qgs')
    ]
    assert list(additions) == [
        'uid',
        'class_id',
        'class_name',
        'score',
        'area_m2',
        'source',
        'verdict',
        'note',
        'flags',
        'sample',
        'geometry',
    ]
    assert (additions.crs, set(additions.geom_type), additions['uid'].nunique()) == (
        CRS,
        {'MultiPolygon'},
        8,
    )
    assert additions.iloc[0][['class_id', 'source', 'verdict']].tolist() == [
        1,
        str(Path('image.tif').absolute()),
        'pending',
    ]
    assert additions['score'].between(0, 1).all() and additions['score'].is_monotonic_decreasing
    np.testing.assert_allclose(additions['area_m2'], 120 * 0.09, rtol=1e-3)
    labels = geopandas.read_file('review/corrections.gpkg', layer='labels')
    assert labels[['osm_id', 'class_name_given', 'fid', 'class_id']].iloc[3].tolist() == [
        3,
        'theirs',
        'd',
        1,
    ]
    assert labels.symmetric_difference(frame(MAPPED)).area.max() < 1e-4
    run = read_run('review/corrections.gpkg')
    assert (run['format_version'], run['epoch'], Path(run['checkpoint'])) == (
        2,
        1,
        last_checkpoint().absolute(),
    )
    assert 'labels.geojson' in run['configuration']['yaml']
    with sqlite3.connect('review/corrections.gpkg') as database:
        assert database.execute('PRAGMA user_version').fetchone() == (10200,)


def test_an_empty_layer_is_still_multipolygon():
    assert export(town() | {'labels': vector('all.gpkg', HOUSES)}).empty
    assert (
        pyogrio.read_info('review/corrections.gpkg', 'additions')['geometry_type'] == 'MultiPolygon'
    )


def pixelwise(image, valid):
    return torch.cat([0 * image[:, :1], (image[:, :2] - 140) / 9], 1).softmax(1)


pixelwise.classes, pixelwise.instance_classes, pixelwise.profile = 'abc', [], DataProfile()
pixelwise.device = torch.device('cpu')


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    patch=st.sampled_from([17, 32, 200]),
    block=st.sampled_from([25, 64]),
    cut=st.tuples(st.integers(1, 89), st.integers(1, 109)),
    background=st.sampled_from([0, None]),
)
def test_any_tiling_equals_the_whole_scene_at_once(
    monkeypatch, seed, patch, block, cut, background
):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(4, 90, 110)), (0, 2.5, 2.5)) * 400
    image = (128 + field[:2]).clip(0, 255).astype('u1')
    mask = ((field[2] > 30) + 2 * (field[3] > 30) * (field[2] <= 30)).astype('u1')
    raster(f'{seed}/whole.tif', image)
    for y, rows in ((0, slice(cut[0])), (cut[0], slice(cut[0], None))):
        for x, columns in ((0, slice(cut[1])), (cut[1], slice(cut[1], None))):
            raster(
                f'{seed}/{cut}/{y}_{x}.tif',
                image[:, rows, columns],
                PLACE @ Affine.translation(x, y),
            )
    labels, rule = raster(f'{seed}/mask.tif', mask), CorrectionRule([2, 1], background)

    def search(images, patch, block, options):
        monkeypatch.setattr(inference, 'BLOCK', block // 2)
        inputs = SceneDataModule(images, labels).export_inputs()
        return searched(SlidingWindow(pixelwise, (patch, patch)), rule, options, inputs)

    exact = search(f'{seed}/{cut}', patch, block, PolygonOptions(0, 1, 0))
    scores = pixelwise(torch.from_numpy(image)[None].float(), None)
    expected = (
        missed_objects(torch.from_numpy(mask)[None], scores, rule, cut_radius=1).added[0].numpy()
    )
    for number in (1, 2):
        own = exact[exact[CLASS_INDEX] == number]
        assert len(own) == ndimage.label(expected == number + 1, np.ones((3, 3)))[1]
        if len(own):
            np.testing.assert_array_equal(on_grid(own, shape=mask.shape), expected == number + 1)
    a, b = (
        search(f'{seed}/whole.tif', 64, block, PolygonOptions()),
        search(f'{seed}/{cut}', patch, block, PolygonOptions()),
    )
    assert a.is_valid.all() and exact.is_valid.all()
    assert shapely.equals_exact(a.geometry.to_numpy(), b.geometry.to_numpy(), 1e-6).all()
    np.testing.assert_array_equal(a['score'], b['score'])


def test_blending_leaves_no_seam():
    """A network that is wrong by 1 at a tile's very edge is off by much less after blending."""

    def bad_edges(image, valid):
        return torch.nn.functional.pad(torch.ones(len(image), 1, 30, 30), (1, 1, 1, 1))

    bad_edges.classes = 'a'
    imagery = SceneDataModule(town()['images']).predict_imagery
    block = SlidingWindow(bad_edges, (32, 32)).block(imagery, 0, imagery.mosaics[0].box)
    assert block.scores[0, 1:-1, 1:-1].min() > 0.75


def test_neighbours_holes_slivers_and_specks():
    mapped, neighbour = shapely.box(10.4, 10.4, 30.4, 30.4), shapely.box(30.4, 10, 50, 30)
    court = shapely.box(20, 50, 60, 90) - shapely.box(32, 62, 48, 78)
    disc, speck = shapely.Point(78, 30).buffer(13), shapely.box(80, 80, 82, 82)
    image = picture([mapped.buffer(1.2), neighbour, court, disc, speck], (160, 160))
    files = {'images': raster('a.tif', image), 'labels': vector('a.gpkg', [mapped])}
    files['area'] = vector('area.gpkg', [shapely.box(0, 0, 160, 160)])
    found = export(files)
    shapes = transformed(found.sort_values('area_m2').geometry.to_numpy(), ~PLACE)
    assert len(shapes) == 3
    for shape, truth in zip(shapes, (neighbour, disc, court), strict=True):
        assert (shape ^ truth).area < 0.1 * truth.area
    assert (shapes[0] & mapped).area < 1e-4
    assert shapely.get_num_coordinates(shapes[1]) < 30
    assert len(export(files, {'min_area': 0.3})) == 4


def test_val_and_predict_images_are_searched_too():
    places = {name: PLACE @ Affine.translation(x, 0) for name, x in (('val', 500), ('predict', 96))}
    files = town() | {
        f'{name}_images': raster(f'{name}.tif', picture(), place) for name, place in places.items()
    }
    additions = export(files | {'val_labels': vector('val.gpkg', MAPPED[:3], places['val'])})
    counts = additions['source'].map(lambda source: Path(source).stem).value_counts()
    assert counts.to_dict() == {'image': 8, 'val': 13, 'predict': 16}


def test_pixel_space(caplog):
    for name, shapes in (('a', MAPPED), ('b', MISSING)):
        raster(f'images/{name}.png', picture(), None)
        raster(f'masks/{name}.png', burnt(shapes), None)
    raster('new/a.png', picture(), None)
    additions = export({'images': 'images', 'labels': 'masks', 'predict_images': 'new'})
    assert additions['source'].str.endswith('new/a.png').sum() == 16
    assert 'coordinates are pixels (x = column, y = -row)' in caplog.text
    assert additions.crs is None and additions['area_m2'].isna().all()
    for name, shapes in (('a', MISSING), ('b', MAPPED)):
        own = additions[additions['source'].str.endswith(f'images/{name}.png')]
        np.testing.assert_array_equal(on_grid(own, Affine.scale(1, -1)), burnt(shapes))


def test_a_uid_follows_its_object_and_earlier_rounds_stay():
    files = town()
    first, before = export(files), Path('review/corrections.gpkg').read_bytes()
    raster(
        'image.tif',
        picture([*HOUSES, *(shapely.affinity.translate(house, 3, 1) for house in MISSING)]),
    )
    second = export(files)
    assert Path('review/corrections.gpkg').read_bytes() == before
    pairs = first.merge(second, on='uid')
    assert len(pairs) == 8
    assert shapely.intersects(pairs['geometry_x'], pairs['geometry_y']).all()


def test_a_failed_export_leaves_nothing_and_says_how_to_retry(monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, 'No space left on device')

    with monkeypatch.context() as patch:
        patch.setattr('torchgeo_aio2.review.qgis.write_project', full_disk)
        with pytest.raises(ValueError, match=r'(?s)No space left.*model is safe in') as error:
            export()
    assert not list(Path('review').iterdir())
    aio2(*shlex.split(str(error.value).splitlines()[-1])[1:])
    np.testing.assert_array_equal(
        on_grid(geopandas.read_file('review/corrections.gpkg', layer='additions')), burnt(MISSING)
    )


def test_a_diverged_teacher_exports_nothing():
    torchgeo('fit', *config())
    checkpoint = saved()
    checkpoint['state_dict']['mean_teacher.teacher.last.bias'].fill_(torch.nan)
    torch.save(checkpoint, 'bad.ckpt')
    with pytest.raises(ValueError, match='diverged'):
        aio2('export', *config(), '--ckpt-path', 'bad.ckpt', '--output-dir', 'review')
    assert not Path('review').exists()


@pytest.mark.parametrize('multiclass', [False, True])
def test_predict_writes_cogs_with_no_training_data_present(multiclass):
    files = town() | {'labels': vector('a.gpkg', code=[40] * 8), 'class_field': 'code'}
    model = {'task': 'multiclass'} if multiclass else {}
    torchgeo('fit', *config(files, model, task='tests.making.Perfect'))
    for name in ('image.tif', 'a.gpkg'):
        Path(name).unlink()
    valid = np.tile(np.arange(SIZE) > 10, (SIZE, 1))
    new = {'predict_images': raster('new.tif', picture(), valid=valid)}
    arguments = config(files | new, model, task='tests.making.Perfect')
    with pytest.raises(ValueError, match='--ckpt_path'):
        torchgeo('predict', *arguments)
    torchgeo('predict', *arguments, '--ckpt_path', last_checkpoint())
    (folder,) = Path('run').rglob('predictions')
    with (
        rasterio.open(folder / 'new_classes.tif') as hard,
        rasterio.open(folder / 'new_probabilities.tif') as soft,
    ):
        for file in (hard, soft):
            assert (file.transform, file.crs, file.tags(ns='IMAGE_STRUCTURE')['LAYOUT']) == (
                PLACE,
                CRS,
                'COG',
            )
        np.testing.assert_array_equal(hard.read(1), np.where(valid, burnt(HOUSES) * 40, 255))
        np.testing.assert_array_equal(
            soft.read(soft.count).round(), np.where(valid, burnt(HOUSES), np.nan)
        )
        assert soft.count == 1 + multiclass
