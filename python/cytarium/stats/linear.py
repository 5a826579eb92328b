"""Weighted linear models of many rows at once, with variances moderated across the rows.

A value's variance is `biological * relative + known`. Each row has its own `biological`, drawn
from one scaled inverse chi-squared prior. Where `known` is zero this is the model of Smyth's
"Linear models and empirical Bayes methods for assessing differential expression in microarray
experiments". docs/statistics.md describes the rest.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytarium._base.groups import Doubles, Indices
from cytarium.stats import freedom

# Makes every system solvable. A direction with less information than this counts as unknown.
_RIDGE = 1e-11
# Unequal weights tilt the subjects' means a little, which is not worth a degree of freedom.
_RIDGE_BETWEEN = 1e-4
# The chance that a row of normal values is taken to hold an outlier.
_OUTLIER = 0.02
# The least variance: about the rounding of a float32.
_TINY = 1e-14


class Measured(NamedTuple):
    """Values as rows x observations, and the two parts of their variance."""

    values: Doubles
    relative: Doubles
    known: Doubles
    """Infinite where a value is missing."""
    doubt: Doubles | float = 0
    """The variance that doubt about `relative` adds to the logarithm of an effect's variance."""

    def weights(self, biological: Doubles) -> Doubles:
        return 1 / (biological[:, None] * self.relative + self.known)


class Solution(NamedTuple):
    """A weighted least-squares fit of each row."""

    information: Doubles
    inverse: Doubles
    score: Doubles
    residuals: Doubles
    df: Doubles
    design: Doubles
    """The design, less any subjects' means."""


class Prior(NamedTuple):
    """What all rows together say about each one's biological variance."""

    variance: float
    df: float


_NO_PRIOR = Prior(0, 0)


class Tested(NamedTuple):
    """Each contrast's test, as rows x contrasts. NaN marks what cannot be estimated."""

    effect: Doubles
    error: Doubles
    df: Doubles
    p_any: Doubles
    """The F test of all contrasts together."""
    outlier: Indices
    """The observation that the test does without, or -1."""
    weights: Doubles
    """Each value's precision, as rows x observations."""


class _Stratum(NamedTuple):
    """Differences that share one variance: all of them, or those within or between subjects."""

    fit: Solution
    weights: Doubles
    df: Doubles
    outlier: Indices
    members: Doubles
    """Groups x observations."""
    spread: freedom.Spread


def solve(
    design: Doubles,
    values: Doubles,
    weights: Doubles,
    subjects: Indices | None = None,
    ridge: float = _RIDGE,
) -> Solution:
    """Fit each row of `values`. With `subjects`, only differences within a subject count."""
    df = (weights > 0).sum(axis=1) - design.shape[-1]
    if subjects is not None:
        totals, design_means, means = _subject_means(design, values, weights, subjects)
        design, values = design - design_means[:, subjects], values - means[:, subjects]
        df = df - (totals > 0).sum(axis=1)
    weighted = design.swapaxes(-1, -2) * weights[:, None]
    information, score = weighted @ design, weighted @ values[..., None]
    inverse, unknown = _invert(information, ridge * weights.sum(axis=1))
    residuals = (values - (design @ (inverse @ score))[..., 0]) * (weights > 0)
    df = df + (unknown**2).sum(axis=(1, 2)).round(2)
    return Solution(information, inverse, score, residuals, df, design)


def moderate(data: Measured, fit: Solution) -> tuple[Doubles, Prior]:
    """Return each row's biological variance, given its residuals and those of the other rows."""
    prior = _prior(data, fit)
    return _biological(data, fit, prior), prior


