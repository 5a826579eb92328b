"""Populations x samples: the form that all statistics and their pictures start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Frame
from cytarium._base.checks import listing
from cytarium.stats._groups import Codes, Groups, codes, distinct, levels_of, schema_of, unused

MAX_ENTRIES = 20_000_000


@dataclass(frozen=True)
class Table:
    """The number of cells of each population in each sample."""

    groups: Groups
    """The combinations of sample and population that occur."""
    populations: Groups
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
        flag = unused(schema)
        if within is not None:
            data = data.lazy().with_columns(_condition(data, within).alias(flag))
            names.append(flag)
        groups = Groups(data, names, counts)
        require_cells(data, groups, counts)
        samples = _samples(groups.keys, sample, describing)
        inside = np.ones(len(groups), bool) if within is None else groups.keys[flag].to_numpy()
        members = groups.keys.filter(inside)
        found = Groups(members, populations)
        require_room(len(found) * len(samples), f"{listing(populations)} and {sample!r}")
        table = cls(groups, found, samples, np.zeros((len(found), len(samples)), np.int64))
        table.counts[table.places(members)] = groups.sizes[inside]
        return table

    def places(self, rows: pl.DataFrame) -> tuple[Codes, Codes]:
        """Return the population and the sample of each row."""
        names = self.samples.to_series()
        return self.populations.index(rows), codes(rows.get_column(names.name), names)


def require_cells(data: Frame, groups: Groups, counts: str | None) -> None:
    """Refuse a table from `abundance` or `medians` where its rows would be taken for cells."""
    if counts is None and "count" in data.collect_schema() and groups.sizes.max(initial=0) == 1:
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


def _condition(data: Frame, within: pl.Expr) -> pl.Expr:
    try:
        kinds = data.lazy().select(within).collect_schema().dtypes()
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"`parent` does not apply to the data: {error}") from error
    if kinds != [pl.Boolean]:
        raise ValueError("`parent` must be a column's name or a condition, true for its cells.")
    return within.fill_null(False)


def _samples(keys: pl.DataFrame, sample: str, describing: Sequence[str]) -> pl.DataFrame:
    if keys.get_column(sample).has_nulls():
        raise ValueError(f"Some cells have no {sample!r}. Give them one, or drop them.")
    samples = Groups(keys, distinct(sample, describing)).keys
    names = samples.to_series().alias("")
    if (repeated := names.is_duplicated()).any():
        first = names.filter(repeated)[0]
        values = map(levels_of, samples.filter(names == first))
        varied = next(column for column in values if len(column) > 1)
        raise ValueError(
            f"Sample {first!r} has more than one {varied.name!r}: {listing(varied)}. That column "
            "must describe whole samples; give each sample a name of its own."
        )
    return samples
