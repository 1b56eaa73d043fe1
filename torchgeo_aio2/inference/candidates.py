"""From predictions to polygons of what the labels lack: handing out blocks, and joining seams."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from .. import tuning
from ..data.process import world_and_rank
from ..errors import InputError, check_choice
from ..methods.aio2 import CorrectionRule
from ..sources import Box, LabelledImagery, Mosaic, PolygonIndex, concat_polygons, spool
from ..sources.geometry import transformed
from ..sources.legend import UNMAPPED
from ..sources.sizes import ClassStyle, ObjectSample
from .blocks import Block, BlockSearch, SearchedBlock
from .drafting import NO_OBJECTS, Drafter, least_area
from .executors import Workers
from .outlines import REACH, Outline, Pen
from .presence import Presence
from .seams import Seams, join_mosaics
from .tracing import Tracer
from .windows import SlidingWindow


@dataclass(frozen=True)
class PolygonOptions:
    """How predictions become polygons; :class:`ExportCorrections` describes each."""

    min_area: float | None = None
    sliver_radius: int | None = None
    simplify: float = 1.0
    corrected_mask: bool = False
    outline: Outline = 'auto'

    def __post_init__(self) -> None:
        for name in ('min_area', 'sliver_radius', 'simplify'):
            if ((value := getattr(self, name)) or 0) < 0:
                raise InputError(f'{name}={value} must not be negative.')
        check_choice('outline', self.outline, Outline)


@dataclass
class CandidateExtractor:
    """Extracts candidate additions from imagery, and counts how well the labels are predicted.

    Attributes:
        window: The Predictor, and how it is run over the imagery.
        rule: What may be added over what.
        options: How predictions become polygons.
        first: The mosaic whose CRS the results are in.
        given: The given labels on the imagery, in that CRS, with their classes. Their ids are their
            row positions.
    """

    window: SlidingWindow
    rule: CorrectionRule
    options: PolygonOptions
    first: Mosaic
    given: PolygonIndex

    def __post_init__(self) -> None:
        self.rule = rule = replace(self.rule, unmapped=UNMAPPED)
        #: Pixels of each class that are labelled, labelled and predicted, and added.
        self.pixels = np.zeros((3, self.window.num_classes), int)
        self.presence = Presence(self.given)
        styles = self._styles()
        pens = {c: self._pen(style) for c, style in styles.items()}
        side = min(style.typical for style in styles.values()) ** 0.5
        usual = int(np.clip(round(tuning.SLIVER_SHARE * side), 1, 8))
        radius = usual if self.options.sliver_radius is None else self.options.sliver_radius
        parted = [c for c in self.window.predictor.instance_classes if c in rule.classes]
        directed = any(pen.outline == 'square' for pen in pens.values())
        self.window = replace(self.window, outlines=bool(parted))
        self.tracer = Tracer(rule, radius, parted, directed)
        first = self.first.within(Box(0, 0, 0, 0))
        self.drafter = Drafter(
            first, styles, pens, parted, list(rule.replaceable), self.options.min_area
        )

    def _styles(self) -> dict[int, ClassStyle]:
        """Take each class's style from the training labels, since a new area may have none."""
        if (trained := self.window.predictor.profile.styles) is not None:
            known = {c: ClassStyle(**style) for c, style in trained.items()}
        else:
            rows = np.arange(0, len(self.given), 1 + len(self.given) // spool.CHUNK_ROWS)
            to_ground = self.first.undistorted @ ~self.first.transform
            polygons = transformed(self.given.take(rows), to_ground)
            known = ObjectSample(polygons, self.given.values[rows]).styles()
        unknown = ClassStyle(False, False, tuning.SMALL_PIXELS, tuning.TYPICAL_PIXELS)
        return {c: known.get(c, unknown) for c in self.rule.classes}

    def _pen(self, style: ClassStyle) -> Pen:
        outline = self.options.outline
        if outline == 'auto':
            outline = 'square' if style.square else 'smooth'
            outline = outline if self.options.simplify else 'pixels'
        least = least_area(style, self.options.min_area, self.first)
        return Pen(outline, style.typical, least, self.options.simplify)

    @property
    def class_summary(self) -> list[dict]:
        """Each class, with whether it is ``corrected``, and its ``pixels``."""
        rows = zip(self.window.predictor.classes, self.pixels.T.tolist(), strict=True)
        own = self.rule.classes
        return [row | {'corrected': c in own, 'pixels': n} for c, (row, n) in enumerate(rows)]

    def key(self) -> str:
        """Name the network and the settings, for the folder of their finished blocks."""
        drafter = replace(self.drafter, first=(self.first.transform, self.first.coordinate_space))  # type: ignore[arg-type]
        settings = repr((self.tracer, drafter, version('torchgeo-aio2')))
        return sha256(self.window.digest() + settings.encode()).hexdigest()[:16]

    def search(
        self,
        imagery_sets: list[LabelledImagery],
        workers: Workers = Workers(),  # noqa: B008 - It is frozen.
        folder: Path | None = None,
    ) -> Iterator[GeoDataFrame]:
        """Yield additions as they are finished, with their class, score, source and flags.

        Every rank must iterate; only the first gets results.

        Args:
            imagery_sets: The imagery, with its labels.
            workers: Who searches the blocks.
            folder: Where finished blocks are kept, if there is more than one.
        """
        places = [(own, index) for own in imagery_sets for index in range(len(own.mosaics))]
        mosaics = [own.mosaics[index] for own, index in places]
        cells, others = [self.window.cells(mosaic) for mosaic in mosaics], self._neighbours(mosaics)
        count = sum(map(len, cells))
        work = BlockSearch(self.window, self.tracer, self.drafter, folder if count > 1 else None)

        def job(n: int, core: Box) -> Block:
            return self._job(*places[n], core, others[n])

        shared: list[pd.DataFrame] = []
        ground: list[np.ndarray] = []
        searched = workers.by_mosaic(work, job, cells, folder or Path(), 'Searching')
        for n, blocks in enumerate(searched):
            waiting, usable = yield from self._mosaic(*places[n], blocks, others[n])
            shared.append(waiting.assign(mosaic=n))
            ground.append(usable if len(others[n]) else usable[:0])
        if world_and_rank()[1]:
            return

        rows = pd.concat(shared, ignore_index=True)
        if len(rows):
            fresh = rows['drawn'].isna()
            joined = join_mosaics(
                rows[fresh].drop(columns='drawn'), mosaics, self.first, self.tracer.parted
            )
            rows = pd.concat([joined.assign(drawn=None), rows[~fresh]], ignore_index=True)
        nothing = np.empty(0, object)
        yield self.drafter.settle(rows, self.first, self.given, np.concatenate(ground), nothing)[0]

    def _neighbours(self, mosaics: list[Mosaic]) -> list[np.ndarray]:
        """Return the outlines of the other mosaics that each one overlaps or nearly touches."""
        if not self.first.georeferenced or len(mosaics) == 1:
            return [np.empty(0, object)] * len(mosaics)
        parts = [(mosaic, mosaic.outlines([mosaic.box])) for mosaic in mosaics]
        outlines = concat_polygons(parts, self.first).geometry.to_numpy()
        reach = 4 * REACH * self.first.pixel_size
        a, b = shapely.STRtree(outlines).query(outlines, 'dwithin', reach)
        each = np.split(b, np.flatnonzero(np.diff(a)) + 1)
        return [outlines[np.sort(own[own != n])] for n, own in enumerate(each)]

    def _job(self, imagery: LabelledImagery, index: int, core: Box, others: np.ndarray) -> Block:
        mosaic, margin = imagery.mosaics[index], self.tracer.margin
        part = imagery.within(index, core.grown(margin), core.grown(self.window.reach(margin)))
        # Drawing looks this far in the first mosaic's pixels, which may be coarser.
        (outline,) = self.drafter.in_crs(shapely.segmentize([shapely.box(*core)], 64), mosaic)
        window = outline.envelope.buffer(4 * REACH * self.first.pixel_size, join_style='mitre')
        given = self.given.within(self.first if mosaic.georeferenced else mosaic, window)
        return Block(part, core, given, others[shapely.intersects(others, window)])

    def _mosaic(
        self,
        imagery: LabelledImagery,
        index: int,
        blocks: Iterator[tuple[Box, SearchedBlock | None]],
        others: np.ndarray,
    ) -> Generator[GeoDataFrame, None, tuple[pd.DataFrame, np.ndarray]]:
        """Yield a mosaic's additions, and return those that wait for others, and its ground."""
        mosaic, drafter, seams = imagery.mosaics[index], self.drafter, Seams()
        waiting, ground = [NO_OBJECTS], [np.empty(0, object)]

        def settled(y: int) -> GeoDataFrame:
            """Finish what does not depend on the rows of pixels from y on."""
            if (areas := seams.whole_above(y)) is not None:
                waiting.append(drafter.objects(areas, mosaic))
            rows = pd.concat(waiting)
            rest = [shapely.box(0, y, *mosaic.box[2:])] if y < mosaic.box.y1 else []
            unknown = shapely.segmentize(np.append(seams.envelopes(), rest), 256)
            unknown = np.append(drafter.in_crs(unknown, mosaic), others)
            done, rows = drafter.settle(rows, mosaic, self.given, np.concatenate(ground), unknown)
            waiting[:] = [rows]
            return done

        for top, row in groupby(blocks, lambda pair: pair[0].y0):
            if top and not len(others):  # With others, most rows would only wait again.
                yield settled(top)
            for block in (block for _, block in row if block is not None):
                self.pixels += block.pixels[:, : self.window.num_classes]
                self.presence.add(block.evidence)
                seams.add(block.seams)
                waiting.append(block.waiting)
                ground.append(block.ground)
                yield block.done
        self.presence.close(imagery, index)
        if seams or any(map(len, waiting)):
            yield settled(mosaic.box.y1 + 1)
        return pd.concat(waiting), np.concatenate(ground)
