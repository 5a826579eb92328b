"""The first guess at each marker's levels, from the cells and the table but no labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cytarium._base.cells import Floats
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.grid import PLACES, Doubles, Grid, Signs, histograms
from cytarium.mondrian.populations import Populations, are_intensities
from cytarium.mondrian.priors import BROKEN, RANGE, TWO_LEVELS, Priors

# The search for cuts takes this many cells, and tries every third place.
_SEARCH_CELLS, _TRIED = 1500, PLACES[::3]
# No transformed marker has levels this far apart.
_TRANSFORMED = 15


@dataclass(frozen=True)
class Levels:
    """The places of the levels below and above (first axis) each boundary."""

    places: Doubles
    peak: Signs
    """For a marker with one peak, whether that is high (1) or low (-1). Otherwise 0."""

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
        sizes, markers = found.sizes, range(len(places))
        medians, weights = (a[sizes >= min(10, sizes.max())] for a in (found.medians, sizes))
        low, high = np.transpose([_centres(m, weights**priors.balance, 2) for m in medians.T])
        variances = np.average(found.deviations**2, axis=1, weights=np.sqrt(sizes))
        flanks = np.sqrt(variances + (priors.floor * RANGE) ** 2)
        width = flanks.mean(axis=0)
        large = found.medians[sizes >= min(30, sizes.max())]
        two = np.ptp(large, axis=0) > TWO_LEVELS * width
        # As in the paper, a cut leans away from the only sign that a column has.
        signs = boxes.signs[:, boxes.lowest]
        lone = (signs < 0).any(axis=0).astype(int) - (signs > 0).any(axis=0)
        low = np.where(lone < 0, large.min(axis=0), low)
        high = np.where(lone > 0, large.max(axis=0), high)

        tempered = histograms(places)[0] ** priors.balance
        halves = np.transpose([_centres(PLACES, tempered[m], 2) for m in markers])
        centre, zero = np.average(found.medians, axis=0, weights=sizes), grid.place(0)
        intensities, centres = are_intensities(places, zero), grid.value(centre)
        usual = np.array([min(centres.min(), 0 if intensities else np.inf), centres.max()])
        if two.any():
            usual = np.median(grid.value(np.array([low, high]))[:, two], axis=1)
        usual_low, usual_high = map(grid.place, usual)
        gaps = (halves[1] - halves[0]) / grid.scale
        # Scatter may be on its raw scale beside transformed markers.
        widest = np.where(gaps < _TRANSFORMED, gaps[gaps < _TRANSFORMED].max(initial=0), gaps.max())
        least = priors.unseen_widths * flanks.min(axis=0)
        gap = np.clip(priors.unseen_gap * widest * grid.scale, least, 5 * least)
        middle = 0.5 + lone * (phi[0] / sum(phi) - 0.5)
        above = centre > usual_low + middle * (usual_high - usual_low)
        above &= (centre - zero > 2 * width) | (not intensities)
        low = np.where(two, low, np.where(above, np.minimum(centre - gap, usual_low), centre))
        high = np.where(two, high, np.where(above, centre, centre + gap))
        peak = np.where(two, 0, np.where(above, 1, -1)).astype(np.int8)

        low, high, peak = low[boxes.markers], high[boxes.markers], peak[boxes.markers]
        for marker in np.unique(boxes.markers[~boxes.lowest]):
            own = boxes.markers == marker
            found_levels = _centres(PLACES, tempered[marker], int(own.sum()) + 1)
            low[own], high[own], peak[own] = found_levels[:-1], found_levels[1:], 0
        return cls(np.array([low, high]), peak)

    @property
    def least(self) -> Doubles:
        """How far the level below, and above, each boundary keeps from the other, if unseen."""
        return np.asarray((self.places[1] - self.places[0]) * [self.peak > 0, self.peak < 0])


def _centres(points: np.ndarray, weights: np.ndarray, count: int) -> Doubles:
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
