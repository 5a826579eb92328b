"""What the aligned cells show before any has a type: populations, levels and first cuts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian import priors as fixed
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.cuts import expected, normalized
from cytarium.mondrian.grid import (
    PLACES,
    Doubles,
    Grid,
    Mask,
    centres,
    histograms,
    smoothers,
)
from cytarium.mondrian.levels import Levels
from cytarium.mondrian.populations import Populations, are_intensities
from cytarium.mondrian.priors import BROKEN, RANGE, Priors
from cytarium.mondrian.readings import Readings, Yardstick

# The table's signs can draw a cut to within this part of the gap from a level.
_MARGIN = 0.2
# The search for cuts takes this many cells, tries every third place, and has edges this soft.
_SEARCH_CELLS, _TRIED, _EDGE = 1500, PLACES[::3], 0.16


@dataclass(frozen=True)
class Survey:
    smoothing: Doubles
    places: Floats
    counts: Doubles
    """Each marker's histogram."""
    populations: Populations
    seen: Populations
    """The populations that show the levels."""
    usual: Yardstick
    readings: Readings
    boxes: Boxes
    priors: Priors

    @classmethod
    def of(
        cls, places: Floats, grid: Grid, smoothing: Doubles, depth: float, boxes: Boxes,
        priors: Priors,
    ) -> Self:  # fmt: skip
        counts = histograms(places)[0]
        zero = grid.place(0) if are_intensities(places, grid.place(0)) else None
        found = Populations.find(places, smoothing, zero, depth)
        seen = found.plain(zero, priors.floor * RANGE)
        usual = Yardstick.of(counts, seen, grid, zero, priors)
        readings = Readings.of(places, seen, usual, boxes.signs[:, boxes.lowest], priors)
        return cls(smoothing, places, counts, found, seen, usual, readings, boxes, priors)

    def levels(self, quantiles: Doubles | float) -> Levels:
        """Return the levels at these quantiles of each marker's readings."""
        return Levels.of(
            self.readings.at(quantiles), self.seen, self.usual, self.boxes, self.priors
        )

    def first_cuts(
        self, levels: Doubles, leans: Doubles, spreads: Doubles, searched: Mask
    ) -> tuple[Doubles, Doubles]:
        """Return each mixture's cut on each whole boundary, and the evidence for each place.

        The mixtures' priors lie `leans` from the middle of their `levels`. The table's signs are
        weighed only for the `searched` boundaries.
        """
        boxes, priors = self.boxes, self.priors
        heights = (self.counts[:, None] @ self.smoothing)[boxes.markers, 0]
        # A whole marker says less than a branch, so the prior is wider and valleys count less.
        prior = (
            -0.25 * ((PLACES - (levels.mean(axis=0) + leans)[..., None]) / spreads[..., None]) ** 2
        )
        prior -= priors.valley / 3 * heights / heights.max(axis=1, keepdims=True)
        firm = (np.where(searched, 1, 10)[..., None] * prior).mean(axis=0)
        agreeing = _agreement(self.places, boxes, firm, priors.evidence)[None]
        # A cut past a level would gain by letting a whole population through.
        low, high = levels[..., None]
        reach = np.clip(PLACES, low + _MARGIN * (high - low), high - _MARGIN * (high - low))
        nearest = np.clip(reach.round().astype(int), 0, len(PLACES) - 1)
        agreeing = np.minimum(agreeing, np.take_along_axis(agreeing, nearest, axis=2))
        evidence = priors.evidence * agreeing * searched[..., None]
        return expected(normalized(prior + evidence)), evidence

    def shifts(self, cuts: Doubles) -> Doubles:
        """Return how far each box's cuts lie from the whole markers', within its ancestors.

        A marker that has two levels among a parent's populations is cut between those.
        """
        boxes, priors, seen = self.boxes, self.priors, self.seen
        shifts = np.zeros(boxes.signs.shape)
        for generation in range(1, boxes.generations.max() + 1):
            for scope in np.unique(boxes.scopes[boxes.generations == generation]):
                own = (boxes.scopes == scope) & (np.bincount(boxes.markers)[boxes.markers] == 1)
                above = seen.medians[:, boxes.markers] > cuts + shifts[own.any(axis=1).argmax()]
                inside = (boxes.regions[scope] * np.where(above, 1, -1) >= 0).all(axis=1)
                if inside.sum() < 2:
                    continue
                parent = seen.among(np.asarray(inside))
                widths = parent.flanks(priors.floor * RANGE).mean(axis=0)
                for boundary in np.flatnonzero(own.any(axis=0)):
                    marker = boxes.markers[boundary]
                    low, high = centres(parent.medians[:, marker], parent.sizes**priors.balance, 2)
                    if high - low > priors.unseen_widths * widths[marker]:
                        shifts[own[:, boundary], boundary] = (low + high) / 2 - cuts[boundary]
        return shifts


def _agreement(places: Floats, boxes: Boxes, prior: Doubles, weight: float) -> Doubles:
    """Return how well the table explains the cells, for each place of each boundary's cut.

    `places` is markers by cells. The other cuts lie where `weight` times the result, a log
    likelihood per cell, plus the log `prior`, is best.
    """
    profiles = _core.agreement(
        places[:, :: places.shape[1] // _SEARCH_CELLS + 1].take(boxes.markers, axis=0),
        signs=boxes.walls,
        tried=_TRIED.tolist(),
        edge=_EDGE * RANGE,
        broken=BROKEN,
        prior=prior[:, _TRIED],
        weight=weight,
    )
    return np.array([np.interp(PLACES, _TRIED, row) for row in profiles])


def spanning_grid(cells: Floats, limits: Doubles, boxes: Boxes, priors: Priors) -> Grid:
    """Span each marker's cells, any level that they do not show, and a cut that the user allows."""
    low, high, *bulk = np.quantile(cells, [*fixed.QUANTILES, 0.02, 0.98], axis=1).astype(float)
    # Cells far beyond the rest share the outermost bins, and leave the others their room.
    room = np.where(bulk[1] > bulk[0], bulk[1] - bulk[0], np.inf)
    low, high = np.maximum(low, bulk[0] - room / 2), np.minimum(high, bulk[1] + room)
    grid = Grid.spanning(low, high)
    smoothing = smoothers(cells, grid, priors.floor * RANGE)
    survey = Survey.of(grid.places(cells), grid, smoothing, fixed.DEPTHS[0], boxes, priors)
    levels = grid.value(survey.levels(0.5).places[:, boxes.lowest])
    ends = [low, high, *levels, np.clip(low, *limits.T)]
    return Grid.spanning(np.min(ends, axis=0), np.max(ends, axis=0))
