"""Given features pass through a merge untouched."""

import datetime
import json
import shutil
import sqlite3
import struct
import zipfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from tempfile import mkdtemp

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.making import CRS, HOUSES, MAPPED, MISSING, aio2, config, export, frame, town, vector
from tests.review.reviewing import FIRST, RELEASED, judge, save
from torchgeo_aio2.sources.vectors import geoparquet, jsontext, tables
from torchgeo_aio2.sources.vectors.layer import Layer

pytestmark = pytest.mark.filterwarnings('ignore:Measured|.*non-standard|Several features')
BIG = 617700169958293503
SHAPES = frame(MAPPED).geometry.to_numpy()
NEW = frame(MISSING).geometry[0]


def merge(labels, output):
    """Add one accepted house to a map."""
    review = shutil.copy(RELEASED, Path(output).with_name('corrections.gpkg'))
    aio2('merge', review, '--labels', labels, '--output', output)
    return output


def write(path, shapes=SHAPES, geometry_type='Polygon', options=None, **columns):
    shapes = [s if s is None or isinstance(s, bytes) else s.wkb for s in shapes]
    table = pa.table(columns | {'geom': pa.array(shapes, pa.binary())})
    if str(path).endswith('parquet'):
        own = {'encoding': 'WKB', 'geometry_types': [], 'crs': frame([]).crs.to_json_dict()}
        geo = {'version': '1.0.0', 'primary_column': 'geom', 'columns': {'geom': own}}
        pq.write_table(table.replace_schema_metadata({'geo': json.dumps(geo)}), path)
    else:
        pyogrio.write_arrow(
            table, path, geometry_name='geom', geometry_type=geometry_type, crs=CRS, **options or {}
        )
    return path


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def rows_of(path):
    """Read features as they are stored, with as little in between as the format allows."""
    path = Path(path)
    if path.suffix == '.geojson':
        return json.loads(path.read_text('utf-8'), parse_float=str)['features']
    if path.suffix == '.parquet':
        return pq.read_table(path).to_pylist()
    if path.suffix == '.fgb':  # Its index orders features by place.
        with Layer(str(path)).reading():  # GDAL's default reader fails on a null geometry.
            rows = pyogrio.read_arrow(path, datetime_as_string=True)[1].to_pylist()
        return sorted(rows, key=lambda row: (row.get('origin') == 'accepted', row.get('n')))
    (table,) = query(path, 'SELECT table_name FROM gpkg_geometry_columns')[0]
    names = [row[1] for row in query(path, f'PRAGMA table_info("{table}")')]
    return [dict(zip(names, row, strict=True)) for row in query(path, f'SELECT * FROM "{table}"')]


INTEGERS = st.sampled_from([BIG, -(2**63), 2**63 - 1, 0]) | st.integers(-(2**63), 2**63 - 1)
TEXT = st.sampled_from(['', '2020/01/02', '2020-01-02T03:04:05+05:45', '[1]', 'Müller', '"}]']) | (
    st.text(st.characters(codec='utf-8', min_codepoint=1), max_size=5)
)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
FIELDS = {
    'big': (INTEGERS, pa.int64()),
    'small': (st.integers(-5, 5), pa.int16()),
    'flag': (st.booleans(), pa.bool_()),
    'real': (FLOATS, pa.float64()),
    'the "name"': (TEXT, pa.string()),
    'geometry': (TEXT, pa.string()),
    'blob': (st.binary(min_size=1, max_size=3), pa.binary()),
    'day': (st.dates(datetime.date(1800, 1, 1)), pa.date32()),
}
ARROW_FIELDS = {
    'BIG': (st.integers(0, 2**64 - 1), pa.uint64()),
    'sources': (
        st.lists(st.fixed_dictionaries({'id': st.none() | INTEGERS, 'note': st.none()})),
        pa.list_(pa.struct({'id': pa.int64(), 'note': pa.null()})),
    ),
    'seen': (st.integers(0, 2**60), pa.timestamp('ns', 'Asia/Kathmandu')),
    'kind': (TEXT, pa.dictionary(pa.int32(), pa.string())),
}
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | INTEGERS | st.just(2**70) | FLOATS | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


