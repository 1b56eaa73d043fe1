from pathlib import Path

import geopandas
import numpy as np
import pytest
from affine import Affine
from scipy import ndimage

from tests.making import HOUSES, MAPPED, PLACE, aio2, burnt, raster, vector
from torchgeo_aio2.sources.rasters import colour_code, read_codes


def test_vectors_are_seeded_and_keep_their_attributes():
    vector('all.gpkg', HOUSES, n=range(16), kind=['a', 'b'] * 8)
    kept = {}
    for name, seed in (('x.gpkg', 1), ('y.geojson', 1), ('z.gpkg', 2)):
        aio2('drop', 'all.gpkg', '--rate', 0.25, '--seed', seed, '--output', name)
        kept[name[0]] = geopandas.read_file(name)['n'].tolist()
    assert len(kept['x']) == 12 and kept['x'] == kept['y'] != kept['z']
    aio2(
        'drop',
        'all.gpkg',
        '--rate',
        1,
        '--class-field',
        'kind',
        '--classes',
        'A',
        '--output',
        'b.gpkg',
    )
    assert geopandas.read_file('b.gpkg')['kind'].tolist() == ['b'] * 8


def test_an_object_on_two_masks_goes_as_one():
    mask = burnt(HOUSES) * 255
    raster('masks/a.tif', mask[:, :36])
    raster('masks/b.tif', mask[:, 36:], PLACE @ Affine.translation(36, 0))
    aio2('drop', 'masks', '--output', 'half')
    half = np.hstack([read_codes(Path('half', name)) for name in ('a.tif', 'b.tif')])
    ids, count = ndimage.label(half)
    assert count == 8 and set(np.bincount(ids.ravel())[1:]) == {120}


def test_colours_in_a_palette():
    mask = burnt(MAPPED) + burnt(HOUSES)
    raster('masks/a.png', mask, None, colormap={0: (1, 2, 3), 1: (255, 0, 0), 2: (0, 0, 255)})
    aio2(
        'drop',
        'masks',
        '--rate',
        1,
        '--classes',
        '#FF0000',
        '--background',
        '#010203',
        '--output',
        'less',
    )
    expected = np.where(burnt(MAPPED), colour_code('#0000ff'), colour_code('#010203'))
    np.testing.assert_array_equal(read_codes(Path('less/a.png'), by_colour=True), expected)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['--rate', 50, '--output', 'x.gpkg'], 'from 0 to 1'),
        (['--output', 'labels.gpkg'], 'never replaced'),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        aio2('drop', vector('labels.gpkg'), *arguments)
