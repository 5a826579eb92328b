"""Putting new values in the place of a frame's or an array's marker columns."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Floats

DataT = TypeVar("DataT", pl.DataFrame, pl.LazyFrame, NDArray[Any])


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


def empty_columns(data: pl.DataFrame | NDArray[Any], count: int) -> Any:
    """Return `count` float32 columns: one matrix for an array, and separate ones for a frame."""
    if isinstance(data, np.ndarray):
        return np.empty((count, len(data)), np.float32)
    return [np.empty(len(data), np.float32) for _ in range(count)]
