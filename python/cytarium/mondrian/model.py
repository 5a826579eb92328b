"""The `Mondrian` model."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self, overload

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium import io
from cytarium._base.cells import Data, Floats, Frame, require_markers
from cytarium._base.checks import listing, real
from cytarium._base.files import PathLike
from cytarium._base.model import Model, State
from cytarium._base.scale import Scale, ScaleTally
from cytarium._base.spreadsheets import TableLike
from cytarium._base.verb import FrameT
from cytarium.io import gatingml
from cytarium.io.paths import Paths
from cytarium.io.read import Compensate, PanelLike
from cytarium.mondrian import cuts as cut_frames
from cytarium.mondrian import state as parts
from cytarium.mondrian.advice import Advice, advise
from cytarium.mondrian.chains import Forest
from cytarium.mondrian.cohort import Cohort, fit_cohort
from cytarium.mondrian.fitting import fit_gates
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Pins, read_limits
from cytarium.mondrian.inputs import (
    draw_cells,
    draw_samples,
    only_samples,
    sample_groups,
    sample_name,
)
from cytarium.mondrian.joining import agreement
from cytarium.mondrian.predicting import Predictor
from cytarium.mondrian.proportions import proportions
from cytarium.mondrian.sample import FIT_CELLS, Sample
from cytarium.mondrian.settings import Settings
from cytarium.mondrian.summary import MapTree, map_tree
from cytarium.mondrian.table import MarkerTable, TableWarning, nesting, read_marker_table
from cytarium.mondrian.tree import Tree
from cytarium.transforms.curves import PerMarker


class Prediction(NamedTuple):
    """Each cell's type, or None, and the probability of its likeliest type."""

    cell_type: NDArray[np.object_]
    probability: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Mondrian(Model):
    """Gates that name cell types, fitted from a marker table. Make one with `fit`."""

    _table: MarkerTable
    _settings: Settings
    _scale: Scale
    _gates: Gates
    _tree: MapTree
    _cohort: Cohort | None
    _own_gates: dict[str, Gates] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        data: Data,
        table: TableLike,
        *,
        seed: int = 0,
        by: str | None = None,
        labels: str | None = None,
        cuts: Pins | None = None,
        method: str = "refined",
        emission: str = "student",
        chains: int = 50,
        sweeps: int = 4,
        lifetime: float | None = None,
        gamma: Sequence[float] = (100, 1),
        phi: Sequence[float] = (5, 2),
    ) -> Self:
        """Fit gates to transformed marker values. No cell needs a label.

        Args:
            data: A frame, a lazy frame (streamed), or an array with the table's columns in order.
            table: A CSV, TSV or Excel file, or a frame. Its first column names the types; the
                others are markers, with 1 or + for high, -1 or - for low, and otherwise blank.
            seed: The same seed gives the same model at any thread count.
            by: A column, such as "sample". Each of its groups gets its own cuts.
            labels: A column with the types of some cells, and null for the others.
            cuts: Pins a marker's cuts, as {"CD4": 2.0}, or bounds them, as {"CD4": (1.5, None)}.
            method: "refined", or "paper" for the model as published, in which the trees only vote.
            emission: "student" or "gaussian": the densities that the refined method adds.
            chains: The number of trees that vote, each with its own Markov chain.
            sweeps: How many times each cut is drawn. With 0, the trees come from the prior.
            lifetime: The Mondrian budget. By default, a branch grows until one type is left.
            gamma: How much a marker with both signs, and with one, is favoured for a cut.
            phi: The Beta parameters of a cut's prior.
        """
        settings = Settings.checked(method, emission, chains, sweeps, lifetime, gamma, phi, seed)
        if method == "paper" and (by is not None or labels is not None):
            raise ValueError('`method="paper"` has no `by` or `labels`. Use the default method.')
        columns = data.collect_schema().names() if isinstance(data, Frame) else None
        read = read_marker_table(table, columns)
        require_markers(data, read.markers)
        limits, cohort = read_limits(cuts, read.markers), None
        if by is None:
            sample = draw_cells(data, read, labels, seed)
            values = sample.values
            gates = fit_gates(sample, read.signs, limits, settings)
            tree = map_tree(gates, sample, settings)
        else:
            samples = draw_samples(data, by, read, labels, seed)
            values = np.concatenate([sample.thinned(1000).values for sample in samples.values()])
            gates, tree, cohort = fit_cohort(by, samples, read.signs, limits, settings)
        model = cls(read, settings, Scale.of(values), gates, tree, cohort)
        model._warn()
        return model

    def _warn(self) -> None:
        if pairs := [f"{a!r} covers {b!r}" for a, b in self.overlaps.rows()]:
            message = (
                f"Some rows of the table overlap, as one only adds signs to another: "
                f"{'; '.join(pairs[:8])}{'; and more' * (len(pairs) > 8)}. The data decide "
                "between them; a marker that tells them apart would be surer."
            )
            warnings.warn(message, TableWarning, stacklevel=3)
        if entries := [f"{marker!r} for {name!r}" for name, marker, _ in self.set_aside.rows()]:
            message = (
                f"The data contradict these entries of the table, so they were not used: "
                f"{'; '.join(entries)}. Check them; `advise` shows the evidence."
            )
            warnings.warn(message, TableWarning, stacklevel=3)

    def __repr__(self) -> str:
        samples = f", {len(self.samples)} samples" if self._cohort else ""
        return f"Mondrian({len(self.cell_types)} types, {len(self.markers)} markers{samples})"

    @property
    def cell_types(self) -> list[str]:
        """The table's types, in its order."""
        return list(self._table.types)

    @property
    def markers(self) -> list[str]:
        """The columns of the data that the table has a sign for."""
        return list(self._table.markers)

    @property
    def table(self) -> pl.DataFrame:
        """The table as it was read: `cell_type`, then 1, -1 or 0 for each marker."""
        return self._table.frame()

    @property
    def by(self) -> str | None:
        """The column that names samples, if each has its own cuts."""
        return self._cohort.by if self._cohort else None

    @property
    def samples(self) -> list[str]:
        """The samples that have their own cuts, as text."""
        return list(self._cohort.members) if self._cohort else []

    @property
    def overlaps(self) -> pl.DataFrame:
        """The pairs of rows in which `cell_type` covers `other`, which only adds signs to it."""
        names = pl.Series(self._table.types)
        first, second = np.nonzero(nesting(self._table.signs))
        return pl.DataFrame({"cell_type": names.gather(first), "other": names.gather(second)})

    @property
    def set_aside(self) -> pl.DataFrame:
        """The entries (`cell_type`, `marker`, `sign`) that were unused, being contradicted."""
        signs, emissions = self._table.signs, self._gates.emissions
        rows, markers = np.nonzero(signs != (emissions.signs[: len(signs)] if emissions else signs))
        names = pl.Series("cell_type", self._table.types), pl.Series("marker", self._table.markers)
        columns = names[0].gather(rows), names[1].gather(markers)
        return pl.DataFrame([*columns, pl.Series("sign", signs[rows, markers])])

    @overload
    def predict(self, data: FrameT, *, prefix: str = ...) -> FrameT: ...
    @overload
    def predict(self, data: NDArray[Any]) -> Prediction: ...
    def predict(self, data: Any, *, prefix: str = "") -> Any:
        """Add `cell_type`, which is null where no type fits, and `cell_type_probability`.

        For an unassigned cell, the probability is that of its likeliest type. Samples that a
        cohort has not met are adapted first. An array gives the pair (cell_type, probability).
        """
        verb = self._predictor(data).labels()
        if isinstance(data, Frame):
            return verb.add_to(data, prefix)  # type: ignore[type-var]
        types, chances = verb.outputs(data).values()
        return Prediction(np.asarray(types, object), np.asarray(chances))

    @overload
    def probabilities(self, data: FrameT, *, prefix: str = ...) -> FrameT: ...
    @overload
    def probabilities(self, data: NDArray[Any]) -> Floats: ...
    def probabilities(self, data: Any, *, prefix: str = "p_") -> Any:
        """Add `p_<type>` for each type, and then `p_unassigned`. They sum to 1.

        An array gives a matrix with those columns.
        """
        rest = "unassigned"
        while rest in self._table.types:
            rest += "_"
        verb = self._predictor(data).probabilities([*self._table.types, rest])
        if isinstance(data, Frame):
            return verb.add_to(data, prefix)  # type: ignore[type-var]
        return np.stack([np.asarray(column) for column in verb.outputs(data).values()], axis=1)

    def expr(self, *, prefix: str = "") -> pl.Expr:
        """Return `predict` as an expression: a struct named "gates". `adapt` new samples first."""
        return self._predictor(None).labels().expr(prefix).alias("gates")

    def proportions(
        self, data: Frame, *, by: str | None = "sample", level: float = 0.95
    ) -> pl.DataFrame:
        """Return each type's `count` and `percent` in each group of `by`, or in all the cells.

        `lower` and `upper` bound a credible interval, which allows for the number of cells and for
        the doubt about their types. The row with a null `cell_type` is for unassigned cells.
        """
        require_markers(_frame(data), self.markers)
        return proportions(self._predictor(data), data, by, real("level", level, 0.01, 0.9999))

    def advise(self, data: Data) -> Advice:
        """Hold the table against the data: wrong signs, confusable types and missing rows."""
        model, seed = self._for(data), self._settings.seed
        if model._cohort is None:
            sample = draw_cells(data, self._table, None, seed).thinned(FIT_CELLS // 2)
            self._require_scale([sample])
            shares = self._gates.type_probabilities(sample.columns())
            return advise(self._table, self._gates, sample.values, shares)
        samples = draw_samples(data, model._cohort.by, self._table, None, seed)
        thin = {name: s.thinned(FIT_CELLS // 2 // len(samples)) for name, s in samples.items()}
        self._require_scale(thin.values())
        values = [model._cohort.members[n].aligned(s.values, self._gates) for n, s in thin.items()]
        each = [model._gates_of(n).type_probabilities(s.columns()) for n, s in thin.items()]
        return advise(self._table, self._gates, np.concatenate(values), np.hstack(each))

    def adapt(self, data: Frame, *, again: bool = False) -> Self:
        """Return a model that also has cuts for the new samples in `data`. The cohort's stay.

        With `again`, samples whose names the model knows are adapted afresh too.
        """
        cohort = self._require_cohort()
        require_markers(_frame(data), self.markers)
        groups = sample_groups(data, cohort.by).keys.to_series().cast(pl.String)
        if not (new := [name for name in groups if again or name not in cohort.members]):
            return self
        if len(new) < len(groups):
            data = only_samples(data, cohort.by, new)
        samples = draw_samples(data, cohort.by, self._table, None, self._settings.seed)
        for name, sample in samples.items():
            self._require_scale([sample])
            samples[name] = sample.in_order()
        joined = cohort.joined(samples, self._gates, self._tree, self._settings)
        return replace(self, _cohort=joined, _own_gates={})

    def tree(self, sample: object = None) -> Tree:
        """Return the MAP tree: the cohort's, or with one sample's cuts."""
        if sample is None:
            return cut_frames.to_tree(self._tree.forest, self._table, self._gates)
        cohort, name = self._require_cohort(), sample_name(sample)
        gates = self._gates_of(name)
        forest = Forest(
            self._tree.forest.nodes, cohort.members[name].cuts[len(gates.forest.cuts) :]
        )
        return cut_frames.to_tree(forest, self._table, gates)

    def agreement(self, data: Frame, *, sample: object = None) -> pl.DataFrame:
        """Return how well `tree(sample)` alone agrees with `predict`, for each type.

        With `sample`, only that sample's cells count. The columns are `cell_type`, the cells that
        `predict`, the `tree` and `both` give it, and `agreement`, which is the F1 score.
        """
        tree, cells, by = self.tree(sample), _frame(data).lazy(), self.by
        if sample is not None and by is not None:
            if by not in cells.collect_schema():
                cells = cells.with_columns(pl.lit(sample_name(sample)).alias(by))
            cells = only_samples(cells, by, [sample_name(sample)]).lazy()
        return agreement(self.predict(cells), tree, self._table.types)

    def to_gatingml(
        self,
        path: PathLike,
        files: Paths | io.Cohort,
        *,
        panel: PanelLike | None = None,
        cofactor: PerMarker | None = None,
        transform: gatingml.Transforms | None = None,
        compensate: Compensate | None = None,
        samples: TableLike | None = None,
        sample: object = None,
        cells: Frame | None = None,
    ) -> pl.DataFrame:
        """Write `tree(sample)` as Gating-ML 2.0, for use on the original `files`.

        Say how their values were transformed for the fit, with the `panel`, the arcsinh `cofactor`
        or a `transform`; `compensate` and `samples` are those of `read_fcs`. Returns `agreement`
        on the files' cells, or on `cells` if given, with the id of each type's `gate`.
        """
        originals, panel = gatingml.open_originals(
            files, self.markers, panel=panel, cofactor=cofactor, transform=transform,
            compensate=compensate, samples=samples,
        )  # fmt: skip
        leaves = [(sides, leaf.cell_type) for sides, leaf in self.tree(sample).leaves()]
        chosen = gatingml.files_with(originals, self.by or "sample", sample)
        document = gatingml.Document(chosen, panel.transforms)
        ids = document.add_tree(leaves)
        # This also refuses transforms that do not lead to the scale that the gates were fitted on.
        report = self.agreement(
            panel.apply(originals.scan()) if cells is None else cells, sample=sample
        )
        document.write(path)
        gate = pl.Series(map(ids.get, report["cell_type"]), dtype=pl.String)
        return report.with_columns(gate=gate)

    @property
    def cuts(self) -> pl.DataFrame:
        """The MAP tree's cuts, from the root down, in the data's units.

        The columns are `marker`, `path` (such as "CD3+ CD4-"), `position`, the 95% interval from
        `lower` to `upper`, and `rhat` and `converged`, which compare four chains.
        """
        return cut_frames.map_cuts(self._tree, self._table, self._gates)

    @property
    def posterior_trees(self) -> list[Tree]:
        """The trees that vote: the last draw of each chain."""
        forest = self._gates.forest
        trees = (forest.select([chain]) for chain in range(len(forest.spans)))
        return [cut_frames.to_tree(tree, self._table, self._gates) for tree in trees]

    @property
    def posterior_cuts(self) -> pl.DataFrame:
        """The cuts of every voting tree: `chain`, `marker`, `path` and `position`."""
        return cut_frames.stacked("chain", dict(enumerate(self.posterior_trees)))

    @property
    def sample_cuts(self) -> pl.DataFrame:
        """Each sample's MAP cuts: `sample`, `marker`, `path`, `position` and `deviation`.

        The deviation from the median sample is in robust standard deviations.
        """
        trees = {name: self.tree(name) for name in self._require_cohort().members}
        return cut_frames.sample_cuts(trees, self._table, self._gates.grid)

    @property
    def outliers(self) -> pl.DataFrame:
        """The samples with cuts far from the rest: the farthest of each, and `far_cuts` in all."""
        return cut_frames.outliers(self.sample_cuts)

    def _require_cohort(self) -> Cohort:
        if self._cohort is None:
            raise ValueError('This model has no cuts for each sample. Fit it with `by="sample"`.')
        return self._cohort

    def _require_scale(self, samples: Iterable[Sample]) -> None:
        tally = ScaleTally(self._scale, self.markers)
        for sample in samples:
            tally.add(sample.columns())
        tally.refuse_bulk()

    def _for(self, data: Data) -> Self:
        """Return this model, adapted to any new samples in `data`."""
        if self.by is None:
            return self
        if not isinstance(data, Frame) or self.by not in data.collect_schema():
            raise ValueError(
                f"This model has cuts for each sample, so the data needs the column {self.by!r}. "
                "Add it; a sample with a new name is adapted to the cohort."
            )
        return self.adapt(data)

    def _predictor(self, data: Data | None) -> Predictor:
        model = self if data is None else self._for(data)
        return Predictor(self._table, self._scale, model._gates_of, self.by)

    def _gates_of(self, sample: str | None) -> Gates:
        if sample is None:
            return self._gates
        if sample not in self._own_gates:
            members = self._require_cohort().members
            if sample not in members:
                raise ValueError(
                    f"The model has no sample {sample!r}, only {listing(members)}. "
                    "Add it with `gates = gates.adapt(data)`."
                )
            self._own_gates[sample] = members[sample].gates(self._gates)
        return self._own_gates[sample]

    def _state(self) -> State:
        return {
            "types": self.cell_types,
            "markers": self.markers,
            "settings": asdict(self._settings),
            "scale": self._scale.state(),
            "gates": asdict(self._gates),
            "tree": asdict(self._tree),
            "cohort": self._cohort and parts.cohort_state(self._cohort),
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        gates = parts.read_gates(state["gates"])
        table = MarkerTable(tuple(state["types"]), tuple(state["markers"]), gates.signs)
        if gates.signs.shape != (len(table.types), len(table.markers)):
            raise ValueError("the table does not match its names")
        return cls(
            table,
            Settings.checked(**state["settings"]),
            Scale.from_state(state["scale"], len(table.markers)),
            gates,
            parts.read_tree(state["tree"]),
            state["cohort"] and parts.read_cohort(state["cohort"]),
        )


def _frame(data: object) -> Frame:
    if not isinstance(data, Frame):
        raise ValueError(f"`data` must be a polars frame, not a {type(data).__name__}.")
    return data
