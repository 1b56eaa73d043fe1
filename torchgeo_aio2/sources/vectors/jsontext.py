"""Walking through GeoJSON text of any size, so that it can be copied as it was written."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

#: The roles of pieces, besides the names of top-level members.
FEATURE, FEATURES_END = 0, 1
CHUNK = 1 << 20

_decode = json.JSONDecoder(strict=False).raw_decode
_NAME = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_OPENING, _CLOSING, _GAP = re.compile(r'\['), re.compile(r'\s*\]'), re.compile(r'[\s,]*')


class Piece(NamedTuple):
    """A stretch of a file.

    Attributes:
        role: ``FEATURE``, ``FEATURES_END``, the name of a top-level member, or None.
        lead: The text before the value, without the comma between features.
        text: The value as written.
        value: The value.
    """

    role: int | str | None
    lead: str
    text: str = ''
    value: Any = None


class _Scanner:
    def __init__(self, file: TextIO) -> None:
        self.file, self.text, self.at = file, '', 0

    def _read(self) -> bool:
        more = self.file.read(max(CHUNK, len(self.text) - self.at))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if len(self.text) - self.at < CHUNK // 16:  # So that no name or number is cut short.
            self._read()
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def value(self) -> tuple[str, Any]:
        while True:
            try:
                start = self.at
                value, self.at = _decode(self.text, start)
                return self.text[start : self.at], value
            except json.JSONDecodeError:
                if not self._read():
                    raise


def pieces(path: str, strict: bool = True) -> Iterator[Piece]:
    """Split a file into its top-level members and features.

    Args:
        path: The file.
        strict: Whether to refuse a feature that GDAL skips.
    """
    with open(path, encoding='utf-8-sig', newline='') as file:
        scanner = _Scanner(file)
        while member := scanner.match(_NAME):
            name = _decode(member[1])[0]
            if name != 'features' or not scanner.match(_OPENING):
                yield Piece(name, member[0], *scanner.value())
                continue
            yield Piece(name, member[0] + '[')
            while True:
                gap = scanner.match(_GAP)[0].replace(',', '')  # type: ignore[index]
                if scanner.match(_CLOSING):
                    break
                piece = Piece(FEATURE, gap, *scanner.value())
                # GDAL would skip it in silence, so training would lack what a copy has.
                is_feature = isinstance(piece.value, dict) and piece.value.get('type') == 'Feature'
                if strict and not is_feature:
                    raise ValueError(f'a feature lacks "type": "Feature": {piece.text[:60]!r}')
                yield piece
            yield Piece(FEATURES_END, gap + ']')
        yield Piece(None, scanner.text[scanner.at :] + file.read())


def with_member(text: str, names: list[str], value: str) -> str:
    """Set a member of an object, or of an object within it, and leave all other text alone.

    Args:
        text: A JSON object, as written.
        names: The path to the member, from the outermost name.
        value: Its new value, as JSON text.
    """
    name, *inner = names
    at = 0
    while member := _NAME.match(text, at):
        old, at = _decode(text, member.end())
        if _decode(member[1])[0] == name:
            if inner:
                own = text[member.end() : at] if isinstance(old, dict) else '{}'
                value = with_member(own, inner, value)
            return text[: member.end()] + value + text[at:]
    value = with_member('{}', inner, value) if inner else value
    return f'{text[:at] + ", " if at else "{"}{json.dumps(name)}: {value}{text[at or 1 :]}'
