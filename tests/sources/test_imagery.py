from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine, dumpsw
from pyproj import CRS as Proj

from tests.making import (
    CRS,
    HOUSES,
    MAPPED,
    MISSING,
    PLACE,
    SIZE,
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
from torchgeo_aio2 import InputError
from torchgeo_aio2.sources import find_scenes
from torchgeo_aio2.sources.geometry import transformed

IMAGE, MASK = picture(), burnt(MAPPED)


def assert_clean(data):
    sample = whole(data)
    np.testing.assert_array_equal(sample['image'], IMAGE)
    np.testing.assert_array_equal(sample['mask'], MASK)


@pytest.mark.parametrize(
    ('name', 'options'),
    [
        ('a.TIF', {}),
        ('a.tiff', {'compress': 'lzw', 'interleave': 'band'}),
        ('a.jp2', {'driver': 'JP2OpenJPEG', 'quality': 100, 'reversible': True}),
        ('cog.tif', {'driver': 'COG'}),
        ('a.png', {}),
    ],
)
@pytest.mark.parametrize('folder', ['site [2020]', 'données été'])
def test_formats_among_clutter(folder, name, options):
    raster(f'{folder}/{name}', IMAGE, **options)
    for clutter in ('._a.tif', 'Thumbs.db', 'README.md', 'b.tif.ovr', 'b.tif.aux.xml'):
        Path(folder, clutter).write_text('not an image')
    for images in (folder, f'{folder}/*', f'{folder}/{name}', [Path(folder)]):
        assert_clean(module(images=images, labels=vector('labels.gpkg')))


def test_a_vrt_beside_its_source_counts_once():
    rasterio.shutil.copy(raster('images/a.tif', IMAGE), 'images/all.vrt', driver='VRT')
    data = module(images='images', labels=vector('labels.gpkg'))
    assert len(data.train_dataset) == 1
    assert_clean(data)


@pytest.mark.parametrize(('name', 'sidecar'), [('a.png', 'a.pgw'), ('a.jpg', 'a.jgw')])
def test_world_file(name, sidecar):
    raster(name, IMAGE, transform=None)
    Path(sidecar).write_text(dumpsw(PLACE))
    data = module(images=name, labels=vector('labels.gpkg'))
    np.testing.assert_array_equal(whole(data)['mask'], MASK)
    frame(MAPPED).to_crs(4326).to_file('degrees.gpkg')
    data = module(images=name, labels='degrees.gpkg', images_crs=CRS)
    np.testing.assert_array_equal(whole(data)['mask'], MASK)


@pytest.mark.parametrize(
    ('dtype', 'bands', 'scale', 'shift'),
    [
        ('u1', 1, 1, 0),
        ('u1', 4, 1, 0),
        ('u2', 2, 200, 0),
        ('i2', 5, 10, -900),
        ('f4', 13, 0.1, -30),
    ],
)
def test_any_type_and_band_count(dtype, bands, scale, shift):
    image = (picture(bands=bands).astype(float) * scale + shift).astype(dtype)
    data = module(images=raster('a.tif', image), labels=vector('labels.gpkg'))
    np.testing.assert_array_equal(whole(data)['image'], image)
    np.testing.assert_allclose(data.mean, image.mean((1, 2), dtype=float), rtol=1e-5)
    np.testing.assert_allclose(data.std, image.std((1, 2), dtype=float), rtol=1e-5)


@pytest.mark.parametrize('kind', ['alpha', 'band', 0, -9999, np.nan, 'undeclared'])
def test_nodata_is_filled_ignored_and_never_added(kind):
    valid = np.ones((SIZE, SIZE), bool)
    valid[:, 37:62] = False  # Through a column of houses.
    image = IMAGE.copy()
    image[0, 0, 0] = 0  # Dark in one band is not nodata.
    if kind == 'alpha':
        path = raster('a.tif', np.vstack([image, 255 * valid[None].astype('u1')]))
    elif kind == 'band':
        path = raster('a.tif', image, valid=valid)
    else:
        value = np.nan if kind == 'undeclared' else kind
        holed = np.where(valid, image.astype('u1' if kind == 0 else 'f4'), value)
        path = raster('a.tif', holed, nodata=None if kind == 'undeclared' else value)
    files = {'images': path, 'labels': vector('labels.gpkg')}
    data = module(**files)
    sample = whole(data)
    np.testing.assert_array_equal(sample['mask'], np.where(valid, MASK, 255))
    np.testing.assert_allclose(data.mean, image[:, valid].mean(1), rtol=1e-5)
    np.testing.assert_allclose(sample['image'], np.where(valid, image, data.mean[:, None, None]))
    np.testing.assert_array_equal(on_grid(export(files)), burnt(MISSING) * valid)


def test_one_file_per_band_and_choosing_bands():
    files = [raster(f'B{i}.tif', IMAGE[i].astype(t)) for i, t in enumerate(['u1', 'f4', 'i2'])]
    labels = vector('labels.gpkg')
    assert_clean(module(images=[files], labels=labels))
    chosen = module(images=[files], labels=labels, bands=['B2', 1])
    np.testing.assert_array_equal(whole(chosen)['image'], IMAGE[[2, 0]])
    with pytest.raises(ValueError, match=r'bands: .*B0\.tif has no band 4'):
        module(images=[files], labels=labels, bands=[4])
    raster('B1.tif', IMAGE[1, ::2, ::2], PLACE @ Affine.translation(500, 0))
    with pytest.raises(ValueError, match=r'B1\.tif does not show the ground'):
        module(images=[files], labels=labels)


@pytest.mark.parametrize(
    ('transform', 'crs'),
    [
        (Affine(3e-6, 0, 85.5, 0, -2e-6, 27.6), 'EPSG:4326'),
        (
            Affine(0.3, 0, 1000, 0, -0.5, 2000),
            Proj('+proj=aea +lat_1=29 +lat_2=44 +lon_0=-95').to_wkt(),
        ),
        (Affine(0.3, 0, 500_000, 0, 0.3, 5_300_000), CRS),
        (PLACE @ Affine.rotation(31), CRS),
    ],
    ids=['degrees', 'no code', 'south-up', 'rotated'],
)
def test_unusual_grids_are_read_and_exported_as_they_are(transform, crs):
    frame(MAPPED, transform, crs).to_crs(3857).to_file('labels.gpkg')
    files = {'images': raster('a.tif', IMAGE, transform, crs), 'labels': 'labels.gpkg'}
    assert_clean(module(**files))
    additions = export(files)
    np.testing.assert_array_equal(on_grid(additions, transform), burnt(MISSING))
    geodesic = [
        abs(Proj(4326).get_geod().geometry_area_perimeter(g)[0])
        for g in additions.to_crs(4326).geometry
    ]
    np.testing.assert_allclose(additions['area_m2'], geodesic, rtol=1e-3)


def test_adjoining_tiles_are_one_mosaic():
    for y, x in [(0, 0), (0, 37), (33, 0), (33, 37)]:
        part = IMAGE[:, y : 33 if y == 0 else None, x : 37 if x == 0 else None]
        raster(f'tiles/{9 - y}_{x}.tif', part, PLACE @ Affine.translation(x, y))
    data = module(images='tiles', labels=vector('labels.gpkg'))
    assert len(data.training_imagery.mosaics) == 1
    assert_clean(data)


@pytest.mark.parametrize('second', ['same grid', 'shifted grid', 'other zone'])
def test_overlapping_scenes_are_all_used_and_export_each_object_once(second):
    raster('scenes/a.tif', IMAGE[:, :, :60])
    if second == 'other zone':
        houses = frame(HOUSES).to_crs(32634)
        x0, _, _, y1 = houses.total_bounds
        place = Affine(0.3, 0, x0 - 2, 0, -0.3, y1 + 2)
        raster(
            'scenes/b.tif',
            picture(transformed(houses.geometry.to_numpy(), ~place), (110, 110)),
            place,
            32634,
        )
    else:
        shift = 0.4 * (second == 'shifted grid')
        raster('scenes/b.tif', IMAGE[:, :, 10:], PLACE @ Affine.translation(10 + shift, 0))
    files = {'images': 'scenes', 'labels': vector('labels.gpkg')}
    assert {patch.mosaic_index for patch in module(**files).train_sampler} == {0, 1}
    additions = export(files)
    assert additions.crs == CRS
    assert len(additions) == len(MISSING)
    assert frame(MISSING).buffer(-0.4).within(additions.union_all()).all()


@pytest.mark.parametrize('patch', [96, 128])
def test_imagery_no_larger_than_the_patch(patch):
    data = module(**town(), patch_size=patch, augment='none')
    sample = next(iter(data.train_dataloader()))
    expected = np.pad(MASK, (0, patch - SIZE), constant_values=255)
    np.testing.assert_array_equal(sample['mask'][0], expected)


def cut(path):
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[: len(content) * 2 // 3])


@pytest.mark.parametrize(
    ('spoil', 'message'),
    [
        (lambda: raster('images/b.tif', IMAGE[:2]), r'b\.tif has 2 bands.*`bands`'),
        (lambda: cut(raster('images/b.tif', IMAGE)), r'b\.tif cannot be read'),
        (lambda: cut(raster('images/b.tif', IMAGE, driver='COG')), r'b\.tif cannot be read'),
        (lambda: cut(raster('images/b.png', IMAGE)), r'b\.png cannot be read'),
        (lambda: cut(raster('images/b.jpg', IMAGE)), r'b\.jpg cannot be read'),
        (lambda: Path('images/b.tif').touch(), r'b\.tif cannot be read'),
        (lambda: Path('images/a.tif').unlink(), 'images: images holds no'),
        (lambda: raster('images/b.tif', IMAGE, None), r'b\.tif lacks the georeference'),
        (lambda: raster('images/a.tif', IMAGE, None), r'a\.tif has no georeference.*labels\.gpkg'),
        (lambda: raster('images/a.tif', np.ones((513, 2, 2), 'u1')), '1 to 512 with `bands`'),
    ],
)
def test_refusals(spoil, message):
    raster('images/a.tif', IMAGE)
    spoil()
    with pytest.raises(ValueError, match=message):
        module(images='images', labels=vector('labels.gpkg'))


@pytest.mark.parametrize(('side', 'message'), [(1_000_001, 'px a side'), (400_000, 'pixels, over')])
def test_size_limits(side, message):
    Path('huge.vrt').write_text(
        f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}"><SRS>{CRS}</SRS>'
        f'<GeoTransform>{str(PLACE.to_gdal())[1:-1]}</GeoTransform>'
        '<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    with pytest.raises(ValueError, match=message):
        module(images='huge.vrt', labels=raster('mask.tif', MASK))


def test_a_rewritten_file_is_read_anew():
    files = town()
    assert_clean(module(**files))
    raster('image.tif', picture([shapely.box(0, 0, 9, 9)]))
    assert whole(module(**files))['image'][0, 0, 0] > 160


def test_a_raster_whose_suffix_ends_like_a_world_file_is_not_skipped():
    raster('images/a.raw', picture(), driver='ENVI')
    assert [scene.path.name for scene in find_scenes('images', 'images')] == ['a.raw']
    Path('images/b.ecw').write_bytes(b'Only some builds of GDAL read these.')
    with pytest.raises(InputError, match=r'b\.ecw cannot be read'):
        find_scenes('images', 'images')
