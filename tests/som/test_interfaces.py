"""Frames, lazy frames, expressions and arrays give one result, and refuse the same data."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import cytarium as cy

MARKERS = cy.datasets.marker_names(8)

FORMS = {
    "frame": lambda som, data: som.embed(data),
    "lazy": lambda som, data: som.embed(data.lazy()).collect(engine="in-memory"),
    "streaming": lambda som, data: som.embed(data.lazy()).collect(engine="streaming"),
    "expression": lambda som, data: data.with_columns(som.expr()).unnest("som"),
}
each_form = pytest.mark.parametrize("embed", FORMS.values(), ids=FORMS)


@pytest.fixture(scope="module")
def cells():
    return cy.datasets.simulate(30_000, 8)


@pytest.fixture(scope="module")
def som(cells):
    return cy.Som.fit(cells, MARKERS, grid=(10, 10))


@each_form
@pytest.mark.parametrize("rows", [0, 1, 30_000])
def test_every_form_gives_the_same_frame(som, cells, embed, rows):
    chunked = pl.concat([cells[: rows // 3], cells[rows // 3 : rows]], rechunk=False)
    assert_frame_equal(embed(som, chunked), som.embed(cells)[:rows], check_exact=True)


def test_a_large_lazy_frame_in_memory_gives_the_same_frame(som, cells, monkeypatch):
    monkeypatch.setattr("cytarium._base.queries._MANY_VALUES", 1000)
    monkeypatch.setattr("cytarium._base.queries._LONG_VALUES", 16 * 7001)
    lazy = som.embed(cells.lazy())
    assert "MEMORY" in lazy.explain()
    assert_frame_equal(lazy.collect(), som.embed(cells), check_exact=True)


@pytest.mark.parametrize("order", ["c", "fortran"])
def test_arrays_give_arrays(som, cells, order):
    array, want = cells.select(MARKERS).to_numpy(order=order), som.embed(cells)
    assert_array_equal(som.embed(array), want.select("embed_x", "embed_y").to_numpy())
    assert_array_equal(som.assign(array[::-1]).node, want["node"][::-1])


def test_arrays_get_their_coverage_too(som, cells):
    array, want = cells.select(MARKERS).to_numpy(), som.embed(cells, coverage=True)
    assigned, embedded = som.assign(array, coverage=True), som.embed(array, coverage=True)
    assert_array_equal(assigned.node, want["node"])
    assert_array_equal(embedded.position[:, 1], want["embed_y"])
    for found in (assigned, embedded):
        assert_array_equal(found.surface_distance, want["surface_distance"])
        assert_array_equal(found.uncovered, want["uncovered"])


@pytest.mark.parametrize("rows", [0, 1, 30_000])
@pytest.mark.parametrize("k", [1, 2])
def test_nearest_nodes_of_a_lazy_frame(som, cells, rows, k):
    for got, want in zip(som.nearest(cells[:rows].lazy(), k), som.nearest(cells, k), strict=True):
        assert_array_equal(got, want[:rows], strict=True)


def test_nothing_that_a_model_hands_out_can_change_it(som, cells):
    named = som.metacluster(3).name_clusters({0: "T"})
    tree = cy.Dissection(named).dissect(cells, "T", "T", k=2, grid=(3, 3))
    before = tree.embed(cells)
    for model in (named, tree, tree["T"]):
        for name in dir(model):
            value = None if name.startswith("_") else getattr(model, name)
            if isinstance(value, list | dict):
                kept = value.copy()
                value.clear()
                assert getattr(model, name) == kept
            elif isinstance(value, np.ndarray):
                with pytest.raises(ValueError, match="read-only"):
                    value[0] = 1
    assert_frame_equal(tree.embed(cells), before)


def test_markers_are_matched_by_name(som, cells):
    assert som.assign(cells.select(cells.columns[::-1]))["node"].equals(som.assign(cells)["node"])
    for data in (cells, cells.lazy()):
        with pytest.raises(ValueError, match=f"no marker '{MARKERS[1]}'"):
            som.assign(data.drop(MARKERS[1]))


@each_form
def test_names_that_look_like_patterns_are_plain_names(embed):
    data = pl.DataFrame(np.random.default_rng(0).random((50, 3)), schema=["^a.*$", "ab", "CD4/8"])
    som = cy.Som.fit(data, ["^a.*$", "CD4/8"], grid=(3, 3))
    assert_array_equal(embed(som, data)["node"], som.assign(data.to_numpy()[:, ::2]).node)


def test_a_verb_replaces_its_columns_unless_prefixed(som, cells):
    once = som.embed(cells)
    assert_frame_equal(som.embed(once), once)
    both = som.embed(once, prefix="paper_", weights="paper")
    assert_frame_equal(both.select(once.columns), once)
    assert not both["paper_embed_x"].equals(both["embed_x"])


@each_form
def test_raw_counts_are_refused_by_a_model_of_transformed_values(som, embed):
    with pytest.raises(ValueError, match="another scale"):
        embed(som, cy.datasets.simulate(500, 8, raw=True))


def test_transformed_values_are_refused_by_a_model_of_raw_counts(cells):
    raw = cy.Som.fit(cy.datasets.simulate(5000, 8, raw=True), MARKERS, grid=(4, 4))
    with pytest.raises(ValueError, match="another scale"):
        raw.assign(cells)


@each_form
def test_stray_cells_do_not_stop_a_run(som, cells, embed):
    strays = cells[:20].with_columns(pl.col(MARKERS) * 1000 + 1000)
    assert len(embed(som, pl.concat([strays, cells, strays], rechunk=False))) == len(cells) + 40
    assert len(embed(som, strays[:1])) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 50}, "must not exceed"),
        ({"k": 1.5}, "`k`"),
        ({"a": float("nan")}, "`a`"),
        ({"weights": "flat"}, "'smooth', 'paper'"),
    ],
)
def test_bad_settings_are_named(som, cells, options, message):
    with pytest.raises(ValueError, match=message):
        som.embed(cells, **options)


def test_counts_stay_exact_past_float32():
    som = cy.Som.fit(np.random.default_rng(0).random((500, 1)), grid=(10, 10))
    same = np.full((22_000_001, 1), 0.5, np.float32)
    assert np.bincount(som.assign(same).node).max() == len(same)
