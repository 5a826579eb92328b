"""Holding the table against the populations, before any tree is drawn.

A population that contradicts every row is a stranger. It is kept out of the trees, where it would
take over some type's leaf, and its cells stay unassigned.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cytarium.mondrian.grid import Bins
from cytarium.mondrian.populations import Populations, Ramps, valleys
from cytarium.mondrian.table import Signs

CLEAR = 0.6
"""A contradiction of this size is a clear one."""
LONG_ROW = 5
"""A row with this many signs still says which cells it means if one of them is wrong."""

_MOST_STRANGERS = 48
# A valley that is shallower than this does not make a small population a type of its own.
_DEEP = 0.15


@dataclass(frozen=True)
class Review:
    signs: Signs
    """The table without the entries that were set aside, then a row for each stranger."""
    stranger: NDArray[np.intp]
    """Each cell's row among the strangers', or -1."""


def review(
    signs: Signs, bins: Bins, known: NDArray[np.intp], populations: Populations, ramps: Ramps
) -> Review:
    """Find the strangers, and set aside each entry that alone keeps a row from its cells."""
    signs, sizes, medians = signs.copy(), populations.sizes, populations.quantiles(0.5)
    for row in np.unique(known[known >= 0]):
        own = np.median(bins[known == row], axis=0)
        signs[row, ramps.entries(own, signs)[row] > CLEAR] = 0
    clashes = np.stack([ramps.entries(place, signs) > CLEAR for place in medians])
    orphans = np.asarray(clashes.sum(axis=2).min(axis=1) > 0)
    labelled = np.bincount(populations.of_cell[known >= 0], minlength=len(sizes))
    orphans &= labelled < 3
    if orphans.any():
        homes = _homes(signs, bins[~orphans[populations.of_cell]], ramps)
    for orphan in sorted(np.flatnonzero(orphans).tolist(), key=lambda index: -sizes[index]):
        near = [
            (row, int(clash.argmax()))
            for row, clash in enumerate(clashes[orphan])
            if clash.sum() == 1 and np.count_nonzero(signs[row]) >= LONG_ROW
        ]
        if not clashes[orphan].any(axis=1).all() or any(
            _is_variant(populations, orphan, clashes[:, row].sum(axis=1) == 0, marker)
            for row, marker in near
        ):
            orphans[orphan] = False
            continue
        for row, marker in sorted(near, key=lambda entry: homes[entry[0]]):
            amended = signs[row].copy()
            amended[marker] = 0
            # A high marker defines a type, and a low one is often written without much thought.
            outweighs = sizes[orphan] > homes[row] * (2 if signs[row, marker] < 0 else 200)
            defined = signs[row, marker] < 0 or (amended > 0).any()
            if outweighs and defined and not (signs == amended).all(axis=1).any():
                signs[row], clashes[:, row, marker] = amended, False
                homes[row] += sizes[orphan]
                orphans[orphan] = False
                break

    largest = np.flatnonzero(orphans)[np.argsort(-sizes[orphans], kind="stable")][:_MOST_STRANGERS]
    is_high, is_low = ramps.against(medians[largest]) > CLEAR
    rows = np.full(len(sizes), -1)
    rows[largest] = np.arange(len(largest))
    theirs = is_high.astype(np.int8) - is_low.astype(np.int8)
    return Review(np.concatenate([signs, theirs]), rows[populations.of_cell])


def _homes(signs: Signs, bins: Bins, ramps: Ramps) -> NDArray[np.int64]:
    """Count the cells that fit each row, each shared among all the rows that it fits."""
    fits = ramps.count(bins, signs) < 0.25
    shares = fits / np.maximum(fits.sum(axis=1, keepdims=True, dtype=np.float32), 1)
    return np.asarray(shares.sum(axis=0, dtype=np.float64).astype(np.int64))


def _is_variant(
    populations: Populations, orphan: int, home: NDArray[np.bool_], marker: int
) -> bool:
    """Whether a population is a minor part of those in `home`, with no deep valley between."""
    if populations.sizes[orphan] > 0.4 * populations.sizes[home].sum():
        return False
    counts = populations.counts[home, marker].sum(axis=0) + populations.counts[orphan, marker]
    return bool(valleys(counts, populations.smoothing[marker]).min() > _DEEP)
