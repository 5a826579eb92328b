"""Running jobs: here, on an executor, or on a Dask cluster."""

import logging
import os
import pickle
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    ThreadPoolExecutor,
    as_completed,
)
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from multiprocessing.util import Finalize
from operator import call
from pathlib import Path
from threading import Event, Lock
from typing import Any, TypeVar

import polars as pl

from cytarium._base.processes import process_pool
from cytarium._base.progress import progress, watcher
from cytarium._base.runtime import FOREVER, forked, optional, release_memory, threads

T = TypeVar("T")

_CONNECT_SECONDS = 10
# A job holds this many values (128 MB) in memory, copies aside.
_HELD_VALUES = 1 << 25
_MOST_AT_ONCE = 2

ALONE = Lock()
"""Held by a job that sets matplotlib or the warnings, which belong to a whole process."""


def room_for(others: int) -> int:
    """Return how many rows a job may hold with so many columns, or columns with so many rows."""
    return _HELD_VALUES // max(others, 1)


def linked(samples: Sequence[Collection[str]]) -> list[list[int]]:
    """Given the samples of each file or part, return each set of places that shares none."""
    groups: dict[int, list[int]] = {}
    holder: dict[str, int] = {}
    for place, names in enumerate(samples):
        earlier = {holder[name] for name in names if name in holder}
        groups[place] = sorted([place, *(other for i in earlier for other in groups.pop(i))])
        holder |= {name: place for i in groups[place] for name in samples[i]}
    return list(groups.values())


def spread(
    description: str,
    jobs: Sequence[Callable[[], T]],
    sizes: Sequence[int],
    executor: Executor | None,
) -> list[T]:
    """Return the result of each job, in order. The first error cancels those not yet started."""
    results: dict[int, T] = {}
    done = _on_threads(jobs) if executor is None else _on_workers(jobs, executor)
    with progress(description, sum(sizes)) as advance, closing(done):
        for index, result in done:
            results[index] = result
            advance(sizes[index])
    release_memory()
    return [results[index] for index in range(len(jobs))]


def _on_threads(jobs: Sequence[Callable[[], T]]) -> Generator[tuple[int, T]]:
    """Run two jobs at once, so that kernels fill the cores while Python and the disk work."""
    if len(jobs) < 2:
        yield from enumerate(job() for job in jobs)
        return
    count, stopped = min(threads(), _MOST_AT_ONCE), Event()

    def watch(*_: object) -> None:
        if stopped.is_set():
            raise CancelledError

    with ThreadPoolExecutor(count, initializer=partial(watcher.set, watch)) as pool:
        try:
            if count > 1:
                yield from enumerate(pool.map(call, jobs, timeout=FOREVER))
            else:
                # On the main thread, polars can turn Ctrl-C into a TypeError.
                yield from enumerate(pool.submit(job).result(FOREVER) for job in jobs)
        finally:
            stopped.set()


def _on_workers(jobs: Sequence[Callable[[], T]], executor: Executor) -> Generator[tuple[int, T]]:
    futures = {}
    try:
        for index, job in enumerate(jobs):
            futures[executor.submit(_run, pickle.dumps(job))] = index
        for future in as_completed(futures, FOREVER):
            yield futures[future], pickle.loads(future.result())
    except BrokenExecutor as error:
        raise OSError(
            f"A worker stopped, perhaps for lack of memory ({error}) Run again to resume."
        ) from error
    finally:
        for future in futures:
            future.cancel()


def on_worker(executor: Executor, job: Callable[[], T], shared: Path) -> T:
    """Wait for the result of one large job, which is handed over in a `shared` folder."""
    path = shared / f"{os.urandom(8).hex()}.job"
    try:
        with path.open("wb") as file:
            pickle.dump(job, file)
        result: T = dict(_on_workers([partial(_run_saved, path)], executor))[0]
    finally:
        path.unlink(missing_ok=True)
    return result


def _run_saved(path: Path) -> Any:
    require_shared(path.parent)
    with path.open("rb") as file:
        return pickle.load(file)()


def left_in(shared: Path, frame: pl.DataFrame) -> pl.LazyFrame:
    """Write a frame to a `shared` folder. Its scan costs nothing to hand to another process."""
    require_shared(shared)
    frame.write_ipc(path := shared / f"{os.urandom(8).hex()}.arrow")
    return pl.scan_ipc(path, glob=False, hive_partitioning=False)


def require_shared(folder: Path) -> None:
    """Raise an OSError on a worker that lacks a folder of the run."""
    if not folder.is_dir():
        raise OSError(
            f"A worker cannot see {folder}. Put the files and the results on a file system that "
            "every worker has under the same path."
        )


def _run(job: bytes) -> bytes:
    """Run a pickled job. Polars hangs in a forked process, so that hands it to a fresh one."""
    if forked():
        return _fresh_process(os.getpid()).submit(_run, job).result()
    result = pickle.dumps(pickle.loads(job)())
    release_memory()
    return result


@cache
def _fresh_process(owner: int) -> Executor:
    # A pool's worker runs no `atexit`, and would wait at its end for this process.
    stack = ExitStack()
    Finalize(None, stack.close, exitpriority=100)
    return stack.enter_context(process_pool(1))


@contextmanager
def dask_executor(address: str, say: Callable[[str], None]) -> Iterator[Executor]:
    """Yield an executor on the Dask scheduler at `address`."""
    distributed: Any = optional("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
    with ExitStack() as stack:
        # Dask would log a traceback for each connection that it loses.
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        stack.enter_context(client)
        workers = len(client.nthreads())
        say(f"Dask has {workers} workers." if workers else "Waiting for Dask to get a worker.")
        try:
            yield client.get_executor(pure=False)
        except (CancelledError, distributed.comm.CommClosedError) as error:
            raise OSError(f"The cluster at {address} was lost. Run again to resume.") from error
        except distributed.KilledWorker as error:
            raise OSError(
                "Every Dask worker that tried one of the files died, perhaps for lack of memory. "
                "Give each worker 2 GB for each of its threads, and run again to resume."
            ) from error
