"""How much of each sample each population makes up."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Frame, schema_of
from cytarium._base.counts import Counts, long_table
from cytarium._base.groups import Doubles, distinct, distinct_rows


class Shares(NamedTuple):
    """Counts, the totals that they are part of, and percentages (NaN where a total is zero)."""

    table: Counts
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
        table = Counts.of(data, distinct(population, column), sample, describing, counts, within)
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
    carried = distinct(keep)
    if tests := [name for name in carried if name not in schema_of(data) and {*name} & {*"<>="}]:
        raise ValueError(
            f"Here `keep` names columns to carry along, and {tests[0]!r} is a condition. "
            "To count only some cells, filter the frame or give `parent`."
        )
    table, _, percents = Shares.of(data, population, sample, carried, parent, counts)
    return long_table(table.samples, table.populations, count=table.counts, percent=percents)
