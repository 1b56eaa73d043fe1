"""The mapping from the values in a user's labels to class indices."""

import logging
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, listing
from .rasters import COLOUR, NODATA, colour_code, colour_of

log = logging.getLogger(__name__)

#: Pixels that are neither trained on nor searched for additions.
IGNORE = 255
#: Pixels that nobody has mapped: searched, but not trained on. Also the most classes there can be.
UNMAPPED = 254
#: The column that holds a polygon's class, under a name that no user's attribute has.
CLASS_INDEX = '_class_index'
#: The column that holds a feature's own id, likewise.
GIVEN_ID = '_given_id'
#: The column that says whether a polygon follows the pixels of a mask.
TRACED = '_traced'

Key = int | float | str
Classes = Sequence[Any] | Mapping[Any, int]


def key(value: object) -> Key | None:
    """Normalise a class value for comparison, whatever its type, case and spacing; None if null."""
    if value is None or value is pd.NA:
        return None
    text = ' '.join(unicodedata.normalize('NFC', str(value)).split()).casefold()
    if whole := re.fullmatch(r'([+-]?[0-9]+)(\.0*)?', text):
        return int(whole[1])
    with suppress(ValueError):
        number = float(text)
        # In a legend's numbering, "1.10" is not "1.1": text must spell a number as Python does.
        if not isinstance(value, str) or text == str(number):
            return None if np.isnan(number) else int(number) if number.is_integer() else number
    text = {'true': 'yes', 'false': 'no'}.get(text, text)  # See name_of.
    return (text or None) if (code := colour_code(text)) is None else code


def name_of(value: object) -> str:
    """Return a class value as a name. YAML reads the common tag ``yes`` as True."""
    return ('yes' if value else 'no') if isinstance(value, bool) else str(value).strip()


