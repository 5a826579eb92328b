"""The equal bins that each marker is split into, and histograms over them."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian.priors import BINS, FIRST, RANGE

Doubles: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Signs: TypeAlias = NDArray[np.int8]

PLACES = np.arange(BINS)


@dataclass(frozen=True)
class Grid:
    """A value `x` is at the place `(x - origin) * scale - 0.5`: the centre of bin `b` is at `b`."""

    origin: Doubles
    scale: Doubles

    @classmethod
    def spanning(cls, low: Doubles, high: Doubles, first: int = FIRST, bins: int = RANGE) -> Self:
        """Return the grid on which each marker's range covers `bins`, from bin `first` on."""
        scale = bins / np.where(high > low, high - low, np.maximum(np.abs(low), 1))
        return cls(low - first / scale, scale)

    def value(self, place: Any, marker: Any = slice(None)) -> Any:
        return self.origin[marker] + (place + 0.5) / self.scale[marker]

    def place(self, value: Any, marker: Any = slice(None)) -> Any:
        return (value - self.origin[marker]) * self.scale[marker] - 0.5

    def places(self, cells: Floats, bins: int = BINS) -> Floats:
        """Return the place of each value (markers by cells), or the nearest end of the grid."""
        places = np.empty(cells.shape, np.float32)
        # So many at a time stay in the cache.
        for run in (np.s_[:, at : at + 2048] for at in range(0, cells.shape[1], 2048)):
            places[run] = self.place(cells[run], np.s_[:, None])
        return places.clip(0, bins - 1, out=places)


def histograms(places: Floats, groups: Indices | None = None, count: int = 1) -> Doubles:
    """Count each group's cells in each bin: groups by markers by bins."""
    return _core.histograms(
        places, None if groups is None else groups.astype(np.uintp), count, BINS
    )


def smoothers(cells: Floats, grid: Grid, width: float) -> Doubles:
    """Return each marker's smoothing matrix, wide enough to bridge whole-number counts.

    Its entries are sixty-fourths, so products with counts are exact in any order of summing.
    """
    widths = np.full(len(cells), width)
    for marker, column in enumerate(cells[:, :: cells.shape[1] // 4096 + 1]):
        distinct, counts = np.unique(column, return_counts=True)
        if 5 < len(distinct) < len(column) / 4:
            step = np.quantile(np.repeat(np.diff(distinct), counts[:-1]), 0.75)
            widths[marker] = max(width, 0.6 * step * grid.scale[marker])
    apart = (PLACES[:, None] - PLACES) / widths[:, None, None]
    return np.asarray(np.round(64 * np.exp(-0.5 * apart**2)) / 64)


def centres(points: np.ndarray, weights: np.ndarray, count: int) -> Doubles:
    """Return the centres of the best split of weighted points into `count` runs."""
    return _core.centres(points.astype(float), weights.astype(float), count)
