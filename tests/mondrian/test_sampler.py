"""The prior and the Markov chains, against their exact laws."""

import itertools
from collections import Counter

import numpy as np
from scipy import stats

from cytarium import _core
from cytarium.mondrian.forest import Forest
from cytarium.mondrian.paper import split_rhat

DRAWS = 6000
BINS = 7


def from_prior(signs, lengths, *, lifetime=np.inf, sides=None, bounds=(1, 127)):
    signs = np.array(signs, np.int8)
    drawn = _core.draw_trees(
        signs,
        sides=None if sides is None else np.array(sides, np.int8),
        lengths=lengths,
        lifetime=lifetime,
        gamma=(100, 20, 20),
        per_blank=1,
        prior=_core.CutPrior(bins=128, phi=(5, 2), bounds=[bounds] * signs.shape[1]),
        trees=DRAWS,
        seed=1,
    )
    return Forest(drawn.nodes, drawn.cuts)


def roots(forest):
    starts = np.flatnonzero(np.diff(forest.tree_of_node, prepend=-1))
    return forest.nodes[starts, 0], forest.places[starts]


def test_markers_are_drawn_by_gamma_times_length_and_cuts_by_their_beta_law():
    # Both signs; only low; only high; constant.
    markers, cuts = roots(from_prior([[1, -1, 0, 1], [-1, 0, 1, 1]], [1, 2, 3, 9]))
    rates = np.array([100 * 1, 20 * 2, 20 * 3])
    assert stats.chisquare(np.bincount(markers), DRAWS * rates / rates.sum()).pvalue > 1e-3
    for marker, shape in enumerate([(5, 5), (2, 5), (5, 2)]):
        own = cuts[markers == marker]
        places = (own + np.random.default_rng(0).uniform(-0.5, 0.5, len(own))) / 128
        assert stats.kstest(places, stats.beta(*shape).cdf).pvalue > 1e-3


def test_the_lifetime_is_spent_at_an_exponential_rate():
    markers, _ = roots(from_prior([[1], [-1]], [2], lifetime=0.004))
    assert stats.binomtest((markers < 0).sum(), DRAWS, np.exp(-200 * 0.004)).pvalue > 1e-3


def test_a_blank_row_goes_both_ways_in_the_paper_and_otherwise_where_its_cells_are():
    opposite = from_prior([[1], [0]], [1], sides=[[0], [0]])
    assert opposite.nodes.tolist() == [[0, 1], [-1, 1], [-1, 0]] * DRAWS
    routed = from_prior([[1], [-1], [0]], [1], sides=[[1], [-1], [1]])
    assert set(routed.nodes[1::3, 1]) == {1} and set(routed.nodes[2::3, 1]) == {0, 2}
    paper = from_prior([[1], [0]], [1], lifetime=0.3)
    assert len(paper.nodes) > 4 * DRAWS


def test_bounds_hold_in_the_prior():
    assert set(roots(from_prior([[1], [-1]], [1], bounds=(90, 92)))[1]) == {90, 91, 92}


def leaf_likelihood(cells):
    if not (count := len(cells)):
        return 0.0
    centred, identity = cells - cells.mean(axis=0), np.eye(cells.shape[1])
    covariance = (centred.T @ centred + 800 * identity) / (count + 2) + identity
    return -count * np.linalg.slogdet(covariance)[1] / 2


def cut_prior(cut, low, high, shape):
    if not low < cut < high:
        return 0.0
    masses = stats.beta(*shape).pdf(np.arange(1, high - low) / (high - low))
    return masses[cut - low - 1] / masses.sum()


def test_draws_follow_the_exact_posterior_of_a_tiny_problem():
    rng = np.random.default_rng(3)
    cells = rng.integers(0, BINS, (9, 2)).astype(np.uint8)
    # A cut on the first marker; then one on the second below it, and on the first again above it.
    tree = np.array([[0, 0], [1, -1], [-1, 0], [-1, 1], [0, 1], [-1, 2], [-1, 3]], np.int32)

    exact = {}
    for root, left, right in itertools.product(range(1, BINS), repeat=3):
        prior = cut_prior(root, 0, BINS, (5, 5)) * cut_prior(left, 0, BINS, (2, 5))
        prior *= cut_prior(right, root, BINS, (5, 2))
        leaf = np.where(cells[:, 0] < root, cells[:, 1] >= left, 2 + (cells[:, 0] >= right))
        fit = sum(leaf_likelihood(cells[leaf == k].astype(float)) for k in range(4))
        exact[root, left, right] = prior * np.exp(fit)

    start = np.tile(tree, (DRAWS, 1)), np.tile(np.uint8([1, 6, 0, 0, 2, 0, 0]), DRAWS)
    law = _core.CutPrior(bins=BINS, phi=(5, 2), bounds=[(1, BINS - 1)] * 2)
    draws = _core.draw_cuts(*start, prior=law, bins=cells, sweeps=20, seed=0).cuts
    seen = Counter(map(tuple, draws[-1].reshape(DRAWS, -1)[:, [0, 1, 4]].tolist()))

    expected = DRAWS * np.array(list(exact.values())) / sum(exact.values())
    observed, common = np.array([seen[state] for state in exact]), expected > 5
    assert common.sum() > 15
    assert not observed[expected == 0].any()
    pooled = [np.r_[counts[common], counts[~common].sum()] for counts in (observed, expected)]
    assert stats.chisquare(*pooled).pvalue > 1e-3


def test_rhat_tells_chains_that_agree_from_those_that_do_not():
    draws = np.random.default_rng(0).normal(60, 3, (200, 4, 3)).round()
    draws[:, 0, 1] += 15
    draws[:, :, 2] = 60
    agreeing, stuck, still = split_rhat(draws)
    assert agreeing < 1.02 and stuck > 2 and still == 1
