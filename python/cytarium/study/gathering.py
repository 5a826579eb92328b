"""From the finished parts to what holds for the whole study."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.selectors import by_name

from cytarium._base.sampling import pick_rows, take_frame
from cytarium.mondrian.model import Mondrian
from cytarium.mondrian.proportions import Sums, proportions_of
from cytarium.study import summaries
from cytarium.study.doubts import Checks, checked_counts
from cytarium.study.jobs import left_in, linked, spread
from cytarium.study.model import Study
from cytarium.study.parts import Part, gather, saved
from cytarium.study.plan import Plan
from cytarium.study.report.contents import shown_rows
from cytarium.study.splicing import Spliced
from cytarium.study.summaries import POPULATIONS, Tables

_LEVEL = 0.95
# The draw for the pictures is shared among jobs of at least so many cells, up to so many jobs.
_DRAWN_FROM, _DRAWING_JOBS = 1 << 20, 32
_SUMMED = ("count", "uncovered", "events", "removed", "len")


@dataclass(frozen=True)
class Gathered:
    """All that needs every cell. What follows costs the same for any number of them."""

    parts: Sequence[Part]
    counts: pl.DataFrame
    """The cells, and the `uncovered` ones, of each sample, cluster and type."""
    profiles: Tables
    shown: pl.LazyFrame
    """All the cells of a small study, and otherwise an even draw."""
    _shared: Sequence[Tables]
    """The medians of the samples that lie in several parts."""

    @classmethod
    def of(
        cls,
        plan: Plan,
        study: Study,
        checks: Checks,
        parts: Sequence[Part],
        spliced: Spliced,
        counts: pl.DataFrame,
        wanted: Collection[str],
    ) -> Self:
        """Take the medians that are left, and draw the `wanted` columns."""
        jobs_for = partial(summaries.jobs_for, spliced, plan.preprocessing.markers)
        sets = ([parts[at] for at in places] for places in linked([p.samples for p in parts]))
        shared = [own for own in sets if not own[0].whole and saved(own, "counts")]
        of_samples = partial(summaries.sample_medians, study, checks)
        kinds: list[Sequence[Callable[[], Any]]] = [
            jobs_for(partial(summaries.profiles, study), parts, POPULATIONS),
            *(jobs_for(of_samples, own) for own in shared),
            _draws(spliced.cells, int(counts["count"].sum()), wanted, plan.folder.staged),
        ]
        jobs = [job for kind in kinds for job in kind]
        results = iter(spread("Gathering cells", jobs, [1] * len(jobs), plan.executor))
        profiles, *medians, drawn = ([*islice(results, len(kind))] for kind in kinds)
        shown = pl.concat(drawn)
        return cls(
            parts, counts, summaries.joined(profiles), shown, [*map(summaries.joined, medians)]
        )

    @property
    def total(self) -> int:
        return int(self.counts["count"].sum())

    def medians(self, name: str) -> pl.DataFrame:
        """Return one of the tables of `sample_medians`."""
        found = [gather(self.parts, name), *(own[name] for own in self._shared if name in own)]
        return pl.concat([table for table in found if table.width] or [pl.DataFrame()])

    def checked_counts(self) -> pl.DataFrame:
        return checked_counts(weights) if len(weights := gather(self.parts, "weights")) else weights

    def proportions(self, gates: Mondrian) -> pl.DataFrame:
        """Return what `gates.proportions` would."""
        table, sums = gather(self.parts, "sums"), Sums()
        for name, own in zip(table["sample"], table["sums"].to_numpy(), strict=True):
            sums[name] = sums.get(name, 0) + own
        return proportions_of(gates._table, sums, pl.Series(list(sums)), "sample", _LEVEL)


def added_up(parts: Sequence[Part], name: str) -> pl.DataFrame:
    """Return one of the parts' tables of counts, with a row for each kind of cell."""
    table, numbers = gather(parts, name), by_name(_SUMMED, require_all=False)
    return table.group_by(~numbers, maintain_order=True).agg(numbers.sum()) if len(table) else table


def _draws(
    cells: pl.LazyFrame, total: int, wanted: Collection[str], folder: Path
) -> list[Callable[[], pl.LazyFrame]]:
    columns = [name for name in cells.collect_schema() if name in wanted]
    pick, step = (
        pick_rows(shown_rows(total, len(columns))),
        max(_DRAWN_FROM, total // _DRAWING_JOBS),
    )
    return [
        partial(_left, cells.slice(start, step), columns, pick(range(step)), folder)
        for start in range(0, total, step)
    ]


def _left(
    cells: pl.LazyFrame, columns: Sequence[str], rows: NDArray[np.int64], folder: Path
) -> pl.LazyFrame:
    return left_in(folder, take_frame(cells, columns, rows))
