"""How much of each sample each population makes up."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Frame
from cytarium._base.groups import Doubles, distinct, distinct_rows, joined
from cytarium.stats.populations import Table


class Shares(NamedTuple):
    """Counts, the totals that they are part of, and percentages (NaN where a total is zero)."""

    table: Table
    totals: NDArray[np.int64]
    percents: Doubles

    @classmethod
    def of(
        cls,
        data: Frame,
        population: str,
        sample: str,
        describing: Sequence[str],
        parent: str | pl.Expr | None,
        counts: str | None,
    ) -> Self:
        column, within = (None, parent) if isinstance(parent, pl.Expr) else (parent, None)
        table = Table.of(data, distinct(population, column), sample, describing, counts, within)
        parents = np.zeros(len(table.counts), np.intp)
        if column is not None:
            parents = distinct_rows(table.populations, [column])[1]
        sums = np.zeros((parents.max(initial=0) + 1, len(table.samples)), np.int64)
        np.add.at(sums, parents, table.counts)
        with np.errstate(invalid="ignore"):
            return cls(table, sums[parents], 100 * table.counts / sums[parents])


def abundance(
    data: Frame,
    population: str,
    *,
    sample: str = "sample",
    parent: str | pl.Expr | None = None,
    keep: str | Iterable[str] = (),
    counts: str | None = None,
) -> pl.DataFrame:
    """Return `count` and `percent` for every sample and population, zeros included.

    `population` names a column of labels, such as `cluster`, `node` or `cell_type`. Unassigned
    cells (null) count in the total and get a row.

    Percentages are of all the sample's cells, unless there is a `parent`. That is a column of
    coarser labels, or a condition such as `pl.col("cluster") == 3` that selects the only cells to
    count. `percent` is null where a sample has no cell of the parent.

    `keep` names columns that describe whole samples, to carry along. With `counts`, `data` is a
    table whose rows each stand for as many cells as that column says.
    """
    shares = Shares.of(data, population, sample, distinct(keep), parent, counts)
    populations, samples = shares.table.populations, shares.table.samples
    sample_of, population_of = np.indices((len(samples), len(populations))).reshape(2, -1)
    return joined(
        *samples[sample_of],
        *(column for column in populations[population_of] if column.name not in samples),
        pl.Series("count", shares.table.counts.T.ravel()),
        pl.Series("percent", shares.percents.T.ravel(), nan_to_null=True),
    )
