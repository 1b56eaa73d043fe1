"""Vector labels in folders, archives, tables and OpenStreetMap's formats."""

import gzip
import logging
import re
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely

from tests import making
from tests.making import HOUSES, MAPPED, burnt, frame, module, picture, raster, vector, whole
from torchgeo_aio2 import InputError

GROUNDS = shapely.box(0, 0, 48, 48)


def taught(labels, **settings):
    mask = whole(module(images=raster('image.tif', picture()), labels=labels, **settings))['mask']
    return mask == 1


def merged(labels, **settings):
    making.export({'images': raster('image.tif', picture()), 'labels': labels, **settings})
    making.aio2('merge', 'review/corrections.gpkg', '--min-score=0', '--output=new.gpkg')
    return geopandas.read_file('new.gpkg')


def parts():
    Path('map').mkdir()
    frame(MAPPED[:3], levels=[1, 2, 3]).to_crs(4326).to_file('map/a.geojson')
    frame(MAPPED[3:6], levels=['1', 'two', None]).to_file('map/b.shp')
    frame(MAPPED[6:], name=['x', 'y']).to_parquet('map/c.parquet')
    Path('map/notes.md').write_text('Three tiles')


@pytest.mark.parametrize(
    'labels', ['map', 'map/*', ['map/a.geojson', 'map/b.shp', 'map/c.parquet']]
)
def test_several_files_are_one_map(labels):
    parts()
    np.testing.assert_array_equal(taught(labels), burnt(MAPPED))
    new = merged(labels)
    assert new['levels'].dropna().tolist() == ['1', '2', '3', '1', 'two']
    assert len(new) == len(HOUSES)


def test_a_damaged_file_among_them_is_refused():
    parts()
    Path('map/d.geojson').write_text('')
    with pytest.raises(InputError, match=r'd\.geojson'):
        taught('map')


def test_a_folder_of_different_layers_is_refused():
    Path('map').mkdir()
    (
        vector('map/buildings.shp', levels=[1] * 8),
        vector('map/landuse.shp', [GROUNDS], use=['school']),
    )
    with pytest.raises(InputError, match=r'\[buildings, landuse\].*`layer`'):
        taught('map')
    np.testing.assert_array_equal(taught('map', layer='buildings'), burnt(MAPPED))


def test_a_zip_with_shapefiles_in_several_folders():
    for name, shapes in (('east', MAPPED[:4]), ('west', MAPPED[4:])):
        Path('map', name).mkdir(parents=True)
        vector(f'map/{name}/houses.shp', shapes)
    np.testing.assert_array_equal(taught(shutil.make_archive('a', 'zip', 'map')), burnt(MAPPED))


@pytest.mark.parametrize(('folder', 'root'), [('x.gdb', '.'), ('x.gdb', 'x.gdb'), ('plain', '.')])
def test_a_zipped_geodatabase_under_any_name(folder, root):
    Path('in').mkdir()
    frame(MAPPED).to_file('in/x.gdb', driver='OpenFileGDB')
    Path('in/x.gdb').rename(f'in/{folder}')
    archive = shutil.make_archive('download (1)', 'zip', f'in/{root}')
    np.testing.assert_array_equal(taught(archive), burnt(MAPPED))


def test_kmz():
    frame(MAPPED).to_crs(4326).to_file('a.kmz', driver='LIBKML')
    np.testing.assert_array_equal(taught('a.kmz'), burnt(MAPPED))


@pytest.mark.parametrize('name', ['a.shp', 'a!.gpkg'])
def test_an_exclamation_mark_in_a_folders_name(name, monkeypatch):
    vector(name.replace('!', ''))
    Path('final!').mkdir()
    for path in Path().glob('a.*'):
        path.rename(Path('final!', Path(name).stem + path.suffix))
    monkeypatch.chdir('final!')
    assert len(merged(name)) == len(HOUSES)


@pytest.mark.parametrize(
    ('name', 'column', 'options'),
    [
        ('a.csv', 'geometry', {}),
        ('a.csv', 'Outline', {'sep': ';', 'encoding': 'utf-8-sig'}),
        ('a.txt', 'WKT', {'sep': '\t'}),
        ('a.csv.gz', 'geometry', {}),
    ],
)
def test_a_table_with_wkt(name, column, options):
    table = frame([*MAPPED, GROUNDS], confidence=[10] * 8 + [9]).to_wkt()
    table.rename(columns={'geometry': column}).to_csv(name, index=False, **options)
    mask = taught(name, labels_crs=making.CRS, where='confidence > 9')
    np.testing.assert_array_equal(mask, burnt(MAPPED))


