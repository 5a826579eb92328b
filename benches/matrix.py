"""Every public feature, through every interface, at every size, beside its peer where it has one.

The whole matrix takes a quarter of an hour on two cores; the options pick a part of it. `--quick`
takes a minute: 10 million cells of 32 markers at 24 x 24, with no peers and no commands.
A large map gets fewer cells, so that cells times nodes stay within 10^10.
A peer marked * ran on some of the cells only, and its time is scaled up to all of them.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import peers
import polars as pl
from fcs import read_fcsparser
from harness import show, timed

import cytarium as cy

DESIGN = {"group": "condition", "levels": ("control", "treated"), "pair": "patient"}


@dataclass
class Case:
    """One data set in each form."""

    frame: pl.DataFrame
    markers: list[str]
    array: np.ndarray
    folder: Path

    @classmethod
    def simulated(cls, cells, count, folder):
        frame, markers = cy.datasets.simulate(cells, count), cy.datasets.marker_names(count)
        frame.write_parquet(folder / "cells.parquet", compression="uncompressed")
        return cls(frame, markers, frame.select(markers).to_numpy(order="c"), folder)

    @property
    def title(self):
        return f"Milliseconds for {len(self.frame):,} cells of {len(self.markers)} markers"

    def forms(self, job, *, array=True, data=None):
        """Return `job` on a frame, a lazy frame and an array."""
        frame = self.frame if data is None else data
        forms = {"frame": lambda: job(frame), "lazy": lambda: collected(job(frame.lazy()))}
        return forms | ({"array": lambda: job(self.array)} if array else {})

    def peer(self, name, prepare, most):
        """Return a peer's name, its job on at most `most` cells, and the factor for all of them."""
        step = -(-len(self.array) // most)
        cells = np.ascontiguousarray(self.array[::step])
        return name + "*" * (step > 1), lambda: prepare(cells), len(self.array) / len(cells)


def collected(result):
    return result.collect(engine="streaming") if isinstance(result, pl.LazyFrame) else result


def acquired(cells):
    """Add a clock, and the scatter of cells among some debris and doublets."""
    rng, count = np.random.default_rng(0), len(cells)
    size, pulses = rng.choice([(0.15, 1), (1, 1), (1, 2)], count, p=[0.1, 0.85, 0.05]).T
    height = size * rng.normal(8e4, 8e3, count)
    scatter = {"FSC-H": height, "FSC-A": height * pulses * rng.normal(1.2, 0.03, count)}
    scatter["SSC-A"] = size * rng.normal(4e4, 6e3, count)
    clock = pl.int_range(pl.len()).over("sample").cast(pl.Float32) / 1000
    return cells.hstack(pl.DataFrame(scatter).cast(pl.Float32)).with_columns(Time=clock)


def map_jobs(case, side):
    """Yield (feature, {interface: job}, peer or None) for the features that depend on the map."""
    frame, markers, grid = case.frame, case.markers, (side, side)
    som = cy.Som.fit(frame, markers, grid=grid)
    budget = 60_000_000 // side**2

    def faiss(k):
        return case.peer("faiss", lambda x: peers.faiss_search(som.codes, x, k), budget * 4)

    trainer = case.peer("flowsom-rs", lambda x: peers.flowsom_rs_codes(x, side), budget // 20)
    fit = case.forms(lambda data: cy.Som.fit(data, markers, grid=grid))
    yield "Som.fit", fit, trainer if side <= 24 else None
    assign = {"expression": lambda: frame.with_columns(som.expr(embed=False))}
    yield "assign", case.forms(som.assign) | assign, faiss(1)
    embed = {"expression": lambda: frame.with_columns(som.expr())}
    yield "embed", case.forms(som.embed) | embed, faiss(40)
    yield "coverage", case.forms(som.coverage), None
    yield "retrain", case.forms(som.retrain), None
    yield "metacluster", {"frame": lambda: replace(som).metacluster(12)}, None
    yield "with_layout", {"frame": lambda: som.with_layout("tsne")}, None
    options = ["--grid", f"{side}x{side}", "--out", case.folder / "out", "--overwrite"]
    yield "run", {"command": lambda: command("run", case.folder / "cells.parquet", *options)}, None


def other_jobs(case):
    """As `map_jobs`, for the features that do not depend on the map."""
    frame, markers, fcs = case.frame, case.markers, case.folder / "cells.fcs"
    numbers = frame.select(markers)
    cy.write_fcs(numbers, fcs, overwrite=True)
    yield (
        "write_fcs",
        case.forms(lambda x: cy.write_fcs(x, fcs, overwrite=True), array=False, data=numbers),
        None,
    )
    read = {"frame": lambda: cy.read_fcs(fcs), "lazy": lambda: collected(cy.scan_fcs(fcs))}
    info = {"command": lambda: command("info", fcs)}
    yield "read_fcs", read, ("fcsparser", lambda: lambda: read_fcsparser(fcs), 1)
    yield "info", info, None
    numpy = case.peer("NumPy", lambda x: lambda: np.arcsinh(x / 5), 10**7)
    yield "arcsinh", case.forms(lambda data: cy.arcsinh(data, markers, cofactor=5)), numpy
    flowutils = case.peer("FlowUtils", peers.flowutils_logicle, 20_000)
    yield "logicle", case.forms(lambda data: cy.logicle(data, markers)), flowutils
    matrix = np.eye(len(markers)) + 0.05 * np.eye(len(markers), k=1)
    spillover = cy.Spillover(tuple(markers), matrix)
    flowutils = case.peer("FlowUtils", lambda x: peers.flowutils_compensate(x, matrix), 10**6)
    compensating = case.forms(lambda data: cy.compensate(data, spillover, force=True))
    yield "compensate", compensating, flowutils

    correct = partial(cy.BatchCorrection.fit, markers=markers, batch="patient")
    yield "BatchCorrection.fit", case.forms(correct, array=False), None
    yield "BatchCorrection.apply", case.forms(correct(frame).apply, array=False), None
    events = acquired(frame.select(*markers, "sample"))
    yield "Cleanup.fit", case.forms(cy.Cleanup.fit, array=False, data=events), None
    yield "Cleanup.flag", case.forms(cy.Cleanup.fit(events).flag, array=False, data=events), None

    table = cy.datasets.marker_table(len(markers))
    gates = cy.Mondrian.fit(frame, table)
    yield "Mondrian.fit", case.forms(lambda data: cy.Mondrian.fit(data, table), array=False), None
    by_sample = case.forms(lambda data: cy.Mondrian.fit(data, table, by="sample"), array=False)
    yield "Mondrian.fit by sample", by_sample, None
    gated = frame.select(gates.markers).to_numpy(order="c")
    predict = {
        "array": lambda: gates.predict(gated),
        "expression": lambda: frame.with_columns(gates.expr()),
    }
    yield "predict", case.forms(gates.predict) | predict, None
    yield "proportions", case.forms(gates.proportions, array=False), None

    cells = cy.Som.fit(frame, markers).embed(frame)
    summaries = {
        "abundance": lambda data: cy.abundance(data, "label"),
        "compare": lambda data: cy.compare(data, "label", **DESIGN),
        "compare_markers": lambda data: cy.compare_markers(data, "label", markers, **DESIGN),
        "knn_purity": lambda data: cy.quality.knn_purity(data, "label"),
        "plot.embedding": lambda data: cy.plot.embedding(data, "label").savefig(
            case.folder / "a.png"
        ),
    }
    for feature, job in summaries.items():
        yield feature, case.forms(job, array=False, data=cells), None
    medians = case.forms(lambda data: cy.medians(data, markers, by="label"), array=False)
    polars = "polars", lambda: lambda: frame.group_by("label").agg(pl.col(markers).median()), 1
    yield "medians", medians, polars


def command(*arguments):
    subprocess.run([sys.executable, "-m", "cytarium", *arguments], check=True, capture_output=True)


def milliseconds(job, clock):
    """The best of as many runs as fit in about half a second; two, unless a run is long."""
    first = timed(job, 1, clock)[0]
    repeats = min(max(int(0.5 / first), first < 2), 9)
    return 1000 * (min(first, timed(job, repeats, clock)[0]) if repeats else first)


def measure(jobs, options):
    for feature, interfaces, peer in jobs:
        if options.only and feature not in options.only:
            continue
        if options.quick and "command" in interfaces:
            continue
        row = {name: milliseconds(job, options.clock) for name, job in interfaces.items()}
        if peer and not options.quick:
            name, prepare, factor = peer
            theirs = milliseconds(prepare(), options.clock) * factor
            row |= {"peer": name, "peer's": theirs, "ratio": theirs / row["frame"]}
        columns = ["frame", "lazy", "expression", "array", "command", "peer", "peer's", "ratio"]
        yield {"feature": feature} | {name: row.get(name, "") for name in columns}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[1000, 100_000, 10_000_000])
    parser.add_argument("--markers", type=int, nargs="+", default=[8, 32, 60])
    parser.add_argument("--sides", type=int, nargs="*", default=[10, 24, 100])
    parser.add_argument("--only", nargs="+", metavar="FEATURE")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument(
        "--cpu-time", dest="clock", action="store_const", const=time.process_time,
        default=time.perf_counter, help="for a busy machine; it leaves out the commands' time",
    )  # fmt: skip
    if "--quick" in sys.argv:
        parser.set_defaults(cells=[10_000_000], markers=[32], sides=[24])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for cells in options.cells:
        for count in options.markers:
            with tempfile.TemporaryDirectory() as folder:
                case = Case.simulated(cells, count, Path(folder))
                show(case.title, list(measure(other_jobs(case), options)))
                for side in sorted(options.sides):
                    if len(case.frame) > (most := 10**10 // side**2):
                        case = Case.simulated(most, count, Path(folder))
                    rows = list(measure(map_jobs(case, side), options))
                    show(f"{case.title}, {side} x {side}", rows)


if __name__ == "__main__":
    main()
