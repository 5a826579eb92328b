"""Putting new values in the place of a frame's or an array's marker columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from cytarium._base.cells import Floats
from cytarium._base.queries import large_in_memory, with_long_batches

DataT = TypeVar("DataT", pl.DataFrame, pl.LazyFrame, NDArray[Any])
# The largest block that the C allocator reuses. A block lives as long as any column in it.
_BLOCK_BYTES = 31 << 20


def as_series(values: Floats, original: pl.Series) -> pl.Series:
    """Name `values` after `original`, and give them its nulls."""
    if not original.has_nulls():
        return pl.Series(original.name, values)
    # A series computes by name, and polars takes a name such as "^a$" for a pattern.
    return pl.Series(values).set(original.alias("").is_null(), None).alias(original.name)


def replaced(data: pl.DataFrame, values: Mapping[str, Floats]) -> pl.DataFrame:
    """Return `data` with `values` in the columns of those names."""
    # Stacking columns does not start polars' own threads, which a forked child lacks.
    return pl.DataFrame(
        [as_series(values[old.name], old) if old.name in values else old for old in data]
    )


def quickest(
    data: pl.LazyFrame,
    query: pl.LazyFrame,
    eager: Callable[[pl.DataFrame], pl.DataFrame],
    writes: Mapping[str, Sequence[str]],
) -> pl.LazyFrame:
    """Return `query` of `data`, or the same by `eager`, which `writes` columns from others."""
    if large_in_memory(data, len(writes)):
        return with_long_batches(data, query.collect_schema(), eager, writes)
    return query


def empty_columns(data: pl.DataFrame | NDArray[Any], count: int) -> Any:
    """Return `count` float32 columns: one matrix for an array, and separate ones for a frame."""
    if isinstance(data, np.ndarray):
        return np.empty((count, len(data)), np.float32)
    return allocate(count, len(data), np.float32)


def allocate(count: int, length: int, dtype: DTypeLike) -> list[NDArray[Any]]:
    """Return `count` empty columns. Short ones share blocks, which take far fewer page faults."""
    together = max(_BLOCK_BYTES // max(length * np.dtype(dtype).itemsize, 1), 1)
    sizes = (min(together, count - start) for start in range(0, count, together))
    return [column for size in sizes for column in np.empty((size, length), dtype)]
