"""What the data say about the table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.flips import contradicted
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Doubles
from cytarium.mondrian.levels import CLEAR, Levels, Ramps
from cytarium.mondrian.populations import Populations, smoothers
from cytarium.mondrian.table import MarkerTable, nesting

# Two types are listed from this overlap on.
_CONFUSED = 0.15


@dataclass(frozen=True)
class Advice:
    """Three frames, each with the most pressing row first. An empty one is good news."""

    contradicted: pl.DataFrame
    """Entries of the table: `cell_type`, `marker`, `sign`, and the percent of all cells that fit
    the row `as_written` and `if_flipped`. `score` is the log2 of their ratio, less what other
    rows would lose."""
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
    populations = Populations.find(bins, smoothing)
    ramps = Levels.of(populations, table.signs, gates.grid).strict
    labels = shares.argmax(axis=0)
    strays = bins[labels == len(table.types)]
    counts = np.bincount(labels, minlength=len(shares))
    return Advice(
        contradicted(table, bins, labels, populations, ramps),
        _confusable(table, gates, values),
        _unassigned(table, Populations.find(strays, smoothing), ramps, len(bins)),
        [name for name, count in zip(table.types, counts, strict=False) if not count],
    )


def _confusable(table: MarkerTable, gates: Gates, values: Floats) -> pl.DataFrame:
    # Trees can agree on a cut through the middle of a cloud, so the densities judge alone.
    if gates.emissions is not None:
        gates = replace(gates, emissions=replace(gates.emissions, anchor=0.0, temper=1.0))
    shares = gates.type_probabilities(list(values.T))[:-1]
    joint = (shares @ shares.T).astype(np.float64)
    sizes = np.maximum(shares.sum(axis=1, dtype=np.float64), 1)
    overlap = np.minimum(2 * joint / np.minimum.outer(sizes, sizes), 1)
    covers = nesting(table.signs)
    first, second = np.nonzero(covers | np.triu((overlap > _CONFUSED) & ~covers.T, 1))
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
