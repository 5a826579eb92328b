"""Populations as the peaks of a histogram, on scales that suit brightness."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium._base.groups import Doubles
from cytarium.cleanup.gates import rounded
from cytarium.io.processed import are_small

_BINS = 128
# A peak stands alone down to this share of its height, where a normal curve is this many SDs wide.
_LEVEL = 0.7
_REACH = math.sqrt(-2 * math.log(_LEVEL))
_STANDARD_ERRORS = 3.0
# A valley's floor lies within this share of the way up to its lower side.
_FLOOR = 0.2
_MASS_COFACTOR = 5.0
# Logicle values end near 1, which is about this many natural logarithms.
_LOGICLE_TOP, _LOGICLE_LOGS = 1.25, 10.0


class Peak(NamedTuple):
    """A population along the first axis of a histogram."""

    position: float
    sd: float
    """Of the upper flank."""
    lower_sd: float
    height: float


class Brightness:
    """A channel, raw or transformed, on a scale where 1 is about a factor of e."""

    def __init__(self, values: Floats, *, mass: bool) -> None:
        self._cofactor, self._stretch = 0.0, 1.0
        if not (are_small(values[:, None])[0] and (values % 1).any()):
            # The noise around zero must stay one peak.
            noise = max(-2 * np.quantile(values, 0.02), np.quantile(np.abs(values), 0.1), 1e-6)
            self._cofactor = _MASS_COFACTOR if mass else float(noise)
        elif not mass and np.quantile(values, 0.999) < _LOGICLE_TOP:
            self._stretch = _LOGICLE_LOGS
        self.values = self.scaled(values)

    def scaled(self, values: Floats) -> Doubles:
        """Put values of the column on this scale."""
        wide = values.astype(np.float64)
        return np.arcsinh(wide / self._cofactor) if self._cofactor else wide * self._stretch

    def position(self, at: float) -> float:
        """Return a place on this scale in the column's own units."""
        return rounded(math.sinh(at) * self._cofactor if self._cofactor else at / self._stretch)


class Density:
    """A smoothed histogram of one or two columns, with at least `blur` of smoothing."""

    def __init__(self, *columns: Doubles, blur: float = 0.0) -> None:
        from scipy.ndimage import gaussian_filter

        count, flat, spans = len(columns[0]), np.zeros(len(columns[0]), np.intp), []
        for column in columns:
            low, high = np.quantile(column, [0.001, 0.998])
            step = max(high - low, 1e-9) * 1.2 / _BINS
            spans.append((low - step * _BINS / 12, step))
            at = np.floor((column - spans[-1][0]) / step)
            flat = np.where((at >= 0) & (at < _BINS) & (flat >= 0), flat * _BINS + at, -1)
        shape = (_BINS,) * len(columns)
        counts = np.bincount(flat[flat >= 0].astype(np.intp), minlength=math.prod(shape))
        self._start, self._step = spans[0]
        self._blur = min(max(10 * count ** (-1 / 6), blur / self._step), _BINS / 4)
        self._heights: NDArray[np.float64] = gaussian_filter(
            counts.reshape(shape).astype(float), self._blur, mode="constant"
        )

    def peaks(self) -> list[Peak]:
        """Return the peaks that chance does not explain, from the lowest position."""
        from scipy.ndimage import label, maximum_filter

        heights, found = self._heights, []
        events_per_height = (2 * math.sqrt(math.pi) * self._blur) ** heights.ndim
        tops = (heights == maximum_filter(heights, 3)) & (
            heights * events_per_height > _STANDARD_ERRORS**2
        )
        for top in map(tuple, np.argwhere(tops)):
            height = heights[top]
            # The root of a count has a standard error of a half, and two are compared.
            dip = math.sqrt(height) - _STANDARD_ERRORS / math.sqrt(2 * events_per_height)
            parts = label(heights > min(dip**2, _LEVEL * height))[0]
            own = parts == parts[top]
            if heights[own].max() > height:
                continue
            profile = np.where(own, heights, 0).reshape(_BINS, -1).max(axis=1)
            reach = np.abs(np.flatnonzero(profile > _LEVEL * height)[[-1, 0]] - top[0]) + 0.5
            upper, lower = self._step * np.sqrt(
                np.maximum((reach / _REACH) ** 2 - self._blur**2, 0.25)
            )
            found.append(Peak(self._start + (top[0] + 0.5) * self._step, upper, lower, height))
        return found

    def valley(self, low: float, high: float) -> Doubles:
        """Return the positions on the floor of the valley between two peaks."""
        heights = self._heights.reshape(_BINS, -1).sum(axis=1)
        first, last = np.clip((np.array([low, high]) - self._start) // self._step, 0, _BINS - 1)
        between = heights[int(first) : int(last) + 1]
        floor = between <= between.min() + _FLOOR * (min(between[0], between[-1]) - between.min())
        return np.asarray(self._start + (first + np.flatnonzero(floor) + 0.5) * self._step)


def spread(values: Doubles) -> tuple[float, float, float]:
    """Return the median, and the SD of a normal curve with the same lower and upper quartile."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    return middle, (middle - low) / 0.6745, (high - middle) / 0.6745
