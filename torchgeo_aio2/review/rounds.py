"""Finding the rounds of review that belong together, wherever their project is now."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import existing
from .geopackage import earlier_rounds, last_changes, read_run

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Round:
    """One round of review: an exported GeoPackage.

    Attributes:
        path: Where it is.
        run: Its table ``run``.
        exported: When it was written, in UTC. This also identifies it after a move.
        edited: When its additions were last saved.
    """

    path: Path
    run: dict[str, Any]
    exported: str
    edited: str

    @classmethod
    def open(cls, path: str | Path) -> 'Round':
        """Read what a file says about itself."""
        run, changes = read_run(path), last_changes(path)
        exported = run['inputs'].get('exported') or changes['run']  # Nobody edits that table.
        return cls(existing(path, 'review file'), run, exported, changes.get('additions', ''))

    @property
    def georeferenced(self) -> bool:
        """Whether its polygons are in map coordinates rather than pixels."""
        return self.run['coordinates'] == 'map'

    @property
    def vector_labels(self) -> dict[str, Any] | None:
        """Its record of the vector file given as `labels`; None for other labels."""
        return next(iter(self.run['inputs']['vector_labels']), None)

    @property
    def trained_on(self) -> list[dict[str, Any]]:
        """Its record of each round whose verdicts it used; version 0.1 kept only the path."""
        inputs = self.run['inputs']
        return inputs.get('rounds') or [{'path': path} for path in inputs['reviews']]

    def places(self, file: dict[str, Any]) -> list[Path]:
        """List the paths to try for a :func:`reference`: the relative one, then the absolute."""
        relative = [self.path.parent / file['relative_path']] if file.get('relative_path') else []
        return [Path(os.path.normpath(place)) for place in (*relative, file['path'])]

    def locate(self, earlier: dict[str, Any]) -> 'Round | None':
        """Open the round that an entry of :attr:`trained_on` records, or None if it is gone."""
        typed = Path(earlier['path']).expanduser()
        # Version 0.1 kept a path as typed, from a working directory that is not known.
        stated = [*self.places(earlier)[:-1], *(p / typed for p in self.path.parents), typed]
        tails = [Path(*typed.parts[n:]) for n in range(1, len(typed.parts))]
        nearby = [parent / tail for parent in self.path.parents for tail in tails]
        exported = earlier.get('exported') or next((r.exported for r in _readable(stated)), None)
        for found in _readable([*self.places(earlier)[:-1], *nearby, *stated]):
            likely = found.exported < self.exported and found._images & self._images
            if found.exported == exported or (likely and not exported):
                return found
        return None

    def belongs_with(self, other: 'Round') -> bool:
        """Say whether it was trained on another round, or reviews the same map."""
        if other.exported in self._follows:
            return True
        if self._labels and other._labels:
            return bool(self._labels & other._labels)
        if self.vector_labels or other.vector_labels:
            return False
        # Masks that version 0.1 did not list, or a data module that names no files.
        classes = ([row['value'] for row in r.run['classes']] for r in (self, other))
        return self._images == other._images and next(classes) == next(classes)

    @cached_property
    def _images(self) -> set[str]:
        return {Path(image).name for image in self.run['inputs']['images']}

    @cached_property
    def _follows(self) -> set[str]:
        found = (self.locate(earlier) for earlier in self.trained_on if 'exported' not in earlier)
        return {r.exported for r in found if r} | {e.get('exported', '') for e in self.trained_on}

    @cached_property
    def _labels(self) -> set[tuple]:
        files = [self.vector_labels] if self.vector_labels else self.run['inputs'].get('masks', ())
        return {(p, f.get('layer'), f.get('class_field')) for f in files for p in self.places(f)}


@dataclass(frozen=True)
class Series:
    """The rounds whose verdicts count together.

    Attributes:
        rounds: Those whose files are there, oldest first.
        gone: For each missing file, the latest round that was trained on it and its record of it.
    """

    rounds: list[Round]
    gone: list[tuple[Round, dict[str, Any]]]


def find_series(paths: Sequence[str | Path]) -> Series:
    """Open rounds, those they were trained on, and those in their folders that belong with them."""
    distinct = {Path(path).expanduser().resolve(): path for path in paths}
    rounds = [Round.open(path) for path in distinct.values()]
    folders: dict[Path, list[Round]] = {}
    gone = []
    for current in rounds:  # The list grows meanwhile.
        if (folder := current.path.parent) not in folders:
            folders[folder] = list(_readable(earlier_rounds(folder), warn=True))
        for other in folders[folder]:
            if not any(other.path.samefile(r.path) for r in rounds) and other.belongs_with(current):
                rounds.append(other)
        for earlier in current.trained_on:
            if any(earlier.get('exported') == r.exported for r in rounds):
                continue
            if (found := current.locate(earlier)) is None:
                gone.append((current, earlier))
            elif all(found.exported != r.exported for r in rounds):
                rounds.append(found)
    # Copies of one round, as when two people review it, go by their last edit.
    rounds.sort(key=lambda r: (r.exported, r.edited, r.path))
    for other in (r for r in rounds if r.georeferenced != rounds[0].georeferenced):
        raise InputError(
            f'Of the rounds {rounds[0].path} and {other.path}, only one is georeferenced. Use '
            'reviews that were exported from the same imagery.'
        )
    gone.sort(key=lambda pair: pair[0].exported)
    latest = {earlier.get('exported', earlier['path']): (by, earlier) for by, earlier in gone}
    present = {r.exported for r in rounds}
    return Series(rounds, [pair for name, pair in latest.items() if name not in present])


def _readable(paths: Sequence[Path], warn: bool = False) -> Iterator[Round]:
    for path in filter(os.path.isfile, dict.fromkeys(paths)):
        try:
            yield Round.open(path)
        except InputError as error:
            if warn:
                log.warning(f'No verdicts are taken from {path}: {error}')


def reference(path: str | Path, directory: Path) -> dict[str, Any]:
    """Record an input's ``path`` and ``relative_path``, for :meth:`Round.places` to find it.

    Args:
        path: The input file, as the user named it.
        directory: The folder of the round that records it, to which the second path is relative.
    """
    file = {'path': os.path.abspath(Path(path).expanduser()), 'relative_path': None}
    with suppress(ValueError):  # Windows has no relative path to another drive.
        file['relative_path'] = Path(os.path.relpath(file['path'] or '', directory)).as_posix()
    return file
