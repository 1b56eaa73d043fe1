"""Writing frames of our own as GeoPackage layers."""

import warnings
from pathlib import Path

import pandas as pd
import pyogrio

from .tables import free_name


def write_geopackage_layer(frame: pd.DataFrame, path: Path, name: str, **options: object) -> None:
    """Add a layer to a GeoPackage of version 1.2, which old QGIS opens without a warning."""
    own = {
        'FID': free_name('fid', frame.columns),
        'GEOMETRY_NAME': free_name('geom', frame.columns),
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