def test_broken_wkt_is_refused():
    Path('a.csv').write_text(
        'id,geometry\n1,"POLYGON ((0 0, 1 0, 1 1, 0 0))"\n2,POLYGON ((0 0, 1 0'
    )
    with pytest.raises(InputError, match=r'a\.csv.*row 3 has the broken WKT'):
        taught('a.csv', labels_crs=making.CRS)


@pytest.mark.parametrize('name', ['a.csv', 'a.csv.gz', 'a.zip'])
def test_a_nul_does_not_hide_a_row(name):
    text = b'name,geometry\nshed\0,"POLYGON ((0 0, 1 0, 1 1, 0 0))"'
    Path('a.csv').write_bytes(text)
    Path('a.csv.gz').write_bytes(gzip.compress(text))
    shutil.make_archive('a', 'zip', base_dir='a.csv')
    with pytest.raises(InputError, match=rf'{re.escape(name)}.*row 2 has a NUL'):
        taught(name, labels_crs=making.CRS)


@pytest.mark.parametrize('name', ['a.csv.gz', 'a.txt.gz'])
def test_a_compressed_table(name):
    Path(name).write_bytes(gzip.compress(frame(MAPPED).to_csv().encode()))
    np.testing.assert_array_equal(taught(name, labels_crs=making.CRS), burnt(MAPPED))


def test_a_compressed_table_that_is_cut_short_is_refused():
    whole = gzip.compress(frame(MAPPED).to_csv().encode())
    Path('a.csv.gz').write_bytes(whole[:-20])
    with pytest.raises(InputError, match=r'a\.csv\.gz cannot be read'):
        taught('a.csv.gz', labels_crs=making.CRS)


def osm(shapes, tags):
    """Write ways with negative ids, as an editor does."""
    nodes, ways = [], []
    for n, shape in enumerate(frame(shapes).to_crs(4326).geometry, 1):
        corners = enumerate(shape.exterior.coords[:4], 4 * n)
        nodes += [f'<node id="{-i}" lat="{y:.8f}" lon="{x:.8f}"/>' for i, (x, y) in corners]
        refs = ''.join(f'<nd ref="{-4 * n - i % 4}"/>' for i in range(5))
        ways.append(f'<way id="{-n}">{refs}<tag k="{tags[n - 1]}" v="yes"/></way>')
    Path('a.osm').write_text('\n'.join(['<osm version="0.6">', *nodes, *ways, '</osm>']))
    return 'a.osm'


def test_openstreetmap_of_one_kind():
    assert (taught(osm(MAPPED, ['building'] * 8)) == burnt(MAPPED)).mean() > 0.995


def test_openstreetmap_of_several_kinds():
    path = osm([*MAPPED, GROUNDS], ['building'] * 8 + ['amenity'])
    with pytest.raises(InputError, match=r'amenity \(1\), building \(8\).*"building IS NOT NULL"'):
        taught(path)
    assert (taught(path, class_field='building') == burnt(MAPPED)).mean() > 0.995
    new = merged(path, where='building IS NOT NULL')
    assert len(new) == len(HOUSES) + 1 and new['amenity'].count() == 1


@pytest.mark.parametrize('suffix', ['gpkg', 'geojson', 'parquet', 'shp'])
def test_where_chooses_the_labels_and_a_merge_keeps_the_rest(suffix):
    features = frame([GROUNDS, *MAPPED], kind=['school', *['house'] * 8])
    (features.to_parquet if suffix == 'parquet' else features.to_file)(f'a.{suffix}')
    new = merged(f'a.{suffix}', where="kind = 'house'")
    assert len(new) == len(HOUSES) + 1 and new['kind'][0] == 'school'


@pytest.mark.parametrize('where', ['size > 1', 'kind = = 1', 'kind = 1 AND size > 1'])
def test_a_wrong_filter_is_refused(where):
    with pytest.raises(InputError, match=r'where=.*with the fields kind'):
        taught(vector('a.gpkg', kind=[1] * 8), where=where)


def test_a_feature_that_gdal_skips_is_counted(caplog):
    caplog.set_level(logging.INFO)
    Path('a.geojson').write_text(frame(MAPPED).to_json().replace('"Feature"', '"feature"', 1))
    taught('a.geojson')
    assert '7 polygons (1 not of the type Feature, skipped)' in caplog.text
