"""Finding users' files, and writing new ones whole or not at all."""

import atexit
import glob
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from .errors import InputError


def local_path(path: str | Path, argument: str) -> Path:
    """Expand ``~``, which a shell leaves alone after ``=`` and YAML always does; refuse a URL.

    Args:
        path: As the user gave it; it need not exist.
        argument: The setting that named it, for messages.
    """
    if '://' in str(path):
        raise InputError(f'{argument}: {path} is not on a local disk. Name a local path.')
    return Path(path).expanduser()


def existing(path: str | Path, argument: str) -> Path:
    """Return the absolute form of a path that must exist.

    Args:
        path: As the user gave it; ``~`` is expanded, but links are not resolved.
        argument: The setting that named it, for messages.
    """
    absolute = Path(os.path.abspath(local_path(path, argument)))
    if not absolute.exists():
        raise InputError(f'{argument}: {path} does not exist (looked for {absolute}).')
    return absolute


def find_files(where: str | Path, argument: str, is_dataset: Callable[[Path], bool]) -> list[Path]:
    """List files as sorted absolute paths, without hidden ones.

    Args:
        where: A file, a folder to search recursively, or a glob.
        argument: The setting that named it, for messages.
        is_dataset: Says whether a folder counts as one file, as a geodatabase does.
    """

    def inside(folder: Path) -> Iterator[Path]:
        if is_dataset(folder):
            yield folder
            return
        for entry in (entry for entry in os.scandir(folder) if entry.name[0] != '.'):
            yield from inside(folder / entry.name) if entry.is_dir() else [folder / entry.name]

    path = Path(os.path.abspath(local_path(where, argument)))
    if path.exists() or not glob.has_magic(str(path)):
        found = inside(path) if existing(where, argument).is_dir() else iter([path])
    else:  # A folder such as "site [2020]" is a name, not a pattern.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = os.path.join(glob.escape(str(root)), path.relative_to(root))
        matches = map(Path, glob.glob(pattern, recursive=True))
        found = (match for match in matches if not match.is_dir() or is_dataset(match))
    return sorted(found, key=lambda path: path.parts)


def portable_path(path: Path, folder: Path) -> Path:
    """Return a path relative to a folder or, if links or drives lie between them, absolute.

    Args:
        path: The absolute path of a file to refer to.
        folder: The absolute path of the folder from which the reference is resolved.
    """
    if path.drive == folder.drive:
        relative = Path(os.path.relpath(path, folder))
        if (folder / relative).resolve() == path.resolve():
            return relative
    return path


def shared_tail(a: Path, b: Path) -> int:
    """Count the trailing parts that two paths share, to recognise a file that has moved.

    Args:
        a: One path, such as ``/old/site/a.tif``.
        b: The other; with ``/new/site/a.tif`` the count is 2.
    """
    return len(list(takewhile(bool, map(str.__eq__, reversed(a.parts), reversed(b.parts)))))


@contextmanager
def staging(directory: Path) -> Iterator[Path]:
    """Yield a hidden temporary folder in *directory*, from which to rename finished files."""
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


def scratch_folder() -> str:
    """Return a new temporary folder, which is deleted when the program ends."""
    atexit.register(shutil.rmtree, folder := mkdtemp(prefix='torchgeo-aio2-'), ignore_errors=True)
    return folder


def refuse_existing(path: Path) -> None:
    """Refuse to replace a file, which may be an input or hold a reviewer's edits."""
    if path.exists():
        raise InputError(f'{path} exists, and is never replaced. Choose another --output.')


def numbered_name(name: str, is_free: Callable[[str], bool]) -> str:
    """Return the first of ``name``, ``name_2``, ``name_3`` ... that may be written.

    Args:
        name: The preferred name.
        is_free: Says whether a candidate may be used.
    """
    return next(filter(is_free, (f'{name}_{n}' if n > 1 else name for n in count(1))))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which is renamed to *path* on success."""
    with staging(path.parent) as folder:
        yield folder / path.name
        # GDAL keeps there what a format cannot hold, such as a PNG's transform or a rare CRS.
        if (sidecar := folder / f'{path.name}.aux.xml').exists():
            sidecar.replace(path.with_name(sidecar.name))
        (folder / path.name).replace(path)
