"""Outputs go where they were meant to, and replace nothing that is another input's."""

import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
from affine import Affine
from lightning.pytorch.callbacks import BasePredictionWriter
from pyproj import CRS

from tests.making import (
    HOUSES,
    MAPPED,
    PLACE,
    aio2,
    burnt,
    config,
    export,
    last_checkpoint,
    module,
    picture,
    raster,
    torchgeo,
    town,
    vector,
)

PERFECT = 'tests.making.Perfect'
INTO_OUT = [
    '--trainer.callbacks+=torchgeo_aio2.WritePredictions',
    '--trainer.callbacks.output_dir=out',
]


def pixels(path):
    with rasterio.open(path) as file:
        return file.read(1)


@pytest.mark.parametrize('name', ['image.tif', 'photo.png', 'labels.gpkg', 'config.yaml'])
def test_check_replaces_no_other_file(name):
    arguments = config()
    raster('photo.png', picture(), None)
    before = Path(name).read_bytes()
    with pytest.raises(ValueError, match='never replaced'):
        aio2('check', *arguments, '--output', name)
    assert Path(name).read_bytes() == before


def test_check_replaces_only_its_picture_of_the_same_configuration():
    arguments = config()
    Path('other.yaml').write_text(Path('config.yaml').read_text())
    for given in (arguments, arguments, ['--config', 'other.yaml']):
        aio2('check', *given)
    assert sorted(path.name for path in Path('run').iterdir()) == ['check.png', 'check_2.png']
    with pytest.raises(ValueError, match=r'must end in \.png'):
        aio2('check', *arguments, '--output', 'new.tif')


def test_predictions_for_namesakes_are_both_kept():
    torchgeo('fit', *config(task=PERFECT))
    own = Path(raster('out/mine_classes.tif', burnt(MAPPED))).read_bytes()
    images = {'a/ortho.tif': HOUSES, 'b/ortho.tif': MAPPED, 'mine.tif': HOUSES}
    for name, shapes in images.items():
        raster(name, picture(shapes))
    for name in [*images, 'a/ortho.tif']:
        arguments = config({'predict_images': name}, task=PERFECT)
        torchgeo('predict', *arguments, *INTO_OUT, '--ckpt_path', last_checkpoint())
    assert len(list(Path('out').iterdir())) == 7
    for name, shapes in (('ortho', HOUSES), ('ortho_2', MAPPED), ('mine_2', HOUSES)):
        np.testing.assert_array_equal(pixels(f'out/{name}_classes.tif'), burnt(shapes))
    assert Path('out/mine_classes.tif').read_bytes() == own


def test_a_crs_that_needs_a_sidecar_reaches_the_predictions():
    crs = CRS.from_user_input('+proj=eqearth +lon_0=12 +datum=WGS84')
    torchgeo('fit', *config(task=PERFECT))
    arguments = config({'predict_images': raster('a.tif', picture(), crs=crs)}, task=PERFECT)
    assert Path('a.tif.aux.xml').exists()
    torchgeo('predict', *arguments, *INTO_OUT, '--ckpt_path', last_checkpoint())
    for kind in ('classes', 'probabilities'):
        with (
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN='NO'),
            rasterio.open(f'out/a_{kind}.tif') as file,
        ):
            assert crs.equals(file.crs.to_wkt())


def test_a_linked_output_folder_finds_its_imagery():
    Path('disk/far/away').mkdir(parents=True)
    Path('review').symlink_to('disk/far/away')
    export()
    for folder in ('review', 'disk/far/away'):
        shown = pixels(Path(folder, 'corrections.imagery.vrt').absolute())
        np.testing.assert_array_equal(shown, picture()[0])


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv('HOME', str(tmp_path / 'home'))
    arguments = config(task=PERFECT)
    torchgeo('fit', *arguments)
    aio2('export', *arguments, '--ckpt-path', last_checkpoint(), '--output-dir=~/review')
    aio2('merge', '~/review/corrections.gpkg', '--output=~/map.gpkg')
    aio2('drop', 'labels.gpkg', '--output=~/half.gpkg')
    aio2('check', *arguments, '--output=~/check.png')
    aio2('init', '--output=~/new.yaml')
    names = ['check.png', 'half.gpkg', 'map.gpkg', 'new.yaml', 'review']
    assert sorted(path.name for path in Path('home').iterdir()) == names
    assert not Path('~').exists()


