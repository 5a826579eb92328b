"""Fitting the correction: one mixture of populations, which each batch measures in its own way.

docs/batches.md states the model. Values here are in standard deviations within a batch.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium._base.drift import fit_drift
from cytarium._base.groups import Codes, Doubles, Indices
from cytarium._base.progress import progress
from cytarium._base.sampling import choose, members
from cytarium.batches.warp import Warp

_KNOTS = 12
# The anchors' quantiles, each of which counts as the mean of its cells, with this variance.
_QUANTILES, _QUANTILE_VARIANCE = np.linspace(0.01, 0.99, 40), 0.1
# Rounds of fitting. In the first few, the populations sharpen and only lines are fitted.
_ROUNDS, _WARM_UP = 90, 30
# All but the last rounds use only this many of the cells.
_LAST, _EARLY_CELLS = 20, 20_000
# A population of this many cells has half the weight of the largest.
_ENOUGH = 100
# Added to the populations' variances when cells are moved, to blend the moves more widely.
_SOFTNESS = 0.15


class Settings(NamedTuple):
    populations: int = 28
    blur: tuple[float, float] = 0.3, 0.04
    """Added to every population's variances, at the start and after the warm-up."""
    shift: float = 1.0
    """The prior standard deviations of a marker's shift, its gain, and the bend of its curve."""
    gain: float = 0.3
    bend: float = 0.15
    biology: float = 0.1
    """How far a population's mean lies from its marker's curve."""
    move: float = 0.3
    """The most that the prior standard deviation of a population's own move can be."""
    reach: float = 0.45
    """Populations move together within this root-mean-square distance over the markers."""
    anchored: bool = False
    """Whether the cells are anchors, with the same frequencies and quantiles in all batches."""


WITH_ANCHORS = Settings(anchored=True, biology=0.03)


@dataclass(frozen=True)
class Draw:
    """The cells to fit to. A stratum is the cells of one group in one batch."""

    values: Floats
    """Markers x cells."""
    strata: Codes
    """Each cell's stratum."""
    batches: Indices
    """Each stratum's batch, numbered from 0 with no gap."""
    groups: Indices

    @property
    def cell_batches(self) -> Codes:
        return self.batches[self.strata].astype(np.uint32)


class Axes(NamedTuple):
    """The common scale: each marker's range, and its standard deviation within a batch."""

    low: Doubles
    high: Doubles
    unit: Doubles

    @classmethod
    def of(cls, draw: Draw) -> Self:
        low, high = np.quantile(draw.values, [0.002, 0.998], axis=1).astype(np.float64)
        values, batches = np.clip(draw.values.T.astype(np.float64), low, high), draw.cell_batches
        unit = (values - _means(values, batches)[batches]).std(axis=0)
        unit[unit <= 1e-6 * np.abs(high)] = 1
        return cls(low, np.maximum(high, low + unit), unit)


def fit(draw: Draw, axes: Axes, settings: Settings, seed: int, *, onto_first: bool = False) -> Warp:
    """Align the batches on their average, or `onto_first` of them."""
    model = _Estimate(draw, axes, settings, seed, onto_first)
    first, last = settings.blur
    with progress("Aligning batches", _ROUNDS) as advance:
        for turn in range(_ROUNDS):
            if turn == _ROUNDS - _LAST:
                model.use(len(draw.strata))
            model.update(first * (last / first) ** min(turn / _WARM_UP, 1), turn >= _WARM_UP)
            advance(1)
    return model.warp(axes)