def generated_layer(draw, path):
    def column(values, **options):
        return draw(st.lists(values, min_size=len(shapes), max_size=len(shapes), **options))

    odd = [None, shapely.MultiPolygon(list(SHAPES[6:])), shapely.LineString(SHAPES[5].exterior)]
    shapes = [*SHAPES[: draw(st.integers(1, 4))], *draw(st.lists(st.sampled_from(odd), max_size=2))]
    ids = column(st.integers(0, 20) | st.integers(0, 2**62), unique=True)
    if path.suffix == '.geojson':
        spell = draw(st.sampled_from([int, str, 'way/{}'.format]))
        names = st.sampled_from(['fixme', 'FIXME', 'properties', 'name'])
        members = column(st.none() | st.dictionaries(names, JSON_VALUES))
        features = [
            {'title': {'properties': 1}, 'type': 'Feature', 'id': spell(id_), 'properties': own}
            | {'geometry': shape and shapely.geometry.mapping(shape)}
            for id_, own, shape in zip(ids, members, shapes, strict=True)
        ]
        text = json.dumps(
            {'type': 'FeatureCollection', 'features': features, 'total': 1.5},
            indent=draw(st.sampled_from([None, 1])),
            ensure_ascii=draw(st.booleans()),
            sort_keys=draw(st.booleans()),
        )
        path.write_text(text, 'utf-8')
        return
    fields = FIELDS | (ARROW_FIELDS if path.suffix == '.parquet' else {})
    columns = {
        name: pa.array(column(st.none() | fields[name][0]), fields[name][1])
        for name in draw(st.lists(st.sampled_from(list(fields)), unique=True))
    }
    options = {'SPATIAL_INDEX': 'NO'} if path.suffix == '.fgb' else {'FID': 'n'}
    write(path, shapes, 'Unknown', options, n=ids, **columns)


@pytest.mark.parametrize('suffix', ['gpkg', 'geojson', 'fgb', 'parquet'])
@settings(max_examples=8)
@given(data=st.data())
def test_given_features_come_back_exactly_and_a_second_merge_changes_nothing(
    monkeypatch, suffix, data
):
    for module in (tables, geoparquet):
        monkeypatch.setattr(module, 'BATCH_SIZE', 2)
    folder = Path(mkdtemp(dir='.'))
    generated_layer(data.draw, source := folder / f'given.{suffix}')
    original = source.read_bytes()
    once = merge(source, folder / f'once.{suffix}')
    before, (*after, new) = rows_of(source), rows_of(once)
    if suffix == 'geojson':
        assert new['id'] not in [row['id'] for row in before]
        before = [row | {'properties': row['properties'] or {}} for row in before]
    marks = [row.get('properties', row).pop('origin') for row in (*after, new)]
    assert marks == ['given'] * len(before) + ['accepted']
    for row in after if suffix != 'geojson' else ():
        assert row.pop('aio2_uid') is row.pop('aio2_score') is None
    assert after == before
    if suffix == 'parquet':
        assert pq.read_schema(once).types[:-3] == pq.read_schema(source).types
    elif suffix != 'geojson':
        types = [list(pyogrio.read_info(path)['dtypes']) for path in (source, once)]
        assert types[0] == types[1][:-3]
    assert rows_of(merge(once, folder / f'twice.{suffix}')) == rows_of(once)
    assert source.read_bytes() == original


