import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from PIL import Image
from shapely import box
from shapely.affinity import rotate, translate

from tests.making import (
    CRS,
    HOUSES,
    MAPPED,
    PLACE,
    aio2,
    burnt,
    export,
    module,
    on_grid,
    picture,
    raster,
    vector,
    whole,
)
from tests.sources.test_remote import cog, tiles
from torchgeo_aio2.sources.geometry import transformed

PYTHON = os.environ.get('QGIS_PYTHON')
pytestmark = pytest.mark.skipif(not PYTHON, reason='Set QGIS_PYTHON to a Python that has PyQGIS.')
NAME = 'l\'été <b> & "co" \\ [% 1 %]'
FOLDER = 'd\'été <&> "x"'
DRAWN = shapely.box(0.2, 16.2, 9.2, 22.2)


@contextmanager
def qgis(project, transform=PLACE, layer='additions'):
    drawing = shapely.MultiPolygon([transformed(DRAWN, transform)]).wkt
    command = [
        PYTHON,
        Path(__file__).with_name('qgis_reviewer.py'),
        Path(project).absolute(),
        drawing,
        layer,
    ]
    environment = os.environ | {'QT_QPA_PLATFORM': 'offscreen', 'HOME': os.getcwd()}
    del environment['GDAL_DISABLE_READDIR_ON_OPEN']
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as process:
        yield json.loads(process.stdout.readline())


def pixels(path, colour):
    return (np.abs(np.asarray(Image.open(path).convert('RGB'), int) - colour).max(-1) < 12).sum()


@pytest.mark.parametrize('bands', ['8-bit colour', '16-bit grey'])
def test_the_review_loop(bands, monkeypatch):
    image = picture() if bands == '8-bit colour' else picture(bands=1).astype('u2') * 40 + 9000
    for x in (0, 48):
        raster(f'home/{FOLDER}/{x}.tif', image[..., x : x + 48], PLACE @ Affine.translation(x, 0))
    with monkeypatch.context() as patch:
        patch.chdir('home')
        files = {
            'images': FOLDER,
            'labels': vector('a.gpkg', kind=[NAME] * 8),
            'class_field': 'kind',
        }
        ranked = export(files)
    Path('home').rename('moved')
    monkeypatch.chdir('moved')

    with qgis('review/corrections.qgs') as seen:
        assert seen == {
            'layers': [
                ['additions', True],
                ['imagery', True],
                ['labels', True],
                ['removals', True],
            ],
            'crs': CRS,
            'count': 8,
            'styles': [['categorizedSymbol', '"score"', 3]] * 2,
            'classes': [NAME],
            'order': ranked['uid'][:4].tolist(),
            'saved': True,
        }
        during = geopandas.read_file('review/corrections.gpkg', layer='additions')
        assert len(export(files | {'reviews': 'review/corrections.gpkg'})) == 6
    after = geopandas.read_file('review/corrections.gpkg', layer='additions')
    assert after.equals(during)
    assert after['verdict'].value_counts().to_dict() == {
        'pending': 5,
        'accept': 2,
        'reject': 1,
        'unsure': 1,
    }
    assert (after['uid'] == ranked['uid'][3]).sum() == 2

    rendering = np.asarray(Image.open('before.png').convert('L'))[4::8, 4::8]
    assert ((rendering > 110) == burnt(HOUSES)).mean() > 0.97
    assert pixels('before.png', (255, 200, 0)) > 2000 > 100 > pixels('before.png', (0, 200, 80))
    assert all(
        pixels('after.png', rgb) > 300 for rgb in [(0, 200, 80), (230, 30, 30), (200, 90, 255)]
    )

    expected = burnt([*MAPPED, DRAWN]) | on_grid(ranked[:1])
    sample = whole(module(**files, reviews='review/corrections.gpkg'))
    np.testing.assert_array_equal(sample['mask'], expected)
    np.testing.assert_array_equal(sample['mask_fixed'], on_grid(ranked[1:2]))
    aio2('merge', 'review/corrections.gpkg', '--output', 'map.gpkg')
    merged = geopandas.read_file('map.gpkg')
    np.testing.assert_array_equal(on_grid(merged), expected)
    assert set(merged['kind']) == {NAME}


def test_moved_labels_removals_and_the_sample():
    houses = [
        box(x, y, x + 9, y + 7 + (x + y) % 3) for x in range(8, 190, 17) for y in range(8, 190, 17)
    ]
    houses = [rotate(house, 37 * n) for n, house in enumerate(houses)]
    gone, mapped = houses[:12:2], houses[12::2]
    labels = vector('a.gpkg', [translate(house, 4, 2) for house in gone + mapped])
    image = raster('a.tif', picture([h for h in houses if h not in gone], (192, 192)))
    ranked = export({'images': image, 'labels': labels})
    with qgis('review/corrections.qgs', layer='sample') as seen:
        assert (
            seen['count'] == 20 and seen['order'] == ranked.query('sample == 1')['uid'][:4].tolist()
        )
    red, _, blue = np.asarray(Image.open('before.png').convert('RGB'), int)[2::4, 2::4].transpose(
        2, 0, 1
    )
    inside = burnt([house.buffer(-1) for house in mapped], (192, 192)) == 1
    assert (blue - red > 25)[inside].mean() > 0.8  # They are drawn on the roofs.
    assert pixels('before.png', (0, 255, 255)) > 200  # A line shows each move.
    with qgis('review/corrections.qgs', layer='removals') as seen:
        assert seen['count'] == 6 and seen['saved']
    aio2('merge', 'review/corrections.gpkg', '--output', 'map.gpkg')
    assert (geopandas.read_file('map.gpkg')['origin'] == 'given').sum() == len(mapped) + 5


def test_pixel_space_has_layers_for_each_image():
    for name in 'ab':
        raster(f'{FOLDER}/{name}.png', picture(), None)
        raster(f'masks/{name}.png', burnt(MAPPED), None)
    files = {'images': FOLDER, 'labels': 'masks'}
    export(files)
    with qgis('review/corrections.qgs', Affine.scale(1, -1)) as seen:
        assert (len(seen['layers']), seen['count'], seen['saved']) == (8, 8, True)
    rendering = np.asarray(Image.open('before.png').convert('L'))[4::8, 4::8]
    assert ((rendering > 110) == burnt(HOUSES)).mean() > 0.97
    data = module(**files, reviews='review/corrections.gpkg')
    assert sorted(whole(data, n)['mask'][18, 4] for n in (0, 1)) == [0, 1]


@pytest.mark.parametrize('kind', ['cog', 'xyz'])
def test_imagery_on_a_server_is_drawn(server, kind):
    if kind == 'cog':
        url, labels = cog(server, picture()), vector('labels.gpkg')
    else:
        url, labels = tiles(server, picture([translate(s, 24, 24) for s in HOUSES], (512, 512)))
    export({'images': url, 'labels': labels}, model={'align': False})
    with qgis('review/corrections.qgs') as seen:
        assert all(is_valid for _, is_valid in seen['layers'])
    assert pixels('before.png', (35, 35, 35)) > 10_000
