"""Writing one round's review files: the GeoPackage, the QGIS project and the report."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from geopandas import GeoDataFrame

from ..sources.boxes import Box
from ..sources.mosaics import Grid
from ..sources.masks import MaskLabels
from ..sources.polygons import Shapes, reprojected
from ..review.inputs import Subject
from ..sources.vectors.labels import VectorLabels
from ..errors import InputError
from ..files import staging
from ..review import geopackage
from ..review import qgis
from ..sources.geometry import polygonal
from ..sources.overlap import alike, covered, overlaps
from ..review.rounds import Series, find_series, reference
from ..review.verdicts import remember
from ..methods.aio2.rule import Rule
from .candidates import Options, Search
from ..review.backdrop import write_mosaics
from .given import NUMBER, given_polygons, with_class
from ..review.identity import on_todays_grids, uids, without_rejected
from .windows import Tiler
from .rasters import write_corrected_masks
from ..review.report import report_page
from ..review.thumbnails import thumbnails

log = logging.getLogger(__name__)

#: In pixel space each image needs its own layers, so a project shows only this many.
MAX_VIEWS = 100


def export_round(
    subject: Subject,
    tiler: Tiler,
    rule: Rule,
    options: Options,
    run: dict[str, Any],
    directory: Path,
    corrected_mask: bool = False,
) -> tuple[Path, GeoDataFrame] | None:
    """Search for additions and write them, under a name that no earlier round has.

    Every rank must call this. The first writes, and gets the GeoPackage's path and additions.
    """
    grids, first = subject.grids, subject.grids[0]
    decided = None if subject.decided is None else on_todays_grids(subject.decided, grids)
    labels, map_rows = _labels(subject, decided, rule)
    search = Search(tiler, rule, options, first, labels)
    additions = search.run(subject.grounds)
    if additions is None:
        return None
    if decided is not None:
        additions = without_rejected(
            additions, decided[decided['verdict'] == 'reject'], first.placed
        )
    additions = with_class(additions, additions['number'], subject.classes)
    series = find_series(subject.reviews)
    paths = [*geopackage.earlier_rounds(directory), *(own.path for own in series.rounds)]
    earlier = _earlier(list(dict.fromkeys(paths)), grids)
    additions = additions.assign(uid=uids(additions, earlier, first), verdict='pending', note=None)

    classes = [
        row | {'corrected': number in rule.classes, 'pixels': search.pixels[:, number].tolist()}
        for number, row in enumerate(subject.classes)
    ]
    run = run | {
        'coordinates': 'map' if first.placed else 'pixels',
        'inputs': _inputs(subject, series, directory) | {'map_rows': map_rows},
        'classes': classes,
        'thumbnails': thumbnails(additions, grids),
    }
    labels = with_class(labels, labels.pop(NUMBER), classes)
    with staging(directory) as folder:
        geopackage.write_corrections(
            folder / 'new.gpkg', additions, labels, run, qgis.styles(classes)
        )
        if corrected_mask:
            shapes = Shapes(additions, additions['number'].to_numpy())
            write_corrected_masks(subject.grounds, shapes, classes, folder / 'new.masks')
        stem = geopackage.next_stem(directory)
        _write_project(subject, additions, classes, folder, directory, stem)
        page = report_page(f'{stem}.gpkg', run, additions)
        (folder / 'new.html').write_text(page, encoding='utf-8')
        if geopackage.next_stem(directory) != stem:
            raise InputError(f'Another export is writing {stem} in {directory}.')
        for path in sorted(folder.iterdir(), key=lambda path: path.suffix != '.gpkg'):
            path.rename(directory / (stem + path.suffix if path.stem == 'new' else path.name))
    return directory / f'{stem}.gpkg', additions


def _labels(subject: Subject, decided: GeoDataFrame | None, rule: Rule) -> tuple[GeoDataFrame, int]:
    """Return all labels, and how many of the first rows are those of `labels`, the map."""
    first = subject.grids[0]
    own, *others = (given_polygons(g, first, rule.background_class) for g in subject.grounds)
    columns = ['geometry', NUMBER] + ['source'] * (not first.placed)
    labels = pd.concat([own, *(frame[columns] for frame in others)], ignore_index=True)
    labels = labels.assign(origin='given')
    if decided is not None:
        accepted = decided[decided['verdict'] == 'accept'].rename(columns={'number': NUMBER})
        valid = labels.set_geometry(polygonal(labels.geometry.to_numpy()), crs=labels.crs)
        pairs = overlaps(accepted, valid, first.placed)
        mapped = covered(pairs[alike(pairs, accepted[NUMBER], labels[NUMBER])], len(accepted))
        accepted = accepted[~mapped][columns].assign(origin='accepted')
        labels = pd.concat([labels, accepted], ignore_index=True)
    return labels, len(own)


def _earlier(paths: Sequence[str | Path], grids: Sequence[Grid]) -> list[GeoDataFrame]:
    rounds = []
    for path in paths:
        try:
            rows = geopackage.read_table(path, 'additions', columns=['uid', 'class_name', 'source'])
        except InputError as error:
            log.warning(f'No uids are taken from {path}: {error}')
            continue
        if len(rows.columns) == 4 and (rows.crs is None) == (grids[0].crs is None):
            rounds.append(on_todays_grids(rows, grids))
    return rounds


def _inputs(subject: Subject, series: Series, directory: Path) -> dict[str, Any]:
    labels, layers, masks = subject.grounds[0].labels, [], []
    if isinstance(labels, VectorLabels):
        layer, crs = labels.layer, labels.layer.crs_in_use
        settings = {'class_field': labels.class_field, 'line_width': layer.line_width}
        own = {'layer': layer.header.name, 'crs': crs and crs.to_wkt()}
        layers = [reference(layer.path, directory) | own | settings]
    elif isinstance(labels, MaskLabels):
        masks = [reference(path, directory) for path in labels.places]
    images = list(dict.fromkeys(str(s.path) for grid in subject.grids for s in grid.scenes))
    return {
        'images': images,
        'vector_labels': layers,
        'masks': masks,
        'reviews': list(subject.reviews),
        'rounds': remember(series, directory),
        'exported': f'{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}',
    }


def _write_project(
    subject: Subject,
    additions: GeoDataFrame,
    classes: list[dict[str, Any]],
    folder: Path,
    home: Path,
    stem: str,
) -> None:
    first = subject.grids[0]
    if first.placed:
        views = [qgis.View(write_mosaics(subject.backdrop, folder, home, stem))]
    else:
        grids = {str(grid.scenes[0].path): grid for grid in subject.backdrop}
        sources = list(dict.fromkeys([*additions['source'], *grids]))
        if len(sources) > MAX_VIEWS:
            log.warning(f'The project shows the {MAX_VIEWS} images that have the best additions.')
        views = [
            qgis.View(write_mosaics([grids[source]], folder, home, f'{stem}.{n}'), source)
            for n, source in enumerate(sources[:MAX_VIEWS], 1)
        ]
    # Open on the best addition: a whole large mosaic would be slow to draw.
    x, y = first.box.x1 // 2, first.box.y1 // 2
    if len(additions):
        centre = reprojected(additions.geometry.iloc[:1], first).iloc[0].centroid
        x, y = map(int, ~first.transform @ (centre.x, centre.y))
    extent = first.outlines([Box(x, y, x, y).grown(300)])[0].bounds
    qgis.write_project(folder / f'{stem}.qgs', f'{stem}.gpkg', first.crs, extent, views, classes)
