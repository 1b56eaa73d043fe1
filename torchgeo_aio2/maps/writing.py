"""Writing vector layers."""

import logging
import warnings
from pathlib import Path

import pandas as pd
import pyogrio
from geopandas import GeoDataFrame

from ..errors import InputError, listing
from ..files import atomic
from .vectors import DRIVERS, PARQUET

log = logging.getLogger(__name__)


def write_layer(frame: GeoDataFrame, path: Path, name: str) -> None:
    """Write a GeoPackage, GeoJSON, FlatGeobuf or GeoParquet file, by its suffix."""
    suffix = path.suffix.lower()
    if suffix not in (*DRIVERS, *PARQUET):
        raise InputError(f'{path} must end in one of {listing([*DRIVERS, *PARQUET])}.')
    with atomic(path) as partial:
        if suffix in PARQUET:
            frame.to_parquet(partial, index=False)
        elif suffix == '.gpkg':
            write_geopackage_layer(frame, partial, name, use_arrow=True)
        else:
            if frame.crs and DRIVERS[suffix] == 'GeoJSON' and not frame.crs.to_epsg(100):
                log.warning(f'GeoJSON cannot name the CRS {frame.crs.name}; writing EPSG:4326.')
                frame = frame.to_crs('EPSG:4326')
            pyogrio.write_dataframe(frame, partial, name, DRIVERS[suffix], use_arrow=True)


def write_geopackage_layer(frame: pd.DataFrame, path: Path, name: str, **options: object) -> None:
    """Add a layer to a GeoPackage of version 1.2, which old QGIS opens without a warning."""
    taken = {str(column).lower() for column in frame.columns}
    own = {
        key: next(n for n in (base, f'{base}_1', f'{base}_2') if n not in taken)
        for key, base in (('FID', 'fid'), ('GEOMETRY_NAME', 'geom'))
    }
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', "'crs' was not provided")
        pyogrio.write_dataframe(
            frame,
            path,
            name,
            'GPKG',
            dataset_options={'VERSION': '1.2'},
            layer_options=own,
            **options,
        )
