"""FlowSOM's metaclusters: consensus clustering of the codes."""

import numpy as np
from numpy.typing import NDArray

from cytarium._base.progress import progress
from cytarium.som.hierarchy import cut

MAX_NODES = 64 * 64

_RESAMPLES, _SHARE = 100, 0.9


def consensus(points: NDArray[np.float64], k: int, seed: int) -> NDArray[np.intp]:
    """Cut resamples of `points` into `k` by average linkage; cluster by how often pairs met."""
    from scipy.spatial.distance import pdist, squareform

    count = len(points)
    if count > MAX_NODES:
        raise ValueError(
            f"Consensus clustering takes at most {MAX_NODES:,} nodes (64 x 64), not {count:,}. "
            "Use the default method."
        )
    rng = np.random.default_rng((seed, 0, 3))
    together, drawn = np.zeros((2, count, count), np.uint8)
    with progress("Clustering", _RESAMPLES) as advance:
        for _ in range(_RESAMPLES):
            chosen = np.sort(rng.permutation(count)[: max(int(count * _SHARE), k)])
            groups = np.full(count, -1)
            groups[chosen] = _average_linkage(pdist(points[chosen]), k)
            both = (groups >= 0) & (groups >= 0)[:, None]
            drawn += both
            together += both & (groups == groups[:, None])
            advance(1)
    return _average_linkage(squareform(1 - together / np.maximum(drawn, 1), checks=False), k)


def _average_linkage(distances: NDArray[np.floating], k: int) -> NDArray[np.intp]:
    from scipy.cluster.hierarchy import linkage

    return cut(linkage(distances, "average")[:, :2].astype(np.intp), k)
