import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial import KDTree

import cytarium as cy
from cytarium import quality


def embedded(points, labels):
    return pl.DataFrame(
        points, ["embed_x", "embed_y", "embed_z"][: points.shape[1]], orient="row"
    ).with_columns(label=pl.Series(labels))


def check_against_scipy(scores, points, labels, k):
    rows = scores["row"].to_numpy()
    near = labels[KDTree(points).query(points[rows], k + 1)[1][:, 1:]]
    assert scores["label"].to_list() == labels[rows].tolist()
    assert_allclose(scores["purity"], (near == labels[rows, None]).mean(axis=1))
    tallies = (near[..., None] == np.unique(labels)).sum(axis=1)
    assert_allclose(scores["entropy"], stats.entropy(tallies, base=2, axis=1), atol=1e-12)


@given(count=st.integers(2, 900), axes=st.integers(2, 3), k=st.integers(1, 120))
def test_scores_match_scipy(count, axes, k):
    rng = np.random.default_rng(count)
    points, labels = rng.normal(size=(count, axes)).astype(np.float32), rng.integers(0, 4, count)
    scores = quality.neighborhoods(points, labels, k=k, cells=200)
    assert scores["row"].n_unique() == min(count, 200)
    check_against_scipy(scores, points, labels, min(k, count - 1))
    assert scores.equals(quality.neighborhoods(embedded(points, labels), "label", k=k, cells=200))


def test_neighbours_come_from_all_cells_at_any_batching_and_thread_count(tmp_path):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(600_000, 2)).astype(np.float32)
    labels = (3 * points[:, 0] + rng.normal(size=len(points)) > 0).astype(int)
    frame = embedded(points, labels)
    scores = quality.neighborhoods(frame, "label", cells=300)
    check_against_scipy(scores, points, labels, 100)
    frame.write_parquet(tmp_path / "cells.parquet", row_group_size=50_000)
    cy.set_threads(1)
    try:
        lazy = quality.neighborhoods(
            pl.scan_parquet(tmp_path / "cells.parquet"), "label", cells=300
        )
    finally:
        cy.set_threads(None)
    assert lazy.equals(scores)
    assert quality.knn_purity(frame, "label", cells=300) == pytest.approx(scores["purity"].mean())


def test_ties_favour_no_label_when_rows_are_sorted_by_label():
    labels = np.repeat(["a", "b"], 100_000)
    assert quality.knn_entropy(np.zeros((len(labels), 2)), labels) > 0.9


def test_unlabelled_cells_take_no_part():
    points = np.array([[0.0, 0], [0.1, 0], [1, 0], [5, 0], [5.1, 0], [6, 0]])
    scores = quality.neighborhoods(points, ["a", None, "a", "b", None, "b"], k=1)
    assert scores.rows() == [(0, "a", 1, 0), (2, "a", 1, 0), (3, "b", 1, 0), (5, "b", 1, 0)]


@pytest.mark.parametrize(
    ("points", "labels", "message"),
    [
        (np.zeros((3, 2)), [1, 2], "each of the 3 cells"),
        (np.zeros((3, 4)), [1, 2, 3], "up to three"),
        (np.zeros((1, 2)), [1], "at least two"),
        (np.array([[0, 1], [np.nan, 2]]), [1, 2], "'0' in 1 of 2 rows"),
        (pl.DataFrame({"label": [1]}), "label", "embed_x"),
    ],
)
def test_bad_input_is_named(points, labels, message):
    with pytest.raises(ValueError, match=message):
        quality.neighborhoods(points, labels)


@pytest.mark.parametrize("grid", [(7, 4), (3, 4, 5)])
def test_map_errors_match_float64_references(grid):
    markers = cy.datasets.marker_names(8)
    cells = cy.datasets.simulate(3000, 8)
    som, values = cy.Som.fit(cells, markers, grid=grid), cells.select(markers).to_numpy()
    distances, nodes = KDTree(som.codes).query(values, 2)
    steps = np.abs(som.positions[nodes[:, 0]] - som.positions[nodes[:, 1]]).max(axis=1)
    assert 0 < (steps > 1).mean() < 0.6
    for data in (cells, cells.lazy(), values):
        assert quality.quantization_error(som, data) == pytest.approx(distances[:, 0].mean(), 1e-5)
        assert quality.topographic_error(som, data) == pytest.approx((steps > 1).mean(), abs=1e-3)
    with pytest.raises(ValueError, match="no cells"):
        quality.quantization_error(som, cells.clear())
