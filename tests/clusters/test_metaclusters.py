import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

import cytarium as cy
from cytarium.som.hierarchy import cut

METHODS = pytest.mark.parametrize("method", ["gaps", "consensus"])


def blobs():
    truth = np.repeat([0, 1], 250)
    return np.random.default_rng(0).normal(size=(500, 3)) + 12 * truth[:, None], truth


def test_m1_fresh_processes_agree_whatever_ran_before():
    script = """
import hashlib, sys, numpy as np, cytarium as cy
np.random.random(int(sys.argv[1]))
x = np.random.default_rng(5).normal(size=(500, 4))
som = cy.Som.fit(x, seed=1, grid=(40, 40)).metacluster(5).with_layout("tsne")
other = cy.Som.fit(x, seed=1, grid=(6, 6)).metacluster(5, method="consensus")
parts = som.codes, som.clusters, som.embed(x), *som.coverage(x), other.clusters
print(hashlib.sha1(b"".join(part.tobytes() for part in parts)).hexdigest())
"""
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", script, draws], env=os.environ | {"POLARS_MAX_THREADS": threads}
        )
        for draws, threads in [("0", "1"), ("99", "3")]
    }
    assert len(printed) == 1


@METHODS
def test_m3_two_blobs_get_one_label_each(method):
    x, truth = blobs()
    som = cy.Som.fit(x, grid=(3, 3))
    found = som.metacluster(2, method=method).clusters[som.assign(x).node]
    assert adjusted_rand_score(truth, found) == 1
    with pytest.raises(ValueError, match="9 nodes"):
        som.metacluster(10, method=method)


@METHODS
def test_m4_clustering_again_leaves_nothing_stale(cells, markers, method):
    four = cy.Som.fit(cells, markers, grid=(5, 5)).metacluster(4, method=method)
    named = four.name_clusters({0: "T"})
    six = named.metacluster(6, method=method)
    assert (set(four.clusters), set(six.clusters)) == (set(range(4)), set(range(6)))
    again = six.assign(named.assign(cells))
    assert again.columns == [*cells.columns, "node", "node_distance", "cluster"]
    assert again["cluster"].to_list() == six.clusters[again["node"]].tolist()


@METHODS
@pytest.mark.parametrize("rows", [1, 3, 200])
@pytest.mark.parametrize("k", [1, 5, 16])
def test_identical_cells_still_give_k_clusters(method, rows, k):
    x = np.ones((rows, 2))
    som = cy.Som.fit(x, grid=(4, 4)).metacluster(k, method=method)
    assert set(som.clusters) == set(range(k))
    assert not som.coverage(x).uncovered.any()


def test_planted_types_are_found_and_numbered_by_size(som, cells):
    found = som.assign(cells)["cluster"].to_numpy()
    assert adjusted_rand_score(cells["label"], found) > 0.99
    assert (np.diff(np.bincount(found)) <= 0).all()


def test_empty_nodes_make_no_cluster(som):
    assert som.cluster_scores(60)["percent_smallest"].min() > 0


def test_a_large_map_parts_two_blobs():
    truth = np.arange(4900) % 2
    codes = np.random.default_rng(0).normal(size=(4900, 10)) + 5 * truth[:, None]
    found = cy.Som.from_codes(codes, grid=(70, 70)).metacluster(2).clusters
    assert adjusted_rand_score(truth, found) == 1


def test_a_larger_k_only_splits(som):
    coarse, fine = som.metacluster(7).clusters, som.metacluster(19).clusters
    assert len(set(zip(coarse, fine, strict=True))) == 19


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40])
def test_units_do_not_matter(som, cells, markers, factor):
    scaled = cy.Som.fit(cells.select(markers).to_numpy() * factor, grid=(16, 16))
    assert adjusted_rand_score(scaled.metacluster(12).clusters, som.clusters) > 0.99


