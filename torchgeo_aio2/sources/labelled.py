"""Imagery paired with its labels, mapped areas and review verdicts."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import shapely
from geopandas import GeoDataFrame

from .boxes import Box
from .cache import CELL, CellCache
from .geometry import polygonize, transformed
from .legend import IGNORE, UNMAPPED, Legend
from .mosaics import Mosaic
from .offsets import Offsets
from .polygons import PolygonIndex
from .sizes import ObjectSample, ObjectSize
from .warping import MaskWarp

#: The value of a rejected addition in a verdict raster, where accepted ones have their class.
REJECTED = UNMAPPED
#: Imagery, and labels, stay in memory once read if all of them fit in this many bytes.
CACHE_BYTES = 400 << 20
#: Moving a mask reads it up to this many pixels beyond a window.
MOVED_REACH = 640
#: Opening a file of up to this many pixels costs as much as reading it, so those are cached too.
SMALL_FILE = 1 << 20

Pair = tuple[np.ndarray, np.ndarray]


class LabelSource:
    """Base class for labels. Subclasses override :meth:`read`; here every pixel is unmapped.

    Attributes:
        legend: The classes.
        background: Whether unlabelled pixels inside the mapped area are class 0.
    """

    legend: Legend
    background = False

    @cached_property
    def sample(self) -> ObjectSample:
        """Some of the objects, in pixels of the first mosaic."""
        return ObjectSample(np.empty(0, object), np.empty(0, int))

    @cached_property
    def object_size(self) -> ObjectSize | None:
        """The size and number of the objects."""
        return self.sample.size()

    def read(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        """Read the labels of a window.

        Args:
            mosaic: The imagery on whose pixel grid they are wanted.
            box: The window in the mosaic's pixels; it may extend beyond the mosaic.

        Returns:
            uint8 class indices, ``IGNORE`` or ``UNMAPPED``, ``(H, W)``.
        """
        return np.full(box.shape, UNMAPPED, np.uint8)

    def read_ids(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        """Return the id of the feature that :meth:`read` takes each pixel from, or -1.

        Args:
            mosaic: The imagery.
            box: A window of it, in pixels.
        """
        return np.full(box.shape, -1)

    def polygons_in(self, mosaic: Mosaic, box: Box) -> Pair:
        """Return the objects of a window, in the mosaic's pixels, and the class of each.

        Args:
            mosaic: The imagery.
            box: A window of it, in pixels. Large objects may be clipped to it.
        """
        return polygonize(self.read(mosaic, box), box[:2])

    def moved(self, offsets: Offsets) -> 'LabelSource':
        """Return a source that reads these labels where the offsets put them."""
        return _Warped(self, offsets)

    def within(self, mosaic: Mosaic, box: Box) -> 'LabelSource':
        """Return a source that reads a window as this one does, and is cheap to send to a worker.

        Args:
            mosaic: The imagery.
            box: The window.
        """
        return self

    def features(self) -> Iterator[GeoDataFrame] | None:
        """Return vector labels in chunks, by their keys, with attributes and ``CLASS_INDEX``."""
        return None

    def files(self) -> dict[str, list[dict]]:
        """List the label files for a review file's record, under ``vector_labels`` or ``masks``."""
        return {}

    def check_exportable(self) -> None:
        """Raise now for faults that would otherwise show only in an export or a merge."""


