"""The per-cell kernels, against float64 formulas."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, softmax


def votes_by_expression(gates, cells):
    labels = [cells.select(tree.expr()).to_series().to_numpy() for tree in gates.posterior_trees]
    return np.array([np.mean([own == name for own in labels], axis=0) for name in gates.cell_types])


def columns_of(cells, gates):
    return list(cells.select(gates.markers).to_numpy().astype(np.float32).T)


def test_votes_are_those_of_the_trees_in_the_datas_units(lineages):
    cells, _, gates = lineages
    shares = replace(gates._gates, emissions=None).probabilities(columns_of(cells, gates))
    assert_allclose(shares, votes_by_expression(gates, cells), atol=1e-6)


def test_probabilities_match_their_formula(lineages):
    cells, _, gates = lineages
    grid, e = gates._gates.grid, gates._gates.emissions
    places = (cells.select(gates.markers).to_numpy() - grid.origin) * grid.scale - 0.5
    start, end = e.ramps[:, None, :, 0], e.ramps[:, None, :, 1]
    low, high = np.clip((places - start) / (end - start), 0, 1) ** 2
    against = (e.signs < 0) @ low.T + (e.signs > 0) @ high.T
    offsets = np.clip(places, 0, 127) - e.means[:, None]
    distances = (np.einsum("rij,rcj->rci", e.whitening, offsets) ** 2).sum(axis=2)
    shares = e.sharing[:, :3] @ votes_by_expression(gates, cells)
    scores = e.offsets[:, None] - e.power * np.log1p(distances) - e.strictness * against
    scores += e.anchor * np.log(shares + e.slack)
    doubt = e.distrust * expit(e.sparse - scores.max(axis=0))
    kept = expit(e.steepness * (1 - against * (1 + 8 * doubt) / e.tolerances[:, None])) / (
        1 + doubt
    )
    got = gates._gates.probabilities(columns_of(cells, gates))
    assert_allclose(got, softmax(scores, axis=0) * kept, atol=1e-4)


def test_moments_are_student_t_weighted(lineages):
    cells, _, gates = lineages
    e = gates._gates.emissions
    bins = gates._gates.grid.binned(np.stack(columns_of(cells, gates), axis=1))
    shares = np.random.default_rng(0).uniform(0.01, 1, (len(e.means), len(bins))).astype("f")
    for row, (size, mean, scatter) in enumerate(zip(*e.moments(bins, shares), strict=True)):
        distances = (((bins - e.means[row]) @ e.whitening[row].T) ** 2).sum(axis=1)
        weights = shares[row] / (1 + distances)
        assert size == pytest.approx(shares[row].sum(), rel=1e-5)
        assert_allclose(mean, np.average(bins, axis=0, weights=weights), rtol=1e-4)
        assert_allclose(scatter, np.cov(bins.T, aweights=weights, ddof=0), rtol=1e-3, atol=1e-2)


@given(start=st.integers(0, 4000), length=st.integers(0, 2500))
def test_a_cells_result_does_not_depend_on_its_batch(lineages, start, length):
    cells, _, gates = lineages
    assert gates.predict(cells.slice(start, length)).equals(
        gates.predict(cells).slice(start, length)
    )
