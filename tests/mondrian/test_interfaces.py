"""Frames, lazy frames, expressions, arrays, files, threads and bad input."""

import pickle
import signal
import threading
import time

import numpy as np
import polars as pl
import pytest
from gating_cases import blobs, table
from hypothesis import given
from hypothesis import strategies as st

import cytarium as cy


def test_every_interface_gives_the_same_cells(lineages):
    cells, rows, gates = lineages
    result, array = gates.predict(cells), cells.select("A", "B", "C").to_numpy()
    assert result.columns == [*cells.columns, "cell_type", "cell_type_probability"]
    assert gates.predict(cells.lazy()).collect(engine="streaming").equals(result)
    assert cells.with_columns(gates.expr()).unnest("gates").equals(result)
    assert gates.predict(result.select(result.columns[::-1])).select(result.columns).equals(result)
    for model in (cy.Mondrian.fit(cells.lazy(), rows), cy.Mondrian.fit(array, rows)):
        names, chances = model.predict(array)
        assert names.tolist() == result["cell_type"].to_list()
        assert chances.tolist() == result["cell_type_probability"].to_list()
    assert gates.predict(result, prefix="new_")["new_cell_type"].equals(result["cell_type"])
    assert gates.predict(cells.clear()).schema == result.schema


def test_probabilities_sum_to_one_and_agree_with_predict(lineages):
    cells, _, gates = lineages
    result = gates.predict(cells)
    shares = gates.probabilities(cells).select("p_T4", "p_T8", "p_B", "p_unassigned").to_numpy()
    assert np.allclose(shares.sum(axis=1), 1, atol=1e-5)
    assert np.array_equal(shares[:, :3].max(axis=1), result["cell_type_probability"])
    assert [[*gates.cell_types, None][i] for i in shares.argmax(axis=1)] == list(
        result["cell_type"]
    )
    assert np.array_equal(gates.probabilities(cells.select(gates.markers).to_numpy()), shares)


def test_saved_and_pickled_models_are_the_same(lineages, tmp_path):
    cells, rows, refined = lineages
    for gates in (refined, cy.Mondrian.fit(cells, rows, method="paper", chains=3, lifetime=1)):
        gates.save(tmp_path / "gates.npz")
        for copy in (cy.load(tmp_path / "gates.npz"), pickle.loads(pickle.dumps(gates))):
            assert copy.predict(cells).equals(gates.predict(cells))
            assert copy.cuts.equals(gates.cuts) and copy.table.equals(gates.table)


def test_a_model_whose_gates_are_damaged_is_refused(lineages):
    state = lineages[2]._state()
    state["gates"]["entries"][0, 0] = 99
    with pytest.raises(ValueError, match="differ in size"):
        cy.Mondrian._from_state(state)


def test_the_seed_decides_the_bits_and_the_threads_do_not(lineages):
    cells, rows, gates = lineages
    try:
        for count in (1, 3):
            cy.set_threads(count)
            again = cy.Mondrian.fit(cells, rows)
            assert again.predict(cells).equals(gates.predict(cells)) and again.cuts.equals(
                gates.cuts
            )
    finally:
        cy.set_threads(None)
    assert not cy.Mondrian.fit(cells, rows, seed=1).posterior_cuts.equals(gates.posterior_cuts)


def test_ctrl_c_stops_a_fit_that_would_take_minutes(lineages):
    cells, rows, _ = lineages
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        cy.Mondrian.fit(cells, rows, sweeps=10_000, chains=250)
        time.sleep(1)
    timer.join()


def test_the_tree_reads_as_text_as_frames_and_as_an_expression(lineages):
    cells, _, gates = lineages
    tree = gates.tree()
    assert str(tree).startswith("all cells\n  ") and ": T4" in str(tree)
    assert gates.cuts["position"].to_list() == [cut.position for _, cut in tree.cuts()]
    assert gates.posterior_cuts["chain"].n_unique() == 50
    result = tree.predict(gates.predict(cells))
    assert "cell_type_probability" not in result.columns
    for path, leaf in tree.leaves():
        assert set(result.filter(step.expr() for step in path)["cell_type"]) <= {leaf.cell_type}
    missing = cells.head(2).with_columns(pl.Series(tree.root.marker, [None, np.nan], pl.Float64))
    assert tree.predict(missing)["cell_type"].to_list() == [None, None]

    voted = gates.predict(cells)["cell_type"]
    for name, by_vote, by_tree, both, score in gates.agreement(cells).rows():
        masks = voted.eq_missing(name), result["cell_type"].eq_missing(name)
        assert (by_vote, by_tree, both) == (
            masks[0].sum(),
            masks[1].sum(),
            (masks[0] & masks[1]).sum(),
        )
        assert score > 0.95


