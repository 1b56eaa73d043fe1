"""Imagery and masks as they are delivered."""

import logging
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from PIL import Image
from rasterio.control import GroundControlPoint

from tests import making
from tests.making import CRS, HOUSES, MAPPED, PLACE, burnt, module, picture, raster, vector, whole
from torchgeo_aio2 import InputError
from torchgeo_aio2.sources import find_scenes

COARSE = PLACE @ Affine.scale(2)


def load(images, **settings):
    return module(images=images, labels=vector('labels.gpkg'), **settings)


def declare(path, **attributes):
    with rasterio.open(path, 'r+') as file:
        for name, value in attributes.items():
            setattr(file, name, value)
    return path


@pytest.mark.parametrize(('name', 'driver'), [('a.dat', 'ENVI'), ('a.bil', 'EHdr'), ('a', 'GTiff')])
def test_gdal_decides_what_is_a_raster(name, driver):
    raster(f'images/{name}', picture(), driver=driver)
    for other in ('README.rst', 'notes.docx', 'Thumbs.db', 'points.csv'):
        Path('images', other).write_text(
            '1,2,3\n2,2,4\n1,3,5\n2,3,6\n' if 'csv' in other else 'Hello'
        )
    vector('images/index.gpkg')
    np.testing.assert_array_equal(whole(load('images'))['image'], picture())


@pytest.mark.parametrize('length', [0, 5, 4000])
def test_a_damaged_raster_is_refused(length):
    raster('images/a.tif', picture())
    Path('images/b.tif').write_bytes(Path('images/a.tif').read_bytes()[:length])
    with pytest.raises(InputError, match=r'b\.tif cannot be read'):
        load('images')


def test_our_outputs_are_no_scenes():
    making.export(making.town(), {'corrected_mask': True})
    making.aio2('check', '--config', 'config.yaml')
    assert len(list(Path().rglob('*.tif'))) == 2 and Path('run/check.png').exists()
    assert [scene.path.name for scene in find_scenes('.', 'images')] == ['image.tif']


def test_a_container_is_refused_with_the_command():
    rasterio.shutil.copy(raster('a.tif', picture()), 'a.nc', driver='netCDF')
    with pytest.raises(InputError, match=r'subdatasets.*gdalbuildvrt -separate.*Band3'):
        load('a.nc')


def test_a_zarr_store():
    rasterio.shutil.copy(raster('a.tif', picture(bands=1)), 'a.zarr', driver='Zarr')
    np.testing.assert_array_equal(whole(load('a.zarr'))['image'], picture(bands=1))


def test_control_points_alone():
    points = [GroundControlPoint(y, x, *(PLACE @ (x, y))) for x in (0, 96) for y in (0, 96)]
    declare(raster('a.tif', picture(), None), gcps=(points, rasterio.CRS.from_string(CRS)))
    with pytest.raises(InputError, match=r'control points.*gdalwarp'):
        load('a.tif')


def test_a_sentinel_product():
    bands = picture(bands=4).astype('u2')
    for date in ('20230501', '20240501'):
        for name, band in zip(('B02', 'B8A', 'B11'), bands, strict=False):
            raster(f's2/{date}/R20m/T33_{date}_{name}_20m.tif', band[::2, ::2], COARSE)
        raster(f's2/{date}/R10m/T33_{date}_B02_10m.tif', bands[0])
        raster(f's2/{date}/R10m/T33_{date}_TCI_10m.tif', picture())
        raster(f's2/{date}/R20m/T33_{date}_SCL_20m.tif', picture(bands=1)[:, ::2, ::2], COARSE)
    data = load('s2')
    wanted = [bands[0], *bands[1:3, ::2, ::2].repeat(2, 1).repeat(2, 2)]
    assert len(data.training_imagery.mosaics) == 2
    np.testing.assert_array_equal(whole(data, 1)['image'], wanted)
    np.testing.assert_array_equal(whole(load('s2', bands=['B11']))['image'], wanted[2:])


def test_colours_and_a_coarser_height():
    height = burnt(HOUSES)[::2, ::2] * np.float32(6)
    raster('site/rgb.tif', picture()), raster('site/height.tif', height, COARSE)
    sample = whole(load('site'))
    np.testing.assert_array_equal(sample['image'], [*picture(), height.repeat(2, 0).repeat(2, 1)])
    assert sample['mask_valid'].all()


