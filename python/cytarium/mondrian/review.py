"""Holding the table against the populations, before any tree is drawn.

A population that contradicts every row is a stranger. It is kept out of the trees, where it would
take over some type's leaf, and its cells stay unassigned.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cytarium.mondrian.grid import Bins
from cytarium.mondrian.knobs import K
from cytarium.mondrian.levels import CLEAR, Ramps
from cytarium.mondrian.populations import Populations, valleys
from cytarium.mondrian.table import Signs, nesting

LONG_ROW = 5
"""A row with this many signs still says which cells it means if one of them is wrong."""

_MOST_STRANGERS = 48
# A valley that is shallower than this does not make a small population a type of its own.
_DEEP, _MINOR = 0.15, 0.4


@dataclass(frozen=True)
class Review:
    signs: Signs
    """The table without the entries that were set aside, then a row for each stranger."""
    stranger: NDArray[np.intp]
    """Each population's row among the strangers', or -1."""


def review(
    signs: Signs, bins: Bins, known: NDArray[np.intp], populations: Populations, ramps: Ramps
) -> Review:
    """Find the strangers, and set aside each entry that alone keeps a row from its cells."""
    signs, sizes, medians = signs.copy(), populations.sizes, populations.quantiles(0.5)
    for row in np.unique(known[known >= 0]):
        own = np.median(bins[known == row], axis=0)
        signs[row, ramps.entries(own, signs)[row] > CLEAR] = 0
    entries = np.stack([ramps.entries(place, signs) for place in medians])
    clashes = entries > CLEAR
    labelled = np.bincount(populations.of_cell[known >= 0], minlength=len(sizes))
    orphans = np.asarray(clashes.sum(axis=2).min(axis=1) > 0) & (labelled < 3)
    if orphans.any():
        homes = _homes(signs, bins[~orphans[populations.of_cell]], ramps)
    for orphan in sorted(np.flatnonzero(orphans).tolist(), key=lambda index: -sizes[index]):
        orphans[orphan] = clashes[orphan].any(axis=1).all()
        one_off = (clashes[orphan].sum(axis=1) == 1) & (np.count_nonzero(signs, axis=1) >= LONG_ROW)
        for row in sorted(np.flatnonzero(one_off).tolist(), key=lambda index: homes[index]):
            marker = int(clashes[orphan, row].argmax())
            rest = entries[orphan, row].sum() - entries[orphan, row, marker]
            if not orphans[orphan] or rest > K.rest:
                continue
            home = clashes[:, row].sum(axis=1) == 0
            joined = (
                populations.counts[home, marker].sum(axis=0) + populations.counts[orphan, marker]
            )
            touching = valleys(joined, populations.smoothing[marker]).min() > _DEEP
            amended = signs[row] * (np.arange(signs.shape[1]) != marker)
            # A high marker defines a type, and a low one is often written without much thought.
            careless = signs[row, marker] < 0 and touching
            ratio = 2 if careless else min(K.plus, 10 * len(bins) / sizes[orphan])
            outweighs = sizes[orphan] > ratio * (homes[row] + 0.25)
            defined = signs[row, marker] < 0 or (amended > 0).any()
            if outweighs and defined and not (signs == amended).all(axis=1).any():
                signs[row], clashes[:, row, marker] = amended, False
                homes[row] += sizes[orphan]
                orphans[orphan] = False
            elif touching and sizes[orphan] < _MINOR * sizes[home].sum():
                orphans[orphan] = False

    largest = np.flatnonzero(orphans)[np.argsort(-sizes[orphans], kind="stable")][:_MOST_STRANGERS]
    is_high, is_low = ramps.against(medians[largest]) > CLEAR
    rows = np.full(len(sizes), -1)
    rows[largest] = np.arange(len(largest))
    theirs = is_high.astype(np.int8) - is_low.astype(np.int8)
    return Review(np.concatenate([signs, theirs]), rows)


def _homes(signs: Signs, bins: Bins, ramps: Ramps) -> NDArray[np.intp]:
    """Count the cells that fit each row and no other, leaving aside nested rows."""
    costs = ramps.count(bins, signs)
    fits = costs < K.home
    covers = nesting(signs) | np.eye(len(signs), dtype=bool)
    rivals = (costs < CLEAR / 2) @ (~covers & ~covers.T).astype(np.float32)
    return np.asarray((fits & (rivals == 0)).sum(axis=0))
