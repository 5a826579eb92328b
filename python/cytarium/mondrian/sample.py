"""The cells that a fit learns from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Floats

FIT_CELLS = 200_000
"""The most cells that a fit draws."""

# With fewer markers than this, a rare type could be far out in most of them.
_MARKERS_TO_TELL_JUNK = 6


@dataclass(frozen=True)
class Sample:
    """Training cells."""

    values: Floats
    """A row per cell."""
    known: NDArray[np.intp]
    """The row of the table that each cell is labelled with, or -1."""

    @classmethod
    def unlabelled(cls, values: Floats) -> Self:
        return cls(values, np.full(len(values), -1))

    def thinned(self, count: int) -> Self:
        """Return about `count` evenly spaced cells, and all the labelled ones."""
        if len(self.values) <= count:
            return self
        kept = self.known >= 0
        kept[np.linspace(0, len(kept) - 1, count).astype(np.intp)] = True
        return type(self)(self.values[kept], self.known[kept])

    def in_order(self) -> Self:
        """Sort the cells by their values, so that the order they came in no longer counts."""
        cells = pl.DataFrame(self.values, orient="row")
        rows = cells.select(pl.arg_sort_by(cells.columns)).to_series().to_numpy()
        return type(self)(self.values[rows], self.known[rows])

    def without_junk(self) -> Self:
        """Drop the cells that lie far beyond the others in most markers, as no cell type does."""
        if self.values.shape[1] < _MARKERS_TO_TELL_JUNK:
            return self
        low, high = np.quantile(self.thinned(10_000).values, [0.02, 0.98], axis=0)
        far = np.abs(self.values - (low + high) / 2) > high - low
        kept = (2 * far.sum(axis=1) <= far.shape[1]) | (self.known >= 0)
        return (
            self
            if kept.all() or not kept.any()
            else type(self)(self.values[kept], self.known[kept])
        )

    def columns(self) -> list[Floats]:
        return list(np.ascontiguousarray(self.values.T))


def chances(weights: NDArray[np.floating], cells: int) -> Floats:
    """Return chances in proportion to `weights`, to total `cells` unless some reach 1."""
    if np.count_nonzero(weights) <= cells:
        return np.asarray(weights > 0, np.float32)
    return np.asarray(np.minimum(weights * (cells / weights.sum()), 1), np.float32)
