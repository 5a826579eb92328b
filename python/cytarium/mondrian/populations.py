"""The populations that valleys set apart, and the low and high level that they give each marker.

Nothing here names a cell. It tells the fit what "clearly low" and "clearly high" mean in this
data, and where its small populations are.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.grid import BINS, Bins, Doubles, Grid, histograms, smoother
from cytarium.mondrian.knobs import K
from cytarium.mondrian.table import Signs

# Histograms are smoothed over this many bins. A valley is at most this share of the lower of the
# peaks beside it, and this many standard errors below it.
_BANDWIDTH, _SHALLOWEST, _SIGNIFICANT = 3.5, 0.5, 3.5
_MOST_POPULATIONS = 500
# A ramp out here never starts.
_NEVER = 1e9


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
            if depths.min() >= _SHALLOWEST or len(found) + len(waiting) >= _MOST_POPULATIONS:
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


@dataclass(frozen=True)
class Ramps:
    """How far a cell contradicts a sign: from 0, short of the opposite level's cells, to 1."""

    ends: Floats
    """For the low and then the high sign, and each marker: the places where it is 0 and 1."""

    @classmethod
    def between(cls, populations: Populations, signs: Signs) -> Self:
        """Set each marker's ramps from the levels of the populations."""
        medians, sizes = populations.quantiles(0.5), populations.sizes
        # How far each population reaches below and above its median.
        tails = np.stack([populations.quantiles(0.023), populations.quantiles(0.977)])
        reaches = np.maximum(np.abs(tails - medians), K.minreach)
        weights = sizes**K.wp
        ends = np.empty((2, signs.shape[1], 2), np.float32)
        ends[0], ends[1] = (_NEVER, 2 * _NEVER), (-_NEVER, -2 * _NEVER)

        def level(marker: int, side: int, group: NDArray[np.bool_]) -> tuple[float, float]:
            centre = _median(medians[group, marker], weights[group])
            return float(centre), _median(reaches[side, group, marker], weights[group])

        def ramp(centre: float, reach: float) -> tuple[float, float]:
            return centre + reach, centre + K.whole * reach

        flat = []
        for marker, places in enumerate(medians.T):
            upper = _upper_group(places, weights)
            if upper.any():
                (low, up), (high, down) = level(marker, 1, ~upper), level(marker, 0, upper)
                if high - low > (up + down) / 2:
                    half = (high - low) * K.half
                    ends[0, marker] = ramp(high, -min(K.reachm * down, half))
                    ends[1, marker] = ramp(low, min(K.reach * up, half))
                    continue
            flat.append(marker)

        # A marker with one level is low or high there as the rows that fit most cells say.
        costs = cls(ends).count(medians, signs)
        fitting = costs <= costs.min(axis=1, keepdims=True) + 0.25
        shares = sizes @ (fitting / fitting.sum(axis=1, keepdims=True)) / sizes.sum()
        lone = np.sign(signs.max(axis=0) + signs.min(axis=0))
        leaning = shares @ np.where(signs == 0, -lone, signs)
        for marker in flat:
            if abs(leaning[marker]) > 0.6:
                side, away = (1, 1) if leaning[marker] < 0 else (0, -1)
                centre, reach = level(marker, side, sizes > 0)
                ends[side, marker] = ramp(centre, away * K.reach * reach)
                beyond = max(3 * reach, BINS - 1 - centre if side else centre)
                ends[1 - side, marker] = centre + away * beyond, centre + away * (beyond + reach)
        return cls(ends)

    def against(self, places: NDArray[Any]) -> Floats:
        """Return the contradiction of each sign (low, high) at `places`, whose rows are cells."""
        start, end = self.ends[:, None, :, 0], self.ends[:, None, :, 1]
        return np.square(np.clip((places - start) / (end - start), 0, 1), dtype=np.float32)

    def count(self, places: NDArray[Any], signs: Signs) -> Floats:
        """Return how many signs of each row (second axis) each cell contradicts."""
        low, high = self.against(places)
        return np.asarray(low @ (signs < 0).T + high @ (signs > 0).T)

    def entries(self, place: NDArray[Any], signs: Signs) -> Floats:
        """Return how far one cell contradicts each entry of the table."""
        low, high = self.against(place[None])
        return np.asarray(low * (signs < 0) + high * (signs > 0))


def _upper_group(places: NDArray[np.intp], weights: Doubles) -> NDArray[np.bool_]:
    """Split weighted places in two, with the greatest variance between the groups."""
    mass = np.bincount(places, weights, BINS).cumsum()
    moment = np.bincount(places, weights * places, BINS).cumsum()
    between = (moment[-1] * mass - moment * mass[-1]) ** 2 / (mass * (mass[-1] - mass) + 1e-9)
    return np.asarray(places > max(between.argmax(), places.min()))


def _median(values: NDArray[Any], weights: Doubles) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
