import pytest

from cytarium._base.lineage import members

PARENTS = {"CD4": "T", "CD8": "T", "Treg": "CD4"}


def test_a_population_holds_its_own_cells_and_those_of_all_descendants():
    counts = {"Treg": 1, "T": 10, "B": 100, "CD4": 1000, None: 10_000}
    summed = members(list(counts), PARENTS) @ list(counts.values())
    assert summed.tolist() == [1, 1011, 100, 1001, 10_000]
    assert members(["T", "Treg"], PARENTS).tolist() == [[True, True], [False, True]]


def test_a_loop_of_parents_is_refused():
    with pytest.raises(ValueError, match="own ancestor, as in 'CD4', 'T'"):
        members(["Treg"], {**PARENTS, "T": "CD4"})
