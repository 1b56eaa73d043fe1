"""Class and probability rasters, as Cloud Optimized GeoTIFFs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import blake2s, sha256
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil

from ..files import atomic, numbered_name
from ..methods.metrics import predicted_classes
from ..models.networks import CLASSES
from ..sources import IGNORE, UNMAPPED, Box, LabelledImagery, Mosaic, PolygonIndex
from ..sources.headers import SOURCE_TAG
from ..sources.opening import small_block_cache, with_sidecars
from .blocks import block_key
from .executors import BLOCKS, Workers, finished_blocks
from .windows import BLOCK, SlidingWindow

DRAFT = {'tiled': True, 'sparse_ok': True, 'bigtiff': 'yes', 'compress': 'zstd', 'zstd_level': 1}
COG = {'compress': 'deflate', 'level': 1, 'predictor': 'yes', 'bigtiff': 'if_safer'}
COG |= {'num_threads': 'all_cpus'}


def stems(mosaics: Sequence[Mosaic]) -> list[str]:
    """Name each mosaic after its first image."""
    names = [m.scenes[0].path.stem + ('_mosaic' if len(m.scenes) > 1 else '') for m in mosaics]
    counts = Counter(name.lower() for name in names)
    taken: set[str] = set()
    for n, name in enumerate(names):
        if counts[name.lower()] > 1:
            name += f'_{n + 1}'
        names[n] = numbered_name(name, lambda free: free.lower() not in taken)
        taken.add(names[n].lower())
    return names


def _source(mosaic: Mosaic) -> str:
    """Return a digest of a mosaic's files, transform and extent."""
    files = sorted(
        scene.name if scene.remote else str(scene.path.resolve()) for scene in mosaic.scenes
    )
    return blake2s(repr((files, mosaic.transform, mosaic.box)).encode(), digest_size=16).hexdigest()


def _prediction_paths(folder: Path, stem: str, mosaic: Mosaic) -> list[Path]:
    """Name a mosaic's two rasters, so that they replace only predictions for the same imagery."""

    def paths(name: str) -> list[Path]:
        return [folder / f'{name}_{kind}.tif' for kind in ('classes', 'probabilities')]

    def is_ours(path: Path) -> bool:
        with suppress(OSError), with_sidecars(), rasterio.open(path) as raster:
            return raster.tags().get(SOURCE_TAG) == _source(mosaic)
        return False

    return paths(numbered_name(stem, lambda n: all(is_ours(p) or not p.exists() for p in paths(n))))


@contextmanager
def _cog(path: Path, mosaic: Mosaic, count: int, dtype: Any, nodata: float) -> Iterator[Any]:
    """Yield a raster to fill in any order; GDAL can make a COG only as a copy."""
    height, width = mosaic.box.shape
    profile = {'width': width, 'height': height, 'count': count, 'dtype': dtype, 'nodata': nodata}
    profile |= {'crs': mosaic.crs, 'transform': mosaic.transform} if mosaic.georeferenced else {}
    resampling = 'average' if np.dtype(dtype).kind == 'f' else 'nearest'
    with atomic(path) as final, small_block_cache(), with_sidecars():
        draft = final.with_suffix('.draft')
        with rasterio.open(draft, 'w', 'GTiff', **profile, **DRAFT) as raster:
            raster.update_tags(**{SOURCE_TAG: _source(mosaic)})
            yield raster
        rasterio.shutil.copy(draft, final, driver='COG', resampling=resampling, **COG)


def _codes(classes: list[dict[str, Any]]) -> tuple[np.ndarray, int]:
    """Return the value to write for each class index, and nodata."""
    ids = [row['id'] for row in classes]
    dtype, nodata = (np.uint8, IGNORE) if 0 <= min(ids) <= max(ids) < IGNORE else (np.int32, -9999)
    return np.array(ids + [nodata] * (256 - len(ids)), dtype), nodata


