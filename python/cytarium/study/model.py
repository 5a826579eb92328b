"""The `Study` model: everything between a file and its labelled cells."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import polars as pl
from polars.selectors import by_name

from cytarium._base.files import PathLike
from cytarium._base.groups import distinct
from cytarium._base.model import Model, State, load
from cytarium._base.queries import held_whole
from cytarium._base.spreadsheets import TableLike
from cytarium.batches import BatchCorrection
from cytarium.batches.design import batches_in
from cytarium.cleanup import Cleanup
from cytarium.io import Cohort, Panel
from cytarium.io.errors import warn
from cytarium.io.paths import Paths
from cytarium.io.read import Compensate
from cytarium.mondrian.model import Mondrian
from cytarium.som.dissection import ROOT, Dissection, column_of
from cytarium.som.model import Som
from cytarium.som.selection import Selection
from cytarium.study import cleaning, first_pass
from cytarium.study.correcting import Batching
from cytarium.study.draws import Carried, Drawn, Request
from cytarium.study.export import write_gates
from cytarium.study.folder import MODEL, signature
from cytarium.study.preprocessing import Preprocessing, open_files

_MAP_COLUMNS = (
    *("embed_x", "embed_y", "embed_z", "node", "node_distance"),
    *("cluster", "cluster_name", "surface_distance", "uncovered"),
)
_GATE_COLUMNS = ("cell_type", "cell_type_probability")
_SIGNED_BYTES = 1 << 16


def result_columns(*, gated: bool) -> tuple[str, ...]:
    """Return the columns that a study may add to the cells."""
    return _MAP_COLUMNS + _GATE_COLUMNS * gated


def added_columns(dissection: Dissection) -> list[str]:
    """Return the columns that the maps of a dissection may add."""
    return [
        *(column_of(level, name) for level in dissection for name in _MAP_COLUMNS),
        "population",
    ]


def origins_of(cohort: Cohort) -> dict[str, str]:
    """Return the signature of each sample's files."""
    origins: dict[str, str] = {}
    for file in cohort.files:
        mark = signature(file.path, _SIGNED_BYTES) + str(file.source.dataset or "")
        origins |= {name: origins.get(name, "") + mark for name in file.samples}
    return origins


