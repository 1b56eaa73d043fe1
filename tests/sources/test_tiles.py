import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer

from tests.making import MAPPED, burnt, module, picture, raster, vector, whole
from torchgeo_aio2.sources import find_scenes
from torchgeo_aio2.sources.finding.tiles import Tile, find_tiles

X, Y, ZOOM = 142_000, 93_000, 18
NAMES = {'folders': '{z}/{x}/{y}.png', 'flat': 'OAM-{x}-{y}-{z}.png', 'dense': '{z}/{x}/{y}@2x.png'}


def write_level(name, finer, skip=0):
    """Cut the picture, which fills one tile at ZOOM, into the tiles of a finer level."""
    count, side = 2**finer, 96 >> finer
    for n in range(skip, count**2):
        row, column = divmod(n, count)
        path = name.format(z=ZOOM + finer, x=X * count + column, y=Y * count + row)
        pixels = picture()[:, row * side :, column * side :][:, :side, :side]
        raster(Path('tiles', path), pixels, None)


@pytest.mark.parametrize('name', NAMES.values(), ids=NAMES)
def test_tiles_of_several_levels_are_one_mosaic_under_their_labels(name, caplog):
    for finer in range(3):
        write_level(name, finer)
    labels = vector('a.gpkg', MAPPED, Tile(ZOOM, X, Y).transform(96), 'EPSG:3857')
    data = module(images='tiles', labels=labels)
    assert [len(mosaic.scenes) for mosaic in data.training_imagery.mosaics] == [16]
    np.testing.assert_array_equal(whole(data)['image'], picture())
    np.testing.assert_array_equal(whole(data)['mask'], burnt(MAPPED))
    assert 'zoom 20 is used' in caplog.text


def test_a_level_with_gaps_gives_way_and_a_site_at_another_zoom_stays():
    write_level(NAMES['flat'], 1)
    write_level(NAMES['flat'], 2, skip=8)
    raster('tiles/OAM-5000-9000-15.png', picture(), None)
    zooms = [scene.path.stem[-2:] for scene in find_scenes('tiles', 'images')]
    assert sorted(zooms) == ['15', '19', '19', '19', '19']


def test_gdal2tiles_counts_rows_from_the_south():
    path = Path(raster(f'tiles/{ZOOM}/{X}/{2**ZOOM - 1 - Y}.png', picture(), None))
    Path('tiles/tilemapresource.xml').touch()
    assert find_tiles([path.absolute()]) == {path.absolute(): Tile(ZOOM, X, Y)}


@pytest.mark.parametrize('name', ['chip-1-2-3', 'chip-4-7-12', 'a-2020-05-17', '20/05/17', '2/1/1'])
def test_dates_and_chip_numbers_are_no_georeference(name):
    (scene,) = find_scenes(raster(f'{name}.png', picture(), None), 'images')
    assert scene.transform is None


@given(lon=st.floats(-179, 179), lat=st.floats(-80, 80), zoom=st.integers(10, 23))
def test_a_place_lies_in_the_tile_that_its_coordinates_name(lon, lat, zoom):
    x = (lon + 180) / 360 * 2**zoom
    y = (1 - math.asinh(math.tan(math.radians(lat))) / math.pi) / 2 * 2**zoom
    (tile,) = find_tiles([Path(f'/t/{zoom}/{int(x)}/{int(y)}.png')]).values()
    place = Transformer.from_crs(4326, 3857, always_xy=True).transform(lon, lat)
    assert ~tile.transform(256) @ place == pytest.approx((x % 1 * 256, y % 1 * 256), abs=1e-3)
