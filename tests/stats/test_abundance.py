import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy

CELLS = pl.DataFrame(
    {
        "sample": ["b", "a", "a", "a", "a", "b"],
        "kind": ["T", "T", "B", None, "T", "T"],
        "lineage": ["t", "t", "b", None, "t", "t"],
        "subset": [0, 1, None, None, 0, 0],
        "sex": ["m", "f", "f", "f", "f", "m"],
    }
)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["B", "NK", "T"])])
@pytest.mark.parametrize("lazy", [False, True])
def test_zeros_and_unassigned_cells_get_rows(dtype, lazy):
    cells = CELLS.cast({"kind": dtype})
    table = cy.abundance(cells.lazy() if lazy else cells, "kind", keep="sex")
    assert table.columns == ["sample", "sex", "kind", "count", "percent"]
    assert table["kind"].dtype == dtype
    assert table.rows() == [
        ("a", "f", "B", 1, 25),
        ("a", "f", "T", 2, 50),
        ("a", "f", None, 1, 25),
        ("b", "m", "B", 0, 0),
        ("b", "m", "T", 2, 100),
        ("b", "m", None, 0, 0),
    ]


@pytest.mark.parametrize("ids", [(1, 2, 3), (-1, 0, 7), (5, 2**40, 2**41), (0.5, 1.5, 2.5)])
def test_t2_counts_stay_with_their_cluster_after_a_filter(ids):
    cells = pl.DataFrame({"sample": "a", "cluster": [ids[0]] * 10 + [ids[1]] * 20 + [ids[2]] * 30})
    table = cy.abundance(cells.filter(pl.col("cluster") != ids[1]), "cluster")
    assert table.rows() == [("a", ids[0], 10, 25), ("a", ids[2], 30, 75)]


def test_percent_of_a_parent_column():
    table = cy.abundance(CELLS, "subset", parent="lineage").drop_nulls("lineage")
    assert table.rows() == [
        ("a", 0, "t", 1, 50),
        ("a", 1, "t", 1, 50),
        ("a", None, "b", 1, 100),
        ("b", 0, "t", 2, 100),
        ("b", 1, "t", 0, 0),
        ("b", None, "b", 0, None),
    ]


def test_percent_of_a_condition_keeps_samples_without_the_parent():
    table = cy.abundance(CELLS, "kind", parent=pl.col("lineage") == "b")
    assert table.rows() == [("a", "B", 1, 100), ("b", "B", 0, None)]


def test_tables_counted_file_by_file_give_the_same_result():
    parts = pl.concat(cy.abundance(part, "kind") for part in CELLS.partition_by("sample"))
    assert_frame_equal(cy.abundance(parts, "kind", counts="count"), cy.abundance(CELLS, "kind"))


@pytest.mark.parametrize("name", ["*", "^k.*$", "size", "key0", "?", ""])
def test_any_column_name(name):
    cells = pl.DataFrame({"sample": CELLS["sample"], name: CELLS["kind"]})
    assert cy.abundance(cells, name).rows() == cy.abundance(CELLS, "kind").rows()


def test_no_cells_give_no_rows():
    assert cy.abundance(CELLS.clear(), "kind").shape == (0, 4)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (CELLS.drop("sample"), {}, "`sample=`"),
        (CELLS.drop("kind"), {}, "no column 'kind'"),
        (CELLS, {"sample": "lineage"}, "no 'lineage'"),
        (CELLS, {"keep": "subset"}, "Sample 'a' has more than one 'subset'"),
        (CELLS, {"parent": pl.col("sex")}, "condition"),
        (CELLS, {"parent": pl.col("age") > 3}, "age"),
        (CELLS, {"counts": "subset"}, "numbers of cells"),
        (CELLS.rename({"sex": "count"}), {"keep": "count"}, "two columns 'count'"),
        (cy.abundance(CELLS, "kind"), {}, "counts='count'"),
        (CELLS.to_numpy(), {}, "polars frame"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        cy.abundance(data, "kind", **options)


def test_a_condition_given_as_keep_is_explained():
    cells = pl.DataFrame({"sample": ["a"], "cluster": [0], "DNA1": [5.0]})
    with pytest.raises(ValueError, match="columns to carry along"):
        cy.abundance(cells, "cluster", keep="DNA1 > 100")
