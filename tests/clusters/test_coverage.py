import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy


@pytest.mark.parametrize("grid", [(6, 5), (4, 3, 3)])
def test_distance_to_a_flat_map_is_the_distance_to_its_plane(grid):
    rng = np.random.default_rng(0)
    places = np.indices(grid[::-1]).reshape(len(grid), -1)[::-1].T
    turn = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    on_map = rng.uniform(0, np.array(grid) - 1, (4000, len(grid)))
    som = cy.Som.from_codes(places @ turn[: len(grid)], grid=grid)
    som = som.calibrate(on_map @ turn[: len(grid)] + rng.normal(0, 0.1, (4000, 5)))
    on_map[:, 2:] = on_map[:, 2:].round()
    height = rng.uniform(0, 1, 4000)
    found = som.coverage(on_map @ turn[: len(grid)] + np.outer(height, turn[4]))
    np.testing.assert_allclose(found.surface_distance, height, atol=2e-3)
    assert found.uncovered[height > 0.8].all()
    assert not found.uncovered[height < 0.2].any()


@pytest.mark.parametrize("count", [500, 12_000])
def test_few_cells_like_the_training_cells_are_flagged(cells, markers, count):
    mixed = cells.sample(fraction=1, shuffle=True, seed=0)
    som = cy.Som.fit(mixed.head(count), markers)
    assert 0.002 < som.coverage(mixed.tail(12_000))["uncovered"].mean() < 0.025


def test_the_gap_between_two_populations_is_not_covered():
    x = np.random.default_rng(0).normal(size=(6000, 4)) + np.repeat([0, 20, 10], 2000)[:, None]
    assert cy.Som.fit(x[:4000], grid=(8, 8)).coverage(x[4000:]).uncovered.all()


def test_all_forms_agree_after_saving(som, cells, markers, tmp_path):
    som.save(tmp_path / "m")
    loaded, wanted = cy.load(tmp_path / "m"), som.coverage(cells)
    assert wanted.columns == [*cells.columns, "surface_distance", "uncovered"]
    for found in (
        loaded.coverage(cells.lazy()).collect(engine="streaming"),
        loaded.embed(cells, coverage=True),
        cells.with_columns(loaded.expr(embed=False, coverage=True)).unnest("som"),
    ):
        assert_frame_equal(found.select(wanted.columns), wanted)
    assert np.array_equal(som.coverage(cells[markers].to_numpy()).uncovered, wanted["uncovered"])
    assert som.coverage(cells.clear()).schema == wanted.schema


@pytest.mark.parametrize("form", [pl.DataFrame.lazy, pl.DataFrame.clone])
def test_quality_flags_the_shifted_sample(som, cells, markers, form):
    odd = pl.col("sample") == cells["sample"][0]
    shifted = cells.with_columns(pl.col(markers[:3]) + 2 * odd.cast(pl.Float32))
    table = cy.quality.samples(som, form(shifted))
    assert table["flagged"].equals(table.select(flagged=odd).to_series())
    sums = [pl.len().alias("count"), pl.col("uncovered").sum(), pl.col(markers).median()]
    wanted = som.coverage(shifted).group_by("sample").agg(sums).sort("sample")
    assert_frame_equal(table.select(wanted.columns), wanted, check_dtypes=False)


def test_a_tiny_sample_is_not_flagged_by_chance():
    table = cy.quality.flag_samples(
        pl.DataFrame({"count": [0, 10, 1000], "uncovered": [0, 1, 100]})
    )
    assert table["percent_uncovered"].to_list() == [None, 10, 10]
    assert table["flagged"].to_list() == [False, False, True]


def test_foreign_codes_ask_for_cells(som, cells, markers):
    with pytest.raises(ValueError, match="calibrate"):
        cy.Som.from_codes(som.codes, markers, grid=som.grid).coverage(cells)
