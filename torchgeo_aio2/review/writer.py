"""Writing one round's review files: the GeoPackage, the QGIS project and the report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from geopandas import GeoDataFrame

from ..errors import InputError
from ..files import staging
from ..sources import CLASS_INDEX, Box, to_mosaic_crs
from ..sources.legend import TRACED
from . import geopackage, qgis
from .backdrop import write_mosaics
from .inputs import ExportInputs
from .report import report_page
from .rounds import find_series, reference
from .thumbnails import thumbnails
from .verdicts import remember

log = logging.getLogger(__name__)

#: In pixel space each image needs its own layers, so a project shows only this many.
MAX_VIEWS = 100


@contextmanager
def new_round(directory: Path) -> Iterator[Path]:
    """Yield the next round's GeoPackage path in a staging folder, whose files then move up."""
    with staging(directory) as folder:
        stem = geopackage.next_stem(directory)
        yield folder / f'{stem}.gpkg'
        if geopackage.next_stem(directory) != stem:
            raise InputError(f'Another export is writing {stem} in {directory}.')
        for path in sorted(folder.iterdir(), key=lambda path: path.suffix != '.gpkg'):
            path.rename(directory / path.name)


def write_round(
    path: Path,
    inputs: ExportInputs,
    additions: GeoDataFrame,
    labels: GeoDataFrame,
    removals: GeoDataFrame,
    run: dict,
) -> None:
    """Write a GeoPackage, and its project and report beside it.

    Args:
        path: The staged path from :func:`new_round`.
        inputs: The imagery, labels and verdicts that were searched.
        additions: The layer of that name, best first.
        labels: The layer of that name; ``attrs['map_rows']`` counts the rows of the user's map.
        removals: The layer of that name.
        run: The fields of the table ``run`` that are about the model and its classes.
    """
    directory, first = path.parents[1], inputs.mosaics[0]
    run = run | {
        'coordinates': 'map' if first.georeferenced else 'pixels',
        'inputs': _describe(inputs, directory) | labels.attrs,
        'thumbnails': thumbnails(additions, labels, removals, inputs.mosaics),
    }
    labels, styles = labels.drop(columns=[CLASS_INDEX, TRACED]), qgis.styles(run['classes'], first)
    geopackage.write_corrections(path, additions, labels, removals, run, styles)
    _write_project(path, directory, inputs, additions, run['classes'])
    page = report_page(path.name, run, additions, labels, removals)
    path.with_suffix('.html').write_text(page, encoding='utf-8')


def _describe(inputs: ExportInputs, directory: Path) -> dict[str, Any]:
    files: dict = {'vector_labels': [], 'masks': []} | inputs.imagery_sets[0].labels.files()
    return {
        'images': list(dict.fromkeys(s.name for mosaic in inputs.mosaics for s in mosaic.scenes)),
        **{kind: [f | reference(f['path'], directory) for f in files[kind]] for kind in files},
        'reviews': list(inputs.reviews),
        'rounds': remember(find_series(inputs.reviews), directory),
        'exported': f'{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}',
    }


def _write_project(
    path: Path, home: Path, inputs: ExportInputs, additions: GeoDataFrame, classes: list[dict]
) -> None:
    first, folder, stem = inputs.mosaics[0], path.parent, path.stem
    if first.georeferenced:
        views = [qgis.View(write_mosaics(inputs.backdrop, folder, home, stem))]
    else:
        mosaics = {mosaic.name: mosaic for mosaic in inputs.backdrop}
        sources = list(dict.fromkeys([*additions['source'], *mosaics] if mosaics else ()))
        if len(sources) > MAX_VIEWS:
            log.warning(f'The project shows the {MAX_VIEWS} images that have the best additions.')
        views = [
            qgis.View(write_mosaics([mosaics[source]], folder, home, f'{stem}.{n}'), source)
            for n, source in enumerate(sources[:MAX_VIEWS], 1)
        ]
    # Open on the best addition: a whole large mosaic would be slow to draw.
    x, y = first.box.x1 // 2, first.box.y1 // 2
    if len(additions):
        centre = to_mosaic_crs(additions.geometry.iloc[:1], first).iloc[0].centroid
        x, y = map(int, ~first.transform @ (centre.x, centre.y))
    extent = first.outlines([Box(x, y, x, y).grown(300)])[0].bounds
    qgis.write_project(
        path.with_suffix('.qgs'),
        path.name,
        first,
        extent,
        views,
        classes,
        bool(additions['sample'].any()),
    )
