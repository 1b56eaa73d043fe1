"""Writing one round's review files: the GeoPackage, the QGIS project and the report."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from geopandas import GeoDataFrame

from ..errors import InputError
from ..files import staging
from ..methods.aio2.rule import CorrectionRule
from ..review import geopackage, qgis
from ..review.backdrop import write_mosaics
from ..review.identity import onto_mosaics, uids, without_rejected
from ..review.inputs import ExportInputs
from ..review.report import report_page
from ..review.rounds import Series, find_series, reference
from ..review.thumbnails import thumbnails
from ..review.verdicts import remember
from ..sources.boxes import Box
from ..sources.geometry import polygonal
from ..sources.masks import MaskLabels
from ..sources.mosaics import Mosaic
from ..sources.overlap import alike, covered, overlaps
from ..sources.polygons import PolygonIndex, to_mosaic_crs
from ..sources.vectors.labels import VectorLabels
from .candidates import CandidateExtractor, PolygonOptions
from .given import CLASS_INDEX, given_polygons, with_class
from .rasters import write_corrected_masks
from .windows import SlidingWindow

log = logging.getLogger(__name__)

#: In pixel space each image needs its own layers, so a project shows only this many.
MAX_VIEWS = 100


def export_round(
    subject: ExportInputs,
    window: SlidingWindow,
    rule: CorrectionRule,
    options: PolygonOptions,
    run: dict[str, Any],
    directory: Path,
    corrected_mask: bool = False,
) -> tuple[Path, GeoDataFrame] | None:
    """Search for additions and write them, under a name that no earlier round has.

    Every rank must call this. The first writes, and gets the GeoPackage's path and additions.
    """
    mosaics, first = subject.mosaics, subject.mosaics[0]
    decided = None if subject.decided is None else onto_mosaics(subject.decided, mosaics)
    labels, map_rows = _labels(subject, decided, rule)
    search = CandidateExtractor(window, rule, options, first, labels)
    additions = search.run(subject.imagery_sets)
    if additions is None:
        return None
    if decided is not None:
        additions = without_rejected(
            additions, decided[decided['verdict'] == 'reject'], first.georeferenced
        )
    additions = with_class(additions, additions['number'], subject.classes)
    series = find_series(subject.reviews)
    paths = [*geopackage.earlier_rounds(directory), *(own.path for own in series.rounds)]
    earlier = _earlier(list(dict.fromkeys(paths)), mosaics)
    additions = additions.assign(uid=uids(additions, earlier, first), verdict='pending', note=None)

    classes = [
        row | {'corrected': number in rule.classes, 'pixels': search.pixels[:, number].tolist()}
        for number, row in enumerate(subject.classes)
    ]
    run = run | {
        'coordinates': 'map' if first.georeferenced else 'pixels',
        'inputs': _inputs(subject, series, directory) | {'map_rows': map_rows},
        'classes': classes,
        'thumbnails': thumbnails(additions, mosaics),
    }
    labels = with_class(labels, labels.pop(CLASS_INDEX), classes)
    with staging(directory) as folder:
        geopackage.write_corrections(
            folder / 'new.gpkg', additions, labels, run, qgis.styles(classes)
        )
        if corrected_mask:
            shapes = PolygonIndex(additions, additions['number'].to_numpy())
            write_corrected_masks(subject.imagery_sets, shapes, classes, folder / 'new.masks')
        stem = geopackage.next_stem(directory)
        _write_project(subject, additions, classes, folder, directory, stem)
        page = report_page(f'{stem}.gpkg', run, additions)
        (folder / 'new.html').write_text(page, encoding='utf-8')
        if geopackage.next_stem(directory) != stem:
            raise InputError(f'Another export is writing {stem} in {directory}.')
        for path in sorted(folder.iterdir(), key=lambda path: path.suffix != '.gpkg'):
            path.rename(directory / (stem + path.suffix if path.stem == 'new' else path.name))
    return directory / f'{stem}.gpkg', additions


def _labels(
    subject: ExportInputs, decided: GeoDataFrame | None, rule: CorrectionRule
) -> tuple[GeoDataFrame, int]:
    """Return all labels, and how many of the first rows are those of `labels`, the map."""
    first = subject.mosaics[0]
    own, *others = (given_polygons(g, first, rule.background_class) for g in subject.imagery_sets)
    columns = ['geometry', CLASS_INDEX] + ['source'] * (not first.georeferenced)
    labels = pd.concat([own, *(frame[columns] for frame in others)], ignore_index=True)
    labels = labels.assign(origin='given')
    if decided is not None:
        accepted = decided[decided['verdict'] == 'accept'].rename(columns={'number': CLASS_INDEX})
        valid = labels.set_geometry(polygonal(labels.geometry.to_numpy()), crs=labels.crs)
        pairs = overlaps(accepted, valid, first.georeferenced)
        mapped = covered(
            pairs[alike(pairs, accepted[CLASS_INDEX], labels[CLASS_INDEX])], len(accepted)
        )
        accepted = accepted[~mapped][columns].assign(origin='accepted')
        labels = pd.concat([labels, accepted], ignore_index=True)
    return labels, len(own)


def _earlier(paths: Sequence[str | Path], mosaics: Sequence[Mosaic]) -> list[GeoDataFrame]:
    rounds = []
    for path in paths:
        try:
            rows = geopackage.read_table(path, 'additions', columns=['uid', 'class_name', 'source'])
        except InputError as error:
            log.warning(f'No uids are taken from {path}: {error}')
            continue
        if len(rows.columns) == 4 and (rows.crs is None) == (mosaics[0].crs is None):
            rounds.append(onto_mosaics(rows, mosaics))
    return rounds


def _inputs(subject: ExportInputs, series: Series, directory: Path) -> dict[str, Any]:
    labels, layers, masks = subject.imagery_sets[0].labels, [], []
    if isinstance(labels, VectorLabels):
        layer, crs = labels.layer, labels.layer.crs_in_use
        settings = {'class_field': labels.class_field, 'line_width': layer.line_width}
        own = {'layer': layer.header.name, 'crs': crs and crs.to_wkt()}
        layers = [reference(layer.path, directory) | own | settings]
    elif isinstance(labels, MaskLabels):
        masks = [reference(path, directory) for path in labels.places]
    images = list(dict.fromkeys(str(s.path) for mosaic in subject.mosaics for s in mosaic.scenes))
    return {
        'images': images,
        'vector_labels': layers,
        'masks': masks,
        'reviews': list(subject.reviews),
        'rounds': remember(series, directory),
        'exported': f'{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}',
    }


def _write_project(
    subject: ExportInputs,
    additions: GeoDataFrame,
    classes: list[dict[str, Any]],
    folder: Path,
    home: Path,
    stem: str,
) -> None:
    first = subject.mosaics[0]
    if first.georeferenced:
        views = [qgis.View(write_mosaics(subject.backdrop, folder, home, stem))]
    else:
        mosaics = {str(mosaic.scenes[0].path): mosaic for mosaic in subject.backdrop}
        sources = list(dict.fromkeys([*additions['source'], *mosaics]))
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
    qgis.write_project(folder / f'{stem}.qgs', f'{stem}.gpkg', first.crs, extent, views, classes)
