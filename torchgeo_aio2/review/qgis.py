"""Layer styles and a project with which QGIS becomes a review tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import CRS

from ..sources import Mosaic
from ..sources.offsets import metres_per_unit
from .templates import render

#: The vector layers, from the top.
LAYERS = ('additions', 'removals', 'labels')
#: Outline colour and button label of each verdict.
VERDICT_LOOKS = {
    'pending': ('255,200,0', None),
    'accept': ('0,200,80', 'Accept'),
    'reject': ('230,30,30', 'Reject'),
    'unsure': ('200,90,255', 'Unsure'),
}


@dataclass(frozen=True)
class Imagery:
    """A raster layer of the project.

    Attributes:
        file: The name of a file beside the project.
        crs: None if it is unknown.
        ranges: The values shown as black and as full brightness, for each displayed band.
    """

    file: str
    crs: CRS | None
    ranges: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class View:
    """A group of layers: imagery, and the polygons on it.

    Attributes:
        imagery: The raster layers.
        source: In pixel space, the image whose polygons are shown; None shows all.
    """

    imagery: Sequence[Imagery]
    source: str | None = None


def _sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _expression_text(text: str) -> str:
    return _sql_text(text.replace('\\', '\\\\'))


def _style_values(
    classes: list[dict[str, Any]], mosaic: Mosaic, source: str | None = None
) -> dict[str, Any]:
    ids = ', '.join(f'{_expression_text(row["name"])}, {row["id"]}' for row in classes)
    added = [row['name'] for row in classes if row['corrected']]
    defaults = {
        'verdict': "'accept'",  # Whoever draws a shape vouches for it.
        'class_name': _expression_text(added[0]),
        'class_id': f'map_get(map({ids}), "class_name")',
    } | ({'source': _expression_text(source)} if source else {})
    # One matrix for the whole site is exact enough to draw by.
    centre = np.array([mosaic.transform @ (mosaic.box.x1 / 2, mosaic.box.y1 / 2)])
    rows = np.linalg.inv(metres_per_unit(centre, mosaic.crs)[0]).tolist()
    x, y = (f'{east:.9e} * "dx_m" + {north:.9e} * "dy_m"' for east, north in rows)
    move = {'moved': f'translate($geometry, {x}, {y})', 'unit': 'm' if mosaic.crs else 'px'}
    return {'verdicts': VERDICT_LOOKS, 'class_names': added, 'defaults': defaults, **move}


def styles(classes: list[dict[str, Any]], mosaic: Mosaic) -> dict[str, str]:
    """Return the QML of each of ``LAYERS``.

    Args:
        classes: Each class's ``id``, ``name`` and whether it is ``corrected``, for the form.
        mosaic: The imagery whose CRS the layers have.
    """
    values = _style_values(classes, mosaic)
    return {name: render('style.qml', layer=name, values=values) for name in LAYERS}


def write_project(
    path: Path,
    geopackage: str,
    mosaic: Mosaic,
    extent: Sequence[float],
    views: Sequence[View],
    classes: list[dict[str, Any]],
    has_sample: bool,
) -> None:
    """Write a QGIS project for reviewing a GeoPackage.

    Args:
        path: The ``.qgs`` file.
        geopackage: The name of the review file beside it.
        mosaic: The imagery whose CRS the project and the polygons have.
        extent: The first map view, as (xmin, ymin, xmax, ymax) in that CRS.
        views: The layer groups; only the first starts visible.
        classes: Each class's ``id``, ``name`` and whether it is ``corrected``, for the form.
        has_sample: Whether some additions are a random sample, which gets a layer of its own.
    """
    groups = [
        {
            'name': Path(view.source).name if view.source else None,
            'subset': [f'"source" = {_sql_text(view.source)}'] if view.source else [],
            'imagery': view.imagery,
            **_style_values(classes, mosaic, view.source),
        }
        for view in views
    ]
    values = {
        'geopackage': geopackage,
        'crs': mosaic.crs,
        'extent': extent,
        'layers': ('sample', *LAYERS) if has_sample else LAYERS,
    }
    text = render('project.qgs', title=path.stem, groups=groups, **values)
    path.write_text(text, encoding='utf-8')