def test_geojson_text_is_copied_whatever_falls_on_the_edge_of_a_chunk(monkeypatch):
    monkeypatch.setattr(jsontext, 'CHUNK', 512)
    monkeypatch.setattr(tables, 'BATCH_SIZE', 3)
    rows = frame(MAPPED).to_crs(4326)
    texts = [
        f'{{"id":{17 - n},"type":"Feature","geometry":{shapely.to_geojson(shape)},'
        f'"properties":{{"a":1.10,"b":1E3,"c":"{"é" * 99 * n}"}}}}'
        for n, shape in enumerate(rows.geometry)
    ]
    bbox = list(rows.geometry[0].bounds)
    Path('a.geojson').write_text(
        f'{{"type":"FeatureCollection","bbox":{bbox},"features":[{",".join(texts)}],"n":8.0}}',
        'utf-8-sig',
    )
    text = Path(merge('a.geojson', 'b.geojson')).read_text('utf-8')
    assert ','.join(texts) in text.replace(', "origin": "given"', '')
    merged = json.loads(text)
    new = shapely.geometry.shape(merged['features'][-1]['geometry'])
    assert (merged['features'][-1]['id'], merged['n']) == (18, 8)
    assert shapely.box(*merged['bbox']).covers(new) and new.exterior.is_ccw


def test_a_geopackage_keeps_its_other_tables_its_index_and_edits_that_are_still_in_the_wal():
    write('a.gpkg', SHAPES[:3], fid=[5, 17, 100], name=['a', 'b', 'c'])
    pyogrio.write_dataframe(pd.DataFrame({'styleQML': ['<qgis/>']}), 'a.gpkg', 'layer_styles')
    with closing(sqlite3.connect('a.gpkg', isolation_level=None)) as editor:
        editor.execute('PRAGMA journal_mode = WAL')
        editor.execute('DELETE FROM a WHERE fid = 100')
        merge('a.gpkg', 'b.gpkg')
    assert query('b.gpkg', 'SELECT fid, origin FROM a') == [
        (5, 'given'),
        (17, 'given'),
        (101, 'accepted'),
    ]
    assert query('b.gpkg', 'SELECT styleQML FROM layer_styles') == [('<qgis/>',)]
    assert pyogrio.read_dataframe('b.gpkg', 'a', mask=NEW)['origin'].tolist() == ['accepted']
    assert [path.name for path in Path().glob('b.gpkg*')] == ['b.gpkg']


def measured(shape):
    points = ', '.join(f'{x} {y} 7 8' for x, y in shape.exterior.coords)
    return shapely.to_wkb(shapely.from_wkt(f'POLYGON ZM (({points}))'), flavor='iso')


def circle(shape):
    x, y = shape.centroid.coords[0]
    arc = struct.pack('<BII6d', 1, 8, 3, x - 1, y, x + 1, y, x - 1, y)
    return struct.pack('<BII', 1, 10, 1) + arc


@pytest.mark.parametrize('suffix', ['gpkg', 'fgb'])
@pytest.mark.parametrize(
    ('make', 'declared', 'new_kind'),
    [
        (lambda shape: shapely.to_wkb(shapely.force_3d(shape, 9), flavor='iso'), 'Polygon Z', 1003),
        (measured, 'Measured 3D Polygon', 3003),
        (circle, 'Unknown', None),
        (lambda shape: shapely.MultiPolygon([shape]).wkb, 'MultiPolygon', 6),
    ],
)
def test_curves_heights_and_measures(suffix, make, declared, new_kind):
    shapes = list(map(make, SHAPES))
    source = write(f'a.{suffix}', shapes, declared)
    for output in ('b.gpkg', 'b.fgb'):
        table = pyogrio.read_arrow(merge(source, output))[1]
        (new,) = set(table.columns[-1].to_pylist()) - set(shapes)
        assert len(table) == 9 and shapely.from_wkb(new).intersects(NEW)
        assert int.from_bytes(new[1:5], 'little') in ([new_kind] if new_kind else [3, 6])
    for output in ('b.geojson', 'b.parquet') if make in (measured, circle) else ():
        with pytest.raises(ValueError, match=f'{source} cannot be copied to {output}.*curves or M'):
            merge(source, output)
        assert not Path(output).exists()


