from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import calculate_default_transform, reproject

from tests.making import (
    CRS,
    HOUSES,
    MAPPED,
    PLACE,
    SIZE,
    burnt,
    export,
    module,
    picture,
    raster,
    vector,
    whole,
)

MASK = burnt(MAPPED)
IGNORED = np.where(np.arange(SIZE) < 9, 255, MASK).astype('u1')


def mask_of(labels, **arguments):
    return whole(module(images=raster('image.tif', picture()), labels=labels, **arguments))['mask']


@pytest.mark.parametrize('bands', [1, 3])
def test_only_0_and_255(bands, caplog):
    np.testing.assert_array_equal(mask_of(raster('m.tif', np.stack([MASK * 255] * bands))), MASK)
    assert '255 is the object' in caplog.text


@pytest.mark.parametrize(
    ('dtype', 'value', 'nodata'),
    [
        ('u1', 255, None),
        ('u1', 255, 255),
        ('i2', -1, None),
        ('u1', 7, 7),
        ('f4', -9999, -9999),
        ('f4', np.nan, None),
    ],
)
def test_ignored_values(dtype, value, nodata):
    values = np.where(IGNORED == 255, value, MASK.astype(float)).astype(dtype)
    np.testing.assert_array_equal(mask_of(raster('m.tif', values, nodata=nodata)), IGNORED)


def test_the_whole_set_decides_what_255_means():
    for i, mask in enumerate([MASK * 255, MASK]):
        raster(f'images/{i}.png', picture(), None)
        raster(f'masks/{i}.png', mask, None)
    np.testing.assert_array_equal(
        whole(module(images='images', labels='masks'))['mask'], MASK * 255
    )


@pytest.mark.parametrize('training', ['polygons', 'ones', '255s'])
@pytest.mark.parametrize('testing', ['polygons', 'ones', '255s'])
def test_training_and_test_labels_may_be_of_different_kinds(training, testing):
    kinds = {
        'polygons': vector('a.gpkg'),
        'ones': raster('a.tif', MASK),
        '255s': raster('b.tif', MASK * 255),
    }
    data = module(
        images=raster('image.tif', picture()), labels=kinds[training], test_labels=kinds[testing]
    )
    data.setup('test')
    np.testing.assert_array_equal(data.test_dataset[0, (0, 0, SIZE, SIZE)]['mask'], MASK)


def test_background_declared_as_nodata():
    labels = raster('m.tif', MASK, nodata=0)
    np.testing.assert_array_equal(mask_of(labels), MASK)
    with pytest.raises(ValueError, match='nodata counts only if it is listed'):
        mask_of(raster('two.tif', MASK * np.arange(1, SIZE + 1, dtype='u1').clip(0, 20), nodata=0))
    np.testing.assert_array_equal(mask_of(labels, classes={0: 0, 1: 1}), MASK)


def test_colours_and_palettes_mixed():
    colours = np.array([(132, 41, 246), (155, 155, 155)], 'u1')
    for name in 'abc':
        raster(f'images/{name}.jpg', picture(), None)
    raster('masks/a.png', colours[MASK].transpose(2, 0, 1), None)
    raster('masks/b.png', MASK, None, colormap=dict(enumerate(map(tuple, colours))))
    raster('masks/c.png', 1 - MASK, None, colormap=dict(enumerate(map(tuple, colours[::-1]))))
    with pytest.raises(ValueError, match=r"\['#9B9B9B', '#8429F6'\].*`classes`"):
        module(images='images', labels='masks')
    data = module(images='images', labels='masks', classes={'#8429f6': 0, '#9B9B9B': 1})
    for mosaic in range(3):
        np.testing.assert_array_equal(whole(data, mosaic)['mask'], MASK)


@pytest.mark.parametrize('codes', [(10, 95), (1, 2), (0, 80)])
def test_codes_are_mapped_and_restored(codes):
    labels = raster('m.tif', np.array(codes, 'u1')[MASK], colormap={c: (c, 0, 9) for c in codes})
    with pytest.raises(ValueError, match=rf'\[{codes[0]}, {codes[1]}\].*m\.tif.*`classes`'):
        mask_of(labels)
    classes = {code: n for n, code in enumerate(codes)}
    np.testing.assert_array_equal(mask_of(labels, classes=classes), MASK)
    additions = export(
        {'images': 'image.tif', 'labels': labels, 'classes': classes}, {'corrected_mask': True}
    )
    assert set(additions['class_id']) == {codes[1]}
    with rasterio.open('review/corrections.masks/image.tif') as corrected:
        np.testing.assert_array_equal(corrected.read(1), np.array(codes)[burnt(HOUSES)])


def test_fractions_are_refused():
    with pytest.raises(ValueError, match=r'm\.tif holds 0\.5'):
        mask_of(raster('m.tif', MASK / np.float32(2)))


@pytest.mark.parametrize(
    ('values', 'transform'),
    [
        (MASK, PLACE @ Affine.translation(0.3, -0.3)),
        (np.pad(MASK, 7), PLACE @ Affine.translation(-7, -7)),
        (MASK.repeat(3, 0).repeat(3, 1), PLACE @ Affine.scale(1 / 3)),
        (MASK[::2, ::2], PLACE @ Affine.scale(2)),
    ],
)
def test_another_grid(values, transform):
    np.testing.assert_array_equal(mask_of(raster('m.tif', values, transform)), MASK)


def test_another_crs():
    bounds = rasterio.transform.array_bounds(SIZE, SIZE, PLACE)
    transform, width, height = calculate_default_transform(CRS, 4326, SIZE * 5, SIZE * 5, *bounds)
    fine = np.zeros((height, width), 'u1')
    reproject(
        MASK, fine, src_transform=PLACE, src_crs=CRS, dst_transform=transform, dst_crs='EPSG:4326'
    )
    np.testing.assert_array_equal(mask_of(raster('m.tif', fine, transform, 4326)), MASK)


def test_georeferenced_masks_match_by_place():
    for name, x in (('a', 0), ('b', 48)):
        place = PLACE @ Affine.translation(x, 0)
        raster(f'images/{name}.tif', picture()[..., x : x + 48], place)
        raster(f'masks/{"ba"[x > 0]}.tif', MASK[:, x : x + 48], place)
    np.testing.assert_array_equal(whole(module(images='images', labels='masks'))['mask'], MASK)


@pytest.mark.parametrize('name', ['a.png', 'a_mask.tif', 'A.PNG'])
@pytest.mark.parametrize('transform', [None, PLACE])
def test_masks_match_by_stem_and_an_image_with_none_is_named(name, transform, caplog):
    raster('images/a.tif', picture(), transform)
    raster('images/ab.tif', picture(), transform and PLACE @ Affine.translation(500, 0))
    raster(f'masks/{name}', MASK, None)
    data = module(images='images', labels='masks')
    np.testing.assert_array_equal(whole(data)['mask'], MASK)
    assert (whole(data, 1)['mask'] == 255).all()
    assert f'lack of a mask: {Path("images/ab.tif").absolute()}' in caplog.text


@pytest.mark.parametrize(
    ('name', 'mask', 'message'),
    [('b.png', MASK, 'no mask in masks matches'), ('a.png', MASK[:50], r'a\.png is 96×50')],
)
def test_masks_that_fit_no_image(name, mask, message):
    raster('images/a.png', picture(), None)
    raster(f'masks/{name}', mask, None)
    with pytest.raises(ValueError, match=message):
        module(images='images', labels='masks')
