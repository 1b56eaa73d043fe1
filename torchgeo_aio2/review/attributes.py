"""The attributes and tags that new objects get in a map."""

import logging
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
from geopandas import GeoDataFrame

from ..errors import InputError
from ..sources.legend import key, name_of
from ..sources.vectors.layer import Layer
from ..sources.vectors.tables import SCORE, UID, decoded, is_text
from .rounds import Round

log = logging.getLogger(__name__)

#: The commonest OpenStreetMap keys that say what an area is.
AREA_KEYS = {'building', 'natural', 'landuse', 'leisure', 'amenity', 'man_made', 'power'}


def class_values(named: Round, taken: GeoDataFrame, layer: Layer) -> dict[str, list[Any]]:
    """Return the fields that give new objects their class and, in pixel space, their image.

    Args:
        named: The round that is merged.
        taken: The new objects.
        layer: The map.
    """
    if named.vector_labels:
        field = named.vector_labels['class_field']
        return {field: _spelled(taken['value'], layer, field)} if field else {}
    today = {key(row['value']): row for row in named.run['classes']}
    if unknown := set(map(key, taken['value'])) - today.keys():
        raise InputError(
            f'An accepted object has the class {unknown.pop()!r}, which {named.path} lacks. '
            'Reject it, or merge a round that has the class.'
        )
    rows = [today[key(value)] for value in taken['value']]
    values = {'class_id': [row['id'] for row in rows], 'class_name': [row['name'] for row in rows]}
    return values if named.georeferenced else values | {'source': taken['source'].tolist()}


def _spelled(values: pd.Series, layer: Layer, field: str) -> list[Any]:
    """Spell class values as the user's field does."""
    wanted = {key(value): value for value in values}
    spelling: dict[Any, Any] = {}
    for _, table in layer.batches([field], geometry=False):
        column = decoded(table[field])
        for value in column.unique().to_pylist():
            spelling.setdefault(key(value), value)
        if wanted.keys() <= spelling.keys():
            break
    for own in wanted.keys() - spelling.keys():
        if column.type == pa.bool_():
            spelling[own] = own in ('yes', 1)
        else:
            spelling[own] = name_of(wanted[own]) if is_text(column.type) else own
    return [spelling[key(value)] for value in values]


def field_values(
    new: GeoDataFrame, classes: dict[str, list], tags: Mapping[str, str], layer: Layer, origin: str
) -> dict[str, list[Any]]:
    """Return the values of new objects, by field; the map may lack some of those.

    Args:
        new: The objects, with their ``origin``, ``uid`` and ``score``.
        classes: What :func:`class_values` returned for them.
        tags: Further attributes, as they were typed. They take the type of the map's field.
        layer: The map.
        origin: The name of its field of origins.
    """
    cells = new[['origin', 'uid', 'score']].astype(object).where(lambda rows: rows.notna(), None)
    own = dict(zip((origin, UID, SCORE), cells.to_dict('list').values(), strict=True))
    schema, values = next(layer.batches())[1].schema, dict(classes)
    reserved = {name.lower() for name in (*own, layer.header.geometry, layer.header.id or '')}
    for name, text in tags.items():
        if name.lower() in reserved:
            raise InputError(f'--tag {name}: merge fills in that field itself. Use another key.')
        # Most formats ignore letter case in names.
        alike = [other for other in (*schema.names, *values) if other.lower() == name.lower()]
        name = name if name in alike or not alike else alike[0]
        kind = decoded(schema.empty_table()[name]).type if name in schema.names else pa.string()
        try:
            values[name] = [pa.scalar(text).cast(kind).as_py()] * len(new)
        except pa.ArrowException as error:
            raise InputError(f'--tag {name}={text}: that field of the map holds {kind}.') from error
    return values | own if len(new) else {}


def osm_tags(
    count: int, classes: dict[str, list], tags: Mapping[str, str], layer: Layer
) -> list[dict[str, str]]:
    """Return the OpenStreetMap tags of each new object.

    Args:
        count: The number of objects.
        classes: Their value in the map's class field, which is taken to be a key.
        tags: Further tags for all.
        layer: The map. If nothing else says what the objects are, its field ``building`` does.
    """
    if not classes and 'building' in layer.header.fields and not tags.keys() & AREA_KEYS:
        tags = {'building': 'yes', **tags}
    if not classes and not tags:
        log.warning('The objects have no tags. Give some, such as --tag building=yes.')
        tags = {'area': 'yes', 'fixme': 'Say what this is.'}
    return [{k: name_of(v[n]) for k, v in classes.items()} | dict(tags) for n in range(count)]