def test_a_table_that_cannot_take_new_rows_is_made_anew(caplog):
    write('a.gpkg', fid=range(10, 18))
    with closing(sqlite3.connect('a.gpkg')) as database:
        database.executescript(
            "ALTER TABLE a ADD COLUMN owner TEXT NOT NULL DEFAULT 'x'; PRAGMA writable_schema = 1;"
            "UPDATE sqlite_master SET sql = replace(sql, ' DEFAULT ''x''', '') WHERE name = 'a';"
        )
    assert [row['fid'] for row in rows_of(merge('a.gpkg', 'b.gpkg'))] == list(range(10, 19))
    assert 'demands a value in owner' in caplog.text


@pytest.mark.parametrize('shapes', [[], SHAPES], ids=['empty', 'houses'])
def test_a_flatgeobuf_map_with_nothing_near_the_additions(shapes):
    source = write('a.fgb', [shapely.affinity.translate(shape, 200) for shape in shapes])
    assert sum(len(keys) for keys, _ in Layer(source).batches(bbox=NEW.bounds)) == 0
    origins = pyogrio.read_dataframe(merge(source, 'b.fgb'))['origin']
    assert sorted(origins) == ['accepted'] + ['given'] * len(shapes)


@pytest.mark.parametrize('index', ['YES', 'NO'])
def test_a_rejected_object_is_the_only_one_removed_from_flatgeobuf(monkeypatch, index):
    monkeypatch.setattr(tables, 'BATCH_SIZE', 2)
    shapes, origin = [*SHAPES, frame(MISSING).geometry[1]], ['given'] * 8 + ['accepted']
    write('a.fgb', shapes, options={'SPATIAL_INDEX': index}, n=range(9), origin=origin)
    assert [row['n'] for row in rows_of(merge('a.fgb', 'b.fgb'))] == [*range(8), None]


def test_roads_that_are_lines_get_their_additions_once():
    lines = [
        shapely.LineString([(x + 1, y + 5), (x + 11, y + 5)])
        for x, y, _, _ in shapely.bounds(MAPPED)
    ]
    files = town() | {'labels': vector('roads.gpkg', lines), 'line_width': 3}
    save(FIRST, judge(export(files), ['accept']))
    aio2('merge', FIRST, '--output', 'a.gpkg')
    aio2('merge', FIRST, '--output', 'b.gpkg', '--labels', 'a.gpkg')
    assert geopandas.read_file('b.gpkg').geom_type.tolist() == ['LineString'] * 8 + ['MultiPolygon']


@pytest.mark.parametrize(
    ('index', 'new'),
    [
        (pd.Index([5, 17, 100, 3, 2, 1, 0, 9], name='key'), 101),
        (pd.Index(list('abcdefg7')), '8'),
        (pd.RangeIndex(10, 26, 2), 25),
        (pd.RangeIndex(8), 8),
    ],
)
@pytest.mark.parametrize('encoding', ['WKB', 'geoarrow'])
def test_geoparquet_keeps_its_index_and_true_metadata(index, new, encoding):
    rows = frame(
        [shapely.affinity.translate(shape, 200) for shape in MAPPED], h3=[BIG] * 8, flag=True
    )
    rows = rows.set_axis(index).assign(centre=lambda rows: rows.centroid)
    rows.to_parquet('a.parquet', geometry_encoding=encoding, write_covering_bbox=True)
    merged = geopandas.read_parquet(merge('a.parquet', 'b.parquet'))
    assert (merged.index.tolist(), merged.index.name) == ([*index, new], index.name)
    assert merged['h3'][:8].tolist() == [BIG] * 8 and merged['flag'].dtype == 'boolean'
    assert merged['centre'][:8].tolist() == rows['centre'].tolist()
    geo = json.loads(pq.read_schema('b.parquet').metadata[b'geo'])['columns']['geometry']
    assert (geo['bbox'], geo['geometry_types']) == (merged.total_bounds.tolist(), ['Polygon'])
    # Readers that are not built on Arrow take the metadata from here.
    assert json.loads(pq.read_metadata('b.parquet').metadata[b'geo'])['columns']['geometry'] == geo
    assert geopandas.read_parquet('b.parquet', bbox=NEW.bounds)['origin'].tolist() == ['accepted']
    aio2('drop', 'a.parquet', '--output', 'half.parquet')
    half = geopandas.read_parquet('half.parquet')
    assert len(half) == 4 and set(half.geometry) < set(rows.geometry)
    if new != 8:
        assert half.geometry.tolist() == rows.geometry[half.index].tolist()