def test(
    design: Doubles, contrasts: Doubles, data: Measured, groups: Indices, subjects: Indices | None
) -> Tested:
    """Test `contrasts` (contrasts x coefficients), with and without each row's outlier.

    The weaker of the two results is returned. `groups` numbers the observations by their level, and
    `subjects` by their random effect.
    """
    strata = [_strata(design, data, groups, subjects, _RIDGE)]
    if subjects is not None:
        totals, design_means, means = _subject_means(
            design, data.values, strata[0][0].weights, subjects
        )
        with np.errstate(divide="ignore"):
            between = Measured(means, np.ones_like(means), 1 / totals)
        # Subjects that were seen in the same groups are a group.
        seen = _members(subjects) @ _members(groups).T > 0
        kinds = np.unique(seen, axis=0, return_inverse=True)[1].ravel()
        whole, trimmed = _strata(design_means, between, kinds, None, _RIDGE_BETWEEN)
        firsts = np.append(np.unique(subjects, return_index=True)[1], -1)
        strata.append((whole, trimmed._replace(outlier=firsts[trimmed.outlier])))
    every, without = (_combined(contrasts, list(some)) for some in zip(*strata, strict=True))
    weaker = np.minimum(*tails(without)) > 1.001 * np.minimum(*tails(every))
    return Tested(
        np.where(weaker, without.effect, every.effect),
        np.where(weaker, without.error, every.error),
        np.where(weaker, without.df, every.df),
        np.fmax(without.p_any, every.p_any),
        np.where(weaker, without.outlier, -1),
        every.weights,
    )


def tails(tested: Tested) -> tuple[Doubles, Doubles]:
    """Return the one-sided p-values for a negative and for a positive effect."""
    from scipy.special import stdtr

    t = tested.effect / tested.error
    return stdtr(tested.df, t), stdtr(tested.df, -t)


def interval(tested: Tested, alpha: float) -> tuple[Doubles, Doubles]:
    """Return the ends of each effect's confidence interval."""
    from scipy.special import stdtrit

    reach = stdtrit(tested.df, 1 - alpha / 2) * tested.error
    return tested.effect - reach, tested.effect + reach


def _invert(information: Doubles, ridges: Doubles) -> tuple[Doubles, Doubles]:
    """Return the inverses, and the projections on the directions that have no information."""
    ridge = np.where(ridges > 0, ridges, 1)[:, None, None]
    inverse = np.linalg.inv(information + ridge * np.eye(information.shape[-1]))
    return inverse.astype(np.float64, copy=False), ridge * inverse


def _members(numbers: Indices) -> Doubles:
    return np.array(numbers == np.arange(numbers.max() + 1)[:, None], np.float64)


def _subject_means(
    design: Doubles, values: Doubles, weights: Doubles, subjects: Indices
) -> tuple[Doubles, Doubles, Doubles]:
    """Return each subject's total weight, and its weighted means of the design and the values."""
    member = _members(subjects)
    totals = weights @ member.T
    shares = weights / np.where(totals > 0, totals, 1)[:, subjects]
    return totals, member @ (shares[..., None] * design), (shares * values) @ member.T


def _telling(data: Measured, fit: Solution) -> NDArray[np.bool_]:
    """Mark the rows whose residuals tell of the variance."""
    sums = (fit.residuals**2 / (data.relative + data.known)).sum(axis=1)
    rows = np.flatnonzero((fit.df > 0) & (sums > _TINY))
    telling = np.zeros(len(sums), np.bool_)
    # A population and its complement have the same residuals, and are one piece of evidence.
    telling[rows[np.unique(sums[rows].astype(np.float32), return_index=True)[1]]] = True
    return telling


def _prior(data: Measured, fit: Solution) -> Prior:
    """Match the mean and the variance of the rows' log variances.

    A row counts by the share of its variance that is biological, as it tells only of that part.
    """
    from scipy.special import digamma, zeta

    rows = _telling(data, fit)
    if rows.sum() < 2:
        return _NO_PRIOR
    squares, df = fit.residuals[rows] ** 2, fit.df[rows]
    relative, known = data.relative[rows], data.known[rows]
    bias, noise = digamma(df / 2) - np.log(df / 2), zeta(2, df / 2)
    present = np.isfinite(known).sum(axis=1)
    centre = step = 1.0
    for _ in range(12):
        centre *= step
        weights = 1 / (centre * relative + known)
        ratios = (squares * weights).sum(axis=1) / df
        share = centre * (relative * weights).sum(axis=1) / present
        logs, say = np.log(ratios) - bias, share**2 / (share**2).sum()
        step = np.exp(say @ logs / max(say @ share, 0.5))
        if abs(step - 1) < 1e-6 or centre * step < _TINY:
            break
    # A row that varies far more than counting explains is biological, however few its cells.
    own = 1 - (1 - share) / np.maximum(ratios, 1)
    logs, say = logs + np.log(own / share), own**2 / (own**2).sum()
    centre *= np.exp(say @ logs)
    excess = say @ ((logs - say @ logs) ** 2 / max(1 - say @ say, 1e-9) - noise)
    # A few rows cannot show that variances are alike, so their spread is at least its own error.
    error = np.sqrt(say**2 @ (2 * noise**2 + 6 * zeta(4, df / 2)))
    spread = min(max(excess, error) / (say @ own**2), 1e4)
    # Newton's steps on 1 / trigamma, which is nearly straight. scipy's solvers import slowly.
    half = 0.5 + 1 / spread
    for _ in range(20):
        half += zeta(2, half) * (zeta(2, half) / spread - 1) / (2 * zeta(3, half))
    # Nor is their centre known: each other row is worth a degree of freedom at most.
    return Prior(centre * np.exp(digamma(half)) / half, min(2 * half, 1 / (say @ say) - 1))


