"""Counting cells as populations x samples, which every abundance and statistic starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Frame, cell_condition, schema_of
from cytarium._base.checks import listing
from cytarium._base.groups import Groups, Indices, distinct, distinct_rows, joined, levels_of
from cytarium._base.names import unused

MAX_ENTRIES = 20_000_000


@dataclass(frozen=True)
class Counts:
    """The number of cells of each population in each sample."""

    groups: Groups
    """The combinations of sample and population that occur."""
    places: tuple[Indices, Indices]
    """The population and the sample of each of `groups` that is counted."""
    populations: pl.DataFrame
    samples: pl.DataFrame
    """A row for each sample: its name, then the columns that describe it."""
    counts: NDArray[np.int64]

    @classmethod
    def of(
        cls,
        data: Frame,
        populations: Sequence[str],
        sample: str,
        describing: Sequence[str],
        counts: str | None,
        within: pl.Expr | None = None,
    ) -> Self:
        """Count the cells in one pass: only those `within`, but in every sample."""
        schema = schema_of(data)
        if sample not in schema:
            raise ValueError(
                f"The data has no column {sample!r} to tell its samples apart. Name that column "
                f"with `sample=`. It has {listing(schema, 60)}."
            )
        names = distinct(sample, describing, populations)
        flag = unused("within", schema)
        if within is not None:
            data = data.lazy().with_columns(cell_condition("parent", within, data).alias(flag))
            names.append(flag)
        groups = Groups(data, names, counts)
        require_cells(data, groups, counts)
        samples, sample_of = _samples(groups.keys, sample, describing)
        members, sizes = groups.keys, groups.sizes
        if within is not None:
            inside = members[flag].to_numpy()
            members, sizes, sample_of = members.filter(inside), sizes[inside], sample_of[inside]
        found, population_of = distinct_rows(members, populations)
        require_room(len(found) * len(samples), f"{listing(populations)} and {sample!r}")
        table = np.zeros((len(found), len(samples)), np.int64)
        table[population_of, sample_of] = sizes
        return cls(groups, (population_of, sample_of), found, samples, table)


def long_table(
    samples: pl.DataFrame, populations: pl.DataFrame, **values: NDArray[Any]
) -> pl.DataFrame:
    """Return a row for each sample and population, from matrices (populations x samples)."""
    sample_of, population_of = np.indices((len(samples), len(populations))).reshape(2, -1)
    return joined(
        *samples[sample_of],
        *(column for column in populations[population_of] if column.name not in samples),
        *(pl.Series(name, matrix.T.ravel(), nan_to_null=True) for name, matrix in values.items()),
    )


def require_cells(data: Frame, groups: Groups, counts: str | None) -> None:
    """Refuse a table from `abundance` or `medians` where its rows would be taken for cells."""
    if counts is None and groups.sizes.max(initial=0) == 1 and "count" in data.collect_schema():
        raise ValueError(
            f"The data has one row for each {listing(groups.keys.columns)}, so it is a table of "
            "counts and not of cells. Say so with `counts='count'`."
        )


def require_room(entries: int, source: str) -> None:
    """Refuse a result that is far larger than a study's, as grouping by a measurement gives."""
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"Grouping by {source} gives {entries:,} values; the limit is {MAX_ENTRIES:,}. "
            "Group by labels, not by measurements, or take fewer markers or populations at a time."
        )


def _samples(
    keys: pl.DataFrame, sample: str, describing: Sequence[str]
) -> tuple[pl.DataFrame, Indices]:
    if keys.get_column(sample).has_nulls():
        raise ValueError(f"Some cells have no {sample!r}. Give them one, or drop them.")
    samples, sample_of = distinct_rows(keys, distinct(sample, describing))
    names = samples.to_series().alias("")
    if names.n_unique() < len(names):
        first = names.filter(names.is_duplicated())[0]
        values = {column.name: levels_of(column) for column in samples.filter(names == first)}
        name, varied = next(pair for pair in values.items() if len(pair[1]) > 1)
        raise ValueError(
            f"Sample {first!r} has more than one {name!r}: {listing(varied)}. That column "
            "must describe whole samples; give each sample a name of its own."
        )
    return samples, sample_of
