"""One function of a block, run in this process, in local workers, by DDP's ranks or on Dask."""

import multiprocessing
import os
import pickle
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import batched, islice
from pathlib import Path
from threading import Thread
from typing import Any
from uuid import uuid4

import torch
from torch import distributed
from tqdm import tqdm

from ..data.process import world_and_rank
from ..errors import InputError
from ..files import atomic
from ..sources import Box

#: The hidden folder, among the outputs, of blocks that are finished.
BLOCKS = '.blocks'
#: Dask is given this many blocks at a time, which bounds the memory and the useful workers.
DASK_BLOCKS = 1024


@dataclass(frozen=True)
class Workers:
    """Who runs the blocks.

    Attributes:
        count: The number of local processes; 1 is this one.
        scheduler: The address of a Dask scheduler, or the file in which it has written that.
    """

    count: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.count < 1 or (self.count > 1 and self.scheduler):
            raise InputError(f'workers={self.count} must be at least 1, and 1 with a scheduler.')

    def by_mosaic(
        self,
        work: Any,
        make_job: Callable[[int, Box], Any],
        cells: list[list[Box]],
        folder: Path,
        title: str,
    ) -> Iterator[Iterator[tuple[Box, Any]]]:
        """Yield each mosaic's blocks with their results, which must be used up in turn.

        Every rank must iterate; only the first gets any.

        Args:
            work: Called with each job; it has a SlidingWindow in ``window``.
            make_job: Called with a mosaic's position and a block, shortly before that is run.
            cells: The blocks of each mosaic.
            folder: Where *work* is left for other processes, which must see the same path.
            title: The progress bar's.
        """
        jobs = (make_job(index, core) for index, own in enumerate(cells) for core in own)
        results = self._map(work, jobs, folder)
        if world_and_rank()[1]:
            yield from results
            return
        with tqdm(results, title, sum(map(len, cells)), unit='block') as bar:
            blocks = iter(bar)
            for own in cells:
                yield zip(own, islice(blocks, len(own)), strict=True)
            list(blocks)  # Lets the workers end.

    def _map(self, work: Any, jobs: Iterable[Any], folder: Path) -> Iterator[Any]:
        if world_and_rank()[0] > 1:
            yield from _on_ranks(work, jobs)
            return
        device = work.window.predictor.device.type
        if self.count == 1 and not self.scheduler:
            # A further thread reads and traces while one runs the network.
            threads = 3 if device != 'cpu' else min(2, torch.get_num_threads())
            if threads == 1:
                yield from map(work, jobs)
                return
            yield from _in_order(ThreadPoolExecutor(threads), work, jobs, 2 * threads)
            return

        path = _leave(work, folder)
        try:
            if self.scheduler:
                with _dask(self.scheduler) as pool:
                    yield from _in_order(pool, partial(_run, path, None), jobs, DASK_BLOCKS)
            else:
                threads = max(1, torch.get_num_threads() // self.count)
                spawn = multiprocessing.get_context('spawn')  # A fork would hang in OpenMP.
                pool = ProcessPoolExecutor(self.count, spawn, _start_worker, (threads,))
                yield from _in_order(pool, partial(_run, path, device), jobs, 16 * self.count)
        except BrokenProcessPool as error:
            raise InputError(
                'A worker was killed, perhaps for lack of memory. Run the command again, with '
                'fewer workers; finished blocks are kept.'
            ) from error
        finally:
            path.unlink(missing_ok=True)


def _in_order(pool: Executor, function: Callable, jobs: Iterable, ahead: int) -> Iterator[Any]:
    running: deque = deque()
    with pool:
        try:
            for job in jobs:
                running.append(pool.submit(function, job))
                if len(running) >= ahead:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()


def _on_ranks(work: Callable, jobs: Iterable) -> Iterator[Any]:
    world, rank = world_and_rank()
    for turn in batched(jobs, world):
        results = [work(turn[rank]) if rank < len(turn) else None] * world
        distributed.gather_object(results[0], results if rank == 0 else None)
        yield from results[: len(turn) * (rank == 0)]


def _leave(work: Any, folder: Path) -> Path:
    """Write the network and the settings once, so that they do not travel with each block."""
    try:
        with atomic(path := folder / f'{uuid4().hex}.work') as unfinished:
            torch.save(work, unfinished)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f'The network or the data module cannot be sent to other processes ({error}). Define '
            'it in a module of its own and use SceneDataModule, or leave workers and scheduler out.'
        ) from error
    return path


@lru_cache(1)
def _load(path: Path, device: str | None) -> Any:
    if not path.exists():
        raise InputError(f'A worker does not see {path.parent}. Write to a folder that all share.')
    work = torch.load(path, 'cpu', weights_only=False)
    work.window.on(device or ('cuda' if torch.cuda.is_available() else 'cpu'))
    return work


def _run(path: Path, device: str | None, job: Any) -> Any:
    return _load(path, device)(job)


def _start_worker(threads: int) -> None:
    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    torch.set_num_threads(threads)
    Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _dask(scheduler: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('A scheduler needs Dask: pip install "torchgeo-aio2[dask]"') from error
    try:
        client = (
            Client(scheduler_file=scheduler) if Path(scheduler).is_file() else Client(scheduler)
        )
    except (OSError, ValueError) as error:
        raise InputError(f'scheduler={scheduler} cannot be reached ({error}).') from error
    with client:
        yield client.get_executor(pure=False)


@contextmanager
def finished_blocks(folder: Path) -> Iterator[Path]:
    """Yield the folder in which blocks outlast a failure; after a success, it is deleted."""
    yield folder
    if world_and_rank()[1] == 0:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # Another run may have blocks there.
            folder.parent.rmdir()
