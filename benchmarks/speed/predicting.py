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
    inputs.write_part(work / 'banepa-corner.tif', mosaic, Box(0, 0, 256, 256))
    complete = PolygonIndex(geopandas.read_file(truth)).rasterize(mosaic, Box(0, 0, SIDE, SIDE)) > 0
    return *repeated(work / 'banepa-repeated', work / 'banepa.tif', half, TIMES), complete


def run(work, case):
    image, labels, complete = prepare(work, case)
    (unet,), (compact,) = (work.glob(f'{n}/*/*/checkpoints/best.ckpt') for n in ('unet', 'compact'))

    def trained(checkpoint):
        return '--config', checkpoint.parents[1] / 'config.yaml', '--ckpt_path', checkpoint

    def loop(image, folder):
        return 'python', '-m', 'benchmarks.speed.plain_loop', unet, image, f'{folder}/a.tif'

    def predict(checkpoint, *options):
        return lambda image, folder: (
            *('torchgeo', 'predict', *trained(checkpoint), *options),
            *(f'--data.predict_images={image}', f'--trainer.default_root_dir={folder}'),
        )

    def export(checkpoint):
        return lambda image, folder: (
            *('torchgeo-aio2', 'export', *trained(checkpoint), '--images', image),
            *('--labels', labels, '--output-dir', folder),
        )

    contenders = {
        'the plain loop, U-Net': loop,
        'predict, U-Net': predict(unet),
        'predict, U-Net, float32': predict(unet, '--trainer.precision=32-true'),
        'predict, compact': predict(compact),
        'export, U-Net': export(unet),
        'export, compact': export(compact),
    }
    plain = None
    for name, arguments in contenders.items():
        with TemporaryDirectory(dir=work) as small, TemporaryDirectory(dir=work) as folder:
            start, _ = command(*arguments(work / 'banepa-corner.tif', small))
            seconds, _ = command(*arguments(image, folder))
            rasters = [path for path in Path(folder).rglob('*.tif') if 'classes' not in path.name]
            plain = plain or (seconds, seconds - start)
            yield (
                f'{name}: {seconds:.1f} s, {plain[0] / seconds:.2f}×; after a start of '
                f'{start:.1f} s, {plain[1] / (seconds - start):.2f}×'
                + ''.join(f'; IoU {_iou(path, complete)}' for path in rasters)
            )


def _iou(path, complete):
    with rasterio.open(path) as file:
        found = (file.read(1) > 0.5).reshape(TIMES, SIDE, TIMES, SIDE)
    truth = complete[None, :, None]
    return f'{100 * (found & truth).sum() / (found | truth).sum():.2f}'