def test_one_band_files_are_dates_or_else_refused():
    for name in ('dates/2019', 'dates/2023', 'other/first', 'other/second'):
        raster(f'{name}.tif', picture(bands=1))
    assert len(load('dates').training_imagery.mosaics) == 2
    with pytest.raises(InputError, match=r'first\.tif and .*second\.tif have one band each'):
        load('other')


@pytest.mark.parametrize(('value', 'dtype'), [(255, 'u1'), (0, 'u1'), (0, 'u2'), (-9999, 'f4')])
def test_an_undeclared_collar(value, dtype, caplog):
    caplog.set_level(logging.INFO)
    pixels, inside = picture().astype(dtype) + 8, np.add.outer(*[np.arange(96)] * 2) < 130
    pixels[:, ~inside], pixels[:, 30:38, 31:40] = value, 255
    sample = whole(load(raster('a.tif', pixels)))
    np.testing.assert_array_equal(sample['mask_valid'], inside)
    assert f'{value} is taken for nodata' in caplog.text
    assert whole(load('a.tif', nodata='none'))['mask_valid'].all()


def test_a_collar_gives_way_where_sheets_overlap():
    west = picture()[..., :60].copy()
    west[..., 45:] = 255
    raster('sheets/a.tif', west)
    raster('sheets/b.tif', picture()[..., 40:], PLACE @ Affine.translation(40, 0))
    np.testing.assert_array_equal(whole(load('sheets'))['image'], picture())


def test_an_overexposed_roof_or_a_plain_ground_is_no_collar():
    pixels = picture()
    pixels[:, :60, :60] = 255
    pixels[:, :60, 40:60] = 252
    for n, own in enumerate([pixels, picture() * burnt(HOUSES)]):
        assert whole(load(raster(f'{n}.tif', own)))['mask_valid'].all()


def test_a_nodata_value_of_the_users():
    pixels = picture()
    pixels[:, :9] = 77
    assert whole(load(raster('a.tif', pixels), nodata=77))['mask_valid'].sum() == 87 * 96


def test_scale_and_offset_are_applied():
    path = declare(
        raster('a.tif', picture().astype('u2') + 1000), scales=[0.5] * 3, offsets=[-500] * 3
    )
    np.testing.assert_array_equal(whole(load(path))['image'], picture() / 2)


def test_other_ranges_are_refused_and_other_types_are_not():
    raster('a.tif', picture()), raster('b.tif', picture().astype('f4'))
    assert len(load(['a.tif', 'b.tif']).training_imagery.mosaics) == 2
    for factor in (257, 8, 1 / 255):
        with pytest.raises(InputError, match=r'c\.tif has float32 .*a\.tif has uint8'):
            load(['a.tif', raster('c.tif', picture() * np.float32(factor))])


def test_named_bands_are_put_in_one_order():
    declare(raster('b.tif', picture()[::-1]), descriptions=['Blue', 'Green', 'Red'])
    data = load([raster('a.tif', picture()), 'b.tif'])
    np.testing.assert_array_equal(whole(data, 1)['image'], picture())


def test_infrared_as_alpha_with_a_lake():
    pixels = picture(shape=(600, 600), bands=4)
    pixels[3, 100:500, 100:500] = 0
    assert find_scenes(raster('a.tif', pixels), 'images')[0].count == 4


@pytest.mark.parametrize(('tag', 'turns'), [(3, 2), (6, 1), (8, 3)])
def test_a_photo_is_turned_as_viewers_show_it(tag, turns):
    exif, photo = Image.Exif(), picture(shape=(64, 96))
    exif[0x0112] = tag
    stored = Image.fromarray(np.rot90(photo.transpose(1, 2, 0), turns))
    stored.save('a.jpg', exif=exif, quality=100, subsampling=0)
    data = module(images='a.jpg', labels=raster('masks/a.png', burnt(MAPPED, (64, 96)), None))
    np.testing.assert_allclose(whole(data)['image'], photo, atol=8)


def test_the_sidecars_of_a_vrts_sources_count():
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        raster('a.tif', picture(), valid=burnt(HOUSES) > 0)
    raster('b.dat', picture(), driver='ENVI')
    for name in ('a.tif', 'b.dat'):
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN='FALSE'):
            rasterio.shutil.copy(name, f'{name}.vrt', driver='VRT')
    (masked,), (raw,) = (find_scenes(f'{name}.vrt', 'images') for name in ('a.tif', 'b.dat'))
    window = rasterio.windows.Window(0, 0, 96, 96)
    np.testing.assert_array_equal(masked.read(window)[1], burnt(HOUSES))
    np.testing.assert_array_equal(raw.read(window)[0], picture())


