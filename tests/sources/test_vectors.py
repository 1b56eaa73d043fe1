import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.making import (
    CRS,
    HOUSES,
    MAPPED,
    MISSING,
    burnt,
    export,
    frame,
    module,
    on_grid,
    picture,
    raster,
    town,
    vector,
    whole,
)
from torchgeo_aio2.sources import labelled

MASK = burnt(MAPPED)


def mask_of(labels, **arguments):
    return whole(module(images=raster('image.tif', picture()), labels=labels, **arguments))['mask']


@pytest.mark.parametrize('crs', [CRS, 4326, 3857])
@pytest.mark.parametrize(
    'suffix', ['gpkg', 'geojson', 'shp', 'zip', 'nested.zip', 'fgb', 'parquet']
)
def test_formats_and_crs(suffix, crs):
    rows, path = frame(MAPPED).to_crs(crs), f'bâtiments [1].{suffix}'
    if suffix == 'parquet':
        rows.to_parquet(path)
    elif suffix.endswith('zip'):
        Path('outer/inner').mkdir(parents=True)
        rows.to_file('outer/inner/houses.shp')
        shutil.make_archive(path[:-4], 'zip', 'outer' if 'nested' in suffix else 'outer/inner')
    else:
        rows.to_file(path)
    np.testing.assert_array_equal(mask_of(path), MASK)


def test_geojson_as_windows_saves_it():
    rows = frame(MAPPED, kind=['Bâtiment'] * 8).to_crs(4326)
    text = json.dumps(json.loads(rows.to_json()), indent=1, ensure_ascii=False)
    Path('a.geojson').write_text(text, 'utf-8-sig', newline='\r\n')
    settings = {'class_field': 'kind', 'classes': {'bâtiment': 1}}
    np.testing.assert_array_equal(mask_of('a.geojson', **settings), MASK)
    Path('b.geojson').write_text(text, 'cp1252')
    with pytest.raises(ValueError, match=r'b\.geojson.*UTF-8'):
        mask_of('b.geojson', **settings)


@pytest.mark.parametrize('name', ['a.shp', 'a.geojson'])
def test_no_crs(name):
    if name == 'a.shp':
        Path(vector(name)).with_suffix('.prj').unlink()
    else:
        Path(name).write_text(frame(MAPPED, crs=None).to_json())
    with pytest.raises(ValueError, match=f'{name}.*labels_crs'):
        mask_of(name)
    np.testing.assert_array_equal(mask_of(name, labels_crs=CRS), MASK)


def test_layers():
    vector('a.gpkg', layer='houses')
    vector('a.gpkg', [shapely.Point(1, 1)], layer='wells')
    pyogrio.write_dataframe(pd.DataFrame({'styleQML': ['']}), 'a.gpkg', 'layer_styles')
    np.testing.assert_array_equal(mask_of('a.gpkg'), MASK)
    vector('a.gpkg', MISSING, layer='ruins')
    for layer in (None, 'typo'):
        with pytest.raises(ValueError, match=r'houses, ruins.*`layer`'):
            mask_of('a.gpkg', layer=layer)
    np.testing.assert_array_equal(mask_of('a.gpkg', layer='ruins'), burnt(MISSING))


def test_odd_geometries_are_repaired_or_skipped_and_counted(caplog):
    tie = shapely.Polygon([(30, 2.2), (44, 16.3), (44, 2.2), (30, 16.3)])
    line, point = shapely.LineString([(0, 20), (90, 20)]), shapely.Point(50, 20)
    a, b, c, d, *rest = MAPPED
    odd = [
        None,
        shapely.Polygon(),
        a,
        shapely.MultiPolygon([b, c]),
        shapely.GeometryCollection([d, line]),
    ]
    rows = frame([*odd, tie, line, point, *rest, rest[0]])
    rows.loc[2, 'geometry'] = shapely.force_3d(rows.geometry[2], 5)
    rows.to_file('odd.geojson')
    np.testing.assert_array_equal(mask_of('odd.geojson'), burnt([*MAPPED, shapely.make_valid(tie)]))
    for count in (
        '2 null or empty',
        '1 flattened',
        '1 collections',
        '1 invalid',
        '2 points, lines',
        '1 duplicates',
    ):
        assert count in caplog.text