def test_one_wild_cell_takes_no_populations_cluster(cells, markers):
    x = cells.select(markers).to_numpy().copy()
    x[5, 2] = 1e30
    som = cy.Som.fit(x, grid=(16, 16)).metacluster(13)
    assert adjusted_rand_score(cells["label"], som.clusters[som.assign(x).node]) > 0.97
    assert som.coverage(x).uncovered.mean() < 0.02


@given(st.integers(2, 30), st.data())
def test_cut_matches_scipy(count, data):
    k = data.draw(st.integers(1, count))
    tree = linkage(np.random.default_rng(count).random((count, 2)), "average")
    assert adjusted_rand_score(cut(tree[:, :2].astype(int), k), fcluster(tree, k, "maxclust")) == 1


def test_help_in_choosing_k(som, cells, markers):
    assert 12 <= som.suggest_k() <= 16
    scores = som.cluster_scores(20)
    assert scores["k"].to_list() == list(range(2, 21))
    within = som.assign(cells).select(
        (pl.col(markers) - pl.col(markers).mean().over("cluster")) ** 2
    )
    explained = 1 - within.to_numpy().mean() / cells.select(markers).to_numpy().var(axis=0).mean()
    assert scores["percent_explained"][10] == pytest.approx(100 * explained, abs=1)


@pytest.mark.parametrize(("types", "markers"), [(3, 6), (6, 10), (25, 30)])
def test_as_many_clusters_are_suggested_as_there_are_types(types, markers):
    rng = np.random.default_rng(0)
    x = rng.normal(8 * np.eye(types, markers)[rng.integers(types, size=20_000)])
    assert types <= cy.Som.fit(x).suggest_k() <= types + 1


@pytest.mark.parametrize("markers", [10, 30, 100])
def test_few_cells_suggest_no_clusters_by_chance(markers):
    x = np.random.default_rng(0).normal(8 * np.eye(3, markers)[np.arange(1000) % 3])
    assert cy.Som.fit(x).suggest_k() == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_few_far_cells_do_not_get_a_population_halved(seed):
    x = np.random.default_rng(seed).normal(8 * np.eye(3, 10)[np.arange(20_000) % 3])
    x[:, 9] *= 2
    x[:15, 3] += 14
    assert cy.Som.fit(x).suggest_k() == 4


def test_a_brighter_batch_parts_later_than_a_marker():
    rng, rows = np.random.default_rng(0), np.arange(12_000)
    centres = np.array([[0, 0, 0, 0, 0], [3, 3, 3, 3, 0], [3, 3, 3, 3, 2.5]])[rows % 3]
    x = rng.normal(centres * (1 + 0.5 * (rows % 2))[:, None], 0.3)
    som = cy.Som.fit(x).metacluster(3)
    assert adjusted_rand_score(rows % 3, som.clusters[som.assign(x).node]) > 0.99


def test_dim_and_bright_cells_stay_apart_beside_many_negative_ones():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 20_000, p=[0.8, 0.1, 0.1])
    x = rng.normal(7 * truth[:, None] * np.eye(1, 4))
    som = cy.Som.fit(x).metacluster(3)
    assert adjusted_rand_score(truth, som.clusters[som.assign(x).node]) > 0.99


@pytest.mark.parametrize("value", [-40, -20, 20, 40])
def test_a_few_odd_values_do_not_outrank_a_population(value):
    rng, truth = np.random.default_rng(0), np.arange(20_000) % 4
    x = rng.normal(4 * np.eye(4, 6)[truth], 0.4)
    x[:30, 5] = value * rng.uniform(0.8, 1.2, 30)
    som = cy.Som.fit(x).metacluster(4)
    assert adjusted_rand_score(truth, som.clusters[som.assign(x).node]) > 0.99


