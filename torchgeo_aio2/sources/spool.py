"""Tables too large for memory, as chunks of rows."""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

#: The rows that are in memory at a time.
CHUNK_ROWS = 50_000


def in_chunks(frames: Iterable[Any]) -> Iterator[Any]:
    """Join small frames until they have about ``CHUNK_ROWS`` rows; an empty table stays one."""
    waiting: list[Any] = []
    rows = total = 0
    for frame in frames:
        waiting, rows = [*waiting, frame], rows + len(frame)
        if rows >= CHUNK_ROWS:
            yield pd.concat(waiting, ignore_index=True)
            waiting, rows, total = [], 0, total + rows
    if waiting and (rows or not total):
        yield pd.concat(waiting, ignore_index=True)


class Spool:
    """A list of frames that can be read again. Beyond one chunk, they wait in temporary files."""

    def __init__(self, frames: Iterable[Any] = (), in_memory: bool = True) -> None:
        """Take some frames.

        Args:
            frames: Pandas or GeoPandas frames.
            in_memory: Whether the first of them may stay in memory.
        """
        self._chunks: list[Any] = []
        self._folder: TemporaryDirectory[str] | None = None
        self.rows, self._in_memory = 0, in_memory
        for frame in frames:
            self.append(frame)

    def append(self, frame: Any) -> None:
        """Add a frame after the others."""
        self.rows += len(frame)
        if self._in_memory and self.rows <= 2 * CHUNK_ROWS:
            self._chunks.append(frame)
            return
        self._folder = self._folder or TemporaryDirectory(prefix='torchgeo-aio2-')
        path = Path(self._folder.name, str(len(self._chunks)))
        path.write_bytes(pickle.dumps(frame))
        self._chunks.append(path)

    def __iter__(self) -> Iterator[Any]:
        for chunk in self._chunks:
            yield pickle.loads(chunk.read_bytes()) if isinstance(chunk, Path) else chunk

    def __len__(self) -> int:
        return len(self._chunks)
