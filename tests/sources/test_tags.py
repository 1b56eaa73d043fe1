from pathlib import Path

import pytest

from torchgeo_aio2.sources.legend import Legend
from torchgeo_aio2.sources.tags import read_tags

IMAGES = [Path('/x/a.tif'), Path('/x/Été 1.tif'), Path('/x/007.tif'), Path('/x/7.tif')]
LEGEND = Legend.of({'water': 1, 'built up': 2})


def tags(text, encoding='utf-8'):
    Path('tags.csv').write_bytes(text.encode(encoding))
    return {path.stem: row.tolist() for path, row in read_tags('tags.csv', IMAGES, LEGEND).items()}


@pytest.mark.parametrize(
    'text',
    [
        'image,tags\na.tif,"water,built up"\nÉté 1.tif,water\n007.tif,\n',
        '\ufeffImage;Tags\r\n\r\nA.TIF; Water, Built  Up\r\n;\r\nété 1;WATER\r\n007;background\r\n',
        'My tags\n\nimage\ttag\nx\\a.tif\twater\nx/a.tif\tbuilt up\nÉté 1\t1\n007\n',
        'image,Tag 1,Tag 2,note\na,water,built up,checked\nÉté 1,water,,\n007,,,cloudy',
        'note,image,tags\nwater is muddy,a,"water,built up"\n007,Été 1,water\n,007,',
        'water;built up,a\nwater,Été 1\n,007',
        'a,water,built up\nÉté 1,water,\n007,,',
    ],
)
def test_as_people_save_it(text):
    assert tags(text) == {
        'a': [0, 1, 1],
        'Été 1': [0, 1, 0],
        '007': [text.count('background'), 0, 0],
    }


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('a,forest', "line 1 .*'forest'"),
        ('b,water\na,water', 'line 1 .*names none'),
        ('image,water,built up\na,0,1', 'line 1 .*names none'),
        ('image,tags\n', 'names none'),
        ('image\na\n', 'no tag in any row'),
        ('Été 1,water', 'not UTF-8'),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        tags(text, 'cp1252')
