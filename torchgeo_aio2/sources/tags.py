"""Weak labels: a table that says which classes each image shows."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from ..errors import InputError, listing
from ..files import existing
from .legend import Legend, key

TAG_HEADING = re.compile(r'(tags?|class(es)?|labels?)[ _]?\d*', re.IGNORECASE)
IMAGE_HEADING = re.compile(r'(image|file|scene|tile)[ _]?(name|path)?s?', re.IGNORECASE)


def read_tags(path: str, images: Sequence[Path], legend: Legend) -> dict[Path, np.ndarray]:
    """Read a CSV file with an image's name and its class tags in each row.

    Tags may share a cell, or fill several cells or rows. Rows before the first that names an image
    or a class are headings; if they name a tag column, columns such as notes are skipped.

    Args:
        path: A UTF-8 file, delimited by commas, semicolons, tabs or bars.
        images: The images that a row may name, by file name or stem.
        legend: The classes that a tag may name, by name or id.

    Returns:
        For each tagged image, float32 ``(num_classes,)``: 1 for each class that it shows, else 0.
    """
    try:
        lines = existing(path, 'weak_labels').read_text('utf-8-sig').splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f'weak_labels: {path} is not UTF-8. Save it as "CSV UTF-8".') from error
    names: dict[str, set[Path]] = {}
    for image in images:
        for form in (image.name, image.stem):
            names.setdefault(_plain(form), set()).add(image)
    classes = {key(id_): n for n, id_ in enumerate(legend.ids)}
    classes |= {key(name): n for n, name in enumerate(legend.names)}

    def image_of(cell: str) -> str:
        return _plain(PureWindowsPath(cell.strip()).name)

    def rows_with(delimiter: str) -> list[list[str]]:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))

    # Semicolons and commas may both occur, so take the delimiter that finds the most image names.
    splits = map(rows_with, ',;\t|')
    rows = max(splits, key=lambda rows: sum(image_of(c) in names for row in rows for c in row))
    tags: dict[Path, np.ndarray] = {}
    others: set[int] = set()
    named: set[int] = set()
    for number, row in enumerate(rows, 1):
        wanted = (
            c for i, c in enumerate(row) if i not in others or (image_of(c) in names and not named)
        )
        cells = [cell.strip() for cell in wanted if cell.strip()]
        name = next((cell for cell in cells if image_of(cell) in names), None)
        if name is not None:
            cells.remove(name)
        words = [word for cell in cells for word in _words(cell, classes)]
        where = f'weak_labels: line {number} of {path}'
        if name is None:
            if cells and (
                tags or any(key(word) in classes for word in words if not word.isdigit())
            ):
                raise InputError(f'{where}, {listing(cells)}, names none of the unlabelled_images.')
            if any(TAG_HEADING.fullmatch(cell) for cell in cells):
                tagged = [not cell or TAG_HEADING.fullmatch(cell.strip()) for cell in row]
                named = {i for i, cell in enumerate(row) if IMAGE_HEADING.fullmatch(cell.strip())}
                others = {i for i in range(len(row)) if not tagged[i]} - named
            continue
        if unknown := [word for word in words if key(word) not in classes]:
            raise InputError(f'{where} has the tag {unknown[0]!r}. Use: {listing(legend.names)}.')
        folders = PureWindowsPath(name.casefold()).parts[:-1]
        found = names[image_of(name)]
        inside = {p for p in found if {*folders} <= {*PureWindowsPath(str(p).casefold()).parts}}
        found = inside or found
        if len(found) > 1:
            raise InputError(f'{where}: {name} may be {listing(sorted(found))}. Add its folder.')
        shown = tags.setdefault(min(found), np.zeros(len(legend.names), np.float32))
        shown[[classes[key(word)] for word in words]] = 1
    if not tags:
        raise InputError(f'weak_labels: {path} names none of the unlabelled_images.')
    if not any(shown.any() for shown in tags.values()):
        raise InputError(f'weak_labels: {path} has no tag in any row.')
    return tags


def _plain(name: str) -> str:
    return str(key(f'_{name}'))  # The prefix keeps 007 apart from 7.


def _words(cell: str, classes: dict) -> list[str]:
    """Split a cell into tags; a class name may have spaces in it."""
    parts = [cell] if key(cell) in classes else re.split(r'[,;|]', cell)
    return [word for part in parts for word in ([part] if key(part) in classes else part.split())]
