"""New objects alone: OpenStreetMap files, tags and Shapefiles."""

from pathlib import Path
from xml.etree import ElementTree

import geopandas
import pyogrio
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import box
from shapely.affinity import rotate

from tests.making import CRS, MAPPED, aio2, export, frame, town, vector
from tests.review.reviewing import FIRST, judge, save
from torchgeo_aio2.review.osm import write_osm

TEXT = 'l\'été <b> & "co" = \\ %s\n🏠'
ROW = [box(0, 0, 30, 40), box(30, 10, 60, 30), box(60, 10, 90, 30)]
COURT = box(100, 0, 160, 60) - box(120, 20, 140, 40)


def read_back(path):
    rows = pyogrio.read_dataframe(path, 'multipolygons', USE_CUSTOM_INDEXING='NO')
    return rows.to_crs(CRS)


def tags(path):
    elements = (e for e in ElementTree.parse(path).getroot() if e.find('tag') is not None)
    return [{tag.get('k'): tag.get('v') for tag in element.iter('tag')} for element in elements]


@pytest.fixture
def reviewed():
    files = town() | {'labels': vector('a.gpkg', Building=['house'] * 8, levels=range(8))}
    save(FIRST, judge(export(files), ['accept', 'accept', 'reject']))


@settings(max_examples=6)
@given(angle=st.floats(0, 360))
def test_geometry_reads_back_and_shared_walls_share_nodes(angle):
    shapes = frame([rotate(shape, angle, (0, 0)) for shape in (*ROW, COURT)]).geometry
    write_osm(path := Path(f'{angle}.osm'), shapes, [{'building': 'yes'}] * 4, [True] * 4)
    distances = shapely.hausdorff_distance(
        read_back(path).geometry.to_numpy(), shapes.to_numpy()[:, None]
    )
    assert distances.shape == (4, 4) and distances.min(1).max() < 0.03
    root = ElementTree.parse(path).getroot()
    assert all(int(element.get('id')) < 0 for element in root) and root.get('upload') == 'false'
    a, b, c, *_ = ({node.get('ref') for node in way.iter('nd')} for way in root.iter('way'))
    assert (len(a & b), len(b & c), len(a & c)) == (2, 2, 0)
    assert [member.get('role') for member in root.iter('member')] == ['outer', 'inner']
    path.unlink()


def test_a_long_outline_becomes_several_ways():
    lake = frame([shapely.Point(0, 0).buffer(5000, quad_segs=1200)]).geometry
    write_osm(Path('a.osm'), lake, [{'natural': 'water'}], [True])
    assert [len(way) for way in ElementTree.parse('a.osm').iter('way')] == [2000, 2000, 803]
    assert read_back('a.osm').area.sum() == pytest.approx(lake.area.sum(), rel=1e-5)


def test_tags_stay_text_and_unreviewed_objects_say_so(reviewed):
    options = '--tag', 'building=yes', '--tag', f'source={TEXT}'
    aio2('merge', FIRST, '--output', 'new.osm', *options)
    assert tags('new.osm') == [{'building': 'yes', 'source': TEXT}] * 2
    aio2('merge', FIRST, '--output', 'all.osm', '--min-score', 0, *options)
    assert ['not reviewed' in own.get('fixme', '') for own in tags('all.osm')] == [0] * 2 + [1] * 5
    assert ElementTree.parse('all.osm').getroot().get('upload') == 'never'
    for value in ('x' * 256, 'bell\a'):
        with pytest.raises(ValueError, match='OpenStreetMap cannot hold'):
            aio2('merge', FIRST, '--output', 'bad.osm', '--tag', f'note={value}')
    with pytest.raises(SystemExit):
        aio2('merge', FIRST, '--output', 'bad.osm', '--tag', 'building')
    assert not Path('bad.osm').exists()


def test_the_class_field_is_a_tag():
    files = {'labels': vector('a.gpkg', building=['hut'] * 8), 'class_field': 'building'}
    save(FIRST, judge(export(town() | files), ['accept']))
    aio2('merge', FIRST, '--output', 'new.osm')
    assert tags('new.osm') == [{'building': 'hut'}]


@pytest.mark.parametrize('suffix', ['gpkg', 'geojson', 'fgb', 'parquet', 'shp'])
@pytest.mark.parametrize('only_new', [False, True])
def test_new_objects_carry_their_uid_score_and_tags(reviewed, suffix, only_new):
    options = ['--tag=building=yes', '--tag=levels=2', f'--tag=source={TEXT}']
    aio2('merge', FIRST, '--output', f'map.{suffix}', *options, *['--only-new'] * only_new)
    rows = (geopandas.read_parquet if suffix == 'parquet' else geopandas.read_file)(f'map.{suffix}')
    new, accepted = rows[rows['origin'] == 'accepted'], read_accepted()
    assert len(rows) == 2 + 8 * (not only_new) and rows['source'].count() == 2
    assert new[['Building', 'levels', 'source']].to_numpy().tolist() == [['yes', 2, TEXT]] * 2
    assert dict(zip(new['aio2_uid'], new['aio2_score'], strict=True)) == accepted


def read_accepted():
    rows = geopandas.read_file(FIRST, layer='additions').query('verdict == "accept"')
    return dict(zip(rows['uid'], rows['score'], strict=True))


@pytest.mark.parametrize('tag', ['levels=two', 'origin=me', 'AIO2_UID=1'])
def test_a_tag_that_its_field_cannot_take_is_refused(reviewed, tag):
    with pytest.raises(ValueError, match='--tag'):
        aio2('merge', FIRST, '--output', 'map.gpkg', '--tag', tag)


@pytest.mark.parametrize(
    'fields',
    [{'roof:material': 'tin'}, {'name': 'é' * 128}, {'size': 1.234e-20}, {'ref': 2**62 + 1}],
)
def test_a_shapefile_truncates_nothing(fields):
    export(town() | {'labels': vector('a.gpkg', MAPPED, **{k: [v] * 8 for k, v in fields.items()})})
    with pytest.raises(ValueError, match=f'Shapefile would .*{next(iter(fields))}'):
        aio2('merge', FIRST, '--output', 'map.shp')
    assert not list(Path().glob('map.*'))


def test_a_shapefile_replaces_no_file_beside_it(reviewed):
    Path('map.dbf').write_text('mine')
    with pytest.raises(ValueError, match='never replaced'):
        aio2('merge', FIRST, '--output', 'map.shp')
    assert [path.read_text() for path in Path().glob('map.*')] == ['mine']
