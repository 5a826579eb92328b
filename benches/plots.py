"""Each picture from cells to PNG, and time and memory when streaming from disk."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from harness import show, timed
from matplotlib.figure import Figure

import cytarium as cy

MARKERS = cy.datasets.marker_names(8)
DESIGN = {"group": "condition", "levels": ("control", "treated"), "pair": "patient"}
PICTURES = {
    "embedding by label": lambda d: cy.plot.embedding(d, "label"),
    "embedding by marker": lambda d: cy.plot.embedding(d, "CD3"),
    "embedding as density": cy.plot.embedding,
    "significance, with its tests": lambda d: cy.plot.significance(
        d, cy.compare(d, "label", **DESIGN)
    ),
    "8 marker panels": lambda d: cy.plot.markers(d, MARKERS),
    "24 densities": cy.plot.densities,
    "heatmap": lambda d: cy.plot.heatmap(d, "label", MARKERS),
    "abundance": lambda d: cy.plot.abundance(d, "label", **DESIGN),
    "medians": lambda d: cy.plot.medians(d, "label", "pS6", **DESIGN),
    "reliability, with its scores": lambda d: cy.plot.reliability(
        cy.quality.neighborhoods(d, "label")
    ),
}


def cohort(count):
    return cy.datasets.simulate(count, 8).with_columns(
        embed_x=pl.col("CD3") + 0.6 * pl.col("CD4") - 0.7 * pl.col("CD14"),
        embed_y=pl.col("CD45RA") + 0.6 * pl.col("CD8") + 0.4 * pl.col("HLA-DR"),
    )


def to_png(picture, cells):
    picture(cells).savefig(io.BytesIO())


def scatter(cells):
    """matplotlib's quickest way to draw points: one line of pixel markers for each label."""
    figure = Figure((6.5, 5), dpi=150)
    axes = figure.add_subplot()
    for (name,), part in cells.group_by("label"):
        axes.plot(part["embed_x"], part["embed_y"], ",", label=name)
    figure.legend()
    return figure


def in_memory():
    cohorts = {f"{count:,} cells, s": cohort(count) for count in (100_000, 10_000_000)}
    for name, picture in {**PICTURES, "peer: matplotlib's points by label": scatter}.items():
        times = {n: timed(lambda p=picture, c=c: to_png(p, c), 2)[0] for n, c in cohorts.items()}
        yield {"picture": name, **times}


def stream(path, copies):
    """Run in a fresh process, whose peak memory is then this job's."""
    cells = pl.scan_parquet([path] * int(copies))
    names = ("embedding by label", "significance, with its tests", "heatmap", "medians")
    seconds, _ = timed(lambda: [to_png(PICTURES[name], cells) for name in names], 1)
    status = Path("/proc/self/status")
    # A child's resource usage starts from its parent's peak, and this figure does not.
    print(
        seconds,
        int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024 if status.exists() else "nan",
    )


def from_disk():
    with tempfile.TemporaryDirectory() as folder:
        cohort(1_000_000).write_parquet(path := Path(folder) / "cells.parquet")
        for copies in (1, 10, 100):
            output = subprocess.check_output([sys.executable, __file__, path, str(copies)])
            seconds, megabytes = map(float, output.split())
            yield {"cells": copies * 1_000_000, "s": seconds, "peak MB": megabytes}


if __name__ == "__main__":
    if sys.argv[1:]:
        stream(*sys.argv[1:])
    else:
        show("Pictures, including savefig", list(in_memory()))
        show("Embedding, significance, heatmap and medians from Parquet", list(from_disk()))
