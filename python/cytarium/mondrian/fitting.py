"""Fitting gates to a sample of cells: the trees first, then the emissions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium._base.progress import progress
from cytarium.mondrian.chains import Forest, Training, draw_trees
from cytarium.mondrian.emissions import Emissions
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Bins, Doubles, Grid
from cytarium.mondrian.knobs import K
from cytarium.mondrian.populations import Populations, Ramps, smoothers
from cytarium.mondrian.review import LONG_ROW, Review, review
from cytarium.mondrian.settings import Settings
from cytarium.mondrian.table import Signs, nesting

FIT_CELLS = 200_000
"""The most cells that a fit learns from."""
_PAPER_CELLS = 10_000


@dataclass(frozen=True)
class Sample:
    """Training cells."""

    values: Floats
    """A row per cell."""
    known: NDArray[np.intp]
    """The row of the table that each cell is labelled with, or -1."""

    @classmethod
    def unlabelled(cls, values: Floats) -> Self:
        return cls(values, np.full(len(values), -1))

    def thinned(self, count: int) -> Self:
        """Return about `count` evenly spaced cells, and all the labelled ones."""
        if len(self.values) <= count:
            return self
        kept = self.known >= 0
        kept[np.linspace(0, len(kept) - 1, count).astype(np.intp)] = True
        return type(self)(self.values[kept], self.known[kept])

    def columns(self) -> list[Floats]:
        return list(np.ascontiguousarray(self.values.T))


def fit_gates(sample: Sample, signs: Signs, limits: Doubles, settings: Settings) -> Gates:
    """Fit gates for the table `signs`, with each marker's cuts within its `limits`."""
    paper = settings.method == "paper"
    grid = Grid.over(sample.values, limits, robust=not paper)
    with progress("Fitting gates", settings.chains + (0 if paper else K.iters)) as advance:
        if paper:
            bins = grid.binned(sample.thinned(_PAPER_CELLS).values)
            training = Training(bins, np.ones(len(bins), np.float32))
            forest = _run_chains(signs, training, grid, limits, settings, advance)
            return Gates(signs, limits, grid, forest)

        bins = grid.binned(sample.values)
        populations = Populations.find(bins, smoothers(sample.values, grid))
        ramps = Ramps.between(populations, signs)
        seen = review(signs, bins, sample.known, populations, ramps)
        amended = seen.signs[: len(signs)]
        fitting = (seen.stranger < 0) & (ramps.count(bins, amended).min(axis=1) < K.fit)
        chance = chances(populations.sizes[populations.of_cell] ** -K.flat * fitting, K.cells)
        training = _labelled(Training(bins, chance), sample.known, len(signs))
        forest = _run_chains(amended, training, grid, limits, settings, advance)
        gates = Gates(signs, limits, grid, forest)
        return _fit_emissions(gates, sample, bins, seen, ramps, settings, advance)


def chances(weights: NDArray[np.floating], cells: int) -> Floats:
    """Return chances in proportion to `weights`, to total `cells` unless some reach 1."""
    if np.count_nonzero(weights) <= cells:
        return np.asarray(weights > 0, np.float32)
    return np.minimum(weights * (cells / weights.sum()), 1).astype(np.float32)


def _run_chains(
    signs: Signs,
    training: Training,
    grid: Grid,
    limits: Doubles,
    settings: Settings,
    advance: Callable[[float], None],
) -> Forest:
    sampler = settings.sampler(grid, limits)
    law = settings.tree_law(grid)
    prior = draw_trees(signs, law, sampler.cut_law, settings.chains, settings.stream(0))
    if not settings.sweeps:
        return prior
    draws, _ = sampler.run(prior, training, settings.sweeps, settings.stream(1), advance=advance)
    return Forest(prior.nodes, draws[-1].copy())


def _labelled(training: Training, known: NDArray[np.intp], types: int) -> Training:
    """Put the labelled cells in every chain, each with a pull toward the leaves of its type."""
    if not len(cells := np.flatnonzero(known >= 0)):
        return training
    affinity = np.zeros((len(known), types), np.float32)
    counts = np.bincount(known[cells])
    affinity[cells, known[cells]] = K.trust * np.minimum(1, 20 / counts[known[cells]]) ** 0.5
    return Training(training.bins, np.maximum(training.chance, known >= 0), affinity)


def _fit_emissions(
    gates: Gates,
    sample: Sample,
    bins: Bins,
    seen: Review,
    ramps: Ramps,
    settings: Settings,
    advance: Callable[[float], None],
) -> Gates:
    types, columns = len(gates.signs), sample.columns()
    named = np.arange(len(seen.signs)) < types
    # The trees send a stranger to some type, so every vote counts for the strangers too.
    sharing = np.eye(len(named), dtype=np.float32)
    sharing[types:, :types] = 1
    covers = nesting(seen.signs[:types])
    sharing[:types, :types] += K.share * covers + K.up * covers.T

    def tolerances(of_types: float | Doubles) -> Floats:
        return np.where(named, of_types, gates.signs.shape[1] + 10).astype(np.float32)

    emissions = Emissions.blank(
        seen.signs, ramps.ends, tolerances(K.efit), sharing, settings.degrees
    )
    shares = replace(gates, emissions=replace(emissions, sizes=named.astype(float))).probabilities(
        columns
    )
    strangers, labelled = np.flatnonzero(seen.stranger >= 0), np.flatnonzero(sample.known >= 0)
    known = sample.known[labelled]
    counts = np.bincount(known, minlength=len(named))
    for step in range(K.iters):
        shares[types:] = shares[:, strangers] = shares[:, labelled] = 0
        shares[types + seen.stranger[strangers], strangers] = 1
        shares[known, labelled] = 1
        sizes = shares.sum(axis=1, dtype=np.float64)
        # Together, a type's labelled cells weigh as much as a set part of the others.
        shares[known, labelled] = np.maximum(
            K.lab * sizes[known] / np.maximum(counts[known], 20), 1
        )
        emissions = emissions.refitted(bins, shares, sizes)
        if step >= 2:
            absent = _absent(emissions, ramps) & named & (counts == 0)
            emissions = replace(emissions, sizes=emissions.sizes * ~absent)
        shares = replace(gates, emissions=emissions).probabilities(columns)
        advance(1)

    long = np.count_nonzero(seen.signs, axis=1) >= LONG_ROW
    final = replace(
        emissions,
        tolerances=tolerances(np.where(long, K.tol, K.short)),
        strictness=K.strict * K.final * K.ft,
        anchor=K.anchor * K.fanchor * K.ft,
        temper=K.temper * K.ft,
    )
    return replace(gates, emissions=final)


def _absent(emissions: Emissions, ramps: Ramps) -> NDArray[np.bool_]:
    """Return the rows that hold no cell, or only cells that another row's signs describe better."""
    empty = emissions.sizes < 1
    costs = np.where(empty, np.inf, ramps.count(emissions.means, emissions.signs))
    return np.asarray(empty | (costs.diagonal() > costs.min(axis=1) + K.absent))
