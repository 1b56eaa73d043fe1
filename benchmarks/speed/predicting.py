"""``predict`` and ``export`` beside a plain loop, on Banepa laid out 4 by 4. It needs AIO2_DATA."""

from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import rasterio

from benchmarks.accuracy import inputs
from benchmarks.speed.scenes import repeated
from benchmarks.speed.timing import command
from torchgeo_aio2.sources import Box, PolygonIndex, find_scenes, make_mosaics
from torchgeo_aio2.sources.resampling import at_resolution

SIDE, TIMES, RESOLUTION = 1536, 4, 0.264
UNET = ('--model.model=unet', '--model.backbone=tu-resnet18', '--model.weights=true')
UNET += ('--data.patch_size=256', '--data.batch_size=2', '--data.length=50')
UNET += ('--trainer.max_epochs=6', '--model.trigger=never')


def prepare(work, case):
    (images, truth), (_, half) = inputs.site(case), inputs.halved(case, 0, work)
    for name, options in (('unet', (truth, *UNET)), ('compact', (half,))):
        if not (work / f'{name}/review').exists():
            command('torchgeo-aio2', 'repair', images, *options, '--output-dir', work / name)
    mosaics = at_resolution(make_mosaics(find_scenes(images, 'images')), RESOLUTION)
    mosaic = max(mosaics, key=lambda own: own.box.area)
    inputs.write_part(work / 'banepa.tif', mosaic, Box(0, 0, SIDE, SIDE))
    complete = PolygonIndex(geopandas.read_file(truth)).rasterize(mosaic, Box(0, 0, SIDE, SIDE)) > 0
    return *repeated(work / 'banepa-repeated', work / 'banepa.tif', half, TIMES), complete


def run(work, case):
    image, labels, complete = prepare(work, case)
    loop = None
    for name in ('unet', 'compact'):
        (checkpoint,) = work.glob(f'{name}/*/version_0/checkpoints/best.ckpt')
        trained = '--config', checkpoint.parents[1] / 'config.yaml', '--ckpt_path', checkpoint
        with TemporaryDirectory(dir=work) as folder:
            if loop is None:
                plain = 'python', '-m', 'benchmarks.speed.plain_loop', checkpoint, image
                loop, _ = command(*plain, f'{folder}/plain.tif')
                iou = _iou(f'{folder}/plain.tif', complete)
                yield f'The plain loop, U-Net: {loop:.0f} s; IoU {iou}'
            place = f'--data.predict_images={image}', f'--trainer.default_root_dir={folder}'
            seconds, _ = command('torchgeo', 'predict', *trained, *place)
            iou = _iou(next(Path(folder).rglob('*_probabilities.tif')), complete)
            yield f'predict, {name}: {seconds:.0f} s, {loop / seconds:.2f}×; IoU {iou}'
            area = '--images', image, '--labels', labels, '--output-dir', folder
            seconds, _ = command('torchgeo-aio2', 'export', *trained, *area, '--model.align=auto')
            yield f'export, {name}: {seconds:.0f} s, {loop / seconds:.2f}×'


def _iou(path, complete):
    with rasterio.open(path) as file:
        found = (file.read(1) > 0.5).reshape(TIMES, SIDE, TIMES, SIDE)
    truth = complete[None, :, None]
    return f'{100 * (found & truth).sum() / (found | truth).sum():.2f}'
