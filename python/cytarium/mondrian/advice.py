"""What the data say about the table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Bins, Doubles
from cytarium.mondrian.knobs import K
from cytarium.mondrian.levels import CLEAR, Levels, Ramps
from cytarium.mondrian.populations import Populations, smoothers
from cytarium.mondrian.table import MarkerTable, Signs, nesting


@dataclass(frozen=True)
class Advice:
    """Three frames, each with the most pressing row first. An empty one is good news."""

    contradicted: pl.DataFrame
    """Entries of the table: `cell_type`, `marker`, `sign`, and the percent of all cells that fit
    the row `as_written` and `if_flipped`. `score` is the log2 of their ratio."""
    confusable: pl.DataFrame
    """Pairs `cell_type`, `other`. `overlap` runs from 0, if no cell is in doubt between them, to 1.
    `nested` says that the first row covers the second, which only adds signs to it."""
    unassigned: pl.DataFrame
    """Groups of unassigned cells: `percent` of all cells, the markers that are `high` and `low`,
    the `nearest` type, and its signs that the group `contradicts`."""
    absent: list[str]
    """The types that get no cells."""


def advise(table: MarkerTable, gates: Gates, values: Floats, shares: Floats) -> Advice:
    """Judge the table by a sample of cells, with their probabilities of each type and of none."""
    bins, smoothing = gates.grid.binned(values), smoothers(values, gates.grid)
    ramps = Levels.of(Populations.find(bins, smoothing), table.signs).strict
    labels = shares.argmax(axis=0)
    strays = bins[labels == len(table.types)]
    counts = np.bincount(labels, minlength=len(shares))
    return Advice(
        _contradicted(table, bins, ramps),
        _confusable(table, shares[:-1]),
        _unassigned(table, Populations.find(strays, smoothing), ramps, len(bins)),
        [name for name, count in zip(table.types, counts, strict=False) if not count],
    )


def _contradicted(table: MarkerTable, bins: Bins, ramps: Ramps) -> pl.DataFrame:
    """List the flips that would give a row far more cells, which no other row has a claim to."""
    signs, against = table.signs.copy(), ramps.against(bins).transpose(0, 2, 1).copy()
    costs = np.ascontiguousarray(ramps.count(bins, signs).T)
    found: list[tuple[str, str, int, float, float, float]] = []
    untried = signs != 0
    least = max(5, len(bins) / 5000)
    while True:
        fits = np.exp(-K.adv * costs)
        claims = np.zeros((2, *signs.shape))
        for row in range(len(signs)):
            near = np.flatnonzero(costs[row] < 2.5)
            rivals = fits[:, near]
            claims[0, row] = _claim(fits[row, near], signs[row], row, signs, rivals)
            for marker in np.flatnonzero(untried[row]).tolist():
                flipped, side = signs[row].copy(), int(signs[row, marker] > 0)
                flipped[marker] *= -1
                change = against[1 - side, marker, near] - against[side, marker, near]
                fit = np.exp(-K.adv * (costs[row, near] + change)) * (change < -0.25)
                claims[1, row, marker] = _claim(fit, flipped, row, signs, rivals)
        scores = np.where(untried, np.log2((claims[1] + least) / (claims[0] + least)), -np.inf)
        row, marker = divmod(int(scores.argmax()), signs.shape[1])
        if scores.max() < K.advmin or len(found) >= 20:
            break
        written, flip = 100 * claims[:, row, marker] / len(bins)
        entry = table.types[row], table.markers[marker], int(signs[row, marker])
        found.append((*entry, written, flip, scores.max()))
        # The rest are judged with this one mended, as one wrong sign casts blame on others.
        side = int(signs[row, marker] > 0)
        costs[row] += against[1 - side, marker] - against[side, marker]
        signs[row, marker] *= -1
        untried[row, marker] = False
    names = {"cell_type": pl.String, "marker": pl.String, "sign": pl.Int8}
    schema = names | dict.fromkeys(["as_written", "if_flipped", "score"], pl.Float64)
    return pl.DataFrame(found, schema, orient="row").sort("score", descending=True)


def _claim(fit: Floats, own: Signs, row: int, signs: Signs, rivals: Floats) -> float:
    """Return how many cells a row with the signs `own` would hold against the other rows."""
    # A row that only leaves out some of these signs is glad to yield such cells.
    covering = ((signs == own) | (signs == 0)).all(axis=1) & (signs != own).any(axis=1)
    weights = np.where(covering, K.cover, K.rival).astype(np.float32)
    weights[row] = 0
    return float((fit / (fit + weights @ rivals + K.advnone)).sum())


def _confusable(table: MarkerTable, shares: Floats) -> pl.DataFrame:
    joint = np.einsum("ac,bc->ab", shares, shares, dtype=np.float64)
    sizes = np.maximum(shares.sum(axis=1, dtype=np.float64), 1)
    overlap = np.minimum(2 * joint / np.minimum.outer(sizes, sizes), 1)
    covers = nesting(table.signs)
    first, second = np.nonzero(covers | np.triu((overlap > 0.15) & ~covers.T, 1))
    names = pl.Series(table.types)
    return pl.DataFrame(
        {
            "cell_type": names.gather(first),
            "other": names.gather(second),
            "overlap": overlap[first, second],
            "nested": covers[first, second],
        }
    ).sort("overlap", descending=True, maintain_order=True)


def _unassigned(table: MarkerTable, groups: Populations, ramps: Ramps, cells: int) -> pl.DataFrame:
    def named(chosen: NDArray[np.bool_]) -> list[str]:
        return [table.markers[marker] for marker in np.flatnonzero(chosen)]

    found: dict[tuple[bytes, ...], list[Any]] = {}
    for size, median in zip(groups.sizes, groups.quantiles(0.5), strict=True):
        if size < max(5, cells / 2000):
            continue
        high, low = ramps.against(median[None])[:, 0] > CLEAR / 2
        entries: Doubles = ramps.entries(median, table.signs).astype(np.float64)
        nearest = int(entries.sum(axis=1).argmin())
        row = [
            0,
            named(high),
            named(low),
            table.types[nearest],
            named(entries[nearest] > CLEAR / 2),
        ]
        found.setdefault((high.tobytes(), low.tobytes()), row)[0] += 100 * size / cells
    names = pl.List(pl.String)
    schema: dict[str, Any] = {
        "percent": pl.Float64,
        "high": names,
        "low": names,
        "nearest": pl.String,
    }
    frame = pl.DataFrame(list(found.values()), schema | {"contradicts": names}, orient="row")
    return frame.sort("percent", descending=True, maintain_order=True)