def test_rare_stem_cells_get_a_cluster(data_dir):
    frame = pl.read_parquet(data_dir / "sets/nilsson_rare/cells.parquet")
    som = cy.Som.fit(frame, frame.drop("label").columns).metacluster(40)
    table = contingency_matrix(frame["label"] == "HSC", som.assign(frame)["cluster"])
    # Python FlowSOM reaches 0.19 to 0.25.
    assert (2 * table[1] / (table[1].sum() + table.sum(axis=0))).max() > 0.3


def test_names_and_merges_are_saved(som, cells, tmp_path):
    before = som.assign(cells)["cluster"]
    som.name_clusters({0: "T <4>", 3: "T <4>", 1: "B"}).merge_clusters(["B", 5]).save(
        tmp_path / "m"
    )
    loaded = cy.load(tmp_path / "m")
    after = loaded.embed(cells.lazy()).collect()
    assert loaded.cluster_names == {0: "T <4>", 1: "B", 3: "T <4>"}
    assert after["cluster"].equals(before.replace(5, 1))
    names = [loaded.cluster_names.get(number, str(number)) for number in after["cluster"]]
    assert after["cluster_name"].to_list() == names
    assert np.array_equal(loaded.metacluster(9).clusters, som.metacluster(9).clusters)


@pytest.mark.parametrize(
    ("names", "message"),
    [({12: "T"}, "no cluster 12"), ({0: " "}, "must be text"), ({0: "1"}, "unnamed cluster 1")],
)
def test_bad_names_are_refused(som, names, message):
    with pytest.raises(ValueError, match=message):
        som.name_clusters(names)


def test_foreign_codes_cluster_without_cells(som, cells, markers):
    foreign = cy.Som.from_codes(som.codes, markers, grid=som.grid)
    with pytest.raises(ValueError, match="metacluster"):
        foreign.name_clusters({0: "T"})
    for model, least in [(foreign, 0.8), (foreign.calibrate(cells), 0.99)]:
        found = model.metacluster(12).assign(cells)["cluster"]
        assert adjusted_rand_score(cells["label"], found) > least


@pytest.mark.filterwarnings("ignore:.*DATA")
@pytest.mark.parametrize("seed", range(3))
def test_no_cluster_swallows_the_lineages_of_a_noisy_panel(data_dir, seed):
    markers = ["CD3", "CD45", "CD4", "CD20", "CD33", "CD123", "CD14", "IgM", "HLA-DR", "CD7"]
    cells = cy.read_fcs(str(data_dir / "bcrxl/*.fcs"), panel=data_dir / "bcrxl/panel.csv")
    som = cy.Som.fit(cells, markers, by="sample", seed=seed)
    found = som.metacluster(som.suggest_k()).assign(cells)
    t, low = pl.col("CD3") > 2, pl.col("CD3") < 1
    lineages = [
        t & (pl.col("CD4") > 3),
        t & (pl.col("CD4") < 0.5),
        low & (pl.col("CD20") > 3),
        low & (pl.col("CD7") > 3),
        low & (pl.col("CD7") < 1) & (pl.col("CD20") < 1) & (pl.col("HLA-DR") > 2),
    ]
    assert len({found.filter(gate)["cluster"].mode()[0] for gate in lineages}) == len(lineages)


@pytest.mark.parametrize(
    ("name", "f1", "rand"), [("bmmc", 0.53, 0.9), ("aml", 0.75, 0.94), ("samusik", 0.73, 0.89)]
)
def test_clusters_match_manual_gates(labelled, name, f1, rand):
    frame, markers = labelled(name)
    scores = []
    for seed in range(5):
        som = cy.Som.fit(frame, markers, seed=seed).metacluster(frame["label"].n_unique())
        truth, found = frame["label"].rank("dense"), som.assign(frame)["cluster"]
        table = contingency_matrix(truth, found)
        each = 2 * table / (table.sum(axis=0) + table.sum(axis=1)[:, None])
        best = each[linear_sum_assignment(-each)].sum() / len(table)
        scores.append((best, adjusted_rand_score(truth, found)))
    assert (np.median(scores, axis=0) > (f1, rand)).all()
