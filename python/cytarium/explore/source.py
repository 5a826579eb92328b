"""What is explored: the cells of a run's folder, or a frame, with their first models."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from polars.selectors import by_name

from cytarium._base.cells import Frame, require_markers, schema_of
from cytarium._base.checks import kind_of
from cytarium._base.groups import distinct
from cytarium._base.sampling import choose, count_cells
from cytarium.cleanup import REASONS, Cleanup
from cytarium.cleanup.model import ARTIFACT
from cytarium.mondrian import Mondrian
from cytarium.som.dissection import Dissection
from cytarium.som.model import Som
from cytarium.stats import Design
from cytarium.study.draws import ROW
from cytarium.study.folder import ARTIFACTS, CELLS, MODEL, RECORD, TRAINING, digest, scan, signature
from cytarium.study.model import Study, result_columns

Maps: TypeAlias = Som | Dissection | Study

MOST_CELLS = 12_000_000
"""Of more cells than this, every second, third or n-th is held and drawn."""


@dataclass(frozen=True, eq=False)
class Origin:
    """Transformed cells, and the models as they were before any step."""

    cells: pl.LazyFrame
    dissection: Dissection
    gates: Mondrian | None
    study: Study | None = None
    folder: Path | None = None
    """The run's. Only a run's cells are trusted to hold the columns of these models."""
    removed: pl.LazyFrame | None = None
    """The run's artifacts, if it has a clean-up."""
    design: Design | None = None
    training: pl.DataFrame | None = None
    """The rows of the cells that the run's gates were fitted to, with labels and controls."""

    @classmethod
    def of_run(cls, folder: Path) -> Self:
        """Open a folder that `run` or `apply` wrote."""
        if not (folder / CELLS).is_file():
            raise ValueError(f"There is no {CELLS} in {folder}. Give the folder that a run wrote.")
        study, record = Study.load(folder), folder / RECORD
        design = json.loads(record.read_bytes()).get("design") if record.is_file() else None
        return cls(
            scan([folder / CELLS]),
            study.maps,
            study.gates,
            study,
            folder.resolve(),
            scan([folder / ARTIFACTS]) if study.cleanup else None,
            design and Design(**design),
            scan([folder / TRAINING]).collect() if (folder / TRAINING).is_file() else None,
        )

    @classmethod
    def of_frame(cls, cells: Frame, maps: Maps | None, gates: Mondrian | None) -> Self:
        """Take transformed cells. Their columns from the models are worked out anew."""
        schema, study = schema_of(cells), None
        if isinstance(maps, Study):
            study = maps
            maps, gates = study.maps, gates or study.gates
        if isinstance(maps, Som):
            maps = Dissection(maps.metacluster(maps.suggest_k()) if maps.clusters is None else maps)
        if not isinstance(maps, Dissection):
            raise ValueError(f"With a frame, `som` must be its map, not a {kind_of(maps)}.")
        if gates is not None and not isinstance(gates, Mondrian):
            raise ValueError(f"`gates` must be a Mondrian, not a {kind_of(gates)}.")
        require_markers(cells, distinct(maps.markers, gates.markers if gates else ()))
        gates = gates.adapt(cells) if gates and gates.by else gates
        lazy = cells.lazy() if "sample" in schema else cells.lazy().with_columns(sample=pl.lit(""))
        return cls(lazy, maps, gates, study)

    @cached_property
    def schema(self) -> pl.Schema:
        return self.cells.collect_schema()

    @cached_property
    def total(self) -> int:
        if not (total := count_cells(self.cells)):
            raise ValueError("That leaves no cell to explore.")
        return total

    @property
    def stride(self) -> int:
        return -(-self.total // MOST_CELLS)

    @property
    def sample(self) -> str:
        """The column that names the samples."""
        return (self.gates and self.gates.by) or "sample"

    @property
    def cleanup(self) -> Cleanup | None:
        """The clean-up, if the events that it removed are at hand."""
        return self.study.cleanup if self.study and self.removed is not None else None

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that no model added."""
        added = {*result_columns(gated=self.gates is not None)}
        added |= {"population"} if self.dissection.selections else set()
        added |= set(self.study.selections if self.study else ())
        return [n for n in self.schema if n not in added and not self.dissection.owner(n)]

    @cached_property
    def markers(self) -> list[str]:
        """What may be mapped and gated: a study's markers or, with none, every measurement."""
        panel = self.study.panel if self.study else None
        others = [*panel.lineage, *panel.functional] if panel else self._floats()
        return distinct(self.dissection.markers, self.gates.markers if self.gates else (), others)

    @cached_property
    def numbers(self) -> list[str]:
        """The markers, and then the other measurements."""
        return distinct(self.markers, self._floats())

    def _floats(self) -> list[str]:
        return [name for name in self.inputs if self.schema[name].is_float()]

    @cached_property
    def labels(self) -> list[str]:
        """The columns that sort cells into groups, such as the sheet's."""
        others = (name for name in self.inputs if name not in self.numbers)
        return [name for name in others if not self.schema[name].is_nested()]

    @cached_property
    def mark(self) -> str:
        """A name that changes with the cells or the models."""
        if self.folder:
            return digest(signature(self.folder / MODEL), signature(self.folder / CELLS))
        codes = [self.dissection[name].codes.tobytes() for name in self.dissection]
        return digest(self.total, codes, self.gates and self.gates.cuts.rows())

    def untransformed(self, columns: list[str]) -> list[pl.Expr]:
        """Return columns as the files gave them, after compensation."""
        transforms = self.study.panel.transforms if self.study else {}

        def undone(values: pl.Series) -> pl.Series:
            return pl.Series(transforms[values.name].inverse(values.to_numpy()).astype(np.float32))

        plain = {name: by_name(name).as_expr() for name in columns}
        return [
            column.map_batches(undone, pl.Float32, is_elementwise=True)
            if name in transforms
            else column
            for name, column in plain.items()
        ]

    def events(self) -> pl.LazyFrame:
        """Return the inputs of the run's cells and of its artifacts."""
        assert self.removed is not None
        return pl.concat([part.select(by_name(self.inputs)) for part in (self.cells, self.removed)])

    def movable(self, cleanup: Cleanup) -> list[str]:
        """Return the steps whose columns the cells hold as measured, not corrected for batches."""
        correction = self.study and self.study.correction
        return [
            step
            for step in REASONS
            if not correction or not {*correction.markers} & {*_columns_of(cleanup, [step])}
        ]

    def cleaned(self, cleanup: Cleanup) -> "Origin":
        """Return the run's source as it would be with another clean-up."""
        assert self.study is not None
        assert self.removed is not None
        assert self.cleanup is not None
        before, correction = self.cleanup, self.study.correction
        changed = distinct(
            step
            for name in cleanup.samples
            for step, gate in cleanup.gates_of(name).items()
            if gate != before.gates_of(name).get(step)
        )
        if not changed:
            return self

        def passes(steps: Sequence[str]) -> pl.Expr:
            idle = [step for step in REASONS if step not in steps]
            own = cleanup.with_gates(
                f"{s} in {name}: off" for s in idle for name in cleanup.samples
            )
            reads = pl.struct(self.untransformed(distinct("sample", _columns_of(own, steps))))
            return reads.map_batches(
                lambda batch: batch.struct.unnest().select(own.expr().is_null()).to_series(),
                pl.Boolean,
                is_elementwise=True,
            )

        freed = self.removed.filter(pl.col(ARTIFACT).is_in(changed)).filter(passes(REASONS))
        back = freed.select(by_name(self.inputs)).collect()
        if correction:
            back = back.with_columns(correction.expr().struct.unnest())
        restored = self.study.label(back.lazy()).select(by_name(self.schema)).collect()
        flags = self.cells.select(passes(changed)).collect(engine="streaming").to_series()
        left = self.cells.filter(pl.lit(flags))
        training = None if self.training is None else _moved(self.training, flags, len(restored))
        return replace(self, cells=pl.concat([left, restored.lazy()]), training=training)


def _columns_of(cleanup: Cleanup, steps: Sequence[str]) -> list[str]:
    gates = (cleanup.gates_of(name).get(step) for name in cleanup.samples for step in steps)
    return distinct(*(gate.columns for gate in gates if gate))


def _moved(training: pl.DataFrame, kept: pl.Series, restored: int) -> pl.DataFrame:
    """Renumber a draw for the `kept` cells, and draw as densely from the `restored` after them."""
    gone, left = (~kept).arg_true().cast(pl.Int64), training.filter(kept.gather(training[ROW]))
    left = left.with_columns(left[ROW] - gone.search_sorted(left[ROW]))
    more = choose(restored, restored * len(training) // len(kept), 0) + len(kept) - len(gone)
    return pl.concat([left, pl.DataFrame({ROW: more})], how="diagonal")
