"""A run's batch correction: checked against the sheet, fitted to the draw, and extended."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl
from polars.selectors import by_name

from cytarium._base.checks import listing
from cytarium._base.groups import distinct
from cytarium._base.names import unused
from cytarium.batches import BatchCorrection
from cytarium.batches.design import require_linked, text
from cytarium.io import Cohort
from cytarium.stats import Design
from cytarium.study.draws import Carried
from cytarium.study.preprocessing import sample_condition


@dataclass(frozen=True)
class Batching:
    """What a correction learns from."""

    batch: str
    group: str | None
    """The column whose differences are kept."""
    anchor: str | None
    """The condition that picks the anchors, as it was typed."""
    carried: Carried
    _anchors: pl.Expr | None

    @classmethod
    def checked(
        cls,
        cohort: Cohort,
        samples: pl.DataFrame,
        batch: str,
        anchor: str | None,
        design: Design | None,
    ) -> Self:
        """Refuse batches that `samples` shows cannot be corrected."""
        names = samples.select(text(batch)).to_series()
        if names.has_nulls():
            lacking = listing(samples["sample"].filter(names.is_null()))
            raise ValueError(f"Samples {lacking} have no {batch!r}. Give them one.")
        if names.n_unique() < 2:
            raise ValueError(f"All samples have the same {batch!r}, so there is none to correct.")
        group = design.group if design and anchor is None else None
        if group == batch:
            raise ValueError(f"{batch!r} is the `group`, so correcting it would erase the result.")
        if design and group:
            groups = samples.select(text(group)).to_series()
            # A trend's numbers, such as ages, form no groups to align within.
            if design.trend and is_continuous(groups):
                group = None
            else:
                require_linked(names.to_list(), groups.to_list(), batch, group)
        return cls.of(cohort, samples, batch, group, anchor)

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        samples: pl.DataFrame,
        batch: str,
        group: str | None,
        anchor: str | None,
    ) -> Self:
        if lacking := [name for name in distinct(batch, group) if name not in cohort.schema]:
            raise ValueError(
                f"The study corrects batches, so it needs {listing(lacking)} of each sample. Give "
                "a sample sheet that has it, as `samples`."
            )
        columns, anchors = {name: by_name(name).as_expr() for name in distinct(batch, group)}, None
        if anchor is not None:
            name = unused("anchor", cohort.schema)
            columns[name], anchors = (
                sample_condition(anchor, cohort, samples, "anchor"),
                pl.col(name),
            )
        return cls(
            batch, group, anchor, Carried(columns, [] if anchors is None else [anchors]), anchors
        )

    def fit(self, cells: pl.DataFrame, markers: Sequence[str], seed: int) -> BatchCorrection:
        """Fit to a draw that has the `carried` columns."""
        return BatchCorrection.fit(
            cells, markers, batch=self.batch, anchors=self._anchors, group=self.group, seed=seed
        )

    def extend(self, correction: BatchCorrection, cells: pl.DataFrame) -> BatchCorrection:
        """Align the new batches of such a draw."""
        return correction.extend(cells, anchors=self._anchors)


def is_continuous(column: pl.Series) -> bool:
    """Whether a column of a sheet holds numbers that few samples share."""
    numbers = column.cast(pl.String).cast(pl.Float64, strict=False)
    return not numbers.has_nulls() and numbers.n_unique() > len(column) / 2 + 1
