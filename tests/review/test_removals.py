"""Given objects that the imagery does not show."""

from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import pytest
from shapely import box
from shapely.affinity import translate

from tests.making import (
    MAPPED,
    aio2,
    burnt,
    export,
    frame,
    module,
    on_grid,
    picture,
    raster,
    vector,
    whole,
)
from tests.review.reviewing import FIRST, SECOND

#: Labels on bare ground, each far from any house.
GONE = [box(20, y, 28, y + 7) for y in (17, 41, 65)]


def site(name='a.gpkg', shapes=(*GONE, *MAPPED)):
    labels = vector(name, shapes, name=[f'house {n}' for n in range(len(shapes))])
    return {'images': raster('a.tif', picture()), 'labels': labels}


def removals(path=FIRST):
    return geopandas.read_file(path, layer='removals')


def judge(verdicts, path=FIRST):
    rows = removals(path)
    for shape, verdict in zip(frame(GONE).geometry, verdicts, strict=False):
        rows.loc[rows.intersects(shape), 'verdict'] = verdict
    pyogrio.write_dataframe(rows, path, 'removals')


def merged(*options, review=FIRST):
    Path('map.gpkg').unlink(missing_ok=True)
    aio2('merge', review, '--output', 'map.gpkg', *options)
    return geopandas.read_file('map.gpkg')


def test_nodata_and_ground_beyond_the_imagery_are_no_evidence():
    valid = np.ones((96, 96), bool)
    valid[40:45, 15:29] = False
    files = site(shapes=[*GONE[:2], box(90, 17, 110, 24), box(97, 40, 105, 50), *MAPPED])
    export(files | {'images': raster('a.tif', picture(), valid=valid)})
    (row,) = removals().itertuples()
    assert (row.given_id, row.class_name, row.verdict) == (1, 'object', 'pending')
    assert 0.5 < row.score <= 1 and row.geometry.equals(frame(GONE).geometry[0])


@pytest.mark.parametrize('labels', ['vectors', 'masks', 'pixel space'])
def test_only_an_accepted_removal_leaves_the_map_and_the_next_round(labels):
    files, place = site(), {}
    if labels != 'vectors':
        place = {'transform': None} if labels == 'pixel space' else {}
        files['images'] = raster('images/a.tif', picture(), **place)
        files['labels'] = raster('masks/a.tif', burnt([*GONE, *MAPPED]), **place)
    export(files)
    assert len(merged('--min-score', 0).query('origin == "given"')) == 11
    rows = removals().iloc[np.argsort(-removals().bounds['maxy'])]
    pyogrio.write_dataframe(rows.assign(verdict=[' Accept', 'reject', 'unsure']), FIRST, 'removals')
    assert len(merged()) == 10
    expected = burnt([*GONE[1:], *MAPPED])
    np.testing.assert_array_equal(whole(module(**files, reviews=FIRST))['mask'], expected)
    export(files | {'reviews': FIRST})
    assert removals(SECOND)['uid'].tolist() == rows['uid'].tolist()[2:]
    Path(FIRST).unlink()  # The second round remembers its verdicts.
    result = merged(review=SECOND)
    assert len(result) == 10
    if not place:
        np.testing.assert_array_equal(on_grid(result), expected)


def test_an_object_that_has_changed_is_kept_and_counted(capsys):
    export(site('a.shp'))
    judge(['accept'] * 3)
    rows = geopandas.read_file('a.shp')
    rows.loc[0, 'geometry'] = translate(rows.geometry[0], 0.05)
    rows.loc[1, 'name'] = 'rebuilt'
    rows[::-1].to_file('a.shp')  # Every id is another object's now.
    assert set(merged()['name']) == set(rows['name']) - {'house 2'}
    assert '10 given, 1 removed as gone, 2 not removed, as changed' in capsys.readouterr().out
    Path('map.gpkg').rename('first.gpkg')
    assert len(merged('--labels', 'first.gpkg')) == 10


def test_a_later_round_may_keep_what_an_earlier_one_removed():
    files = site()
    for verdicts, path in ((['accept', 'accept'], FIRST), (['reject'], SECOND)):
        export(files)
        judge(verdicts, path)
    assert {'house 0', 'house 1'} & set(merged()['name']) == {'house 0'}
    judge(['remove'], SECOND)
    with pytest.raises(ValueError, match="of `removals` has the verdict 'remove'"):
        merged()
