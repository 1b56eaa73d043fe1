"""Labels that come as polygons, painted on the imagery's grid."""

from collections.abc import Sequence

import numpy as np
import shapely
from geopandas import GeoDataFrame

from ..errors import InputError
from ..maps.legend import UNMAPPED, Classes, Legend, vector_legend
from ..maps.vectors import Layer
from .boxes import Box
from .grids import Grid, footprints
from .scenes import Images
from .shapes import Shapes, file_outlines, reprojected


def read_polygons(layer: Layer, grids: Sequence[Grid], columns: list[str] | None) -> GeoDataFrame:
    """Read a layer's repaired polygons near the imagery, in the first grid's CRS."""
    if not grids[0].placed:
        raise InputError(
            f'{grids[0].scenes[0].path} has no georeference, so {layer} cannot be laid over it. '
            'Georeference the images, or give masks as `labels`.'
        )
    frame = layer.polygons(footprints(grids), columns)
    frame.attrs['crs'] = frame.crs
    return reprojected(frame, grids[0])


def require_overlap(layer: Layer, frame: GeoDataFrame, grids: Sequence[Grid]) -> None:
    """Refuse polygons of which none lies on the imagery."""
    files = file_outlines(grids, grids[0]).geometry
    tree, polygons = shapely.STRtree(files), frame.geometry.to_numpy()
    chunks = (polygons[start : start + 1000] for start in range(0, len(polygons), 1000))
    if not any(tree.query(chunk, 'intersects').size for chunk in chunks):
        raise layer.no_overlap(frame.attrs['crs'], frame.attrs['extent'], footprints(grids))


class VectorLabels:
    """The polygons of a set of grids."""

    legend: Legend
    shapes: Shapes

    def __init__(
        self,
        layer: Layer,
        grids: Sequence[Grid],
        classes: Classes | None,
        class_field: str | None,
        background: bool,
    ) -> None:
        """Read the layer; *background* says whether ground with no polygon is class 0."""
        self.layer, self.grids, self.classes, self.background = layer, grids, classes, background
        self.class_field = class_field
        self.frame = read_polygons(layer, grids, [class_field] if class_field else [])

    def require_any(self, where: Images) -> None:
        """Refuse a layer that has nothing on the imagery."""
        require_overlap(self.layer, self.frame, self.grids)

    def own_legend(self) -> Legend:
        """Settle the classes from these polygons."""
        values = self.frame[self.class_field] if self.class_field else None
        return vector_legend(values, self.classes, self.background)

    def classify(self, frame: GeoDataFrame) -> np.ndarray:
        """Return the class of each feature."""
        if self.class_field:
            return self.legend.classify(frame[self.class_field], self.layer)
        return np.ones(len(frame), np.uint8)

    def use(self, legend: Legend) -> None:
        """Read with this legend from now on, refusing values that it lacks."""
        self.legend = legend
        self.shapes = Shapes(self.frame[['geometry']], self.classify(self.frame))

    def hull(self, margin: int) -> Shapes:
        """Return the polygons' convex hull, widened by *margin* pixels."""
        corners = shapely.get_coordinates(self.frame.geometry.to_numpy())
        hulls = [shapely.linestrings(corners).convex_hull] if len(corners) else []
        distance = margin * max(self.grids[0].resolution)
        widened = shapely.buffer(np.array(hulls, object), distance, join_style='mitre')
        return Shapes(GeoDataFrame(geometry=widened, crs=self.frame.crs))

    def read(self, grid: Grid, box: Box) -> np.ndarray:
        """Return the classes of a window; ground with no polygon is unmapped."""
        return self.shapes.burn(grid, box, UNMAPPED)
