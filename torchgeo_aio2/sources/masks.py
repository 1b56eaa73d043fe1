"""Raster labels: matching masks to images, and reading them on the image's pixel grid."""

import logging
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from geopandas import GeoDataFrame
from rasterio import DatasetReader
from rasterio.warp import reproject, transform

from ..errors import InputError, listing
from .boxes import Box
from .geometry import polygonize, transformed
from .headers import Georeference, RasterHeader
from .labelled import LabelSource
from .legend import IGNORE, UNMAPPED, Classes, Key, Legend, key, mask_legend
from .mosaics import Mosaic, footprints
from .opening import read_raster
from .pairing import pair_masks, single_mosaic
from .polygons import PolygonIndex, concat_polygons
from .rasters import COLOUR, NODATA, colour_code, palette, read_codes, runs
from .scenes import PLANE, Images, ImageSource
from .sizes import ObjectSample

log = logging.getLogger(__name__)

#: The code of pixels that no mask covers.
UNCOVERED = np.iinfo(np.int32).min
#: Masks of one place are different ones if this share of their objects' pixels, and more, differ.
DISAGREEMENT, LEAST_DIFFERENCE = 0.1, 16
#: The objects' size is taken from at most this many squares of the masks.
SIZE_SQUARES = 16


def _is_jpeg(raster: DatasetReader) -> bool:
    return raster.driver == 'JPEG' or raster.profile.get('compress') == 'jpeg'


