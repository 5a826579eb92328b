"""A cut or a clean-up gate in all samples at once: a histogram for each, with its own handles."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from cytarium import _core
from cytarium._base.cells import Floats, frames
from cytarium._base.checks import whole
from cytarium._base.groups import distinct
from cytarium.explore import cleaning, gating
from cytarium.explore.colouring import span
from cytarium.explore.columns import Rows
from cytarium.explore.model import Exploration
from cytarium.som.dissection import ROOT
from cytarium.transforms.curves import Arcsinh, Transform, transformed

BINS = 320


def histograms(
    values: Floats,
    ends: tuple[float, float],
    shape: tuple[int, int],
    groups: NDArray[np.uint16] | None = None,
    rows: Rows = None,
) -> NDArray[np.int64]:
    """Return groups x bins of counts. The outer bins take what lies beyond `ends`."""
    image = np.empty((shape[0], 1, shape[1], 4), np.float32)
    _core.paint([values, values], None, None, groups, rows, (*ends, *ends), image)
    return image[:, 0, :, 3].astype(np.int64)


def of_cut(state: Exploration, index: int) -> dict[str, Any]:
    """Return the cells that reach a cut of the tree, by each sample's own cuts above it."""
    assert state.gates is not None
    columns, gates = state.columns, state.gates
    cohort = list(gating.forks(gates))
    _, cut, movable = cohort[whole("cut", index, 0, len(cohort) - 1)]
    codes, samples = columns.labels(columns.source.sample)
    own = [
        list(gating.forks(gates, name))[index] if name in gates.samples else cohort[index]
        for name in samples
    ]
    reached = np.ones(len(codes), bool)
    for steps in zip(*(fork.path for fork in own), strict=True):
        limits = np.array([step.position for step in steps], np.float32)[codes]
        reached &= (columns.numbers(steps[0].marker) >= limits) == steps[0].high
    handles = [[fork.cut.position] for fork in own]
    ends = _widened(span(columns, ROOT, cut.marker, 0.001), handles)
    places = np.where(reached, codes, np.uint16(len(samples)))
    counts = histograms(columns.numbers(cut.marker), ends, (len(samples), BINS), places)
    rows = _rows(samples[:-1], counts, handles, [[">"]] * len(samples))
    return {"axis": cut.marker, "ends": ends, "rows": rows, "movable": movable}


def of_edge(state: Exploration, edge: cleaning.Edge) -> dict[str, Any]:
    """Return all events, cells and artifacts alike, along one edge of a clean-up gate."""
    cleanup, source = state.cleanup, state.origin
    assert cleanup is not None
    limits = [edge.limits(cleanup, name) for name in cleanup.samples]
    scale = _scale(state, edge)
    handles = [_on_scale(list(map(cleaning.place, own)), scale).tolist() for own in limits]
    sample = pl.col("sample").cast(pl.Enum(cleanup.samples)).to_physical().cast(pl.UInt16)
    names = distinct(edge.column, edge.other)
    events = source.events().select(sample, *source.untransformed(names))
    offsets = np.array([own[0].position if own else 0 for own in limits], np.float32)

    def along(piece: pl.DataFrame) -> tuple[Floats, Any]:
        rows, values, *other = (column.to_numpy() for column in piece)
        with np.errstate(all="ignore"):
            values = (values - offsets[rows]) / other[0] if other else values
        return _on_scale(values, scale), rows

    probes = along(events.gather_every(source.total // 50_000 + 1).collect(engine="streaming"))[0]
    low, high = np.quantile(probes[np.isfinite(probes)], [0.002, 0.998]).tolist()
    ends = _widened((low, max(high, low + 1e-3)), handles)
    counts = np.zeros((len(limits), BINS), np.int64)
    for values, rows in map(along, frames(events, ["sample", *names])):
        counts += histograms(values, ends, (len(limits), BINS), rows)
    signs = [[x.sign[0] for x in own] for own in limits]
    rows = _rows(cleanup.samples, counts, handles, signs)
    return {
        "axis": " / ".join(names) + ", transformed" * bool(scale),
        "ends": ends,
        "rows": rows,
        "movable": True,
    }


def from_axis(state: Exploration, edge: cleaning.Edge, drawn: float) -> float:
    """Return the limit that is drawn at a place, to five figures."""
    scale = _scale(state, edge)
    return float(f"{float(scale.inverse(drawn)) if scale else drawn:.5g}")


def _scale(state: Exploration, edge: cleaning.Edge) -> Transform | None:
    """Return the scale that an edge is drawn on. A dye needs one, even if the panel gives none."""
    study, cleanup = state.origin.study, state.origin.cleanup
    if edge.other or not study or not cleanup:
        return None
    if (own := study.panel.transforms.get(edge.column)) or edge.step not in ("bead", "dead"):
        return own
    places = [abs(x.position) for name in cleanup.samples for x in edge.limits(cleanup, name)]
    return Arcsinh(max(float(np.median(places)) / 10, 1e-3))


def _on_scale(values: ArrayLike, scale: Transform | None) -> Floats:
    column = pl.Series("x", np.asarray(values, np.float32)).to_frame()
    return (transformed(column, {"x": scale}) if scale else column).to_series().to_numpy()


def _widened(ends: tuple[float, float], handles: list[list[float]]) -> tuple[float, float]:
    """Make room for the handles, but not for one that lies far from all cells."""
    width = ends[1] - ends[0]
    near = [x for own in handles for x in own if ends[0] - width < x < ends[1] + width]
    return min(ends[0], *near, ends[1]) - width / 30, max(ends[1], *near, ends[0]) + width / 30


def _rows(
    samples: list[str],
    counts: NDArray[np.int64],
    handles: list[list[float]],
    signs: list[list[str]],
) -> list[dict[str, Any]]:
    return [
        {"sample": name, "counts": own.tolist(), "handles": places, "signs": sides}
        for name, own, places, sides in zip(samples, counts, handles, signs, strict=False)
        if own.any()
    ]