def test_measured_geometries():
    rings = [', '.join(f'{x} {y} 1' for x, y in g.exterior.coords) for g in frame(MAPPED).geometry]
    measured = shapely.from_wkt([f'POLYGON M (({ring}))' for ring in rings])
    table = pa.table({'geom': shapely.to_wkb(measured, flavor='iso')})
    pyogrio.write_arrow(table, 'm.gpkg', geometry_name='geom', geometry_type='Unknown', crs=CRS)
    np.testing.assert_array_equal(mask_of('m.gpkg'), MASK)


def test_lines_need_a_width_in_metres():
    frame([shapely.LineString([(-9, 20), (120, 20)])]).to_crs(4326).to_file('roads.gpkg')
    with pytest.raises(ValueError, match=r'roads\.gpkg.*line_width'):
        mask_of('roads.gpkg')
    rows = np.flatnonzero((mask_of('roads.gpkg', line_width=3) == 1).all(1))
    assert rows.tolist() == list(range(15, 25))
    with pytest.raises(ValueError, match='Points cannot'):
        mask_of(vector('wells.gpkg', [shapely.Point(5, 5)]))


@pytest.mark.parametrize(
    ('values', 'classes'),
    [
        (['House', ' house ', 'SHED', None], None),
        (['house', 'house', 'shed', ''], ['House', 'shed']),
        (['house', 'house', 'shed', None], ['other', 'house', 'shed']),
        (['house', 'villa', 'shed', 'ruin'], {'house': 1, 'villa': 1, 'shed': 2, 'ruin': 255}),
        (['2', '2.0', '10', None], None),
        ([1.0, 1.0, 2.0, np.nan], {1: 1, '2': 2}),
        (['1.1', ' 1.1', '1.10', None], None),
        (['1.1', '1.1', '1.10', None], {1.1: 1, '1.10': 2}),
        ([1.5, 1.5, 2.0, np.nan], ['1.5', '2.00']),
        (['yes', 'Yes', 'shed', None], {True: 1, 'shed': 2}),
    ],
)
def test_classes(values, classes):
    labels = vector('a.gpkg', kind=values * 2)
    expected = burnt(list(zip(MAPPED, [1, 1, 2, 255] * 2, strict=True)))
    np.testing.assert_array_equal(mask_of(labels, class_field='kind', classes=classes), expected)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ({'class_field': 'kind', 'classes': ['house']}, r'a\.gpkg.*house, shed.*\[shed\] are not'),
        ({'class_field': 'type'}, 'no field .type.*kind'),
        ({'unlabelled': 'ignore'}, r'a\.gpkg.*background polygons'),
        ({'classes': {'house': 1}}, 'class_field'),
        ({'labels_crs': 'UTM'}, 'labels_crs'),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        mask_of(vector('a.gpkg', kind=['house', 'shed'] * 4), **arguments)


def test_a_class_that_yaml_reads_as_true_is_still_named_yes():
    labels = vector('a.gpkg', building=['yes'] * 8)
    files = town() | {'labels': labels, 'class_field': 'building', 'classes': {True: 1}}
    assert set(export(files)['class_name']) == {'yes'}


def test_too_many_classes():
    labels = vector('a.gpkg', MAPPED * 40, kind=[f'c{i}' for i in range(320)])
    with pytest.raises(ValueError, match='254 classes at most'):
        mask_of(labels, class_field='kind')


@pytest.mark.parametrize('shapes', [[], [shapely.box(1000, 0, 1010, 10)]])
def test_nothing_on_the_imagery(shapes):
    spans = 'x 500300' if shapes else 'nothing'
    with pytest.raises(ValueError, match=f'a.gpkg.*layer spans {spans}.*imagery spans x 500000'):
        mask_of(vector('a.gpkg', shapes))


def test_distant_labels_are_not_read():
    far = [shapely.box(x, 0, x + 5, 5) for x in range(500, 5000, 10)]
    data = module(images=raster('a.tif', picture()), labels=vector('a.gpkg', far + MAPPED))
    assert len(data.training_imagery.labels.shapes) == len(MAPPED)


