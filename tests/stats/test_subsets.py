import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import cytarium as cy

PARENTS = {"CD4": "T", "CD8": "T", "Treg": "CD4"}
FAMILIES = {"B": ["B"], "T": ["CD4", "CD8", "Treg"], "CD4": ["CD4", "Treg"], "Treg": ["Treg"]}
DESIGN = {"group": "g", "levels": (0, 1), "parents": PARENTS}


@pytest.fixture(params=[pl.String, pl.Categorical, pl.Enum(["T", "CD4", "Treg", "CD8", "B"])])
def cells(request):
    """No cell is labelled T itself. B cells are three times as many in group 1."""
    rng = np.random.default_rng(0)
    sizes = rng.poisson([[400 + 800 * (i % 2), 300, 200, 50, 50] for i in range(8)])
    names = np.tile(np.array(["B", "CD4", "CD8", "Treg", None]), 8).repeat(sizes.ravel())
    samples = np.arange(8).repeat(sizes.sum(axis=1))
    values = rng.normal(size=len(samples)).astype(np.float32)
    kinds = pl.Series(names.tolist(), dtype=request.param)
    return pl.DataFrame({"sample": samples, "g": samples % 2, "kind": kinds, "v": values})


def test_parents_count_their_descendants(cells):
    table = cy.abundance(cells, "kind", parents=PARENTS).filter(sample=0)
    rows, own = table.rows_by_key("kind", named=True, unique=True), cells.filter(sample=0)
    sizes = {name: own["kind"].is_in(family).sum() for name, family in FAMILIES.items()}
    for name, size in sizes.items():
        assert (rows[name]["count"], rows[name]["parent"]) == (size, PARENTS.get(name))
        whole = sizes.get(PARENTS.get(name), len(own))
        found = rows[name]["percent"], rows[name]["percent_of_parent"]
        assert_allclose(found, (100 * size / len(own), 100 * size / whole))


def test_medians_of_parents_are_of_all_their_cells(cells):
    table = cy.medians(cells, "v", by=["sample", "kind"], parents=PARENTS)
    assert len(table) == 8 * 6
    for name, family in FAMILIES.items():
        values = cells.filter(pl.col("kind").is_in(family), sample=3)["v"]
        found = table.filter(sample=3, kind=name)["count", "v"].row(0)
        assert_allclose(found, (len(values), values.median()), rtol=1e-6)
    assert_frame_equal(cy.medians(cells.lazy(), "v", by=["sample", "kind"], parents=PARENTS), table)


def test_subsets_are_tested_within_their_parent_and_tables_are_not_summed_twice(cells):
    tests = cy.compare(cells, "kind", **DESIGN)
    assert {*tests.filter(pl.col("p_adjusted") <= 0.05)["kind"]} == {"B", "T", None}
    for parents in (None, PARENTS):
        table = cy.abundance(cells, "kind", keep="g", parents=parents)
        assert_frame_equal(cy.compare(table, "kind", counts="count", **DESIGN), tests)


def test_a_table_of_medians_must_hold_the_parents_cells(cells):
    by = ["sample", "g", "kind"]
    table = cy.medians(cells, "v", by=by, parents=PARENTS)
    tests = cy.compare_markers(table, "kind", "v", counts="count", **DESIGN)
    assert_frame_equal(tests, cy.compare_markers(cells, "kind", "v", **DESIGN))
    with pytest.raises(ValueError, match="'T' lack the cells of its subsets"):
        cy.compare_markers(cy.medians(cells, "v", by=by), "kind", "v", counts="count", **DESIGN)
    with pytest.raises(ValueError, match="`parents` names 'x'"):
        cy.abundance(cells, "kind", parents={"x": "y"})
