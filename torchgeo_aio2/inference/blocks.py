"""The search of one block: a job that needs nothing from any other."""

import pickle
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from ..files import atomic
from ..sources import Box, LabelledImagery, Mosaic, PolygonIndex
from .drafting import Drafter
from .seams import on_seams
from .tracing import Tracer
from .windows import BlockPixels, SlidingWindow


class Block(NamedTuple):
    """A job.

    Attributes:
        imagery: One mosaic and its labels; only the files and polygons near the block.
        core: The block, in that mosaic's pixels.
        given: The given objects near it, where they lie on the imagery.
        others: The outlines of other mosaics near it, in the CRS of the results.
    """

    imagery: LabelledImagery
    core: Box
    given: PolygonIndex
    others: np.ndarray


class SearchedBlock(NamedTuple):
    """What is found in a block.

    Attributes:
        done: The finished additions.
        waiting: The objects that cannot be drawn before the block's neighbours are known.
        seams: The areas that may go on in another block, in the mosaic's pixels.
        ground: Where objects may be added, in the CRS of the results.
        pixels: See :class:`TracedBlock`.
        evidence: Likewise.
    """

    done: GeoDataFrame
    waiting: pd.DataFrame
    seams: pd.DataFrame
    ground: np.ndarray
    pixels: np.ndarray
    evidence: pd.DataFrame


def block_key(mosaic: Mosaic, core: Box, pixels: BlockPixels, *further: np.ndarray) -> str:
    """Name a block after all that it is made from, so that a stale result is never taken.

    Args:
        mosaic: The files near it.
        core: Its window.
        pixels: Its imagery.
        *further: Other inputs: arrays of numbers or of shapes.
    """
    place = mosaic.transform[:6], mosaic.coordinate_space, mosaic.box, core, mosaic.boxes
    digest = sha256(repr((place, [scene.name for scene in mosaic.scenes])).encode())
    for array in (pixels.image, pixels.valid, *further):
        is_shapes = array.dtype == object
        digest.update(b''.join(shapely.to_wkb(array)) if is_shapes else np.ascontiguousarray(array))
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class BlockSearch:
    """The function that every executor runs on a :class:`Block`.

    Attributes:
        window: The network, and how it is run.
        tracer: Finds what the labels lack.
        drafter: Makes objects of that.
        folder: If given, each result is kept here, and one that is there is not made again.
    """

    window: SlidingWindow
    tracer: Tracer
    drafter: Drafter
    folder: Path | None = None

    def __call__(self, block: Block) -> SearchedBlock | None:
        """Search a block; one with no imagery has no result."""
        imagery, core, given, others = block
        pixels = self.window.read(imagery, 0, core, self.tracer.margin)
        if not pixels.tiles:
            return None
        labels = self.tracer.labels(imagery, core)
        if self.folder is None:
            return self._search(block, pixels, labels)

        objects = given.take(np.arange(len(given))), given.values, given.ids
        path = self.folder / block_key(imagery.mosaics[0], core, pixels, *labels, *objects, others)
        if path.exists():
            return pickle.loads(path.read_bytes())
        result = self._search(block, pixels, labels)
        with atomic(path) as partial:
            partial.write_bytes(pickle.dumps(result))
        return result

    def _search(self, block: Block, pixels: BlockPixels, labels: tuple) -> SearchedBlock:
        imagery, core, given, others = block
        (mosaic,), drafter = imagery.mosaics, self.drafter
        predicted = self.window.block(imagery, 0, core, self.tracer.margin, pixels)
        found = self.tracer(mosaic, predicted, labels, given)

        goes_on = on_seams(found.areas, core, mosaic.box)
        seams, ground = found.areas[goes_on], drafter.in_crs(found.ground, mosaic)
        around = shapely.box(*core.grown(64) & mosaic.box) - shapely.box(*core)
        unknown = np.append(shapely.envelope(seams['geometry'].to_numpy()), around)
        unknown = np.append(drafter.in_crs(unknown, mosaic), others)
        rows = drafter.objects(found.areas[~goes_on], mosaic)
        done, waiting = drafter.settle(rows, mosaic, given, ground, unknown)
        return SearchedBlock(done, waiting, seams, ground, found.pixels, found.evidence)
