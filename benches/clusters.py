"""Clusters beside FlowSOM and PhenoGraph, pictures beside UMAP, and the paper's dissection.

Name parts to run only those: python benches/clusters.py metaclusters suggested rare settings ...
"""

import sys
import warnings
from functools import cache, partial
from itertools import product

import numpy as np
import polars as pl
from harness import DATA, labelled, show, timed
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

import cytarium as cy
from cytarium.som.hierarchy import Hierarchy, cut

SETS = (
    *("bmmc", "aml", "samusik", "citeseq_studies", "euroflow_lst"),
    *("himc_pbmc", "hipc_tcell", "ot_activation", "spectral_tcell"),
)
SEEDS = range(3)


@cache
def drawn(name, cells=40_000):
    """Return the markers and the labels of so many random cells of a set."""
    if (path := DATA / "sets" / name / "cells.parquet").exists():
        frame = pl.read_parquet(path).drop("sample", "batch", strict=False)
    else:
        frame = labelled(name)[0]
    frame = frame[np.sort(np.random.default_rng(0).permutation(len(frame))[:cells])]
    x = np.ascontiguousarray(frame.drop("label").to_numpy(), np.float32)
    return x, np.array(frame["label"].to_list())


def f1_table(truth, found):
    table = contingency_matrix(truth, found)
    return 2 * table / (table.sum(axis=0) + table.sum(axis=1)[:, None])


def scores(truth, found):
    """Return the gated cells' mean F1 under Hungarian matching, and their adjusted Rand index."""
    gated = truth != "ungated"
    truth, found = np.unique(truth[gated], return_inverse=True)[1], found[gated]
    f1 = f1_table(truth, found)
    return f1[linear_sum_assignment(-f1)].sum() / len(f1), adjusted_rand_score(truth, found)


def show_with_mean(title, rows):
    means = {name: np.mean([row[name] for row in rows]) for name in list(rows[0])[1:]}
    show(title, [*rows, {"data": "mean", **means}])


def ours(x, k, seed):
    som = cy.Som.fit(x, seed=seed, device="cpu")
    return som.metacluster(k or som.suggest_k()).clusters[som.assign(x, device="cpu").node]


def flowsom(x, k, seed):
    from flowsom.models import FlowSOMEstimator

    return FlowSOMEstimator(n_clusters=k, xdim=10, ydim=10, seed=seed).fit_predict(x)


def phenograph(x):
    from phenograph import cluster

    search = "brute" if x.shape[1] > 15 else "kdtree"
    return cluster(x, "leiden", n_jobs=1, seed=0, n_iterations=2, nn_method=search)[0]


def umap(x):
    from umap import UMAP

    warnings.filterwarnings("ignore", module="umap")
    return UMAP().fit_transform(x)


def metaclusters():
    rows = []
    for name in SETS:
        (x, truth), row = drawn(name), {"data": name}
        for tool, run in {"cytarium": ours, "FlowSOM": flowsom}.items():
            runs = [timed(partial(run, x, len(set(truth)), seed), 1) for seed in SEEDS]
            found = np.median([(*scores(truth, found), t) for t, found in runs], axis=0)
            row |= {f"{tool} {n}": v for n, v in zip(("F1", "Rand", "s"), found, strict=True)}
        rows.append(row)
    show_with_mean("As many clusters as labels, median of three seeds", rows)


def suggested():
    rows = []
    for name in SETS:
        x, truth = drawn(name)
        row = {"data": name, "labels": len(set(truth))}
        runs = {"cytarium": [ours(x, None, seed) for seed in SEEDS], "PhenoGraph": [phenograph(x)]}
        for tool, founds in runs.items():
            k, f1 = np.median([(f.max() + 1, scores(truth, f)[0]) for f in founds], axis=0)
            row |= {f"{tool} k": k, f"{tool} F1": f1}
        rows.append(row)
    show_with_mean("Each tool's own number of clusters", rows)


def rare():
    x, truth = drawn("nilsson_rare", None)
    row = {
        tool: np.median([f1_table(truth == "HSC", run(x, 40, seed))[1].max() for seed in SEEDS])
        for tool, run in {"cytarium": ours, "FlowSOM": flowsom}.items()
    }
    show("F1 of the stem cells' cluster in nilsson_rare, among 40", [row])


def settings():
    """Score each set with the settings of the cost that are best on the others."""
    pairs = list(product((0.0005, 0.001, 0.002, 0.004, 0.008), (0, 0.1, 0.15, 0.2, 0.3)))
    found = np.empty((len(SETS), 8, len(pairs), 2))
    for i, seed in np.ndindex(found.shape[:2]):
        x, truth = drawn(SETS[i])
        som = cy.Som.fit(x, seed=seed, device="cpu")
        node, k = som.assign(x, device="cpu").node, len(set(truth))
        for j, pair in enumerate(pairs):
            merges = Hierarchy.of(som._book, som._statistics, *pair).merges
            found[i, seed, j] = scores(truth, cut(merges, k)[node])
    found, rows = found.mean(axis=1), []
    for i, name in enumerate(SETS):
        best = np.delete(found, i, axis=0).sum(axis=(0, 2)).argmax()
        values = (*pairs[best], *found[i, best])
        rows.append(
            {"data": name, **dict(zip(("small", "valley", "F1", "Rand"), values, strict=True))}
        )
    show_with_mean(f"Left out in turn; best on all: {pairs[found.sum(axis=(0, 2)).argmax()]}", rows)


def embedding(x, layout):
    return cy.Som.fit(x, device="cpu").with_layout(layout).embed(x, device="cpu")


def arrangement(x, places, truth):
    """Return the rank correlation of the distances between populations, in markers and picture."""
    members = [truth == label for label in sorted(set(truth) - {"ungated"})]
    before = pdist([x[rows].mean(axis=0) for rows in members])
    return spearmanr(before, pdist([np.median(places[rows], axis=0) for rows in members]))[0]


def layouts():
    umap(np.random.default_rng(0).random((5000, 8), np.float32))  # compiles it
    rows = []
    for name in SETS:
        (x, truth), row = drawn(name), {"data": name}
        jobs = {layout: partial(embedding, layout=layout) for layout in ("grid", "stretch", "tsne")}
        for tool, job in (jobs | {"UMAP": umap}).items():
            seconds, places = timed(partial(job, x), 1)
            row[f"{tool} purity"] = cy.quality.knn_purity(places, truth)
            row |= {f"{tool} arrangement": arrangement(x, places, truth), f"{tool} s": seconds}
        rows.append(row)
    show_with_mean("Training, laying out and embedding", rows)


def dissection():
    cells, markers = cy.datasets.simulate(5_500_000, 10, patients=7), cy.datasets.marker_names(10)

    def run():
        som = cy.Som.fit(cells, markers, grid=(20, 20), device="cpu").metacluster(10)
        tree = cy.Dissection(som).dissect(cells, "part", 0, k=10, grid=(16, 16), device="cpu")
        return tree.embed(cells, device="cpu")

    seconds, found = timed(run, 2)
    rand = adjusted_rand_score(found["label"].rank("dense"), found["cluster"])
    row = {"cells": len(found), "in the subset": found["part_node"].count(), "seconds": seconds}
    show("Dissection; the paper reports under 3 minutes", [row | {"adjusted Rand": rand}])


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (metaclusters, suggested, rare, settings, layouts, dissection)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
