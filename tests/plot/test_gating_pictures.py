import re
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose

import cytarium as cy
from cytarium import plot
from cytarium.plot.colors import PALETTE

TABLE = pl.DataFrame(
    {
        "type": ["NK", "Dim NK", "Bright NK", "T"],
        "parent": [None, "NK", "NK", None],
        "CD3": ["-", None, None, "+"],
        "CD56": [None, "mid", "+", "-"],
    }
)


@pytest.fixture(scope="module")
def cohort():
    """Six samples, each stained a little brighter than the one before."""
    rng, centres = np.random.default_rng(0), np.repeat([[0, 0], [0, 3], [0, 6], [4, 0]], 300, 0)
    cells = pl.concat(
        pl.DataFrame(rng.normal(centres + 0.1 * i, 0.3), ["CD3", "CD56"]).with_columns(
            sample=pl.lit(f"s{i}"), arm=pl.lit("ba"[i % 2])
        )
        for i in range(6)
    )
    return cells, cy.Mondrian.fit(cells, TABLE, by="sample")


def collisions(figure, texts):
    FigureCanvasAgg(figure).draw()
    boxes = {text: text.get_window_extent().shrunk(1, 0.9) for text in texts}
    return [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])]


def test_a_tree_of_25_types_fits_a_page_with_cells_in_every_panel(data_dir):
    folder = data_dir / "sets" / "himc_pbmc"
    cells = pl.read_parquet(folder / "cells.parquet")
    gates = cy.Mondrian.fit(cells, folder / "table.csv")
    figure = plot.gating_tree(gates, cells)
    texts = [text for axes in figure.axes for text in axes.texts]
    assert figure.get_figwidth() <= 13.5
    assert not collisions(figure, texts)
    written = "".join(text.get_text() for text in texts).replace("\n", "")
    assert all(leaf.cell_type in written for _, leaf in gates.tree().leaves() if leaf.cell_type)
    for axes in figure.axes:
        assert (
            axes.images[0].get_array().any()
            if axes.images
            else axes.collections[0].get_offsets().size
        )


def test_a_tree_names_middle_levels_by_their_cuts_and_a_parents_other_cells(cohort):
    cells, gates = cohort
    texts = [text.get_text() for axes in plot.gating_tree(gates, cells).axes for text in axes.texts]
    outcomes = [found.groups() for text in texts if (found := re.fullmatch(". (.*): (.*)%", text))]
    for name in ("Dim NK", "Bright NK", "Other NK", "T"):
        assert sum(float(x) for goal, x in outcomes if goal == name) == pytest.approx(25, abs=1)
    assert not any(re.search("CD56[+-]", text) for text in texts)
    assert any(re.search(r"CD56[<≥]\d", text) for text in texts)


def test_cuts_that_no_cell_reaches_get_no_panel(cohort):
    cells, gates = cohort
    corner = cells.filter(pl.col("CD3") > 3)
    path = next(path for path, leaf in gates.tree().leaves() if leaf.cell_type == "T")
    assert len(plot.gating_tree(gates, corner).axes) <= len(path) < len(gates.cuts)


def test_each_sample_has_its_own_cut_in_its_groups_colour(cohort):
    cells, gates = cohort
    axes = plot.cut_histograms(gates, cells.lazy(), group="arm").axes[0]
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert names == ["s1", "s3", "s5", "s0", "s2", "s4"]
    shapes, lines = axes.collections
    assert_allclose(shapes.get_facecolor()[:, :3], np.repeat([*map(to_rgb, PALETTE[:2])], 3, 0))
    own = [next(c.position for _, c in gates.tree(n).cuts() if c.marker == "CD3") for n in names]
    assert_allclose([line[0, 0] for line in lines.get_segments()], own)

    sheet = cells.select("sample", "arm").unique()
    _, first, second, _ = plot.sample_cuts(gates, sheet, group="arm").axes[0].collections
    assert_allclose([*first.get_offsets()[:, 1], *second.get_offsets()[:, 1]], own)
    with pytest.raises(ValueError, match="`group` needs `data`"):
        plot.sample_cuts(gates, group="arm")


def test_cells_that_are_surely_of_no_type_are_not_doubtful():
    kinds = np.arange(3000) % 3
    cells = pl.DataFrame(
        {
            "embed_x": kinds + np.random.default_rng(0).uniform(-0.4, 0.4, 3000),
            "embed_y": np.random.default_rng(1).uniform(0, 1, 3000),
            "cell_type": pl.Series(["T", None, "T"]).gather(kinds),
            "cell_type_probability": np.array([0.99, 0.01, 0.5])[kinds],
        }
    )
    pixels = np.asarray(plot.cell_types(cells).axes[1].images[0].get_array())[..., :3]
    thirds = (part.reshape(-1, 3) for part in np.array_split(pixels, 3, axis=1))
    sure, unassigned, unsure = (part[part.min(axis=1) < 250].mean(axis=0) for part in thirds)
    assert np.abs(unassigned - sure).max() < 20 < np.abs(unassigned - unsure).max()


def test_wide_names_do_not_collide_on_small_maps():
    cells = cy.datasets.simulate(30_000, 8)
    x, y = np.random.default_rng(0).normal(size=(2, len(cells)))
    dose = pl.col("sample").rank("dense") % 3
    cells = cells.with_columns(embed_x=x, embed_y=y, dose=dose, label=pl.format("WWMM {}", "label"))
    tests = cy.compare(cells, "label", group="dose", levels=(0, 1, 2), unit="sample")
    figure = plot.significance(cells, tests.with_columns(p_adjusted=0.001))
    assert len(figure.axes[0].texts) > 3
    assert not collisions(figure, [text for axes in figure.axes for text in axes.texts])


def test_a_parents_share_in_a_heatmap_is_of_all_cells(cohort):
    cells, gates = cohort
    table = cy.medians(gates.predict(cells), "CD3", by="cell_type", parents=gates.parents)
    figure = plot.heatmap(table, "cell_type", "CD3", counts="count", total=len(cells), tree=False)
    assert max(float(text.get_text()) for text in figure.axes[1].texts) == pytest.approx(75, abs=1)


def test_the_overview_shades_what_each_samples_gate_removes(cohort):
    events = cohort[0].rename({"CD3": "FSC-A", "CD56": "SSC-A"})
    gates = ["debris: FSC-A < 2", "debris in s1: FSC-A > 2"]
    figure = plot.cleanup_overview(
        cy.Cleanup.fit(events, gates=gates), events, samples=["s0", "s1"]
    )
    texts = [text.get_text().split("\n")[0] for text in figure.axes[0].texts]
    assert texts == ["s0", "debris 75.0%", "s1", "debris 25.0%"]
    pixels = np.asarray(figure.axes[0].images[0].get_array(), float)
    blue = [
        (half[..., 2] > half[..., 0] + 20).mean(axis=0) > 0.5
        for half in np.split(pixels, 2, axis=1)
    ]
    assert blue[0].nonzero()[0].mean() + 20 < blue[1].nonzero()[0].mean()
