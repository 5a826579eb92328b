"""The posterior of each marker's levels, given the populations and the table but no labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.shape import TRANSFORMED
from cytarium.mondrian import priors as fixed
from cytarium.mondrian.grid import PLACES, Doubles, Grid, Mask, Signs, centres
from cytarium.mondrian.populations import Populations
from cytarium.mondrian.priors import RANGE, Priors

# A marker's readings: high throughout, one peak that holds both levels, a cut between each two
# neighbouring populations, and low throughout.
_HIGH, _BROAD, _SPLITS, _LOW = 0, 1, slice(2, -1), -1
# The markers pass their evidence to one another this many times.
_PASSES = 2
# What a population that is in no row counts for, in placing the levels.
_UNLISTED = 0.04


def _step(ratio: Doubles) -> Doubles:
    """Rise from 0 to 1 as `ratio` passes 1."""
    return np.asarray(0.5 + 0.5 * np.tanh((ratio - 1) / (2 * fixed.STEP)))


@dataclass(frozen=True)
class Yardstick:
    """What is usual among the markers, as places on each one's grid. Arrays are columns."""

    zero: Doubles | None
    """The place of no signal, unless the markers have been centred."""
    raw: Mask
    """Whether the marker is on its raw scale, as scatter may be, and so unlike the others."""
    floor: Doubles
    usual: Doubles
    """The usual low level, and the usual gap above it."""
    unseen: Doubles
    """How far from a lone peak the other level lies."""

    @classmethod
    def of(
        cls, counts: Doubles, seen: Populations, grid: Grid, zero: Doubles | None, priors: Priors
    ) -> Self:
        flanks, weights = seen.flanks(priors.floor * RANGE), seen.sizes**priors.balance
        split = grid.value(np.transpose([centres(m, weights, 2) for m in seen.medians.T]))
        two = np.ptp(seen.medians, axis=0) > priors.two_levels * flanks.mean(axis=0)
        lows = np.where(two, split[0], grid.value(seen.centre))
        raw = RANGE / grid.scale > 2 * TRANSFORMED
        tempered = counts**priors.balance
        spans = np.array([np.ptp(centres(PLACES, own, 2)) for own in tempered]) / grid.scale
        floor, ceiling, widest = np.empty((3, len(counts)))
        darkest = np.inf if zero is None else 0
        for alike in (raw == kind for kind in np.unique(raw)):
            ends = np.array([lows[alike].min(initial=darkest), lows[alike].max()])
            if (two & alike).any():
                ends = np.median(split[:, two & alike], axis=1)
                ends[0] = min(ends[0], np.quantile(lows[alike], 0.25))
            floor[alike], ceiling[alike] = grid.place(ends[:, None], alike)
            widest[alike] = spans[alike].max() * grid.scale[alike]
        least = priors.unseen_widths * flanks.min(axis=0)
        unseen = np.clip(priors.unseen_gap * widest, least, 5 * least)
        usual, zero = np.maximum(ceiling - floor, 1e-9), None if zero is None else zero[:, None]
        return cls(zero, raw[:, None], floor[:, None], usual[:, None], unseen[:, None])

    def prior(self, low: Doubles, high: Doubles, widths: Doubles) -> Doubles:
        """Return the log prior of each reading's levels: a low one is dark, and a high one lit."""
        chances = np.ones((2, *low.shape))
        chances[0, :, _BROAD] = 0
        if self.zero is not None:
            # The dimmest population shows the marker's own background.
            least = low[:, _SPLITS].min(axis=1, keepdims=True, initial=np.inf)
            dark = np.maximum(self.zero, np.where(self.raw, -np.inf, np.minimum(self.floor, least)))
            signal = np.maximum(fixed.LIT_WIDTHS * widths, self.usual / 2.5)
            lit = _step((np.array([low, high]) - dark) / signal)
            chances = np.array(
                [fixed.BRIGHT_LOW + 1 - lit[0] * ~self.raw, fixed.DARK_HIGH + lit[1]]
            )
            chances[0, :, _HIGH] = chances[1, :, _LOW] = 1
            reach = np.array([self.floor + self.usual - low, high - self.floor]) / self.usual
            chances[..., _BROAD] = (_step(reach / 0.75) * ~self.raw)[..., _BROAD]
        return np.asarray(fixed.SCALE_WEIGHT * np.log(chances.prod(axis=0) + 1e-9))