def test_odd_names_stay_text():
    odd = ["^A.*$", "*"]
    cells = blobs([(0, 4), (4, 0)], 100).rename(dict(zip("AB", odd, strict=True)))
    rows = pl.DataFrame({"t": ["unassigned", "$x^$"], odd[0]: [-1, 1], odd[1]: [1, -1]})
    gates = cy.Mondrian.fit(cells, rows)
    assert gates.probabilities(cells.lazy()).collect().columns[-3:] == [
        "p_unassigned",
        "p_$x^$",
        "p_unassigned_",
    ]
    assert gates.agreement(cells)["both"].to_list() == [100, 100, 0]
    assert gates.advise(cells).absent == []
    assert cy.plot.gating_tree(gates, cells)._repr_png_()


def test_clusters_are_named_after_their_cells():
    types = ["T"] * 9 + ["B"] + [None] * 3 + ["T", "B", "NK"]
    cells = pl.DataFrame({"cluster": [0] * 10 + [1] * 3 + [2] * 3, "cell_type": types})
    named = cy.mondrian.cluster_types(cells.lazy())
    assert named.row(0) == (0, "T", 10, "T", 0.9, "B", 0.1)
    assert named["name"].to_list() == ["T", "Unassigned", "Mixed"]
    assert cy.mondrian.cluster_types(cells.group_by(pl.all()).len(), counts="len").equals(named)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "`chains`"),
        ({"method": "best"}, "`method`"),
        ({"gamma": 100}, "`gamma` must be two"),
        ({"phi": (5, 0)}, r"`phi\[1\]`"),
        ({"lifetime": -1}, "`lifetime`"),
        ({"seed": -1}, "`seed`"),
        ({"by": "donor"}, "no column 'donor'"),
        ({"by": "blob", "method": "paper"}, "no `by`"),
        ({"by": "A"}, "at most 5,000 samples"),
        ({"labels": "blob"}, "not types in the table"),
        ({"cuts": {"Z": 1}}, "'Z'"),
        ({"cuts": {"A": (3, 1)}}, "lowest value first"),
        ({"cuts": {"A": float("nan")}}, "finite"),
        ({"cuts": {"A": {"s1": 2.0}}}, "give `by`"),
        ({"controls": {"A": pl.col("dose") == 0}}, "cannot be applied.*dose"),
        ({"controls": {"A": pl.col("blob") == 9}}, "has 0 cells"),
        ({"cuts": [2.0]}, "must map markers"),
    ],
)
def test_bad_arguments_are_named(lineages, options, message):
    cells, rows, _ = lineages
    with pytest.raises(ValueError, match=message):
        cy.Mondrian.fit(cells, rows, **options)


def test_bad_data_is_named(lineages):
    cells, rows, gates = lineages
    holed = cells.with_columns(cells["B"].clone().scatter(5, None))
    for call in (gates.predict, lambda data: cy.Mondrian.fit(data, rows)):
        with pytest.raises(ValueError, match="'B' in 1 of"):
            call(holed)
        with pytest.raises(ValueError, match="'C'"):
            call(cells.drop("C"))
        with pytest.raises(ValueError, match="2 columns for 3 markers"):
            call(np.zeros((5, 2)))
    with pytest.raises(ValueError, match="no cells"):
        cy.Mondrian.fit(cells.clear(), table(a=(1,)))
    for model in (gates, gates.tree()):
        with pytest.raises(ValueError, match="another scale"):
            model.predict(cells.with_columns(pl.col("A", "B", "C").sinh() * 150))
    with pytest.raises(ValueError, match='by="sample"'):
        gates.tree("donor1")


def test_an_arrays_types_are_objects_even_if_all_are_named(lineages):
    types, _ = lineages[2].predict(np.array([[4.0, 0, 4]]))
    assert (types.dtype, types.tolist()) == (object, ["T4"])


@given(st.data())
def test_any_table_and_cells_give_probabilities(data):
    markers, count = data.draw(st.integers(1, 4)), data.draw(st.sampled_from([1, 3, 40, 600]))
    entry = st.sampled_from(["-", "+", "-", "+", None, None, "mid", "++"])
    row = st.tuples(*[entry] * markers).filter(any)
    signs = data.draw(st.lists(row, min_size=1, max_size=5, unique=True))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    shapes = [
        np.zeros(count),
        rng.poisson(1.5, count),
        rng.normal(4 * rng.integers(0, 2, count), 0.4),
        np.r_[1e30, rng.normal(size=count - 1)],
        rng.lognormal(9, 1, count),
    ]
    columns = {name: data.draw(st.sampled_from(shapes)) for name in "ABCD"[:markers]}
    cells = pl.DataFrame(columns).with_columns(sample=rng.integers(0, 3, count))
    rows = table(**{f"t{index}": row for index, row in enumerate(signs)})
    options = data.draw(st.sampled_from([{}, {"by": "sample"}, {"sweeps": 0}, {"lifetime": 0}]))
    gates = cy.Mondrian.fit(cells, rows, chains=data.draw(st.sampled_from([1, 7])), **options)
    shares = gates.probabilities(cells).select(pl.selectors.starts_with("p_")).to_numpy()
    assert np.allclose(shares.sum(axis=1), 1, atol=1e-4) and (shares >= 0).all()
    assert gates.cuts["position"].is_finite().all() and len(gates.tree().predict(cells)) == count
    assert set(gates.advise(cells).absent) <= set(gates.cell_types)
