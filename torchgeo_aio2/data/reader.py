"""Building a LabelledImagery from the settings that name a user's files."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame, GeoSeries

from ..errors import InputError, listing
from ..review.removals import decide_removals
from ..review.rounds import Series, find_series
from ..review.verdicts import decide
from ..sources import LabelSource, MaskLabels, Mosaic, PolygonIndex, make_mosaics
from ..sources.finding.files import find_rasters
from ..sources.finding.scenes import find_scenes
from ..sources.labelled import REJECTED, LabelledImagery
from ..sources.legend import CLASS_INDEX, Classes, Legend
from ..sources.resampling import at_resolution, within_resolutions
from ..sources.scenes import Images, Nodata, Scene
from ..sources.vectors.finding import is_vector
from ..sources.vectors.labels import VectorLabels, read_polygons, require_overlap
from ..sources.vectors.layer import Layer, parse_crs
from ..tuning import MARGIN_OBJECTS, MARGIN_PIXELS

log = logging.getLogger(__name__)

Labels = str | Path | Sequence[str | Path]


@dataclass
class SourceReader:
    """Opens a user's imagery, labels, areas and reviews.

    The fields are the settings of :class:`SceneDataModule` of the same names, except these.

    Attributes:
        vectors: A template with the options for vector files; its path is set for each file.
        resolution: Metres a pixel, once it is known; None for the files' own grid.
        resolutions: The finest and coarsest that a network knows. With no *resolution*, imagery
            that is far from them is resampled.
        trained: The classes of the checkpoint that an export searches with. Its map may then
            lack some of them, or all objects.
    """

    images_crs: str | None
    bands: Sequence[int | str] | None
    vectors: Layer
    class_field: str | None
    classes: Classes | None
    unlabelled: Literal['background', 'ignore']
    area: str | None
    complete_areas: str | None
    reviews: Sequence[str]
    nodata: Nodata = None
    resolution: float | None = None
    resolutions: Sequence[float] | None = None
    trained: Legend | None = None

    def __post_init__(self) -> None:
        if self.unlabelled not in ('background', 'ignore'):
            raise InputError(f"unlabelled={self.unlabelled!r} must be 'background' or 'ignore'.")
        if (width := self.vectors.line_width) is not None and width <= 0:
            raise InputError(f'line_width={width} must be a positive number of metres.')

    def scenes(self, images: Images, argument: str, labels: Labels | None = None) -> list[Scene]:
        """Find and inspect images.

        Args:
            images: A file, folder, glob or list. An inner list holds the bands of one scene.
            argument: The setting that named them, for messages.
            labels: If vectors, they lend their CRS to images that have a transform but no CRS, and
                their extent to a tile server.
        """
        crs = parse_crs(self.images_crs, 'images_crs') if self.images_crs else None
        places = partial(self._places, labels)
        scenes = find_scenes(images, argument, self.bands, crs, self.nodata, places)
        if scenes[0].transform and scenes[0].crs is None and labels and is_vector(labels):
            crs = self._layer(labels, 'labels').crs_in_use
            assert crs is not None
            log.info(f'{argument}: the files name no CRS; taking that of the labels, {crs.name}.')
            scenes = [replace(scene, crs=crs) for scene in scenes]
        return scenes

    def _places(self, labels: Labels | None) -> GeoSeries | None:
        """Return the shapes that say which part of a tile server is wanted."""
        if self.area:
            return pd.concat(
                Layer(str(self.area), 'area', crs=self.vectors.crs).polygons((), [])
            ).geometry
        if labels and is_vector(labels):
            return pd.concat(self._layer(labels, 'labels').polygons((), [])).geometry
        return None

    def mosaics(self, scenes: Sequence[Scene]) -> list[Mosaic]:
        """Join scenes into mosaics at the working resolution."""
        if metres := self.resolution or (self.resolutions and self.resolutions[1]):
            scenes = [scene.for_resolution(metres) for scene in scenes]
        if self.resolution is None and self.resolutions:
            return within_resolutions(make_mosaics(scenes), self.resolutions)
        return at_resolution(make_mosaics(scenes), self.resolution)

    def _layer(self, where: Labels, argument: str) -> Layer:
        path, *more = map(str, [where] if isinstance(where, str | Path) else where)
        return replace(self.vectors, path=path, more=tuple(more), argument=argument)

    def labels(
        self,
        where: Labels,
        argument: str,
        mosaics: Sequence[Mosaic],
        predict_only: Collection[Scene],
        decided: GeoDataFrame | None,
        removed: GeoDataFrame | None,
    ) -> VectorLabels | MaskLabels:
        """Open vector labels or masks; call their ``use`` with a legend before reading.

        Args:
            where: Vector files or masks: files, folders or globs.
            argument: The setting that named them, for messages.
            mosaics: The imagery that they label.
            predict_only: Scenes that no mask is matched with by name.
            decided: The accepted and rejected objects of earlier rounds; only vector labels use it.
            removed: The given objects whose removal has been accepted.
        """
        if is_vector(where, argument):
            layer, background = self._layer(where, argument), self.unlabelled == 'background'
            return VectorLabels(
                layer, mosaics, self.classes, self.class_field, background, decided, removed
            )
        if self.vectors.select and argument == 'labels':
            raise InputError(f'`where` chooses vector features, but {where} holds masks.')
        entries = [where] if isinstance(where, str | Path) else where
        files = {own.path: own for entry in entries for own in find_rasters(entry, argument)}
        masks = [files[path] for path in sorted(files)]
        return MaskLabels(masks, mosaics, self.classes, argument, predict_only, removed)

    def imagery(
        self,
        scenes: Sequence[Scene],
        where: Labels | None,
        argument: str = 'labels',
        legend: Legend | None = None,
        *,
        reviewed: bool = True,
        single_pass: bool = False,
        predict_only: Collection[Scene] = (),
    ) -> LabelledImagery:
        """Put scenes and their labels together.

        Args:
            scenes: The imagery.
            where: Its labels; only an export can do without.
            argument: The setting that named them. `area` applies only if it is ``labels``.
            legend: The classes; default those that these labels suggest.
            reviewed: Whether verdicts amend the labels.
            single_pass: Whether this is for an export, which sees every label.
            predict_only: Scenes that no mask is matched with by name.
        """
        mosaics = self.mosaics(scenes)
        reviewed = reviewed and bool(self.reviews)
        if reviewed and (self.rounds.crs is None) != (mosaics[0].crs is None):
            raise InputError(
                f'reviews: of {self.reviews[0]} and {mosaics[0].name}, only one is '
                'georeferenced. Use reviews that were exported from this imagery.'
            )
        decided = self.rounds if reviewed else None
        labels, training = LabelSource(), legend is None and self.trained is None
        if where:
            removed = self.removals.query('verdict == "accept"') if reviewed else None
            labels = self.labels(where, argument, mosaics, predict_only, decided, removed)
            if not single_pass:
                self._require_any(labels, where)
            labels.use(legend or self._legend(labels))
        elif self.trained:
            labels.legend = self.trained
        else:
            raise InputError('Set `labels` to a vector file, or a mask file or folder.')
        area = self._areas(self.area, 'area', mosaics, training) if argument == 'labels' else None
        clip = area is not None and not single_pass
        if area is None and isinstance(labels, VectorLabels):
            typical = labels.object_size.typical if labels.object_size else 0
            area = labels.hull(max(MARGIN_PIXELS, MARGIN_OBJECTS * typical))
        complete = self._areas(self.complete_areas, 'complete_areas', mosaics, training)
        verdicts = self._verdicts(labels.legend) if reviewed else None
        return LabelledImagery(mosaics, labels, area, complete, verdicts, clip, single_pass)

    def _require_any(self, labels: VectorLabels | MaskLabels, where: Labels) -> None:
        try:
            labels.require_any(where)
        except InputError as error:
            if self.trained is None:
                raise
            log.warning(f'All objects count as missing, for the map has none here. {error}')

    def _legend(self, labels: VectorLabels | MaskLabels) -> Legend:
        if self.trained and self.classes is None and labels.values() <= self.trained.index.keys():
            return self.trained
        return labels.own_legend()

    def _areas(
        self, path: str | None, argument: str, mosaics: Sequence[Mosaic], must_overlap: bool
    ) -> PolygonIndex | None:
        if path is None:
            return None
        layer = Layer(str(path), argument, crs=self.vectors.crs)
        polygons = PolygonIndex(read_polygons(layer, mosaics, []))
        if must_overlap and argument == 'area':
            require_overlap(layer, polygons, mosaics)
        return polygons

    @cached_property
    def rounds(self) -> GeoDataFrame:
        """The objects that `reviews`, and the rounds that belong with them, accept or reject."""
        return decide(self._series)

    @cached_property
    def removals(self) -> GeoDataFrame:
        """The removals that they accept or reject."""
        return decide_removals(self._series)

    @cached_property
    def _series(self) -> Series:
        return find_series(self.reviews)

    def decided(self, legend: Legend) -> GeoDataFrame:
        """Return accepted and rejected additions, with the legend's class in ``CLASS_INDEX``."""
        rows = self.rounds
        accepted = (rows['verdict'] == 'accept').to_numpy()
        indices = np.full(len(rows), REJECTED, np.uint8)
        values = pd.Series(rows['value'][accepted].tolist(), dtype=object, name='class_name')
        indices[accepted] = legend.renumber(values, f'reviews: {listing(self.reviews)}')
        return rows.assign(**{CLASS_INDEX: indices})

    def _verdicts(self, legend: Legend) -> PolygonIndex:
        rows = self.decided(legend)
        return PolygonIndex(rows, rows[CLASS_INDEX].to_numpy())
