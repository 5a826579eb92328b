"""Fitting the mixtures, their trees' cuts and the samples' drift together, by EM."""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from cytarium._base.drift import Drift
from cytarium.mondrian import priors as fixed
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.cuts import CutModel, apart, expected
from cytarium.mondrian.forest import Branches, Forest
from cytarium.mondrian.gates import Gates, Samples
from cytarium.mondrian.grid import PLACES, Doubles, histograms, smoothers
from cytarium.mondrian.inputs import Training
from cytarium.mondrian.mixtures import Mixtures
from cytarium.mondrian.priors import BINS, RANGE, Priors
from cytarium.mondrian.samples import Pool, Tally, drift, frequencies, moved
from cytarium.mondrian.settings import Arguments
from cytarium.mondrian.survey import Survey, spanning_grid


class Fit:
    """The state of a fit. Each round surveys the aligned cells, and then takes some EM steps."""

    def __init__(self, training: Training, boxes: Boxes, settings: Arguments, priors: Priors):
        self.training, self.boxes, self.settings, self.priors = training, boxes, settings, priors
        self.pool, limits = Pool.of(training.draws, fixed.ROUND_CELLS[0]), training.limits[0]
        self.grid = spanning_grid(self.pool.cells, limits, boxes, priors)
        self.smoothing = smoothers(self.pool.cells, self.grid, priors.floor * RANGE)
        self.limits = np.where(
            boxes.lowest, self.grid.place(limits.T)[:, boxes.markers], [[-np.inf], [np.inf]]
        )
        controlled = np.isin(range(len(limits)), list(training.controls))
        self.free = (limits[:, 0] < limits[:, 1]) & ~controlled
        self.drifting = self.free.astype(np.float64)
        self.controlled = boxes.lowest & controlled[boxes.markers]
        self.least_gap = priors.least_gap * RANGE / np.bincount(boxes.markers)[boxes.markers]

        # Each boundary and box meets the same quantiles of doubt, in an order that is no seed's.
        count, shape = min(fixed.MIXTURES, settings.chains), (len(boxes.signs), len(limits))
        self.ranks = (np.arange(count) + 0.5) / count
        orders = np.tile(np.arange(count), (len(boxes.markers) + shape[0], 1))
        orders = np.random.default_rng(0).permuted(orders, axis=1).T
        scores = np.array([NormalDist().inv_cdf(rank) for rank in self.ranks])[orders]
        doubts, favours = np.hsplit(scores, [len(boxes.markers)])
        self.doubts = priors.doubt * doubts
        self.quantiles = self.ranks[orders[:, np.flatnonzero(boxes.lowest)]]

        middles = np.tile(np.clip(BINS / 2, *self.limits), (count, 1))
        self.mixtures = Mixtures(
            means=np.full((count, *shape), BINS / 2),
            variances=np.ones((count, *shape)),
            sizes=np.ones((count, len(training.draws), shape[0])),
            middles=middles,
            gaps=middles,
            cuts=middles[:, boxes.entries[1]],
            shifts=np.zeros((count, *boxes.signs.shape)),
            favours=fixed.ROW_DOUBT * favours * boxes.rivals,
        )
        self.routes = np.where(boxes.signs, boxes.signs, np.int8(-1))
        size = len(training.draws), len(limits)
        self.drift = Drift(np.zeros(size), np.ones(size))

    def run(self, advance: Callable[[float], None]) -> None:
        for index, cells in enumerate(fixed.ROUND_CELLS):
            pool = Pool.of(self.training.draws, cells)
            self.mixtures.sizes *= (pool.sizes / self.pool.sizes)[:, None]
            self.pool = pool
            self._survey(index)
            # Densities that were fitted before the samples were aligned may describe only drift.
            self._step(self.gates(signs_alone=index < 2))
            for _ in range(self.settings.sweeps + 1):
                self._step(self.gates())
            advance(1)

    def gates(self, signs_alone: bool = False) -> Gates:
        degrees, types = fixed.DEGREES[self.settings.emission], self.training.types
        mixtures = self.mixtures.flat(len(self.boxes.signs)) if signs_alone else self.mixtures
        return mixtures.gates(
            self.boxes, types, self.controlled, self.drifting, degrees, self.priors
        )

    def centres(self) -> Doubles:
        """Return the usual place of each boundary's cuts."""
        at, cuts, middles = self.boxes.entries[1], self.mixtures.cuts, self.mixtures.middles
        walls = np.bincount(at, minlength=middles.shape[1])
        usual = np.bincount(at, cuts.mean(axis=0), len(walls)) / np.maximum(walls, 1)
        return np.where(walls > 0, usual, middles.mean(axis=0))

    def samples(self, gates: Gates | None = None) -> Samples:
        """Return the samples as they stand. Without `gates`, they have no frequencies."""
        none = np.zeros((len(self.training.draws), 0), np.uint8)
        offsets = none[..., None].astype(np.float32)
        if gates is not None:
            offsets = gates.offsets(frequencies(self.mixtures.sizes, gates.frequencies))
        blank = Samples(*self.drift, offsets, self.training.limits[1:], none, none.astype(float))
        return moved(blank, self.grid, self.drift, self.centres()[self.boxes.lowest])

    def walls(self) -> Branches:
        """Return a cut for each wall of each box, among the cells within its other walls."""
        boxes, (rows, at) = self.boxes, self.boxes.entries
        paths = boxes.signs[rows] * (boxes.markers != boxes.markers[at, None])
        return Branches(at, paths, np.eye(len(boxes.signs), dtype=bool)[rows])

    def cohort(self, gates: Gates) -> Samples:
        """Return the average sample."""
        return replace(
            self.samples()[:1],
            origins=self.grid.origin[None],
            scales=self.grid.scale[None],
            offsets=gates.offsets(gates.frequencies)[None],
            limits=self.training.limits[:1],
        )

    def _set_levels(self, levels: Doubles) -> None:
        """Take the levels below and above (first axis) each mixture's boundaries."""
        self.levels = levels
        self.mixtures.middles = np.clip(levels.mean(axis=0), *self.limits)
        self.mixtures.gaps = np.maximum(levels[1] - levels[0], self.least_gap)

    def _spreads(self, gaps: Doubles) -> Doubles:
        """Return the standard deviation of the paper's Beta prior, over these gaps."""
        return np.asarray(gaps / (2 * np.sqrt(2 * self.settings.phi[0] + 1)))

    def _survey(self, index: int) -> None:
        """Give each mixture a first guess at the levels, its populations, and its trees."""
        boxes, mixtures, count = self.boxes, self.mixtures, len(self.boxes.signs)
        pool = Pool.of(self.training.draws, fixed.ROUND_CELLS[-1])
        places, step = pool.places(self.samples()), -(-pool.sizes.sum() // fixed.ROUND_CELLS[0])
        # What counts as a population is in doubt too, so surveys differ in their cells and valleys.
        parts = [slice(first % step, None, step) for first in range(len(fixed.DEPTHS))]
        found = [
            Survey.of(places[:, part], self.grid, self.smoothing, depth, boxes, self.priors)
            for part, depth in zip(parts, fixed.DEPTHS, strict=True)
        ]
        own = np.arange(len(self.ranks)) % len(found)
        surveys = [found[which] for which in own]
        self.readings = [s.levels(at) for s, at in zip(surveys, self.quantiles, strict=True)]
        levels = np.stack([reading.places for reading in self.readings], axis=1)
        gaps = np.maximum(levels[1] - levels[0], self.least_gap)
        # A cut on a lone peak, or one that the user has set, would just make a sign idle.
        searched = self.free[boxes.markers] & [reading.peak == 0 for reading in self.readings]
        cuts, self.evidence = np.empty(gaps.shape), np.empty((*gaps.shape, BINS))
        for which in np.unique(own):
            at = own == which
            cuts[at], self.evidence[at] = found[which].first_cuts(
                levels[:, at], (self.doubts * gaps)[at], self._spreads(gaps[at]), searched[at]
            )
        cuts = np.clip(cuts, *self.limits)
        # The levels close in until the cut is in their middle.
        middles = cuts - self.doubts * gaps
        half = np.maximum(np.minimum(middles - levels[0], levels[1] - middles), 1)
        self.guess = np.array([middles - half, middles + half])
        # The first round only aligns the samples. Until then, a population may be just drift.
        if index < 2:
            self._set_levels(self.guess)
            pairs = zip(surveys, middles, strict=True)
            shifts = np.array([survey.shifts(own) for survey, own in pairs])
            mixtures.shifts = shifts * self.free[boxes.markers]
            mixtures.cuts = (cuts[:, None] + mixtures.shifts)[:, *boxes.entries]
        else:
            # Where rows overlap, each mixture has by now chosen in its own way.
            mixtures.favours *= 0

        self.broad = 1.5 * places.var(axis=1) + (RANGE / 10) ** 2
        kept = [np.flatnonzero((s.populations.sizes >= 10) & (index > 0)) for s in surveys]
        mixtures.reserve(count, max(map(len, kept)), places.mean(axis=1))
        mixtures.variances[:, -1] = self.broad
        for m, (survey, chosen) in enumerate(zip(surveys, kept, strict=True)):
            populations, slots = survey.populations, slice(count, count + len(chosen))
            sizes = np.zeros((len(pool.sizes), len(populations.sizes)))
            np.add.at(sizes, (pool.samples[parts[own[m]]], populations.of_cell), 1)
            sizes *= (self.pool.sizes / np.maximum(sizes.sum(axis=1), 1))[:, None]
            spreads, floor = populations.deviations.mean(axis=0)[chosen], self.priors.floor * RANGE
            mixtures.means[m, slots] = populations.medians[chosen]
            mixtures.variances[m, slots] = 0.8 * spreads**2 + floor**2
            mixtures.sizes[m, :, slots] = sizes[:, chosen]

        # Only the last trees are the seed's, so that it cannot tip a mixture into another mode.
        seed = self.settings.stream(0) if index == len(fixed.ROUND_CELLS) - 1 else 0
        self.forest = Forest.draw(boxes, self.routes, self.settings, seed)
        branches, cut = self.forest.branches(boxes.signs), self.forest.nodes[:, 0] >= 0
        self.mixture_of_cut = self.forest.tree_of_node[cut] % len(self.ranks)
        self.branches = [branches[self.mixture_of_cut == m] for m in range(len(self.ranks))]

    def _step(self, gates: Gates) -> None:
        count, priors = len(self.boxes.signs), self.priors
        samples = self.samples(gates)
        tally = Tally.of(self.pool, gates, samples, priors)
        means, variances = tally.moments(gates)
        if self.training.by_sample:
            self._fit_drift(drift(tally, gates, means, samples, self.grid, priors))
        self.mixtures.sizes[..., :count] = tally.sizes[..., :count]
        labelled = None
        if self.training.labelled:
            pool, labels = self.training.labelled
            labelled = histograms(
                pool.places(samples), np.searchsorted(self.boxes.labels, labels), count
            )
        self._fit_densities(means[:, :count], variances[:, :count], labelled)
        controls = {
            marker: Tally.of(pool, gates, samples, priors).histograms[:, :, marker]
            for marker, pool in self.training.controls.items()
        }
        self._fit_levels(tally.histograms, labelled, controls)
        self._fit_cuts()

    def _fit_drift(self, found: Drift) -> None:
        # The cohort is the average sample.
        offsets, gains = (part - part.mean(axis=0) for part in found)
        for marker, pool in self.training.controls.items():
            # A shift may be the effect, so it is undone only as far as the controls differ too.
            controls, everyone = offsets[pool.sizes > 0, marker].var(), offsets[:, marker].var()
            self.drifting[marker] = min(controls / (everyone + 1e-9), 0.99)
        self.drift = Drift(offsets * self.drifting, gains + 1)

    def _fit_densities(self, means: Doubles, variances: Doubles, labelled: Doubles | None) -> None:
        boxes, mixtures, count = self.boxes, self.mixtures, len(self.boxes.signs)
        sizes = mixtures.sizes[..., :count].sum(axis=1)[..., None]
        if labelled is not None:
            cells = labelled.sum(axis=2)
            own = expected(labelled) / np.maximum(cells, 1)
            spread = (labelled * (PLACES - own[..., None]) ** 2).sum(axis=2) / np.maximum(cells, 1)
            # A type's labelled cells count nearly as much as all of its others.
            part = np.maximum(cells / (2 * cells + 5), cells / (cells + sizes + 1e-9))
            variances = (1 - part) * (variances + part * (own - means) ** 2) + part * spread
            means, sizes = means + part * (own - means), sizes + cells[:, :1]
            mixtures.sizes[..., :count] += cells[:, 0] / len(self.training.draws)

        # The prior mean is the box's level, or the mean of all cells where it has a blank.
        (rows, at), usual = boxes.entries, np.tile(mixtures.means[:, -1:], (1, count, 1))
        levels = self.levels[(boxes.signs[rows, at] > 0) * 1, :, at].T
        usual[:, rows, boxes.markers[at]] = levels + mixtures.shifts[:, rows, at]
        weights = np.broadcast_to(np.sqrt(sizes + 1e-9), means.shape)
        typical = np.average(variances, 1, weights, keepdims=True)
        part, floor = sizes / (sizes + fixed.PRIOR_CELLS), (self.priors.floor * RANGE) ** 2
        mixtures.means[:, :count] = usual + part * (means - usual)
        mixtures.variances[:, :count] = typical + part * (variances - typical) + floor
        mixtures.variances[:, -1] = self.broad

    def _fit_levels(
        self, counts: Doubles, labelled: Doubles | None, controls: dict[int, Doubles]
    ) -> None:
        """Move the levels to the boxes' means, and gather what each mixture says about cuts."""
        boxes, mixtures, count = self.boxes, self.mixtures, len(self.boxes.signs)
        sizes, means = mixtures.sizes[..., :count].sum(axis=1), mixtures.means[..., boxes.markers]
        means[:, :count] -= mixtures.shifts
        above = means[:, :count] > mixtures.middles[:, None]
        # Where no box has a sign, the blank ones on that side stand in.
        walls = np.array([boxes.walls < 0, boxes.walls > 0])[:, None]
        standing = (boxes.signs == 0) & ~walls.any(axis=2, keepdims=True) & [~above, above]
        says = (sizes**self.priors.balance * sizes / (sizes + 5))[..., None] * (walls | standing)
        sums = (says * means[:, :count]).sum(axis=2) + fixed.GUESS_WEIGHT * self.guess
        least = np.stack([reading.least for reading in self.readings], axis=1)
        self._set_levels(apart(sums / (says.sum(axis=2) + fixed.GUESS_WEIGHT), least))

        # The cut between a narrow level and a wide one lies nearer the narrow.
        variances = (says * mixtures.variances[:, :count][..., boxes.markers]).sum(axis=2)
        low, high = np.sqrt((variances + 9) / (says.sum(axis=2) + 1))
        doubts = self.doubts * np.where(least.any(axis=0), fixed.ONE_PEAK_DOUBT, 1)
        leans = (doubts + self.priors.skew * (low - high) / (low + high)) * mixtures.gaps
        past = (means - mixtures.middles[:, None]) / mixtures.gaps[:, None]
        sides = (np.sign(past) * (np.abs(past) > 0.75 * fixed.LOST)).astype(np.int8)
        sides[:, :count] = np.where(boxes.signs, boxes.signs, sides[:, :count])
        counts[:, -1] = 0
        heights = np.ascontiguousarray(counts.swapaxes(1, 2) @ self.smoothing)
        self.models = [
            CutModel(
                boxes=boxes,
                sides=sides[m],
                heights=heights[m],
                means=means[m, :count],
                shifts=mixtures.shifts[m],
                says=says[:, m],
                levels=self.levels[:, m],
                least=least[:, m],
                lean=leans[m],
                spread=self._spreads(mixtures.gaps[m]),
                evidence=self.evidence[m] / 2,
                valley=self.priors.valley,
                labelled=None if labelled is None else labelled.swapaxes(0, 1),
                controls={marker: own[m] for marker, own in controls.items()},
                tail=float(np.interp(rank, [0, 1], fixed.CONTROL_TAILS)),
            )
            for m, rank in enumerate(self.ranks)
        ]
        # In the next round's trees, a blank row goes down one side unless it has cells on both.
        pooled = counts[:, :count].sum(axis=0)[:, boxes.markers]
        high = (pooled * (mixtures.middles.mean(axis=0)[:, None] < PLACES)).sum(axis=2)
        share = high / (pooled.sum(axis=2) + 1)
        self.routes = ((share > 0.95) * 1 - (share < 0.05)).astype(np.int8)

    def _fit_cuts(self) -> None:
        """Put each wall at the mean of its cuts in the mixture's trees."""
        (rows, at), walls = self.boxes.entries, self.walls()
        trees = np.bincount(np.arange(self.settings.chains) % len(self.ranks))
        for m, (model, branches) in enumerate(zip(self.models, self.branches, strict=True)):
            needed, own = np.split(expected(model.posterior(branches + walls)), [len(branches)])
            serves = branches.boxes[:, rows] & (branches.boundaries[:, None] == at)
            serves &= ~self.controlled[at]
            # A tree that has no need of a wall places it among the cells within the other walls.
            spare = np.maximum(trees[m] - serves.sum(axis=0), 1e-9)
            sums = np.einsum("n,ne->e", needed, serves) + spare * own
            self.mixtures.cuts[m] = np.clip(
                sums / (serves.sum(axis=0) + spare), *self.limits[:, at]
            )
