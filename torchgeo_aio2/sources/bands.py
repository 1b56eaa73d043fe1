"""Recognising a band by its name, however that is spelt."""

import re
from collections.abc import Sequence

_WORD = r'(?<![a-z0-9])(?:{})(?![a-z0-9])'
_NAMED = re.compile(
    _WORD.format(r'b0*(\d{1,2}a?)|(vv|vh|hh|hv|red|green|blue|nir\d*|swir\d*|rededge\d*|coastal)')
)
#: In a file's name, these too say that it is a part of a scene.
_IN_FILES = re.compile(
    _NAMED.pattern
    + '|'
    + _WORD.format(r'band[_ -]?\d+|[rgb]|rgbi?|ortho|height|elevation|n?dsm|dem|dtm|chm')
)
_INITIALS = {'r': 'red', 'g': 'green', 'b': 'blue'}
_ANONYMOUS = re.compile(r'|undefined|gray|alpha|band[_ -]?\d+')


def known_band(name: str) -> str | None:
    """Reduce ``B04``, ``SR_B4`` and ``scene_B4_10m`` to ``b4``, and ``Red`` or ``R`` to ``red``."""
    name = name.casefold()
    found = list(_NAMED.finditer(_INITIALS.get(name, name)))
    return (found[-1][2] or f'b{found[-1][1]}') if found else None


def band_in_file(stem: str) -> tuple[str, str] | None:
    """Split a file's name into the band that it names and the rest, in lower case."""
    stem = stem.casefold()
    found = list(_NAMED.finditer(stem)) or list(_IN_FILES.finditer(stem))
    if not found:
        return None
    return found[-1][0], stem[: found[-1].start()] + stem[found[-1].end() :]


def band_order(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Return where each wanted band is among others, or None if their names clash.

    Args:
        names: The bands that there are. Unless they name all that is wanted, they keep their order.
        wanted: The names of the bands that a network takes, in its order.
    """
    have, need = (
        [None if _ANONYMOUS.fullmatch(n.casefold()) else known_band(n) or n.casefold() for n in own]
        for own in (names, wanted)
    )
    if len(set(need)) == len(need) and all(have.count(key) == 1 for key in need):
        return [have.index(key) for key in need]
    moved = any(key and key in have and have[n : n + 1] != [key] for n, key in enumerate(need))
    return None if moved and len(have) == len(need) else list(range(len(have)))
