"""Which cells a map covers, judged by their distance to its surface."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Cells, Floats
from cytarium._base.model import State
from cytarium._base.verb import Batches, Outputs, Verb, one_batch
from cytarium._engine.interface import Codebook, Nodes
from cytarium.som.grid import Grid
from cytarium.som.node_statistics import NodeStatistics, nearest
from cytarium.som.training_set import TrainingSet

SCHEMA = {"surface_distance": pl.Float32(), "uncovered": pl.Boolean()}

# The share of cells like the training cells that is flagged.
_EXPECTED = 0.01
# Cells measured: at least these, this many per node, and this share of the training set.
_LEAST_CELLS, _CELLS_PER_NODE, _SHARE = 20_000, 30, 0.1
# A node's radius starts from this many cells at the map's typical distance.
_PRIOR_CELLS = 20
# The surface is torn between neighbours further apart than this times the sum of their radii.
_TEAR = 1.5


class Coverage(NamedTuple):
    """Distances to the map's surface, and whether each is past the limit."""

    surface_distance: Floats
    uncovered: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Surface:
    """The part of a map that training cells bear out, and how far from it they reach."""

    radii: Floats
    """The mean distance of each node's cells; negative for a node without any."""
    limit: float
    """A cell is uncovered beyond this many of its node's radii from the surface."""

    def kernel(self, book: Codebook, grid: Grid) -> _core.Surface:
        """Return the triangles between neighbours on the grid, leaving out tears."""
        if "surface" not in book.prepared:
            own = np.arange(len(self.radii))
            sides = []
            for axis, side in enumerate(grid):
                stride = math.prod(grid[:axis])
                place = own // stride % side
                for other in (own - stride * (place > 0), own + stride * (place < side - 1)):
                    steps = (book.codes[other].astype(np.float64) - book.codes) * book.weights
                    near = np.linalg.norm(steps, axis=1) <= _TEAR * (self.radii + self.radii[other])
                    sides.append(np.where(near & (self.radii[other] >= 0), other, own))
            neighbours, occupied = np.column_stack(sides).astype(np.uint32), self.radii >= 0
            book.prepared["surface"] = _core.Surface(
                book.codes, book.weights.tolist(), neighbours, occupied.tolist()
            )
        surface: _core.Surface = book.prepared["surface"]
        return surface

    def measure(self, book: Codebook, grid: Grid, batches: Batches, node: NDArray[Any]) -> Coverage:
        """Return the coverage of cells whose nearest nodes are `node`."""
        kernel, node = self.kernel(book, grid), node.astype(np.uint32)
        distances = np.empty(len(node), np.float32)
        for rows, columns in batches:
            kernel.distances(columns, node[rows], distances[rows])
        return Coverage(distances, distances > (self.radii * np.float32(self.limit)).take(node))

    def misses_nodes(
        self, book: Codebook, grid: Grid, codes: Floats, node: Nodes
    ) -> NDArray[np.bool_]:
        """Whether the cells around each of `codes`, nearest to `node`, would be uncovered."""
        distances = self.measure(book, grid, one_batch(codes.T), node)[0]
        radii = np.maximum(self.radii, np.median(self.radii[self.radii >= 0]))[node]
        return np.asarray(distances > self.limit * radii)

    def extend(self, verb: Verb, book: Codebook, grid: Grid) -> Verb:
        """Return a verb that adds the columns of coverage to those of `verb`."""

        def compute(cells: Cells, batches: Batches) -> Outputs:
            out = verb.compute(cells, batches)
            found = self.measure(book, grid, cells.batches(), np.asarray(out["node"]))
            return {**out, **found._asdict()}

        return replace(verb, schema={**verb.schema, **SCHEMA}, compute=compute)

    def state(self) -> State:
        return {"radii": self.radii, "limit": self.limit}

    @classmethod
    def from_state(cls, state: State, nodes: int) -> Self:
        if state["radii"].shape != (nodes,):
            raise ValueError("the radii do not match the nodes")
        return cls(state["radii"], float(state["limit"]))


def measure_fit(
    book: Codebook, grid: Grid, drawn: TrainingSet, trained: NDArray[np.int64] | None
) -> tuple[NodeStatistics, Surface]:
    """Learn how `drawn` lies on a map, whose codes are the means of `trained` of its cells."""
    size = max(_LEAST_CELLS, _CELLS_PER_NODE * len(book.codes), int(_SHARE * len(drawn)))
    columns = drawn.columns if trained is None else drawn.columns[:, :size]
    if trained is not None and 2 <= len(used := np.flatnonzero(trained)) < len(trained):
        occupied = Codebook(book.codes[used], book.weights, book.positions[used])
        pairs, distances = nearest(occupied, columns, 2)
        found = used.astype(np.uint32)[pairs], distances
    else:
        found = nearest(book, columns, 2)
    statistics = NodeStatistics.of(
        book, columns, found, np.zeros(len(book.codes), np.int64) if trained is None else trained
    )
    return statistics, _surface(
        book, grid, columns, found, statistics.counts, in_sample=trained is not None
    )


def _surface(
    book: Codebook,
    grid: Grid,
    columns: Floats,
    found: tuple[Nodes, Floats],
    counts: NDArray[np.int64],
    *,
    in_sample: bool,
) -> Surface:
    node = found[0][:, 0].astype(np.intp)
    first, second = found[1].T.astype(np.float64)
    fresh = first
    if in_sample:
        # A cell drew its code toward itself; a new cell lies as far as this one would, left out.
        n = counts[node]
        fresh = np.where(n > 1, np.minimum(first * n / np.maximum(n - 1, 1), second), second)
    # The floor keeps rounding errors from flagging cells that their codes fit exactly.
    floor = max(1e-5 * float(np.abs(book.codes * book.weights).max()), 1e-30)
    typical = max(float(np.median(fresh[:2000])), floor)
    capped = np.minimum(fresh, 3 * typical)
    sums = np.bincount(node, capped, len(counts)) + _PRIOR_CELLS * typical
    seen = np.bincount(node, minlength=len(counts)) + _PRIOR_CELLS
    draft = Surface(np.where(counts > 0, sums / seen, -1).astype(np.float32), 0.0)
    distances = draft.measure(book, grid, one_batch(columns), node)[0]
    ratios = (distances + fresh - first) * (seen[node] - 1) / (sums[node] - capped)
    rank = len(ratios) - 1 - int(_EXPECTED * len(ratios))
    return replace(draft, limit=max(float(np.partition(ratios, rank)[rank]), floor / typical))
