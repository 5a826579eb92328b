"""The class `BatchCorrection`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from polars.selectors import by_name

from cytarium._base.cells import (
    Cells,
    Frame,
    Markers,
    cell_condition,
    marker_names,
    require_markers,
    schema_of,
)
from cytarium._base.checks import listing, valid_seed
from cytarium._base.groups import codes, distinct, levels_of
from cytarium._base.model import Model, State
from cytarium._base.names import unused
from cytarium._base.scale import Scale, ScaleTally
from cytarium._base.verb import Batches, FrameT, Outputs, Verb
from cytarium.batches import design, fitting
from cytarium.batches.design import AnchorValues, Strata
from cytarium.batches.fitting import Axes
from cytarium.batches.warp import Warp


@dataclass(frozen=True, eq=False, repr=False)
class BatchCorrection(Model):
    """Puts the cells of several batches on one scale. Make one with `fit`."""

    markers: tuple[str, ...]
    batch: str
    """The column that names each cell's batch."""
    group: str | None
    """The column whose differences are kept."""
    batches: tuple[str, ...]
    """The batches that it has aligned, as text."""
    _anchors: AnchorValues | None
    _seed: int
    _scale: Scale
    _axes: Axes
    _warp: Warp
    _reference: Strata

    @classmethod
    def fit(
        cls,
        cells: Frame,
        markers: Markers,
        *,
        batch: str = "batch",
        anchors: pl.Expr | None = None,
        group: str | None = None,
        seed: int = 0,
    ) -> Self:
        """Learn how each batch measures the same populations. Clean and transform the cells first.

        Args:
            cells: An eager or lazy frame. The fit uses a draw of its cells.
            markers: The columns to correct: names, or a polars selector.
            batch: The column that names each cell's batch.
            anchors: A condition that picks a sample which was run in every batch. The fit then
                learns from those cells alone, so whatever else differs between batches stays.
            group: The column that the study compares. Cells are aligned only with others of their
                group, so groups need not be spread evenly over the batches.
            seed: Fixes the draw and the start of the fit.

        Raises ValueError if a batch lacks the anchors, or the batch is confounded with the group.
        """
        schema_of(cells)
        names, seed = marker_names(cells, markers), valid_seed(seed)
        if clash := [name for name in distinct(batch, group) if name in names]:
            raise ValueError(f"Column {listing(clash)} labels the cells. Take it out of `markers`.")
        if not (batches := design.batches_in(cells, batch)):
            raise ValueError("There are no cells to fit to.")
        if anchors is not None:
            anchors = cell_condition("anchors", anchors, cells)
        strata = Strata.draw(cells, names, batch, group, anchors, seed)
        strata.require_anchors(batches, batch)
        design.require_linked(strata.batches, strata.groups, batch, group)

        draw = strata.numbered()
        axes = Axes.of(draw)
        warp = fitting.fit(draw, axes, _settings(anchors), seed)
        corrected = np.empty(draw.values.shape, np.float32)
        warp.correct(list(draw.values), draw.cell_batches, list(corrected))
        # A curve that all markers share is a batch effect here, and no sign of a wrong transform.
        scale = replace(
            Scale.of(np.random.default_rng(seed).permutation(draw.values.T)), shape=None
        )
        picked = None if anchors is None else design.anchor_values(cells, anchors)
        reference = strata.as_reference(corrected, seed)
        return cls(names, batch, group, tuple(batches), picked, seed, scale, axes, warp, reference)

    @property
    def anchored(self) -> bool:
        """Whether it was fitted to anchors."""
        return self._anchors is not None

    def extend(self, cells: Frame, *, anchors: pl.Expr | None = None) -> Self:
        """Return a correction that also knows the new batches in `cells`.

        Each is aligned alone to the common scale, and the known batches stay as they are. If the
        fit had anchors, the new batches need them too: by default the cells with the same values
        in the columns that picked them.
        """
        found = design.batches_in(cells, self.batch)
        require_markers(cells, self.markers)
        if anchors is not None and not self.anchored:
            raise ValueError("This correction was fitted without anchors, so it cannot use them.")
        if anchors is None and self._anchors is not None:
            anchors = design.has_values(self._anchors)
        model = self
        for name in found:
            if name not in self.batches:
                wanted = None if anchors is None else cell_condition("anchors", anchors, cells)
                model = model._with_batch(cells, name, wanted)
        return model

    def apply(self, cells: FrameT) -> FrameT:
        """Return `cells` with the markers corrected, as float32. Rows and columns keep their order.

        A new batch is first aligned as by `extend`. To find any, a lazy frame's batch column is
        read at once; the result is lazy.
        """
        verb = self.extend(cells)._verb
        columns = cells.collect_schema().names()
        if isinstance(cells, pl.DataFrame):
            return cells.with_columns(pl.Series(*item) for item in verb.outputs(cells).items())
        corrected = unused("corrected", columns)
        both = cells.with_columns(verb.expr().alias(corrected))
        return both.drop(by_name(self.markers)).unnest(corrected).select(by_name(columns))

    def expr(self) -> pl.Expr:
        """Return an expression that gives the corrected markers of known batches, as a struct."""
        return self._verb.expr()

    def shifts(self) -> pl.DataFrame:
        """Return how far each batch is moved: a row for each batch and marker.

        `shift` is the mean change of its cells, and `size` the root mean square change, in standard
        deviations of the marker within a batch. Both are worked out from the populations' means.
        """
        warp = self._warp
        measured = fitting.through(warp.means, warp.knots, warp.measured)
        changes = warp.means * (1 + warp.slopes) + warp.shifts - measured
        weights = warp.weights[..., None]
        return pl.DataFrame(
            {
                "batch": np.repeat(self.batches, len(self.markers)),
                "marker": np.tile(self.markers, len(self.batches)),
                "shift": (weights * changes).sum(axis=1).ravel(),
                "size": (np.sqrt((weights * changes**2).sum(axis=1)) / self._axes.unit).ravel(),
            }
        )

    def __repr__(self) -> str:
        counts = f"{len(self.batches)} batches, {len(self.markers)} markers"
        return f"BatchCorrection({counts}{', with anchors' * self.anchored})"

    def _with_batch(self, cells: Frame, name: str, anchors: pl.Expr | None) -> Self:
        wanted = design.text(self.batch) == name
        wanted = wanted if anchors is None else wanted & anchors
        later = Strata.draw(cells, self.markers, self.batch, self.group, wanted, self._seed)
        later.require_anchors([name], self.batch)
        both = self._reference.followed_by(later)
        design.require_linked(
            self._reference.batches + later.batches, both.groups, self.batch, self.group
        )
        tally = ScaleTally(self._scale, self.markers)
        tally.add(list(later.values))
        tally.refuse_bulk()
        settings = _settings(anchors)._replace(populations=self._warp.weights.shape[1])
        warp = fitting.fit(both.numbered(), self._axes, settings, self._seed, onto_first=True)
        return replace(self, batches=(*self.batches, name), _warp=self._warp.plus_last(warp))

    @property
    def _verb(self) -> Verb:
        schema = dict.fromkeys(self.markers, pl.Float32())
        job = "Correcting batches"
        return Verb(job, self.markers, self._scale, schema, self._correct, [self.batch])

    def _correct(self, cells: Cells, runs: Batches) -> Outputs:
        assert isinstance(cells.data, pl.DataFrame)
        labels = cells.data.get_column(self.batch)
        levels = levels_of(labels)
        places = codes(levels.cast(pl.String), pl.Series(self.batches))
        if len(new := levels.filter(places == len(self.batches))):
            raise ValueError(
                f"This correction does not know {self.batch!r} {listing(new)}. "
                "Add it with `extend`, or use `apply`."
            )
        corrected = np.empty((len(self.markers), len(cells)), np.float32)
        for rows, columns in runs:
            index = places[codes(labels[rows], levels)]
            self._warp.correct(columns, index, list(corrected[:, rows]))
        return dict(zip(self.markers, corrected, strict=True))

    def _state(self) -> State:
        return {
            "markers": self.markers,
            "batch": self.batch,
            "group": self.group,
            "batches": self.batches,
            "anchors": self._anchors,
            "seed": self._seed,
            "scale": self._scale.state(),
            "axes": self._axes._asdict(),
            "warp": dict(vars(self._warp)),
            "reference": dict(vars(self._reference)),
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        markers, batches = tuple(state["markers"]), tuple(state["batches"])
        reference = Strata(**state["reference"])
        if reference.values.shape != (len(markers), sum(reference.sizes)):
            raise ValueError("the reference cells do not match the markers")
        return cls(
            markers,
            state["batch"],
            state["group"],
            batches,
            state["anchors"],
            state["seed"],
            Scale.from_state(state["scale"], len(markers)),
            Axes(**state["axes"]),
            Warp.from_state(state["warp"], len(batches), len(markers)),
            reference,
        )


def _settings(anchors: pl.Expr | None) -> fitting.Settings:
    return fitting.Settings() if anchors is None else fitting.WITH_ANCHORS
