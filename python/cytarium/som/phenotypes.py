"""Names for clusters from their markers, such as "CD3+ CD4+ CD45RA-"."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytarium._engine.interface import Codebook
from cytarium.som.clusters import Labels
from cytarium.som.node_statistics import NodeStatistics

# A cluster has a marker's sign if this share of its cells is on that side of the threshold.
_MOST = 0.75
# A name starts with up to so many high markers, and has at most so many in all.
_HIGH_MARKERS, _MARKERS = 2, 5
# It is long enough once the other clusters' cells that fit it add up to this much of one cluster.
# One under the second share of its size counts in proportion.
_ALIKE, _RIVAL = 0.3, 0.1
# A marker is "+" or "-" if its low level is under this share of its high level, and this many
# times its noise below it. Otherwise all cells may have it, or none, and it is "hi" or "lo".
_NEGATIVE, _CLEAR = 0.6, 2.0


def phenotypes(
    book: Codebook, statistics: NodeStatistics, markers: Sequence[str], of_node: Labels
) -> dict[int, str]:
    """Return a different name for each cluster: the few markers that tell it from the others."""
    numbers, index = np.unique(of_node, return_inverse=True)
    points, shares = book.codes.astype(np.float64) * book.weights, statistics.shares
    low, high = np.array([_levels(values, np.sqrt(shares)) for values in points.T]).T
    # A logistic curve stands in for the normal distribution of a node's cells.
    spreads = np.maximum(statistics.spreads, 0.1 * statistics.noise)
    above = 0.5 + 0.5 * np.tanh(0.85 * (points - (low + high) / 2) / spreads)
    sizes = np.bincount(index, shares)
    weights = shares / sizes[index]
    highs = np.array([np.bincount(index, weights * share) for share in above.T]).T
    signed = (low < _NEGATIVE * high) & (high - low > _CLEAR * statistics.noise)
    clarity = (high - low) / statistics.noise * np.where(signed, 1, 0.5)
    # A clear marker that not nearly all cells have is one of a lineage, as CD3 is and CD45 is not.
    lineage = clarity * (1 - np.average(above, axis=0, weights=shares) ** 4)

    names = []
    for cluster, own in enumerate(highs):
        others = np.arange(len(highs)) != cluster
        rivalry = np.minimum(sizes[others] / (_RIVAL * sizes[cluster]), 1)
        chosen = _telling(own, highs[others], rivalry, lineage)
        chosen.sort(key=lambda marker: (own[marker] < 0.5, -lineage[marker]))
        signs = np.where(own > 0.5, np.where(signed, "+", "hi"), np.where(signed, "-", "lo"))
        names.append(" ".join(markers[marker] + signs[marker] for marker in chosen) or "Mixed")
    uses = Counter(names)
    return {
        number: name if uses[name] == 1 else f"{name} ({number})"
        for number, name in zip(numbers.tolist(), names, strict=True)
    }


def _levels(values: NDArray[np.float64], weights: NDArray[np.float64]) -> tuple[float, float]:
    """Return the means below and above the threshold that parts `values` best (Otsu's method)."""
    order = np.argsort(values, kind="stable")
    sizes, sums = np.cumsum(weights[order]), np.cumsum((weights * values)[order])
    below, above = sizes[:-1], sizes[-1] - sizes[:-1]
    low, high = sums[:-1] / below, (sums[-1] - sums[:-1]) / above
    best = np.argmax(below * above * np.square(high - low))
    return low[best], high[best]


def _telling(
    own: NDArray[np.float64],
    others: NDArray[np.float64],
    alike: NDArray[np.float64],
    lineage: NDArray[np.float64],
) -> list[int]:
    """Choose markers one by one, each ruling out the most of the other clusters that still fit.

    A high marker counts double, and the first are those that best show a `lineage`.
    `own` and the rows of `others` are the shares of a cluster's cells that are high in each marker.
    `alike` is how much each of the others matters.
    """
    high = own > 0.5
    purity = np.where(high, own, 1 - own)
    fits = np.where(high, others, 1 - others)
    worth = np.where(purity >= _MOST, lineage * (2 * purity - 1), 0)
    chosen: list[int] = []
    while len(chosen) < _MARKERS and worth.any():
        gains = worth * (1 + high) * (alike[:, None] * (purity - fits)).sum(axis=0)
        if len(chosen) < _HIGH_MARKERS and (worth * high).max() > lineage.max() / 4:
            gains = worth * high
        elif chosen and (alike.sum() < _ALIKE or gains.max() < _ALIKE):
            break
        marker = int(np.argmax(np.where(worth > 0, gains, -np.inf)))
        chosen.append(marker)
        alike, worth[marker] = alike * fits[:, marker], 0
    return chosen