@pytest.mark.parametrize('output', ['b.gpkg', 'b.geojson', 'b.fgb', 'b.parquet'])
@pytest.mark.parametrize('source', ['a.gpkg', 'a.geojson', 'a.parquet'])
def test_ids_and_values_survive_a_change_of_format(source, output):
    ids, shapes = [5, 17, 100], [SHAPES[0], None, SHAPES[1]]
    columns = {'n': [0, 1, 2], 'big': [BIG, None, 1], 'real': [0.1 + 0.2, 1e300, None]}
    columns['text'] = ['2020/01/02', '[1]', '2020-01-02T03:04:05+05:45']
    rows = geopandas.GeoDataFrame(columns, ids, geometry=shapes, crs=CRS, dtype=object)
    if source == 'a.gpkg':
        write(source, shapes, options={'FID': 'id'}, id=ids, **columns)
    elif source == 'a.parquet':
        rows.rename_axis('id').to_parquet(source)
    else:
        features = [row | {'id': int(row['id'])} for row in rows.iterfeatures()]
        Path(source).write_text(json.dumps({'type': 'FeatureCollection', 'features': features}))
    merge(source, output)
    if output == 'b.geojson':
        features = json.loads(Path(output).read_text())['features']
        merged = [row['properties'] | {'id': row['id']} for row in features]
        assert source == 'a.geojson' or geopandas.read_file(output).total_bounds.max() < 90
    else:
        merged = rows_of(output)
    assert [row['id'] for row in merged] == [*ids, 101]
    assert {name: [row[name] for row in merged[:3]] for name in columns} == columns


def test_values_that_gdal_has_no_type_for_become_text():
    seen = pa.array([1, None], pa.timestamp('ns'))
    built = pa.array([1000, None], pa.timestamp('s', 'Asia/Kathmandu'))
    columns = {'price': [Decimal('1.10'), None], 'cell': pa.array([2**64 - 1, 0], pa.uint64())}
    write('a.parquet', SHAPES[:2], seen=seen, built=built, tags=[{'a': BIG}, None], **columns)
    row = rows_of(merge('a.parquet', 'b.gpkg'))[0]
    assert [row[name] for name in ('seen', 'built', 'tags', 'price', 'cell')] == [
        '1970-01-01T00:00:00.000000001',
        '1970-01-01T00:16:40.000Z',
        f'{{"a": {BIG}}}',
        '1.10',
        str(2**64 - 1),
    ]


@pytest.mark.parametrize('suffix', ['parquet', 'geojson'])
def test_awkward_attributes_go_through_export_and_merge(suffix, caplog):
    sources = [[{'dataset': 'OSM', 'confidence': None}]] * 8
    rows = frame(MAPPED, sources=sources, fixme=['house'] * 8, ORIGIN='x')
    rows['FIXME'] = pd.array([BIG, None] * 4, 'Int64')
    if suffix == 'parquet':
        rows.rename_geometry('outline').assign(geometry=rows.centroid).to_parquet('a.parquet')
    else:
        Path('a.geojson').write_text(rows.to_crs(4326).to_json())
    files = town() | {'labels': f'a.{suffix}', 'class_field': 'fixme'}
    save(FIRST, judge(export(files), ['accept']))
    assert query(FIRST, 'SELECT fixme, FIXME_given FROM labels')[0] == ('house', BIG)
    for output in ('b.gpkg', 'b.fgb', 'b.geojson', 'b.parquet'):
        aio2('merge', FIRST, '--output', output)
    first, *_, new = rows_of('b.gpkg')
    assert (first['FIXME_given'], json.loads(first['sources'])) == (BIG, sources[0])
    assert (new['fixme'], new['aio2_origin']) == ('house', 'accepted')
    assert 'FIXME is now FIXME_given' in caplog.text
    properties = rows_of('b.geojson')[0]['properties']
    assert (properties['FIXME'], properties['sources']) == (BIG, sources[0])


