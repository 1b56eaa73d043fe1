"""Small inputs in users' formats, and ways to run the product on them."""

import os
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely
import torch
import yaml
from affine import Affine
from rasterio import features
from torchgeo.main import main

from torchgeo_aio2 import AIO2Segmentation, SceneDataModule, cli
from torchgeo_aio2.inference.candidates import CandidateExtractor
from torchgeo_aio2.inference.drafting import best_first
from torchgeo_aio2.inference.given import KnownLabels
from torchgeo_aio2.sources.geometry import transformed

ACCELERATOR = os.environ.get('AIO2_ACCELERATOR', 'cpu')
CRS = 'EPSG:32633'
PLACE = Affine(0.3, 0, 500_000.1, 0, -0.3, 5_300_000.7)
SIZE = 96
#: For tests that count pixels or objects, which resampling would change.
EXACT = {'augment': 'flips+turns'}
#: Sixteen houses in pixel coordinates. Every other one is mapped.
HOUSES = [
    shapely.box(x + 0.2, y + 0.2, x + 12.2, y + 10.2)
    for y in range(4, 96, 24)
    for x in range(6, 96, 24)
]
MAPPED = [house for i, house in enumerate(HOUSES) if (i + i // 4) % 2 == 0]
MISSING = [house for house in HOUSES if house not in MAPPED]


def raster(path, array, transform=PLACE, crs=CRS, colormap=None, valid=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    array = array.reshape(-1, *array.shape[-2:])
    count, height, width = array.shape
    options.setdefault('driver', {'.png': 'PNG', '.jpg': 'JPEG'}.get(path.suffix, 'GTiff'))
    with (
        warnings.catch_warnings(action='ignore'),
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN='TRUE'),
        rasterio.open(
            path,
            'w',
            width=width,
            height=height,
            count=count,
            dtype=array.dtype,
            transform=transform,
            crs=crs if transform else None,
            **options,
        ) as file,
    ):
        if colormap:
            file.write_colormap(1, colormap)
        file.write(array)
        if valid is not None:
            file.write_mask(valid)
    return str(path)


def frame(shapes, transform=PLACE, crs=CRS, **fields):
    return geopandas.GeoDataFrame(
        fields, geometry=transformed(np.array(shapes, object), transform), crs=crs
    )


def vector(path, shapes=MAPPED, transform=PLACE, crs=CRS, layer=None, **fields):
    frame(shapes, transform, crs, **fields).to_file(path, layer=layer)
    return str(path)


def burnt(shapes, shape=(SIZE, SIZE)):
    return features.rasterize(shapes, shape, dtype='uint8')


def picture(shapes=HOUSES, shape=(SIZE, SIZE), bands=3):
    """Dark noise, on which the shapes are bright."""
    noise = np.random.default_rng(0).integers(1, 70, (bands, *shape))
    return (noise + 160 * burnt(shapes, shape)).astype(np.uint8)


def town():
    return {'images': raster('image.tif', picture()), 'labels': vector('labels.gpkg')}


def module(**arguments):
    data = SceneDataModule(**{'patch_size': 32, 'batch_size': 4, 'val_fraction': 0} | arguments)
    data.setup('fit')
    return data


def whole(data, mosaic=0):
    """Return a whole grid as one training sample of arrays."""
    sample = data.train_dataset[mosaic, data.training_imagery.mosaics[mosaic].box]
    return {name: value.numpy() for name, value in sample.items()}


class Brightness(torch.nn.Module):
    """Calls a pixel an object if it is bright, so its output depends on that pixel alone."""

    def __init__(self, classes):
        super().__init__()
        self.classes = classes
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        logits = (
            2 * (x[:, :1] - 1)
            if self.classes is None
            else torch.cat([0 * x[:, :1], 2 * (x[:, : self.classes - 1] - 1)], 1)
        )
        return logits + 0 * self.unused


class Perfect(AIO2Segmentation):
    """A task that is right about :func:`picture` from the start."""

    def build_network(self):
        return Brightness(self.hparams['num_classes'])


def config(
    data=None,
    model=None,
    trainer=None,
    export=None,
    task='torchgeo_aio2.AIO2Segmentation',
    source='torchgeo_aio2.SceneDataModule',
    **top,
):
    """Write a small configuration, and return its arguments for a command."""
    trainer = {
        'max_epochs': 2,
        'default_root_dir': 'run',
        'enable_progress_bar': False,
        'enable_model_summary': False,
        'log_every_n_steps': 1,
        'accelerator': ACCELERATOR,
        'devices': 1,
        'logger': {'class_path': 'CSVLogger', 'init_args': {'save_dir': 'run', 'name': ''}},
    } | (trainer or {})
    if export is not None:
        exporter = {
            'class_path': 'torchgeo_aio2.ExportCorrections',
            'init_args': {'output_dir': 'review'} | export,
        }
        trainer['callbacks'] = [*trainer.get('callbacks', []), exporter]
    data = town() if data is None else data
    ours = source.startswith('torchgeo_aio2')
    text = {
        'trainer': trainer,
        'model': {
            'class_path': task,
            'init_args': {'model': 'fcn', 'num_filters': 4, 'task': 'binary'} | (model or {}),
        },
        'data': {
            'class_path': source,
            'init_args': {'patch_size': 32, 'batch_size': 4, 'length': 8} | data,
        }
        if ours
        else {'class_path': source, **data},
    }
    Path('config.yaml').write_text(
        yaml.safe_dump(text | top, allow_unicode=True, sort_keys=False), 'utf-8'
    )
    return ['--config', 'config.yaml']


def torchgeo(*arguments):
    """Run the stock command in this process."""
    with patch.object(sys, 'argv', ['torchgeo', *map(str, arguments)]):
        main()


def aio2(*arguments):
    cli.main([str(argument) for argument in arguments])


def export(data=None, options=None, model=None):
    """Fit the perfect task for a moment, and return the additions of the round that it writes."""
    trainer = {'max_epochs': 1, 'limit_val_batches': 0}
    torchgeo('fit', *config(data, model, trainer, options or {}, task='tests.making.Perfect'))
    latest = max(Path('review').glob('*.gpkg'), key=lambda path: (len(path.name), path.name))
    return geopandas.read_file(latest, layer='additions')


def searched(window, rule, options, inputs):
    """Return the additions of a search, best first."""
    first, known = inputs.mosaics[0], KnownLabels(inputs, rule.background_class)
    rows = pd.concat(
        CandidateExtractor(window, rule, options, first, known.index).search(inputs.imagery_sets)
    )
    return best_first(rows, first.pixel_size)


def last_checkpoint():
    return max(
        Path('run').glob('**/checkpoints/[!b]*.ckpt'), key=lambda path: path.stat().st_mtime_ns
    )


def saved(path=None):
    return torch.load(path or last_checkpoint(), weights_only=True)


def on_grid(polygons, transform=PLACE, shape=(SIZE, SIZE)):
    return features.rasterize(list(polygons.geometry), shape, transform=transform, dtype='uint8')
