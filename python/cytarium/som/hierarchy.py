"""The default metaclusters: one tree of the nodes, cut at any number of clusters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium import _core
from cytarium._engine.interface import Codebook
from cytarium.som.node_statistics import NodeStatistics, nearest, summed

# Besides those that cells link it to, a node may join this many nearest nodes.
_NEIGHBOURS = 6
# `suggest_k` looks at so many last merges. The earlier half of them, which mostly join pieces of
# one population, sets a usual cost; groups that cost this many times more stay apart.
_LAST_MERGES, _DISTINCT = 60, 1.3
_MOST_SUGGESTED = 40


@dataclass(frozen=True)
class Hierarchy:
    """The order in which nodes merge. The kernel's header gives the cost."""

    merges: NDArray[np.intp]
    costs: NDArray[np.float64]
    points: NDArray[np.float64]
    statistics: NodeStatistics

    @classmethod
    def of(cls, book: Codebook, statistics: NodeStatistics) -> Self:
        points = book.codes.astype(np.float64) * book.weights
        near = nearest(book, book.codes.T, _NEIGHBOURS + 1)[0]
        pairs = np.column_stack([np.repeat(np.arange(len(near)), near.shape[1]), near.ravel()])
        pairs, weights = summed(
            np.r_[statistics.links, pairs], np.r_[statistics.link_shares, np.zeros(len(pairs))]
        )
        # Codes can fit their cells exactly.
        least = 1e-8 * points.var(axis=0).mean() or 1.0
        variances = np.square(statistics.spreads, dtype=np.float64) + least
        found = _core.hierarchy(
            means=points,
            variances=variances,
            shares=statistics.shares.tolist(),
            pairs=pairs,
            weights=weights,
        )
        return cls(found.clusters, found.costs, points, statistics)

    def suggest_k(self) -> int:
        """Return the number of clusters at which joining any two first becomes costly."""
        costs = self.costs[
            -np.clip(np.count_nonzero(self.statistics.counts) - 1, 2, _LAST_MERGES) :
        ]
        costly = np.maximum.accumulate(costs) > _DISTINCT * np.median(costs[: len(costs) // 2])
        return int(np.clip(1 + costly.sum(), 2, _MOST_SUGGESTED))

    def scores(self, most: int) -> pl.DataFrame:
        """Describe the cuts into 2 to `most` clusters."""
        shares = self.statistics.counts / self.statistics.counts.sum()
        centred = self.points - np.average(self.points, axis=0, weights=shares)
        total = (shares[:, None] * (centred**2 + self.statistics.spreads.astype(float) ** 2)).sum()
        rows = []
        for k in range(2, min(most, len(shares)) + 1):
            groups = np.unique(cut(self.merges, k), return_inverse=True)[1]
            sizes = np.bincount(groups, shares)
            sums = np.array([np.bincount(groups, shares * marker) for marker in centred.T])
            between = (np.square(sums).sum(axis=0)[sizes > 0] / sizes[sizes > 0]).sum()
            parted = np.ptp(groups[self.statistics.links], axis=1) > 0
            border = self.statistics.link_shares[parted].sum(dtype=np.float64)
            percents = 100 * np.array([between / (total or 1.0), border, sizes.min()])
            rows.append((k, self.costs[1 - k], *percents))
        names = ["k", "separation", "percent_explained", "percent_on_borders", "percent_smallest"]
        return pl.DataFrame(rows, names, orient="row")


def cut(merges: NDArray[np.integer], k: int) -> NDArray[np.intp]:
    """Return each leaf's group after all but the last `k - 1` merges: exactly `k`, even at ties.

    Row i of `merges` joins two groups into group `leaves + i`, as in SciPy's linkage.
    """
    leaves = len(merges) + 1
    parent = np.arange(2 * leaves - k)
    parent[merges[: leaves - k]] = np.arange(leaves, 2 * leaves - k)[:, None]
    while (parent != (above := parent[parent])).any():
        parent = above
    return parent[:leaves]