def test_a_geojson_property_named_id_goes_through_export_and_merge():
    frame(MAPPED, id=[1, 1, 2, 3, 5, 8, 13, 21]).to_crs(4326).to_file('a.geojson')
    save(FIRST, judge(export(town() | {'labels': 'a.geojson'}), ['accept']))
    aio2('merge', FIRST, '--output', 'b.geojson')
    ids = [row['properties'].get('id') for row in rows_of('b.geojson')]
    assert ids == [1, 1, 2, 3, 5, 8, 13, 21, None]


def test_a_zipped_geopackage():
    with zipfile.ZipFile('a.gpkg.zip', 'w') as archive:
        archive.write(write('a.gpkg', fid=range(10, 18)))
    assert [row['fid'] for row in rows_of(merge('a.gpkg.zip', 'b.gpkg'))] == list(range(10, 19))


def test_geoparquet_from_gdal_numbers_new_objects():
    table = pq.read_table(write('a.parquet', SHAPES[:3], key=[5, 17, 100]))
    table = table.replace_schema_metadata(table.schema.metadata | {'gdal:schema': '{"fid":"key"}'})
    pq.write_table(table, 'a.parquet')
    assert [row['key'] for row in rows_of(merge('a.parquet', 'b.parquet'))] == [5, 17, 100, 101]
    pq.write_table(table.drop_columns('key'), 'c.parquet')  # The metadata still names it.
    assert len(rows_of(merge('c.parquet', 'd.parquet'))) == 4


@pytest.mark.skipif(int(pa.__version__.split('.')[0]) < 21, reason='It cannot write views.')
def test_geoparquet_with_view_types_as_datafusion_writes_them():
    shapes, origin = [*SHAPES, frame(MISSING).geometry[1]], ['given'] * 8 + ['accepted']
    table = pq.read_table(write('a.parquet', shapes, name=list('abcdefghi'), origin=origin))
    views = {'name': pa.string_view(), 'origin': pa.string_view(), 'geom': pa.binary_view()}
    pq.write_table(table.cast(pa.schema(views, table.schema.metadata)), 'a.parquet')
    *kept, new = rows_of(merge('a.parquet', 'b.parquet'))
    assert kept == [row | {'aio2_uid': None, 'aio2_score': None} for row in table.to_pylist()[:8]]
    assert shapely.from_wkb(new['geom']).intersects(NEW)


def test_geoparquet_with_interleaved_coordinates_as_gdal_writes_them():
    table = pa.table(frame(MAPPED).to_arrow(geometry_encoding='geoarrow', interleaved=True))
    own = {'encoding': 'geoarrow.polygon', 'crs': frame([]).crs.to_json_dict()}
    geo = {'version': '1.1.0', 'primary_column': 'geometry', 'columns': {'geometry': own}}
    pq.write_table(table.replace_schema_metadata({'geo': json.dumps(geo)}), 'a.parquet')
    merged = geopandas.read_parquet(merge('a.parquet', 'b.parquet'))
    assert merged.geometry[:8].tolist() == list(SHAPES) and len(merged) == 9