@dataclass(frozen=True)
class Readings:
    """The ways to read each marker (first axis), in the order of their cuts."""

    low: Doubles
    high: Doubles
    peaks: Signs
    """1 if the marker is high throughout, -1 if it is low throughout, and 0 if it has both."""
    chances: Doubles

    @classmethod
    def of(
        cls, places: Floats, seen: Populations, usual: Yardstick, signs: Signs, priors: Priors
    ) -> Self:
        """Weigh each reading, as the other markers say which rows each population may be."""
        medians, centre = seen.medians.T, seen.centre[:, None]
        weights = seen.sizes**fixed.READING_BALANCE / (seen.sizes**fixed.READING_BALANCE).sum()
        few = np.sort(places[:, :: places.shape[1] // 2000 + 1])
        ranks = (np.array([0.005, 0.16, 0.84, 0.995]) * few.shape[1]).astype(int)
        first, lower, upper, last = few[:, ranks].T[..., None]
        # A lone peak at the foot of its marker's range is low, and one at the top is high.
        height = fixed.PEAK_WEIGHT * ((centre - first) / (last - first + 1e-9) - 0.5)
        lone = np.log(2) - np.logaddexp(0, [-height, height])
        rows = np.array([signs == 0, signs > 0, signs < 0], float)
        # For each marker and population, the chance that its row is blank, high, low or missing.
        says = np.array([1.0, 0, 0, 0])[:, None, None] + np.zeros(medians.shape)
        for _ in range(_PASSES + 1):
            below, above, parting, widths = _splits(seen, _UNLISTED + 1 - says[3], usual, priors)
            # As in the paper, a cut leans away from the only sign that a column has.
            below = np.where(rows[2].any(axis=0)[:, None], below, np.minimum(below, usual.floor))
            low = np.c_[np.minimum(centre - usual.unseen, usual.floor), lower, below, centre]
            high = np.c_[centre, upper, above, centre + usual.unseen]
            logs = usual.prior(low, high, widths) + np.c_[lone[0], 0 * centre, parting, lone[1]]

            # A row spreads its populations evenly over the ranks on its side of a cut.
            past = (medians[:, None] - (low + high)[..., None] / 2) / widths[..., None]
            past[:, _BROAD] = 0
            side = np.clip(_step(1 + past / 2), fixed.STRAY, 1 - fixed.STRAY)
            share = (side @ weights)[..., None].clip(0.05, 0.95)
            gains = np.array([np.ones_like(side), side / share, (1 - side) / (1 - share)])
            fits = (says[:3, :, None] * gains).sum(axis=0) + says[3, :, None]
            logs += min(priors.table, fixed.PER_POPULATION * len(weights)) * np.log(fits) @ weights
            chances = np.exp(fixed.TRUST * (logs - logs.max(axis=1, keepdims=True)))
            chances /= chances.sum(axis=1, keepdims=True)

            gains = np.einsum("mr,smrp->smp", chances, gains)
            odds = np.exp(np.einsum("skm,smp->kp", rows, np.log(gains))) / len(signs)
            says[:3], says[3] = np.einsum("skm,kp->smp", rows, odds) / gains, fixed.UNLISTED_ODDS
            says /= says.sum(axis=0)
        order = np.argsort(low + high, axis=1, kind="stable")
        peaks = np.r_[1, np.zeros(len(weights)), -1].astype(np.int8)[order]
        low, high, chances = (np.take_along_axis(a, order, axis=1) for a in (low, high, chances))
        return cls(low, high, peaks, chances)

    def at(self, quantiles: Doubles | float) -> tuple[Doubles, Doubles, Signs]:
        """Return each marker's low level, high level and peak at these quantiles."""
        reached = self.chances.cumsum(axis=1) >= np.reshape(quantiles, (-1, 1))
        chosen = np.arange(len(reached)), reached.argmax(axis=1)
        return self.low[chosen], self.high[chosen], self.peaks[chosen]


def _splits(
    seen: Populations, listed: Doubles, usual: Yardstick, priors: Priors
) -> tuple[Doubles, ...]:
    """Cut between each two neighbouring populations, which count as far as they are `listed`.

    Returns the levels below and above, the log prior, and each marker's standard deviation.
    """
    weights = listed * seen.sizes**priors.balance
    weights /= weights.sum(axis=1, keepdims=True)
    spreads = (weights * seen.deviations.mean(axis=0).T ** 2).sum(axis=1, keepdims=True)
    # Populations that are wider than this hold cells of both levels.
    spreads = np.minimum(spreads, (fixed.WIDEST * usual.usual) ** 2)
    widths = np.sqrt(spreads + (priors.floor * RANGE / 2) ** 2)
    order = np.argsort(seen.medians.T, axis=1, kind="stable")
    medians, weights = (np.take_along_axis(a, order, axis=1) for a in (seen.medians.T, weights))
    mean = (weights * medians).sum(axis=1, keepdims=True)
    mass, sums = weights.cumsum(axis=1)[:, :-1], (weights * medians).cumsum(axis=1)[:, :-1]
    low, high, steps = sums / mass, (mean - sums) / (1 - mass), np.diff(medians, axis=1)
    total = (weights * (medians - mean) ** 2).sum(axis=1, keepdims=True) + widths**2 / 2
    explained = mass * (1 - mass) * (high - low) ** 2 / total
    apart = _step((high - low) / (priors.two_levels * widths)) ** 3 * (steps / widths + 0.01) ** 2
    logs = np.log(apart / 3 + 1e-30) - priors.parting * np.log1p(-explained)
    # The levels close in until their middle lies between the two neighbours.
    cuts = np.clip((low + high) / 2, medians[:, :-1] + steps / 4, medians[:, 1:] - steps / 4)
    half = np.minimum(cuts - low, high - cuts)
    return cuts - half, cuts + half, logs, widths