class MaskLabels(LabelSource):
    """Labels from raster masks, resampled to the pixel grid of the imagery where necessary."""

    def __init__(
        self,
        files: Sequence[RasterHeader],
        mosaics: Sequence[Mosaic],
        classes: Classes | None,
        argument: str,
        predict_only: Collection[ImageSource] = (),
        removed: GeoDataFrame | None = None,
    ) -> None:
        """Match masks with images: by location if both are georeferenced, else by file name.

        Args:
            files: The mask files.
            mosaics: The imagery to match them with.
            classes: The user's `classes` setting, a list or a map.
            argument: The setting that named the masks, for messages.
            predict_only: Scenes that are not known to have masks, so are never matched by name.
            removed: Objects that are background now, because their removal has been accepted.
        """
        self.mosaics, self.classes, self.argument = mosaics, classes, argument
        self.removed: PolygonIndex | None = (
            PolygonIndex(removed) if removed is not None and len(removed) else None
        )
        listed = list(classes or ())
        self.keep = frozenset(key(value) for value in listed)
        self.by_colour = any(colour_code(value) is not None for value in listed)
        self.places = {file.path: file.place for file in files}
        for path, place in self.places.items():
            if place.transform and not place.crs:
                self.places[path] = replace(place, crs=mosaics[0].crs)
        scenes = [scene for mosaic in mosaics for scene in mosaic.scenes]
        if images := {scene.path for scene in scenes} & self.places.keys():
            raise InputError(
                f'{min(images)} is among both the images and the {argument}. Name each with its '
                'own folder or glob.'
            )
        self.matches, rivals = pair_masks(self.places, mosaics, predict_only, argument)
        for pair, (mosaic, box) in rivals.items():
            self._require_agreement(*pair, mosaic, box)
        self.unmatched = [path for path, found in self.matches.items() if not found]

    def _require_agreement(self, a: Path, b: Path, mosaic: Mosaic, box: Box) -> None:
        """Refuse two masks of a scene that differ, since nothing says which of them is meant."""
        outlines = [(m, m.outlines([m.box])) for m in (self._mosaic(a), self._mosaic(b))]
        shared = shapely.intersection_all(concat_polygons(outlines, mosaic).geometry)
        region = Box(*map(round, shapely.bounds(transformed(shared, ~mosaic.transform)))) & box
        tiles, counts = list(region.tiles((1024, 1024))), np.zeros(2)
        for tile in tiles[:: -(-len(tiles) // SIZE_SQUARES) or 1]:
            one, other = (self._warp(path, mosaic, box, tile & region) for path in (a, b))
            both = (one >= 0) & (other >= 0)
            counts += np.count_nonzero(both & (one != other)), np.count_nonzero(both & (one > 0))
        if counts[0] > DISAGREEMENT * counts[1] + LEAST_DIFFERENCE:
            raise InputError(
                f'{self.argument}: the masks {a} and {b} overlap and disagree. For several dates, '
                'give each mask the name or folder of its image. For several classes, combine '
                'them in one mask, with a value for each class.'
            )

    def _mosaic(self, path: Path) -> Mosaic:
        return single_mosaic(path, self.places[path])

    def within(self, mosaic: Mosaic, box: Box) -> 'MaskLabels':
        part, scenes = copy(self), (mosaic.scenes[i].path for i in mosaic.hits(box))
        part.matches = {path: self.matches[path] for path in scenes}
        part.places = {mask: self.places[mask] for own in part.matches.values() for mask in own}
        if self.removed is not None:
            part.removed = self.removed.within(mosaic, mosaic.window(box.grown(2)))
        part.mosaics, part.unmatched = [], []
        vars(part).pop('sample', None)
        return part

    def files(self) -> dict[str, list[dict]]:
        return {'masks': [{'path': path} for path in self.places]}

    def require_any(self, where: Images) -> None:
        """Raise if no image has a mask, and warn of those that have none."""
        if len(self.unmatched) == len(self.matches):
            path = next(iter(self.places))
            mask = self._mosaic(path)
            if not (mask.georeferenced and self.mosaics[0].georeferenced):
                raise InputError(
                    f'{self.argument}: no mask in {where} matches an image. With no georeference, '
                    f'a mask needs the same name as its image, such as {self.unmatched[0].stem}'
                    f'{path.suffix} for {self.unmatched[0]}. Rename them.'
                )
            both = (footprints([mosaic])[0] for mosaic in (mask, self.mosaics[0]))
            spans = [outline.total_bounds.round(6).tolist() for outline in both]
            raise InputError(
                f'{self.argument}: no mask in {where} matches an image, by place or by name. '
                f'{path} spans {spans[0]} and {self.unmatched[0]} lies in {spans[1]}.'
            )
        if self.unmatched:
            log.warning(f'Not taught, for lack of a mask: {listing(self.unmatched)}')

    @cached_property
    def found(self) -> Mapping[int, Path]:
        """Each code that occurs on the imagery, with a file in which it does."""
        if not self.classes:  # Indices mean nothing where palettes differ.
            palettes = {bytes(p) for m in self.places if (p := read_raster(m, palette)) is not None}
            self.by_colour = len(palettes) > 1
        found = self._scan()
        if not self.by_colour and not self.classes and max(found, default=0) >= COLOUR:
            self.by_colour = True
            found = self._scan()
        named = all(not isinstance(key(value), int) for value in self.classes or ())
        if named and len(found) == 2 and NODATA in found and max(found) > 0:
            self.keep |= {0}  # GIS programs declare the background of a rasterized layer so.
            found = self._scan()
        return found

    def _scan(self) -> dict[int, Path]:
        found: dict[int, Path] = {}
        for mosaic in self.mosaics:
            for scene, box in zip(mosaic.scenes, mosaic.boxes, strict=True):
                for path in self.matches[scene.path]:
                    for tile in box.tiles((1024, 1024)):
                        codes = self._warp(path, mosaic, box, tile & box)
                        found = dict.fromkeys(np.unique(runs(codes)[1]).tolist(), path) | found
        found.pop(UNCOVERED, None)
        return found

    def own_legend(self) -> Legend:
        """Build a legend from the codes in these masks and the `classes` setting."""
        self._refuse_lossy()
        return mask_legend(self.found, self.classes)

    def _refuse_lossy(self) -> None:
        listed = isinstance(self.classes, Mapping) and self.found.keys() <= {*self.keep, NODATA}
        if len(self.found) <= 2 or listed:
            return
        for path in dict.fromkeys(self.found.values()):
            if read_raster(path, _is_jpeg):
                raise InputError(
                    f'{self.argument}: {path} is a JPEG, whose lossy compression has blurred its '
                    'classes. Save masks as PNG. For black and white ones: '
                    'gdal_calc -A mask.jpg --calc "A>127" --outfile mask.tif'
                )

    def values(self) -> set[Key]:
        """Return the codes that stand for classes."""
        return {code for code in self.found if code not in (NODATA, IGNORE)}

    def use(self, legend: Legend) -> None:
        """Read with this legend from now on, refusing codes that it lacks."""
        self._refuse_lossy()
        self.legend = legend.for_masks(self.found, self.classes)

    @cached_property
    def sample(self) -> ObjectSample:
        squares = [(mosaic, box) for mosaic in self.mosaics for box in mosaic.cells(1024)]
        sample = squares[:: -(-len(squares) // SIZE_SQUARES)]
        unit, polygons, classes = self.mosaics[0].pixel_area or 1, [], []
        for mosaic, box in sample:
            mask = self.read(mosaic, box)
            shapes, values = polygonize(mask * (mask < UNMAPPED))
            scale = Affine.scale(((mosaic.pixel_area or 1) / unit) ** 0.5)
            polygons.append(transformed(shapes, scale @ mosaic.undistorted))
            classes.append(values)
        share, own = len(sample) / len(squares), self._mosaic(next(iter(self.places)))
        step = max(1, (own.pixel_area or 0) / unit) ** 0.5
        return ObjectSample(np.concatenate(polygons), np.concatenate(classes), share, step)

    def read(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        """Mosaic the masks of the scenes in a window, and map their codes to class indices."""
        codes = np.full(box.shape, UNCOVERED, np.int32)
        for i in reversed(mosaic.hits(box)):
            part = box & mosaic.boxes[i]
            for path in self.matches[mosaic.scenes[i].path]:
                own = self._warp(path, mosaic, mosaic.boxes[i], part)
                target = codes[part.within(box)]
                np.copyto(target, own, where=(own != UNCOVERED) & ((own != NODATA) | (target < 0)))
        _, values, lengths = runs(codes)
        distinct, positions = np.unique(values, return_inverse=True)
        classes = [self.legend.index.get(code, UNMAPPED) for code in distinct.tolist()]
        mask = np.array(classes, np.uint8)[positions].repeat(lengths).reshape(box.shape)
        if self.removed is not None:
            mask[(self.removed.rasterize(mosaic, box) > 0) & (mask < UNMAPPED)] = 0
        return mask

    def _warp(self, path: Path, mosaic: Mosaic, whole: Box, part: Box) -> np.ndarray:
        """Read a mask's codes on *part* of a scene at *whole*, both in the mosaic's pixels."""
        place = mosaic.transform @ Affine.translation(whole.x0, whole.y0)
        mask, image = self.places[path], Georeference(mosaic.crs, place, whole.shape)
        if mask.transform is None or not mosaic.georeferenced:
            scale = Affine.scale(image.shape[1] / mask.shape[1], image.shape[0] / mask.shape[0])
            mask = Georeference(None, scale, mask.shape)
            image = Georeference(None, Affine.identity(), image.shape)
        assert mask.transform is not None and image.transform is not None
        codes = np.full(part.shape, UNCOVERED, np.int32)
        if (offset := mask.offset_in(image, 0.49)) is not None:
            own = Box.at(whole.x0 + offset[0], whole.y0 + offset[1], mask.shape)
            if (shared := part & own).area:
                window = shared.window(own)
                codes[shared.within(part)] = read_codes(path, window, self.by_colour, self.keep)
            return codes

        target = image.transform @ Affine.translation(part.x0 - whole.x0, part.y0 - whole.y0)
        crs = [p.crs or image.crs or mask.crs or PLANE for p in (image, mask)]
        height, width = part.shape
        outline = [target @ (width * x / 4, height * y / 4) for x in range(5) for y in range(5)]
        columns, rows = ~mask.transform @ np.array(transform(*crs, *np.transpose(outline)))
        own = Box.at(0, 0, mask.shape)
        needed = Box(*map(int, (columns.min(), rows.min(), columns.max(), rows.max())))
        if (needed := needed.grown(3) & own).area:
            source = read_codes(path, needed.window(own), self.by_colour, self.keep)
            corner = mask.transform @ Affine.translation(needed.x0, needed.y0)
            frames = {'src_crs': crs[1], 'dst_crs': crs[0], 'dst_transform': target}
            reproject(source, codes, corner, init_dest_nodata=False, tolerance=0, **frames)
        return codes
