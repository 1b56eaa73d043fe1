"""A verdict is a fact about an object, whatever the rounds and merges around it."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyproj import Transformer

from tests.making import (
    CRS,
    MAPPED,
    MISSING,
    PLACE,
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
from tests.review.reviewing import DRAWN, FIRST, SECOND, additions, draw, judge, save

LEFT, RIGHT = (MISSING[0] & shapely.box(x, 0, x + 36.2, 96) for x in (0, 36.2))


def read(path):
    reader = geopandas.read_parquet if str(path).endswith('parquet') else geopandas.read_file
    return reader(path).to_crs(CRS)


def merged(review, *options):
    output = Path(mkdtemp(dir='.'), 'map.gpkg')
    aio2('merge', review, '--output', output, *options)
    return read(output)


def assert_holds(rows, shapes):
    """Check that a map has each shape once, and nothing else."""
    np.testing.assert_array_equal(on_grid(rows), burnt(shapes))
    assert len(rows) == len(shapes)


def rewrite(path, verdicts):
    save(path, judge(additions(path), verdicts))


def as_released(path):
    """Take out what version 0.1 did not write."""
    with closing(sqlite3.connect(path)) as database, database:
        inputs = json.loads(database.execute('SELECT inputs FROM run').fetchone()[0])
        kept = {name: inputs[name] for name in ('images', 'vector_labels', 'reviews')}
        database.execute('UPDATE run SET inputs = ?', [json.dumps(kept)])


VERDICTS = st.lists(
    st.sampled_from(['accept', 'reject', 'unsure', 'pending']), min_size=4, max_size=4
)
STEPS = st.one_of(
    st.tuples(st.just('export'), st.permutations(range(3)), st.integers(0, 3)),
    st.tuples(st.just('edit'), st.integers(0, 3), VERDICTS),
    st.tuples(
        st.just('merge'), st.integers(0, 3), st.sampled_from(['gpkg', 'geojson', 'fgb', 'parquet'])
    ),
)


@settings(max_examples=3)
@example(
    first=['accept', 'accept', 'reject', 'pending'],
    steps=[
        ('merge', 0, 'geojson'),
        ('export', [0], 1),
        ('edit', 1, ['pending', 'pending', 'pending', 'accept']),
        ('edit', 0, ['reject', 'accept', 'accept', 'reject']),
    ],
)
@given(first=VERDICTS, steps=st.lists(STEPS, min_size=4, max_size=6))
def test_any_sequence_gives_each_accepted_object_once_and_no_rejected_one(
    monkeypatch, tmp_path, first, steps
):
    monkeypatch.chdir(mkdtemp(dir=tmp_path))
    files = town()
    export(files)
    # For each round: its verdict on each house that it shows. And what merges have added.
    rounds, said, in_map = [FIRST], [dict.fromkeys(range(8), 'pending')], set()
    for number, (step, a, b) in enumerate([('edit', 0, first), *steps, ('merge', 0, 'gpkg')]):
        if step == 'export':
            # A round on a merged map is tied to the others only by `reviews`.
            listed = [
                rounds[n % len(rounds)] for n in a[: max(b, files['labels'] != 'labels.gpkg')]
            ]
            rows = export(files | {'reviews': listed})
            rounds.append(f'review/corrections-{len(rounds) + 1}.gpkg')
            houses = enumerate(frame(MISSING).geometry)
            said.append({n: 'pending' for n, house in houses if rows.intersects(house).any()})
        elif step == 'edit':
            rewrite(rounds[a % len(rounds)], b)
            own = said[a % len(rounds)]
            own |= {n: verdict for n, verdict in enumerate(b) if n in own}
        else:
            facts = {n: v for own in said for n, v in own.items() if v in ('accept', 'reject')}
            in_map = {n for n in in_map | set(facts) if facts.get(n) != 'reject'}
            expected = [*MAPPED, *(MISSING[n] for n in in_map)]
            output = f'{number}.{b}'
            aio2('merge', rounds[a % len(rounds)], '--labels', files['labels'], '--output', output)
            assert_holds(read(output), expected)
            mask = whole(module(**files, reviews=rounds[a % len(rounds)]))['mask']
            np.testing.assert_array_equal(mask, burnt(expected))
            files['labels'] = output


def test_what_the_map_has_gained_is_skipped_and_what_was_rejected_since_is_removed(capsys, caplog):
    files = town()
    save(FIRST, judge(export(files), ['accept', 'accept', 'accept', 'reject']))
    surveyed = shapely.affinity.translate(MISSING[0], 2, 1)
    vector('labels.gpkg', [*MAPPED, surveyed, MISSING[3]])
    aio2('merge', FIRST, '--output', 'a.gpkg')
    assert '10 given, 2 accepted, 1 skipped as already mapped' in capsys.readouterr().out

    export(files | {'labels': 'a.gpkg', 'reviews': FIRST})
    labels = geopandas.read_file(SECOND, layer='labels')
    assert_holds(labels, [*MAPPED, surveyed, *MISSING[1:4]])
    rewrite(FIRST, ['reject', 'reject'])
    aio2('merge', SECOND, '--output', 'b.gpkg')
    assert (
        '1 accepted, 1 skipped as already mapped, 1 removed as rejected' in capsys.readouterr().out
    )
    assert_holds(read('b.gpkg'), [*MAPPED, surveyed, *MISSING[2:4]])
    assert 'No addition is taken' not in caplog.text


def test_an_object_that_was_mapped_under_another_class_is_not_doubled():
    image = picture(bands=2)
    image[0] = 1
    kinds = ['house', *['shed'] * 7]
    files = {'images': raster('a.tif', image), 'labels': vector('a.gpkg', kind=kinds)}
    model = {'task': 'multiclass', 'trigger': 'never'}  # Or calibration may raise the lone house.
    rows = export(files | {'class_field': 'kind'}, model=model)
    # A shed that the reviewer saw within the house's outline is another object.
    inside = MAPPED[0].buffer(-2)
    save(FIRST, draw(judge(rows, ['accept']), inside, class_name='shed'))
    vector('a.gpkg', [*MAPPED, MISSING[0]], kind=[*kinds, 'house'])
    assert_holds(rows := merged(FIRST), [*MAPPED, MISSING[0], inside])
    assert rows['kind'].tolist() == [*kinds, 'house', 'shed']


def test_splits_and_drawn_shapes():
    files = town()
    rows = export(files)
    export(files)
    own = rows.intersects(frame(MISSING).geometry[0])

    def split(*verdicts):
        halves = pd.concat([rows[own]] * 2, ignore_index=True).assign(verdict=verdicts)
        return pd.concat([rows[~own], halves.set_geometry(frame([LEFT, RIGHT]).geometry)])

    save(FIRST, draw(judge(rows, ['accept'])))
    save(SECOND, draw(split('reject', 'pending'), DRAWN.buffer(0.2, join_style='mitre')))
    assert_holds(merged(FIRST), [*MAPPED, RIGHT, DRAWN])
    save(FIRST, draw(split('accept', 'pending')))
    save(SECOND, draw(split('unsure', 'reject'), verdict='reject'))
    assert_holds(merged(SECOND), [*MAPPED, LEFT])
    # Neither a rejected half nor an accepted one comes in again with the pending whole.
    save(SECOND, rows)
    save(FIRST, judge(split('accept', 'reject'), []))
    assert_holds(merged(SECOND, '--min-score', 0), [*MAPPED, LEFT, *MISSING[1:]])


@pytest.mark.parametrize('released', [False, True])
def test_rounds_in_other_folders_count_in_a_copy_and_when_they_are_gone(
    monkeypatch, caplog, released
):
    Path('old').mkdir()
    monkeypatch.chdir('old')
    files = town()
    save(FIRST, judge(export(files), ['accept', 'reject', 'accept']))
    Path('review').rename('earlier')
    earlier = 'earlier/corrections.gpkg'
    export(files | {'reviews': str(Path(earlier).absolute())})
    for path in (earlier, FIRST) if released else ():
        as_released(path)
    monkeypatch.chdir('..')
    shutil.copytree('old', 'copy')
    rewrite(f'copy/{earlier}', ['pending', 'reject', 'accept', 'accept'])
    vector('copy/labels.gpkg', MAPPED[1:])
    assert_holds(merged(f'copy/{FIRST}'), [*MAPPED[1:], *MISSING[2:4]])
    assert 'No addition is taken' not in caplog.text and 'is gone' not in caplog.text

    shutil.rmtree('old')
    Path('copy', earlier).unlink()
    assert_holds(merged(f'copy/{FIRST}'), [*MAPPED[1:], MISSING[0], MISSING[2]])
    assert 'corrections.gpkg is gone' in caplog.text
    monkeypatch.chdir('copy')
    export(town() | {'reviews': FIRST})
    Path(FIRST).unlink()
    sample = whole(module(**files, reviews=SECOND))
    np.testing.assert_array_equal(sample['mask'], burnt([*MAPPED, MISSING[0], MISSING[2]]))
    assert sample['mask_fixed'].sum() == (0 if released else 120)


@pytest.mark.parametrize('kind', ['vectors', 'masks'])
def test_rounds_on_another_map_in_the_same_folder_do_not_count(kind):
    files = town()
    for name, path in (('houses', FIRST), ('pools', SECOND)):
        labels = (
            vector(f'{name}.gpkg') if kind == 'vectors' else raster(f'{name}.tif', burnt(MAPPED))
        )
        save(
            path,
            judge(
                export(files | {'labels': labels}),
                ['accept'] if path == FIRST else ['reject', 'accept'],
            ),
        )
    assert_holds(merged(FIRST), [*MAPPED, MISSING[0]])
    assert_holds(merged(SECOND), [*MAPPED, MISSING[1]])


@pytest.mark.parametrize('kind', ['vectors', 'masks'])
def test_val_labels_are_not_the_map(kind):
    there = PLACE @ Affine.translation(500, 0)
    files = town() | {'val_images': raster('val.tif', picture(), there)}
    files['val_labels'] = vector('val.gpkg', MAPPED, there)
    export(files | ({'labels': raster('mask.tif', burnt(MAPPED))} if kind == 'masks' else {}))
    assert_holds(merged(FIRST), MAPPED)


def test_an_object_across_the_antimeridian():
    x, y = Transformer.from_crs(4326, 32760, always_xy=True).transform(180, -17)
    place = Affine(0.3, 0, x - 36 * 0.3, 0, -0.3, y)
    frame(MAPPED[:1], place, 32760).to_crs(4326).to_file('a.geojson')
    files = {'images': raster('a.tif', picture(), place, 'EPSG:32760'), 'labels': 'a.geojson'}
    rows = export(files)
    np.testing.assert_allclose(rows['area_m2'], 120 * 0.09, rtol=1e-2)
    save(FIRST, rows.assign(verdict='accept'))
    aio2('merge', FIRST, '--output', 'b.geojson')
    aio2('merge', FIRST, '--output', 'c.geojson', '--labels', 'b.geojson')
    parts = geopandas.read_file('c.geojson')
    assert (parts.bounds['maxx'] - parts.bounds['minx']).max() < 1e-3
    np.testing.assert_allclose(parts.to_crs(32760).area.sum(), 16 * 120 * 0.09, rtol=1e-3)
