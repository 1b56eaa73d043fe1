"""Reading imagery and labels: rasters, mosaics, vectors, masks and legends. No torch."""

from .boxes import Box
from .finding.scenes import find_scenes
from .labelled import LabelledImagery, LabelSource
from .legend import CLASS_INDEX, IGNORE, UNMAPPED, Legend, key
from .masks import MaskLabels
from .mosaics import Mosaic, footprints, make_mosaics
from .polygons import PolygonIndex, concat_polygons, file_outlines, to_mosaic_crs
from .scenes import ImageSource, Scene
from .vectors.labels import VectorLabels
