"""Training: its quality, its options and the input that it refuses."""

import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cytarium as cy


@pytest.fixture(scope="module")
def frame():
    return pl.DataFrame(
        np.random.default_rng(0).normal(size=(500, 3)), schema=["CD3", "CD4", "CD8"]
    )


@pytest.mark.parametrize(
    ("name", "distance", "purity"),
    [("bmmc", 1.642, 0.907), ("aml", 1.724, 0.961), ("samusik", 2.312, 0.910)],
)
def test_real_data_is_mapped_better_than_by_r_embedsom(labelled, name, distance, purity):
    cells, markers = labelled(name)
    runs = [cy.Som.fit(cells, markers, seed=seed).embed(cells) for seed in range(5)]
    assert max(run["node_distance"].mean() for run in runs) < distance
    assert np.mean([cy.quality.knn_purity(run, "label") for run in runs]) > purity


def test_two_cells_in_ten_thousand_get_a_node_among_five_million():
    markers = cy.datasets.marker_names(13)
    common = cy.datasets.simulate(5_000_000, 13).select(markers)
    centre = np.array(common.row(0)) + np.r_[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 4]
    rare = np.random.default_rng(0).normal(centre, 0.3, (1000, 13)).astype(np.float32)
    rare = pl.DataFrame(rare, schema=markers)
    som = cy.Som.fit(pl.concat([common, rare]), markers)
    nodes = som.assign(rare)["node"].unique().to_list()
    assert som.assign(common)["node"].is_in(nodes).sum() < 100


@pytest.mark.parametrize("cells", [None, 20_000, "all"])
def test_frames_chunks_lazy_frames_and_arrays_train_the_same_map(cells):
    markers = cy.datasets.marker_names(8)
    data = cy.datasets.simulate(150_000, 8).select(markers).rechunk()
    chunked = pl.concat([data[:7], data[7:40_000], data[40_000:]], rechunk=False)
    want = cy.Som.fit(data, markers, grid=(6, 6), cells=cells, epochs=4).codes
    for form in (chunked, chunked.lazy(), data.to_numpy(order="c")):
        assert_array_equal(
            cy.Som.fit(form, markers, grid=(6, 6), cells=cells, epochs=4).codes, want
        )


def test_training_on_every_cell_fits_at_least_as_well():
    markers = cy.datasets.marker_names(8)
    data = cy.datasets.simulate(40_000, 8)
    few, every = (cy.Som.fit(data, markers, grid=(10, 10), cells=n) for n in (1000, "all"))
    assert every.assign(data)["node_distance"].mean() < few.assign(data)["node_distance"].mean()


def test_groups_weigh_the_same_whatever_their_size():
    sizes = {"large": 50_000, "small": 500}
    values = np.random.default_rng(0).normal(size=(sum(sizes.values()), 2))
    values[-500:] += 8
    data = pl.DataFrame(values, schema=["a", "b"])
    data = data.with_columns(sample=np.repeat(list(sizes), list(sizes.values())))
    som = cy.Som.fit(data, ["a", "b"], grid=(10, 10), by="sample")
    assert 0.4 < (som.codes[:, 0] > 4).mean() < 0.6
    assert_array_equal(
        cy.Som.fit(data.lazy(), ["a", "b"], grid=(10, 10), by="sample").codes, som.codes
    )


@pytest.mark.parametrize(("grid", "side"), [((10, 10), 6), ((10, 10, 10), 6)])
def test_a_uniform_square_or_cube_fills_its_grid(grid, side):
    cells = np.random.default_rng(0).random((20_000, len(grid)))
    embedded = cy.Som.fit(cells, grid=grid).embed(cells)
    assert np.histogramdd(embedded, side, [(0, 9)] * len(grid))[0].min() > 0
    # Sheets or lines would crowd the cells onto the grid's whole numbers.
    assert_allclose((np.abs(embedded % 1 - 0.5) < 0.25).mean(axis=0), 0.5, atol=0.1)


@pytest.mark.parametrize(("cells", "markers"), [(1, 3), (2, 1), (30, 4), (200, 512), (3000, 2)])
def test_few_cells_and_few_or_many_markers_stay_near_the_grid(cells, markers):
    data = np.random.default_rng(0).normal(size=(cells, markers))
    embedded = cy.Som.fit(data).embed(data)
    assert embedded.shape == (cells, 2)
    assert np.abs(embedded - 11.5).max() < 24


def test_one_marker_trains_and_embeds():
    cells = np.random.default_rng(0).normal(size=(3000, 1))
    som = cy.Som.fit(cells)
    assert som.assign(cells).distance.mean() < 0.02
    assert np.isfinite(som.embed(cells)).all()


