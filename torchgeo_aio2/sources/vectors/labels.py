"""Labels that come as polygons, rasterized on the imagery's pixels."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries
from pyproj import CRS
from pyproj.transformer import AreaOfInterest, TransformerGroup

from ...errors import InputError, listing
from ..boxes import Box
from ..geometry import clipped, repaired, transformed
from ..headers import read_header
from ..labelled import LabelSource
from ..legend import CLASS_INDEX, GIVEN_ID, UNMAPPED, Classes, Key, Legend, key, vector_legend
from ..mosaics import Mosaic, footprints
from ..offsets import Offsets, translated
from ..overlap import unchanged
from ..polygons import PolygonIndex, file_outlines, thinned_on, to_mosaic_crs
from ..scenes import Images, Scene
from ..sizes import ObjectSample
from .copying import check_readable
from .layer import Layer
from .origins import origin_field, withdrawn
from .osm import DRIVER as OSM
from .osm import is_osm, several_kinds
from .region import boxes_of
from .tables import UID
from .union import DRIVER as UNION

log = logging.getLogger(__name__)

#: The objects' size is taken from about this many.
SIZE_SAMPLE = 20_000
#: An OpenStreetMap file is read up to twice this many degrees beyond the imagery.
OSM_STEP = 0.005


def read_polygons(
    layer: Layer,
    mosaics: Sequence[Mosaic],
    columns: list[str] | None,
    counts: Counter[str] | None = None,
) -> Iterator[GeoDataFrame]:
    """Read a layer's repaired polygons near the imagery, in the first mosaic's CRS, in chunks.

    Args:
        layer: The vector layer.
        mosaics: The imagery.
        columns: The attributes to read, or None for all.
        counts: Repairs are counted in this.
    """
    if not mosaics[0].georeferenced:
        first = mosaics[0].scenes[0]
        if isinstance(first, Scene) and read_header(first.first_file[0]).by_points:
            raise InputError(
                f'{first.name} is placed only by control points (GCPs or RPCs), so it has no pixel '
                f'grid for {layer}. Warp it first: gdalwarp {first.path.name} warped.tif'
            )
        raise InputError(
            f'{mosaics[0].name} has no georeference, so {layer} cannot be laid over it. '
            'Georeference the images, or give masks as `labels`.'
        )
    for frame in layer.polygons(footprints(mosaics), columns, counts):
        yield to_mosaic_crs(frame, mosaics[0])


def on_imagery_only(layer: Layer, mosaics: Sequence[Mosaic]) -> Layer:
    """Confine an OpenStreetMap file, which may be a whole country, to the imagery's surroundings.

    Args:
        layer: A layer of any other format is read as before.
        mosaics: The imagery.
    """
    if not any(map(is_osm, (layer.path, *layer.more))) or not mosaics[0].crs:
        return layer
    bounds = shapely.total_bounds(boxes_of(footprints(mosaics), CRS(4326)))
    # In whole steps, so that the same imagery at another resolution needs no second pass.
    steps = np.floor(bounds / OSM_STEP) + np.array([-1, -1, 2, 2])
    return replace(layer, bbox=tuple((steps * OSM_STEP).round(6).tolist()))


def _log_datum_shift(layer: Layer, mosaic: Mosaic) -> None:
    """Say how far off the labels may be for lack of the best grid between two datums."""
    crs = layer.crs_in_use
    if not crs or not mosaic.crs or crs.datum == mosaic.crs.datum or crs.is_engineering:
        return
    area = AreaOfInterest(*shapely.total_bounds(boxes_of(footprints([mosaic]), CRS(4326))))
    with warnings.catch_warnings(action='ignore'):
        group = TransformerGroup(crs, mosaic.crs, always_xy=True, area_of_interest=area)
    if group.best_available or not group.transformers:
        return
    metres, pixel = group.transformers[0].accuracy, (mosaic.pixel_area or 1) ** 0.5
    grids = listing(grid.short_name for grid in group.unavailable_operations[0].grids)
    within = f'to {metres:g} m, which is {metres / pixel:.1f} pixels'
    within = within if metres > 0 else 'to an unknown number of pixels'
    log.warning(
        f'{layer} has another datum than the imagery, and the best grid between them ({grids}) is '
        f'not installed. The shift is accurate {within}. '
        'To have grids downloaded, set PROJ_NETWORK=ON.'
    )


def require_overlap(layer: Layer, polygons: PolygonIndex, mosaics: Sequence[Mosaic]) -> None:
    """Refuse polygons of which none lies on the imagery.

    Args:
        layer: The layer that they came from, for the message.
        polygons: The polygons, in the first mosaic's CRS.
        mosaics: The imagery.
    """
    tree = shapely.STRtree(file_outlines(mosaics, mosaics[0]).geometry)
    chunks = map(polygons.take, np.array_split(np.arange(len(polygons)), 1 + len(polygons) // 1000))
    if not any(tree.query(chunk, 'intersects').size for chunk in chunks):
        raise layer.no_overlap(footprints(mosaics))


@dataclass(eq=False)
class Polygons(LabelSource):
    """Labels that are polygons with classes; pixels under none of them are unmapped."""

    shapes: PolygonIndex
    legend: Legend
    background: bool = False

    def read(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        return self.shapes.rasterize(mosaic, box, UNMAPPED)

    def read_ids(self, mosaic: Mosaic, box: Box) -> np.ndarray:
        return self.shapes.rasterize_ids(mosaic, box)

    def polygons_in(self, mosaic: Mosaic, box: Box) -> tuple[np.ndarray, np.ndarray]:
        polygons, rows, window = self.shapes.near(mosaic, box)
        return transformed(clipped(polygons, window), ~mosaic.transform), self.shapes.values[rows]

    def within(self, mosaic: Mosaic, box: Box) -> 'Polygons':
        shapes = self.shapes.within(mosaic, mosaic.window(box.grown(2)))
        return Polygons(shapes, self.legend, self.background)


class VectorLabels(Polygons):
    """A vector layer's polygons, as the labels of some mosaics."""

    def __init__(
        self,
        layer: Layer,
        mosaics: Sequence[Mosaic],
        classes: Classes | None,
        class_field: str | None,
        background: bool,
        decided: GeoDataFrame | None = None,
        removed: GeoDataFrame | None = None,
    ) -> None:
        """Read the layer.

        Args:
            layer: The file.
            mosaics: The imagery.
            classes: The user's list or map.
            class_field: The attribute that holds the classes.
            background: Whether pixels under no polygon are class 0.
            decided: Verdicts; what a merge added to the layer is no label once it is rejected.
            removed: Objects whose removal has been accepted. They are no labels, unless redrawn.
        """
        self.layer, self.mosaics, self.classes = on_imagery_only(layer, mosaics), mosaics, classes
        self.class_field, self.background, self.decided = class_field, background, decided
        self.removed = removed
        #: What has been repaired or skipped, by words for the log.
        self.repairs: Counter[str] = Counter()
        values = []

        def geometry() -> Iterator[GeoDataFrame]:
            for frame in self.polygons([class_field] if class_field else [], self.repairs):
                values.append(frame[class_field] if class_field else None)
                yield thinned_on(frame[['geometry']], mosaics[0])

        self.shapes = PolygonIndex(geometry())
        self._values = pd.concat(values) if class_field else None
        _log_datum_shift(self.layer, mosaics[0])
        if self._values is not None:  # One with no class, such as a school's grounds, lies lowest.
            codes, distinct = pd.factorize(self._values)
            self.shapes.under = np.array([*(key(value) is None for value in distinct), True])[codes]
        elif self.layer.header.driver == OSM and not layer.select:
            self._require_one_kind()

    def _require_one_kind(self) -> None:
        if kinds := several_kinds(pd.concat(self.polygons(None))):
            counts = listing(f'{name} ({count:,})' for name, count in kinds.items())
            raise InputError(
                f'{self.layer} has features of several kinds: {counts}. Choose some with `where`, '
                f'such as "{max(kinds, key=kinds.__getitem__)} IS NOT NULL".'
            )

    def polygons(
        self, columns: list[str] | None, counts: Counter[str] | None = None
    ) -> Iterator[GeoDataFrame]:
        """Read the labels as the file has them now, in chunks.

        Args:
            columns: The attributes to read, or None for all.
            counts: Repairs are counted in this.
        """
        layer, first = replace(self.layer), self.mosaics[0]
        origin = removed = None
        if self.decided is not None and (self.decided['verdict'] == 'reject').any():
            origin, _ = origin_field(layer)
            if columns is not None:
                columns = [*columns, *(n for n in (origin, UID) if n in layer.header.fields)]
            decided = to_mosaic_crs(self.decided, first)
        if self.removed is not None and len(self.removed):
            removed = repaired(to_mosaic_crs(self.removed, first))
        for frame in read_polygons(layer, self.mosaics, columns, counts):
            if origin:
                frame = frame[~withdrawn(repaired(frame), origin, decided, True)]
            if removed is not None:
                frame = frame[unchanged(repaired(frame), removed, True) < 0]
            yield frame

    def require_any(self, where: Images) -> None:
        """Refuse a layer that has nothing on the imagery."""
        require_overlap(self.layer, self.shapes, self.mosaics)

    def own_legend(self) -> Legend:
        """Settle the classes from these polygons."""
        return vector_legend(self._values, self.classes, self.background)

    def values(self) -> set[Key | None]:
        """Return the features' class values; None stands for that of a layer with no classes."""
        if self._values is None:
            return {None} if len(self.shapes) else set()
        return set(map(key, self._values.dropna().unique())) - {None}

    def classify(self, frame: GeoDataFrame) -> np.ndarray:
        """Return the class of each feature."""
        if self.class_field:
            return self.legend.classify(frame[self.class_field], self.layer)
        return np.ones(len(frame), np.uint8)

    def use(self, legend: Legend) -> None:
        """Read with this legend from now on, refusing values that it lacks."""
        self.legend = legend
        if self._values is not None:
            self.shapes.values = legend.classify(self._values, self.layer)

    @cached_property
    def sample(self) -> ObjectSample:
        step, first = max(1, len(self.shapes) // SIZE_SAMPLE), self.mosaics[0]
        rows = np.arange(0, len(self.shapes), step)
        polygons = transformed(self.shapes.take(rows), first.undistorted @ ~first.transform)
        return ObjectSample(polygons, self.shapes.values[rows], 1 / step)

    def hull(self, margin: float) -> PolygonIndex:
        """Return the polygons' convex hull, widened by *margin* pixels."""
        corners = (shapely.get_coordinates(shapes.to_numpy()) for shapes in self.shapes.chunks())
        parts = [shapely.linestrings(xy).convex_hull for xy in corners if len(xy)]
        hulls = [shapely.GeometryCollection(parts).convex_hull] if parts else []
        distance = margin * max(self.mosaics[0].resolution)
        widened = shapely.buffer(np.array(hulls, object), distance, join_style='mitre')
        return PolygonIndex(GeoDataFrame(geometry=widened, crs=self.shapes.crs))

    def moved(self, offsets: Offsets) -> 'Polygons':
        def onto_imagery(shapes: GeoSeries) -> GeoSeries:
            return translated(shapes, offsets.of(shapes.to_frame('geometry')))

        return Polygons(self.shapes.changed(onto_imagery), self.legend, self.background)

    def features(self) -> Iterator[GeoDataFrame]:
        own_ids = replace(self.layer).ids()
        for frame in self.polygons(None):
            ids = own_ids(frame.index.to_numpy())
            yield frame.assign(**{CLASS_INDEX: self.classify(frame), GIVEN_ID: ids})

    def files(self) -> dict[str, list[dict]]:
        layer, crs = self.layer, self.layer.crs_in_use
        file = {'path': layer.path, 'layer': layer.header.name, 'crs': crs and crs.to_wkt()}
        settings: dict = {'class_field': self.class_field, 'line_width': layer.line_width}
        settings |= {'where': layer.select, 'bbox': layer.bbox}
        if layer.header.driver == UNION:
            file['layer'] = layer.name
        files = {'vector_labels': [file | settings]}
        if layer.more:
            files['further_labels'] = [{'path': path} for path in layer.more]
        return files

    def check_exportable(self) -> None:
        check_readable(self.layer)
        self.layer.ids()
