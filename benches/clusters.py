"""Metaclusters beside FlowSOM, layouts beside UMAP, and the EmbedSOM paper's dissection.

Name parts to run only those: python benches/clusters.py metaclusters layouts dissection
"""

import sys
import warnings
from functools import partial

import numpy as np
from harness import labelled, show, timed
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

import cytarium as cy

SETS = ("bmmc", "aml", "samusik")
SEEDS = range(5)


def scores(truth, found):
    """Return the mean F1 of the labels under Hungarian matching, and the adjusted Rand index."""
    table = contingency_matrix(truth, found)
    f1 = 2 * table / (table.sum(axis=0) + table.sum(axis=1)[:, None])
    return f1[linear_sum_assignment(-f1)].sum() / len(table), adjusted_rand_score(truth, found)


def ours(cells, k, seed, side=24, method="gaps"):
    som = cy.Som.fit(cells, cells.columns, grid=(side, side), seed=seed, device="cpu")
    return som.metacluster(k, method=method).assign(cells, device="cpu")["cluster"]


def python_flowsom(cells, k, seed):
    from flowsom.models import FlowSOMEstimator

    return FlowSOMEstimator(n_clusters=k, xdim=10, ydim=10, seed=seed).fit_predict(cells.to_numpy())


def rust_flowsom(cells, k, seed):
    """flowsom-rs has no metaclusters, so average linkage follows its batch training."""
    import flowsom_rs

    x = np.ascontiguousarray(cells.to_numpy(), np.float64)
    places = np.indices((10, 10)).reshape(2, -1).T
    apart = np.abs(places[:, None] - places).max(axis=2).astype(np.float64)
    start = x[np.random.default_rng(seed).choice(len(x), 100, replace=False)]
    codes = flowsom_rs.train_batch_som(x, start, apart, (np.quantile(apart, 0.67), 0.0), 10)
    codes = codes[0] if isinstance(codes, tuple) else codes
    node = flowsom_rs.map_data_to_codes(x, codes)[0]
    return fcluster(linkage(codes, "average"), k, "maxclust")[np.asarray(node, int)]


def metaclusters():
    tools = {
        "Python FlowSOM 10 x 10": python_flowsom,
        "flowsom-rs 10 x 10": rust_flowsom,
        "cytarium 24 x 24": ours,
        "cytarium 10 x 10": partial(ours, side=10),
        "cytarium 10 x 10, consensus": partial(ours, side=10, method="consensus"),
    }
    rows = []
    for name in SETS:
        frame, markers = labelled(name)
        cells, truth = frame.select(markers), frame["label"].rank("dense")
        for tool, run in tools.items():
            runs = [timed(partial(run, cells, truth.n_unique(), seed), 1) for seed in SEEDS]
            seconds, f1, rand = np.median([(t, *scores(truth, found)) for t, found in runs], axis=0)
            if run is python_flowsom:
                peer = seconds
            row = {"data": name, "tool": tool, "seconds": seconds, "speed-up": peer / seconds}
            rows.append(row | {"mean F1": f1, "adjusted Rand": rand})
    show("From a frame to cluster labels, median of five seeds", rows)


def embedding(x, side, layout):
    som = cy.Som.fit(x, grid=(side, side), device="cpu")
    return som.with_layout(layout).embed(x, device="cpu")


def layouts():
    from umap import UMAP

    warnings.filterwarnings("ignore", module="umap")
    UMAP().fit(np.random.default_rng(0).random((5000, 8), np.float32))  # compiles it
    rows = []
    for name in SETS:
        frame, markers = labelled(name)
        x = frame.select(markers).to_numpy()
        jobs = {"UMAP of all cells": (partial(UMAP().fit_transform, x), 1)}
        for side, layout in [(24, "grid"), (24, "stretch"), (24, "tsne"), (32, "tsne")]:
            jobs[f"{layout}, {side} x {side}"] = partial(embedding, x, side, layout), 3
        timings = {tool: timed(*job) for tool, job in jobs.items()}
        for tool, (seconds, places) in timings.items():
            ratio = timings["UMAP of all cells"][0] / seconds
            row = {"data": name, "layout": tool, "seconds": seconds, "speed-up": ratio}
            rows.append(row | {"kNN purity": cy.quality.knn_purity(places, frame["label"])})
    show("Training, laying out and embedding", rows)


def dissection():
    cells, markers = cy.datasets.simulate(5_500_000, 10, patients=7), cy.datasets.marker_names(10)

    def run():
        som = cy.Som.fit(cells, markers, grid=(20, 20), device="cpu").metacluster(10)
        tree = cy.Dissection(som).dissect(cells, "part", 0, k=10, grid=(16, 16), device="cpu")
        return tree.embed(cells, device="cpu")

    seconds, found = timed(run, 2)
    rand = scores(found["label"].rank("dense"), found["cluster"])[1]
    row = {"cells": len(found), "in the subset": found["part_node"].count(), "seconds": seconds}
    show("Dissection; the paper reports under 3 minutes", [row | {"adjusted Rand": rand}])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (metaclusters, layouts, dissection)}
    for name in sys.argv[1:] or parts:
        parts[name]()
