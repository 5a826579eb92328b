"""What the refined method learns about the cells before it draws a tree, and tells the chains."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.chains import Training
from cytarium.mondrian.grid import BINS, Bins, Doubles, Grid
from cytarium.mondrian.levels import CLEAR, Levels, Ramps, is_noise
from cytarium.mondrian.populations import Populations, smoothers
from cytarium.mondrian.review import review
from cytarium.mondrian.sample import Sample, chances
from cytarium.mondrian.table import Signs

ENOUGH_LABELS = 20
"""A type's labelled cells gain no more say in all, once there are this many."""

# The cells that are kept, and that each chain takes of those. A cell's chance goes as the size of
# its population to these powers, so that small populations are well represented.
_KEPT, _KEPT_POWER = 40_000, -0.6
_CHAIN, _CHAIN_POWER = 25_000, -0.3
# A cell fits a row well under the first strict count, and well enough under the second lenient one.
_FITS_WELL, _FITS = 0.05, 0.5
_MOST_UNEASE = 2.0
# What a cell in a leaf gains for its label, and loses for each unit of unease, in log likelihood.
_TRUST, _UNEASE = 150.0, 0.2
# What it loses on the wrong half of a split population: as a rule; if the marker has no levels and
# the rows have no other population; and if it is small, with halves that the levels cannot part.
_HALF, _FIRM_HALF, _FORCED_HALF = 0.25, 1.0, 6.0
# A small population's share of all cells, and how far from normal a histogram is plainly so.
_SMALL, _PLAINLY = 0.03, 0.05


class Split(NamedTuple):
    """A population that the `rows` share, and the ramps that halve it on one marker."""

    population: int
    marker: int
    rows: NDArray[np.bool_]
    halves: Ramps
    pull: float

    @property
    def forced(self) -> bool:
        return self.pull > _HALF


@dataclass(frozen=True)
class Survey:
    """A weighted sample of the cells, in which small populations are whole."""

    sample: Sample
    bins: Bins
    weights: Floats
    """How many training cells each stands for."""
    population: NDArray[np.intp]
    stranger: NDArray[np.intp]
    """Each cell's row among the strangers', or -1."""
    populations: Populations
    levels: Levels
    signs: Signs
    """The table without the entries that were set aside."""
    strangers: Signs
    unease: Floats
    """For each population and type: how many more signs it contradicts than the type's best."""

    @classmethod
    def of(cls, sample: Sample, table: Signs, grid: Grid, limits: Doubles, seed: int) -> Self:
        bins = grid.binned(sample.values)
        populations = Populations.find(bins, smoothers(sample.values, grid))
        levels = Levels.of(populations, table, grid).within(grid.bounds(limits))
        if (labelled := sample.known >= 0).any():
            levels = levels.within(_reach_of_labels(bins[labelled], table[sample.known[labelled]]))
        signs, strangers, stranger = review(table, bins, sample.known, populations, levels)
        costs = levels.strict.count(populations.quantiles(0.5), signs)

        chance = chances(populations.sizes[populations.of_cell] ** _KEPT_POWER, _KEPT)
        chance[sample.known >= 0] = 1
        kept = np.random.default_rng(seed).random(len(bins)) < chance
        population = populations.of_cell[kept]
        # A rare type may hide in a stranger's fringe, with no valley to show it.
        fits = levels.strict.count(bins[kept], signs).min(axis=1) < _FITS_WELL
        return cls(
            Sample(sample.values[kept], sample.known[kept]),
            bins[kept],
            np.reciprocal(chance[kept]),
            population,
            np.where(fits, -1, stranger[population]),
            populations,
            levels,
            signs,
            strangers,
            np.minimum(costs - costs.min(axis=0), _MOST_UNEASE),
        )

    def filled(self) -> Signs:
        """Return the signs, with each blank filled on which the type's best populations agree."""
        is_high, is_low = self.levels.strict.against(self.populations.quantiles(0.5)) > CLEAR / 2
        best = (self.unease < CLEAR / 2).T * self.populations.sizes
        lead = best @ (is_high.astype(np.int8) - is_low) / best.sum(axis=1, keepdims=True)
        return np.where(self.signs == 0, np.sign(lead) * (abs(lead) > 0.9), self.signs).astype(
            np.int8
        )

    def splits(self) -> Iterator[Split]:
        """Yield the populations that rows must share out among them, with no valley to go by.

        Such rows fit it best of all populations, and differ only where it is neither low nor high.
        """
        populations, thresholds = self.populations, self.levels.strict.thresholds()
        between = self.levels.lenient.against(populations.quantiles(0.5)).max(axis=0) < CLEAR / 2
        sole = (self.unease < CLEAR / 2).sum(axis=0) == 1
        for population, sharers in enumerate(self.unease < CLEAR / 2):
            rows = self.signs[sharers]
            opposed = (rows[:, None] * rows < 0).reshape(-1, rows.shape[1])
            markers = opposed[(opposed <= between[population]).all(axis=1)].any(axis=0)
            small = populations.sizes[population] < _SMALL * populations.sizes.sum()
            for marker in np.flatnonzero(markers).tolist():
                counts = populations.counts[population, marker]
                involved = sharers & (self.signs[:, marker] != 0)
                halves = Ramps.halving(counts)
                high, low = halves.ends[:, 0, 1]
                # In a large population, a dim half is likelier to be the tail of an absent type's
                # neighbour than the type.
                pull = _HALF
                if small and not low < thresholds[marker] < high:
                    pull = _FORCED_HALF
                elif (
                    sole[involved].all()
                    and np.isnan(thresholds[marker])
                    and not is_noise(counts[None], _PLAINLY)
                ):
                    pull = _FIRM_HALF
                yield Split(population, marker, involved, halves, pull)

    def training(self) -> Training:
        """Return the cells for the chains: those that fit some row, and the labelled ones."""
        affinity = -_UNEASE * self.unease[self.population]
        # The leaves alone would often rather not split a population that has no valley.
        for population, marker, _, halves, pull in self.splits():
            members = np.flatnonzero(self.population == population)
            wrong = halves.count(self.bins[members, marker, None], self.signs[:, [marker]])
            affinity[members] -= wrong * pull

        labelled = np.flatnonzero(self.sample.known >= 0)
        known = self.sample.known[labelled]
        affinity[labelled] = 0
        affinity[labelled, known] = _TRUST * np.minimum(
            1, ENOUGH_LABELS / np.bincount(known)[known]
        )

        fits = self.levels.lenient.count(self.bins, self.signs).min(axis=1) < _FITS
        weights = self.weights * self.populations.sizes[self.population] ** _CHAIN_POWER
        chance = chances(weights * (fits & (self.stranger < 0)), _CHAIN)
        chance[labelled] = 1
        return Training(self.bins, chance, affinity)


def _reach_of_labels(bins: Bins, signs: Signs) -> list[tuple[int, int]]:
    """Return how high each marker's labelled low cells go, and how low its high ones, but a few."""

    def reach(places: Bins, share: float, default: int) -> int:
        return int(np.quantile(places, share)) if len(places) >= 5 else default

    pairs = zip(bins.T, signs.T, strict=True)
    return [(reach(b[s < 0], 0.9, 0), reach(b[s > 0], 0.1, BINS)) for b, s in pairs]
