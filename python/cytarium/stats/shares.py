"""How much of each sample each population makes up."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Frame, schema_of
from cytarium._base.counts import Counts, long_table
from cytarium._base.groups import Doubles, distinct, distinct_rows, joined
from cytarium._base.lineage import members
from cytarium.stats.subsets import with_ancestors


class Shares(NamedTuple):
    """Counts, the totals that they are part of, and percentages (NaN where a total is zero)."""

    table: Counts
    totals: NDArray[np.int64]
    percents: Doubles
    parents: pl.Series | None = None
    """Each population's parent in a hierarchy."""

    @classmethod
    def of(
        cls,
        data: Frame,
        population: str,
        sample: str,
        describing: Sequence[str],
        parent: str | pl.Expr | None,
        counts: str | None,
        parents: Mapping[Any, Any] | None = None,
    ) -> Self:
        if parent is not None and parents:
            raise ValueError("Give `parent` or `parents`, not both.")
        column, within = (None, parent) if isinstance(parent, pl.Expr) else (parent, None)
        table = Counts.of(data, distinct(population, column), sample, describing, counts, within)
        # Such a table comes from `abundance`, so its parents count their subsets already.
        summed = counts is not None and {"parent", "percent_of_parent"} <= {*schema_of(data)}
        if summed and not parents:
            links = data.lazy().select(pl.selectors.by_name(population), "parent").drop_nulls()
            parents = dict(links.unique().collect().rows())
        if parents:
            return cls._of_subsets(table, parents, summed)
        families = np.zeros(len(table.counts), np.intp)
        if column is not None:
            families = distinct_rows(table.populations, [column])[1]
        sums = np.zeros((families.max(initial=0) + 1, len(table.samples)), np.int64)
        np.add.at(sums, families, table.counts)
        return cls(table, sums[families], _percents(table.counts, sums[families]))

    @classmethod
    def _of_subsets(cls, table: Counts, parents: Mapping[Any, Any], summed: bool) -> Self:
        present = table.populations.to_series()
        labels = with_ancestors(present, parents)
        rows = {name: row for row, name in enumerate(labels)}
        counts = np.zeros((len(labels), len(table.samples)), np.int64)
        counts[[rows[name] for name in present]] = table.counts
        if not summed:
            counts = members(list(rows), parents) @ counts
        above = [parents.get(name) for name in labels]
        everything = counts[[parent is None for parent in above]].sum(axis=0)
        totals = np.array([everything if p is None else counts[rows[p]] for p in above])
        if (counts > totals).any():
            raise ValueError("The table lacks the rows of some parents. Give all of `abundance`'s.")
        table = replace(table, populations=labels.to_frame(), counts=counts)
        named = pl.Series("parent", above, labels.dtype)
        return cls(table, totals, _percents(counts, totals), named)


def _percents(counts: NDArray[np.int64], totals: NDArray[np.int64]) -> Doubles:
    with np.errstate(invalid="ignore"):
        return 100 * counts / totals


def abundance(
    data: Frame,
    population: str,
    *,
    sample: str = "sample",
    parent: str | pl.Expr | None = None,
    parents: Mapping[Any, Any] | None = None,
    keep: str | Iterable[str] = (),
    counts: str | None = None,
) -> pl.DataFrame:
    """Return `count` and `percent` for every sample and population, zeros included.

    `population` names a column of labels, such as `cluster`, `node` or `cell_type`. Unassigned
    cells (null) count in the total and get a row.

    Percentages are of all the sample's cells, unless there is a `parent`. That is a column of
    coarser labels, or a condition such as `pl.col("cluster") == 3` that selects the only cells to
    count. `percent` is null where a sample has no cell of the parent.

    `parents`, such as `gates.parents`, gives each subset's parent among the labels. A parent then
    counts its descendants too, and the result also has `parent` and `percent_of_parent`.

    `keep` names columns that describe whole samples, to carry along. With `counts`, `data` is a
    table whose rows each stand for as many cells as that column says.
    """
    carried = distinct(keep)
    if tests := [name for name in carried if name not in schema_of(data) and {*name} & {*"<>="}]:
        raise ValueError(
            f"Here `keep` names columns to carry along, and {tests[0]!r} is a condition. "
            "To count only some cells, filter the frame or give `parent`."
        )
    shares = Shares.of(data, population, sample, carried, parent, counts, parents)
    table, percents = shares.table, shares.percents
    if shares.parents is None:
        return long_table(table.samples, table.populations, count=table.counts, percent=percents)
    everything = table.counts[shares.parents.is_null().to_numpy()].sum(axis=0)
    return long_table(
        table.samples,
        joined(*table.populations, shares.parents),
        count=table.counts,
        percent=_percents(table.counts, everything),
        percent_of_parent=percents,
    )
