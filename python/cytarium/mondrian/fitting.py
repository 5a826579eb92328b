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
from cytarium.mondrian.levels import Levels
from cytarium.mondrian.populations import Populations, smoothers
from cytarium.mondrian.review import LONG_ROW, Review, review
from cytarium.mondrian.settings import Settings
from cytarium.mondrian.table import Signs, nesting

FIT_CELLS = 200_000
"""The most cells that a fit learns from."""
_PAPER_CELLS = 10_000
_ENOUGH_LABELS = 20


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


@dataclass(frozen=True)
class _Cells:
    """The cells that the refined fit works on: small populations whole, and part of the rest."""

    sample: Sample
    bins: Bins
    weights: Floats
    """How many training cells each stands for."""
    population: NDArray[np.intp]
    unease: Floats
    """For each type (first axis), how much worse a cell's population fits it than its best one."""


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
        levels = Levels.of(populations, signs)
        seen = review(signs, bins, sample.known, populations, levels.strict)
        amended = seen.signs[: len(signs)]

        weights = populations.sizes[populations.of_cell] ** -K.wflat
        chance = np.maximum(chances(weights, K.work), sample.known >= 0)
        kept = np.random.default_rng(settings.stream(7)).random(len(bins)) < chance
        unease = levels.strict.count(populations.quantiles(0.5), amended)
        unease = np.minimum(unease - unease.min(axis=0), K.cap).T
        cells = _Cells(
            Sample(sample.values[kept], sample.known[kept]),
            bins[kept],
            np.reciprocal(chance[kept], dtype=np.float32),
            populations.of_cell[kept],
            unease.take(populations.of_cell[kept], axis=1),
        )
        training = _training(cells, seen, populations, levels, amended)
        forest = _run_chains(amended, training, grid, limits, settings, advance)
        gates = Gates(signs, limits, grid, forest)
        return _fit_emissions(gates, cells, seen, levels, settings, advance)


def chances(weights: NDArray[np.floating], cells: int) -> Floats:
    """Return chances in proportion to `weights`, to total `cells` unless some reach 1."""
    if np.count_nonzero(weights) <= cells:
        return np.asarray(weights > 0, np.float32)
    return np.asarray(np.minimum(weights * (cells / weights.sum()), 1), np.float32)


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


def _training(
    cells: _Cells, seen: Review, populations: Populations, levels: Levels, signs: Signs
) -> Training:
    """Give the chains the cells that fit some row, and pull labelled ones toward their types."""
    fitting = levels.lenient.count(cells.bins, signs).min(axis=1) < K.fit
    fitting &= seen.stranger[cells.population] < 0
    weights = cells.weights * populations.sizes[cells.population] ** -K.flat
    known = cells.sample.known
    labelled = np.flatnonzero(known >= 0)
    affinity = np.ascontiguousarray(-K.aff * cells.unease.T)
    affinity[labelled] = 0
    counts = np.bincount(known[labelled])[known[labelled]]
    affinity[labelled, known[labelled]] = K.trust * np.sqrt(np.minimum(1, _ENOUGH_LABELS / counts))
    return Training(
        cells.bins, np.maximum(chances(weights * fitting, K.cells), known >= 0), affinity
    )


def _fit_emissions(
    gates: Gates,
    cells: _Cells,
    seen: Review,
    levels: Levels,
    settings: Settings,
    advance: Callable[[float], None],
) -> Gates:
    types, columns = len(gates.signs), cells.sample.columns()
    named = np.arange(len(seen.signs)) < types
    # The trees send a stranger to some type, so every vote counts for the strangers too.
    sharing = np.eye(len(named), dtype=np.float32)
    sharing[types:, :types] = 1
    covers = nesting(seen.signs[:types])
    labelled = np.flatnonzero(cells.sample.known >= 0)
    known = cells.sample.known[labelled]
    counts = np.bincount(known, minlength=len(named))
    sharing[:types, :types] += K.share * covers + K.up * covers.T

    def tolerances(of_types: float | Doubles) -> Floats:
        return np.where(named, of_types, np.inf).astype(np.float32)

    ends = levels.lenient.ends
    emissions = Emissions.blank(seen.signs, ends, tolerances(K.efit), sharing, settings.degrees)
    current = replace(emissions, sizes=named.astype(float))
    stranger = seen.stranger[cells.population]
    strangers = np.flatnonzero(stranger >= 0)
    ease = np.exp(-K.eaff * cells.unease)
    for step in range(K.iters):
        shares = replace(gates, emissions=current).probabilities(columns)
        total = shares[:types].sum(axis=0) * cells.weights
        shares[:types] *= ease
        shares[:types] *= total / (shares[:types].sum(axis=0) + 1e-20)
        shares[types:] = shares[:, strangers] = shares[:, labelled] = 0
        shares[types + stranger[strangers], strangers] = cells.weights[strangers]
        sizes = shares.sum(axis=1, dtype=np.float64) + counts
        # Together, a type's labelled cells weigh as much as a set part of the others.
        each = K.lab * sizes / np.maximum(counts, _ENOUGH_LABELS)
        shares[known, labelled] = np.maximum(each, 1)[known]
        emissions = emissions.refitted(cells.bins, shares, sizes)
        if step in (K.iters // 2, K.iters - 2):
            absent = _absent(emissions, shares, cells, levels) & named & (counts == 0)
            emissions = replace(emissions, sizes=emissions.sizes * ~absent)
        current = emissions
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


def _absent(
    emissions: Emissions, shares: Floats, cells: _Cells, levels: Levels
) -> NDArray[np.bool_]:
    """Return the rows that hold no cell, or only cells that another row's signs describe better.

    A row that holds just the fringe of a population is judged strictly.
    """
    empty, sizes = emissions.sizes < 1, np.bincount(cells.population, cells.weights) + 1e-9
    held = np.stack([np.bincount(cells.population, row) for row in shares])
    fringe = (held * held / sizes).sum(axis=1) < K.fringe * held.sum(axis=1)
    lenient = np.where(empty, np.inf, levels.lenient.count(emissions.means, emissions.signs))
    strict = levels.strict.count(emissions.means, emissions.signs).diagonal()
    misnamed = lenient.diagonal() > lenient.min(axis=1) + K.absent
    return np.asarray(empty | misnamed | (fringe & (strict > K.fr)))
