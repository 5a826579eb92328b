"""How the training cells lie around the nodes: what clusters, layouts and coverage are built on."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._base.model import State
from cytarium._base.verb import one_batch
from cytarium._engine.cpu import Cpu
from cytarium._engine.interface import Codebook, Mapped, Nodes

# A node's spread starts from this many cells of the map's average spread.
_PRIOR_CELLS = 2
# The share of the cells that an empty node counts as: too little to make a cluster of.
_EMPTY_SHARE = 1e-14
# Added to each marker's variance within the nodes, as a share of the markers' mean.
_NOISE_FLOOR = 0.02


def assigned(book: Codebook, columns: Floats) -> Mapped:
    """Return the node of each of `columns` (markers x points), and the distance to it."""
    out = Mapped.empty(columns.shape[1])
    Cpu().map_cells(book, None, one_batch(columns), out)
    return out


def nearest(book: Codebook, columns: Floats, k: int) -> tuple[Nodes, Floats]:
    """Return the `k` nearest nodes of `columns` (markers x points), and the distances."""
    return Cpu().nearest(book, one_batch(columns), columns.shape[1], min(k, len(book.codes)))


def summed(
    pairs: NDArray[np.integer], weights: NDArray[np.floating]
) -> tuple[Nodes, NDArray[np.float64]]:
    """Return the distinct pairs of different nodes, the lower first, and their summed weights."""
    first, second = pairs.astype(np.uint32).T
    keys, index = np.unique(
        np.minimum(first, second) << 16 | np.maximum(first, second), return_inverse=True
    )
    distinct = np.column_stack([keys >> 16, keys & 0xFFFF]).astype(np.uint32)
    apart = distinct[:, 0] != distinct[:, 1]
    return distinct[apart], np.bincount(index, weights).astype(np.float64)[apart]


@dataclass(frozen=True, eq=False)
class NodeStatistics:
    """Statistics of each node's cells. Lengths are in the weighted units of distances."""

    counts: NDArray[np.int64]
    spreads: Floats
    """The standard deviation of each marker around each code (nodes x markers)."""
    links: Nodes
    """The pairs of nodes (links x 2) that some cell has as its two nearest."""
    link_shares: Floats
    """The share of the cells that make each link."""

    @classmethod
    def of(
        cls, book: Codebook, columns: Floats, found: tuple[Nodes, Floats], counts: NDArray[np.int64]
    ) -> Self:
        """Measure cells (markers x cells), given their two nearest nodes and the full `counts`."""
        (pairs, distances), weights = found, book.weights.astype(np.float64)
        node = np.ascontiguousarray(pairs[:, 0])
        # A stray cell counts as no further out than a far one.
        reach = float(np.sort(distances[:2000, 0])[-1 - min(len(node), 2000) // 200])
        sums = np.zeros(book.codes.T.shape)
        most = np.square(reach / np.where(weights > 0, weights, 1.0))
        _core.sum_squares(list(columns), node, book.codes.T, most.tolist(), sums)
        seen = np.bincount(node, minlength=len(counts))
        variances = (sums.T + _PRIOR_CELLS * sums.sum(axis=1) / len(node)) / (seen + _PRIOR_CELLS)[
            :, None
        ]
        links, shares = summed(pairs, np.full(len(node), 1 / len(node)))
        spreads = (np.sqrt(variances) * weights).astype(np.float32, order="C")
        return cls(np.maximum(counts, seen), spreads, links, shares.astype(np.float32))

    @classmethod
    def guessed(cls, book: Codebook) -> Self:
        """Stand in for a map that has seen no cells: all nodes alike, spread by their spacing."""
        nodes, markers = book.codes.shape
        spacing = np.median(nearest(book, book.codes.T, 2)[1][:, 1])
        spreads = np.full((nodes, markers), spacing / np.sqrt(markers), np.float32)
        return cls(np.ones(nodes, np.int64), spreads, np.empty((0, 2), np.uint32), np.empty(0, "f"))

    @property
    def shares(self) -> NDArray[np.float64]:
        """Each node's share of the cells; slightly above zero for an empty one."""
        return np.asarray(self.counts / self.counts.sum() + _EMPTY_SHARE)

    @cached_property
    def noise(self) -> NDArray[np.float64]:
        """Each marker's standard deviation within a node; above zero even for an exact fit."""
        variances = np.average(np.square(self.spreads, dtype=float), axis=0, weights=self.shares)
        return np.asarray(np.sqrt(variances + (_NOISE_FLOOR * variances.mean() or 1.0)))

    def state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        statistics = cls(**state)
        if statistics.counts.shape != state["spreads"].shape[:1] or statistics.links.shape != (
            len(statistics.link_shares),
            2,
        ):
            raise ValueError("the nodes' statistics do not match")
        return statistics
