"""Batch correction beside harmonypy and cytonormpy: `python benches/batches.py [PART ...]`.

The parts are `studies`, `planted`, `controls` and `speed`. A peer runs if it is installed.
"""

import sys
import time
import warnings
from importlib.util import find_spec

import numpy as np
import polars as pl
from harness import DATA, labelled, show
from scipy.spatial import KDTree

import cytarium as cy

PLANTED = "bmmc", "aml", "himc_pbmc", "euroflow_lst"


def scores(values, labels, batches):
    """Return the distance and the transfer of docs/batches.md."""
    gated = labels != "ungated"
    values, batches = (values / values.std(axis=0))[gated], batches[gated]
    types = np.unique(labels[gated], return_inverse=True)[1]
    gaps, right, levels = [], [], np.linspace(0.02, 0.98, 25)
    for kind in np.unique(types):
        parts = [values[(types == kind) & (batches == batch)] for batch in np.unique(batches)]
        if len(curves := [np.quantile(p, levels, axis=0) for p in parts if len(p) >= 50]) > 1:
            gaps.append(np.abs(curves - np.mean(curves, axis=0)).mean())
    for batch in np.unique(batches):
        own, others = np.flatnonzero(batches == batch)[:1000], batches != batch
        near = types[others][KDTree(values[others]).query(values[own], 15)[1]]
        right.append(np.mean([np.bincount(row).argmax() for row in near] == types[own]))
    return float(np.mean(gaps)), float(np.mean(right))


def read(name):
    if name in ("bmmc", "aml"):
        cells, markers = labelled(name)
        return cells.sample(fraction=1, shuffle=True, seed=0), markers
    cells = pl.read_parquet(DATA / "sets" / name / "cells.parquet")
    return cells, cells.drop("label", "sample", "batch", strict=False).columns


def plant(name, effect, size=3000):
    """Return four batches and their true values. Each has an anchor, and a sample of its own."""
    (cells, markers), rng = read(name), np.random.default_rng(1)
    values = cells[markers].to_numpy()
    types = np.unique(cells["label"].to_numpy(), return_inverse=True)[1]
    gains = rng.normal(0, 0.45 * effect, (4, len(markers)))
    parts = []
    for batch, gain in enumerate(np.exp(gains - gains.mean(axis=0))):
        for anchor in (True, False):
            rows = np.arange(2 * batch + anchor, len(values), 8)
            odds = np.exp(rng.normal(0, not anchor, types.max() + 1))[types[rows]]
            true = values[rng.choice(rows, size, replace=not anchor, p=odds / odds.sum())]
            labels = {"batch": batch, "anchor": anchor, "sample": pl.lit(f"{batch} {anchor}")}
            frame = pl.DataFrame(np.arcsinh(np.sinh(true) * gain), markers)
            parts.append(frame.with_columns(true=true, **labels))
    return pl.concat(parts), markers


def uncorrected(cells, markers):
    return cells[markers].to_numpy()


def ours(cells, markers, **options):
    return cy.BatchCorrection.fit(cells, markers, **options).apply(cells)[markers].to_numpy()


def ours_anchored(cells, markers):
    return ours(cells, markers, anchors=pl.col("anchor"))


def harmonypy(cells, markers):
    import harmonypy
    import pandas as pd

    batches = pd.DataFrame({"batch": cells["batch"].cast(pl.String).to_list()})
    found = harmonypy.run_harmony(cells[markers].to_numpy(), batches, "batch", verbose=False)
    return np.asarray(found.Z_corr)


