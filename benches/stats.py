"""Counts, tests, medians and kNN purity, each beside the quickest common way to get the same."""

import numpy as np
import polars as pl
from harness import show, timed
from scipy import stats
from scipy.spatial import KDTree

import cytarium as cy

DESIGN = {"group": "condition", "levels": ("control", "treated")}


def by_hand_tests(cells, population, paired):
    """A polars count, then scipy's vectorised test."""
    table = cells.group_by("sample", "condition", population).len()
    wide = table.pivot(population, index=["condition", "sample"], sort_columns=True).fill_null(0)
    counts = wide.sort("condition", "sample").drop("condition", "sample").to_numpy()
    first, second = np.split(counts / counts.sum(axis=1, keepdims=True), 2)
    if paired:
        return stats.wilcoxon(second, first).pvalue
    return stats.mannwhitneyu(second, first, method="exact").pvalue


def by_hand_purity(points, labels, rows):
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    near = tree.query(points[rows], 101, workers=cy.threads())[1][:, 1:]
    return (labels[near] == labels[rows, None]).mean()


def row(job, cells, peer, ours, theirs, gap):
    (mine, result), (other, expected) = timed(ours, 2), timed(theirs, 2)
    times = {"cytarium, s": mine, "peer": peer, "peer, s": other, "ratio": other / mine}
    return {"job": job, "cells": cells, **times, "largest gap": float(gap(result, expected))}


def measure(count, width):
    markers = cy.datasets.marker_names(width)
    rng = np.random.default_rng(0)
    cells = cy.datasets.simulate(count, width).with_columns(
        node=pl.Series(rng.integers(0, 576, count, np.uint32)),
        embed_x=pl.col("CD3") + 0.6 * pl.col("CD4") - 0.7 * pl.col("CD14"),
        embed_y=pl.col("CD45RA") + 0.6 * pl.col("CD8") + 0.4 * pl.col("HLA-DR"),
    )
    for population, pair in [("label", "patient"), ("node", None)]:
        yield row(
            f"compare by {population}" + ", paired" * bool(pair),
            count,
            "polars and scipy",
            lambda p=population, q=pair: cy.compare(cells, p, pair=q, **DESIGN),
            lambda p=population, q=pair: by_hand_tests(cells, p, q),
            lambda _, theirs, p=population, q=pair: np.abs(
                np.sort(cy.compare(cells, p, pair=q, method="ranks", **DESIGN)["p_value"])
                - np.sort(theirs)
            ).max(),
        )
    for by in (["label"], ["sample", "label"], ["node"]):
        yield row(
            f"{width} medians by {' and '.join(by)}",
            count,
            "polars",
            lambda by=by: cy.medians(cells, markers, by=by),
            lambda by=by: cells.group_by(by).agg(pl.col(markers).median()).sort(by),
            lambda ours, theirs: np.abs((ours[markers] - theirs[markers]).to_numpy()).max(),
        )
    points, labels = cells["embed_x", "embed_y"].to_numpy(), cells["label"].rank("dense").to_numpy()
    rows = cy.quality.neighborhoods(points, labels)["row"].to_numpy()
    yield row(
        "kNN purity",
        count,
        "scipy's KDTree",
        lambda: cy.quality.knn_purity(points, labels),
        lambda: by_hand_purity(points, labels, rows),
        lambda ours, theirs: abs(ours - theirs),
    )


if __name__ == "__main__":
    show("Statistics", [*measure(100_000, 32), *measure(10_000_000, 13)])
    print("\nThe gap is that of method='ranks'. It comes from ties, which scipy's tests ignore.")
