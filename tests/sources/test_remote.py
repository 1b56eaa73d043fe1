"""Imagery that stays on a server, which may misbehave."""

import json
import logging
from itertools import product
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests import making
from tests.making import HOUSES, MAPPED, MISSING, burnt, module, picture, raster, vector, whole
from torchgeo_aio2 import InputError
from torchgeo_aio2.errors import redacted
from torchgeo_aio2.sources import Box, find_scenes, make_mosaics, opening, remote
from torchgeo_aio2.sources.finding.tiles import Tile

TILE = Tile(18, 142_000, 93_000)
SECRET = 'sig=s3cr3t&se=2030'


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(opening, 'PAUSES', (0,) * len(opening.PAUSES))
    monkeypatch.setattr(remote, 'PATIENCE', 1)
    monkeypatch.setenv('GDAL_HTTP_RETRY_DELAY', '0.01')


def noise(side):
    return np.random.default_rng(0).integers(1, 255, (3, side, side), np.uint8)


def cog(server, pixels, name='town.tif', **options):
    raster(server.folder / name, pixels, driver='COG', blocksize=256, **options)
    return f'{server.url}/{name}'


def tiles(server, pixels, without=()):
    """Serve two by two tiles at zoom 18, and their parent; return the template and the labels."""
    for x, y in sorted({(0, 0), (0, 1), (1, 0), (1, 1)} - set(without)):
        path = server.folder / f'18/{TILE.x + x}/{TILE.y + y}.png'
        raster(path, pixels[:, 256 * y :, 256 * x :][:, :256, :256], None)
    raster(server.folder / f'17/{TILE.x // 2}/{TILE.y // 2}.png', pixels[:, ::2, ::2], None)
    shapes = [*MAPPED, shapely.box(440, 440, 452, 450)]
    labels = vector(
        'labels.gpkg', shapes, TILE.transform(256) @ making.Affine.translation(24, 24), 3857
    )
    return server.url + '/{z}/{x}/{y}.png', labels


@pytest.mark.parametrize('prefix', ['', '/vsicurl/'])
def test_a_cog_by_url_is_the_same_as_its_file(server, prefix):
    sample = whole(module(images=prefix + cog(server, picture()), labels=vector('labels.gpkg')))
    np.testing.assert_array_equal(sample['image'], picture())
    np.testing.assert_array_equal(sample['mask'], burnt(MAPPED))


@pytest.mark.parametrize(
    ('kind', 'fault'),
    [*product(['cog', 'jpeg', 'xyz'], [503, 'drop']), ('cog', 'stall'), ('xyz', 'stall')],
)
def test_a_failed_read_is_tried_again(server, kind, fault):
    if kind == 'xyz':
        url, labels = tiles(server, wanted := noise(512))
        scenes = find_scenes(url, 'images', places=lambda: geopandas.read_file(labels).geometry)
    else:
        url = cog(server, noise(512), compress='jpeg' if kind == 'jpeg' else 'deflate')
        scenes = find_scenes(url, 'images', nodata='none')
        with rasterio.open(server.folder / 'town.tif') as file:
            wanted = file.read()
    (mosaic,) = make_mosaics(scenes)
    server.behave(fault=fault, every=4 if fault == 'stall' else 2)
    for box in mosaic.cells(256):
        image, valid = mosaic.read(box)
        assert valid.all()
        np.testing.assert_array_equal(image, wanted[box.within(mosaic.box)])


@pytest.mark.parametrize(
    ('kind', 'fault'),
    [('cog', 503), ('cog', 404), ('cog', 'drop'), ('xyz', 503), ('xyz', 403), ('xyz', 'drop')],
)
def test_a_read_that_keeps_failing_is_no_nodata(server, kind, fault):
    url, labels = tiles(server, noise(512)) if kind == 'xyz' else (cog(server, noise(512)), None)
    places = {'places': lambda: geopandas.read_file(labels).geometry, 'nodata': 'none'}
    (mosaic,) = make_mosaics(find_scenes(url, 'images', **places))
    server.behave(fault=fault)
    for _ in range(2):
        with pytest.raises(InputError, match=r'127\.0\.0\.1.*cannot be read'):
            mosaic.read(mosaic.box)
    server.behave()
    np.testing.assert_array_equal(mosaic.read(mosaic.box)[0], noise(512))


