"""Labels that lie off the imagery, from training to the merged map."""

import json
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import box
from shapely.affinity import rotate, translate

from tests.making import (
    PLACE,
    aio2,
    burnt,
    config,
    export,
    frame,
    last_checkpoint,
    module,
    picture,
    raster,
    saved,
    torchgeo,
    vector,
    whole,
)
from torchgeo_aio2 import AIO2Segmentation, SceneDataModule
from torchgeo_aio2.inference import offsets as surveying
from torchgeo_aio2.inference.offsets import find_offsets
from torchgeo_aio2.sources import Box
from torchgeo_aio2.sources.geometry import transformed
from torchgeo_aio2.sources.offsets import MOVE

SHAPE, REVIEW = (256, 320), 'review/corrections.gpkg'
RANDOM = np.random.default_rng(0)
TOWN = [
    rotate(translate(box(0, 0, *RANDOM.uniform(12, 17, 2)), x, y), RANDOM.uniform(0, 90))
    for y in range(22, 240, 32)
    for x in range(22, 300, 32)
]
GIVEN, LACKING = TOWN[::2], TOWN[1::2]
#: The labels lie 5 px east and 3 px south of the imagery, which is 1.5 m and 0.9 m.
OFF = [translate(house, 5, 3) for house in GIVEN]


def site(shapes=OFF, name='a.gpkg', **fields):
    return {
        'images': raster('a.tif', picture(TOWN, SHAPE)),
        'labels': vector(name, shapes, **fields),
    }


def moves_of(shapes, **options):
    imagery = SceneDataModule(**site(shapes)).training_imagery
    offsets = find_offsets([imagery], None, options.get('max_shift'), 1 << 30)
    return offsets.of(imagery.labels.shapes.polygons.to_frame('geometry')) / [0.3, -0.3]


def layer(name, path=REVIEW):
    return geopandas.read_file(path, layer=name)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@settings(max_examples=8)
@given(x=st.floats(-12, 12), y=st.floats(3, 12), shear=st.floats(-0.015, 0.015))
def test_a_smooth_offset_is_measured_to_half_a_pixel(x, y, shear):
    offsets = np.array([(x + shear * house.centroid.y, y) for house in GIVEN])
    shapes = [translate(house, *own) for house, own in zip(GIVEN, offsets, strict=True)]
    assert np.median(np.hypot(*(moves_of(shapes) + offsets).T)) < 0.5


def test_districts_differ_and_one_stray_object_drags_none():
    offsets = np.array([(5, 2) if house.centroid.x < 160 else (-5, -2) for house in GIVEN])
    shapes = [translate(house, *own) for house, own in zip(GIVEN, offsets, strict=True)]
    shapes[0] = translate(GIVEN[0], -6, 8)
    assert np.percentile(np.hypot(*(moves_of(shapes) + offsets).T), 85) < 0.7


def test_nothing_moves_without_evidence_or_beyond_max_shift():
    assert not moves_of(GIVEN).any()
    assert not moves_of(OFF, max_shift=1).any()
    noise = site() | {'images': raster('noise.tif', picture([box(0, 0, 1, 1)], SHAPE))}
    assert not find_offsets([SceneDataModule(**noise).training_imagery], None, None, 1 << 30).any()
    with pytest.raises(ValueError, match='max_shift=500 is over the limit'):
        moves_of(OFF, max_shift=500)
    with pytest.raises(ValueError, match='max_shift=0'):
        AIO2Segmentation(max_shift=0)


def test_a_survey_of_bounded_memory_moves_all_objects(monkeypatch):
    monkeypatch.setattr(surveying, 'MAP_VALUES', 16 * 41**2)
    imagery = SceneDataModule(**site()).training_imagery
    offsets = find_offsets([imagery], None, 6, 1 << 30)
    assert len(offsets.anchors) <= 16
    assert (
        np.abs(offsets.of(imagery.labels.shapes.polygons.to_frame('geometry')) - [-1.5, 0.9]).max()
        < 0.2
    )


