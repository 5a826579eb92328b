"""The `Study` model: everything between a file and its labelled cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from cytarium._base.cells import Frame
from cytarium._base.files import PathLike
from cytarium._base.model import Model, State, load
from cytarium._base.sampling import count_cells
from cytarium._base.spreadsheets import TableLike
from cytarium.io import Cohort, Panel
from cytarium.io.errors import warn
from cytarium.io.paths import Paths
from cytarium.io.read import Compensate
from cytarium.mondrian.model import Mondrian
from cytarium.som.model import Som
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


def origins_of(cohort: Cohort) -> dict[str, str]:
    """Return the signature of each sample's files."""
    origins: dict[str, str] = {}
    for file in cohort.files:
        mark = signature(file.path, _SIGNED_BYTES) + str(file.source.dataset or "")
        origins |= {name: origins.get(name, "") + mark for name in file.samples}
    return origins


@dataclass(frozen=True, eq=False, repr=False)
class Study(Model):
    """A panel, filters, a clustered map and perhaps gates. `cytarium.run` fits and saves one.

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

    def __post_init__(self) -> None:
        if self.som.clusters is None:
            raise ValueError("A study needs a map with clusters. Give it `som.metacluster(k)`.")
        object.__setattr__(self, "keep", (self.keep,) if isinstance(self.keep, str) else self.keep)

    def __repr__(self) -> str:
        return f"Study({self.som!r}, {self.gates or 'no gates'}, {len(self.keep)} conditions)"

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
        """Return the cells of other files, filtered, transformed, embedded and gated, lazily."""
        options: dict[str, Any] = {"compensate": compensate, "dataset": dataset}
        cohort, _ = open_files(paths, samples, self.panel, self.keep, **options)
        warn(cohort.notes)
        cells = self.preprocessing(cohort).cells(cohort.scan())
        return self.adapted(cohort, cells).label(cells, device=device)

    def label(self, cells: pl.LazyFrame, *, device: str = "auto") -> pl.LazyFrame:
        """Add the map's and the gates' columns to transformed cells of samples with cuts."""
        embedded = self.som.embed(cells, coverage=True, device=device)
        if not self.gates:
            return embedded
        # `predict` would first run the whole query to look for new samples.
        return embedded.with_columns(self.gates.expr().alias("cell_type")).unnest("cell_type")

    def preprocessing(self, cohort: Cohort) -> Preprocessing:
        """Return the filters and transforms, bound to the columns of `cohort`."""
        owned = result_columns(gated=self.gates is not None)
        return Preprocessing.of(cohort, self.panel, self.keep, owned)

    def new_samples(self, cohort: Cohort) -> list[str]:
        """Return the samples that need cuts of their own: new ones, and namesakes of old ones."""
        if not self.gates or self.gates.by != "sample":
            return []
        known = set(self.gates.samples)
        origins = origins_of(cohort).items()
        return [n for n, mark in origins if n not in known or self.origins.get(n, mark) != mark]

    def adapted(self, cohort: Cohort, cells: Frame) -> Self:
        """Return a study with cuts for the `new_samples` among `cells`, which are the cohort's."""
        if not self.gates or not (new_samples := self.new_samples(cohort)):
            return self
        if not count_cells(theirs := cells.filter(pl.col("sample").is_in(new_samples))):
            return self
        gates = self.gates.adapt(theirs, again=True)
        return replace(self, gates=gates, origins={**self.origins, **origins_of(cohort)})

    def _state(self) -> State:
        return {
            "panel": self.panel.state(),
            "som": self.som,
            "gates": self.gates,
            "keep": list(self.keep),
            "origins": dict(self.origins),
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        panel, keep = Panel.from_state(state["panel"]), tuple(state["keep"])
        return cls(panel, state["som"], state["gates"], keep, state["origins"])