def test_a_missing_tile_is_nodata(server):
    url, labels = tiles(server, noise(512), without=[(1, 0)])
    sample = whole(module(images=url, labels=labels))
    valid = np.ones((512, 512), bool)
    valid[:256, 256:] = False
    np.testing.assert_array_equal(sample['mask_valid'], valid)
    np.testing.assert_array_equal(sample['image'][:, valid], noise(512)[:, valid])
    np.testing.assert_array_equal(sample['mask'][24:120, 24:120], burnt(MAPPED))


def test_a_resolution_chooses_the_zoom(server):
    url, labels = tiles(server, noise(512))
    sample = whole(module(images=url, labels=labels, resolution=0.83))
    np.testing.assert_array_equal(sample['image'], noise(512)[:, ::2, ::2])


def test_a_server_with_no_tile_there(server):
    with pytest.raises(InputError, match='no tile at the labels'):
        module(images=server.url + '/{z}/{x}/{y}.png', labels=vector('labels.gpkg'))


@pytest.mark.parametrize('workers', [0, 2])
def test_a_small_area_fetches_little_more_than_its_blocks(server, workers):
    url, corner = cog(server, noise(2560), compress='none'), 1024
    place = making.PLACE @ making.Affine.translation(corner, corner)
    area = vector('area.gpkg', [shapely.box(0, 0, 512, 512)], place)
    files = {'images': url, 'labels': vector('labels.gpkg', MAPPED, place), 'area': area}
    data = module(**files, patch_size=128, length=32, num_workers=workers)
    loader = data.train_dataloader()
    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        assert sum(len(batch['image']) for batch in loader) == 32
    assert server.sent() < 1.5 * 3 * 512**2
    box = Box.at(corner, corner, (512, 512))
    image = data.train_dataset[0, box]['image']
    np.testing.assert_array_equal(image, noise(2560)[box.within(Box(0, 0, 0, 0))])


@pytest.mark.filterwarnings('ignore:.*fork')
def test_workers_read_a_server_for_themselves(server, monkeypatch):
    monkeypatch.setattr('torchgeo_aio2.sources.labelled.CACHE_BYTES', 1)
    monkeypatch.setenv('GDAL_NUM_THREADS', '2')
    labels = vector('labels.gpkg', [*MAPPED, shapely.box(990, 990, 1000, 1000)])
    data = module(images=cog(server, noise(1024)), labels=labels, num_workers=2, augment='none')
    for batch in data.train_dataloader():
        for (_, *box), image in zip(batch['window'].tolist(), batch['image'], strict=True):
            np.testing.assert_array_equal(image, noise(1024)[Box(*box).within(Box(0, 0, 0, 0))])


def item(**assets):
    return {'type': 'Feature', 'stac_version': '1.0.0', 'assets': assets}


def test_a_stac_item_of_bands(server):
    declared = {'roles': ['data'], 'raster:bands': [{'scale': 0.5, 'offset': -1}]}
    assets = {'thumbnail': {'href': 'gone.png', 'type': 'image/png'}}
    for name, band in zip(('red', 'green', 'blue'), picture(), strict=True):
        cog(server, band, f'{name}.tif')
        assets[name] = {'href': f'{name}.tif', **declared}
    (server.folder / 'item').write_text(json.dumps(item(**assets)))
    files = {'images': f'{server.url}/item', 'labels': vector('labels.gpkg')}
    np.testing.assert_array_equal(whole(module(**files))['image'], picture() / 2 - 1)
    np.testing.assert_array_equal(
        whole(module(**files, bands=['blue']))['image'], picture()[2:] / 2 - 1
    )