@dataclass(frozen=True)
class BlockPrediction:
    """The function that every executor runs to predict a block.

    Attributes:
        window: The network, and how it is run.
        folder: Where each block's part of the rasters is written, unless it is there already.
    """

    window: SlidingWindow
    folder: Path

    @property
    def shown(self) -> slice:
        """The classes that have a band of probabilities: a binary task's background has none."""
        return slice(int(self.window.predictor.channels[CLASSES] == 1), None)

    def __call__(self, job: tuple[LabelledImagery, Box]) -> Path | None:
        """Return the file of a block of one mosaic; None if it has no imagery."""
        imagery, core = job
        pixels = self.window.read(imagery, 0, core)
        if not pixels.tiles:
            return None
        path = self.folder / f'{block_key(imagery.mosaics[0], core, pixels)}.npz'
        if not path.exists():
            block = self.window.block(imagery, 0, core, 0, pixels)
            winners = np.where(block.valid, predicted_classes(block.scores[None])[0], IGNORE)
            scores = np.where(block.valid, block.scores[self.shown], np.float32('nan'))
            with atomic(path) as partial:
                np.savez(partial, classes=winners.astype(np.uint8), scores=scores)
        return path


def write_predictions(
    window: SlidingWindow,
    imagery: LabelledImagery,
    folder: Path,
    workers: Workers = Workers(),  # noqa: B008 - It is frozen.
    lasting: Path | None = None,
) -> list[Path]:
    """Write ``<name>_classes.tif`` and ``<name>_probabilities.tif`` for each mosaic.

    Args:
        window: A Predictor, and how it is run over the imagery.
        imagery: Its labels are not read.
        folder: Files in it are replaced only if they are predictions for the same imagery.
        workers: Who predicts the blocks.
        lasting: Where finished blocks are kept, if *folder* is another in each run.

    Returns:
        The files written. Every rank must call this; all but the first get an empty list.
    """
    mosaics, classes = imagery.mosaics, window.predictor.classes
    cells, names = [window.cells(mosaic) for mosaic in mosaics], stems(mosaics)
    key = sha256(window.digest() + repr([_source(mosaic) for mosaic in mosaics]).encode())

    def job(index: int, core: Box) -> tuple[LabelledImagery, Box]:
        return imagery.within(index, core, core.grown(window.reach(0))), core

    written: list[Path] = []
    with finished_blocks((lasting or folder) / BLOCKS / key.hexdigest()[:16]) as kept:
        work = BlockPrediction(window, kept)
        (codes, nodata), shown = _codes(classes), classes[work.shown]
        for index, blocks in enumerate(workers.by_mosaic(work, job, cells, kept, 'Predicting')):
            mosaic = mosaics[index]
            written += _prediction_paths(folder, names[index], mosaic)
            with (
                _cog(written[-2], mosaic, 1, codes.dtype, nodata) as hard,
                _cog(written[-1], mosaic, len(shown), 'float32', np.nan) as soft,
            ):
                soft.descriptions = tuple(row['name'] for row in shown)
                for core, path in blocks:
                    if path is not None:
                        with np.load(path) as part:
                            hard.write(codes[part['classes']], 1, window=core.window(mosaic.box))
                            soft.write(part['scores'], window=core.window(mosaic.box))
    return written


def write_corrected_masks(
    imagery_sets: list[LabelledImagery], additions: PolygonIndex, classes: list[dict], folder: Path
) -> None:
    """Write each mosaic's labels with the additions laid over them, as ``<name>.tif``.

    Args:
        imagery_sets: The imagery with its given labels.
        additions: Polygons whose values are class indices.
        classes: A row for each class index, whose ``id`` is the pixel value to write.
        folder: Where the files go; those of the same name are replaced.
    """
    codes, nodata = _codes(classes)
    names = iter(stems([mosaic for imagery in imagery_sets for mosaic in imagery.mosaics]))
    for imagery in imagery_sets:
        for index, mosaic in enumerate(imagery.mosaics):
            with _cog(folder / f'{next(names)}.tif', mosaic, 1, codes.dtype, nodata) as raster:
                for cell in mosaic.cells(BLOCK):
                    _, valid, mask, _ = imagery.read(index, cell)
                    added = additions.rasterize(mosaic, cell, UNMAPPED)
                    mask = np.where(valid, np.where(added == UNMAPPED, mask, added), IGNORE)
                    raster.write(codes[mask], 1, window=cell.window(mosaic.box))
