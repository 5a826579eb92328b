"""The clusters' suggested names, and their stability."""

import numpy as np
import polars as pl
import pytest

import cytarium as cy

MARKERS = ["CD45", "CD3", "CD4", "CD8", "CD45RA", "CD19", "Blank"]
TYPES = {
    "memory CD4": [1, 1, 1, 0, 0, 0, 0],
    "naive CD4": [1, 1, 1, 0, 1, 0, 0],
    "CD8": [1, 1, 0, 1, 1, 0, 0],
    "B": [1, 0, 0, 0, 1, 1, 0],
}


@pytest.fixture(scope="module")
def blood():
    rng = np.random.default_rng(0)
    label = rng.choice(list(TYPES), 8000, p=[0.4, 0.3, 0.2, 0.1])
    values = rng.normal(4 * np.array([TYPES[name] for name in label]), 0.4)
    return pl.DataFrame(values, MARKERS).with_columns(label=label)


@pytest.fixture(scope="module")
def fitted(blood):
    return cy.Som.fit(blood, MARKERS, grid=(12, 12))


def test_a_name_has_the_markers_that_tell_a_cluster_apart(fitted):
    names = [set(name.split()) for name in fitted.metacluster(4).suggest_names().values()]
    assert names[0] == {"CD3+", "CD4+", "CD45RA-"}
    for name, needed in zip(names[1:], [{"CD4+", "CD45RA+"}, {"CD8+"}, {"CD19+"}], strict=True):
        assert name >= needed


@pytest.mark.parametrize("k", [1, 2, 4, 12, 144])
def test_names_are_distinct_and_no_sign_is_wrong(fitted, blood, k):
    som = fitted.metacluster(k)
    names = som.suggest_names()
    assert len(set(names.values())) == k
    found = som.name_clusters(names).assign(blood)
    for row in found.group_by("cluster_name").agg(pl.col(MARKERS).median()).rows(named=True):
        for word in row["cluster_name"].split():
            if word[-1] in "+-":
                assert (row[word[:-1]] > 2) == (word[-1] == "+")


def test_suggested_names_change_no_result_until_they_are_given(fitted, blood):
    som = fitted.metacluster(4)
    som.suggest_names()
    assert som.cluster_names == {}
    assert "cluster_name" not in som.assign(blood).columns


@pytest.mark.parametrize("method", ["gaps", "consensus"])
def test_true_types_are_stable(fitted, blood, method):
    whole = fitted.metacluster(4, method=method).cluster_stability(blood, repeats=3)
    assert whole.columns == ["cluster", "phenotype", "stability"]
    assert whole["stability"].min() > 0.99


def test_pieces_of_one_type_are_not_stable(fitted, blood):
    som = fitted.metacluster(12)
    types = som.assign(blood).group_by("cluster").agg(pl.col("label").mode().first())
    table = som.cluster_stability(blood, repeats=3).join(types, "cluster")
    assert table.filter(pl.len().over("label") > 2)["stability"].mean() < 0.6


def test_pieces_that_are_merged_again_are_stable(fitted, blood):
    som = fitted.metacluster(12)
    pieces = som.assign(blood).filter(label="memory CD4")["cluster"].unique().to_list()
    table = som.merge_clusters(pieces).cluster_stability(blood, repeats=3)
    assert len(table) == 13 - len(pieces) < 12
    assert table.filter(cluster=min(pieces))["stability"].item() > 0.99


def test_stability_takes_any_data_and_is_null_without_cells(fitted, blood):
    som, cells = fitted.metacluster(4), blood.filter(pl.col("label") != "B")
    tables = [
        som.cluster_stability(data, repeats=2)
        for data in (cells, cells.lazy(), cells.select(MARKERS).to_numpy())
    ]
    assert tables[0].equals(tables[1])
    assert tables[0].equals(tables[2])
    assert tables[0]["stability"].is_null().to_list() == [False, False, False, True]
