"""What "low" and "high" mean for each marker in this data, and how far a value contradicts them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.grid import BINS, PLACES, Doubles, Grid
from cytarium.mondrian.populations import Populations
from cytarium.mondrian.table import Signs

CLEAR = 0.6
"""A contradiction of this size is a clear one."""

_LOW, _HIGH = 0, 1
# A ramp out here never starts.
_NEVER = 1e9
# A population's reach is two standard deviations, and at least this many bins.
_LEAST_REACH = 4
# Two levels are at least this part of the cells' span apart.
_LEAST_GAP = 0.22
# A lenient ramp starts this many reaches from the opposite level. Positive cells are often dim.
_INTO_HIGH, _INTO_LOW = 1.25, 0.5
# The ends of a strict ramp, from the opposite level: in gaps between levels, or else in reaches.
_STRICT, _FLAT = np.array([0.6, 0.15]), (1.3, 0.2)
# The ends, in reaches, of both ramps on a marker that is nothing but noise.
_NOISE = (2.2, 1.5)
# The lead that one sign needs among the rows that fit a population, and then among the populations,
# to say what a marker's only level is.
_AGREED, _DECIDED = 0.8, 0.2
# Unstained cells lie in a pile with a long tail above, and never hang from a peak at the top.
# A marker whose shape belies the rows' word is given no level.
_PILED, _HANGING = 0.6, 0.2
# A population with under this share of the cells is tiny.
_FEW = 0.002


@dataclass(frozen=True)
class Ramps:
    """How far a place on the grid contradicts a sign. It rises as a square, from 0 to 1."""

    ends: Floats
    """For the low and then the high sign, and each marker: the places where it is 0 and 1."""

    def against(self, places: NDArray[Any]) -> Floats:
        """Return the contradiction of each sign (low, high) at `places`, whose rows are cells."""
        start, end = self.ends[:, None, :, 0], self.ends[:, None, :, 1]
        return np.asarray(np.clip((places.astype(np.float32) - start) / (end - start), 0, 1) ** 2)

    def count(self, places: NDArray[Any], signs: Signs) -> Floats:
        """Return how many signs of each row (second axis) each cell contradicts."""
        low, high = self.against(places)
        return np.asarray(low @ (signs < 0).T + high @ (signs > 0).T)

    @classmethod
    def halving(cls, counts: NDArray[np.int64]) -> Self:
        """Return ramps for one marker that part a histogram where its sides differ the most."""
        weights = counts.astype(np.float64) + 1e-9
        upper = _upper_group(PLACES, weights)
        low, high = (np.average(PLACES, weights=weights * side) for side in (~upper, upper))
        return cls(np.array([[[(low + high) / 2, high]], [[(low + high) / 2, low]]], np.float32))

    def thresholds(self) -> Floats:
        """Return the place that parts low from high on each marker, or NaN if it has no levels."""
        middles = self.ends.mean(axis=2)
        inside = (middles >= 0) & (middles < BINS)
        total = np.where(inside, middles, 0).sum(axis=0)
        return np.asarray(
            np.where(inside.any(axis=0), total / np.maximum(inside.sum(axis=0), 1), np.nan)
        )

    def entries(self, place: NDArray[Any], signs: Signs) -> Floats:
        """Return how far one cell contradicts each entry of the table."""
        low, high = self.against(place[None])
        return np.asarray(low * (signs < 0) + high * (signs > 0))


@dataclass(frozen=True)
class Levels:
    """Two judges of signs. A cell is noisy, and a population's median is not."""

    lenient: Ramps
    """For cells: a contradiction starts among the cells of the opposite level."""
    strict: Ramps
    """For populations: a contradiction starts about halfway between the levels."""

    @classmethod
    def of(cls, populations: Populations, signs: Signs, grid: Grid) -> Self:
        """Find each marker's levels among the medians of the populations.

        A first guess at the levels says which rows each population fits. One that its row calls
        low, such as a mode within the noise, then has little say in the high level.
        """
        medians, weights = populations.quantiles(0.5), np.sqrt(populations.sizes)
        tails = np.stack([populations.quantiles(0.023), populations.quantiles(0.977)])
        reaches = np.maximum(np.abs(tails - medians), _LEAST_REACH)
        spans = [
            np.ptp(_quantiles(counts, [0.005, 0.995])) for counts in populations.counts.sum(axis=0)
        ]
        gaps = _LEAST_GAP * np.array(spans)
        guess, _ = cls._between(medians, reaches, gaps, weights, np.ones_like(medians, float))
        costs = guess.strict.count(medians, signs)
        # Of rows that fit alike, the one that says more is the likelier.
        fits = (costs <= costs.min(axis=1, keepdims=True) + 0.25) * 2.0 ** np.abs(signs).sum(axis=1)
        fits /= fits.sum(axis=1, keepdims=True)
        backing = fits @ (signs >= 0) + 0.01
        # A few bright cells that no row asks for must not make the types' own look low.
        few = populations.sizes < _FEW * populations.sizes.sum()
        backing[np.outer(few, (signs > 0).any(axis=0)) & (fits @ (signs > 0) < 0.01)] = 0
        levels, flat = cls._between(medians, reaches, gaps, weights, backing)

        # A marker with one level is low or high there as the rows that fit the populations say.
        implied = np.where(signs == 0, -np.sign(signs.max(axis=0) + signs.min(axis=0)), signs)
        votes = fits @ implied
        votes *= np.abs(votes) > _AGREED * (fits @ np.abs(implied))
        leanings = (weights @ votes) / np.maximum(weights @ np.abs(votes), 0.1 * weights.sum())
        known = np.delete(grid.value(levels.lenient.ends[::-1, :, 1]), flat, axis=1)
        for marker in flat:
            counts, leaning = populations.counts[:, marker], leanings[marker]
            level, noise = _median(medians[:, marker], weights), is_noise(counts)
            skew = _skew(counts.sum(axis=0))
            belied = skew < -_HANGING if leaning < 0 else skew > 2 * _HANGING
            if abs(leaning) <= _DECIDED and noise:
                # The rows disagree, so it is low unless it lies where the other markers are high.
                leaning = grid.value(level, marker) - known.mean() if known.size else -1
            elif abs(leaning) <= _DECIDED and skew > _PILED:
                leaning = -1
            elif abs(leaning) <= _DECIDED or (belied and not noise):
                continue
            other, away = (_HIGH, 1) if leaning <= 0 else (_LOW, -1)
            # The cells of the other level are in the tails, and must not set the reach.
            inner = 3 * np.abs(populations.quantiles(0.5 + 0.34 * away) - medians)[:, marker]
            farthest = abs(_quantiles(counts.sum(axis=0), [0.5 + 0.499 * away])[0] - level)
            reach = _median(np.minimum(inner, reaches[other, :, marker]), weights)
            reach = away * max(reach if noise else min(reach, 0.4 * farthest), _LEAST_REACH)
            # The level's own sign is contradicted only beyond all the training cells.
            edge = max(BINS, level + 3 * reach) if away > 0 else min(0, level + 3 * reach)
            for ramps, ends in ((levels.lenient, (_INTO_LOW, 0)), (levels.strict, _FLAT)):
                ramps.ends[other, marker] = level + reach * np.array(_NOISE if noise else ends)
                ramps.ends[1 - other, marker] = edge, edge + reach
        return levels

    def within(self, bounds: Sequence[tuple[int, int]]) -> Self:
        """Return levels by which no value contradicts a sign that all allowed cuts agree with."""
        lowest, highest = np.transpose(bounds)

        def moved(ramps: Ramps) -> Ramps:
            starts = ramps.ends[..., 0]
            moves = [np.maximum(lowest - starts[_LOW], 0), np.minimum(highest - starts[_HIGH], 0)]
            return Ramps(np.asarray(ramps.ends + np.array(moves)[..., None], np.float32))

        return replace(self, lenient=moved(self.lenient), strict=moved(self.strict))

    @classmethod
    def _between(
        cls,
        medians: NDArray[np.intp],
        reaches: NDArray[np.intp],
        gaps: Doubles,
        weights: Doubles,
        backing: Doubles,
    ) -> tuple[Self, list[int]]:
        """Return the ramps of the markers that have two levels, and the markers that have one.

        `reaches` says how far each population goes below and above its median, and `backing` how
        much it counts toward a high level. Levels are at least `gaps` apart.
        """
        lenient = np.empty((2, medians.shape[1], 2), np.float32)
        lenient[_LOW], lenient[_HIGH] = (_NEVER, 2 * _NEVER), (-_NEVER, -2 * _NEVER)
        strict, flat = lenient.copy(), []
        for marker, places in enumerate(medians.T):
            (below, above), say = reaches[..., marker], weights * backing[:, marker]
            upper = _upper_group(places, weights * (say > 0) + 1e-9)
            low, up = (_median(x[~upper], weights[~upper]) for x in (places, above))
            upper &= (places - low > np.maximum((up + below) / 2, gaps[marker])) & (say > 0)
            if not upper.any():
                flat.append(marker)
                continue
            high, down = (_median(x[upper], say[upper]) for x in (places, below))
            gap = high - low
            lenient[_LOW, marker] = high - min(_INTO_HIGH * down, gap / 2), high
            lenient[_HIGH, marker] = low + min(_INTO_LOW * up, gap / 2), low
            strict[_LOW, marker], strict[_HIGH, marker] = high - gap * _STRICT, low + gap * _STRICT
        return cls(Ramps(lenient), Ramps(strict)), flat


