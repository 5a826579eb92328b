"""What "low" and "high" mean for each marker in this data, and how far a value contradicts them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.grid import BINS, Doubles
from cytarium.mondrian.knobs import K
from cytarium.mondrian.populations import Populations
from cytarium.mondrian.table import Signs

CLEAR = 0.6
"""A contradiction of this size is a clear one."""

_LOW, _HIGH = 0, 1
# A ramp out here never starts.
_NEVER = 1e9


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
    def of(cls, populations: Populations, signs: Signs) -> Self:
        """Find each marker's levels among the medians of the populations."""
        medians, sizes = populations.quantiles(0.5), populations.sizes
        # How far each population reaches below and above its median: two standard deviations.
        tails = np.stack([populations.quantiles(0.023), populations.quantiles(0.977)])
        below, above = np.maximum(np.abs(tails - medians), K.minreach).transpose(0, 2, 1)
        weights = sizes**K.wp
        lenient = np.empty((2, signs.shape[1], 2), np.float32)
        lenient[_LOW], lenient[_HIGH] = (_NEVER, 2 * _NEVER), (-_NEVER, -2 * _NEVER)
        strict, flat = lenient.copy(), []
        for marker, places in enumerate(medians.T):
            upper = _upper_group(places, weights)
            low, up = (_median(x[~upper], weights[~upper]) for x in (places, above[marker]))
            upper &= places - low > (up + below[marker]) / 2
            if not upper.any():
                flat.append(marker)
                continue
            high, down = (_median(x[upper], weights[upper]) for x in (places, below[marker]))
            gap = high - low
            lenient[_LOW, marker] = high - min(K.reachm * down, K.half * gap), high
            lenient[_HIGH, marker] = low + min(K.reach * up, K.half * gap), low
            strict[_LOW, marker] = high - K.s0 * gap, high - K.s1 * gap
            strict[_HIGH, marker] = low + K.s0 * gap, low + K.s1 * gap

        # A marker with one level is low or high there as the rows that fit most cells say.
        costs = Ramps(strict).count(medians, signs)
        # Of rows that fit alike, the one that says more is the likelier.
        fitting = (costs <= costs.min(axis=1, keepdims=True) + 0.25) * 2.0 ** np.abs(signs).sum(
            axis=1
        )
        shares = sizes @ (fitting / fitting.sum(axis=1, keepdims=True)) / sizes.sum()
        lone = np.sign(signs.max(axis=0) + signs.min(axis=0))
        leaning = shares @ np.where(signs == 0, -lone, signs)
        for marker in flat:
            if abs(leaning[marker]) > K.lean:
                other, away = (_HIGH, 1) if leaning[marker] < 0 else (_LOW, -1)
                level = _median(medians[:, marker], weights)
                reach = away * _median((above if away > 0 else below)[marker], weights)
                lenient[other, marker] = level + K.reach * reach, level
                strict[other, marker] = level + K.f0 * reach, level + K.f1 * reach
                # The level's own sign is contradicted only beyond all the training cells.
                edge = max(BINS, level + 3 * reach) if away > 0 else min(0, level + 3 * reach)
                lenient[1 - other, marker] = strict[1 - other, marker] = edge, edge + reach
        return cls(Ramps(lenient), Ramps(strict))


def _upper_group(places: NDArray[np.intp], weights: Doubles) -> NDArray[np.bool_]:
    """Split weighted places in two, with the greatest variance between the groups."""
    mass = np.bincount(places, weights, BINS).cumsum()
    moment = np.bincount(places, weights * places, BINS).cumsum()
    between = (moment[-1] * mass - moment * mass[-1]) ** 2 / (mass * (mass[-1] - mass) + 1e-9)
    return np.asarray(places > max(between.argmax(), places.min()))


def _median(values: NDArray[Any], weights: Doubles) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
