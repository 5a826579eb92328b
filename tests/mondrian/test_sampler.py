"""The prior and the Markov chains, against their exact laws."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from cytarium.mondrian.chains import CutLaw, Forest, Leaves, Sampler, Training, TreeLaw, draw_trees
from cytarium.mondrian.summary import split_rhat

DRAWS = 6000
BINS = 7


def from_prior(signs, lengths, *, lifetime=np.inf, decisive=False, bounds=(1, 127)):
    signs = np.array(signs, np.int8)
    law = TreeLaw(np.array(lengths, float), lifetime, (100, 20, 20), 1, decisive)
    return draw_trees(signs, law, CutLaw((5, 2), [bounds] * signs.shape[1]), DRAWS, 1)


def roots(forest):
    starts = [span.start for span in forest.spans]
    return forest.nodes[starts, 0], forest.cuts[starts]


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


def test_a_blank_row_goes_both_ways_in_the_paper_and_one_way_when_decisive():
    decisive = from_prior([[1], [0]], [1], decisive=True)
    assert decisive.nodes.tolist() == [[0, 1], [-1, 1], [-1, 0]] * DRAWS
    paper = from_prior([[1], [0]], [1], lifetime=0.3)
    assert np.mean([span.stop - span.start for span in paper.spans]) > 4


def test_bounds_hold_in_the_prior():
    assert set(roots(from_prior([[1], [-1]], [1], bounds=(90, 92)))[1]) == {90, 91, 92}


def leaf_likelihood(cells, leaves):
    if not (count := len(cells)):
        return 0.0
    centred, identity = cells - cells.mean(axis=0), np.eye(cells.shape[1])
    scatter = centred.T @ centred * (1 if leaves.full else identity)
    covariance = (scatter + leaves.ballast * leaves.broad * identity) / (count + leaves.ballast)
    volume = np.linalg.slogdet(covariance + leaves.floor * identity)[1]
    return count * (leaves.weighted * np.log(count) - volume / 2)


def cut_prior(cut, low, high, shape):
    if not low < cut < high:
        return 0.0
    masses = stats.beta(*shape).pdf(np.arange(1, high - low) / (high - low))
    return masses[cut - low - 1] / masses.sum()


@pytest.mark.parametrize(("full", "weighted"), [(False, True), (True, False)])
def test_draws_follow_the_exact_posterior_of_a_tiny_problem(full, weighted):
    rng = np.random.default_rng(3)
    cells = rng.integers(0, BINS, (9, 2)).astype(np.uint8)
    affinity = rng.normal(0, 0.3, (9, 4)).astype(np.float32)
    leaves = Leaves(full, weighted, floor=0.5, broad=2, ballast=1)
    # A cut on the first marker; then one on the second below it, and on the first again above it.
    tree = np.array([[0, 0], [1, -1], [-1, 0], [-1, 1], [0, 1], [-1, 2], [-1, 3]], np.int32)

    exact = {}
    for root, left, right in itertools.product(range(1, BINS), repeat=3):
        prior = cut_prior(root, 0, BINS, (5, 5)) * cut_prior(left, 0, BINS, (2, 5))
        prior *= cut_prior(right, root, BINS, (5, 2))
        leaf = np.where(cells[:, 0] < root, cells[:, 1] >= left, 2 + (cells[:, 0] >= right))
        fit = sum(leaf_likelihood(cells[leaf == k].astype(float), leaves) for k in range(4))
        exact[root, left, right] = prior * np.exp(fit + affinity[range(9), leaf].sum())

    start = Forest(np.tile(tree, (DRAWS, 1)), np.tile(np.uint8([1, 6, 0, 0, 2, 0, 0]), DRAWS))
    sampler = Sampler(CutLaw((5, 2), [(1, BINS - 1)] * 2, BINS), leaves)
    draws, _ = sampler.run(start, Training(cells, np.ones(9, np.float32), affinity), 10, 0)
    seen = Counter(map(tuple, draws[-1].reshape(DRAWS, -1)[:, [0, 1, 4]].tolist()))

    expected = DRAWS * np.array(list(exact.values())) / sum(exact.values())
    observed, common = np.array([seen[state] for state in exact]), expected > 5
    assert common.sum() > 20
    assert not observed[expected == 0].any()
    pooled = [np.r_[counts[common], counts[~common].sum()] for counts in (observed, expected)]
    assert stats.chisquare(*pooled).pvalue > 1e-3


def test_rhat_tells_chains_that_agree_from_those_that_do_not():
    draws = np.random.default_rng(0).normal(60, 3, (200, 4, 3)).round()
    draws[:, 0, 1] += 15
    draws[:, :, 2] = 60
    agreeing, stuck, still = split_rhat(draws)
    assert agreeing < 1.02 and stuck > 2 and still == 1
