"""Threads and optional dependencies."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from threading import TIMEOUT_MAX, Thread
from types import ModuleType
from typing import TypeVar

from cytarium import _core
from cytarium._base.checks import whole

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_IMPORTED_BY = os.getpid()
# A trivial query that has not finished after this many seconds never will.
_HUNG_SECONDS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

FOREVER = min(TIMEOUT_MAX, 1e9)
"""Once polars is imported, Ctrl-C does not end a wait that has no timeout."""


def set_threads(count: int | None) -> None:
    """Run the kernels on `count` threads from now on; None restores the default.

    The default is `POLARS_MAX_THREADS` where that is set, and otherwise one thread per core.
    Results do not depend on the number of threads.
    """
    _core.set_threads(None if count is None else whole("count", count, 1, 1024))


def threads() -> int:
    """Return the number of threads that the kernels run on."""
    return _core.threads()


def on_threads(
    step: Callable[[_Item], _Result], items: Sequence[_Item], most: int = 8
) -> list[_Result]:
    """Take a short step for each item, up to `most` at once. NumPy and polars free the GIL."""
    if (count := min(threads(), len(items), most)) < 2:
        return [*map(step, items)]
    with ThreadPoolExecutor(count) as pool:
        return [*pool.map(step, items, timeout=FOREVER)]


def optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an ImportError that names its extra."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs `{module}`, which comes with cytarium's `{extra}` extra. "
            f"In a clone of cytarium, run: pip install '.[{extra}]'"
        ) from error


def forked() -> bool:
    """Whether this process is a fork of the one that imported cytarium."""
    return os.getpid() != _IMPORTED_BY


def require_polars() -> None:
    """Raise a RuntimeError where polars would hang, as it does in a fork once it has threads."""
    if forked() and _polars_hangs(os.getpid()):
        raise RuntimeError(
            "This cannot run in a process that was forked after polars had started its threads. "
            'Start the workers with `multiprocessing.get_context("spawn")`.'
        )


@cache
def _polars_hangs(process: int) -> bool:
    import polars as pl

    def query() -> None:
        counts = pl.LazyFrame({"key": [0, 1]}).group_by("key").len().sort("key")
        counts.collect(engine="in-memory")
        counts.collect(engine="streaming")

    (trial := Thread(target=query, daemon=True)).start()
    trial.join(_HUNG_SECONDS)
    return trial.is_alive()


def reuse_memory() -> None:
    """Have all threads reuse each other's freed memory, rather than take and clear new pages.

    This is for the start of a program of ours, before any thread and before polars' import.
    """
    huge_pages = ",thp:always" * (sys.platform == "linux")
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:1,dirty_decay_ms:2000{huge_pages}")
    _glibc("mallopt", _M_ARENA_MAX, 1)
    _glibc("mallopt", _M_MMAP_THRESHOLD, 32 << 20)
    _glibc("mallopt", _M_TRIM_THRESHOLD, 128 << 20)


def release_memory() -> None:
    """Return freed memory to the system. glibc would keep it, a pool for each thread."""
    _glibc("malloc_trim", 0)


def _glibc(function: str, *arguments: int) -> None:
    import ctypes

    with suppress(OSError, AttributeError, TypeError):
        getattr(ctypes.CDLL(None), function)(*arguments)