class _Warped(LabelSource):
    def __init__(self, given: LabelSource, offsets: Offsets) -> None:
        self.given, self.offsets = given, offsets
        self._warps: dict[Mosaic, MaskWarp] = {}

    def within(self, mosaic: Mosaic, box: Box) -> LabelSource:
        return _Warped(self.given.within(mosaic, box.grown(MOVED_REACH)), self.offsets)

    def read(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        if mosaic not in self._warps:
            self._warps[mosaic] = MaskWarp(self.offsets, mosaic)
        return self._warps[mosaic].read(partial(self.given.read, mosaic), box)


class Pixels(NamedTuple):
    """The imagery and labels of one window.

    Attributes:
        image: ``(C, H, W)``, with the files' values and dtype; 0 where invalid.
        valid: Where there is imagery, bool ``(H, W)``.
        mask: uint8 class indices, ``IGNORE`` or ``UNMAPPED``, ``(H, W)``.
        fixed: Where nothing may be added (complete areas, rejected additions), bool ``(H, W)``.
    """

    image: np.ndarray
    valid: np.ndarray
    mask: np.ndarray
    fixed: np.ndarray


@dataclass
class LabelledImagery:
    """Mosaics with their labels, and the areas and review verdicts that amend the labels.

    Attributes:
        mosaics: The imagery.
        labels: Its labels, if any.
        area: The mapped area. Inside it, unlabelled pixels are class 0 if ``labels.background``.
        complete: Where the labels are known to be complete.
        verdicts: Accepted additions with their class, and rejected ones.
        clip_to_area: Whether even labelled pixels count as unmapped outside *area*.
        single_pass: Whether each pixel is read once, so that caching gains nothing.
        keeps_images: Whether all of the imagery stays in memory once it is read.
        keeps_recent: Whether, for lack of room, only what was read last does.
        moved: The labels as they are read: *labels* itself, or where offsets put them.
    """

    mosaics: Sequence[Mosaic]
    labels: LabelSource = field(default_factory=LabelSource)
    area: PolygonIndex | None = None
    complete: PolygonIndex | None = None
    verdicts: PolygonIndex | None = None
    clip_to_area: bool = False
    single_pass: bool = False

    def __post_init__(self) -> None:
        self.moved = self.labels
        self.pixels = sum(box.area for mosaic in self.mosaics for box in mosaic.boxes)
        depth = max(mosaic.count * mosaic.dtype.itemsize for mosaic in self.mosaics)
        # Counted in whole cells, as they are cached: small images take more than their pixels.
        kept = self.pixels
        if kept <= CACHE_BYTES:
            kept = sum(len(mosaic.cells(CELL)) for mosaic in self.mosaics) * CELL**2
        self.keeps_labels = not self.single_pass and kept * 5 <= CACHE_BYTES

        remote = any(mosaic.remote for mosaic in self.mosaics)
        self._fetched = self._within_area() if remote and self.clip_to_area else None
        kept = kept if self._fetched is None else len(self._fetched) * CELL**2
        self.keeps_images = not self.single_pass and kept * (depth + 1) <= CACHE_BYTES
        small_files = self.pixels <= SMALL_FILE * sum(len(m.scenes) for m in self.mosaics)
        self.keeps_recent = (remote or small_files) and not (self.single_pass or self.keeps_images)
        self._images = CellCache(CACHE_BYTES, shared=remote)
        self._forget_labels()

    def _forget_labels(self) -> None:
        # Rasterizing has a high cost for each call, which large cells share out.
        large = not self.keeps_labels and all(min(m.box.shape) > 4 * CELL for m in self.mosaics)
        self._labels = CellCache(CACHE_BYTES, 4 * CELL) if large else CellCache(2 * CACHE_BYTES)

    def _within_area(self) -> dict[tuple[int, Box], Box]:
        """Return the part of each cell that `area` reaches into; no other imagery is fetched."""
        assert self.area is not None
        parts: dict[tuple[int, Box], Box] = {}
        for index, mosaic in enumerate(self.mosaics):
            polygons = transformed(self.area.near(mosaic, mosaic.box)[0], ~mosaic.transform)
            for polygon in shapely.get_parts(polygons):
                for cell in (Box.around(polygon.bounds) & mosaic.box).cells(CELL):
                    if part := shapely.clip_by_rect(polygon, *cell):
                        box = Box.around(part.bounds)
                        corners = np.array([box, parts.get((index, cell), box)])
                        parts[index, cell] = Box(
                            *corners.min(0)[:2].tolist(), *corners.max(0)[2:].tolist()
                        )
        return parts

    def for_export(self) -> 'LabelledImagery':
        """Return an uncached copy that shows every label, inside *area* or not."""
        return replace(self, clip_to_area=False, single_pass=True)

    def within(self, index: int, box: Box, read: Box) -> 'LabelledImagery':
        """Return one mosaic, uncached, with only the files and polygons that a job needs.

        Args:
            index: The mosaic's position in ``mosaics``.
            box: The window whose labels will be read.
            read: The window whose imagery will be.
        """
        part, mosaic = copy(self), self.mosaics[index]
        moves = MOVED_REACH * isinstance(self.moved, _Warped)
        part.mosaics = [mosaic.within(read.grown(moves))]
        part.labels = part.moved = self.moved.within(mosaic, box)
        for name in ('area', 'complete', 'verdicts'):
            if (polygons := getattr(self, name)) is not None:
                setattr(part, name, polygons.within(mosaic, mosaic.window(box.grown(2))))
        part.keeps_images = part.keeps_labels = part.keeps_recent = False
        part._images = part._labels = CellCache()
        return part

    def move_labels(self, offsets: Offsets | None) -> None:
        """Read the labels where some offsets put them from now on, or else as they were given."""
        moved = self.labels.moved(offsets) if offsets and offsets.any() else self.labels
        if moved is not self.moved:
            self.moved = moved
            self._forget_labels()

    def read(self, index: int, box: Box) -> Pixels:
        """Read the imagery and labels of a window.

        Args:
            index: The mosaic's position in ``mosaics``.
            box: The window in that mosaic's pixels; it may extend beyond the mosaic.
        """
        return Pixels(*self.read_image(index, box), *self.read_labels(index, box))

    def read_image(self, index: int, box: Box) -> Pair:
        """Read a window's ``image`` and ``valid``, as in :class:`Pixels`.

        Args:
            index: The mosaic's position in ``mosaics``.
            box: The window in that mosaic's pixels.
        """
        mosaic = self.mosaics[index]

        def read(cell: Box) -> Pair:
            part = cell if self._fetched is None else self._fetched.get((index, cell))
            if part == cell:
                return mosaic.read(cell)
            image = np.zeros((mosaic.count, *cell.shape), mosaic.dtype)
            valid = np.zeros(cell.shape, bool)
            if part:
                image[part.within(cell)], valid[part.within(cell)] = mosaic.read(part)
            return image, valid

        cached = self.keeps_images or self.keeps_recent
        return self._images.read(index, read, box, mosaic.box) if cached else mosaic.read(box)

    def valid(self, index: int, box: Box) -> np.ndarray:
        """Mark where there is imagery; large imagery is not read just to find its nodata.

        Args:
            index: The mosaic's position in ``mosaics``.
            box: The window in that mosaic's pixels.
        """
        fetched = self._fetched is None or any((index, c) in self._fetched for c in box.cells(CELL))
        if self.keeps_images and fetched:
            return self.read_image(index, box)[1]
        return self.mosaics[index].covered(box)

    def _cached(self, kind: object, index: int, read: Callable[[Box], Any], box: Box) -> Any:
        if not (self.keeps_labels or self.keeps_recent):
            return read(box)
        return self._labels.read((kind, index), read, box, self.mosaics[index].box)

    def read_labels(self, index: int, box: Box) -> Pair:
        """Read a window's ``mask`` and ``fixed``, as in :class:`Pixels`.

        Args:
            index: The mosaic's position in ``mosaics``.
            box: The window in that mosaic's pixels.
        """
        return self._cached('labels', index, partial(self._compose, self.mosaics[index]), box)

    def read_ids(self, index: int, box: Box) -> np.ndarray:
        """Read int16 ``(H, W)`` numbers that differ between polygons of the labels or verdicts.

        Args:
            index: The mosaic's position in ``mosaics``.
            box: The window in that mosaic's pixels.
        """

        def read(part: Box) -> tuple[np.ndarray]:
            ids = self.moved.read_ids(self.mosaics[index], part)
            if self.verdicts is not None:
                reviewed = self.verdicts.rasterize_ids(self.mosaics[index], part)
                ids = np.where(ids < 0, -2 - reviewed, ids)
            return (ids.astype(np.int16),)

        return self._cached('ids', index, read, box)[0]

    def read_cover(self, polygons: PolygonIndex, index: int, box: Box) -> np.ndarray:
        """Mark the pixels of a window that some polygons cover, as bool ``(H, W)``.

        Args:
            polygons: They are cached as the labels are.
            index: The mosaic's position in ``mosaics``.
            box: The window in that mosaic's pixels.
        """

        def read(part: Box) -> tuple[np.ndarray]:
            return (polygons.rasterize(self.mosaics[index], part) != 0,)

        return self._cached(polygons, index, read, box)[0]

    def _compose(self, mosaic: Mosaic, box: Box) -> Pair:
        mask, fixed = self.moved.read(mosaic, box), np.zeros(box.shape, bool)
        if self.complete is not None:
            fixed = self.complete.rasterize(mosaic, box).view(bool)
        if self.area is not None:
            inside = self.area.rasterize(mosaic, box).view(bool) | fixed
            if self.labels.background:
                mask *= ~inside | (mask != UNMAPPED)
            if self.clip_to_area:
                mask[~inside] = UNMAPPED
        if self.verdicts is not None:
            verdict = self.verdicts.rasterize(mosaic, box, IGNORE)
            np.copyto(mask, verdict, where=verdict < REJECTED)
            fixed |= verdict == REJECTED
            if self.labels.background or len(self.labels.legend.names) == 2:  # 0 is background.
                mask[(verdict == REJECTED) & (mask == UNMAPPED)] = 0
        return mask, fixed
