"""The first guess at each marker's levels, from the cells and the table but no labels."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.scale import TRANSFORMED
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.grid import PLACES, Doubles, Grid, Indices, Mask, Signs, histograms
from cytarium.mondrian.populations import Populations, are_intensities
from cytarium.mondrian.priors import BROKEN, RANGE, TWO_LEVELS, Priors

# The search for cuts takes this many cells, and tries every third place.
_SEARCH_CELLS, _TRIED = 1500, PLACES[::3]


@dataclass(frozen=True)
class Levels:
    """The places of the levels below and above (first axis) each boundary."""

    places: Doubles
    peak: Signs
    """Where populations have only one of the two, whether that is above (1) or below (-1)."""

    @classmethod
    def guess(
        cls,
        places: Floats,
        found: Populations,
        grid: Grid,
        boxes: Boxes,
        phi: tuple[float, float],
        priors: Priors,
    ) -> Self:
        """Take the levels from the populations, or else from the other markers."""
        seen, zero = found.without_specks(), grid.place(0)
        weights, flanks = seen.sizes**priors.balance, seen.flanks(priors.floor * RANGE)
        centre, width = np.average(seen.medians, axis=0, weights=seen.sizes), flanks.mean(axis=0)
        low, high = np.transpose([centres(medians, weights, 2) for medians in seen.medians.T])
        two = np.ptp(seen.medians, axis=0) > TWO_LEVELS * width
        # As in the paper, a cut leans away from the only sign that a column has.
        signs = boxes.signs[:, boxes.lowest]
        lone = (signs < 0).any(axis=0).astype(int) - (signs > 0).any(axis=0)
        low = np.where(lone < 0, seen.medians.min(axis=0), low)
        high = np.where(lone > 0, seen.medians.max(axis=0), high)

        # Markers are like one another, unless some are on their raw scale, as scatter may be.
        raw, intensities = RANGE / grid.scale > 2 * TRANSFORMED, are_intensities(places, zero)
        tempered = histograms(places)[0] ** priors.balance
        spans = np.array([np.ptp(centres(PLACES, counts, 2)) for counts in tempered]) / grid.scale
        floor, ceiling, widest = np.empty((3, len(places)))
        for alike in (raw == kind for kind in np.unique(raw)):
            values = grid.value(centre)[alike]
            ends = np.array([min(values.min(), 0 if intensities else np.inf), values.max()])
            if (two & alike).any():
                ends = np.median(grid.value(np.array([low, high]))[:, two & alike], axis=1)
            floor[alike], ceiling[alike] = grid.place(ends[:, None], alike)
            widest[alike] = spans[alike].max() * grid.scale[alike]
        usual = ceiling - floor
        middle = floor + (0.5 + lone * (phi[0] / sum(phi) - 0.5)) * usual

        # Populations also differ in their background, and in how bright they are.
        background = (high < floor + usual / 4) & (high - low < priors.unseen_widths * width)
        bright = (lone < 0) & (low > floor + usual / 2) & (low - zero > 3 * width)
        two &= ~(intensities & (background | bright))
        dark = intensities & (
            np.minimum(centre - zero, np.where(raw, np.inf, centre - floor)) < 2 * width
        )
        peak = np.where(two, 0, np.where((centre > middle) & ~dark, 1, -1)).astype(np.int8)
        unsure = (
            ~two
            & ~dark
            & ((peak < 0) | raw | (not intensities))
            & (~background | raw | (not intensities))
        )
        peak = _fitting(peak, unsure, seen.medians > (low + high) / 2, seen.sizes, signs)

        least = priors.unseen_widths * flanks.min(axis=0)
        gap = np.clip(priors.unseen_gap * widest, least, 5 * least)
        low = np.where(two, low, np.where(peak > 0, np.minimum(centre - gap, floor), centre))
        high = np.where(two, high, np.where(peak > 0, centre, centre + gap))
        found_levels = []
        for m, levels in enumerate(boxes.levels):
            own, shown = np.array([low[m], high[m]]), np.array([peak[m] <= 0, peak[m] >= 0])
            if len(levels) > 2:
                distinct = _distinct(seen.medians[:, m], weights, len(levels), 2 * width[m])
                points = distinct if len(distinct) > 2 else own[shown]
                own, shown = _graded(points, levels, floor[m], max(usual[m], gap[m]), gap[m])
            found_levels.append([own[:-1], own[1:], np.diff(shown.astype(int))])
        below, above, peaks = np.hstack(found_levels)
        return cls(np.array([below, above]), peaks.astype(np.int8))

    @property
    def least(self) -> Doubles:
        """How far the level below, and above, each boundary keeps from the other, if unseen."""
        return np.asarray((self.places[1] - self.places[0]) * [self.peak > 0, self.peak < 0])


def _fitting(peak: Signs, unsure: Mask, above: Mask, sizes: Indices, signs: Signs) -> Signs:
    """Put the `unsure` peaks on the sides that let the populations have the most signs."""
    options = np.vstack([peak, np.where(unsure & (signs != 0), signs, peak)])
    sides = np.where(peak != 0, options[:, None], np.where(above, 1, -1))
    met = np.einsum("opm,km->opk", sides, signs.astype(int))
    fits = np.where(met == np.abs(signs).sum(axis=1), met, 0).max(axis=2) @ sizes
    # A few cells are no reason to give up the first guess.
    return np.asarray(options[np.argmax(fits > 0.9 * fits.max())])


def _distinct(points: Doubles, weights: np.ndarray, most: int, apart: float) -> Doubles:
    """Return the centres of as many runs of points, up to `most`, as lie this far `apart`."""
    splits = (centres(points, weights, count) for count in range(min(most, len(points)), 1, -1))
    return next((split for split in splits if np.diff(split).min() > apart), points[:1])


def _graded(
    points: Doubles, levels: Doubles, floor: float, usual: float, gap: float
) -> tuple[Doubles, Mask]:
    """Give each point the level that usually lies nearest; return all levels, and which are seen.

    An unseen level lies between its neighbours, or a `gap` beyond the last.
    """
    likely = floor + (levels + 1) / 2 * usual
    choices = map(list, combinations(range(len(levels)), len(points)))
    chosen = min(choices, key=lambda choice: np.abs(likely[choice] - points).sum())
    steps = np.arange(len(levels))
    beyond = steps - np.clip(steps, chosen[0], chosen[-1])
    return np.interp(steps, chosen, points) + gap * beyond, np.isin(steps, chosen)


def centres(points: np.ndarray, weights: np.ndarray, count: int) -> Doubles:
    """Return the centres of the best split of weighted points into `count` runs."""
    order = np.argsort(points[weights > 0], kind="stable")
    points, weights = points[weights > 0][order], weights[weights > 0][order]
    if len(points) < count:
        return np.linspace(points[0], points[-1], count)
    mass, sums = (np.r_[0, terms.cumsum()] for terms in (weights, weights * points))
    mass, sums = mass - mass[:, None], sums - sums[:, None]
    gains = np.where(mass > 0, sums**2 / np.maximum(mass, 1e-30), -np.inf)
    best, starts = gains[0], []
    for _ in range(count - 1):
        starts.append((best[:, None] + gains).argmax(axis=0))
        best = (best[:, None] + gains).max(axis=0)
    edges = [len(points)]
    for start in [*starts[::-1], np.zeros_like(starts[0])]:
        edges.insert(0, int(start[edges[0]]))
    return np.asarray(sums[edges[:-1], edges[1:]] / mass[edges[:-1], edges[1:]])


def agreement(places: Floats, signs: Signs, prior: Doubles, weight: float) -> Doubles:
    """Return how well the table explains the cells, for each place of each boundary's cut.

    `places` has a row for each boundary. Each box spreads its cells evenly over the ranks that it
    covers, so the result, a log likelihood per cell, is high where the markers' signs go together
    as the table says. The other cuts lie where `weight` times it, plus the log `prior`, is best.
    """
    places = places[:, :: places.shape[1] // _SEARCH_CELLS + 1]
    above = (places[:, None] - _TRIED[:, None].astype(np.float32)) / np.float32(0.16 * RANGE) + 0.5
    above = np.clip(above, BROKEN, 1 - BROKEN, out=above)
    share = above.mean(axis=2, keepdims=True)
    sides = np.stack([np.ones_like(above), above / share, (1 - above) / (1 - share)])
    signs = np.vstack([signs, np.zeros_like(signs[:1])])
    at, profile = prior[:, _TRIED].argmax(axis=1), np.zeros(above.shape[:2])
    fits = np.ones((len(signs), places.shape[1]), np.float32)
    for boundary, column in enumerate(signs.T):
        fits *= sides[column, boundary, at[boundary]]
    for _ in range(2):
        for boundary, column in enumerate(signs.T):
            fits /= sides[column, boundary, at[boundary]]
            parts = (fits[column == s].sum(axis=0) * sides[s, boundary] for s in (0, 1, -1))
            profile[boundary] = np.log(sum(parts)).mean(axis=1)
            at[boundary] = (weight * profile[boundary] + prior[boundary, _TRIED]).argmax()
            fits *= sides[column, boundary, at[boundary]]
        # Boxes that hold cells count for more in the second pass.
        fits *= np.sqrt((fits / fits.sum(axis=0)).mean(axis=1, keepdims=True)) + np.float32(1e-3)
    return np.array([np.interp(PLACES, _TRIED, row) for row in profile])
