"""From a file's events to the cells that models see: filtered, cleaned, transformed, corrected."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import polars as pl
from polars.selectors import by_name

from cytarium._base.names import fold, unused
from cytarium._base.queries import held_whole
from cytarium._base.spreadsheets import TableLike
from cytarium._base.verb import FrameT
from cytarium.batches import BatchCorrection
from cytarium.cleanup.model import ARTIFACT, Cleanup
from cytarium.io import Cohort, CohortFile, Panel, condition, open_cohort
from cytarium.io.fcs.events import AT_LIMIT
from cytarium.io.paths import Paths
from cytarium.io.read import PanelLike
from cytarium.study.folder import among, is_result

FILE_ROW = "file_row"
"""The column that numbers a file's events, from 0."""


def open_files(
    paths: Paths,
    samples: TableLike | None,
    panel: PanelLike | None,
    keep: Sequence[str],
    tables: Sequence[TableLike | None] = (),
    **options: Any,
) -> tuple[Cohort, Panel]:
    """Open a cohort, with its events at the detectors' limits flagged if a condition asks."""
    if others := [text for text in keep if not isinstance(text, str)]:
        raise ValueError(f"`keep` takes conditions as text, such as 'DNA1 > 100', not {others[0]}.")
    flag = any(fold(AT_LIMIT) in fold(text) for text in keep)

    def skip(file: Path) -> bool:
        """A folder may also hold the run's other `tables`, and its results."""
        return is_result(file) or among(file, tables)

    return open_cohort(paths, samples=samples, panel=panel, flag_limits=flag, skip=skip, **options)


def sample_condition(text: str, cohort: Cohort, samples: pl.DataFrame, option: str) -> pl.Expr:
    """Parse a condition, and refuse one on the sheet's columns that no sample meets."""
    if not isinstance(text, str):
        raise ValueError(f"`{option}` takes a condition as text, such as 'dose == 0', not {text}.")
    test = condition(text, cohort)
    with suppress(pl.exceptions.ColumnNotFoundError):
        if samples.filter(test).is_empty():
            raise ValueError(f"No sample meets {text!r}. Check `{option}` against the sheet.")
    return test


@contextmanager
def naming_files(files: Sequence[CohortFile]) -> Iterator[None]:
    """Put the name of the file into an error about its cells."""
    try:
        yield
    except (ValueError, pl.exceptions.PolarsError) as error:
        # Polars appends the expression in which one of our functions raised.
        cause = str(error).partition("\n\nThis error occurred")[0]
        if any(str(file.path) in cause for file in files):
            raise ValueError(cause) from error
        where = f"{files[0].path}{f' or {len(files) - 1} more files' * (len(files) > 1)}"
        raise ValueError(f"Cannot use {where}. {cause}") from error


@dataclass(frozen=True)
class Preprocessing:
    """A panel, conditions, a clean-up and a correction, bound to one cohort's columns."""

    panel: Panel
    conditions: Mapping[str, pl.Expr]
    owned: Collection[str]
    """The columns that the results may have."""
    renamed: Mapping[str, str]
    """The new names of input columns that results would otherwise replace."""
    cleanup: Cleanup | None = None
    correction: BatchCorrection | None = None

    @classmethod
    def of(cls, cohort: Cohort, panel: Panel, keep: Sequence[str], owned: Collection[str]) -> Self:
        """Parse the conditions, and make way for the `owned` columns."""
        taken = set(cohort.schema)
        renamed = {name: unused(f"input_{name}", taken) for name in cohort.schema if name in owned}
        return cls(panel, {text: condition(text, cohort) for text in keep}, owned, renamed)

    @property
    def markers(self) -> list[str]:
        """The lineage markers, then the functional ones."""
        return [*self.panel.lineage, *self.panel.functional]

    def cells(self, events: pl.LazyFrame) -> pl.LazyFrame:
        """Return the events that meet every condition and are no artifact, as models see them."""
        return self._corrected(self.panel.apply(self.passing(events)))

    def passing(self, events: pl.LazyFrame) -> pl.LazyFrame:
        """Return the same events as `cells`, before their transform."""
        if not self.cleanup:
            return self._kept(events)
        # As a filter of its own, polars would pickle the clean-up and hand it to each file.
        flag = unused(ARTIFACT, events.collect_schema())
        flagged = self._kept(events).with_columns(self.cleanup.expr().alias(flag))
        return flagged.filter(pl.col(flag).is_null()).drop(flag)

    def split(self, events: pl.DataFrame, first: int) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """Return the `cells` among some events of a file, from its row `first` on, and the rest.

        The rest is what any clean-up removes: transformed, with its `file_row` and `artifact`.
        """
        if not self.cleanup:
            return held_whole(self._corrected(self.panel.apply(self._kept(events)).lazy())), None
        own = {name: unused(name, events.schema) for name in (FILE_ROW, ARTIFACT)}
        kept = self._kept(events.with_row_index(own[FILE_ROW], first))
        flagged = self.panel.apply(kept.with_columns(self.cleanup.expr().alias(own[ARTIFACT])))
        clean = flagged[own[ARTIFACT]].is_null()
        cells = flagged.drop(own.values()).filter(clean)
        taken = {*flagged.schema, *self.renamed.values()}
        aside = {name: unused(f"input_{name}", taken) for name in own if own[name] != name}
        names = {**self.renamed, **aside, **{new: name for name, new in own.items()}}
        return held_whole(self._corrected(cells.lazy())), flagged.filter(~clean).rename(names)

    def _corrected(self, cells: pl.LazyFrame) -> pl.LazyFrame:
        """Correct transformed cells, and make way for the results."""
        if self.correction:
            # `apply` would first run the whole query to look for new batches.
            order = cells.collect_schema().names()
            name = unused("corrected", order)
            cells = cells.with_columns(self.correction.expr().alias(name))
            cells = cells.drop(by_name(self.correction.markers)).unnest(name).select(by_name(order))
        return cells.rename(dict(self.renamed))

    def _kept(self, events: FrameT) -> FrameT:
        return events.filter(*self.conditions.values()) if self.conditions else events

    def removed(self, events: pl.LazyFrame) -> pl.DataFrame:
        """Count, for each sample, the events that each condition removes of those still left."""
        met = list(accumulate(self.conditions.values(), pl.Expr.and_))
        left = (test.sum().alias(str(step)) for step, test in enumerate(met, 1))
        counts = events.group_by("sample").agg(pl.len().alias("0"), *left)
        rows = [
            (sample, text, before, before - after)
            for sample, *numbers in counts.collect(engine="streaming").sort("sample").rows()
            for text, before, after in zip(self.conditions, numbers, numbers[1:], strict=False)
        ]
        schema = {"sample": pl.String, "keep": pl.String, "events": pl.Int64, "removed": pl.Int64}
        return pl.DataFrame(rows, schema, orient="row")
