"""The processes that draw a report. They import slowly, so a command starts them first."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from multiprocessing import current_process

from cytarium._base.processes import process_pool
from cytarium._base.runtime import threads

_MOST = 3
_MODULES = ("cytarium.study.report.drawing", "cytarium.study.report.svg", "scipy.cluster.hierarchy")
_running: ContextVar[tuple[Executor | None, int]] = ContextVar("drawers")


@contextmanager
def drawers() -> Iterator[tuple[Executor | None, int]]:
    """Yield the processes, if there can be any, and their number. An outer block's are shared."""
    with ExitStack() as stack:
        pool, count = _running.get((None, min(threads() - 1, _MOST)))
        # A daemon, such as a Dask worker, may have no children.
        if pool is None and count and not current_process().daemon:
            with suppress(OSError):
                # Each thread of polars would read ahead, into memory of its own.
                pool = stack.enter_context(process_pool(count, *_MODULES, POLARS_MAX_THREADS="1"))
                stack.callback(_running.reset, _running.set((pool, count)))
        yield pool, count
