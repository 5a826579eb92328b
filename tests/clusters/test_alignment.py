import numpy as np
import polars as pl
import pytest
from matplotlib.path import Path

import cytarium as cy


@pytest.mark.parametrize("layout", ["grid", "tsne"])
def test_retraining_follows_a_batch_shift_and_keeps_places_and_names(som, cells, markers, layout):
    old = som.with_layout(layout).name_clusters({0: "Largest"})
    later = cells.with_columns(pl.col(markers[:6]) + 0.6)
    new = old.retrain(later, by="sample", seed=3)
    assert old.coverage(later)["uncovered"].mean() > 0.1
    assert new.coverage(later)["uncovered"].mean() < 0.02
    before, after = old.embed(cells), new.embed(later)
    assert (before["cluster_name"].cast(str) == after["cluster_name"].cast(str)).mean() > 0.99
    moves = (before["embed_x", "embed_y"] - after["embed_x", "embed_y"]).to_numpy()
    assert np.median(np.linalg.norm(moves, axis=1)) < 0.5


def test_a_new_population_gets_a_cluster_of_its_own(cells, markers, common):
    old = cy.Som.fit(cells.filter(pl.col("label") != common[3]), markers).metacluster(11)
    new = old.retrain(cells)
    found = new.assign(cells)
    assert ((found["cluster"] == 11) == (found["label"] == common[3])).mean() > 0.99
    moved = old.movement(new, cells, "label").filter(pl.col("label") != common[3])
    assert moved["percent_of_map"].median() < 5


def test_an_absent_population_keeps_its_place(som, cells, common):
    new = som.retrain(cells.filter(pl.col("label") != common[2]))
    assert som.movement(new, cells, "label")["percent_of_map"].max() < 10


def test_movement_measures_a_known_shift(som, cells):
    table = som.movement(som.with_layout(som.positions + np.array([3, 4])), cells.lazy())
    assert table["count"].to_list() == np.bincount(som.assign(cells)["cluster"]).tolist()
    np.testing.assert_allclose(table["distance", "cell_distance"], 5, atol=1e-3)
    np.testing.assert_allclose(table["percent_of_map"], 100 * 5 / 15, atol=1e-2)


@pytest.mark.parametrize("order", [(0, 1, 2, 8), (2, 8, 0, 1), (7, 3, 5, 0)])
def test_pinned_populations_go_to_their_places(som, cells, common, order):
    places = dict(
        zip((common[i] for i in order), [(2, 2), (13, 2), (13, 13), (2, 13)], strict=True)
    )
    pinned = som.pin(cells, "label", places).embed(cells)
    for name, place in places.items():
        centre = pinned.filter(label=name).select("embed_x", "embed_y").median().row(0)
        assert np.hypot(*np.subtract(centre, place)) < 3
    assert (pinned["cluster"] == som.assign(cells)["cluster"]).mean() > 0.99


def test_bad_pins_and_raw_data_are_refused(som, cells, markers, common):
    for places, message in [
        ({"Nothing": (0, 0)}, "No cell has 'Nothing'"),
        ({common[0]: (0, 16)}, "from 0 to 15"),
        ({common[0]: (1, 1), common[1]: (1, 1.2)}, "one node"),
    ]:
        with pytest.raises(ValueError, match=message):
            som.pin(cells, "label", places)
    with pytest.raises(ValueError, match="another scale"):
        som.retrain(cells.with_columns(pl.col(markers).sinh() * 5))


@pytest.fixture(scope="module")
def flat():
    """A map on which x and y embed as themselves."""
    y, x = np.indices((8, 8)).reshape(2, -1)
    return cy.Som.from_codes(np.c_[x, y, np.full(64, 2)], ["x", "y", "z"], grid=(8, 8))


def test_a_path_runs_through_its_points(flat):
    path = flat.embed_path({"z": [2, 2, 2], "y": [1, 1, 6], "x": [1, 5, 5]}, steps=2)
    assert path["along"].to_list() == [0, 0.5, 1, 1.5, 2]
    wanted = [(1, 1), (3, 1), (5, 1), (5, 3.5), (5, 6)]
    np.testing.assert_allclose(path["embed_x", "embed_y"], wanted, atol=1e-2)


def test_a_gate_is_a_closed_outline(flat):
    ring = flat.embed_gate({"y": (1, 3), "x": (2, 6)}, steps=1)
    wanted = [(2, 1), (2, 3), (6, 3), (6, 1), (2, 1)]
    np.testing.assert_allclose(ring["embed_x", "embed_y"], wanted, atol=1e-2)
    assert set(ring["z"]) == {2}
    assert set(flat.embed_gate({"x": (0, 5, 2), "y": (0, 0, 5)}, at={"z": 3})["z"]) == {3}


def test_a_region_encloses_the_nodes_in_the_gate(flat):
    line = flat.gate_region({"x": (1.5, 5.5), "y": (-9, 3.5)})
    x, y = flat.positions.T
    enclosed = Path(line["embed_x", "embed_y"].to_numpy()).contains_points(flat.positions)
    assert np.array_equal(enclosed, (x > 1.5) & (x < 5.5) & (y < 3.5))
    assert flat.gate_region({"x": (20, 30), "y": (0, 9)}).is_empty()


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"x": (100, 900), "y": (100, 900)}, "No node lies inside"),
        ({"x": (0, 1)}, "two markers"),
        ({"x": (0, 1), "w": (0, 1)}, "no marker 'w'"),
        ({"x": (0, 1, 2), "y": (0, 1)}, "same number"),
    ],
)
def test_bad_gates_are_refused(flat, gate, message):
    with pytest.raises(ValueError, match=message):
        flat.embed_gate(gate)


@pytest.mark.parametrize("x", [(2, 3), (3, 2)])
def test_a_gate_holds_its_lower_edges_and_not_its_upper(flat, x):
    line = flat.gate_region({"x": x, "y": (0, 2)})
    enclosed = Path(line["embed_x", "embed_y"].to_numpy()).contains_points(flat.positions)
    assert flat.positions[enclosed].tolist() == [[2, 0], [2, 1]]
