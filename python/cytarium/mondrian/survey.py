"""What the aligned cells show before any has a type: populations, levels and first cuts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cytarium._base.cells import Floats
from cytarium.mondrian import priors as fixed
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.cuts import expected, normalized
from cytarium.mondrian.grid import PLACES, Doubles, Grid, Mask, histograms, smoothed, smoothers
from cytarium.mondrian.levels import Levels, agreement, centres
from cytarium.mondrian.populations import Populations
from cytarium.mondrian.priors import RANGE, Priors

# The table's signs can draw a cut to within this part of the gap from a level.
_MARGIN = 0.2


@dataclass(frozen=True)
class Survey:
    grid: Grid
    smoothing: Doubles
    places: Floats
    populations: Populations
    levels: Levels

    @classmethod
    def of(
        cls, places: Floats, grid: Grid, smoothing: Doubles, depth: float, boxes: Boxes,
        phi: tuple[float, float], priors: Priors,
    ) -> Self:  # fmt: skip
        found = Populations.find(places, smoothing, grid.place(0), depth)
        return cls(
            grid, smoothing, places, found, Levels.guess(places, found, grid, boxes, phi, priors)
        )

    def first_cuts(
        self, boxes: Boxes, leans: Doubles, spreads: Doubles, free: Mask, priors: Priors
    ) -> tuple[Doubles, Doubles]:
        """Return each mixture's cut on each whole boundary, and the evidence for each place.

        The mixtures' priors lie `leans` from the middle. The table's signs are weighed only for
        the `free` boundaries that have two levels: any other cut would just make a sign idle.
        """
        heights = smoothed(histograms(self.places)[0], self.smoothing)[boxes.markers]
        middles = self.levels.places.mean(axis=0) + np.vstack([leans.mean(axis=0), leans])
        # A whole marker says less than a branch, so the prior is wider and valleys count less.
        prior = -0.25 * ((PLACES - middles[..., None]) / spreads[:, None]) ** 2
        prior -= priors.valley / 3 * heights / heights.max(axis=1, keepdims=True)
        searched = (free & (self.levels.peak == 0))[:, None]
        firm = np.where(searched, 1, 10) * prior[0]
        agreeing = agreement(self.places[boxes.markers], boxes.walls, firm, priors.evidence)
        # A cut past a level would gain by letting a whole population through.
        low, high = self.levels.places[..., None]
        reach = np.clip(PLACES, low + _MARGIN * (high - low), high - _MARGIN * (high - low))
        nearest = np.clip(reach.round().astype(int), 0, len(PLACES) - 1)
        agreeing = np.minimum(agreeing, np.take_along_axis(agreeing, nearest, axis=1))
        evidence = priors.evidence * agreeing * searched
        return expected(normalized(prior[1:] + evidence)), evidence

    def shifts(self, boxes: Boxes, cuts: Doubles, priors: Priors) -> Doubles:
        """Return how far each box's cuts lie from the whole markers', within its ancestors.

        A marker that has two levels among a parent's populations is cut between those.
        """
        seen, shifts = self.populations.without_specks(), np.zeros(boxes.signs.shape)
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


def spanning_grid(
    cells: Floats, limits: Doubles, boxes: Boxes, phi: tuple[float, float], priors: Priors
) -> Grid:
    """Span each marker's cells, any level that they do not show, and a cut that the user allows."""
    low, high, *bulk = np.quantile(cells, [*fixed.QUANTILES, 0.02, 0.98], axis=1).astype(float)
    # Cells far beyond the rest share the outermost bins, and leave the others their room.
    room = np.where(bulk[1] > bulk[0], bulk[1] - bulk[0], np.inf)
    low, high = np.maximum(low, bulk[0] - room / 2), np.minimum(high, bulk[1] + room)
    grid = Grid.spanning(low, high)
    smoothing = smoothers(cells, grid, priors.floor * RANGE)
    levels = Survey.of(
        grid.places(cells), grid, smoothing, fixed.DEPTHS[0], boxes, phi, priors
    ).levels.places
    ends = [
        low,
        high,
        *grid.value(levels[:, boxes.lowest]),
        np.clip(low, *limits.T),
    ]
    return Grid.spanning(np.min(ends, axis=0), np.max(ends, axis=0))
