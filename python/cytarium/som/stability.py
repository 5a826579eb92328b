"""How surely clusters are found again when the cells are resampled."""

from collections.abc import Callable

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.progress import progress
from cytarium.som.clusters import Labels

# A resample has at most so many cells, or so many for each node if that is more.
_CELLS, _CELLS_PER_NODE = 50_000, 25


def stability(
    own: Labels,
    cells: Floats,
    nodes: int,
    clustered: Callable[[Floats, int], Labels],
    repeats: int,
    seed: int,
) -> dict[int, float]:
    """Return the mean Jaccard index of each of the cells' `own` clusters with its best match.

    `clustered(resample, seed)` clusters all the `cells` by a map of a resample of them. A match is
    any union of those clusters, since one that is merely split further has kept its borders.
    """
    numbers, index, sizes = np.unique(own, return_inverse=True, return_counts=True)
    size = min(len(cells), max(_CELLS, _CELLS_PER_NODE * nodes))
    sums = np.zeros(len(numbers))
    with progress("Resampling", repeats) as advance:
        for repeat in range(repeats):
            rng = np.random.default_rng((seed, repeat, 5))
            found = clustered(cells[rng.integers(len(cells), size=size)], int(rng.integers(2**32)))
            shared = np.zeros((len(numbers), found.max() + 1))
            np.add.at(shared, (index, found), 1)
            totals = shared.sum(axis=0)
            # The best union takes the purest clusters first.
            order = np.argsort(-shared / np.maximum(totals, 1), axis=1, kind="stable")
            both = np.take_along_axis(shared, order, axis=1).cumsum(axis=1)
            sums += (both / (sizes[:, None] + totals[order].cumsum(axis=1) - both)).max(axis=1)
            advance(1)
    return dict(zip(numbers.tolist(), (sums / repeats).tolist(), strict=True))