def test_the_encoding_of_a_shapefile():
    for name, encoding in (('utf', 'UTF-8'), ('old', 'cp1252')):
        frame(MAPPED, owner=['Müller'] * 8).to_file(f'{name}.shp', encoding=encoding)
        assert rows_of(merge(f'{name}.shp', f'{name}.gpkg'))[0]['owner'] == 'Müller'
        Path(f'{name}.cpg').unlink()
    assert rows_of(merge('utf.shp', 'a.gpkg'))[0]['owner'] == 'Müller'
    with pytest.raises(ValueError, match=r'old\.shp cannot be read.*\.cpg'):
        merge('old.shp', 'b.gpkg')
    with pytest.raises(ValueError, match=r'old\.shp cannot be read.*\.cpg'):
        aio2('check', *config(town() | {'labels': 'old.shp'}, export={}))


def test_a_field_of_the_user_named_origin_is_left_alone():
    write('a.gpkg', origin=pa.nulls(8, pa.string()), aio2_origin=range(8))
    first = rows_of(merge('a.gpkg', 'b.gpkg'))[0]
    assert (first['origin'], first['aio2_origin'], first['aio2_origin_1']) == (None, 0, 'given')
    assert rows_of(merge('b.gpkg', 'c.gpkg')) == rows_of('b.gpkg')


def test_features_drawn_since_a_merge_are_given():
    write('a.gpkg', origin=['given', None] * 4)
    assert [row['origin'] for row in rows_of(merge('a.gpkg', 'b.gpkg'))[:8]] == ['given'] * 8
    triggers = "SELECT sql FROM sqlite_master WHERE type = 'trigger' ORDER BY name"
    assert len(query('b.gpkg', triggers)) == len(query('a.gpkg', triggers))


def test_a_feature_that_gdal_would_skip_is_refused_by_check():
    Path('a.geojson').write_text(frame(MAPPED).to_json().replace('"Feature"', '"feature"', 1))
    with pytest.raises(ValueError, match=r'a\.geojson.*lacks "type": "Feature"'):
        aio2('check', *config(town() | {'labels': 'a.geojson'}, export={}))


def test_an_empty_map_and_a_lone_feature():
    lone = json.loads(frame(MAPPED).to_crs(4326).to_json())['features'][0]
    Path('a.geojson').write_text(json.dumps(lone))
    assert len(rows_of(merge('a.geojson', 'b.geojson'))) == 2
    for suffix in ('gpkg', 'parquet'):
        assert len(rows_of(merge(write(f'a.{suffix}', []), f'b.{suffix}'))) == 1


@pytest.mark.parametrize('suffix', ['gpkg', 'geojson'])
def test_drop_leaves_the_other_features_as_they_are(suffix):
    shapes, ids = frame(HOUSES).geometry, np.arange(16) * 7 % 16 + 100
    options = {'FID': 'key'} if suffix == 'gpkg' else {'ID_FIELD': 'key'}
    source = write(f'a.{suffix}', shapes, options=options, key=ids, big=[BIG, None] * 8)
    aio2(
        'drop',
        source,
        '--output',
        f'b.{suffix}',
        '--rate',
        1,
        '--class-field',
        'big',
        '--classes',
        BIG,
    )
    kept = [row for row in rows_of(source) if row.get('properties', row)['big'] is None]
    assert rows_of(f'b.{suffix}') == kept and len(kept) == 8


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6))
def test_no_feature_near_an_outline_is_passed_over(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 1000, (200, 1, 2)) + rng.normal(size=(200, 3, 2)) * rng.choice(
        [1, 300]
    )
    shapes = [
        *shapely.polygons(corners[:100]),
        None,
        shapely.Polygon(),
        shapely.Point(5, 5).buffer(99),
    ]
    shapes += [shapely.MultiPolygon([shape]) for shape in shapely.polygons(corners[100:])]
    near = geopandas.GeoSeries(
        shapely.buffer(shapely.points(rng.uniform(0, 900, (9, 2))), 40), crs=CRS
    )
    found = set(Layer(write('a.parquet', shapes)).read([near], []).index)
    meets = [set(shapely.STRtree(shapes).query(near.buffer(d).to_numpy())[1]) for d in (0, 5)]
    assert meets[0] <= found <= meets[1]