@dataclass
class Legend:
    """The classes of a set of labels.

    Attributes:
        index: The class index of each known :func:`key`.
        values: For each class, the first value that stands for it in the labels, or None.
        names: For each class, its name.
    """

    index: dict[Key, int]
    values: list[Any]
    names: list[str]

    @classmethod
    def of(cls, classes: Mapping[Any, int], names: Sequence[str] | None = None) -> 'Legend':
        """Build a legend from a map of values to classes.

        Args:
            classes: The class index, or ``IGNORE``, of each label value.
            names: A name for each class; default the first value that stands for it.
        """
        indices = set(classes.values()) - {IGNORE}
        if not indices or not indices <= set(range(UNMAPPED)):
            raise InputError(
                f'There can be {UNMAPPED} classes at most, numbered from 0, with {IGNORE} for '
                f'ignored values; found {listing(sorted(indices), 5)}. Group them with `classes`.'
            )
        index: dict[Key, int] = {}
        for value, class_index in classes.items():
            if (k := key(value)) is None or index.setdefault(k, class_index) != class_index:
                raise InputError(f'classes: {value!r} is empty, or stands for two classes.')
        first = {n: value for value, n in reversed(list(classes.items()))}
        values = [first.get(class_index) for class_index in range(max(*indices, 1) + 1)]
        default = [
            name_of(value) if value is not None else f'class {n}' if n else 'background'
            for n, value in enumerate(values)
        ]
        return cls(index, values, list(names or default))

    @classmethod
    def from_table(cls, rows: Sequence[Mapping[str, Any]]) -> 'Legend':
        """Read what :meth:`table` returned."""
        values = [row['value'] for row in rows]
        index = {k: n for n, value in enumerate(values) if (k := key(value)) is not None}
        return cls(index, values, [row['name'] for row in rows])

    @property
    def ids(self) -> list[int]:
        """The id of each class on export: the labels' own integer code, or else its index."""
        codes = [key(value) if value is not None else n for n, value in enumerate(self.values)]
        typed = [code for code in codes if isinstance(code, int)]
        colours = any(colour_code(value) is not None for value in self.values)
        usable = not colours and len(set(typed)) == len(codes)
        return typed if usable else list(range(len(codes)))

    def table(self, names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """List the classes in the plain form that checkpoints and GeoPackages keep."""
        rows = zip(self.ids, names or self.names, self.values, strict=True)
        return [{'id': id_, 'name': name, 'value': value} for id_, name, value in rows]

    def classify(self, values: pd.Series, source: object) -> np.ndarray:
        """Map attribute values to class indices, and refuse unknown ones.

        Args:
            values: One value for each feature; a null becomes ``IGNORE``.
            source: Where they come from, for the error message.

        Returns:
            uint8 class indices, ``(N,)``.
        """
        positions, distinct = pd.factorize(values)
        keys = [key(value) for value in distinct]
        unknown = [v for v, k in zip(distinct, keys, strict=True) if k not in {None, *self.index}]
        if unknown:
            raise InputError(
                f'{source} has the values [{listing(distinct)}] in {values.name!r}, of which '
                f'[{listing(unknown)}] are not in `classes`. Add them; {IGNORE} ignores a value.'
            )
        indices = [IGNORE if k is None else self.index[k] for k in keys]
        return np.array([*indices, IGNORE], np.uint8)[positions]

    def renumber(self, values: pd.Series, source: object) -> np.ndarray:
        """Like :meth:`classify`, for an earlier round whose class indices may differ.

        Args:
            values: Each object's class, as the label value that the round recorded for it.
            source: Where they come from, for the error message.
        """
        own = {k: n for n, value in enumerate(self.values) if (k := key(value)) is not None}
        return Legend(self.index | own, self.values, self.names).classify(values, source)

    def for_masks(self, found: Mapping[int, object], classes: Classes | None) -> 'Legend':
        """Extend these classes, which may come from other labels, to masks; refuse unknown codes.

        Args:
            found: Each code in the masks, with a file that has it, for messages.
            classes: The user's `classes` setting, a list or a map.
        """
        index: dict[Key, int] = {IGNORE: IGNORE, NODATA: IGNORE}
        if self.values[0] is None or isinstance(key(self.values[-1]), str):  # From polygons.
            index |= {id_: class_index for class_index, id_ in enumerate(self.ids)}
        mapped = IGNORE in map(key, classes or ())
        index |= {code: n for code, n in self.index.items() if code != IGNORE or mapped}
        if len(self.names) == 2 and found.keys() - {NODATA} == {0, IGNORE} and not mapped:
            log.info(f'The masks hold only 0 and {IGNORE}, so {IGNORE} is the object.')
            index[IGNORE] = 1
        if unknown := sorted(set(found) - set(index)):
            raise _needs_classes(found, unknown)
        return Legend(index, self.values, self.names)


def vector_legend(values: pd.Series | None, classes: Classes | None, background: bool) -> Legend:
    """Build the legend of vector labels.

    Args:
        values: Each feature's class value, or None if all are one class.
        classes: The user's `classes` setting, a list or a map.
        background: Whether pixels that no polygon covers are class 0.
    """
    if values is None:
        if isinstance(classes, Mapping) or len(classes or ()) > 2:
            raise InputError('classes: set class_field to the attribute that holds them.')
        return Legend.of({1: 1}, ['background', *map(name_of, classes or ['object'])][-2:])
    if isinstance(classes, Mapping):
        return Legend.of(classes)
    found = {key(v): v for v in reversed(values.dropna().drop_duplicates().tolist())}
    found.pop(None, None)
    ignored = {}
    if classes is None:
        ignored = {IGNORE: IGNORE} if found.pop(IGNORE, None) is not None else {}
        order = sorted(found, key=lambda k: (k not in (0, 'background'), isinstance(k, str), k))
        classes = [found[k] if isinstance(k, str) else k for k in order]
    if not classes:
        raise InputError(f'class_field={values.name!r} is empty for every feature.')
    # Class 0 is reserved for the background, unless the list starts with a name for that.
    first = key(classes[0])
    is_object = first in found and first not in (0, 'background')
    shift = int(is_object and (background or len(found) < 2))
    return Legend.of({value: n + shift for n, value in enumerate(classes)} | ignored)


def mask_legend(found: Mapping[int, object], classes: Classes | None) -> Legend:
    """Build the legend of raster masks.

    Args:
        found: Each code in the masks, with a file that has it, for messages.
        classes: The user's names, codes or map; None infers the classes from the codes.
    """
    codes = set(found) - {NODATA}
    names = None
    if classes is not None and not isinstance(classes, Mapping):
        if all(isinstance(key(value), int) for value in classes):
            classes = {value: n for n, value in enumerate(classes)}
        else:
            names = [name_of(name) for name in classes]
            names = ['background', *names] if len(names) == 1 else names
            classes = None
    if classes is not None:
        legend = Legend.of(classes)
    elif IGNORE in codes and codes <= {0, IGNORE} and len(names or 'ab') == 2:
        legend = Legend.of({0: 0, 1: 1}, names or ['background', 'object'])
    else:
        numbers = codes - {IGNORE}
        count = len(names) if names else max(1, *numbers, 1) + 1
        if not names and (0 not in numbers or count > min(2 * len(numbers), UNMAPPED)):
            raise _needs_classes(found, sorted(numbers or found))
        default = ['background', 'object'] if count == 2 else [f'class {n}' for n in range(count)]
        legend = Legend.of({n: n for n in range(count)}, names or default)
    return legend


def _needs_classes(found: Mapping[int, object], unknown: Collection[int]) -> InputError:
    colours = max(found) >= COLOUR

    def shown(codes: Collection[int]) -> list[str]:
        return [
            f"'#{bytes(colour_of(c)).hex().upper()}'" if colours else str(c)
            for c in sorted(codes)
            if c != NODATA
        ]

    example = ', '.join(f'{text}: {n}' for n, text in enumerate(shown(found)[:3]))
    nodata = ' A value that the files declare as nodata counts only if it is listed.'
    return InputError(
        f'The masks hold [{listing(shown(found))}], and the class of [{listing(shown(unknown))}] '
        f'is not known (see {found[min(unknown)]}). Set `classes` to a map such as '
        f'{{{example}}}; {IGNORE} ignores a value.' + (nodata if NODATA in found else '')
    )
