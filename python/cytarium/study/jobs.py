"""Running a job for each file: here, on an executor, or on a Dask cluster."""

import logging
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, as_completed
from contextlib import ExitStack, contextmanager
from functools import cache
from multiprocessing.util import Finalize
from typing import Any, TypeVar

from cytarium._base.processes import process_pool
from cytarium._base.progress import progress
from cytarium._base.runtime import forked, optional
from cytarium.io import Cohort

T = TypeVar("T")

_CONNECT_SECONDS = 10
# A job holds this many values (128 MB) in memory. It streams any more, reading them again.
_HELD_VALUES = 1 << 25


def fits_in_memory(rows: int, columns: int) -> bool:
    """Whether a job may hold so many values at once."""
    return rows * columns <= _HELD_VALUES


def columns_in_memory(rows: int) -> int:
    """Return how many whole columns of so many rows a job may hold."""
    return _HELD_VALUES // rows


def linked_files(cohort: Cohort) -> list[list[int]]:
    """Return the places of each set of files that share no sample with any others."""
    groups: dict[int, list[int]] = {}
    holder: dict[str, int] = {}
    for place, file in enumerate(cohort.files):
        earlier = {holder[name] for name in file.samples if name in holder}
        groups[place] = sorted([place, *(other for i in earlier for other in groups.pop(i))])
        holder |= {name: place for i in groups[place] for name in cohort.files[i].samples}
    return list(groups.values())


def spread(
    description: str,
    jobs: Sequence[Callable[[], T]],
    sizes: Sequence[int],
    executor: Executor | None,
) -> list[T]:
    """Return the result of each job, in order. The first error cancels those not yet started."""
    results: dict[int, T] = {}
    with progress(description, sum(sizes)) as advance:
        for index, result in _as_done(jobs, executor):
            results[index] = result
            advance(sizes[index])
    return [results[index] for index in range(len(jobs))]


def _as_done(jobs: Sequence[Callable[[], T]], executor: Executor | None) -> Iterator[tuple[int, T]]:
    if executor is None:
        yield from enumerate(job() for job in jobs)
        return
    futures = {}
    try:
        for index, job in enumerate(jobs):
            futures[executor.submit(_run, pickle.dumps(job))] = index
        for future in as_completed(futures):
            yield futures[future], pickle.loads(future.result())
    except BrokenExecutor as error:
        raise OSError(
            f"A worker stopped, perhaps for lack of memory ({error}) Run again to resume."
        ) from error
    finally:
        for future in futures:
            future.cancel()


def _run(job: bytes) -> bytes:
    """Run a pickled job. Polars hangs in a forked process, so that hands it to a fresh one."""
    if forked():
        return _fresh_process(os.getpid()).submit(_run, job).result()
    return pickle.dumps(pickle.loads(job)())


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