def _biological(data: Measured, fit: Solution, prior: Prior) -> Doubles:
    """Find the variance at which the squares of row and prior equal their degrees of freedom.

    Their sum is concave in the precision, so Newton's steps from zero never overshoot.
    """
    present = np.isfinite(data.known)
    squares, known = fit.residuals**2, np.where(present, data.known, 0)
    df, precision = np.maximum(fit.df + prior.df, 1), np.zeros(len(squares))
    for _ in range(6 if known.any() else 1):
        spread = data.relative + known * precision[:, None]
        total = precision * ((squares / spread).sum(axis=1) + prior.df * prior.variance)
        slope = (squares * data.relative / spread**2).sum(axis=1) + prior.df * prior.variance
        precision = np.minimum(precision + (df - total) / (slope + _TINY), 1 / _TINY)
    return 1 / precision


def _strata(
    design: Doubles, data: Measured, groups: Indices, subjects: Indices | None, ridge: float
) -> tuple[_Stratum, _Stratum]:
    """Fit all the values, and then all but the one in each row that is a clear outlier."""
    from scipy.special import stdtr

    weights = data.weights(np.full(len(data.values), 0.1))
    for _ in range(2):
        fit = solve(design, data.values, weights, subjects, ridge)
        biological, prior = moderate(data, fit)
        weights = data.weights(biological)

    fit = solve(design, data.values, weights, subjects, ridge)
    residuals = fit.residuals * np.sqrt(weights)
    free = (1 - _leverage(fit, weights, subjects)) * (weights > 0)
    # A row whose variance comes from counting says little of the biological one.
    share = np.where(weights > 0, biological[:, None] * data.relative * weights, 1).min(axis=1)
    say = share**2 * _telling(data, fit)
    members = _members(groups)
    spread = freedom.spread(residuals, free, members, say)
    doubt = data.doubt / 2 + spread.doubt
    # A row with missing values is a rare population's, which the others say less about.
    borrowed = prior.df * fit.df.clip(0) / max(fit.df.max(initial=0), 1)

    def stratum(fit: Solution, weights: Doubles, outlier: Indices) -> _Stratum:
        df = fit.df + borrowed
        return _Stratum(fit, weights, df / (1 + df * doubt), outlier, members, spread)

    whole = stratum(fit, weights, np.full(len(weights), -1))
    worst = _worst(data.values, weights, residuals**2 / np.maximum(free, 1e-6))
    chosen = np.arange(weights.shape[1]) == worst[:, None]
    rest = data._replace(known=np.where(chosen, np.inf, data.known))
    fit = solve(design, data.values, rest.weights(biological), subjects, ridge)
    lighter = data.weights(_biological(rest, fit, prior))
    # What a value adds to the sum of squares is its squared residual in the fit without it.
    gain = (whole.fit.residuals**2 - fit.residuals**2) * weights
    with np.errstate(invalid="ignore"):
        t = np.sqrt(gain.sum(axis=1) * (lighter * chosen).sum(axis=1) / (weights * chosen).sum(1))
    clear = 2 * stdtr(whole.df - 1, -t) * (weights > 0).sum(axis=1) < _OUTLIER
    trimmed = np.where(clear[:, None], lighter * ~chosen, weights)
    fit = solve(design, data.values, trimmed, subjects, ridge)
    return whole, stratum(fit, trimmed, np.where(clear, worst, -1))