def _upper_group(places: NDArray[np.intp], weights: Doubles) -> NDArray[np.bool_]:
    """Split weighted places in two, with the greatest variance between the groups."""
    mass = np.bincount(places, weights, BINS).cumsum()
    moment = np.bincount(places, weights * places, BINS).cumsum()
    between = (moment[-1] * mass - moment * mass[-1]) ** 2 / (mass * (mass[-1] - mass) + 1e-9)
    return np.asarray(places > max(between[:-1].argmax(), places.min()))


def _median(values: NDArray[Any], weights: Doubles) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def is_noise(counts: NDArray[np.int64], slack: float = 0.02) -> bool:
    """Whether a marker is symmetric and peaked in each population (row), and so hides no other."""
    sizes = counts.sum(axis=1)
    shares = counts / sizes[:, None]
    offsets = PLACES - (shares @ PLACES)[:, None]
    second, third, fourth = ((shares * offsets**power).sum(axis=1) for power in (2, 3, 4))
    second = np.maximum(second, 1e-9)
    oddness = third**2 / second**3 + np.minimum(fourth / second**2 - 3, 0) ** 2 / 4 * (second > 1)
    return bool(sizes.sum() >= 200 and (oddness < np.maximum(slack, 60 / sizes)).all())


def _quantiles(counts: NDArray[np.int64], shares: list[float]) -> list[int]:
    return list(np.searchsorted(counts.cumsum(), np.array(shares) * counts.sum()))


def _skew(counts: NDArray[np.int64]) -> float:
    """Return how much farther the cells spread above their median than below, from -1 to 1."""
    low, middle, high = _quantiles(counts, [0.1, 0.5, 0.9])
    return float((high + low - 2 * middle) / max(high - low, 1))
