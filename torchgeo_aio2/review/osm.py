"""New objects as an OpenStreetMap XML file, for JOSM. Nothing is ever uploaded."""

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from itertools import count
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import shapely
from geopandas import GeoSeries
from scipy.spatial import KDTree

from ..errors import InputError
from ..files import atomic
from ..sources.geometry import groups, in_crs, polygonal

#: OpenStreetMap stores degrees in steps of this size, about a centimetre.
STEP = 1e-7
#: Corners and walls that are this many steps apart, or fewer, are meant to meet.
JOIN = 2.5
#: OpenStreetMap's limits on the nodes of a way, and on the characters of a key or value.
MAX_NODES, MAX_TEXT = 2000, 255
UNREVIEWED = 'Drawn by a model and not reviewed. Check it against the imagery.'
_NOT_XML = re.compile('[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]')


def write_osm(
    path: Path, shapes: GeoSeries, tags: Sequence[Mapping[str, str]], reviewed: Sequence[bool]
) -> None:
    """Write polygons as new ways and multipolygons, which share the nodes of shared walls.

    Args:
        path: The new file.
        shapes: Polygons with a CRS.
        tags: Each one's tags.
        reviewed: Whether each has been accepted. The others say so in a ``fixme`` tag, and keep
            JOSM from uploading the file at all; otherwise it asks first.
    """
    if shapes.crs is None or shapes.crs.is_engineering:
        raise InputError(f'{path} needs longitudes and latitudes, which these objects lack.')
    for text in {text for own in tags for pair in own.items() for text in pair}:
        if len(text) > MAX_TEXT or _NOT_XML.search(text):
            raise InputError(
                f'OpenStreetMap cannot hold {text[:40]!r} in a tag: it takes up to {MAX_TEXT} '
                'characters, and no control characters.'
            )
    ids = count(-1, -1)
    nodes: dict[tuple, int] = {}
    ways: list[Element] = []
    relations: list[Element] = []

    def way(points: np.ndarray) -> Element:
        ways.append(element := Element('way', id=str(next(ids)), version='0'))
        for point in map(tuple, points.tolist()):
            SubElement(element, 'nd', ref=str(nodes.setdefault(point, -1 - len(nodes))))
        return element

    for shape, own, accepted in zip(_noded(shapes), tags, reviewed, strict=True):
        if not (lines := list(_lines(shape))):
            continue
        if len(lines) == 1:
            element = way(lines[0][1])
        else:
            relations.append(element := Element('relation', id=str(next(ids)), version='0'))
            for role, points in lines:
                SubElement(element, 'member', type='way', ref=way(points).attrib['id'], role=role)
            own = {**own, 'type': 'multipolygon'}
        if not accepted:
            notes = '; '.join(filter(None, [UNREVIEWED, own.get('fixme')]))
            own = {**own, 'fixme': notes[:MAX_TEXT]}
        for name, value in own.items():
            SubElement(element, 'tag', k=name, v=value)

    root = Element('osm', version='0.6', upload='false' if all(reviewed) else 'never')
    root.set('generator', f'torchgeo-aio2 {version("torchgeo-aio2")}')
    for (x, y), number in nodes.items():
        SubElement(
            root, 'node', id=str(number), version='0', lat=f'{y * STEP:.7f}', lon=f'{x * STEP:.7f}'
        )
    root.extend(ways + relations)
    indent(root)
    with atomic(path) as partial:
        ElementTree(root).write(partial, 'UTF-8', xml_declaration=True)


def _lines(shape: shapely.Geometry) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the role and the points of each way that a polygon needs."""
    for part in shapely.get_parts(shapely.orient_polygons(shape)):
        for number, ring in enumerate(shapely.get_rings(part)):
            points = shapely.get_coordinates(ring).round().astype(int)
            for start in range(0, len(points) - 1, MAX_NODES - 1):
                yield 'inner' if number else 'outer', points[start : start + MAX_NODES]


def _noded(shapes: GeoSeries) -> np.ndarray:
    """Return polygons in whole steps, each with the corners of its neighbours that lie on it."""
    polygons = shapely.transform(polygonal(in_crs(shapes, 4326).to_numpy()), lambda xy: xy / STEP)
    xy = shapely.get_coordinates(polygons)
    if not len(xy):
        return polygons
    group = groups(KDTree(xy).query_pairs(JOIN, output_type='ndarray').T, len(xy))
    first = np.unique(group, return_index=True)[1]
    polygons = shapely.set_coordinates(polygons, xy[first][group].round())
    corners = shapely.points(xy[first].round())
    own, corner = shapely.STRtree(corners).query(polygons, 'dwithin', JOIN)
    near = shapely.multipoints(corners[corner], indices=own, out=np.full(len(polygons), None))
    snapped = shapely.snap(shapely.remove_repeated_points(polygons), near, JOIN)
    return polygonal(shapely.set_precision(polygonal(snapped), 1))
