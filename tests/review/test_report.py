import os
import re
import shutil
import subprocess
from pathlib import Path

import pyogrio
import pytest

from tests.making import aio2, export, town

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
    assert re.findall(r'<td>(.*?)</td>', text)[1:] == ['8', '86', '5', '3', '0', '0', '50%']
    assert [source[:5] for source in re.findall(r'(?:src|href)="(.*?)"', text)] == ['data:'] * 9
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
    assert '[9 shown]' in shown
    assert '<title>corrections.gpkg: what the map lacks</title>' in shown
    assert '&lt;script&gt;document.title' in shown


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
