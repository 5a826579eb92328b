import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.manifold import TSNE, trustworthiness

import cytarium as cy


@pytest.mark.parametrize("name", ["tsne", "stretch"])
def test_a_layout_moves_only_the_positions(som, cells, name):
    laid = som.with_layout(name)
    assert (laid.positions.min(), laid.positions.max()) == pytest.approx((0, 15), abs=1e-5)
    found = laid.embed(cells)
    assert found["cluster"].equals(som.assign(cells)["cluster"])
    assert cy.quality.knn_purity(found, "label", k=10) > 0.97
    assert np.array_equal(laid.with_layout("grid").positions, som.positions)


@pytest.mark.skipif(not find_spec("umap"), reason="needs the umap extra")
def test_umap_parts_two_groups_of_nodes():
    script = """
import numpy as np, cytarium as cy
far = np.arange(20) % 2
codes = np.random.default_rng(0).normal(size=(20, 3)) + 30 * far[:, None]
places = cy.Som.from_codes(codes, grid=(5, 4)).with_layout("umap").positions
assert cy.quality.knn_purity(places, far, k=3) > 0.9
"""
    # Compiling UMAP takes far longer than running it on so few nodes.
    subprocess.check_call(
        [sys.executable, "-c", script], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}
    )


def test_tsne_keeps_neighbours_nearly_as_well_as_scikit_learn(som, cells, markers):
    x = cells.select(markers).sample(500, seed=0).to_numpy()
    theirs = trustworthiness(x, TSNE().fit_transform(x), n_neighbors=15)
    assert trustworthiness(x, som.with_layout("tsne").embed(x), n_neighbors=15) > theirs - 0.02


def test_islands_have_no_stray_cells_and_no_lattice():
    rng, truth = np.random.default_rng(0), np.arange(30_000) % 5
    x = rng.normal(8 * np.eye(5, 10)[truth])
    places = cy.Som.fit(x).with_layout("tsne").embed(x)
    for island in (places[truth == label] for label in range(5)):
        radii = np.linalg.norm(island - island.mean(axis=0), axis=1)
        assert radii.max() < 3 * np.median(radii)
        # Cells that huddled at landmarks would be far closer than those spread over a disc.
        even = 0.5 * np.median(radii) * np.sqrt(2 * np.pi / len(island))
        assert KDTree(island).query(island, 2)[0][:, 1].mean() > 0.85 * even


def test_populations_that_are_alike_lie_together():
    rng, truth = np.random.default_rng(0), np.arange(12_000) % 8
    centres = np.c_[rng.uniform(0, 100, (8, 2)), np.zeros((8, 6))]
    x = rng.normal(centres[truth])
    places = cy.Som.fit(x).with_layout("tsne").embed(x)
    found = [places[truth == label].mean(axis=0) for label in range(8)]
    assert spearmanr(pdist(centres), pdist(found))[0] > 0.85


def test_a_rare_population_gets_an_island():
    x = np.random.default_rng(0).normal(size=(100_000, 8))
    x[:50_000, 0] += 10
    x[:60, 1] += 12
    places = cy.Som.fit(x).with_layout("tsne").embed(x)
    assert (KDTree(places).query(places[:60], 20)[1] < 60).mean() > 0.95


def test_the_picture_is_saved_and_can_be_drawn_after_loading(som, cells, markers, tmp_path):
    laid = som.with_layout("tsne")
    want = laid.embed(cells)
    som.save(tmp_path / "plain")
    laid.save(tmp_path / "laid")
    for loaded in (cy.load(tmp_path / "laid"), cy.load(tmp_path / "plain").with_layout("tsne")):
        assert loaded.embed(cells.lazy()).collect().equals(want)
    assert laid.embed(cells[5:9]).equals(want[5:9])
    assert laid.with_layout("grid").embed(cells).equals(som.embed(cells))
    np.testing.assert_allclose(laid.embed(som.codes), laid.positions, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{"n": 30}, {"k": 5}, {"n": 20, "k": 100}, {"a": 10}, {"weights": "paper"}]
)
def test_the_settings_of_embed_apply_to_the_picture(som, cells, options):
    laid = som.with_layout("tsne")
    found = laid.embed(cells, **options)
    assert not found["embed_x"].equals(laid.embed(cells)["embed_x"])
    assert cy.quality.knn_purity(found, "label", k=10) > 0.97


def test_retraining_keeps_the_picture_and_gives_new_cells_an_island(cells, markers, common):
    earlier = cells.filter(pl.col("label") != common[3])
    laid = cy.Som.fit(earlier, markers, grid=(16, 16)).with_layout("tsne")
    again = laid.retrain(cells)
    assert laid.movement(again, earlier, "label")["percent_of_map"].median() < 3
    found = cy.quality.neighborhoods(again.embed(cells), "label", k=10)
    assert found.filter(label=common[3])["purity"].mean() > 0.95


def test_wild_cells_stay_in_the_picture(som, cells, markers):
    x = cells.select(markers).to_numpy().copy()
    x[:4, 2] = [1e3, -1e8, 1e30, -3e38]
    assert np.abs(som.with_layout("tsne").embed(x) - 7.5).max() < 10


def test_foreign_codes_get_a_picture(som, cells, markers):
    foreign = cy.Som.from_codes(som.codes, markers, grid=som.grid).with_layout("tsne")
    assert cy.quality.knn_purity(foreign.embed(cells), "label", k=10) > 0.97


@pytest.mark.parametrize(("name", "umap"), [("aml", 0.972), ("samusik", 0.931)])
def test_the_picture_is_as_pure_as_umaps(labelled, name, umap):
    frame, markers = labelled(name)
    found = cy.Som.fit(frame, markers).with_layout("tsne").embed(frame)
    assert cy.quality.knn_purity(found, "label") > umap - 0.005


def test_stretch_opens_the_gap_between_unlike_neighbours():
    y, x = np.indices((4, 6)).reshape(2, -1)
    som = cy.Som.from_codes(np.c_[x + 5 * (x > 2), y], grid=(6, 4)).with_layout("stretch")
    steps = np.diff(som.positions[:6, 0])
    assert steps[2] > 4 * np.delete(steps, 2).max() > 0


@pytest.mark.parametrize("name", ["tsne", "stretch"])
@pytest.mark.parametrize("grid", [(2, 2), (4, 3, 3)])
@pytest.mark.parametrize("spread", [0, 1])
def test_tiny_solid_and_constant_maps(name, grid, spread):
    x = spread * np.random.default_rng(0).normal(size=(300, 4))
    found = cy.Som.fit(x, grid=grid).with_layout(name).embed(x)
    assert found.shape == (300, len(grid))
    assert np.isfinite(found).all()


@pytest.mark.parametrize(
    ("layout", "message"),
    [("pca", "one of"), (np.zeros((5, 2)), "shape"), (np.full((256, 2), np.nan), "NaN")],
)
def test_bad_layouts_are_refused(som, layout, message):
    with pytest.raises(ValueError, match=message):
        som.with_layout(layout)