def cytonormpy(cells, markers, clusters=0):
    import anndata
    import cytonormpy
    import pandas as pd

    about = {
        "file_name": cells["sample"].cast(pl.String).to_list(),
        "batch": cells["batch"].rank("dense").to_list(),
        "reference": np.where(cells["anchor"], "ref", "other"),
    }
    data = anndata.AnnData(
        obs=pd.DataFrame(about, index=map(str, range(len(cells)))),
        var=pd.DataFrame(index=markers),
        layers={"compensated": cells[markers].to_numpy().astype(np.float64)},
    )
    model = cytonormpy.CytoNorm()
    model.run_anndata_setup(data, channels=markers)
    if clusters:
        model.add_clusterer(cytonormpy.FlowSOM(n_clusters=clusters, seed=0))
        model.run_clustering(test_cluster_cv=False)
    model.calculate_quantiles()
    model.calculate_splines()
    model.normalize_data(n_jobs=1)
    return np.asarray(data.layers["cyto_normalized"])


def cytonormpy_clustered(cells, markers):
    return cytonormpy(cells, markers, clusters=10)


def present(*methods):
    peers = {method: method.__name__.partition("_")[0] for method in methods}
    return [m for m, peer in peers.items() if not peer.endswith("py") or find_spec(peer)]


def studies():
    rows = []
    for name in ("citeseq_studies", "hipc_tcell"):
        cells, markers = read(name)
        cells = cells.head(40_000)
        for method in present(uncorrected, harmonypy, ours):
            found = scores(method(cells, markers), *cells["label", "batch"].to_numpy().T)
            row = dict(zip(("distance", "transfer"), found, strict=True))
            rows.append({"set": name, "method": method.__name__} | row)
    show("Real batches", rows)


def planted():
    def error(method, cells, markers):
        anchored = method not in (uncorrected, harmonypy, ours)
        given = cells if anchored else cells.filter(~pl.col("anchor"))
        true = given["true"].to_numpy()
        errors = np.abs(method(given, markers) - true) / true.std(axis=0)
        return float(errors[~given["anchor"].to_numpy()].mean())

    methods = present(uncorrected, harmonypy, ours, cytonormpy, cytonormpy_clustered, ours_anchored)
    for title, effect in (("Planted gains", 1), ("No batch effect", 0)):
        sets = {name: plant(name, effect) for name in PLANTED}
        rows = [
            {"method": method.__name__} | {name: error(method, *sets[name]) for name in sets}
            for method in methods
        ]
        show(f"{title}: mean error, in standard deviations", rows)


def read_controls():
    folder = DATA / "cytonorm"
    panel = cy.infer_panel(folder)
    return cy.read_fcs(folder, samples=folder / "samples.csv", panel=panel), [
        *panel.lineage,
        *panel.functional,
    ]


def held_back(method, cells, markers, donor):
    """Return the mean gap between the batches' quantiles of a control that is not the anchor."""
    cells = cells.with_columns(anchor=pl.col("donor") != donor)
    values = method(cells, markers) / cells[markers].to_numpy().std(axis=0)
    samples = cells.with_row_index().filter(donor=donor).partition_by("batch")
    curves = [np.quantile(values[s["index"]], np.linspace(0.02, 0.98, 25), axis=0) for s in samples]
    return float(np.abs(curves - np.mean(curves, axis=0)).mean())


def controls():
    cells, markers = read_controls()
    rows = [
        {"method": method.__name__}
        | {donor: held_back(method, cells, markers, donor) for donor in ("control1", "control2")}
        for method in present(uncorrected, cytonormpy, cytonormpy_clustered, ours_anchored)
    ]
    show("Distance between batches in the control that is held back", rows)


def speed():
    cells, markers = plant("bmmc", 1)
    cells = cells.drop("true").sample(1_000_000, with_replacement=True, seed=0)
    noise = np.random.default_rng(0).normal(0, 0.05, (len(markers), len(cells)))
    cells = cells.with_columns(
        (pl.col(m) + x).cast(pl.Float32) for m, x in zip(markers, noise, strict=True)
    )
    rows = []
    for method in present(ours, harmonypy):
        wall, cpu = time.perf_counter(), time.process_time()
        method(cells, markers)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        rows.append({"method": method.__name__, "seconds": wall, "CPU seconds": cpu})
    show("A million cells of 13 markers, fitted and corrected", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (studies, planted, controls, speed):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