def test_the_pages_of_a_stac_search_make_one_mosaic(server):
    for n in (0, 1):
        place = making.PLACE @ making.Affine.translation(48 * n, 0)
        url = cog(server, picture()[..., 48 * n :][..., :48], f'{n}.tif', transform=place)
        own = item(visual={'href': url}, B08={'href': 'gone.tif', 'roles': ['data']})
        links = [{'rel': 'next', 'href': f'{server.url}/1.json'}] * (not n)
        page = {'type': 'FeatureCollection', 'features': [own], 'links': links}
        (server.folder / f'{n}.json').write_text(json.dumps(page))
    data = module(images=str(server.folder / '0.json'), labels=vector('labels.gpkg'))
    np.testing.assert_array_equal(whole(data)['image'], picture())


@pytest.mark.parametrize('kind', ['stac', 'xyz'])
def test_a_busy_server_is_asked_again_while_its_imagery_is_sought(server, kind):
    url, labels = tiles(server, noise(512))
    if kind == 'stac':
        asset = {'href': cog(server, noise(512))}
        (server.folder / 'item').write_text(json.dumps(item(visual=asset)))
        url = f'{server.url}/item'
    server.behave(fault=503, every=2)
    (scene,) = find_scenes(url, 'images', places=lambda: geopandas.read_file(labels).geometry)
    assert scene.shape == (512, 512)


def test_a_server_that_stays_busy_is_not_taken_for_one_with_no_tile(server, monkeypatch):
    monkeypatch.setattr(remote, 'RETRIES', 0)
    url, labels = tiles(server, noise(512))
    server.behave(fault=503)
    with pytest.raises(InputError, match='Try again later'):
        module(images=url, labels=labels)


def test_json_that_is_no_stac():
    with pytest.raises(InputError, match=r'a\.geojson is no STAC item'):
        find_scenes(vector('a.geojson'), 'images')


@pytest.mark.parametrize('kind', ['cog', 'xyz'])
def test_a_whole_run_keeps_credentials_out_of_its_files(server, kind, caplog):
    caplog.set_level(logging.INFO)
    if kind == 'cog':
        url, labels = cog(server, picture()), vector('labels.gpkg')
    else:
        shapes = [*(shapely.affinity.translate(s, 24, 24) for s in HOUSES)]
        url, labels = tiles(server, picture(shapes, (512, 512)))
    server.behave(query=SECRET, fault=503, every=5)
    url = url.replace('://', '://ann:s3cr3t@') + f'?{SECRET}'
    assert len(making.export({'images': url, 'labels': labels}, model={'align': False})) == len(
        MISSING
    )
    making.torchgeo('predict', '--config', 'config.yaml', '--ckpt_path', making.last_checkpoint())

    files = [path for name in ('run', 'review') for path in Path(name).rglob('*') if path.is_file()]
    assert {'.ckpt', '.gpkg', '.vrt', '.html', '.yaml', '.tif'} <= {path.suffix for path in files}
    assert not [path for path in files if b's3cr3t' in path.read_bytes()]
    server.behave(query='other')
    with pytest.raises(InputError) as refusal:
        module(images=url.replace('town', 'other'), labels=labels)
    assert 's3cr3t' not in caplog.text + str(refusal.value)

    server.behave()
    with rasterio.open('review/corrections.imagery.vrt') as backdrop:
        np.testing.assert_array_equal(
            backdrop.read()[:, :4, :4], picture(shape=backdrop.shape)[:, :4, :4]
        )


@given(st.text('abcXYZ019%-_=&', min_size=6).filter(lambda text: text not in 'abcXYZ'))
def test_no_query_or_login_survives(secret):
    text = f"'/vsicurl/https://u:{secret}@host/{{z}}.tif?x={{x}}&k={secret}' a.tif?k={secret}, b"
    assert redacted(text) == "'/vsicurl/https://host/{z}.tif?x={x}' a.tif, b"
