"""The time and memory of ``torchgeo-aio2 export``, with a stand-in for the network."""

from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import pyogrio
import rasterio
import shapely
import torch
import yaml
from rasterio import features

from benchmarks.speed.scenes import CRS, PLACE, repeated, scene
from benchmarks.speed.timing import command
from torchgeo_aio2 import AIO2Segmentation
from torchgeo_aio2.files import atomic
from torchgeo_aio2.sources.geometry import transformed

STORED = {'compress': 'zstd', 'zstd_level': 1}
#: A lake has an island in each square of this side.
ISLAND_SPACING = 100
#: The sides of each case's scenes.
SIDES = {'usual': [10_000], 'lake': [5800, 20_000], 'vertices': [], 'workers': [20_000]}
SIDES['country'] = [30_000, 100_000]


class Bright(torch.nn.Module):
    """Finds the generated objects, at next to no cost."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return 4 * (x[:, :1] - 1.5) + 0 * self.unused


class StandIn(AIO2Segmentation):
    def build_network(self):
        return Bright()


def town(work, side):
    """Return a scene with a house in every 2,000 pixels, of which half are mapped."""
    images, labels = scene(
        work, min(side, 10_000), min(side, 10_000) ** 2 // 2000, mapped=0.5, **STORED
    )
    if side <= 10_000:
        return images, labels
    return repeated(work / f'town-{side}', next(Path(images).iterdir()), labels, side // 10_000)


def drawn(path, side, shapes):
    """Write a scene in which some shapes, in pixels, are bright."""
    layout = {'count': 3, 'dtype': 'uint8', 'crs': CRS, 'transform': PLACE, 'tiled': True}
    if not path.exists():
        with (
            atomic(path) as partial,
            rasterio.open(partial, 'w', 'GTiff', side, side, **layout, **STORED) as file,
        ):
            bright = features.rasterize(shapes(), (side, side), dtype='uint8')
            for band in (1, 2, 3):
                file.write(48 + 150 * bright, band)
    return path


def lake(work, side):
    def shapes():
        along = np.arange(1, side // ISLAND_SPACING) * ISLAND_SPACING
        centres = np.reshape(np.meshgrid(along, along), (2, -1)).T
        centres = centres + np.random.default_rng(0).uniform(-25, 25, centres.shape)
        shore = shapely.box(40, 40, side - 40, side - 40).exterior
        return [
            shapely.Polygon(
                shore, shapely.get_exterior_ring(shapely.buffer(shapely.points(centres), 12))
            )
        ]

    return drawn(work / f'lake-{side}.tif', side, shapes)


def coast(work, vertices):
    """Return a round label with many vertices, and imagery with 100 objects that touch it."""
    turns = np.exp(2j * np.pi * np.arange(vertices) / vertices)
    ring = 1024 * (1 + 1j) + turns * (900 + 2 * (turns**150).real)
    label, path = shapely.polygons(np.c_[ring.real, ring.imag]), work / f'coast-{vertices}.gpkg'
    if not path.exists():
        geopandas.GeoSeries(transformed([label], PLACE), crs=CRS).to_file(path)
    centres = 1024 * (1 + 1j) + 905 * np.exp(2j * np.pi * np.arange(100) / 100)
    houses = shapely.buffer(shapely.points(centres.real, centres.imag), 12, cap_style='square')
    return drawn(work / 'coast.tif', 2048, lambda: [label, *houses]), path


def prepare(work, case):
    # In a process of its own, since a command's peak memory starts from its parent's.
    for side in SIDES[case]:
        (lake if case == 'lake' else town)(work, side)
    folder = work / 'stand-in'
    if not folder.exists():
        images, labels = town(work, 1024)
        with atomic(folder) as partial:
            model = {'task': 'binary', 'trigger': 'never', 'model': 'fcn'}
            config = {
                'trainer': {
                    'max_steps': 1,
                    'limit_val_batches': 0,
                    'default_root_dir': str(partial),
                },
                'model': {'class_path': f'{__name__}.StandIn', 'init_args': model},
                'data': {
                    'class_path': 'torchgeo_aio2.SceneDataModule',
                    'init_args': {'images': images, 'labels': labels},
                },
            }
            command('torchgeo', 'fit', '--config', yaml.safe_dump(config))


def export(work, images, labels=None, outline='auto', *options):
    """Return the seconds, the memory and the number of additions."""
    (checkpoint,) = work.glob('stand-in/*/*/checkpoints/epoch*.ckpt')
    exporter = {'class_path': 'torchgeo_aio2.ExportCorrections'}
    with TemporaryDirectory(dir=work) as folder:
        exporter['init_args'] = {'output_dir': folder, 'outline': outline}
        trained = '--config', checkpoint.parents[1] / 'config.yaml', '--ckpt-path', checkpoint
        area = '--images', images, *('--labels', labels) * bool(labels)
        further = f'--trainer.callbacks={yaml.safe_dump([exporter])}', *options
        costs = command('torchgeo-aio2', 'export', *trained, *area, *further)
        return *costs, pyogrio.read_info(f'{folder}/corrections.gpkg', 'additions')['features']


def run(work, case):
    start = export(work, *town(work, 1024))[0]

    def line(name, side, seconds, memory, count):
        return (
            f'Export, {name}, {side:,}²: {count:,} additions in {seconds:.1f} s, which is '
            f'{(seconds - start) / side**2 * 1e9:.0f} ns/px after a start of {start:.1f} s; '
            f'{memory:.2f} GB'
        )

    if case == 'usual':
        for outline in ('auto', 'pixels'):
            yield line(f'town, {outline}', 10_000, *export(work, *town(work, 10_000), outline))
    if case == 'lake':
        for side in SIDES[case]:
            yield line('lake', side, *export(work, lake(work, side), None, 'smooth'))
    if case == 'vertices':
        few, many = (export(work, *coast(work, count), 'smooth') for count in (1000, 1_000_000))
        more = many[0] - few[0]
        yield f'{many[2]} additions on a million vertices: {more:.1f} s more than on a thousand'
    if case == 'workers':
        one, two = (export(work, *town(work, 20_000), 'auto', f'--workers={n}')[0] for n in (1, 2))
        yield f'1 worker: {one:.0f} s; 2 workers: {two:.0f} s; {one / two:.2f}×'
    if case == 'country':
        for side in SIDES[case]:
            yield line('2 workers', side, *export(work, *town(work, side), 'pixels', '--workers=2'))