class Watching(AIO2Segmentation):
    """Notes how well the labels of each batch lie on the bright houses."""

    def given_labels(self, batch):
        labels, bright = super().given_labels(batch), batch['image'][:, 0] > 110
        if not self.trainer.sanity_checking and (labels == 1).any():
            with open('seen.txt', 'a') as file:
                print(float(bright[labels == 1].float().mean()), file=file)
        return labels


def seen():
    shares = np.loadtxt('seen.txt')
    Path('seen.txt').unlink()
    return shares


@pytest.mark.parametrize('labels', ['vectors', 'masks', 'pixel space'])
def test_training_validation_and_resuming_see_the_moved_labels(labels, caplog):
    data = site() | {'num_workers': int(labels == 'vectors'), 'augment': 'flips+turns'}
    if labels != 'vectors':
        place = PLACE if labels == 'masks' else None
        data['images'] = raster('images/a.tif', picture(TOWN, SHAPE), place)
        data['labels'] = raster('masks/a.tif', burnt(OFF, SHAPE), place)
    task = f'{__name__}.Watching'
    torchgeo('fit', *config(data, task=task))
    assert seen().min() > 0.85
    assert ('median of 5.' if labels == 'pixel space' else 'median of 1.7') in caplog.text
    before, path = saved()['torchgeo_aio2']['alignment'], last_checkpoint()
    torchgeo('validate', *config(data, task=task), '--ckpt_path', path)
    torchgeo('fit', *config(data, trainer={'max_epochs': 3}, task=task), '--ckpt_path', path)
    assert seen().min() > 0.85 and saved()['torchgeo_aio2']['alignment'] == before
    if labels == 'vectors':
        torchgeo('fit', *config(data, {'align': False}, task=task))
        assert seen().mean() < 0.7


def test_an_object_does_not_move_onto_a_lawn_of_its_shape():
    image = picture([house for house in TOWN if house is not GIVEN[4]], SHAPE) // 8 * 8
    image[:, burnt([GIVEN[4]], SHAPE) > 0] = 100  # Sharp edges, but too dark for a house.
    files = site([*GIVEN[:4], translate(GIVEN[4], -5, 4), *GIVEN[5:]])
    export(files | {'images': raster('lawn.tif', image)})
    assert not layer('labels')[MOVE].to_numpy().any()


def test_an_object_moves_on_its_own_but_onto_no_neighbour():
    shapes, twin = list(GIVEN), translate(GIVEN[9], 6, 0)
    shapes[4] = translate(GIVEN[4], -5, 4)
    export(site([*shapes, twin]))
    moves = layer('labels')[MOVE].to_numpy() / [0.3, -0.3]
    np.testing.assert_allclose(moves[4], (5, -4), atol=0.7)
    assert not np.delete(moves, 4, 0).any()
    rows = layer('additions')[:1].set_geometry(frame([shapes[4] - GIVEN[4]]).geometry)
    pyogrio.write_dataframe(rows.assign(verdict='accept'), REVIEW, 'additions')
    aio2('merge', REVIEW, '--output', 'map.gpkg')  # The place that it has left is not mapped.
    assert geopandas.read_file('map.gpkg')['origin'].tolist()[-1] == 'accepted'


def test_a_mask_object_moves_on_its_own_in_any_window():
    shapes = [translate(GIVEN[0], -1, 7), *OFF[1:]]
    data = site() | {'labels': raster('mask.tif', burnt(shapes, SHAPE))}
    additions = export(data)
    assert len(additions) == len(LACKING)
    np.testing.assert_allclose(layer('labels')[MOVE].min() / 0.3, (-5, 3), atol=0.6)
    imagery = SceneDataModule(**data).training_imagery
    window = surveying.SlidingWindow(PerfectPredictor(), (64, 64))
    imagery.move_labels(find_offsets([imagery], window, None, 1 << 30))
    (mosaic,), inner = imagery.mosaics, Box(20, 25, 60, 70)
    mask = imagery.moved.read(mosaic, mosaic.box)
    assert iou(mask[:50, :50] == 1, burnt(GIVEN, SHAPE)[:50, :50] == 1) > 0.85
    np.testing.assert_array_equal(imagery.moved.read(mosaic, inner), mask[inner.within(mosaic.box)])


