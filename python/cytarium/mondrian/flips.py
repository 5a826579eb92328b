"""Finding the wrong signs in a table: those whose flip would give a row cells that none holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium.mondrian.grid import Bins, Doubles
from cytarium.mondrian.levels import CLEAR, Ramps
from cytarium.mondrian.populations import Populations
from cytarium.mondrian.table import MarkerTable, Signs, nesting

_MOST_PATTERNS, _MOST_ENTRIES = 3000, 12
# What a cell counts for if it misses a sign of its row, if another row fits it as well, and if
# its population as a whole fits another row.
_NEAR_MISS, _TIED, _GUEST = 0.03, 0.05, 0.2
# An entry is listed from this score on. It takes more if its row has a population to itself.
_TELLING, _HOUSED = 1.5, 1.0
# A flip must give a row this many times the cells that bear the entry out.
_OUTDONE = 2.5


@dataclass(frozen=True)
class _Patterns:
    """Groups of cells that share a population, and the sign of every marker."""

    signs: Signs
    counts: NDArray[np.intp]
    population: NDArray[np.intp]
    medians: NDArray[np.intp]
    """Of each population."""
    ramps: Ramps

    def misses(self, rows: Signs) -> NDArray[np.intp]:
        """Count the signs of each row (first axis) that each pattern goes against."""
        return np.stack([(self.signs * row < 0).sum(axis=1) for row in rows])

    def holdings(self, rows: Signs, misses: NDArray[np.intp], among: NDArray[np.bool_]) -> Doubles:
        """Count the cells of some patterns that each row holds, being nearest to them."""
        fewest = misses[:, among].min(axis=0)
        nearest = misses[:, among] == fewest
        # A row yields to one that only adds signs to it.
        holds = nearest & (nesting(rows).astype(np.float32) @ nearest == 0)
        hosts = self.ramps.count(self.medians, rows).T[:, self.population[among]] < CLEAR
        worth = self.counts[among] * _NEAR_MISS**fewest * np.where(holds.sum(axis=0) > 1, _TIED, 1)
        return np.asarray((holds * np.where(~hosts & hosts.any(axis=0), _GUEST, 1)) @ worth)

    def flips(self, rows: Signs, least: float) -> Iterator[tuple[float, int, int, float, float]]:
        """Yield each entry's score, row and marker, and the row's cells before and after a flip."""
        misses = self.misses(rows)
        before = self.holdings(rows, misses, misses.min(axis=0) <= 2)
        hosts = self.ramps.count(self.medians, rows) < CLEAR / 2
        housed = hosts[hosts.sum(axis=1) == 1].any(axis=0)
        for row, own in enumerate(rows):
            among = misses[row] <= 2
            elsewhere = before - self.holdings(rows, misses, among)
            for marker in np.flatnonzero(own).tolist():
                flipped, moved = rows.copy(), misses.copy()
                flipped[row, marker] *= -1
                moved[row] += self.signs[:, marker] * own[marker]
                after = np.maximum(elsewhere + self.holdings(flipped, moved, among), 0)
                slight = least + 2 * _NEAR_MISS * after[row]
                losses = np.delete(np.log2((before + slight) / (after + slight)), row).clip(0)
                # Most signs are right, so taking cells from another row counts double.
                score = np.log2((after[row] + least) / (before[row] + least)) - 2 * losses.sum()
                if housed[row]:
                    # Debris is low in everything, and no reason to doubt a row that has cells.
                    score -= _HOUSED if (flipped[row] > 0).any() else np.inf
                yield float(score), row, marker, before[row], after[row]


def contradicted(
    table: MarkerTable, bins: Bins, labels: NDArray[np.intp], populations: Populations, ramps: Ramps
) -> pl.DataFrame:
    """Return the entries that the cells contradict; `Advice` describes the columns."""
    thresholds = ramps.thresholds()
    cells = pl.DataFrame(bins >= thresholds, orient="row").with_columns(of=populations.of_cell)
    counted = cells.group_by(pl.all()).len().sort("len", *cells.columns, descending=True)
    groups = counted.head(_MOST_PATTERNS).to_numpy()
    signs = (2 * groups[:, :-2].astype(np.int8) - 1) * np.isfinite(thresholds)
    patterns = _Patterns(signs, groups[:, -1], groups[:, -2], populations.quantiles(0.5), ramps)

    rows, least, percent = table.signs.copy(), max(3, len(bins) / 10_000), 100 / len(bins)
    # An entry stands if the model gives its type about as many cells, and those bear it out.
    upheld = np.zeros(rows.shape)
    for row in np.unique(labels[labels < len(rows)]).tolist():
        own = bins[labels == row]
        upheld[row] = len(own) * (ramps.entries(np.median(own, axis=0), rows)[row] < CLEAR / 2)
    found: list[tuple[str, str, int, float, float, float]] = []
    while len(found) < _MOST_ENTRIES:
        untried = rows == table.signs
        flips = (
            flip
            for flip in patterns.flips(rows, least)
            if untried[flip[1:3]] and flip[4] > _OUTDONE * upheld[flip[1:3]]
        )
        score, row, marker, before, after = max(flips, default=(0, 0, 0, 0, 0))
        if score < _TELLING:
            break
        entry = table.types[row], table.markers[marker], int(rows[row, marker])
        found.append((*entry, percent * before, percent * after, score))
        # The rest are judged with this one mended, as one wrong sign casts blame on others.
        rows[row, marker] *= -1
    names = {"cell_type": pl.String, "marker": pl.String, "sign": pl.Int8}
    schema = names | dict.fromkeys(["as_written", "if_flipped", "score"], pl.Float64)
    return pl.DataFrame(found, schema, orient="row").sort("score", descending=True)
