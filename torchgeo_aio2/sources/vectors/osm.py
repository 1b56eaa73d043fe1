"""OpenStreetMap files. They have no index, so the part that is wanted is extracted once."""

import os
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pandas as pd
import pyogrio

from ...files import scratch_folder
from . import gdal
from .tables import Header

DRIVER = 'OSM'
#: Fields that say nothing about what a feature is.
_NO_KINDS = {'osm_id', 'osm_way_id', 'name', 'type', 'other_tags', 'z_order', 'geometry'}


def is_osm(path: str) -> bool:
    """Say whether a file is OpenStreetMap's XML or PBF."""
    return path.lower().endswith(('.osm', '.pbf'))


def read_header(path: str, name: str, bbox: tuple[float, ...] | None) -> Header:
    """Describe a temporary copy of a layer's features in a box.

    Args:
        path: The file.
        name: One of GDAL's layers, such as ``multipolygons``.
        bbox: In degrees; None for all.
    """
    return _extract(path, name, bbox, os.path.exists(path) and os.stat(path).st_mtime_ns)


@lru_cache(8)
def _extract(path: str, name: str, bbox: tuple[float, ...] | None, _: int) -> Header:
    folder = Path(scratch_folder())
    # GDAL's own index takes only rising, positive ids, which editors do not write.
    options = {} if path.lower().endswith('.pbf') else {'USE_CUSTOM_INDEXING': 'NO'}
    pyogrio.set_gdal_config_options({'CPL_TMPDIR': str(folder)})  # Its index of the nodes.
    try:
        frame = pyogrio.read_dataframe(gdal.plain_path(path), name, bbox=bbox, **options)
    finally:
        pyogrio.set_gdal_config_options({'CPL_TMPDIR': None})
    gdal.write_geopackage_layer(frame, folder / 'extract.gpkg', name)
    return replace(gdal.read_header(str(folder / 'extract.gpkg'), name), driver=DRIVER)


def several_kinds(features: pd.DataFrame) -> dict[str, int]:
    """Count the features by their tags, unless there is one tag that all of them have."""
    counts = Counter({n: int(features[n].count()) for n in features if n not in _NO_KINDS})
    return {} if max(counts.values(), default=0) in (0, len(features)) else dict(+counts)
