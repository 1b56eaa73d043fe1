"""``score``: a review file against a complete layer."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
import yaml
from geopandas import GeoDataFrame

from ..data.reader import SourceReader
from ..errors import InputError
from ..inference.given import given_polygons
from ..review.fitting import on_imagery
from ..review.geopackage import read_run, read_table
from ..review.measures import measure, share_on
from ..review.verdicts import read_review
from ..sources import CLASS_INDEX, Mosaic, concat_polygons, key, to_mosaic_crs
from ..sources.geometry import polygonal, polygonize, repaired, transformed
from ..sources.overlap import on_images
from ..sources.vectors.layer import Layer


def compare(
    path: Path, truth: str, layer: str | None = None
) -> Iterator[tuple[str, GeoDataFrame, GeoDataFrame, GeoDataFrame]]:
    """Yield each corrected class's name, additions, missing objects and given objects.

    Args:
        path: A review file. Its imagery must still be in place.
        truth: Complete labels: a vector file or masks, with the classes of the given ones.
        layer: The layer of a vector file that has several.
    """
    run = read_run(path)
    reader = _reader(run, layer)
    scenes = reader.scenes(run['inputs']['images'], f'the imagery of {path}', truth)
    imagery = reader.imagery(scenes, truth, '--truth')
    first, legend = imagery.mosaics[0], imagery.labels.legend.table()
    additions, given = read_review(path), repaired(on_imagery(read_table(path, 'labels')))
    whole = repaired(pd.concat(given_polygons(imagery, first, None), ignore_index=True))
    if first.georeferenced:
        additions, given = to_mosaic_crs(additions, first), to_mosaic_crs(given, first)
        ground = _valid_ground(imagery.mosaics)
        additions, whole = _clipped(additions, ground), _clipped(whole, ground)
    else:
        for frame in (additions, given):
            frame['source'] = on_images(frame['source'], [m.name for m in imagery.mosaics])
    given = given[~given.is_empty]
    for index, row in enumerate(run['classes']):
        if not row['corrected']:
            continue
        same = [c for c, other in enumerate(legend) if key(other['value']) == key(row['value'])]
        if not same and not len(legend) == len(run['classes']) == 2:
            raise InputError(f'--truth {truth} has no class {row["value"]!r}. Give all classes.')
        mapped = given[given['class_id'] == row['id']]
        own = whole[whole[CLASS_INDEX].isin(same or [index])]
        missing = own[share_on(own, mapped, first.georeferenced) <= 0.5]
        yield row['name'], additions[additions['class_id'] == row['id']], missing, mapped


def _reader(run: dict[str, Any], layer: str | None) -> SourceReader:
    """Read the truth as the run read its labels."""
    config = yaml.safe_load(run['configuration'].get('yaml') or '{}')
    settings = config.get('data', {}).get('init_args', {})
    labels: dict = next(iter(run['inputs']['vector_labels']), {})
    vectors = Layer(
        '',
        name=layer,
        crs=labels.get('crs'),
        line_width=labels.get('line_width'),
        select=labels.get('where'),
    )
    return SourceReader(
        images_crs=settings.get('images_crs'),
        bands=None,
        vectors=vectors,
        class_field=labels.get('class_field'),
        classes=settings.get('classes'),
        unlabelled=settings.get('unlabelled', 'background'),
        area=None,
        complete_areas=None,
        reviews=(),
        nodata=settings.get('nodata'),
    )


def _valid_ground(mosaics: Sequence[Mosaic]) -> shapely.Geometry:
    parts = []
    for mosaic in mosaics:
        masks = ((mosaic.read(cell)[1].view(np.uint8), cell[:2]) for cell in mosaic.cells(2048))
        shapes = np.concatenate([polygonize(*mask)[0] for mask in masks])
        parts.append((mosaic, transformed(shapes, mosaic.transform)))
    return shapely.union_all(polygonal(concat_polygons(parts, mosaics[0]).geometry.to_numpy()))


def _clipped(frame: GeoDataFrame, ground: shapely.Geometry) -> GeoDataFrame:
    shapes = frame.geometry.to_numpy().copy()
    shapely.prepare(ground)
    cut = ~shapely.contains(ground, shapes)
    shapes[cut] = polygonal(shapely.intersection(shapes[cut], ground))
    return frame.set_geometry(shapes, crs=frame.crs)[~shapely.is_empty(shapes)]


def score(
    path: Path, truth: str, layer: str | None = None, min_score: float = 0
) -> dict[str, dict[str, float | None]]:
    """Return the measures of each corrected class, by its name.

    Args:
        path: A review file. Its additions count whatever their verdicts.
        truth: Complete labels.
        layer: The layer of a vector file that has several.
        min_score: Additions that score less are left out.
    """
    georeferenced = read_run(path)['coordinates'] == 'map'
    return {
        name: measure(additions[~(additions['score'] < min_score)], missing, given, georeferenced)
        for name, additions, missing, given in compare(path, truth, layer)
    }


def describe(name: str, values: dict[str, Any]) -> str:
    """Lay out one class's measures for the terminal."""

    def shown(measure: str, style: str) -> str:
        return 'none' if values[measure] is None else format(values[measure], style)

    return (
        f'{name}: {values["additions"]:,} additions, {values["missing"]:,} missing objects\n'
        f'  found         {shown("found", ".1%")} ({values["found_objects"]:,} objects)\n'
        f'  precision     {shown("precision", ".1%")}\n'
        f'  object F1     {shown("object_f1", ".3f")}\n'
        f'  best quarter  {shown("best_quarter", ".1%")}\n'
        f'  vertices      {shown("vertices", "g")} (given: {shown("given_vertices", "g")})\n'
        f'  right angles  {shown("right_angles", ".1%")} '
        f'(given: {shown("given_right_angles", ".1%")})\n'
        f'  overlaps      {values["overlaps"]:,}'
    )
