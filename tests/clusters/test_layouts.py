import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.manifold import TSNE, trustworthiness

import cytarium as cy


@pytest.mark.parametrize("name", ["tsne", "stretch"])
def test_a_layout_moves_only_the_positions(som, cells, name):
    laid = som.with_layout(name)
    assert (laid.positions.min(), laid.positions.max()) == pytest.approx((0, 15))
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


def test_tsne_keeps_neighbours_as_well_as_scikit_learn(som):
    theirs = trustworthiness(som.codes, TSNE(perplexity=15).fit_transform(som.codes))
    assert trustworthiness(som.codes, som.with_layout("tsne").positions) > theirs - 0.01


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
