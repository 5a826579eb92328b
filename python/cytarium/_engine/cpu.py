"""The engine that runs the Rust kernels."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._base.verb import Batches
from cytarium._engine.interface import Codebook, Epoch, Mapped, Nodes, Projection, TrainingCells

# Training groups the nodes anew after this many cells per node, which repay the work.
_REGROUP_VISITS = 60


class Cpu:
    """Runs on the best instruction set present, or on the one that `CYTARIUM_SIMD` names."""

    def map_cells(
        self, book: Codebook, projection: Projection | None, batches: Batches, out: Mapped
    ) -> None:
        if projection is None:
            index = self._index(book)
            for rows, columns in batches:
                index.assign(columns, out.node[rows], out.distance[rows])
            return
        projector = self._projector(book, projection.a)
        for rows, columns in batches:
            projector.embed(
                columns,
                n=projection.n,
                k=projection.k,
                b=projection.b,
                position=list(out.position[:, rows]),
                nodes=out.node[rows],
                distances=out.distance[rows],
            )

    def nearest(self, book: Codebook, batches: Batches, cells: int, k: int) -> tuple[Nodes, Floats]:
        """Return each cell's `k` nearest nodes and the distances (cells x k), in order."""
        nodes, distances = np.empty((cells, k), np.uint32), np.empty((cells, k), np.float32)
        index = self._index(book)
        for rows, columns in batches:
            index.k_nearest(columns, nodes[rows], distances[rows])
        return nodes, distances

    @contextmanager
    def training(self, cells: TrainingCells, nodes: int) -> Iterator[Epoch]:
        index: _core.Index | None = None
        visits = 0

        def epoch(codes: Floats, count: int) -> NDArray[np.float64]:
            nonlocal index, visits
            visits += count
            if visits > _REGROUP_VISITS * nodes:
                index, visits = None, 0
            index = _core.Index(codes, cells.weights.tolist(), index)
            totals = np.zeros((len(cells.weights) + 1, nodes))
            for columns in cells.batches(count):
                index.accumulate(columns, cells.limits, totals)
            return totals

        yield epoch

    def _index(self, book: Codebook) -> _core.Index:
        index: _core.Index | None = book.prepared.get("index")
        if index is None:
            index = book.prepared["index"] = _core.Index(book.codes, book.weights.tolist())
        return index

    def _projector(self, book: Codebook, a: float) -> _core.Projector:
        # Only the last one is kept, since its table of pairs takes megabytes.
        projector: _core.Projector
        key, projector = book.prepared.get("projector", (None, None))
        if key != (_core.simd_level(), a):
            projector = _core.Projector(self._index(book), book.positions, a, book.blend)
            book.prepared["projector"] = ((_core.simd_level(), a), projector)
        return projector