def test_the_largest_grid_trains(frame):
    som = cy.Som.fit(frame, frame.columns, grid=(200, 200), epochs=3)
    assert som.assign(frame)["node_distance"].mean() < 0.5


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.Int64, pl.Float64, pl.Decimal(10, 2)])
def test_any_numeric_type_gives_the_same_result(frame, dtype):
    counts = frame.select((pl.all() * 10 + 50).round().cast(pl.Float32))
    want = cy.Som.fit(counts, counts.columns, grid=(4, 4)).embed(counts)["embed_x"]
    cast = counts.cast(dtype)
    assert cy.Som.fit(cast, cast.columns, grid=(4, 4)).embed(cast)["embed_x"].equals(want)


def test_one_wild_cell_does_not_spoil_the_map(frame):
    wild = pl.concat([frame, pl.DataFrame({"CD3": [1e30], "CD4": [0.0], "CD8": [0.0]})])
    clean, spoilt = (cy.Som.fit(data, frame.columns, grid=(6, 6)) for data in (frame, wild))
    errors = [som.assign(frame)["node_distance"].mean() for som in (clean, spoilt)]
    assert errors[1] < 1.25 * errors[0]


@pytest.mark.parametrize("options", [{}, {"cells": "all", "epochs": 10}], ids=["drawn", "all"])
@pytest.mark.parametrize("where", ["one marker", "any marker", "whole cells"])
@pytest.mark.parametrize("sizes", [(1e8, 1e30), (-1e30, -1e8), (3e38, 3e38), (300, 3000)])
def test_a_few_wild_values_take_no_nodes_or_clusters(sizes, where, options):
    rng, truth = np.random.default_rng(0), np.arange(20_000) % 4
    x = rng.normal(4 * np.eye(4, 6)[truth], 0.4)
    rows, values = rng.choice(len(x), 30, replace=False), np.geomspace(*sizes, 30)
    if where == "whole cells":
        x[rows] = values[:, None]
    else:
        x[rows, rng.integers(6, size=30) if where == "any marker" else 2] = values
    som = cy.Som.fit(x, grid=(12, 12), **options).metacluster(4)
    assert np.abs(som.codes).max() < 6
    assert np.bincount(som.clusters[som.assign(x).node]) == pytest.approx([5000] * 4, abs=30)
    assert som.coverage(x).uncovered[rows].all()


@pytest.mark.parametrize("bad", [None, float("nan"), float("inf")])
def test_a_value_that_is_not_finite_is_named_before_training(frame, bad):
    spoilt = frame.with_columns(frame["CD4"].clone().scatter(17, bad))
    with pytest.raises(ValueError, match="'CD4' in 1 of 500 rows"):
        cy.Som.fit(spoilt, frame.columns, cells=10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"markers": None}, "`markers` is required"),
        ({"markers": ["CD44"]}, "no marker 'CD44'. The closest are 'CD4'"),
        ({"markers": ["CD3", "CD3"]}, "more than once"),
        ({"markers": ["name"]}, "'name' holds String"),
        ({"grid": (1, 5)}, r"grid\[0\]"),
        ({"grid": 24}, "two or three sides"),
        ({"grid": (201, 200)}, "the limit is 40,000"),
        ({"seed": -1}, "`seed`"),
        ({"cells": "some"}, "`cells`"),
        ({"device": "tpu"}, "`device`"),
        ({"marker_weights": {"CD5": 2}}, "no marker 'CD5'"),
        ({"marker_weights": [0, 0, 0]}, "all zero"),
        ({"by": "sample"}, "no column 'sample'"),
    ],
)
def test_bad_arguments_are_named(frame, options, message):
    with pytest.raises(ValueError, match=message):
        cy.Som.fit(frame.with_columns(name=pl.lit("x")), **{"markers": frame.columns, **options})


def test_an_empty_frame_is_refused(frame):
    with pytest.raises(ValueError, match="no cells"):
        cy.Som.fit(frame.clear(), frame.columns)


def test_groups_are_drawn_rightly_from_a_query_whose_order_changes():
    data = pl.DataFrame({"sample": np.repeat(["a", "b"], 3000), "x": np.repeat([0.0, 9.0], 3000)})
    data = data[:3300]
    passes = itertools.count()
    shuffled = data.lazy().map_batches(
        lambda frame: frame.sample(fraction=1, shuffle=True, seed=next(passes))
    )
    som = cy.Som.fit(shuffled, ["x"], grid=(6, 6), by="sample", cells=400)
    assert 0.35 < (som.codes > 4.5).mean() < 0.65


@pytest.mark.parametrize("value", [0.0, 1e-40, -7.0, 1e30, 3e38])
@pytest.mark.parametrize("varying", [0.0, 1.0])
def test_a_constant_marker_of_any_size_trains_and_embeds(value, varying):
    cells = np.column_stack([np.full(300, value), varying * np.random.default_rng(0).random(300)])
    som = cy.Som.fit(cells, grid=(8, 8))
    assert_allclose(som.codes[:, 0], np.float32(value), rtol=1e-6)
    assert np.isfinite(som.embed(cells)).all()
