"""Fitting the emissions by expectation-maximization, anchored on the trees' votes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.emissions import Emissions
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Doubles
from cytarium.mondrian.review import LONG_ROW
from cytarium.mondrian.survey import ENOUGH_LABELS, Survey
from cytarium.mondrian.table import nesting

STEPS = 20

# The weights of the evidence. While learning, votes count little, so that the densities can mend
# the trees' errors. Afterwards all is tempered, which makes the probabilities calibrated.
_LEARNING = {"temper": 1.0, "anchor": 0.6, "slack": 0.01, "strictness": 1.5, "distrust": 0.0}
_PREDICTING: dict[str, Any] = {
    "temper": 0.58,
    "anchor": 1.0,
    "slack": 0.03,
    "strictness": 1.0,
    "distrust": 0.2,
}
# The contradictions at which a cell is as likely to fit no row: while learning, so that a density
# comes from clean cells, and then for a short row, and for a long one of up to ten signs.
_CLEAN, _SHORT, _LONG = 0.5, 0.75, 2.3
# What each unit of unease takes from a cell's log share in a type.
_UNEASE = 3.0
# Together, a type's labelled cells weigh this many times as much as its others.
_LABELS = 3.0
# Nested rows pool their votes if the trees confuse this part of them.
_CONFUSED = 0.3
# A row holds a fringe if it has under this part of its populations. It fits its cells under the
# second count of strict contradictions, and misnames them if another row does better by the third.
_FRINGE, _FITS, _BETTER = 0.1, 0.15, 0.5
# A row with this share of all cells is never taken for absent: the levels would be likelier wrong.
_MAJOR = 0.05


def refine(gates: Gates, survey: Survey, degrees: float, advance: Callable[[float], None]) -> Gates:
    """Return `gates`, whose trees so far only vote, with emissions."""
    types, columns = len(survey.signs), survey.sample.columns()
    signs = np.concatenate([survey.signs, survey.strangers])
    named = np.arange(len(signs)) < types

    def tolerances(of_types: float | Doubles) -> Floats:
        return np.where(named, of_types, np.inf).astype(np.float32)

    sharing = _sharing(gates.probabilities(columns), survey)
    ramps = survey.levels.lenient.ends
    emissions = Emissions.blank(signs, ramps, tolerances(_CLEAN), sharing, degrees, **_LEARNING)
    current = replace(emissions, sizes=named.astype(float))
    ease = np.exp(-_UNEASE * survey.unease.T).take(survey.population, axis=1)
    strangers = np.flatnonzero(survey.stranger >= 0)
    labelled = np.flatnonzero(survey.sample.known >= 0)
    known = survey.sample.known[labelled]
    counts = np.bincount(known, minlength=len(signs))
    for step in range(STEPS):
        shares = replace(gates, emissions=current).probabilities(columns)
        total = shares[:types].sum(axis=0) * survey.weights
        shares[:types] *= ease
        shares[:types] *= total / (shares[:types].sum(axis=0) + 1e-20)
        shares[types:] = shares[:, strangers] = shares[:, labelled] = 0
        shares[types + survey.stranger[strangers], strangers] = survey.weights[strangers]
        sizes = shares.sum(axis=1, dtype=np.float64) + counts
        each = _LABELS * sizes / np.maximum(counts, ENOUGH_LABELS)
        shares[known, labelled] = np.maximum(each, 1)[known]
        emissions = emissions.refitted(survey.bins, shares, sizes)
        if step in (STEPS // 2, STEPS - 2):
            absent = _absent(emissions, shares, survey) & named & (counts == 0)
            emissions = replace(emissions, sizes=emissions.sizes * ~absent)
        current = emissions
        advance(1)

    lengths = np.count_nonzero(signs, axis=1)
    long = lengths >= LONG_ROW
    allowed = tolerances(np.where(long, _LONG * np.maximum(lengths / 10, 1), _SHORT))
    # A short row means each of its signs, so its markers are judged strictly.
    ramps = np.where(signs[named & ~long].any(axis=0)[:, None], survey.levels.strict.ends, ramps)
    return replace(
        gates, emissions=replace(emissions, ramps=ramps, tolerances=allowed, **_PREDICTING)
    )


def _sharing(votes: Floats, survey: Survey) -> Floats:
    """Return how much a vote for each row (second axis) counts for each row."""
    types = len(votes)
    sharing = np.eye(types + len(survey.strangers), dtype=np.float32)
    # The trees send a stranger to some type, so every vote counts for the strangers too.
    sharing[types:, :types] = 1
    for pair in np.argwhere(nesting(survey.signs)):
        if votes[pair].min(axis=0).sum() > _CONFUSED * votes[pair].sum(axis=1).min():
            sharing[pair, pair[::-1]] = 1
    return sharing


def _absent(emissions: Emissions, shares: Floats, survey: Survey) -> NDArray[np.bool_]:
    """Return the rows that hold no cell, or only cells that another row's signs describe better.

    A row that holds just the fringe of a population is judged strictly.
    """
    signs, empty = emissions.signs, emissions.sizes < 0.5
    lenient = np.where(empty, np.inf, survey.levels.lenient.count(emissions.means, signs))
    strict = survey.levels.strict.count(emissions.means, signs)
    fits = strict < _FITS
    misnamed = lenient.diagonal() > lenient.min(axis=1) + _BETTER
    # Cells with all the signs of a row that adds a high marker to this one's are that row's.
    added = (signs > 0) & (signs[:, None] == 0)
    high = (emissions.means > survey.levels.strict.thresholds())[:, None]
    theirs = nesting(signs) & added.any(axis=2) & (added <= high).all(axis=2) & fits & ~empty
    misnamed |= theirs.any(axis=1)

    held = np.stack([np.bincount(survey.population, row) for row in shares])
    parts = held / (np.bincount(survey.population, survey.weights) + 1e-9)
    fringe = (held * parts).sum(axis=1) < _FRINGE * held.sum(axis=1)
    for split in survey.splits():
        fringe[: len(split.rows)] &= ~(split.rows & split.forced)
    others = np.where(empty | np.eye(len(signs), dtype=bool), np.inf, strict).min(axis=1)
    doubtful = ~fits.diagonal() & (strict.diagonal() > others - _BETTER)
    minor = emissions.sizes < _MAJOR * emissions.sizes.sum()
    return np.asarray(empty | (minor & (misnamed | (fringe & doubtful))))
