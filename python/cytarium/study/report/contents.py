"""What a report is about, and the findings that lead it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from cytarium._base.sampling import choose, take_frame
from cytarium.io import Cohort
from cytarium.stats.design import ALPHA
from cytarium.study.diagnosing import Batches
from cytarium.study.model import Study
from cytarium.study.settings import Comparison

# The small pictures show at most this many cells, and this many values (40 MB).
_SHOWN_CELLS, _SHOWN_VALUES = 300_000, 10_000_000


def for_drawing(cells: pl.LazyFrame, labels: Collection[str], color: str | None) -> pl.LazyFrame:
    """Make NaN null in the columns that colour pictures, and labels stored as floats integers."""
    schema = cells.collect_schema()
    for name in schema:
        if (name in labels or name == color) and schema[name].is_float():
            column = pl.selectors.by_name(name).as_expr()
            cells = cells.with_columns(pl.when(column.is_finite()).then(column).alias(name))
            whole = cells.select((column % 1 == 0).all())
            if name in labels and whole.collect(engine="streaming").item():
                cells = cells.with_columns(column.cast(pl.Int64, strict=False))
    return cells


def even_draw(cells: pl.LazyFrame, total: int, wanted: Collection[str]) -> pl.DataFrame:
    """Return the `wanted` columns of all cells of a small study, and otherwise of an even draw."""
    columns = [name for name in cells.collect_schema() if name in wanted]
    rows = choose(total, min(_SHOWN_CELLS, _SHOWN_VALUES // len(columns)), 0)
    return take_frame(cells, columns, rows)


class Finding(NamedTuple):
    """A difference, in a marker's median or, with no marker, in abundance."""

    population: str
    marker: str | None
    rose: bool
    before: float
    after: float
    p: float


@dataclass(frozen=True)
class Contents:
    """A study's cells and tables."""

    study: Study
    cells: pl.LazyFrame
    shown: pl.DataFrame
    """All the cells of a small study, and otherwise an even draw."""
    total: int
    tables: Mapping[str, pl.DataFrame]
    comparison: Comparison | None
    labels: str | None
    """The input's own column of cell labels."""
    color: str
    """The column that colours the main picture."""
    cohort: Cohort
    batches: Batches | None
    """How the samples differ, in the values that were analysed."""
    uncorrected: Batches | None = None
    """The same before a correction that this run fitted."""

    @property
    def populations(self) -> list[str]:
        """The columns that divide the cells, the one that leads the report first."""
        return ["cell_type", "cluster"] if self.study.gates else ["cluster"]

    def findings(self, population: str, *, of_markers: bool, alpha: float = ALPHA) -> list[Finding]:
        """Return the differences with an adjusted p-value of `alpha` or less, the largest first."""
        kind, measure, effect = (
            ("marker_tests", "median", "difference")
            if of_markers
            else ("tests", "percent", "log2_fold_change")
        )
        if (tests := self.tables.get(f"{population}_{kind}")) is None:
            return []
        found = tests.filter(pl.col("p_adjusted") <= alpha)
        found = found.sort(pl.col(effect).abs(), descending=True, maintain_order=True)
        rows = found.select(
            pl.col("cluster_name" if population == "cluster" else population).fill_null(
                "Unassigned"
            ),
            pl.col("marker") if of_markers else pl.lit(None),
            pl.col("p_higher") < pl.col("p_lower"),
            *(f"{measure}_baseline", f"{measure}_compared", "p_adjusted"),
        )
        worded = (re.sub(r" \((\d+)\)$", r" cells (cluster \1)", name) for name in rows.to_series())
        names = worded if population == "cluster" else rows.to_series()
        return [Finding(name, *row[1:]) for name, row in zip(names, rows.rows(), strict=True)]
