"""What a table can say beyond high and low: middle levels and parents."""

import numpy as np
import polars as pl
import pytest
from gating_cases import blobs, names, share, table

import cytarium as cy


def gated(cells, rows, **options):
    return cy.Mondrian.fit(cells, rows, **options).predict(cells)


@pytest.mark.parametrize(
    "levels",
    [("-", "mid", "+"), ("neg", "dim", "hi"), ("-", "int", "+"), ("-", "+", "++"), (-1, 0.5, 1)],
)
def test_three_levels_of_one_marker_are_told_apart(levels):
    cells = blobs([(0, 4), (2.2, 4), (5, 4), (0, 0)], [2000, 300, 1000, 500])
    rows = table(a=(str(levels[0]), "+"), b=(str(levels[1]), "+"), c=(str(levels[2]), "+"))
    gates = cy.Mondrian.fit(cells, rows)
    for result in (gates.predict(cells), gates.tree().predict(cells)):
        assert min(share(result, i, name) for i, name in enumerate(["a", "b", "c", None])) > 0.99
    assert cy.Mondrian.fit(cells, gates.table).predict(cells).equals(gates.predict(cells))


def test_a_middle_row_alone_takes_neither_neighbour():
    result = gated(blobs([(0,), (2.5,), (5,)], 1000), table(dim=("mid",)))
    assert min(share(result, i, name) for i, name in enumerate([None, "dim", None])) > 0.99


@pytest.mark.parametrize(
    ("centres", "found"),
    [([0, 4], ["low", "high"]), ([0, 2], ["low", "mid"]), ([0, 4, 6.5], ["low", "high", "bright"])],
)
def test_a_level_that_no_cell_has_stays_empty(centres, found):
    cells = blobs([*((centre, 4) for centre in centres), (0, 0)], 1000)
    rows = table(low=("-", "+"), mid=("mid", "+"), high=("+", "+"), bright=("++", "+"))
    result = gated(cells, rows)
    assert min(share(result, blob, name) for blob, name in enumerate(found)) > 0.99


def test_a_subsets_cut_is_its_own_in_each_parent():
    cells = blobs([(0, 0), (0, 2.5), (4, 2.5), (4, 5)], 1000)
    rows = table(p=("-", None), q=("+", None), a=(None, "-"), b=(None, "+"), c=(None, "-"))
    rows = rows.with_columns(parent=pl.Series([None, None, "p", "p", "q"]))
    gates = cy.Mondrian.fit(cells, rows)
    result = gates.predict(cells)
    assert min(share(result, blob, name) for blob, name in enumerate("abcq")) > 0.99
    assert {tree.root.marker for tree in gates.posterior_trees} == {"A"}


def test_scyans_zero_is_a_middle_level_beside_its_blanks():
    cells = blobs([(0, 0), (2.5, 0), (5, 4)], 500)
    rows = table(a=(-1.0, None), b=(0.0, None), c=(1.0, 1.0))
    assert names(gated(cells, rows)) == [{"a"}, {"b"}, {"c"}]


FAMILY = pl.DataFrame(
    [
        ("T", None, "+", None, None),
        ("B", None, "-", None, None),
        ("T4", "T", None, "+", None),
        ("T8", "t", None, "-", None),
        ("Treg", "T4", None, None, "+"),
    ],
    ["type", "Parent", "A", "B", "C"],
    orient="row",
)


@pytest.fixture(scope="module")
def family():
    centres = [(0, 4, 4), (4, 4, 0), (4, 4, 4), (4, 0, 0), (4, 0, 4)]
    cells = blobs(centres, [1000, 1500, 500, 800, 200]).with_columns(sample=pl.lit("s"))
    return cells, cy.Mondrian.fit(cells, FAMILY)


def test_subsets_are_gated_within_their_parent_which_keeps_the_rest(family):
    cells, gates = family
    assert names(gates.predict(cells)) == [{"B"}, {"T4"}, {"Treg"}, {"T8"}, {"T8"}]
    assert names(gates.tree().predict(cells)) == names(gates.predict(cells))
    assert gates.parents == {"T4": "T", "T8": "T", "Treg": "T4"}
    assert gates.overlaps.is_empty() and not gates.advise(cells).absent


def test_a_parent_counts_its_subsets_and_each_is_a_percent_of_it(family, tmp_path):
    cells, gates = family
    gates.save(tmp_path / "gates.npz")
    shares = cy.load(tmp_path / "gates.npz").proportions(cells)
    assert shares["count"].to_list() == [3000, 1000, 2000, 1000, 500, 0]
    assert np.allclose(shares["percent_of_parent"], [75, 25, 200 / 3, 100 / 3, 25, 0])
    assert shares["percent"].is_between(shares["lower"], shares["upper"]).all()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("x", "T5", None, None, "-"), "parent 'T5' has no row"),
        (("x", "x", "+", "+", "-"), "its own ancestor"),
        (("x", "Treg", "-", None, None), "contradicts its parent 'Treg' in 'A'"),
        (("x", "T4", None, None, None), "identical signs"),
    ],
)
def test_a_broken_hierarchy_is_refused(family, row, message):
    rows = pl.concat([FAMILY, pl.DataFrame([row], FAMILY.schema, orient="row")])
    with pytest.raises(ValueError, match=message):
        cy.Mondrian.fit(family[0], rows)


def test_the_papers_model_has_no_parents(family):
    with pytest.raises(ValueError, match="no parents"):
        cy.Mondrian.fit(family[0], FAMILY, method="paper")