def _leverage(fit: Solution, weights: Doubles, subjects: Indices | None) -> Doubles:
    """Return the share that each value has in its own fitted value."""
    leverage = np.zeros_like(weights)
    if subjects is not None:
        totals = weights @ _members(subjects).T
        leverage = weights / np.where(totals > 0, totals, 1)[:, subjects]
    return np.array(leverage + weights * ((fit.design @ fit.inverse) * fit.design).sum(axis=-1))


def _worst(values: Doubles, weights: Doubles, sizes: Doubles) -> Indices:
    """Return the observation in each row whose studentised residual has the largest of `sizes`."""
    # The two values of a pair tie. The one farther from the row's centre is the odd one.
    tied: NDArray[np.bool_] = sizes >= 0.9999 * sizes.max(axis=1, keepdims=True)
    centre = (weights * values).sum(axis=1) / (weights.sum(axis=1) + _TINY)
    return np.array(np.where(tied, np.abs(values - centre[:, None]), -1).argmax(axis=1))


def _combined(contrasts: Doubles, strata: list[_Stratum]) -> Tested:
    """Weight the strata by their information, with Satterthwaite's degrees of freedom."""
    from scipy.special import fdtrc

    # Values with no degrees of freedom give an effect and no test, and only if nothing else does.
    testable = np.any([s.df > 0 for s in strata], axis=0)
    used = [((s.df > 0) | ~testable)[:, None, None] for s in strata]
    parts = [s.fit.information * use for s, use in zip(strata, used, strict=True)]
    score = np.sum([s.fit.score * use for s, use in zip(strata, used, strict=True)], axis=0)
    inverse, unknown = _invert(np.sum(parts, axis=0), _RIDGE * strata[0].weights.sum(axis=1))
    estimable = ((contrasts @ unknown) * contrasts).sum(axis=-1) < 1e-3
    maps = contrasts @ inverse
    effect = (maps @ score)[..., 0] * estimable
    covariance = maps @ contrasts.T
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    doubt = np.sum(
        [
            (((maps @ part) * maps).sum(axis=-1) / variance) ** 2 / np.maximum(s.df, 1e-9)[:, None]
            for s, part in zip(strata, parts, strict=True)
        ],
        axis=0,
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        apart, doubt_apart = _by_group([maps * use for use in used], strata)
        # The larger of the two variances counts, and the fewer degrees of freedom.
        lacking = (variance - np.diagonal(apart, axis1=1, axis2=2)).clip(0)
        covariance = apart + lacking[..., None] * np.eye(len(contrasts))
        variance = np.diagonal(covariance, axis1=1, axis2=2)
        df = np.where(estimable & testable[:, None], 1 / np.fmax(doubt, doubt_apart), np.nan)
        both = estimable[:, None] & estimable[..., None]
        covariance = np.where(both, covariance, np.eye(len(contrasts)))
        squares = (effect * np.linalg.solve(covariance, effect[..., None])[..., 0]).sum(axis=1)
        count = estimable.sum(axis=1)
        p_any = fdtrc(count, np.fmin.reduce(df, axis=1), squares / count)
    outlier = strata[0].outlier
    outlier = np.where(outlier < 0, strata[-1].outlier, outlier)[:, None]
    error = np.sqrt(np.where(estimable, variance, np.nan))
    return Tested(np.where(estimable, effect, np.nan), error, df, p_any, outlier, strata[0].weights)


def _by_group(maps: list[Doubles], strata: list[_Stratum]) -> tuple[Doubles, Doubles]:
    """Give each group its own variance, as Welch's test does.

    Returns the contrasts' covariance, and the reciprocal of their degrees of freedom.
    """
    covariances, doubts = [], []
    for own, s in zip(maps, strata, strict=True):
        scales = np.sqrt(s.weights * (s.spread.ratios @ s.members))
        pulls = own @ s.fit.design.swapaxes(-1, -2) * scales[:, None]
        covariances.append(pulls @ pulls.swapaxes(-1, -2))
        # Welch's degrees of freedom would rise just where a small group's variance came out low.
        parts = pulls**2 @ s.members.T
        doubts.append(parts.sum(axis=-1) * (parts / s.spread.df[:, None]).sum(axis=-1))
    covariance = np.sum(covariances, axis=0)
    return covariance, np.sum(doubts, axis=0) / np.diagonal(covariance, axis1=1, axis2=2) ** 2
