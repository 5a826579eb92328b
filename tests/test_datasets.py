import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy
from cytarium import datasets


@pytest.mark.parametrize("markers", [8, 13, 32, 60])
@pytest.mark.parametrize("cells", [0, 5, 1001])
def test_any_size(cells, markers):
    frame = datasets.simulate(cells, markers)
    names = datasets.marker_names(markers)
    assert frame.columns == [*names, "sample", "patient", "condition", "label"]
    assert frame.shape == (cells, markers + 4)
    assert datasets.panel(markers)["marker"].to_list() == names
    assert np.isfinite(frame.select(names).to_numpy()).all()


def test_seed_decides_the_cells_at_any_thread_count():
    first = datasets.simulate(200_000, 8, patients=2)
    cy.set_threads(1)
    try:
        assert first.equals(datasets.simulate(200_000, 8, patients=2))
    finally:
        cy.set_threads(None)
    assert not first.equals(datasets.simulate(200_000, 8, patients=2, seed=1))


def test_raw_counts_are_the_same_cells():
    raw = datasets.simulate(2000, raw=True)
    transformed = raw.with_columns((pl.col(pl.Float32) / datasets.COFACTOR).arcsinh())
    assert_frame_equal(transformed, datasets.simulate(2000), abs_tol=1e-5)


@pytest.mark.parametrize("markers", [8, 32])
def test_marker_table_describes_the_types_and_tells_them_apart(markers):
    table = datasets.marker_table(markers).sort("cell_type")
    names = table.columns[1:]
    cells = datasets.simulate(50_000, markers)
    medians = cells.group_by("label").agg(pl.col(names).median()).sort("label")
    signs, values = table.select(names).fill_null(0).to_numpy(), medians.select(names).to_numpy()
    assert values[signs == 1].min() > 2.5
    assert values[signs == -1].max() < 0.6
    opposed = (signs[:, None] * signs[None] == -1).any(axis=2)
    assert opposed.sum() == len(table) * (len(table) - 1)


def test_truth_is_what_was_planted():
    cells = datasets.simulate(400_000, 8, patients=100)
    for row in datasets.truth().iter_rows(named=True):
        levels = []
        for condition in ("control", "treated"):
            group = cells.filter(condition=condition)
            members = group.filter(label=row["label"])
            percent = 100 * len(members) / len(group)
            assert percent == pytest.approx(row[f"percent_{condition}"], rel=0.1, abs=0.03)
            levels.append(members["pS6"].median())
        assert levels[1] - levels[0] == pytest.approx(row["pS6_shift"], abs=0.15)


def test_too_few_markers_are_refused():
    with pytest.raises(ValueError, match="`markers` must be a whole number from 8"):
        datasets.simulate(markers=3)
