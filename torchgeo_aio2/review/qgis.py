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
    """A raster layer: a file beside the project, and each band's display range."""

    file: str
    crs: CRS | None
    ranges: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class View:
    """Imagery with the polygons on it: all of them or, in pixel space, one *source*'s."""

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
    """Write a project for a GeoPackage beside it; only the first view starts visible."""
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
