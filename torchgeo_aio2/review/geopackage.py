"""The format of ``corrections.gpkg``."""

import json
import re
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import pyogrio
from geopandas import GeoDataFrame
from pyogrio.errors import DataLayerError, DataSourceError

from ..errors import InputError
from ..files import existing
from ..sources.vectors.gdal import plain_path, write_geopackage_layer

FORMAT_VERSION = 2
VERDICTS = ('pending', 'accept', 'reject', 'unsure')
ADDITION_FIELDS = {
    'uid': object,
    'class_id': 'int32',
    'class_name': object,
    'score': 'float64',
    'area_m2': 'float64',
    'source': object,
    'verdict': object,
    'note': object,
    'flags': object,
    'sample': 'int16',
}
REMOVAL_FIELDS = ['uid', 'given_id', 'class_id', 'class_name', 'score', 'verdict', 'note']
REMOVAL_FIELDS += ['dx_m', 'dy_m', 'source', 'checksum']
#: The fields that ``labels`` has besides the user's attributes.
LABEL_FIELDS = ('class_id', 'class_name', 'origin', 'given_id', 'dx_m', 'dy_m')
#: The fields of ``run`` that hold JSON.
JSON_FIELDS = ('configuration', 'inputs', 'classes', 'training', 'thumbnails')


def write_layer(path: Path, name: str, rows: GeoDataFrame, append: bool = False) -> None:
    """Write polygons to a layer of a new review file.

    Args:
        path: The GeoPackage.
        name: ``additions``, whose other columns than ``ADDITION_FIELDS`` are left out; ``labels``;
            or ``removals``.
        rows: The polygons.
        append: Whether the layer has rows already.
    """
    if name == 'additions':
        rows = rows[[*ADDITION_FIELDS, 'geometry']].astype(ADDITION_FIELDS)
    if name == 'removals':
        rows = rows.astype(
            dict.fromkeys(['uid', 'verdict', 'note', 'source', 'checksum'], 'string')
        )
    # A layer that is not declared so loses its geometry when empty, or on a multipart edit.
    multi = {'geometry_type': 'MultiPolygon', 'promote_to_multi': True}
    write_geopackage_layer(rows, path, name, **multi, use_arrow=name != 'additions', append=append)


def write_run(path: Path, run: dict[str, Any], styles: dict[str, str]) -> None:
    """Finish a review file whose layers have been written.

    Args:
        path: The GeoPackage.
        run: The one row of the table ``run``; ``JSON_FIELDS`` are serialised.
        styles: The QML of each layer, by its name.
    """
    row = {'format_version': FORMAT_VERSION, 'package_version': version('torchgeo-aio2')} | {
        name: json.dumps(value, default=str, ensure_ascii=False) if name in JSON_FIELDS else value
        for name, value in run.items()
    }
    write_geopackage_layer(pd.DataFrame([row]), path, 'run')
    rows = [
        {
            'f_table_catalog': '',
            'f_table_schema': '',  # QGIS skips a row that has NULL here.
            'f_table_name': name,
            'f_geometry_column': pyogrio.read_info(plain_path(path), name)['geometry_name'],
            'styleName': name,
            'styleQML': style,
            'styleSLD': '',
            'useAsDefault': True,
            'description': '',
            'owner': '',
            'ui': '',
            'update_time': datetime.now(UTC).replace(microsecond=0),
        }
        for name, style in styles.items()
    ]
    write_geopackage_layer(pd.DataFrame(rows), path, 'layer_styles')


def _file(path: str | Path) -> str:
    return plain_path(existing(path, 'review file'))


def read_table(path: str | Path, layer: str, **options: Any) -> GeoDataFrame:
    """Read one layer of a review file in place, so that edits still in its WAL file count.

    Args:
        path: The GeoPackage.
        layer: A layer or table, such as ``additions``, ``labels`` or ``run``.
        **options: Passed to ``pyogrio.read_dataframe``.

    Returns:
        The rows, indexed by feature id.
    """
    try:
        return pyogrio.read_dataframe(
            _file(path), layer, fid_as_index=True, on_invalid='fix', **options
        )
    except (DataSourceError, DataLayerError) as error:
        raise InputError(
            f'{path} is not a review file: its layer {layer!r} cannot be read ({error}). '
            'Name a corrections.gpkg that an export wrote.'
        ) from error


def read_run(path: str | Path) -> dict[str, Any]:
    """Read what a review file says about the run that made it."""
    run = read_table(path, 'run').iloc[0].to_dict()
    if run['format_version'] > FORMAT_VERSION:
        raise InputError(
            f'{path} has format version {run["format_version"]}, and this torchgeo-aio2 reads up '
            f'to {FORMAT_VERSION}. Upgrade it.'
        )
    return run | {name: json.loads(run[name]) for name in JSON_FIELDS}


def last_changes(path: str | Path) -> dict[str, str]:
    """Read when each table of a review file was last written, in UTC."""
    query = "SELECT table_name, last_change || '' FROM gpkg_contents"  # As text, not as a date.
    return dict(pyogrio.read_dataframe(_file(path), sql=query).to_numpy())


def round_number(path: Path) -> int:
    """Return the round that a file or its sidecar belongs to, or 0 if it is none of ours."""
    match = re.fullmatch(r'corrections(?:-(\d+))?\..*', path.name)
    return int(match[1] or 1) if match else 0


def earlier_rounds(directory: Path) -> list[Path]:
    """List a folder's review files, oldest first."""
    # A spare copy, such as corrections.old.gpkg, is no round.
    files = (path for path in directory.glob('corrections*.gpkg') if '.' not in path.stem)
    return sorted(filter(round_number, files), key=round_number)


def next_stem(directory: Path) -> str:
    """Return the next round's file stem, numbered after any that has left a file in the folder."""
    last = max(map(round_number, directory.glob('corrections*')), default=0)
    return f'corrections-{last + 1}' if last else 'corrections'
