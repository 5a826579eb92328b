"""The trees of a fitted model: a draw of each one's cuts, and the MAP tree with its uncertainty."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian.cuts import expected, quantile
from cytarium.mondrian.fit import Fit
from cytarium.mondrian.forest import Forest
from cytarium.mondrian.grid import PLACES, Doubles, Indices, Mask
from cytarium.mondrian.priors import DEPTHS, SIGNIFICANT

# A wall is added to a leaf of the MAP tree if it puts right this part of the leaf's cells.
_WORTH = 0.01
# A cut divides cells if this many lie on each side.
_CELLS = 10


@dataclass(frozen=True)
class TreeSummary:
    """A leaf of these trees holds a type, or the number of types for none."""

    forest: Forest
    tree: Forest
    """The one tree that best stands for the model."""
    intervals: Doubles
    """For each of its nodes, the places between which 95% of the posterior lies."""
    rhat: Doubles
    centres: Doubles
    """The usual place of each boundary's cuts."""
    unclear: Indices
    """(type, marker, whether the marker has one peak), where the data show no cut."""

    @classmethod
    def of(cls, fit: Fit, places: Floats, labels: Indices) -> Self:
        """Summarize a fit, given some aligned cells and the types that it gives them."""
        boxes, rng = fit.boxes, np.random.default_rng(fit.settings.stream(2))
        nodes = np.flatnonzero(fit.forest.nodes[:, 0] >= 0)
        drawn, likely = np.zeros((2, len(fit.forest.nodes)))
        for index, model in enumerate(fit.models):
            own = nodes[fit.mixture_of_cut == index]
            chances = model.posterior(fit.branches[index])
            drawn[own] = quantile(chances, rng.random(len(chances)))
            likely[own] = expected(chances)
        places, few = places[boxes.markers], slice(None, None, len(labels) // 3000 + 1)
        worth = np.bincount(labels)[labels[few]] ** -0.5
        forest = replace(fit.forest, places=likely)
        named = boxes.labels[forest.nodes[forest.leaves(places[:, few]), 1]]
        best = list(forest.trees())[np.argmax([worth[row].sum() for row in named == labels[few]])]
        tree = Forest(np.array(list(_walled(best, fit, places, labels)), np.int32), np.zeros(0))
        cuts, branches = tree.nodes[:, 0] >= 0, tree.branches(boxes.signs)
        chances = np.array([model.posterior(branches) for model in fit.models])
        ends, rhat = np.zeros((len(cuts), 3)), np.ones(len(cuts))
        ends[cuts] = quantile(chances.mean(axis=0)[:, None], np.array([0.5, 0.025, 0.975]))
        means = expected(chances)
        within = (chances * (PLACES - means[..., None]) ** 2).sum(axis=2).mean(axis=0) + 1
        # The mixtures' priors differ on purpose, as do their quantiles of a control.
        leans = np.var([model.lean for model in fit.models], axis=0)[branches.boundaries]
        rhat[cuts] = np.sqrt(1 + np.maximum(means.var(axis=0) - leans, 0) / within)
        rhat[np.flatnonzero(cuts)[~fit.free[boxes.markers[branches.boundaries]]]] = 1
        names = np.r_[boxes.labels, fit.training.types]
        return cls(
            Forest(fit.forest.nodes, drawn).named(names),
            Forest(tree.nodes, ends[:, 0]).named(names),
            ends[:, 1:],
            rhat,
            fit.centres(),
            _unclear(fit),
        )


def _walled(tree: Forest, fit: Fit, places: Floats, labels: Indices) -> Iterator[tuple[int, int]]:
    """Return the tree's nodes, with the walls added that keep other cells out of a leaf."""
    (rows, at), leaves, cuts = (
        fit.boxes.entries,
        tree.leaves(places)[0],
        fit.mixtures.cuts.mean(axis=0),
    )
    signs = fit.boxes.signs[rows, at]

    def leaf(row: int, walls: Indices, cells: Indices) -> Iterator[tuple[int, int]]:
        outside = (places[at[walls]][:, cells] >= cuts[walls, None]) != (signs[walls, None] > 0)
        gains = (outside * np.where(labels[cells] == fit.boxes.labels[row], -1, 1)).sum(axis=1)
        if gains.max(initial=0) < max(3, _WORTH * len(cells)):
            yield -1, row
            return
        wall, rest = walls[gains.argmax()], list(leaf(row, walls, cells[~outside[gains.argmax()]]))
        none = [(-1, len(fit.boxes.signs))]
        yield at[wall], 0
        yield from none + rest if signs[wall] > 0 else rest + none

    nodes = enumerate(tree.nodes.tolist())

    def branch(path: list[int]) -> Iterator[tuple[int, int]]:
        node, (boundary, row) = next(nodes)
        if boundary < 0:
            unused = np.flatnonzero((rows == row) & ~np.isin(at, path))
            yield from leaf(row, unused, np.flatnonzero(leaves == node))
            return
        yield boundary, 0
        for _ in range(2):
            yield from branch([*path, boundary])

    return branch([])


def _unclear(fit: Fit) -> Indices:
    """Find the walls that most mixtures put through cells with no valley, or past the only peak."""
    boxes, walls, (rows, at) = fit.boxes, fit.walls(), fit.boxes.entries
    signs, votes = boxes.signs[rows, at], np.zeros(len(rows))
    lone = np.array([reading.peak[at] for reading in fit.readings])
    for model, cuts, peak in zip(fit.models, fit.mixtures.cuts, lone, strict=True):
        members = model.members(walls)
        heights = model.histograms(walls, members)
        beyond: Mask = signs[:, None] != model.sides[:, at].T
        both = np.minimum(
            *(model.histograms(walls, members & (beyond == b)).max(axis=1) for b in (0, 1))
        )
        near = np.abs(PLACES - cuts[:, None]) <= 2 * model.spread[at, None]
        parted = np.where(near, _core.valleys(heights, SIGNIFICANT), 1).min(axis=1) < DEPTHS[0]
        contested = ((signs * peak < 0) | (both >= _CELLS)) & (heights.max(axis=1) >= _CELLS)
        votes += contested & ~parted
    flagged = (2 * votes > len(fit.models)) & fit.free[boxes.markers[at]]
    found = np.c_[boxes.labels[rows], boxes.markers[at], (lone != 0).mean(axis=0) > 0.5]
    return np.unique(found[flagged], axis=0)