@pytest.mark.parametrize('west', [180 - 48e-5, -180 - 48e-5])
def test_labels_on_both_sides_of_the_antimeridian(west):
    place = Affine(1e-5, 0, west, 0, -1e-5, -16.8)
    labels = making.frame(MAPPED, place, 4326)
    labels.geometry = labels.geometry.transform(
        lambda xy: (xy + np.array([180, 90])) % 360 - [180, 90]
    )
    labels.to_file('a.gpkg')
    files = {'images': raster('a.tif', picture(), place, 'EPSG:4326'), 'labels': 'a.gpkg'}
    np.testing.assert_array_equal(whole(module(**files))['mask'], burnt(MAPPED))
    making.export(files)
    making.aio2('merge', 'review/corrections.gpkg', '--min-score=0', '--output=b.gpkg')
    merged = making.geopandas.read_file('b.gpkg')
    assert len(merged) == len(HOUSES) and np.abs(merged.total_bounds).max() <= 180


def test_a_datum_shift_with_no_grid_is_logged(caplog):
    place = Affine(0.5, 0, 400_000, 0, -0.5, 300_000)
    making.frame(MAPPED, place, 27700).to_crs(4326).to_file('a.gpkg')
    module(images=raster('a.tif', picture(), place, 'EPSG:27700'), labels='a.gpkg')
    assert 'accurate to 2 m, which is 4.0 pixels' in caplog.text


@pytest.mark.parametrize(
    ('image', 'mask'),
    [
        ('{}/t.tif', '{}/t.tif'),
        ('ortho_{}0612.tif', 'houses_{}.tif'),
        ('t_{}.tif', 't_{}_mask.tif'),
    ],
)
def test_each_date_has_its_own_mask(image, mask):
    truths = {2019: burnt(MAPPED), 2023: burnt(HOUSES)}
    for year, truth in truths.items():
        (
            raster('images/' + image.format(year), picture()),
            raster('masks/' + mask.format(year), truth),
        )
    data = module(images='images', labels='masks')
    for n, truth in enumerate(truths.values()):
        np.testing.assert_array_equal(whole(data, n)['mask'], truth)


def test_an_image_does_not_get_the_mask_of_another_year():
    raster('images/2019.tif', picture()), raster('images/2023.tif', picture())
    data = module(images='images', labels=raster('masks/2023.tif', burnt(MAPPED)))
    assert (whole(data, 0)['mask'] == 255).all()


def test_masks_that_overlap_must_agree():
    raster('masks/town_building.tif', burnt(MAPPED)), raster('masks/copy_town.tif', burnt(MAPPED))
    files = {'images': raster('town.tif', picture()), 'labels': 'masks'}
    np.testing.assert_array_equal(whole(module(**files))['mask'], burnt(MAPPED))
    raster('masks/town_road.tif', burnt([shapely.box(0, 18, 96, 24)]))
    with pytest.raises(InputError, match=r'town_road\.tif overlap and disagree'):
        module(**files)


@pytest.mark.parametrize('value', [1, 255])
def test_the_background_declared_as_nodata(value):
    mask = raster('mask.tif', burnt(MAPPED) * value, nodata=0)
    data = module(images=raster('a.tif', picture()), labels=mask)
    np.testing.assert_array_equal(whole(data)['mask'], burnt(MAPPED))


@pytest.mark.parametrize(
    ('name', 'words'), [('a.jpg', 'JPEG.*gdal_calc'), ('task-1.png', 'Rename')]
)
def test_masks_are_refused_for_the_true_cause(name, words):
    raster(f'masks/{name}', burnt(MAPPED) * 255, None)
    with pytest.raises(InputError, match=words):
        module(images=raster('a.png', picture(), None), labels='masks')


def test_patches_of_many_small_files_come_in_runs_and_reach_everywhere(monkeypatch):
    monkeypatch.setattr('torchgeo_aio2.sources.labelled.CACHE_BYTES', 1)
    monkeypatch.setattr('torchgeo_aio2.data.samplers.REGION', 8)
    sampler = module(**making.town(), length=20_000, patch_size=8, augment='none').train_sampler
    rows = np.array([patch.box.y0 for patch in sampler])
    assert np.median(np.abs(rows[16:] - rows[:-16])) < 8 < np.median(np.abs(np.diff(rows)))
    assert np.histogram(rows, 4)[0].min() > len(rows) / 6
