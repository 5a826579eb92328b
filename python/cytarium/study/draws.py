"""Drawing cells from every file, for the fits."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from polars.selectors import by_name

from cytarium._base import sampling
from cytarium._base.checks import listing
from cytarium._base.groups import distinct
from cytarium._base.names import unused
from cytarium._base.queries import held_whole
from cytarium.io import Cohort, CohortFile
from cytarium.study.jobs import left_in, room_for, spread
from cytarium.study.preprocessing import FILE_ROW, Preprocessing, naming_files
from cytarium.transforms.curves import transformed

# The cells drawn for fitting: this many, in at most this many values (128 MB), and at least so
# many from each sample.
_CELLS, _VALUES, _CELLS_PER_SAMPLE = 1_000_000, 32_000_000, 500
# A kind of cell that a fit needs is drawn again if the draw has fewer than this many.
NEEDED_CELLS = 2000

ROW = "cells_row"
"""The column of a draw that has each cell's row in the run's cells."""
Draw: TypeAlias = tuple[pl.LazyFrame, int]
"""The cells drawn from one file, and the number that it has."""


@dataclass(frozen=True)
class Carried:
    """The columns of a draw beside its markers, `sample` and `ROW`."""

    columns: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Each is worked out from the events, before their transform."""
    needed: Sequence[pl.Expr] = ()
    """Conditions on those columns, whose cells the draw must hold however rare they are."""
    rows: pl.DataFrame | None = None
    """`file`, `file_row` and a last column, which these events carry."""

    def __or__(self, other: "Carried") -> "Carried":
        rows = other.rows if self.rows is None else self.rows
        return Carried({**self.columns, **other.columns}, [*self.needed, *other.needed], rows)

    @property
    def names(self) -> list[str]:
        return distinct(
            "sample", ROW, self.columns, [] if self.rows is None else self.rows.columns[2:]
        )

    def of_file(self, file: CohortFile) -> Self:
        return self if self.rows is None else replace(self, rows=self.rows.filter(file=file.name))

    def added(self, events: pl.LazyFrame) -> pl.LazyFrame:
        """Add the columns to the events of one file."""
        events = events.with_columns(value.alias(name) for name, value in self.columns.items())
        if self.rows is None:
            return events
        row, values = unused(FILE_ROW, events.collect_schema()), self.rows.to_series(2)
        given = pl.col(row).replace_strict(
            self.rows[FILE_ROW], values, default=None, return_dtype=values.dtype
        )
        return events.with_row_index(row).with_columns(given.alias(values.name)).drop(row)


@dataclass(frozen=True)
class Request:
    """What to draw from each sample."""

    markers: Sequence[str]
    quota: int
    seed: int
    carried: Carried
    shared: Path | None
    """A folder for the draws of workers, which then need not pass through the caller."""
    only: pl.Expr | None = None

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        markers: Sequence[str],
        seed: int,
        carried: Carried,
        shared: Path | None,
    ) -> Self:
        """Ask for all the cells of a small cohort, and otherwise the same number of each sample."""
        budget = min(_CELLS, _VALUES // len(markers))
        each = max(budget // len(cohort.samples), _CELLS_PER_SAMPLE)
        return cls(markers, budget if cohort.events <= budget else each, seed, carried, shared)

    def of_file(self, file: CohortFile) -> Self:
        """Leave out what concerns other files, before this goes to a worker."""
        return replace(self, carried=self.carried.of_file(file))

    def draw(
        self, preprocessing: Preprocessing, file: CohortFile, held: pl.DataFrame | None = None
    ) -> Draw:
        """Draw from one file, whose events may be `held` already."""
        markers, carried, seed = self.markers, self.carried, self.seed
        checked = distinct(markers, preprocessing.markers)
        with naming_files([file]):
            lazy = preprocessing.passing(
                carried.added(file.scan() if held is None else held.lazy())
            )
            lazy = lazy.drop(ROW, strict=False).with_row_index(ROW).cast({ROW: pl.Int64})
            lazy = lazy if self.only is None else lazy.filter(self.only)
            lazy = lazy.select(by_name(checked, carried.names))
            cells = held_whole(lazy) if file.events <= room_for(len(checked)) else lazy
            if len(file.samples) == 1:
                total = sampling.count_cells(cells)
                pick: sampling.Picker = sampling.pick_rows(sampling.choose(total, self.quota, seed))
            else:
                groups = sampling.groups_of(cells, "sample")
                total, pick = (
                    int(groups.sizes.sum()),
                    sampling.pick_per_group(groups, self.quota, seed),
                )
            if not total:
                return pl.LazyFrame(), 0
            values, labels = sampling.draw(cells, checked, carried.names, pick)
        drawn = pl.DataFrame([*map(pl.Series, markers, values), *labels])
        curves = {name: t for name, t in preprocessing.panel.transforms.items() if name in markers}
        drawn = transformed(drawn, curves) if curves else drawn
        return left_in(self.shared, drawn) if self.shared else drawn.lazy(), total


@dataclass(frozen=True)
class Drawn:
    """The cells that a `Request` gives."""

    cells: pl.LazyFrame
    total: int
    """The number of cells that there are to draw from."""

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        preprocessing: Preprocessing,
        request: Request,
        executor: Executor | None,
        done: Mapping[str, Draw] | None = None,
    ) -> Self:
        """Read the files that are not `done`, and transform the drawn cells, with no correction.

        A value that is not finite stops the run here.
        """
        files, carried, seed = [f for f in cohort.files if f.events], request.carried, request.seed

        def draw(request: Request, done: Mapping[str, Draw]) -> list[Draw]:
            left = [file for file in files if file.name not in done]
            jobs = [partial(request.of_file(file).draw, preprocessing, file) for file in left]
            new = iter(spread("Sampling files", jobs, [file.events for file in left], executor))
            return [done.get(file.name) or next(new) for file in files]

        def numbered(found: list[Draw]) -> list[pl.LazyFrame]:
            parts = zip(found, starts, strict=True)
            return [own.with_columns(pl.col(ROW) + start) for (own, count), start in parts if count]

        found = draw(request, done or {})
        *starts, total = accumulate((count for _, count in found), initial=0)
        if not total:
            raise ValueError(_why_empty(cohort, preprocessing))
        cells = pl.concat(numbered(found))
        scarce = [
            t for t in carried.needed if cells.select(t.sum()).collect().item() < NEEDED_CELLS
        ]
        if scarce and sampling.count_cells(cells) < total:
            wanted = pl.any_horizontal(scarce)
            again = replace(request, quota=max(request.quota, NEEDED_CELLS), only=wanted)
            more = held_whole(pl.concat([cells.clear(), *numbered(draw(again, {}))]))
            # Any more would distort the frequencies that the fits learn.
            kinds = (np.flatnonzero(more.select(test).to_series()) for test in scarce)
            rows = [own[sampling.choose(len(own), NEEDED_CELLS, seed)] for own in kinds]
            more = more[np.unique(np.concatenate(rows))]
            cells = pl.concat([cells.filter(~wanted), more.lazy()]).sort(ROW)
        return cls(cells, total)


def _why_empty(cohort: Cohort, preprocessing: Preprocessing) -> str:
    met = f" that meet {listing(preprocessing.conditions)}" * bool(preprocessing.conditions)
    cleaned = (
        preprocessing.cleanup and cohort.events and preprocessing.cleanup.gates["gate"].count()
    )
    passed = f" {'and' if met else 'that'} pass the clean-up" * bool(cleaned)
    units = " Conditions and gates are on values before their transform." * bool(met or passed)
    return f"The files hold no events{met}{passed}.{units}"
