import os
import re
import shutil
import subprocess
from pathlib import Path

import pyogrio
import pytest
import shapely

from tests.making import aio2, config, export, picture, raster, torchgeo, town, vector
from tests.review.reviewing import FIRST, additions, save
from torchgeo_aio2.review.geopackage import read_run

NAME = '<script>document.title="broken"</script> & é'
CHROMIUM = shutil.which('chromium')


@pytest.fixture
def page():
    rows = export(town() | {'classes': [NAME]})
    pyogrio.write_dataframe(
        rows.assign(verdict=['accept'] * 3 + ['pending'] * 5),
        'review/corrections.gpkg',
        'additions',
    )
    aio2('report', '.')
    return Path('review/corrections.html').absolute()


def test_content(page):
    text = page.read_text('utf-8')
    assert re.findall(r'<td>(.*?)</td>', text)[1:] == ['8', '86', '5', '3', '0', '0']
    assert [source[:5] for source in re.findall(r'(?:src|href)="(.*?)"', text)] == ['data:'] * 10
    assert '<script' not in text


@pytest.mark.skipif(not CHROMIUM, reason='Needs chromium.')
def test_in_a_browser(page):
    loaded = '[...document.images].filter(image => image.naturalWidth).length'
    probe = '<script>onload = () => document.body.append(`[${' + loaded + '} shown]`)</script>'
    Path('probed.html').write_text(page.read_text('utf-8') + probe, 'utf-8')
    flags = (
        '--headless --disable-gpu --disable-quic --no-first-run --disable-sync '
        '--disable-background-networking --disable-component-update'
    )
    root = ['--no-sandbox'] if hasattr(os, 'geteuid') and os.geteuid() == 0 else []
    command = [
        CHROMIUM,
        *flags.split(),
        *root,
        '--user-data-dir=profile',
        '--dump-dom',
        Path('probed.html').absolute().as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert '[10 shown]' in shown
    assert '<title>corrections.gpkg: what the map lacks</title>' in shown
    assert '&lt;script&gt;document.title' in shown


def test_it_leads_with_the_count_and_has_every_warning_and_epoch(caplog):
    files = town() | {'labels': vector('a.gpkg'), 'labels_crs': 'EPSG:4326', 'val_fraction': 0.4}
    torchgeo('fit', *config(files, {}, {'max_epochs': 4}, {}, 'tests.making.Perfect'))
    rows = additions(FIRST)
    save(FIRST, rows.assign(verdict='accept'))
    aio2('report', '.')
    lead = Path('review/corrections.html').read_text('utf-8').partition('<table>')[0]
    assert '8 are right.' in lead and re.search(r'The map lacks about (8|9) objects', caplog.text)
    assert 'so labels_crs is not used' in lead and 'class="failure"' not in lead
    assert len(read_run(FIRST)['training']['curve']) == 4


def test_the_curve_goes_on_after_the_checkpoint_that_searched():
    saver = {'class_path': 'ModelCheckpoint', 'init_args': {'save_top_k': -1}}
    arguments = config(trainer={'max_epochs': 3, 'callbacks': [saver]})
    torchgeo('fit', *arguments)
    aio2('export', *arguments, '--ckpt-path', *Path().rglob('epoch=0*'), '--output-dir=review')
    run = read_run(FIRST)
    assert (run['epoch'], len(run['training']['curve'])) == (1, 3)


def test_a_run_that_has_learnt_nothing_says_so_first(caplog):
    export(town() | {'images': raster('a.tif', picture([shapely.box(0, 0, 96, 3)]))})
    text = Path('review/corrections.html').read_text('utf-8')
    assert re.search(r'</h1>\s*<p class="failure" role="alert">The model has learnt little', text)
    assert any(r.levelname == 'WARNING' and 'learnt little' in r.message for r in caplog.records)


def test_no_review_file():
    with pytest.raises(ValueError, match='torchgeo-aio2 export'):
        aio2('report', '.')


def test_a_page_of_the_users_own_is_not_replaced(page):
    page.write_text('<title>My notes</title>')
    with pytest.raises(ValueError, match='never replaced'):
        aio2('report', '.')
    assert page.read_text() == '<title>My notes</title>'


def test_a_spare_copy_is_no_round(page):
    shutil.copy('review/corrections.gpkg', 'review/corrections.old.gpkg')
    aio2('report', '.')
    assert [path.name for path in Path('review').glob('*.html')] == [page.name]
