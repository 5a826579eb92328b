"""The populations that valleys set apart. They are found without the table, and name no cell."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.grid import Bins, Doubles, Grid, histograms, smoother

# Histograms are smoothed over this many bins. A valley is this many standard errors below the lower
# of the peaks beside it.
_BANDWIDTH, _SIGNIFICANT = 3.5, 3.5
# It is also at most this part of that peak's height. Noisy data has only shallow valleys, so the
# larger a group's share of all cells, the less it takes to split it.
_SHARES, _SHALLOWEST = (0.2, 0.5), (0.5, 0.9)
_MOST_POPULATIONS = 500


def smoothers(values: Floats, grid: Grid) -> Doubles:
    """Return a smoothing matrix for each marker, wide enough to bridge whole-number counts."""
    widths = np.full(values.shape[1], _BANDWIDTH)
    for marker, column in enumerate(values[:: len(values) // 4096 + 1].T):
        distinct, counts = np.unique(column, return_counts=True)
        if len(distinct) > 5 and len(distinct) < len(column) / 4:
            step = np.median(np.repeat(np.diff(distinct), counts[:-1]))
            widths[marker] = max(_BANDWIDTH, 0.7 * step * grid.scale[marker])
    return np.stack([smoother(width) for width in widths])


def valleys(counts: NDArray[Any], smoothing: Doubles) -> Doubles:
    """Return each bin's height as a share of the lower peak beside it, or 1 if it may be noise."""
    heights = np.einsum("...i,...ij->...j", counts.astype(np.float64), smoothing)
    rising = np.maximum.accumulate(heights, axis=-1)
    peaks = np.minimum(rising, np.maximum.accumulate(heights[..., ::-1], axis=-1)[..., ::-1])
    real = (peaks - heights) ** 2 > _SIGNIFICANT**2 * 0.7 * (peaks + heights)
    return np.where(real, (heights + 1) / (peaks + 1), 1.0)


@dataclass(frozen=True)
class Populations:
    """Groups of cells with no valley in any marker."""

    of_cell: NDArray[np.intp]
    counts: NDArray[np.int64]
    """Populations by markers by bins."""
    smoothing: Doubles

    @classmethod
    def find(cls, bins: Bins, smoothing: Doubles) -> Self:
        """Split the cells at the deepest valley, then each side, until none is left."""
        of_cell, found = np.empty(len(bins), np.intp), list[NDArray[np.int64]]()
        waiting = [(np.arange(len(bins)), histograms(bins))]
        while waiting:
            cells, counts = waiting.pop(0)
            depths = valleys(counts, smoothing)
            marker, place = np.unravel_index(depths.argmin(), depths.shape)
            shallowest = np.interp(len(cells) / max(len(bins), 1), _SHARES, _SHALLOWEST)
            if depths.min() >= shallowest or len(found) + len(waiting) >= _MOST_POPULATIONS:
                of_cell[cells] = len(found)
                found.append(counts)
                continue
            low = bins[cells, marker] <= place
            few, many = sorted([cells[low], cells[~low]], key=len)
            part = histograms(bins[few])
            waiting += [(few, part), (many, counts - part)]
        return cls(of_cell, np.stack(found), smoothing)

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.asarray(self.counts[:, 0].sum(axis=1))

    def quantiles(self, share: float) -> NDArray[np.intp]:
        """Return the bin of a quantile, for each population and marker."""
        below = self.counts.cumsum(axis=2) < share * self.sizes[:, None, None]
        return np.asarray(below.sum(axis=2))
