import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy


@pytest.fixture(scope="module")
def tree(som, cells, markers):
    tree = cy.Dissection(som.name_clusters({0: "T", 1: "T"})).dissect(cells, "t", "T", k=4)
    tree = tree.dissect(
        cells.lazy(), "deep", [0, 2], parent="t", k=2, markers=markers[3:9], grid=(5, 5)
    )
    return tree.dissect(cells, "rare", 7, grid=(4, 4), by="sample")


def test_m6_new_labels_land_on_the_subset_and_the_first_survive():
    is_t = np.random.default_rng(0).permutation(100) < 40
    noise = np.random.default_rng(1).normal(size=(100, 2))
    cells = pl.DataFrame(noise + 20 * is_t[:, None], ["CD3", "CD4"])
    som = (
        cy.Som.fit(cells, cells.columns, grid=(3, 3)).metacluster(2).name_clusters({0: "B", 1: "T"})
    )
    found = cy.Dissection(som).dissect(cells, "t", "T", k=3, grid=(3, 3)).assign(cells)
    assert found["cluster_name"].to_list() == np.where(is_t, "T", "B").tolist()
    assert found["t_cluster"].is_not_null().to_list() == is_t.tolist()
    assert set(found["population"]) == {"B", "t/0", "t/1", "t/2"}


def test_each_level_is_its_map_on_its_parents_clusters(tree, cells):
    found = tree.embed(cells)
    for name, prefix, inside in [
        ("all", "", pl.lit(True)),
        ("t", "t_", pl.col("cluster") < 2),
        ("deep", "deep_", pl.col("t_cluster").is_in([0, 2])),
        ("rare", "rare_", pl.col("cluster") == 7),
    ]:
        part = found.filter(inside)
        assert_frame_equal(tree.subset(found, name), part)
        assert_frame_equal(tree[name].embed(part, prefix=prefix).select(found.columns), part)
        assert found[prefix + "node"].count() == len(part)


def test_a_saved_dissection_replays_on_any_batch(tree, cells, tmp_path):
    tree.save(tmp_path / "tree")
    loaded, wanted = pickle.loads(pickle.dumps(cy.load(tmp_path / "tree"))), tree.embed(cells)
    assert loaded.parents == {"all": None, "t": "all", "deep": "t", "rare": "all"}
    assert_frame_equal(loaded.embed(cells.lazy()).collect(engine="streaming"), wanted)
    for rows in (0, 1):
        assert_frame_equal(loaded.embed(cells.head(rows)), wanted.head(rows))


def test_percentages_of_all_cells_and_of_the_parent(tree, cells):
    first = cells["sample"][0]
    found = tree.assign(cells).filter((pl.col("sample") != first) | (pl.col("cluster") != 7))
    table = tree.abundance(found.select(cells.columns).lazy())
    assert len(table) == 4 * sum(len(set(tree[name].clusters)) for name in tree)
    for row in table.iter_rows(named=True):
        column = "cluster" if row["level"] == "all" else f"{row['level']}_cluster"
        labels = found.filter(sample=row["sample"])[column]
        count = (labels == row["cluster"]).sum()
        assert (row["count"], row["percent"]) == pytest.approx((count, 100 * count / len(labels)))
        wanted = 100 * count / labels.count() if labels.count() else None
        assert row["percent_of_parent"] == pytest.approx(wanted)


def test_editing_a_parent_keeps_its_subsets(tree, cells):
    edited = tree.with_map("t", tree["t"].metacluster(2).name_clusters({0: "CD4"}))
    assert edited.assign(cells)["deep_node"].equals(tree.assign(cells)["deep_node"])
    assert list(tree.without("t")) == ["all", "rare"]
    with pytest.raises(ValueError, match="other nodes"):
        tree.with_map("t", tree["rare"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "t", "clusters": 3}, "other than"),
        ({"clusters": 1}, "in 't' already"),
        ({"clusters": "B"}, "no cluster 'B'"),
        ({"nodes": [999]}, "from 0 to 255"),
        ({"nodes": []}, "No cell"),
        ({}, "either"),
        ({"clusters": 3, "parent": "b"}, "one of"),
    ],
)
def test_bad_choices_are_refused(tree, cells, options, message):
    with pytest.raises(ValueError, match=message):
        tree.dissect(cells, **{"name": "new", **options})


def test_raw_counts_are_refused(tree, cells, markers):
    with pytest.raises(ValueError, match="another scale"):
        tree.assign(cells.with_columns(pl.col(markers).sinh() * 5))


def test_no_cells_give_an_empty_table_of_abundance(tree, cells):
    assert tree.abundance(cells.clear()).equals(tree.abundance(cells).clear())
