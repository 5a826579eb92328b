"""The `Som` model: training a map, and making other maps of it. `mapper` applies it to cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cytarium._base.cells import Data, Floats, Frame, Markers, marker_names, require_markers
from cytarium._base.checks import one_of, valid_seed, whole
from cytarium._base.sampling import count_cells
from cytarium._engine.interface import Codebook
from cytarium.som import alignment, geometry, picture, training
from cytarium.som.clusters import Choice, Clusters, Labels
from cytarium.som.consensus import consensus
from cytarium.som.coverage import measure_fit
from cytarium.som.grid import Grid, grid_positions, valid_grid
from cytarium.som.hierarchy import Hierarchy, cut
from cytarium.som.landmarks import Landmarks
from cytarium.som.layouts import named_layout
from cytarium.som.mapper import Mapper, clusters_of
from cytarium.som.mapping import placed
from cytarium.som.node_statistics import NodeStatistics, assigned
from cytarium.som.phenotypes import phenotypes
from cytarium.som.stability import stability
from cytarium.som.training_set import TrainingSet


@dataclass(frozen=True, eq=False, repr=False)
class Som(Mapper):
    """A trained self-organizing map. Make one with `fit` or `from_codes`."""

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
        weights = training.valid_weights(marker_weights, names)
        epochs = whole("epochs", epochs, 1, 10_000)
        if cells == "all" and by is not None:
            raise ValueError('`cells="all"` cannot balance the groups of `by`. Choose one of them.')
        size = None if cells is None or cells == "all" else whole("cells", cells, 1)
        drawn = TrainingSet.draw(
            data, names, weights, math.prod(sides), seed=seed, size=size, by=by
        )
        source = drawn.every_cell(data, names) if cells == "all" else drawn.training_cells()
        schedule = training.Schedule.plan(sides, source.total, epochs, grow=cells != "all")
        start = training.principal_start(drawn, sides, seed)
        return cls._of(
            names, sides, training.train(start, sides, drawn, source, schedule, device), drawn
        )

    @classmethod
    def from_codes(
        cls, codes: ArrayLike, markers: Sequence[str] | None = None, *, grid: Sequence[int]
    ) -> Self:
        """Wrap codes (nodes x markers) that were trained elsewhere, such as FlowSOM's.

        The grid's first axis varies fastest. Such a map does not check the scale of data.
        """
        matrix, sides = np.asarray(codes), valid_grid(grid)
        names = marker_names(matrix, markers)
        return cls(names, sides, matrix, grid_positions(sides), np.ones(len(names), "f"), None)

    @property
    def clusters(self) -> Labels | None:
        """Each node's cluster, or None before `metacluster`."""
        return None if self._clusters is None else self._clusters.of_node

    @property
    def cluster_names(self) -> dict[int, str]:
        """The names that `name_clusters` gave."""
        return {} if self._clusters is None else dict(self._clusters.names)

    def metacluster(self, k: int, *, method: str = "gaps", seed: int = 0) -> Self:
        """Return the map with its nodes in `k` clusters, numbered from 0, the largest first.

        "gaps" cuts one tree of the nodes, so a larger `k` only splits clusters. "consensus" is
        FlowSOM's method, which resamples by `seed`. Earlier clusters and names are dropped.
        """
        nodes, seed = len(self.codes), valid_seed(seed)
        if (k := whole("k", k, 1)) > nodes:
            raise ValueError(f"`k` is {k}, but the map has only {nodes} nodes. Use a larger grid.")
        if one_of("method", method, ("gaps", "consensus")) == "gaps":
            groups = cut(self._hierarchy.merges, k)
        else:
            groups = consensus(self.codes.astype(np.float64) * self.marker_weights, k, seed)
        return replace(self, _clusters=Clusters.by_size(groups, self._statistics.shares, method))

    def suggest_k(self) -> int:
        """Return a number of clusters, from 2 to 40, that keeps distinct populations apart."""
        return self._hierarchy.suggest_k()

    def cluster_scores(self, most: int = 40) -> pl.DataFrame:
        """Return a row for each `k` up to `most`, to help in choosing it.

        `separation` is the cost of joining the two closest clusters. The percentages are of the
        variance explained, of cells that lie between two clusters, and in the smallest cluster.
        """
        return self._hierarchy.scores(whole("most", most, 2, 1000))

    def cluster_stability(
        self, data: Data, *, by: str | None = None, repeats: int = 10, seed: int = 0
    ) -> pl.DataFrame:
        """Return each `cluster`, its `phenotype` from `suggest_names`, and its `stability`.

        A new map is trained and clustered on each of `repeats` resamples of `data`. Stability is
        how well its clusters set the same cells apart again, from 0 to 1 (the mean Jaccard
        index). It is null for a cluster with no cells. `by` is as in `fit`.
        """
        clusters, drawn = clusters_of(self), self._draw(data, by, seed)
        k = min(int(clusters.of_node.max()) + 1, len(self.codes))

        def clustered(resample: Floats, own_seed: int) -> Labels:
            som = (
                type(self)
                .fit(
                    resample,
                    grid=self.grid,
                    seed=own_seed,
                    device="cpu",
                    marker_weights=self.marker_weights.tolist(),
                )
                .metacluster(k, method=clusters.method)
            )
            return clusters_of(som).of_node[assigned(som._book, drawn.columns).node]

        own = clusters.of_node[assigned(self._book, drawn.columns).node]
        found = stability(
            own,
            drawn.columns.T,
            len(self.codes),
            clustered,
            whole("repeats", repeats, 1, 1000),
            seed,
        )
        rows = [(number, name, found.get(number)) for number, name in self.suggest_names().items()]
        schema = {"cluster": pl.Int32, "phenotype": pl.String, "stability": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")

    def suggest_names(self) -> dict[int, str]:
        """Return a different name for each cluster, from its markers, as "CD3+ CD4+ CD45RA-".

        `name_clusters` takes the result.
        """
        return phenotypes(self._book, self._statistics, self.markers, clusters_of(self).of_node)

    def name_clusters(self, names: Mapping[int, str] | Mapping[str, str]) -> Self:
        """Return the map with clusters named, as in `{0: "T", 3: "T", 1: "B"}`.

        Cells then get a `cluster_name` too; that of an unnamed cluster is its number.
        """
        return replace(self, _clusters=clusters_of(self).named(names))

    def merge_clusters(self, clusters: Choice, name: str | None = None) -> Self:
        """Return the map with `clusters` as one, under their lowest number. Others keep theirs."""
        return replace(self, _clusters=clusters_of(self).merged(clusters, name))

    def with_layout(self, layout: str | ArrayLike, *, seed: int = 0) -> Self:
        """Return the map with other node positions. Nodes and clusters stay as they are.

        `layout` is "tsne" (islands, from landmarks finer than the nodes),
        "umap" (needs the `umap` extra), "stretch" (the grid, pulled apart
        where neighbours differ), "grid", or an array of positions (nodes x 2 or 3).
        """
        drawn = None
        if isinstance(layout, str):
            seed = valid_seed(seed)
            layout, drawn = named_layout(layout, self._book, self.grid, self._landmarks, seed)
        return replace(self, positions=np.asarray(layout), _picture=drawn)

    def calibrate(self, data: Data, *, by: str | None = None, seed: int = 0) -> Self:
        """Return the same map with its coverage and its nodes' statistics learnt from `data`.

        A map from `from_codes` needs this for coverage, and clusters better after it.
        """
        drawn = self._draw(data, by, seed)
        statistics, surface = measure_fit(self._book, self.grid, drawn, None)
        landmarks = Landmarks.deferred(self._book, statistics.counts, drawn)
        return replace(
            self, _scale=drawn.scale, _measured=statistics, _surface=surface, _landmarks=landmarks
        )

    def retrain(
        self, data: Data, *, by: str | None = None, seed: int = 0, device: str = "auto"
    ) -> Self:
        """Return the map fitted to `data`, with populations in their places.

        Clusters and their names carry over. Nodes that move to cells that the map did not cover
        form one new cluster. The arguments are those of `fit`.
        """
        drawn = self._draw(data, by, seed)
        trained = alignment.retrained(self._book, self.grid, drawn, device)
        return self._successor(trained, drawn, keep_layout=True)

    def pin(
        self,
        data: Frame,
        population: str,
        places: Mapping[Any, Sequence[float]],
        *,
        by: str | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> Self:
        """Return the map trained anew, with populations at places on its grid.

        `places` maps values of the column `population` to places, as `{"T": (0, 0)}`. Clusters
        and their names carry over; the layout becomes the grid.
        """
        drawn = self._draw(data, by, seed)
        pins, others = alignment.pins_of(data, self.markers, self.grid, population, places, seed)
        rest = self._unchecked._draw(others, by, seed) if count_cells(others) else None
        trained = alignment.pinned(self._book, self.grid, drawn, rest, pins, device)
        return self._successor(trained, drawn, keep_layout=False)

    def movement(self, other: "Som", data: Frame, population: str | None = None) -> pl.DataFrame:
        """Return how far each population of `data` moves from this map to `other`.

        `population` names a column; by default it is this map's clusters. `distance` is between
        the median places, `percent_of_map` is that of the map's longest side, and
        `cell_distance` is the median of the cells' own moves.
        """
        if population is None:
            data, population = self.assign(data), clusters_of(self).columns[-1].name
        markers = list(dict.fromkeys(self.markers + other.markers))
        groups, members = alignment.populations(data, markers, population, 0)

        def place(som: Som, cells: Floats) -> Floats:
            own = cells[:, [markers.index(name) for name in som.markers]]
            return som._unchecked.embed(own, device="cpu")

        places = [(place(self, cells), place(other, cells)) for cells in members]
        return alignment.movement(groups, population, places, np.ptp(self.positions, axis=0).max())

    def embed_path(
        self, points: geometry.Points, *, steps: int = 32, **options: Any
    ) -> pl.DataFrame:
        """Embed a line or a trajectory through `points`, in `steps` from each to the next.

        `along` counts from 0 at the first point to 1 at the second, and so on. The other columns
        are the markers and what `embed` adds, given its `options`.
        """
        return self.embed(geometry.path(points, self.markers, steps), **options)

    def embed_gate(
        self,
        gate: geometry.Gate,
        *,
        at: Mapping[str, float] | None = None,
        steps: int = 32,
        **options: Any,
    ) -> pl.DataFrame:
        """Embed the closed outline of a gate on two markers, as `embed_path` does.

        `{"CD4": (2, 6), "CD8": (0, 2)}` is a rectangle; longer lists are a polygon's corners.
        Markers not given in `at` take their median over the nodes inside the gate.
        """
        ring = geometry.outline(gate, self.markers, self.codes, self._statistics.shares, at or {})
        return self.embed_path(ring, steps=steps, **options)

    def gate_region(self, gate: geometry.Gate) -> pl.DataFrame:
        """Outline where the nodes inside a gate lie: closed lines, each numbered by `part`."""
        return geometry.region(gate, self.markers, self.codes, self.positions)

    def _draw(self, data: Data, by: str | None, seed: int) -> TrainingSet:
        require_markers(data, self.markers)
        drawn = TrainingSet.draw(
            data, self.markers, self.marker_weights, len(self.codes), seed=valid_seed(seed), by=by
        )
        # Mapping some of the cells refuses data on another scale.
        self.assign(drawn.columns[:, :4096].T, device="cpu")
        return drawn

    def _successor(
        self, trained: training.Trained, drawn: TrainingSet, *, keep_layout: bool
    ) -> Self:
        new = self._of(self.markers, self.grid, trained, drawn)
        descent = alignment.Descent.of(
            self._book, self.grid, self._surface, trained, drift=keep_layout
        )
        if keep_layout and self._picture and new._landmarks:
            followed = picture.following(self._picture, new._landmarks(), descent.drift)
            new = replace(new, positions=placed(followed, new.codes), _picture=followed)
        elif keep_layout and not np.array_equal(self.positions, new.positions):
            embedded = self._unchecked.embed(descent.codes, device="cpu")
            new = new.with_layout(descent.positions(self.positions, embedded))
        return replace(new, _clusters=self._clusters and descent.clusters(self._clusters))

    @classmethod
    def _of(
        cls,
        markers: Sequence[str],
        grid: Grid,
        trained: training.Trained,
        drawn: TrainingSet,
    ) -> Self:
        book = Codebook(trained.codes, drawn.weights, grid_positions(grid))
        statistics, surface = measure_fit(book, grid, drawn, trained.counts)
        return cls(
            tuple(markers),
            grid,
            book.codes,
            book.positions,
            book.weights,
            drawn.scale,
            statistics,
            surface,
            _landmarks=Landmarks.deferred(book, statistics.counts, drawn),
        )

    @cached_property
    def _statistics(self) -> NodeStatistics:
        return self._measured or NodeStatistics.guessed(self._book)

    @cached_property
    def _hierarchy(self) -> Hierarchy:
        return Hierarchy.of(self._book, self._statistics)
