"""Holding the table against the populations, before any tree is drawn.

A population that contradicts every row is an orphan. Most orphans are strangers: they are kept out
of the trees, where they would take over some type's leaf, and their cells stay unassigned. But one
that misses a long row by a single sign may be a minor variant of that type, or else, if the row has
next to no cells, the type itself behind a wrong sign.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytarium.mondrian.grid import Bins
from cytarium.mondrian.levels import CLEAR, Levels, Ramps
from cytarium.mondrian.populations import Populations, valleys
from cytarium.mondrian.table import Signs, nesting

LONG_ROW = 5
"""A row with this many signs still says which cells it means if one of them is wrong."""

_MOST_STRANGERS = 48
# An orphan must meet a row's other signs to within this count; a cell at home, all of them.
_OTHERS, _AT_HOME = 0.45, 0.25
# An orphan touches a row's populations if the valley between is shallower than this. It is then a
# variant, if it is under this part of their size.
_DEEP, _MINOR = 0.15, 0.4
# How many times a row's own cells an orphan must hold, to have an entry set aside. A low sign is
# often written without much thought, so little is needed if the orphan touches. Otherwise it takes
# the less, the larger the orphan's share of all cells: a table rarely leaves out a major type.
_TOUCHING, _APART, _APART_BY_SHARE = 2, 300, 14
# An orphan under this share of all cells does not move a row that fits another population.
_MAJOR = 0.02


class Review(NamedTuple):
    signs: Signs
    """The table without the entries that were set aside."""
    strangers: Signs
    """A row for each stranger, with its clear signs."""
    stranger: NDArray[np.intp]
    """Each population's row among the strangers', or -1."""


def review(
    table: Signs, bins: Bins, known: NDArray[np.intp], populations: Populations, levels: Levels
) -> Review:
    """Find the strangers, and set aside each entry that alone keeps a row from its cells."""
    signs, sizes, medians = table.copy(), populations.sizes, populations.quantiles(0.5)
    for row in np.unique(known[known >= 0]):
        own = np.median(bins[known == row], axis=0)
        signs[row, levels.lenient.entries(own, signs)[row] > CLEAR] = 0
    entries = np.stack([levels.strict.entries(place, signs) for place in medians])
    labelled = np.bincount(populations.of_cell[known >= 0], minlength=len(sizes))
    orphans = np.asarray((entries.max(axis=2) > CLEAR).all(axis=1) & (labelled < 3))
    if orphans.any():
        homes = _homes(signs, bins[~orphans[populations.of_cell]], levels.strict)
        _adopt(signs, entries, orphans, homes, populations)

    largest = np.flatnonzero(orphans)[np.argsort(-sizes[orphans], kind="stable")][:_MOST_STRANGERS]
    is_high, is_low = levels.strict.against(medians[largest]) > CLEAR
    rows = np.full(len(sizes), -1)
    rows[largest] = np.arange(len(largest))
    return Review(signs, is_high.astype(np.int8) - is_low.astype(np.int8), rows)


def _homes(signs: Signs, bins: Bins, ramps: Ramps) -> NDArray[np.intp]:
    """Count the cells that fit each row and no other, leaving aside nested rows."""
    covers, homes = nesting(signs) | np.eye(len(signs), dtype=bool), np.zeros(len(signs), np.intp)
    for part in np.array_split(bins, len(bins) // 20_000 + 1):
        costs = ramps.count(part, signs)
        rivals = (costs < CLEAR / 2) @ (~covers & ~covers.T).astype(np.float32)
        homes += ((costs < _AT_HOME) & (rivals == 0)).sum(axis=0)
    return homes


def _adopt(
    signs: Signs,
    entries: NDArray[np.float32],
    orphans: NDArray[np.bool_],
    homes: NDArray[np.intp],
    populations: Populations,
) -> None:
    """Clear the `orphans` that belong to a row, and the `signs` that kept them from it.

    `entries` says how far each population contradicts each entry of the table.
    """
    sizes, clashes = populations.sizes, entries > CLEAR
    largest_first = sorted(np.flatnonzero(orphans).tolist(), key=lambda index: -sizes[index])
    for first_round, orphan in product((True, False), largest_first):
        orphans[orphan] &= clashes[orphan].any(axis=1).all()
        near = (clashes[orphan].sum(axis=1) == 1) & (np.count_nonzero(signs, axis=1) >= LONG_ROW)
        for row in sorted(np.flatnonzero(near).tolist(), key=lambda index: homes[index]):
            marker = int(clashes[orphan, row].argmax())
            low, amended = signs[row, marker] < 0, signs[row].copy()
            amended[marker] = 0
            # A row first takes its own cells back from a wrong low sign, so that it has a home.
            its_turn = not first_round or (low and near.sum() == 1)
            if not (orphans[orphan] and its_turn) or entries[orphan, row] @ abs(amended) > _OTHERS:
                continue
            home, share = clashes[:, row].sum(axis=1) == 0, sizes[orphan] / sizes.sum()
            counts = populations.counts[:, marker]
            depths = valleys(
                counts[home].sum(axis=0) + counts[orphan], populations.smoothing[marker]
            )
            touching = depths.min() > _DEEP
            ratio = (
                min(_APART, _APART_BY_SHARE / share) if share > _MAJOR or not home.any() else np.inf
            )
            outweighs = sizes[orphan] > (_TOUCHING if low and touching else ratio) * (
                homes[row] + 0.25
            )
            distinct = (low or (amended > 0).any()) and not (signs == amended).all(axis=1).any()
            if outweighs and distinct:
                signs[row], clashes[:, row, marker] = amended, False
                homes[row] += sizes[orphan]
                orphans[orphan] = False
            elif touching and sizes[orphan] < _MINOR * sizes[home].sum():
                orphans[orphan] = False
