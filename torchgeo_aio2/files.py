"""Finding users' files, and writing new ones whole or not at all."""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from .errors import InputError

RASTER_SUFFIXES = ('.tif', '.tiff', '.jp2', '.vrt', '.img', '.png', '.jpg', '.jpeg')


def local_path(path: str | Path, argument: str) -> Path:
    """Expand ``~``, which a shell leaves alone after ``=`` and YAML always does; refuse a URL."""
    if '://' in str(path):
        raise InputError(f'{argument}: {path} is not on a local disk. Name a local path.')
    return Path(path).expanduser()


def existing(path: str | Path, argument: str) -> Path:
    """Return the absolute form of a path that must exist."""
    absolute = Path(os.path.abspath(local_path(path, argument)))
    if not absolute.exists():
        raise InputError(f'{argument}: {path} does not exist (looked for {absolute}).')
    return absolute


def find_rasters(where: str | Path, argument: str) -> list[Path]:
    """List the rasters that a file, folder or glob names; folders are searched to any depth."""
    pattern = os.path.abspath(Path(where).expanduser())
    if os.path.isfile(pattern):
        return [Path(pattern)]
    if os.path.isdir(pattern):
        pattern = os.path.join(glob.escape(pattern), '**')
    elif not glob.has_magic(pattern):
        existing(where, argument)
    else:  # A folder such as "site [2020]" is a name, not a pattern.
        root = next(parent for parent in Path(pattern).parents if parent.is_dir())
        pattern = os.path.join(glob.escape(str(root)), Path(pattern).relative_to(root))
    matches = map(Path, glob.glob(pattern, recursive=True))
    found = sorted(p for p in matches if p.suffix.lower() in RASTER_SUFFIXES and not p.is_dir())
    if not found:
        raise InputError(f'{argument}: {where} holds no {", ".join(RASTER_SUFFIXES)} file.')
    return found


def portable_path(path: Path, folder: Path) -> Path:
    """Return a path relative to a folder or, if links or drives lie between them, absolute."""
    if path.drive == folder.drive:
        relative = Path(os.path.relpath(path, folder))
        if (folder / relative).resolve() == path.resolve():
            return relative
    return path


def shared_tail(a: Path, b: Path) -> int:
    """Count the trailing parts that two paths share, to recognise a file that has moved."""
    return len(list(takewhile(bool, map(str.__eq__, reversed(a.parts), reversed(b.parts)))))


@contextmanager
def staging(directory: Path) -> Iterator[Path]:
    """Give a hidden folder inside *directory*, from which finished files are renamed."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix='.partial-', dir=directory) as folder:
            yield Path(folder)
    except (OSError, RuntimeError) as error:
        # torch reports a failed write as a RuntimeError, raised while handling the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise InputError(
            f'Cannot write in {directory}: {cause}. Nothing there was changed.'
        ) from error


def refuse_existing(path: Path) -> None:
    """Refuse to replace a file, which may be an input or hold a reviewer's edits."""
    if path.exists():
        raise InputError(f'{path} exists, and is never replaced. Choose another --output.')


def numbered_name(name: str, is_free: Callable[[str], bool]) -> str:
    """Return the first of ``name``, ``name_2``, ``name_3`` ... that may be written."""
    return next(filter(is_free, (f'{name}_{n}' if n > 1 else name for n in count(1))))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a path to write a file or folder to, which becomes *path* if all goes well."""
    with staging(path.parent) as folder:
        yield folder / path.name
        # GDAL keeps there what a format cannot hold, such as a PNG's place or an unusual CRS.
        if (sidecar := folder / f'{path.name}.aux.xml').exists():
            sidecar.replace(path.with_name(sidecar.name))
        (folder / path.name).replace(path)
