"""The `Som` model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, overload

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from cytarium._base.cells import Cells, Data, Floats, Frame, Markers, marker_names
from cytarium._base.checks import one_of, real, require_columns, valid_seed, whole
from cytarium._base.model import Model, State
from cytarium._base.scale import Scale
from cytarium._base.verb import Batches, FrameT, Outputs, Verb
from cytarium.som import training
from cytarium.som.clusters import COLUMNS, Choice, Clusters, Labels
from cytarium.som.consensus import consensus
from cytarium.som.cpu import Cpu
from cytarium.som.engine import Codebook, Projection
from cytarium.som.grid import Grid, grid_positions, valid_grid
from cytarium.som.mapping import AXES, MAX_NEIGHBOURS, mapping_verb, projection
from cytarium.som.sample import Sample


class Assignment(NamedTuple):
    """Nodes, and the distances from cells to them."""

    node: NDArray[np.int32]
    distance: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Som(Model):
    """A trained self-organizing map. Make one with `fit` or `from_codes`."""

    markers: list[str]
    grid: Grid
    codes: Floats
    """Each node's marker values (nodes x markers), in the data's units."""
    positions: Floats
    """Each node's place in the embedding (nodes x 2 or 3)."""
    marker_weights: Floats
    """The distance to a node is the length of `marker_weights * (cell - code)`."""
    _scale: Scale | None
    _clusters: Clusters | None = None

    def __post_init__(self) -> None:
        nodes, markers = math.prod(valid_grid(self.grid)), len(self.markers)
        allowed: dict[str, list[tuple[int, ...]]] = {
            "codes": [(nodes, markers)],
            "positions": [(nodes, 2), (nodes, 3)],
            "marker_weights": [(markers,)],
        }
        for name, shapes in allowed.items():
            values = np.array(getattr(self, name), np.float32, order="C")
            if values.shape not in shapes:
                wanted = " or ".join(map(str, shapes))
                raise ValueError(f"`{name}` must have shape {wanted}, not {values.shape}.")
            if not np.isfinite(values).all():
                raise ValueError(f"`{name}` holds NaN or infinite values.")
            values.setflags(write=False)
            object.__setattr__(self, name, values)

    def __repr__(self) -> str:
        return f"Som({' x '.join(map(str, self.grid))} nodes, {len(self.markers)} markers)"

    @classmethod
    def fit(
        cls,
        data: Data,
        markers: Markers | None = None,
        *,
        grid: Sequence[int] = (24, 24),
        seed: int = 0,
        device: str = "auto",
        marker_weights: Mapping[str, float] | Sequence[float] | None = None,
        by: str | None = None,
        cells: int | Literal["all"] | None = None,
        epochs: int = training.EPOCHS,
    ) -> Self:
        """Train a map on transformed marker values.

        Args:
            data: A frame, a lazy frame (streamed) or a 2-D array, with a row per cell.
            markers: Names or a polars selector. Required for a frame.
            grid: Two or three sides, with at most 40,000 nodes in all.
            seed: The same seed gives the same map at any thread count.
            device: "auto", "cpu" or "gpu".
            marker_weights: Multiplies each marker in all distances. Unnamed markers get 1.
            by: A column, such as "sample". Each of its groups gives the same number of cells.
            cells: How many cells to draw for training; by default more as the data grows.
                "all" visits every cell in every epoch.
            epochs: The number of batch updates.
        """
        names = marker_names(data, markers)
        sides, seed = valid_grid(grid), valid_seed(seed)
        weights, epochs = _weights(marker_weights, names), whole("epochs", epochs, 1, 10_000)
        if cells == "all" and by is not None:
            raise ValueError('`cells="all"` cannot balance the groups of `by`. Choose one of them.')
        size = None if cells is None or cells == "all" else whole("cells", cells, 1)
        sample = Sample.draw(data, names, math.prod(sides), seed=seed, size=size, by=by)
        if cells == "all":
            source = sample.every_cell(data, names, weights)
        else:
            source = sample.training_cells(weights)
        schedule = training.Schedule.plan(sides, source.total, epochs, grow=cells != "all")
        start = training.principal_start(sample, weights, sides, seed)
        codes = training.train(start, sides, sample, source, schedule, device)
        return cls(list(names), sides, codes, grid_positions(sides), weights, sample.scale)

    @classmethod
    def from_codes(
        cls, codes: ArrayLike, markers: Sequence[str] | None = None, *, grid: Sequence[int]
    ) -> Self:
        """Wrap codes (nodes x markers) that were trained elsewhere, such as FlowSOM's.

        The grid's first axis varies fastest. Such a map does not check the scale of data.
        """
        matrix, sides = np.asarray(codes), valid_grid(grid)
        names = list(marker_names(matrix, markers))
        return cls(names, sides, matrix, grid_positions(sides), _weights(None, names), None)

    @overload
    def assign(self, data: FrameT, *, prefix: str = ..., device: str = ...) -> FrameT: ...
    @overload
    def assign(self, data: NDArray[Any], *, device: str = ...) -> Assignment: ...
    def assign(self, data: Data, *, prefix: str = "", device: str = "auto") -> Frame | Assignment:
        """Add each cell's nearest `node`, its `node_distance`, and its `cluster` if there are any.

        An array gives the pair (node, distance).
        """
        verb = self._verb(None, device, data)
        if isinstance(data, Frame):
            return _add(verb, data, prefix, COLUMNS)
        out = verb.outputs(data)
        return Assignment(np.asarray(out["node"]), np.asarray(out["node_distance"]))

    @overload
    def embed(
        self, data: FrameT, *, n: int = ..., k: int = ..., a: float = ..., weights: str = ...,
        prefix: str = ..., device: str = ...,
    ) -> FrameT: ...  # fmt: skip
    @overload
    def embed(
        self, data: NDArray[Any], *, n: int = ..., k: int = ..., a: float = ..., weights: str = ...,
        device: str = ...,
    ) -> Floats: ...  # fmt: skip
    def embed(
        self,
        data: Data,
        *,
        n: int = 15,
        k: int = 40,
        a: float = 1.0,
        weights: str = "smooth",
        prefix: str = "",
        device: str = "auto",
    ) -> Frame | Floats:
        """Add `embed_x`, `embed_y` (and `embed_z` on a 3-D map), and all that `assign` adds.

        An array gives the coordinates alone (cells x 2 or 3).

        Args:
            data: Cells with the map's markers, on the scale of its training data.
            n: The neighbour whose distance sets the width of the weights; larger is smoother.
            k: How many nearest nodes place a cell. `n` and `k` shrink to fit a small map.
            a: How strongly pairs of nodes that lie far apart in the embedding are discounted.
            weights: "smooth", or "paper" for the EmbedSOM paper's formula.
            prefix: Goes before each new column's name, to keep an earlier result.
            device: "auto", "cpu" or "gpu".
        """
        verb = self._verb(projection(len(self.codes), n, k, a, weights), device, data)
        if isinstance(data, Frame):
            return _add(verb, data, prefix, AXES + COLUMNS)
        # The columns are the rows of one matrix.
        return np.asarray(np.asarray(verb.outputs(data)["embed_x"]).base).T

    def expr(
        self,
        *,
        embed: bool = True,
        n: int = 15,
        k: int = 40,
        a: float = 1.0,
        weights: str = "smooth",
        prefix: str = "",
        device: str = "auto",
    ) -> pl.Expr:
        """Return `embed` (or `assign`, with `embed=False`) as a struct expression, "som"."""
        settings = projection(len(self.codes), n, k, a, weights) if embed else None
        return self._verb(settings, device, None).expr(prefix).alias("som")

    def nearest(self, data: pl.DataFrame | NDArray[Any], k: int) -> Assignment:
        """Return each cell's `k` nearest nodes and the distances (cells x k), nearest first."""
        k = whole("k", k, 1, min(len(self.codes), MAX_NEIGHBOURS))

        def compute(cells: Cells, batches: Batches) -> Outputs:
            nodes, distances = np.empty((len(cells), k), np.uint32), np.empty((len(cells), k), "f")
            Cpu().nearest(self._book, batches, nodes, distances)
            return {"node": nodes.view(np.int32), "distance": distances}

        out = Verb("Searching", self.markers, self._scale, {}, compute).outputs(data)
        return Assignment(np.asarray(out["node"]), np.asarray(out["distance"]))

    @property
    def clusters(self) -> Labels | None:
        """Each node's cluster, or None before `metacluster`."""
        return None if self._clusters is None else self._clusters.of_node

    @property
    def cluster_names(self) -> dict[int, str]:
        """The names that `name_clusters` gave."""
        return {} if self._clusters is None else dict(self._clusters.names)

    def metacluster(self, k: int, *, method: str = "consensus", seed: int = 0) -> Self:
        """Return the map with its nodes in `k` clusters, numbered from 0, the largest first."""
        nodes = len(self.codes)
        if whole("k", k, 1) > nodes:
            raise ValueError(f"`k` is {k}, but the map has only {nodes} nodes. Use a larger grid.")
        one_of("method", method, ("consensus",))
        groups = consensus(self.codes.astype(np.float64) * self.marker_weights, k, valid_seed(seed))
        return replace(self, _clusters=Clusters.by_size(groups, np.ones(nodes)))

    def name_clusters(self, names: Mapping[int, str] | Mapping[str, str]) -> Self:
        """Return the map with clusters named, as in `{0: "T", 3: "T", 1: "B"}`.

        Cells then get a `cluster_name` too; that of an unnamed cluster is its number.
        """
        return replace(self, _clusters=self._clustered().named(names))

    def merge_clusters(self, clusters: Choice, name: str | None = None) -> Self:
        """Return the map with `clusters` as one, under their lowest number. Others keep theirs."""
        return replace(self, _clusters=self._clustered().merged(clusters, name))

    def with_layout(self, layout: ArrayLike) -> Self:
        """Return the map with other node positions (nodes x 2 or 3)."""
        return replace(self, positions=np.asarray(layout))

    def _clustered(self) -> Clusters:
        if self._clusters is None:
            raise ValueError("The map has no clusters yet. Call `metacluster` first.")
        return self._clusters

    @cached_property
    def _book(self) -> Codebook:
        return Codebook(self.codes, self.marker_weights, self.positions)

    def _verb(self, settings: Projection | None, device: str, data: Data | None) -> Verb:
        cells = len(data) if isinstance(data, pl.DataFrame | np.ndarray) else None
        labels = [] if self._clusters is None else self._clusters.columns
        return mapping_verb(self._book, self.markers, self._scale, labels, settings, device, cells)

    def _state(self) -> State:
        return {
            "markers": self.markers,
            "grid": self.grid,
            "codes": self.codes,
            "positions": self.positions,
            "marker_weights": self.marker_weights,
            "scale": None if self._scale is None else self._scale.state(),
            "clusters": self._clusters and self._clusters.state(),
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        markers = list(state["markers"])
        return cls(
            markers,
            tuple(state["grid"]),
            state["codes"],
            state["positions"],
            state["marker_weights"],
            state["scale"] and Scale.from_state(state["scale"], len(markers)),
            state["clusters"] and Clusters.from_state(state["clusters"], len(state["codes"])),
        )


def _add(verb: Verb, data: Any, prefix: str, owned: Sequence[str]) -> Frame:
    added: Frame = verb.add_to(data, prefix, stale=[c for c in owned if c not in verb.schema])
    return added


def _weights(given: Mapping[str, float] | Sequence[float] | None, markers: Sequence[str]) -> Floats:
    if given is None:
        return np.ones(len(markers), np.float32)
    if isinstance(given, Mapping):
        require_columns(given, markers, "marker")
        given = [given.get(name, 1.0) for name in markers]
    if len(given) != len(markers):
        raise ValueError(f"`marker_weights` has {len(given)} values for {len(markers)} markers.")
    pairs = zip(markers, given, strict=True)
    weights = [real(f"marker_weights[{name!r}]", weight, 0, 1e9) for name, weight in pairs]
    if not any(weights):
        raise ValueError("`marker_weights` are all zero. At least one marker must count.")
    return np.array(weights, np.float32)
