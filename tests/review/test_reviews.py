import datetime
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely

from tests.making import (
    CRS,
    HOUSES,
    MAPPED,
    MISSING,
    aio2,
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
from tests.review.reviewing import DRAWN, FIRST, SECOND, draw, judge, save


def test_verdicts_reach_the_next_round(caplog):
    files = town()
    first = export(files)
    save(FIRST, draw(judge(first, [' Accept', 'reject', 'unsure', None])))
    files['reviews'] = [FIRST]
    sample = whole(module(**files))
    np.testing.assert_array_equal(sample['mask'], burnt([*MAPPED, MISSING[0], DRAWN]))
    np.testing.assert_array_equal(sample['mask_fixed'], burnt([MISSING[1]]))
    assert '5 pending, 2 accept, 1 reject, 1 unsure (1 drawn)' in caplog.text

    raster('image.tif', picture([*HOUSES, MISSING[1].buffer(3, join_style='mitre')]))
    second = export(files)
    np.testing.assert_array_equal(on_grid(second), burnt(MISSING[2:]))
    assert set(second['uid']) < set(first['uid'])
    save(SECOND, judge(second, [None, None, 'accept']))
    aio2('merge', SECOND, '--output', 'map.gpkg')
    merged = geopandas.read_file('map.gpkg')
    assert merged['origin'].value_counts().to_dict() == {'given': 8, 'accepted': 3}
    np.testing.assert_array_equal(on_grid(merged), burnt([*MAPPED, MISSING[0], MISSING[2], DRAWN]))


@pytest.mark.parametrize('labels', ['complete', 'half', 'mask'])
def test_a_round_with_no_verdicts_changes_nothing(labels):
    shapes = HOUSES if labels == 'complete' else MAPPED
    files = town() | {
        'labels': raster('a.tif', burnt(shapes)) if labels == 'mask' else vector('a.gpkg', shapes)
    }
    first = export(files)
    assert export(files | {'reviews': FIRST})['uid'].tolist() == first['uid'].tolist()
    aio2('merge', SECOND, '--output', 'map.geojson')
    aio2('report', 'review')
    merged = geopandas.read_file('map.geojson')
    assert merged.crs == 4326 and '"crs"' not in Path('map.geojson').read_text()
    np.testing.assert_array_equal(on_grid(merged.to_crs(CRS)), burnt(shapes))


def test_classes_keep_their_meaning_from_round_to_round_and_in_the_merged_map():
    image = picture(bands=2)
    image[0] = 1  # Only the second band, which the perfect task takes for class 2.
    rows = frame(MAPPED, kind=[10] + [20] * 7, parcel=range(100, 116, 2))
    rows.to_file('a.gpkg', layer_options={'FID': 'parcel'})
    files = {'images': raster('a.tif', image), 'labels': 'a.gpkg', 'class_field': 'kind'}
    found = export(
        files,
        model={'task': 'multiclass', 'classes_to_correct': [2], 'labels': ['-', 'shed', 'house']},
    )
    assert set(zip(found['class_id'], found['class_name'], strict=True)) == {(20, 'house')}
    save(FIRST, judge(found, ['accept']))
    mask = whole(module(**files, classes={20: 1, 10: 2}, reviews=FIRST))['mask']
    assert set(mask[burnt(MISSING[:1]) > 0]) == {1}
    aio2('merge', FIRST, '--output', 'map.gpkg')
    merged = geopandas.read_file('map.gpkg', fid_as_index=True)
    assert merged['kind'].tolist() == [10] + [20] * 8
    assert pyogrio.read_info('map.gpkg')['fid_column'] == 'parcel'
    assert merged.index.tolist() == [*range(100, 116, 2), 115]


def test_later_rounds_override_earlier_ones():
    files = town()
    first = export(files)
    export(files)
    save(FIRST, judge(first, ['accept', 'reject', 'accept', 'accept']))
    save(SECOND, judge(first, ['reject', 'accept', 'pending', 'unsure']))
    save(FIRST, geopandas.read_file(FIRST, layer='additions'))  # The last edit is not what counts.
    for reviews in ([FIRST, SECOND], [SECOND, FIRST], [FIRST], [SECOND]):
        sample = whole(module(**files, reviews=reviews))
        np.testing.assert_array_equal(sample['mask'], burnt([*MAPPED, *MISSING[1:4]]))
        np.testing.assert_array_equal(sample['mask_fixed'], burnt(MISSING[:1]))


@pytest.mark.parametrize('move', [shutil.move, shutil.copytree])
def test_verdicts_in_pixel_space_stay_with_their_image_when_it_moves(move):
    for name in 'ab':
        raster(f'old/images/{name}.png', picture(), None)
        raster(f'old/masks/{name}.png', burnt(MAPPED), None)
    rows = export({'images': 'old/images', 'labels': 'old/masks'})
    save(
        FIRST,
        rows.assign(verdict=np.where(rows['source'].str.endswith('b.png'), 'accept', 'pending')),
    )
    move('old', 'new')
    data = module(images='new/images', labels='new/masks', reviews=FIRST)
    np.testing.assert_array_equal(
        [whole(data, n)['mask'] for n in (0, 1)], [burnt(MAPPED), burnt(HOUSES)]
    )
    aio2('merge', FIRST, '--output', 'map.gpkg')
    assert geopandas.read_file('map.gpkg')['source'].value_counts().tolist() == [16, 8]


@pytest.mark.parametrize(
    ('edit', 'message'),
    [
        ({'verdict': 'maybe'}, "row 9 .* verdict 'maybe'"),
        ({'class_name': 'barn'}, "row 9 .*'barn'"),
    ],
)
def test_unclear_rows_are_refused(edit, message):
    files = town()
    save(FIRST, draw(export(files), **edit))
    with pytest.raises(ValueError, match=message):
        module(**files, reviews=FIRST)
    with pytest.raises(ValueError, match=message):
        aio2('merge', FIRST, '--output', 'map.gpkg')
    with pytest.raises(ValueError, match='not a review file'):
        module(**files, reviews=files['labels'])


@pytest.mark.parametrize('suffix', ['gpkg', 'geojson', 'parquet'])
def test_merge_keeps_the_whole_map_as_it_was(suffix):
    given = frame(
        [*MAPPED, shapely.box(5000, 0, 5010, 10)],
        kind=['House'] * 9,
        floors=pd.array([None, *range(8)], 'Int64'),
        built=[datetime.date(2001, 2, 3)] * 9,
        origin='survey',
    ).to_crs(4326)
    pyogrio.write_dataframe(given, 'given.gpkg', use_arrow=True)
    rows = export(town() | {'labels': 'given.gpkg', 'class_field': 'kind', 'classes': ['house']})
    save(FIRST, judge(rows, ['accept', 'reject', 'unsure']))
    aio2('merge', FIRST, '--output', f'map.{suffix}')
    merged = (
        geopandas.read_parquet('map.parquet')
        if suffix == 'parquet'
        else geopandas.read_file(f'map.{suffix}', use_arrow=True)
    )
    assert merged.crs == given.crs
    assert merged.geometry[:9].geom_equals_exact(given.geometry, 1e-13).all()
    assert merged['aio2_origin'].tolist() == ['given'] * 9 + ['accepted']
    assert (set(merged['kind']), merged['origin'][0], merged['built'][0]) == (
        {'House'},
        'survey',
        given['built'][0],
    )
    if suffix != 'parquet':
        info = pyogrio.read_info(f'map.{suffix}')
        assert dict(zip(info['fields'], info['dtypes'], strict=True))['floors'].startswith('int')
    with pytest.raises(ValueError, match='never replaced'):
        aio2('merge', FIRST, '--output', f'map.{suffix}')


def test_a_merge_that_adds_nothing_says_so(caplog):
    export()
    aio2('merge', FIRST, '--output', 'all.gpkg', '--min-score', 0)
    assert 'No addition is taken' not in caplog.text
    aio2('merge', FIRST, '--output', 'map.gpkg')
    assert 'No addition is taken' in caplog.text


def test_min_score_takes_pending_additions_only():
    rows = judge(export(), ['reject', 'unsure'])
    save(FIRST, rows.assign(score=np.where(rows.intersects(frame(MISSING).geometry[2]), 0.3, 0.8)))
    Path('labels.gpkg').rename('elsewhere.gpkg')
    with pytest.raises(ValueError, match=r'labels\.gpkg.* is gone.*--labels'):
        aio2('merge', FIRST, '--output', 'map.gpkg', '--min-score', 0.8)
    aio2('merge', FIRST, '--output', 'map.gpkg', '--min-score', 0.8, '--labels', 'elsewhere.gpkg')
    np.testing.assert_array_equal(
        on_grid(geopandas.read_file('map.gpkg')), burnt(MAPPED + MISSING[3:])
    )