def test_distant_imagery_is_searched_but_not_taught(caplog):
    far = shapely.box(280, 40, 292, 50)
    files = {
        'images': raster('a.tif', picture([*HOUSES, far], (96, 320))),
        'labels': vector('a.gpkg'),
    }
    mask = whole(module(**files))['mask']
    assert (mask[:, :96] == MASK).all() and (mask[:, 96:150] == 0).all()
    assert (mask[:, 96 + 64 :] == 255).all()
    assert f'unmapped: {(mask == 255).mean():.1%}' in caplog.text
    assert on_grid(export(files), shape=(96, 320))[45, 285]
    mask = whole(module(**files, area=vector('area.gpkg', [shapely.box(48, 0, 320, 96)])))['mask']
    assert (mask[:, :48] == 255).all() and (mask[:, 96:] == 0).all()


def test_unlabelled_ignore():
    labels = vector('a.gpkg', kind=['crop', 'wood'] * 4)
    mask = mask_of(labels, class_field='kind', unlabelled='ignore')
    expected = burnt(list(zip(MAPPED, [1, 2] * 4, strict=True))) - np.uint8(1)
    np.testing.assert_array_equal(mask, expected)


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), on_centres=st.booleans(), size=st.sampled_from([0.3, 1.0]))
def test_patches_equal_the_file_and_a_rasterisation_of_the_whole_scene(
    monkeypatch, seed, on_centres, size
):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(labelled, 'CACHE_BYTES', seed % 2 << 30)
    place = Affine(size, 0, 500_000, 0, -size, 5_300_000)
    corners = rng.uniform(0, 300, (30, 1, 2)) + rng.uniform(-25, 25, (30, 3, 2))
    shapes = shapely.polygons(corners.round() + 0.5 if on_centres else corners)
    shapes = [*shapes[shapely.area(shapes) > 1], shapely.box(20.5, 250.5, 270.5, 260.5)]
    shapes.append(
        shapely.Point(150, 150).buffer(90, 600).difference(shapely.Point(150, 150).buffer(80))
    )
    rows = frame(shapes, place).to_crs(CRS if on_centres else 4326)
    rows.to_file(f'{seed}.gpkg')
    image = picture(shape=(300, 310))
    data = module(
        images=raster(f'{seed}.tif', image, place),
        labels=f'{seed}.gpkg',
        patch_size=64,
        augment='none',
        area=vector('area.gpkg', [shapely.box(-9, -9, 400, 400)], place),
    )
    expected = on_grid(rows.to_crs(CRS), place, (300, 310))
    for patch in data.train_sampler:
        sample, (x0, y0, x1, y1) = data.train_dataset[patch], patch.box
        np.testing.assert_array_equal(sample['image'], image[:, y0:y1, x0:x1])
        np.testing.assert_array_equal(sample['mask'], expected[y0:y1, x0:x1])


@pytest.mark.parametrize('first', [5, 2**60 + 1])
def test_features_keep_their_ids_through_reading_and_rasterising(first):
    """Also past features that are skipped, repaired, covered by a later one or far away."""
    bow_tie = shapely.Polygon([(70, 70), (90, 90), (90, 70), (70, 90)])
    shapes = [shapely.box(900, 0, 910, 9), MAPPED[0], None, MAPPED[0].buffer(-2), bow_tie]
    ids = [first + 3 * n for n in range(len(shapes))]
    frame(shapes, fid=ids).to_crs(4326).to_file('a.gpkg')
    imagery = module(images=raster('a.tif', picture()), labels='a.gpkg').training_imagery
    assert next(imagery.labels.features()).index.tolist() == [ids[1], ids[3], ids[4]]
    (mosaic,) = imagery.mosaics
    painted = imagery.labels.read_ids(mosaic, mosaic.box)
    np.testing.assert_array_equal(painted == ids[3], burnt([shapes[3]]))
    np.testing.assert_array_equal(painted == ids[1], burnt([shapes[1]]) - burnt([shapes[3]]))
    assert (painted[80, 72], painted[0, 0]) == (ids[4], -1)
    np.testing.assert_array_equal(painted >= 0, imagery.labels.read(mosaic, mosaic.box) == 1)
