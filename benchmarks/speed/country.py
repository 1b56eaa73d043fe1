"""One town's labels from a country's ``.osm.pbf``. Making that needs the command ``osmium``."""

import subprocess

import numpy as np
import rasterio
from affine import Affine

from benchmarks.speed.timing import peak_memory, timed
from torchgeo_aio2 import SceneDataModule
from torchgeo_aio2.files import atomic

#: Houses stand on a lattice with this many on a side, this many degrees apart.
SIDE, STEP = 2237, 4e-4


def _lines():
    """Yield the map in osmium's text format, a row of houses at a time."""
    corners = [(0, 0), (1e-4, 0), (1e-4, 1e-4), (0, 1e-4)]
    # GDAL refuses a file that is compressed a hundredfold, as an exact lattice would be.
    jitter = np.random.default_rng(0).uniform(0, STEP / 4, SIDE)
    xs = [f'{30 + n * STEP + jitter[n] + dx:.7f}' for n in range(SIDE) for dx, _ in corners]
    for row in range(SIDE):
        ys, first = [f'{row * STEP + dy:.7f}' for _, dy in corners], 4 * SIDE * row + 1
        yield ''.join([f'n{first + n} x{x} y{ys[n % 4]}\n' for n, x in enumerate(xs)])
    for row in range(SIDE):
        firsts = range(4 * SIDE * row + 1, 4 * SIDE * (row + 1), 4)
        tags = [f'building=yes,height={n * n % 997}' for n in firsts]
        ways = [
            f'w{n} T{own} Nn{n},n{n + 1},n{n + 2},n{n + 3},n{n}\n'
            for n, own in zip(firsts, tags, strict=True)
        ]
        yield ''.join(ways)


def prepare(work, case):
    labels, image = work / 'country.osm.pbf', work / 'country-town.tif'
    if not labels.exists():
        with atomic(labels) as partial:
            command = ['osmium', 'cat', '--input-format=opl', '--output', partial]
            with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as osmium:
                osmium.stdin.writelines(_lines())
        place = {'crs': 'EPSG:4326', 'transform': Affine(5e-6, 0, 30.4, 0, -5e-6, 0.4)}
        with rasterio.open(image, 'w', 'GTiff', 2048, 2048, 3, dtype='uint8', **place) as file:
            file.write(np.random.default_rng(0).integers(1, 255, (3, 2048, 2048), np.uint8))
    return str(image), str(labels)


def run(work, case):
    data = SceneDataModule(*prepare(work, case), where='building IS NOT NULL')
    seconds, _ = timed(lambda: (data.setup('fit'), data.training_imagery.labels.check_exportable()))
    yield (
        f'A town of {len(data.training_imagery.labels.shapes):,} houses from {SIDE**2:,} ways: '
        f'{seconds:.0f} s, and {peak_memory():.2f} GB with the imports'
    )