class _Estimate:
    """The parameters, and one round of their estimation.

    A population is summed up by its mean and spread in each marker. After its batch's curves, its
    mean in a stratum is its group's plus its batch's `moves`, and its spread is its group's times
    the exponential of its batch's `widenings`.
    """

    def __init__(
        self, draw: Draw, axes: Axes, settings: Settings, seed: int, onto_first: bool
    ) -> None:
        self.draw, self.settings, self.onto_first = draw, settings, onto_first
        top = (axes.high - axes.low) / axes.unit
        self.knots = np.linspace(0, top, _KNOTS).T
        self.limits = self.knots[:, [0, -1]] + [-0.5, 0.5]
        values = (draw.values.T - axes.low) / axes.unit
        # Far enough out for any batch's curve, and near enough to keep float32 finite.
        values = np.clip(values, -top, 2 * top)
        self.values, self.seed = values.astype(np.float32), seed
        self.use(max(_EARLY_CELLS // len(draw.batches), 5 * _ENOUGH))

        sizes = np.bincount(draw.cell_batches)[:, None]
        self.trust = sizes / (sizes + _ENOUGH)
        self.quantiles = np.array(
            [np.quantile(values[own], _QUANTILES, axis=0) for own in members(draw.strata)]
            if settings.anchored
            else np.empty((len(draw.batches), 0, len(top)))
        )
        centres = _means(values, draw.strata)
        offsets = np.zeros((draw.batches.max() + 1, len(top)))
        for _ in range(_WARM_UP):
            typical = _means(centres - offsets[draw.batches], draw.groups)
            offsets = self._centred(
                _means(centres - typical[draw.groups], draw.batches), self.trust
            )
        offsets *= self.trust
        self.measured = self.knots + offsets[..., None]

        self.centres = _seeds(values - offsets[draw.cell_batches], settings.populations, seed)
        self.widths = np.full_like(self.centres, 0.4)
        shape = len(draw.batches), *self.centres.shape
        self.means = np.broadcast_to(self.centres, shape)
        self.spreads = np.broadcast_to(self.widths, shape)
        self.weights = np.ones(shape[:2])
        self.moves = self.widenings = np.zeros((len(offsets), *shape[1:]))

    def use(self, count: int) -> None:
        """Fit to at most this many cells of each stratum from now on."""
        strata = members(self.draw.strata)
        rows = np.concatenate([own[choose(len(own), count, self.seed)] for own in strata])
        self.cells = list(np.ascontiguousarray(self.values[rows].T)), self.draw.strata[rows]

    def update(self, blur: float, in_full: bool) -> None:
        """Share the cells among the populations, then fit those and the batches to the shares."""
        batches, groups = self.draw.batches, self.draw.groups
        still = np.zeros(self.means.shape)
        sizes, means, variances = Warp.of(
            knots=self.knots,
            limits=self.limits,
            measured=self.measured[batches],
            weights=self.weights,
            means=self.means,
            spreads=np.sqrt(self.spreads**2 + blur),
            shifts=still,
            slopes=still,
        ).moments(*self.cells)

        # The common populations, in each group and over all.
        say = sizes / (1 + sizes / _ENOUGH)
        spreads = np.sqrt(variances * (sizes + 1) / np.maximum(sizes, 1))
        plain = means - self.moves[batches], spreads / np.exp(self.widenings[batches])
        self.centres, self.widths = ((say * x).sum(axis=0) / say.sum(axis=0) for x in plain)
        centres, widths = (
            ((_sums(say * x, groups) + overall) / (_sums(say, groups) + 1))[groups]
            for x, overall in zip(plain, (self.centres, self.widths), strict=True)
        )
        shares = (sizes[..., 0] + 1) / (sizes[..., 0] + 1).sum(axis=1, keepdims=True)
        self.weights = _means(shares, groups)[groups] if self.settings.anchored else shares

        # Each batch's populations as it measured them, one spread to either side of the mean.
        says, sizes = _sums(say, batches), _sums(sizes, batches)
        middles = self.centres + _sums(say * (means - centres), batches) / says
        sides = self.widths + _sums(say * (spreads - widths), batches) / (says + 5)
        points = np.concatenate([middles - sides, middles + sides], axis=1)
        points = through(points, self.knots, self.measured)
        common = np.vstack([self.centres - self.widths, self.centres + self.widths])

        self._fit_curves(points, common, sizes, in_full)
        if in_full:
            low, high = np.split(through(points, self.measured, self.knots) - common, 2, axis=1)
            self._fit_moves((low + high) / 2, (high - low) / 2, sizes, says)
        self.means = centres + self.moves[batches]
        self.spreads = widths * np.exp(self.widenings[batches])

    def _fit_curves(self, points: Doubles, common: Doubles, sizes: Doubles, bent: bool) -> None:
        """Regress each batch's points on the common ones: a line, then a smooth bend."""
        priors = self.settings
        sizes, variances = np.tile(sizes / 2, (2, 1)), np.tile(self.widths**2 + 0.01, (2, 1))
        if priors.anchored:
            more = self._anchor_quantiles()
            points, common, sizes, variances = (
                np.concatenate(pair, axis=-2)
                for pair in zip((points, common, sizes, variances), more, strict=True)
            )
        offsets, gains = fit_drift(
            points,
            sizes[..., 0],
            common,
            variances,
            pivot=common.mean(axis=0),
            biology=priors.biology,
            shift=priors.shift,
            gain=priors.gain,
        )
        measured = offsets[..., None] + gains[..., None] * self.knots
        if bent:
            steps = np.arange(_KNOTS)
            places = np.clip(common / self.knots[:, 1], 0, _KNOTS - 1).T
            basis = np.maximum(1 - np.abs(places[:, None] - steps[:, None]), 0)
            weighted = basis * (sizes / (variances + priors.biology**2 * sizes)).mT[:, :, None]
            prior = _similarity(steps[:, None], _KNOTS / 4) + 0.01 * np.eye(_KNOTS)
            rest = (points - offsets[:, None] - gains[:, None] * common).mT[..., None]
            normal = weighted @ basis.mT + np.linalg.inv(prior * priors.bend**2)
            measured += np.linalg.solve(normal, weighted @ rest)[..., 0]
        measured = self.knots + self._centred(measured, self.trust[..., None])
        # Every curve rises, and neither flattens nor stretches a marker by more than four.
        rises = np.clip(np.diff(measured), self.knots[:, 1:2] / 4, self.knots[:, 1:2] * 4)
        rising = np.concatenate([np.zeros_like(rises[..., :1]), rises.cumsum(axis=-1)], axis=-1)
        self.measured = rising + (measured - rising).mean(axis=-1, keepdims=True)

    def _anchor_quantiles(self) -> tuple[Doubles, ...]:
        """Return the anchors' quantiles as further points, with common values, sizes, variances."""
        batches, groups = self.draw.batches, self.draw.groups
        common = _means(through(self.quantiles, self.measured[batches], self.knots), groups)
        points = np.zeros((len(self.measured), *common.shape))
        points[batches, groups] = self.quantiles
        sizes = np.zeros((*points.shape[:-1], 1))
        sizes[batches, groups] = np.bincount(self.draw.strata)[:, None, None] / len(_QUANTILES)
        common = common.reshape(-1, len(self.knots))
        points, sizes = (x.reshape(len(x), len(common), -1) for x in (points, sizes))
        return points, common, sizes, np.full_like(common, _QUANTILE_VARIANCE)

    def _fit_moves(self, gaps: Doubles, excess: Doubles, sizes: Doubles, says: Doubles) -> None:
        """Smooth what the curves leave over the populations, as a Gaussian process."""
        priors = self.settings
        noise = (self.widths**2 + 0.01).mean(axis=1, keepdims=True) / sizes
        # Populations that stray no further than chance takes them are hardly moved.
        strays = (says * np.abs(gaps)).mean() / (says * np.sqrt(noise)).mean()
        variance = (priors.move * np.clip(strays - 1, 0.05, 1)) ** 2
        prior = variance * _similarity(self.centres, priors.reach * np.sqrt(len(self.knots)))

        def smooth(values: Doubles, noise: Doubles) -> Doubles:
            total = prior + (noise + variance / 10) * np.eye(len(prior))
            return self._centred(prior @ np.linalg.solve(total, values), says)

        self.moves = smooth(gaps, noise)
        self.widenings = np.clip(smooth(excess / (self.widths + 0.1), 1 / sizes), -0.4, 0.4)

    def _centred(self, values: Doubles, weights: Doubles) -> Doubles:
        """Return each batch's values less those of the reference."""
        weights = np.broadcast_to(weights, values.shape)
        centre: Doubles = values[0] if self.onto_first else np.average(values, 0, weights)
        return values - centre

    def warp(self, axes: Axes) -> Warp:
        """Return the correction in the data's units."""
        low, unit = axes.low, axes.unit
        means = low + unit * (self.centres + self.moves)
        variances = (self.widths * np.exp(self.widenings)) ** 2
        slopes = np.expm1(-self.widenings)
        return Warp.of(
            knots=low[:, None] + unit[:, None] * self.knots,
            limits=low[:, None] + unit[:, None] * self.limits,
            measured=low[:, None] + unit[:, None] * self.measured,
            weights=_means(self.weights, self.draw.batches),
            means=means,
            spreads=unit * np.sqrt(variances + _SOFTNESS),
            shifts=-unit * self.moves - slopes * means,
            slopes=slopes,
        )


def _sums(values: Doubles, index: Indices | Codes) -> Doubles:
    """Sum the rows that have each number in `index`."""
    return np.array([values[index == number].sum(axis=0) for number in range(index.max() + 1)])


def _means(values: Doubles, index: Indices | Codes) -> Doubles:
    means: Doubles = (_sums(values, index).T / np.maximum(np.bincount(index), 1)).T
    return means


def _similarity(points: Doubles | Indices, reach: float) -> Doubles:
    similarity: Doubles = np.exp(-0.5 * np.square((points[:, None] - points) / reach).sum(axis=-1))
    return similarity


def through(points: NDArray[Any], start: NDArray[Any], end: NDArray[Any]) -> Doubles:
    """Map batches x points x markers along the curves that take the knots `start` to `end`."""
    along = np.clip(
        (points.mT[..., None] - start[..., None, :-1]) / np.diff(start)[..., None, :], 0, 1
    )
    steps = end - start
    moved: Doubles = points + (steps[..., :1] + (along @ np.diff(steps)[..., None])[..., 0]).mT
    return moved


def _seeds(values: Doubles, count: int, seed: int) -> Doubles:
    """Return `count` of the cells, spread out as k-means++ does."""
    values, rng = values[choose(len(values), 4000, seed)], np.random.default_rng(seed)
    seeds, gaps = [], np.full(len(values), 1e6)
    for _ in range(count):
        seeds.append(rng.choice(values, p=gaps / gaps.sum()))
        gaps = np.minimum(gaps, np.square(values - seeds[-1]).sum(axis=1) + 1e-9)
    return np.array(seeds)
