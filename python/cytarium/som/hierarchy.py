"""The default metaclusters: one tree of the nodes, cut at any number of clusters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium import _core
from cytarium._engine.interface import Codebook
from cytarium.som.node_statistics import NodeStatistics, nearest, summed

# The two settings of the cost. `benches/clusters.py settings` chooses them.
SMALL, VALLEY = 0.001, 0.1

# Besides those that cells link it to, a node may join this many nearest nodes.
_NEIGHBOURS = 6
# A node is bright at this quantile of the cells. None counts as more than so many times as bright,
# or a few cells with one odd value would seem further off than any population.
_BRIGHT, _BRIGHTEST = 0.95, 1.75
# Two groups are distinct above this `_distinctness`. The halves of one normal population lie 2.7
# standard deviations apart and have about the usual contact, which makes 3.8.
_DISTINCT, _USUAL_CONTACT, _LEAST_CONTACT = 5.5, 0.25, 0.005
# A group starts from so many links at the usual contact, so a few cells show no valley by chance.
_PRIOR_LINKS = 20
# The last split that is suggested scores at least this.
_PLAUSIBLE = 4.5
# In noisy data even lineages are not distinct. So any of the first so many splits may be the last,
# if it parts two groups that each hold this share of the cells.
_FIRST, _LARGE = 15, 0.05
# `suggest_k` judges the splits into at most so many clusters, and one for so many cells.
_MOST_SUGGESTED, _CELLS_EACH = 40, 50


def patterns(book: Codebook, statistics: NodeStatistics) -> NDArray[np.float64]:
    """Return what clusters compare of each node: which markers it has, more than how brightly.

    Each marker counts from its negative level, in units of its noise. A node is then divided by
    its own length plus that of bright nodes, since size and staining brighten all markers together.
    """
    shares = statistics.shares
    points = book.codes.astype(np.float64) * book.weights / statistics.noise
    low = shares[:, None] * (points <= np.average(points, axis=0, weights=shares))
    points -= (low * points).sum(axis=0) / np.maximum(low.sum(axis=0), 1e-300)
    lengths = np.sqrt(np.square(points).sum(axis=1))
    bright = np.quantile(lengths, _BRIGHT, weights=shares, method="inverted_cdf")
    divisors = lengths + np.maximum(bright, lengths / _BRIGHTEST)
    return np.asarray(points / np.maximum(divisors, 1e-300)[:, None])


@dataclass(frozen=True)
class Hierarchy:
    """The order in which nodes merge. The kernel's header gives the cost."""

    merges: NDArray[np.intp]
    costs: NDArray[np.float64]
    points: NDArray[np.float64]
    statistics: NodeStatistics

    @classmethod
    def of(
        cls,
        book: Codebook,
        statistics: NodeStatistics,
        small: float = SMALL,
        valley: float = VALLEY,
    ) -> Self:
        near = nearest(book, book.codes.T, _NEIGHBOURS + 1)[0]
        pairs = np.column_stack([np.repeat(np.arange(len(near)), near.shape[1]), near.ravel()])
        pairs, weights = summed(
            np.r_[statistics.links, pairs], np.r_[statistics.link_shares, np.zeros(len(pairs))]
        )
        found = _core.hierarchy(
            means=patterns(book, statistics),
            shares=statistics.shares.tolist(),
            pairs=pairs,
            weights=weights,
            small=small,
            valley=valley,
        )
        return cls(
            found.clusters, found.costs, book.codes.astype(np.float64) * book.weights, statistics
        )

    def suggest_k(self) -> int:
        """Return a cluster for each of the tree's first splits that parts distinct groups.

        Fewer are suggested if the last split would cut through one population, and more if two
        large groups would stay together.
        """
        counts = self.statistics.counts
        most = min(_MOST_SUGGESTED, int(np.count_nonzero(counts)))
        if len(self.statistics.links):
            most = min(most, max(int(counts.sum()) // _CELLS_EACH, 2))
        distinct, plausible = 1, []
        for k in range(2, most + 1):
            sides = cut(self.merges, k) == self.merges[1 - k, :, None]
            score = self._distinctness(*sides)
            distinct += score > _DISTINCT
            large = (sides * counts).sum(axis=1).min() > _LARGE * counts.sum()
            if score > _PLAUSIBLE:
                plausible.append((k, large and k <= _FIRST))
        return max((k for k, needed in plausible if needed or k <= distinct), default=2)

    def _distinctness(self, *sides: NDArray[np.bool_]) -> float:
        """Return how many standard deviations part two groups, over the fourth root of contact."""
        statistics = self.statistics
        first, second = (side[statistics.links].sum(axis=1) for side in sides)
        between = statistics.link_shares[first * second > 0].sum()
        volumes = [(statistics.link_shares * ends).sum() for ends in (first, second)]
        prior = _PRIOR_LINKS / statistics.counts.sum()
        contact = sum(
            (between + prior * _USUAL_CONTACT / 2) / (volume + prior) for volume in volumes
        )
        points, shares = self.points / statistics.noise, statistics.shares
        means = [np.average(points[side], axis=0, weights=shares[side]) for side in sides]
        way, variance = means[0] - means[1], 0.0
        within = np.square(statistics.spreads / statistics.noise * way).sum(axis=1)
        for side, mean in zip(sides, means, strict=True):
            along = ((points[side] - mean) * way).sum(axis=1)
            variance += np.average(along**2 + within[side], weights=shares[side]) / 2
        apart = np.square(way).sum() / (np.sqrt(variance) or 1.0)
        if len(statistics.links):
            # Among many markers, a few cells lie apart by chance.
            cells = min(statistics.counts[side].sum() for side in sides)
            apart *= (cells / (cells + len(way) / 2)) ** 0.5
        return float(apart / (contact + _LEAST_CONTACT) ** 0.25)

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
