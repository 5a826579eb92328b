"""The engine that runs the Rust kernels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._base.checks import one_of
from cytarium._base.verb import Batches
from cytarium._engine.interface import Codebook, Epoch, Nodes, Projection, Results, TrainingCells

# Training groups the nodes anew after this many cells per node, which repay the work.
_REGROUP_VISITS = 60


class Cpu:
    """Runs on the best instruction set present, or on the one that `CYTARIUM_SIMD` names."""

    def __init__(self) -> None:
        levels = _core.som.simd_levels()
        self.level = one_of("CYTARIUM_SIMD", os.environ.get("CYTARIUM_SIMD") or levels[0], levels)

    def map_cells(
        self, book: Codebook, projection: Projection | None, batches: Batches, out: Results
    ) -> None:
        if projection is None:
            index = self._index(book)
            for rows, columns in batches:
                index.assign(columns, out.node[rows], out.distance[rows])
            return
        layout = self._layout(book, projection.a)
        settings = (projection.n, projection.k, projection.b)
        for rows, columns in batches:
            position = list(out.position[:, rows])
            layout.embed(columns, settings, position, out.node[rows], out.distance[rows])

    def nearest(self, book: Codebook, batches: Batches, cells: int, k: int) -> tuple[Nodes, Floats]:
        """Return each cell's `k` nearest nodes and the distances (cells x k), in order."""
        nodes, distances = np.empty((cells, k), np.uint32), np.empty((cells, k), np.float32)
        index = self._index(book)
        for rows, columns in batches:
            index.k_nearest(columns, nodes[rows], distances[rows])
        return nodes, distances

    @contextmanager
    def training(self, cells: TrainingCells, nodes: int) -> Iterator[Epoch]:
        index, visits = None, 0

        def epoch(codes: Floats, count: int) -> NDArray[np.float64]:
            nonlocal index, visits
            visits += count
            if visits > _REGROUP_VISITS * nodes:
                index, visits = None, 0
            index = _core.som.Index(codes, cells.weights.tolist(), self.level, index)
            totals = np.zeros((len(cells.weights) + 1, nodes))
            for columns in cells.batches(count):
                index.accumulate(columns, cells.limits, totals)
            return totals

        yield epoch

    def _index(self, book: Codebook) -> Any:
        if self.level not in book.prepared:
            index = _core.som.Index(book.codes, book.weights.tolist(), self.level)
            book.prepared[self.level] = index
        return book.prepared[self.level]

    def _layout(self, book: Codebook, a: float) -> Any:
        # Only the last layout is kept, since its table of pairs takes megabytes.
        key, layout = book.prepared.get("layout", (None, None))
        if key != (self.level, a):
            layout = _core.som.Layout(self._index(book), book.positions, a)
            book.prepared["layout"] = ((self.level, a), layout)
        return layout
