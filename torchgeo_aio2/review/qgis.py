"""Layer styles and a project with which QGIS becomes a review tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyproj import CRS

from .templates import render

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


def _style_values(classes: list[dict[str, Any]], source: str | None = None) -> dict[str, Any]:
    ids = ', '.join(f'{_expression_text(row["name"])}, {row["id"]}' for row in classes)
    added = [row['name'] for row in classes if row['corrected']]
    defaults = {
        'verdict': "'accept'",  # Whoever draws a shape vouches for it.
        'class_name': _expression_text(added[0]),
        'class_id': f'map_get(map({ids}), "class_name")',
    } | ({'source': _expression_text(source)} if source else {})
    return {'verdicts': VERDICT_LOOKS, 'class_names': added, 'defaults': defaults}


def styles(classes: list[dict[str, Any]]) -> dict[str, str]:
    """Return the QML of ``additions`` and ``labels``."""
    values = _style_values(classes)
    return {name: render('style.qml', layer=name, **values) for name in ('additions', 'labels')}


def write_project(
    path: Path,
    geopackage: str,
    crs: CRS | None,
    extent: Sequence[float],
    views: Sequence[View],
    classes: list[dict[str, Any]],
) -> None:
    """Write a QGIS project for reviewing a GeoPackage.

    Args:
        path: The ``.qgs`` file.
        geopackage: The name of the review file beside it.
        crs: The CRS of the project and the polygons, if they have one.
        extent: The first map view, as (xmin, ymin, xmax, ymax) in that CRS.
        views: The layer groups; only the first starts visible.
        classes: Each class's ``id``, ``name`` and whether it is ``corrected``, for the form.
    """
    groups = [
        {
            'name': Path(view.source).name if view.source else None,
            'subset': f'|subset="source" = {_sql_text(view.source)}' if view.source else '',
            'imagery': view.imagery,
            **_style_values(classes, view.source),
        }
        for view in views
    ]
    text = render(
        'project.qgs', title=path.stem, geopackage=geopackage, crs=crs, extent=extent, groups=groups
    )
    path.write_text(text, encoding='utf-8')
