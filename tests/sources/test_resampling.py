import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from tests.making import MAPPED, PLACE, burnt, module, picture, raster, town, vector, whole
from torchgeo_aio2.sources import Box, find_scenes, make_mosaics, resampling
from torchgeo_aio2.sources.resampling import ResampledMosaic

FINE = PLACE @ Affine.scale(0.25)


def enlarged(array):
    return array.repeat(4, -1).repeat(4, -2)


@pytest.mark.parametrize('kind', ['vector', 'georeferenced mask', 'mask by name'])
def test_finer_files_read_as_coarser_ones_do(kind):
    for name, x in (('west', 0), ('east', 192)):
        place, part = FINE @ Affine.translation(x, 0), np.s_[..., x : x + 192]
        raster(f'images/{name}.tif', enlarged(picture())[part], place)
        mask = enlarged(burnt(MAPPED))[part]
        raster(f'masks/{name}.tif', mask, place if kind == 'georeferenced mask' else None)
    labels = vector('a.gpkg') if kind == 'vector' else 'masks'
    data = module(images='images', labels=labels, resolution=0.3)
    np.testing.assert_array_equal(whole(data)['image'], picture())
    np.testing.assert_array_equal(whole(data)['mask'], burnt(MAPPED))
    assert data.training_imagery.mosaics[0].transform.almost_equals(PLACE)


@hypothesis_settings(max_examples=25)
@given(factor=st.sampled_from([0.5, 0.7, 1.5, 2, 3.3]), x=st.integers(-5, 20), y=st.integers(0, 20))
def test_windows_agree_and_nodata_enters_no_mean(factor, x, y):
    rng = np.random.default_rng(0)
    values = rng.uniform(100, 200, (2, 96, 96)).astype('f4')
    values[:, rng.random((96, 96)) < 0.2] = values[:, 30:60, 30:60] = -9999
    (native,) = make_mosaics(find_scenes(raster('a.tif', values, nodata=-9999), 'images'))
    mosaic, window = ResampledMosaic(native, factor), Box.at(x, y, (9, 13))
    outer = mosaic.box.grown(8)
    image, valid = mosaic.read(outer)
    assert 100 <= image[:, valid].min() <= image.max() <= 200 and not image[:, ~valid].any()
    assert not valid[8 + int(45 / factor), 8 + int(45 / factor)]
    assert valid.sum() == valid[mosaic.box.within(outer)].sum() > 0.7 * mosaic.box.area
    part, present = mosaic.read(window)
    both = present & valid[window.within(outer)]
    assert both.sum() >= 0.95 * present.sum()
    np.testing.assert_allclose(part[:, both], image[window.within(outer)][:, both], rtol=1e-4)


def test_a_large_window_is_read_in_parts(monkeypatch):
    (native,) = make_mosaics(find_scenes(raster('a.tif', enlarged(picture())), 'images'))
    read, areas = native.read, []
    monkeypatch.setattr(resampling, 'CHUNK', 128)
    monkeypatch.setattr(native, 'read', lambda box: areas.append(box.area) or read(box))
    image, _ = ResampledMosaic(native, 4).read(Box(0, 0, 96, 96))
    np.testing.assert_array_equal(image, picture())
    assert max(areas) == 128**2


@pytest.mark.parametrize('resolution', [0, 0.001, 1000, -1, float('nan'), float('inf')])
def test_an_absurd_resolution_is_refused(resolution):
    with pytest.raises(ValueError, match='resolution='):
        module(**town(), resolution=resolution)


def test_metres_need_a_crs():
    files = {'images': raster('a.png', picture(), None)}
    files['labels'] = raster('masks/a.png', burnt(MAPPED), None)
    with pytest.raises(ValueError, match=r'a\.png has no CRS'):
        module(**files, resolution=1)
    assert whole(module(**files, resolution='auto'))['image'].shape == (3, 96, 96)