@pytest.mark.parametrize('command', ['fit', 'check'])
def test_a_remote_folder_is_refused_before_training(command):
    trainer = {'default_root_dir': 'memory://run', 'logger': False}
    with pytest.raises(ValueError, match='default_root_dir: memory://run is not on a local disk'):
        (torchgeo if command == 'fit' else aio2)(command, *config(trainer=trainer, export={}))
    with pytest.raises(ValueError, match='not on a local disk'):
        aio2('init', '--output', 'memory://new.yaml')
    assert not list(Path().glob('memory*'))


def test_each_scene_is_searched_once():
    places = {name: PLACE @ Affine.translation(500 * n, 0) for n, name in enumerate('abc')}
    a, b, c = (raster(f'{name}.tif', picture(), place) for name, place in places.items())
    files = {'images': [a, b], 'val_images': b, 'predict_images': c, 'labels': vector('a.gpkg')}
    additions = export(files | {'val_labels': vector('b.gpkg', MAPPED[:3], places['b'])})
    counts = additions['source'].map(lambda source: Path(source).stem).value_counts()
    assert counts.to_dict() == {'a': 8, 'b': 13, 'c': 16}
    assert len(geopandas.read_file('review/corrections.gpkg', layer='labels')) == 11


def test_slips_get_a_message():
    with pytest.raises(ValueError, match='indexed in pixels'):
        module(**town()).train_dataset[0:10, 0:10]
    with pytest.raises(ValueError, match=r'patch_size=100000.*over the limit'):
        module(**town(), patch_size=100_000)


@pytest.mark.parametrize('setup', ['', 'logging.basicConfig()'])
def test_a_log_line_is_printed_once(setup):
    code = (
        f'import logging, torchgeo_aio2\n{setup}\nlogging.getLogger("torchgeo_aio2.a").info("hi")'
    )
    assert (
        subprocess.run([sys.executable, '-c', code], capture_output=True).stderr.count(b'hi') == 1
    )


def test_check_exports_nothing_from_a_finished_checkpoint():
    torchgeo('fit', *config())
    aio2('check', *config(export={}), '--ckpt_path', last_checkpoint())
    assert not Path('review').exists()


def test_every_mosaic_gets_a_corrected_mask_of_its_own():
    for n, name in enumerate(['x/a', 'y/a', 'y/a_1']):
        place = PLACE @ Affine.translation(500 * n, 0)
        raster(f'images/{name}.tif', picture(HOUSES[n:]), place)
    export({'images': 'images', 'labels': vector('a.gpkg')}, {'corrected_mask': True})
    masks = [pixels(path) == 1 for path in Path('review/corrections.masks').iterdir()]
    assert sorted(mask.sum() for mask in masks) == [120 * n for n in (14, 15, 16)]


class Writer(BasePredictionWriter):
    def __init__(self):
        super().__init__()

    def write_on_batch_end(self, trainer, task, prediction, *_):
        with Path('windows.txt').open('a') as file:
            file.writelines(f'{window}\n' for window in prediction['window'].tolist())


def test_a_prediction_writer_of_the_users_own_gets_every_patch():
    torchgeo('fit', *config(task=PERFECT))
    writer = f'--trainer.callbacks+={__name__}.Writer'
    torchgeo('predict', *config(task=PERFECT), writer, '--ckpt_path', last_checkpoint())
    assert len(set(Path('windows.txt').read_text().splitlines())) == 9