@dataclass(frozen=True, eq=False, repr=False)
class Study(Model):
    """All that `cytarium.run` fits: a panel, filters, a clean-up, a correction, a map and gates.

    `dataclasses.replace(study, som=...)` gives one with other clusters, names or layout.
    """

    panel: Panel
    """The channels' names and transforms, and the choice of compensation."""
    som: Som
    gates: Mondrian | None = None
    keep: Sequence[str] = ()
    """The conditions that an event must meet, on compensated values before their transform."""
    origins: Mapping[str, str] = field(default_factory=dict)
    """The signature of each sample's files, which tells a known sample from a namesake."""
    cleanup: Cleanup | None = None
    """Each sample's gates for artifacts, on compensated values before their transform."""
    correction: BatchCorrection | None = None
    anchor: str | None = None
    """The condition that picks the anchors of a later batch."""
    dissection: Dissection | None = None
    """The maps of subsets, under `som`."""
    selections: Mapping[str, Selection] = field(default_factory=dict)
    """Each gives the cells a true-or-false column."""

    def __post_init__(self) -> None:
        if self.som.clusters is None:
            raise ValueError("A study needs a map with clusters. Give it `som.metacluster(k)`.")
        if self.cleanup and self.cleanup.by != "sample":
            raise ValueError("A study's clean-up must be fitted by the column 'sample'.")
        object.__setattr__(self, "keep", (self.keep,) if isinstance(self.keep, str) else self.keep)

    def __repr__(self) -> str:
        return f"Study({self.som!r}, {self.gates or 'no gates'}, {len(self.keep)} conditions)"

    @property
    def maps(self) -> Dissection:
        """`som`, with any maps under it."""
        return self.dissection.with_map(ROOT, self.som) if self.dissection else Dissection(self.som)

    @property
    def compared(self) -> list[str]:
        """The markers whose medians are tested: the functional ones or, with none, all."""
        return self.panel.functional or self.panel.lineage

    @property
    def exported(self) -> Mondrian | None:
        """The gates, if they hold for the original files. Gating-ML cannot correct a batch."""
        return None if self.correction else self.gates

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the model of a run, given its file or the run's folder."""
        file = Path(path).expanduser()
        if not (file := file / MODEL if file.is_dir() else file).is_file():
            raise ValueError(f"There is no model at {file}. Give the folder that a run wrote.")
        if not isinstance(model := load(file), cls):
            raise ValueError(
                f"{file} holds a {type(model).__name__} alone, with no panel to prepare files by. "
                f"Give a run's {MODEL}, or save `cytarium.Study(panel, som, gates)`."
            )
        return model

    def scan(
        self,
        paths: Paths,
        *,
        samples: TableLike | None = None,
        compensate: Compensate | None = None,
        dataset: int | None = None,
        device: str = "auto",
    ) -> pl.LazyFrame:
        """Return the cells of other files, cleaned, transformed, embedded and gated, lazily.

        New samples are read once now, to adapt the clean-up, the correction and the gates.
        """
        options: dict[str, Any] = {"compensate": compensate, "dataset": dataset}
        cohort, _ = open_files(paths, samples, self.panel, self.keep, **options)
        warn(cohort.notes)
        study = self.adapted(cohort)
        return study.label(study.preprocessing(cohort).cells(cohort.scan()), device=device)

    def to_gatingml(
        self,
        path: PathLike,
        files: Paths,
        *,
        sample: str | None = None,
        compensate: Compensate | None = None,
    ) -> dict[str | None, str]:
        """Write the clean-up and the tree as Gating-ML: one sample's own, or the cohort's.

        `files` are the originals, which name the channels. Returns the id of each type's gate.
        The tree is left out if it cuts on corrected values, which those files do not hold.
        """
        cohort, _ = open_files(files, None, self.panel, (), compensate=compensate)
        return write_gates(path, cohort, self.panel, self.cleanup, self.exported, sample)

    def label(self, cells: pl.LazyFrame, *, device: str = "auto") -> pl.LazyFrame:
        """Add the map's and the gates' columns to transformed cells of samples with cuts."""
        embedded = self.som.embed(cells, coverage=True, device=device)
        if self.gates:
            # `predict` would first run the whole query to look for new samples.
            typed = self.gates.expr().alias("cell_type")
            embedded = embedded.with_columns(typed).unnest("cell_type")
        return self._subdivided(embedded, device)

    def _subdivided(self, embedded: pl.LazyFrame, device: str) -> pl.LazyFrame:
        """Add the columns of the dissection and the selections, which may read all the others."""
        if self.dissection:
            embedded = self.maps.embed(embedded, device=device)
        return embedded.with_columns(own.expr().alias(n) for n, own in self.selections.items())

    def preprocessing(self, cohort: Cohort) -> Preprocessing:
        """Return the filters and transforms, bound to the columns of `cohort`."""
        owned = [*result_columns(gated=self.gates is not None), *self.selections]
        owned += added_columns(self.dissection) if self.dissection else []
        bound = Preprocessing.of(cohort, self.panel, self.keep, owned)
        return replace(bound, cleanup=self.cleanup, correction=self.correction)

    def adapted(self, cohort: Cohort, executor: Executor | None = None) -> Self:
        """Return a study that covers the cohort's new samples and batches too."""
        study, drawn = self._cleaned(cohort, executor, None)
        return study if drawn is None else study._extended(cohort, drawn)

    def _cleaned(
        self, cohort: Cohort, executor: Executor | None, shared: Path | None
    ) -> tuple[Self, Drawn | None]:
        """Adapt the clean-up. If the other models must adapt too, draw the cells for that."""
        cleanup = self.cleanup and cleaning.suited(self.cleanup, cohort, self.panel)
        if not (batching := self._batching(cohort)) and not self._new_samples(cohort):
            return replace(
                self, cleanup=cleanup and cleaning.fitted(cleanup, cohort, executor)
            ), None
        markers = distinct(*(model.markers for model in (self.correction, self.gates) if model))
        batch = [self.correction.batch] if self.correction else []
        carried = (
            batching.carried if batching else Carried({n: by_name(n).as_expr() for n in batch})
        )
        request, study, done = Request.of(cohort, markers, 0, carried, shared), self, None
        if cleanup:
            preprocessing = self.preprocessing(cohort)
            cleanup, done = first_pass.cleaned(cleanup, cohort, preprocessing, request, executor)
            study = replace(self, cleanup=cleanup)
        return study, Drawn.of(cohort, study.preprocessing(cohort), request, executor, done)

    def _extended(self, cohort: Cohort, drawn: Drawn) -> Self:
        study, cells = self, held_whole(drawn.cells)
        batching, new = self._batching(cohort), self._new_samples(cohort)
        if self.correction:
            correction = batching.extend(self.correction, cells) if batching else self.correction
            study, cells = replace(study, correction=correction), correction.apply(cells)
        if not self.gates or (theirs := cells.filter(pl.col("sample").is_in(new))).is_empty():
            return study
        gates = self.gates.adapt(theirs, again=True)
        return replace(study, gates=gates, origins={**self.origins, **origins_of(cohort)})

    def _batching(self, cohort: Cohort) -> Batching | None:
        """Return what aligns the cohort's new batches, if it has any."""
        if not (correction := self.correction):
            return None
        known = correction.batch in cohort.schema
        if known and {*batches_in(cohort.scan(), correction.batch)} <= {*correction.batches}:
            return None
        return Batching.of(cohort, cohort.samples, correction.batch, correction.group, self.anchor)

    def _new_samples(self, cohort: Cohort) -> list[str]:
        """Return the samples that need cuts of their own: new ones, and namesakes of old ones."""
        if not self.gates or self.gates.by != "sample":
            return []
        known = set(self.gates.samples)
        origins = origins_of(cohort).items()
        return [n for n, mark in origins if n not in known or self.origins.get(n, mark) != mark]

    def _state(self) -> State:
        return {
            "panel": self.panel.state(),
            "som": self.som,
            "gates": self.gates,
            "keep": list(self.keep),
            "origins": dict(self.origins),
            "cleanup": self.cleanup,
            "correction": self.correction,
            "anchor": self.anchor,
            "dissection": self.dissection,
            "selections": {name: own.state() for name, own in self.selections.items()},
        }

    @classmethod
    def _from_format_1(cls, state: State) -> State:
        later = dict.fromkeys(["cleanup", "correction", "anchor", "dissection"])
        return state | later | {"selections": {}, "panel": Panel.from_format_1(state["panel"])}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        read: State = {"panel": Panel.from_state(state["panel"]), "keep": tuple(state["keep"])}
        read["selections"] = {n: Selection.from_state(s) for n, s in state["selections"].items()}
        return cls(**state | read)
