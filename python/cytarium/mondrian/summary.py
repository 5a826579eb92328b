"""The MAP tree: the one tree that best stands for the fit, with the uncertainty of its cuts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium.mondrian.chains import Forest, Sampler, Training
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import PLACES, Bins, Doubles, histograms
from cytarium.mondrian.sample import Sample, chances
from cytarium.mondrian.settings import Settings

_CELLS = 8000
# The chains on the MAP tree, their sweeps, and the bins that their starts are scattered over.
_CHAINS, _WARM_UP, _DRAWS, _SCATTER = 4, 4, 16, 6
# How much a cell's log probability of a leaf's type counts, beside the leaf's own Gaussian.
_PULL = 4.0
# A cut is added to a leaf if it frees this part of a type, or unassigns this part of the leaf.
_PART_OF_TYPE, _PART_OF_LEAF = 0.25, 0.02


@dataclass(frozen=True)
class MapTree:
    forest: Forest
    """One tree. The row after the table's last is for cells of no type."""
    intervals: Doubles
    """For each node, the edges between which 95% of its draws lie."""
    rhat: Doubles


def following(gates: Gates, sample: Sample, cells: int, seed: int) -> Training:
    """Return about `cells` cells, rich in small types, that pull cuts toward the gates' labels."""
    shares = gates.type_probabilities(sample.columns())
    labels = shares.argmax(axis=0)
    weights = np.bincount(labels)[labels] ** (0.0 if gates.emissions is None else -0.5)
    kept = np.random.default_rng(seed).random(len(labels)) < chances(weights, cells)
    affinity = None
    if gates.emissions is not None:
        affinity = np.ascontiguousarray(_PULL * np.log(shares[:, kept].T + 1e-3))
    bins = gates.grid.binned(sample.values[kept])
    return Training(bins, np.ones(len(bins), np.float32), affinity)


def map_tree(gates: Gates, sample: Sample, settings: Settings) -> MapTree:
    """Find the likeliest of the chains' trees, then draw its cuts in several chains."""
    sampler = settings.sampler(gates.grid, gates.limits)
    training = following(gates, sample, _CELLS, settings.stream(2))
    draws, scores = sampler.run(gates.forest, training, 2, settings.stream(3))
    best = Forest(gates.forest.nodes, draws[-1]).select([int(scores[-1].argmax())])
    if training.affinity is not None:
        best = _completed(best, gates, training.bins, training.affinity, sampler)

    starts = best.select([0] * _CHAINS)
    nowhere = replace(training, chance=np.zeros_like(training.chance))
    spread = np.repeat([1e-3] + [_SCATTER] * (_CHAINS - 1), len(best.cuts))
    scattered = sampler.run(starts, nowhere, 1, settings.stream(4), spread=spread)[0][0]
    starts = Forest(starts.nodes, scattered)
    draws, scores = sampler.run(starts, training, _WARM_UP + _DRAWS, settings.stream(5))
    chains = draws[_WARM_UP:].reshape(_DRAWS, _CHAINS, -1)
    # The lower median keeps cuts on one marker in their order.
    cuts = np.sort(chains[:, scores[_WARM_UP:].mean(axis=0).argmax()], axis=0)[(_DRAWS - 1) // 2]
    low, high = np.quantile(chains, [0.025, 0.975], axis=(0, 1))
    intervals = np.c_[np.minimum(low, cuts) - 0.5, np.maximum(high, cuts) + 0.5]
    return MapTree(Forest(best.nodes, cuts.copy()), intervals, split_rhat(chains))


def split_rhat(draws: NDArray[np.number]) -> Doubles:
    """Return Gelman and Rubin's split R-hat for draws of edges (draws by chains by cuts)."""
    half = len(draws) // 2
    halves = np.concatenate([draws[:half], draws[-half:]], axis=1, dtype=np.float64)
    # An edge stands for any place within half a bin of it.
    within = halves.var(axis=0, ddof=1).mean(axis=0) + 1 / 12
    between = halves.mean(axis=0).var(axis=0, ddof=1)
    return np.asarray(np.sqrt(np.maximum((half - 1) / half + between / within, 1)))


def _completed(
    tree: Forest, gates: Gates, bins: Bins, affinity: Floats, sampler: Sampler
) -> Forest:
    """Add the cuts that the table could not ask for, where a leaf mixes the gates' labels.

    One kind checks a sign that the path left unused, to part unassigned cells from the type's.
    The other parts two types that only their emissions tell apart.
    """
    assert gates.emissions is not None
    signs, present = gates.emissions.signs, gates.emissions.sizes > 0
    none, labels = len(gates.signs), affinity.argmax(axis=1)
    totals = np.bincount(labels, minlength=none + 1)
    lowest, highest = np.array(sampler.cut_law.bounds).T[..., None]
    allowed = (lowest <= PLACES) & (highest >= PLACES)
    nodes = iter(zip(tree.nodes.tolist(), tree.cuts.tolist(), strict=True))

    def branch(cells: NDArray[np.intp]) -> Iterator[tuple[int, int, int]]:
        (marker, second), cut = next(nodes)
        if marker < 0:
            yield from leaf(second if present[second] else none, cells)
            return
        yield marker, second, cut
        low = bins[cells, marker] < cut
        yield from branch(cells[low])
        yield from branch(cells[~low])

    def leaf(row: int, cells: NDArray[np.intp]) -> Iterator[tuple[int, int, int]]:
        counts = np.bincount(labels[cells], minlength=none + 1)
        if counts.max() > 10 * counts[row]:
            row = int(counts.argmax())
        needed = np.maximum(3, _PART_OF_TYPE * totals)
        needed[none], needed[row] = max(3, _PART_OF_LEAF * len(cells)), np.inf
        own = histograms(bins[cells[labels[cells] == row]])
        for other in np.flatnonzero(counts >= needed).tolist():
            net = histograms(bins[cells[labels[cells] == other]]) - own
            below = net.cumsum(axis=1) - net
            # The cells that are put right if the other label takes the low side, or the high one.
            gains = np.stack([below, net.sum(axis=1, keepdims=True) - below]) * allowed
            if other == none:
                gains *= np.stack([signs[row] > 0, signs[row] < 0])[..., None]
            if gains.max() >= needed[other]:
                side, marker = np.unravel_index(gains.max(axis=2).argmax(), gains.shape[:2])
                ties = np.flatnonzero(gains[side, marker] == gains.max())
                cut = int(ties[len(ties) // 2])
                low = bins[cells, marker] < cut
                if low.all() or not low.any():
                    continue
                yield int(marker), 0, cut
                yield from leaf(row if side else other, cells[low])
                yield from leaf(other if side else row, cells[~low])
                return
        yield -1, row, 0

    grown = np.array(list(branch(np.arange(len(bins)))))
    return Forest(grown[:, :2].astype(np.int32), grown[:, 2].astype(np.uint8))
