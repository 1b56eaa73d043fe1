"""Each public data set trains and exports from YAML alone."""

import geopandas
import pytest
import rasterio

from tests.making import config, saved, torchgeo

BANDS = [f'lsat7_2000_{n}0.tif' for n in (1, 2, 3, 4, 5, 7)]
COLOURS = {
    '#8429F6': 0,
    '#3C1098': 1,
    '#6EC1E4': 2,
    '#FEDD3A': 3,
    '#E2A929': 4,
    '#9B9B9B': 255,
    '#000000': 255,
}
MULTI = {'task': 'multiclass', 'background_class': 0}
#: Name, images, labels, further data settings, model settings, bands, classes.
SETS = [
    ('massachusetts', 'val/images', 'val/masks', {}, {}, 3, 2),
    ('banepa', 'train', 'labels.geojson', {}, {}, 3, 2),
    ('dubai', 'images/tile2_*', 'masks', {'classes': COLOURS}, MULTI, 3, 5),
    ('atlanta', 'sample_geotiff.tif', 'geotiff_labels.geojson', {}, {}, 1, 2),
    ('north_carolina', BANDS, 'strata.tif', {'classes': list(range(1, 8))}, MULTI, 6, 7),
    (
        'north_carolina',
        BANDS,
        'landsat96_polygons.shp',
        {'class_field': 'label', 'unlabelled': 'ignore'},
        MULTI,
        6,
        7,
    ),
    (
        'new_brunswick',
        '.',
        'BakerLake_2017_clipped.gpkg',
        {'class_field': 'Quatreclasses'},
        MULTI,
        3,
        5,
    ),
    ('slovenia', 's2_scene3.tif', 'LULC.gpkg', {'class_field': 'LULC_NAME'}, MULTI, 13, 6),
    ('slovenia', 's2_scene3.tif', 'lulc.tif', {}, MULTI, 13, 9),
    (
        'albers',
        'sample_geotiff_custom_proj.tif',
        'geotiff_custom_proj_labels.geojson',
        {},
        {},
        3,
        2,
    ),
]


@pytest.mark.parametrize(('name', 'images', 'labels', 'data', 'model', 'bands', 'classes'), SETS)
def test_trains_and_exports(real, name, images, labels, data, model, bands, classes):
    images = (
        [[str(real / name / band) for band in images]]
        if images is BANDS
        else str(real / name / images)
    )
    data = data | {
        'images': images,
        'labels': str(real / name / labels),
        'patch_size': 128,
        'length': 32,
    }
    if name == 'albers':
        with pytest.raises(ValueError, match='labels_crs'):
            torchgeo('fit', *config(data))
        data['labels_crs'] = rasterio.open(images).crs.to_wkt()
    torchgeo('fit', *config(data, model | {'lr': 0.02}, {'limit_val_batches': 2}, {'overlap': 0}))
    facts = saved()['torchgeo_aio2']['data']['']
    assert (facts['in_channels'], len(facts['classes'])) == (bands, classes)
    additions, given = (
        geopandas.read_file('review/corrections.gpkg', layer=n) for n in ('additions', 'labels')
    )
    assert len(given) > 10 and additions.is_valid.all()
