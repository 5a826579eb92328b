"""What a report is about."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.sampling import choose, count_cells
from cytarium.io import Cohort
from cytarium.study.diagnosing import Batches
from cytarium.study.model import Study
from cytarium.study.settings import Comparison

# The small pictures show at most this many cells, and this many values (40 MB).
_SHOWN_CELLS, _SHOWN_VALUES = 300_000, 10_000_000


def for_drawing(cells: pl.LazyFrame, labels: Collection[str], color: str | None) -> list[pl.Expr]:
    """Make NaN null in the columns that colour pictures, and labels stored as floats integers."""
    found = []
    for name, dtype in cells.collect_schema().items():
        if (name in labels or name == color) and dtype.is_float():
            column = pl.selectors.by_name(name).as_expr()
            column = pl.when(column.is_finite()).then(column).alias(name)
            whole = cells.select((column % 1 == 0).all())
            integers = name in labels and whole.collect(engine="streaming").item()
            found.append(column.cast(pl.Int64, strict=False) if integers else column)
    return found


def levels_in(cells: pl.LazyFrame, column: str) -> pl.Series:
    """Return the values that a column has."""
    return cells.select(pl.selectors.by_name(column).unique()).collect().to_series()


def shown_rows(total: int, columns: int) -> NDArray[np.int64]:
    """Return all the rows of a small study, and otherwise an even draw."""
    return choose(total, min(_SHOWN_CELLS, _SHOWN_VALUES // columns), 0)


@dataclass(frozen=True)
class Contents:
    """A study's cells and tables."""

    study: Study
    cells: pl.LazyFrame
    shown: pl.LazyFrame
    """All the cells of a small study, and otherwise an even draw."""
    total: int
    comparison: Comparison | None
    labels: str | None
    """The input's own column of cell labels."""
    color: str
    """The column that colours the main picture."""
    cohort: Cohort
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    batches: Batches | None = None
    """How the samples differ, in the values that were analysed."""
    uncorrected: Batches | None = None
    """The same before a correction that this run fitted."""

    @cached_property
    def shown_total(self) -> int:
        return count_cells(self.shown)

    @property
    def populations(self) -> list[str]:
        """The columns that divide the cells, the one that leads the report first."""
        return ["cell_type", "cluster"] if self.study.gates else ["cluster"]

    @cached_property
    def cleanup_steps(self) -> pl.DataFrame:
        """For each `step`: the `count` and `percent` of events removed, and the samples `gated`."""
        counts, step = self.tables["cleanup"], pl.col("step").cast(pl.String)
        removed = counts.group_by(step=pl.col("artifact").cast(pl.String)).agg(pl.sum("count"))
        steps = self.tables["cleanup_gates"].group_by(step, maintain_order=True)
        return (
            steps.agg(gated=pl.count("gate"))
            .join(removed, "step", "left", maintain_order="left")
            .fill_null(0)
            .with_columns(percent=100 * pl.col("count") / counts["count"].sum())
        )
