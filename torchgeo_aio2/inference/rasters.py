"""Class and probability rasters, as Cloud Optimized GeoTIFFs."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2s
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetWriter

from ..sources.mosaics import Grid
from ..sources.labelled import Ground
from ..sources.polygons import Shapes
from ..files import atomic, free_name
from ..sources.rasters import small_block_cache
from ..sources.legend import IGNORE, UNMAPPED
from ..models.networks import CLASSES
from .windows import BLOCK, Tiler

#: The tag in which a raster records the imagery that it was made from.
SOURCE_TAG = 'AIO2_SOURCE'


def stems(grids: Sequence[Grid]) -> list[str]:
    """Name each mosaic after its first image."""
    names = [g.scenes[0].path.stem + '_mosaic' * (len(g.scenes) > 1) for g in grids]
    counts = Counter(name.lower() for name in names)
    return [f'{name}_{n}' if counts[name.lower()] > 1 else name for n, name in enumerate(names, 1)]


def _source(grid: Grid) -> str:
    """Identify a mosaic by its files and its place."""
    files = sorted(str(scene.path.resolve()) for scene in grid.scenes)
    return blake2s(repr((files, grid.transform, grid.box)).encode(), digest_size=16).hexdigest()


def _prediction_paths(folder: Path, stem: str, grid: Grid) -> list[Path]:
    """Name a mosaic's two rasters, so that they replace only predictions for the same imagery."""

    def paths(name: str) -> list[Path]:
        return [folder / f'{name}_{kind}.tif' for kind in ('classes', 'probabilities')]

    def is_ours(path: Path) -> bool:
        with (
            suppress(RasterioIOError),
            warnings.catch_warnings(action='ignore', category=NotGeoreferencedWarning),
            rasterio.open(path) as raster,
        ):
            return raster.tags().get(SOURCE_TAG) == _source(grid)
        return False

    return paths(free_name(stem, lambda n: all(is_ours(p) or not p.exists() for p in paths(n))))


@contextmanager
def _cog(path: Path, grid: Grid, count: int, dtype: Any, nodata: float) -> Iterator[DatasetWriter]:
    """Give a raster to fill in any order; GDAL can make a COG only as a copy."""
    place = {'crs': grid.crs, 'transform': grid.transform} if grid.placed else {}
    height, width = grid.box.shape
    with (
        atomic(path) as final,
        small_block_cache(),
        warnings.catch_warnings(action='ignore', category=NotGeoreferencedWarning),
    ):
        draft = final.with_suffix('.draft')
        with rasterio.open(
            draft,
            'w',
            'GTiff',
            width,
            height,
            count,
            dtype=dtype,
            nodata=nodata,
            **place,
            tiled=True,
            sparse_ok=True,
            bigtiff='yes',
            compress='zstd',
            zstd_level=1,
        ) as raster:
            raster.update_tags(**{SOURCE_TAG: _source(grid)})
            yield raster
        # The `torchgeo` command hides sidecar files, and the draft's may hold its CRS.
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN='TRUE'):
            rasterio.shutil.copy(
                draft,
                final,
                driver='COG',
                compress='deflate',
                level=1,
                predictor='yes',
                resampling='average' if np.dtype(dtype).kind == 'f' else 'nearest',
                bigtiff='if_safer',
                num_threads='all_cpus',
            )


def _codes(classes: list[dict[str, Any]]) -> tuple[np.ndarray, int]:
    """Return the value to write for each class index, and nodata."""
    ids = [row['id'] for row in classes]
    dtype, nodata = (np.uint8, IGNORE) if 0 <= min(ids) <= max(ids) < IGNORE else (np.int32, -9999)
    return np.array(ids + [nodata] * (256 - len(ids)), dtype), nodata


def write_predictions(window: Tiler, ground: Ground, folder: Path) -> list[Path]:
    """Write ``<name>_classes.tif`` and ``<name>_probabilities.tif`` for each mosaic."""
    written: list[Path] = []
    grids, classes, blocks = ground.grids, window.predictor.classes, window.blocks(ground)
    binary = window.predictor.channels[CLASSES] == 1
    (codes, nodata), names, shown = _codes(classes), stems(grids), classes[int(binary) :]
    for number, own in groupby(blocks, lambda block: block.grid):
        grid = grids[number]
        written += _prediction_paths(folder, names[number], grid)
        with (
            _cog(written[-2], grid, 1, codes.dtype, nodata) as hard,
            _cog(written[-1], grid, len(shown), 'float32', np.nan) as soft,
        ):
            soft.descriptions = tuple(row['name'] for row in shown)
            for block in own:
                place = block.core.window(grid.box)
                winners = np.where(block.valid, block.scores.max(0).indices.numpy(), IGNORE)
                hard.write(codes[winners], 1, window=place)
                scores = block.scores[int(binary) :].numpy()
                soft.write(np.where(block.valid, scores, np.float32('nan')), window=place)
    return written


def write_corrected_masks(
    grounds: Sequence[Ground], additions: Shapes, classes: list[dict[str, Any]], folder: Path
) -> None:
    """Write each mosaic's labels with the additions laid over them, as ``<name>.tif``."""
    codes, nodata = _codes(classes)
    names = iter(stems([grid for ground in grounds for grid in ground.grids]))
    for ground in grounds:
        for number, grid in enumerate(ground.grids):
            with _cog(folder / f'{next(names)}.tif', grid, 1, codes.dtype, nodata) as raster:
                for cell in grid.cells(BLOCK):
                    _, valid, mask, _ = ground.read(number, cell)
                    added = additions.burn(grid, cell, UNMAPPED)
                    mask = np.where(valid, np.where(added == UNMAPPED, mask, added), IGNORE)
                    raster.write(codes[mask], 1, window=cell.window(grid.box))
