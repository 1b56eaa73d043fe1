"""A merge into a large map, through the real command, beside a plain copy of that map."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import pyarrow as pa
import pyogrio
import shapely

from benchmarks.speed.scenes import CRS
from benchmarks.speed.timing import race
from torchgeo_aio2.files import atomic
from torchgeo_aio2.review.geopackage import REMOVAL_FIELDS, write_layer, write_run
from torchgeo_aio2.sources.vectors.copying import copy_layer
from torchgeo_aio2.sources.vectors.layer import Layer
from torchgeo_aio2.sources.vectors.tables import Changes

FEATURES = {'gpkg': 5_000_000, 'parquet': 5_000_000, 'fgb': 5_000_000, 'geojson': 500_000}
ADDITIONS = 1_000
#: The houses stand on a lattice with this many in a row, 30 m apart.
ROW = 2_000

#: GDAL's Arrow stream from one file to the next, which is also how ogr2ogr copies.
GDAL_COPY = """
import sys, pyogrio
with pyogrio.open_arrow(sys.argv[1]) as (meta, stream):
    pyogrio.write_arrow(stream, sys.argv[2], crs=meta['crs'], geometry_type=meta['geometry_type'],
                        geometry_name=meta['geometry_name'] or 'wkb_geometry')
"""
#: The GDAL in pyogrio's wheels has no Parquet driver.
ARROW_COPY = """
import sys, pyarrow.parquet as pq
file = pq.ParquetFile(sys.argv[1], pre_buffer=False)
with pq.ParquetWriter(sys.argv[2], file.schema_arrow) as writer:
    for batch in file.iter_batches():
        writer.write_batch(batch)
"""


def houses(numbers, offset=0):
    rng = np.random.default_rng(numbers[0])
    x, y = 470_000 + numbers % ROW * 30 + offset, 5_300_000 + numbers // ROW * 30 + offset
    return shapely.box(x, y, *(rng.uniform(6, 12, (2, len(numbers))) + np.array([x, y])))


def _table(numbers):
    return pa.table(
        {
            'osm_id': numbers * 7 + 2**40,
            'building': np.array(['house', 'shed', 'yes'])[numbers % 3],
            'height': numbers % 97 / 4,
            'geom': pa.array(shapely.to_wkb(houses(numbers))),
        }
    )


def prepare(work, case):
    count = FEATURES[case]
    folder = work / f'map-{count}'
    if not folder.exists():
        with atomic(folder) as partial:
            partial.mkdir()
            _write_map(partial / 'map.gpkg', count)
            _write_review(partial / 'corrections.gpkg', count)
    if not (path := folder / f'map.{case}').exists():
        copy_layer(Layer(str(folder / 'map.gpkg')), path, Changes())
    return folder / 'corrections.gpkg', path


def _write_map(path, count):
    parts = np.array_split(np.arange(count), count // 50_000)
    batches = (batch for numbers in parts for batch in _table(numbers).to_batches())
    reader = pa.RecordBatchReader.from_batches(_table(parts[0]).schema, batches)
    pyogrio.write_arrow(reader, path, geometry_name='geom', geometry_type='Polygon', crs=CRS)


def _write_review(path, count):
    """Accept houses in gaps all over the map, so that no part of it can be passed over."""
    shapes = houses(np.random.default_rng(0).choice(count, ADDITIONS, replace=False), 15)
    rows = geopandas.GeoDataFrame(geometry=shapes, crs=CRS).assign(class_id=1, class_name='house')
    additions = rows.assign(
        uid=rows.index.astype(str), score=1, area_m2=rows.area, source='', verdict='accept', note=''
    )
    labels = {'path': 'map.gpkg', 'layer': 'map', 'crs': CRS, 'class_field': 'building'}
    run = {
        'coordinates': 'map',
        'inputs': {'images': [], 'vector_labels': [labels], 'reviews': []},
        'classes': [{'id': 1, 'name': 'house', 'value': 'house', 'corrected': True}],
    } | {name: {} for name in ('configuration', 'training', 'thumbnails')}
    write_layer(path, 'additions', additions.assign(flags=None, sample=0))
    write_layer(path, 'labels', rows[:0].assign(origin='', dx_m=0.0, dy_m=0.0))
    write_layer(path, 'removals', rows[:0].reindex(columns=[*REMOVAL_FIELDS, 'geometry']))
    write_run(path, run, {'additions': ''})


def run(work, case):
    review, source = prepare(work, case)
    peaks, cpu = {}, {}

    def command(name, *arguments):
        with TemporaryDirectory(dir=work) as folder:
            quiet = {'stdout': subprocess.DEVNULL, 'stderr': subprocess.DEVNULL}
            process = subprocess.Popen([*arguments, Path(folder, source.name)], **quiet)
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, f'{name} failed'
        peaks[name] = max(peaks.get(name, 0), usage.ru_maxrss / 2**20)
        cpu[name] = usage.ru_utime + usage.ru_stime

    merge = [f'{sys.prefix}/bin/torchgeo-aio2', 'merge', review, '--labels', source, '--output']
    copy = [sys.executable, '-c', ARROW_COPY if case == 'parquet' else GDAL_COPY, source]
    times = race(
        {'merge': lambda: command('merge', *merge), 'copy': lambda: command('copy', *copy)}, 1
    )
    cost = {n: f'{times[n]:.1f} s ({cpu[n]:.1f} s of CPU) and {peaks[n]:.2f} GB' for n in times}
    yield (
        f'Merge of {ADDITIONS:,} additions into {FEATURES[case]:,} features, {case}: '
        f'{cost["merge"]}; a plain copy takes {cost["copy"]}; {times["merge"] / times["copy"]:.2f}×'
    )