class PerfectPredictor:
    classes, instance_classes = 'ab', ()

    def __call__(self, image, valid):
        return (image[:, [0, 0]] > 110).float()


@pytest.mark.parametrize('suffix', ['gpkg', 'geojson', 'parquet', 'shp'])
def test_merge_fits_additions_to_the_map_or_moves_the_map(suffix, capsys):
    labels = frame(OFF, height=range(len(OFF))).to_crs(4326)
    (labels.to_parquet if suffix == 'parquet' else labels.to_file)(f'map.{suffix}')
    read = geopandas.read_parquet if suffix == 'parquet' else geopandas.read_file
    additions = export(site() | {'labels': f'map.{suffix}'})
    assert len(additions) == len(LACKING) and layer('removals').empty
    np.testing.assert_allclose(layer('labels')[MOVE], [[-1.5, 0.9]] * len(OFF), atol=0.15)
    assert layer('labels').hausdorff_distance(frame(OFF)).max() < 1e-6

    def merged(name, *options):
        aio2('merge', REVIEW, '--min-score=0', '--output', f'{name}.{suffix}', *options)
        rows = read(f'{name}.{suffix}')
        return rows, burnt(
            transformed(rows.to_crs(additions.crs).geometry.to_numpy(), ~PLACE), SHAPE
        )

    rows, mask = merged('fitted')
    assert iou(mask, burnt([translate(house, 5, 3) for house in TOWN], SHAPE)) > 0.92
    assert rows.geometry[: len(OFF)].geom_equals(labels.geometry).all()
    rows, mask = merged('moved', '--move-labels')
    assert iou(mask, burnt(TOWN, SHAPE)) > 0.92 and rows['height'][5] == 5
    assert f'{len(OFF)} moved onto the imagery' in capsys.readouterr().out
    if suffix == 'gpkg':  # The spatial index has moved too.
        x, y = rows.geometry[0].bounds[0], rows.geometry[0].centroid.y
        assert len(pyogrio.read_dataframe('moved.gpkg', bbox=(x, y - 1e-4, x + 2e-6, y + 1e-4)))
    for name, options in (('fitted', []), ('moved', []), ('moved', ['--move-labels'])):
        again, _ = merged(f'again{name}{len(options)}', '--labels', f'{name}.{suffix}', *options)
        assert again.geom_equals(read(f'{name}.{suffix}')).all() and len(again) == len(TOWN)


def test_a_rejected_addition_leaves_a_map_that_is_far_off():
    far = [translate(house, 13, 9) for house in GIVEN]
    additions = export(site(far))
    aio2('merge', REVIEW, '--min-score=0', '--output', 'map.gpkg')
    pyogrio.write_dataframe(additions.assign(verdict='reject'), REVIEW, 'additions')
    data = module(images='a.tif', labels='map.gpkg', reviews=REVIEW)
    assert iou(whole(data)['mask'] == 1, burnt(far, SHAPE) == 1) == 1


def test_offsets_are_true_metres_in_any_crs():
    place = Affine(0.6, 0, 1_100_000, 0, -0.6, 8_400_000)  # At 60° north, a unit is half a metre.
    image = raster('a.tif', picture(TOWN, SHAPE), place, 'EPSG:3857')
    features = json.loads(frame(OFF, place, 'EPSG:3857').to_crs(4326).to_json())
    for feature in features['features']:
        feature['id'] = f'way/{feature["id"]}'
    Path('a.geojson').write_text(json.dumps(features))
    export({'images': image, 'labels': 'a.geojson'})
    np.testing.assert_allclose(layer('labels')[MOVE].median(), [-1.5, 0.9], atol=0.1)
    assert layer('labels')['given_id'][3] == 'way/3'
