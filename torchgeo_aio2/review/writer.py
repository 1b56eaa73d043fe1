"""Writing one round's review files: the GeoPackage, the QGIS project and the report."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from geopandas import GeoDataFrame

from ..errors import InputError
from ..files import staging
from ..sources import CLASS_INDEX, Box, PolygonIndex
from ..sources.legend import TRACED
from ..sources.offsets import MOVE
from . import geopackage, qgis
from .backdrop import write_mosaics
from .inputs import ExportInputs
from .report import for_report, report_page
from .rounds import find_series, reference
from .thumbnails import best_and_worst, thumbnails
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


class Layers(NamedTuple):
    """What a round has found.

    Attributes:
        additions: The layer of that name in chunks, best first.
        labels: The layer of that name in chunks.
        removals: The layer of that name.
        given: The labels where they lie on the imagery.
        map_rows: How many of the first labels are the user's map.
    """

    additions: Iterable[GeoDataFrame]
    labels: Iterable[GeoDataFrame]
    removals: GeoDataFrame
    given: PolygonIndex
    map_rows: int


def write_round(path: Path, inputs: ExportInputs, layers: Layers, run: dict) -> None:
    """Write a GeoPackage, and its project and report beside it.

    Args:
        path: The staged path from :func:`new_round`.
        inputs: The imagery, labels and verdicts that were searched.
        layers: What was found.
        run: The fields of the table ``run`` that are about the model and its classes.
    """
    directory, first, removals = path.parents[1], inputs.mosaics[0], layers.removals
    added, given, ends = [], [], None
    for number, rows in enumerate(layers.additions):
        geopackage.write_layer(path, 'additions', rows, append=number > 0)
        added.append(for_report(rows))
        ends = best_and_worst(pd.concat([ends, rows]))
    for number, rows in enumerate(layers.labels):
        geopackage.write_layer(path, 'labels', rows.drop(columns=[CLASS_INDEX, TRACED]), number > 0)
        given.append(for_report(rows[['origin', *MOVE, 'geometry']]))
    geopackage.write_layer(path, 'removals', removals)
    additions, labels = pd.concat(added, ignore_index=True), pd.concat(given, ignore_index=True)
    del added, given

    run = run | {
        'coordinates': 'map' if first.georeferenced else 'pixels',
        'inputs': _describe(inputs, directory) | {'map_rows': layers.map_rows},
        'thumbnails': thumbnails(ends, layers.given, removals, inputs.mosaics),
    }
    geopackage.write_run(path, run, qgis.styles(run['classes'], first))
    _write_project(path, directory, inputs, additions, run['classes'])
    page = report_page(path.name, run, additions, labels, removals, first.crs)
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
    path: Path, home: Path, inputs: ExportInputs, additions: pd.DataFrame, classes: list[dict]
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
        x, y = map(int, ~first.transform @ (additions['x'][0], additions['y'][0]))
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
