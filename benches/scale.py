"""`cytarium run` on 1, 10 and 100 million cells from disk, under a cap of 2 GB of memory.

    python benches/scale.py [MILLIONS ...] [--no-table]

Each study is FCS files of 16 markers with a panel, a marker table and a paired comparison. A run
of 100 million cells needs 25 GB of disk, under TMPDIR, and is left out unless it is asked for.
"""

import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
from harness import show

import cytarium as cy

CAP = 2 * 10**9
PATIENTS = 10
# The line that `cytarium run` prints as each step starts.
STEPS = {"Reading": "sample", "Fitting": "fit", "Placing": "label", "Writing": "tables and report"}


def write_study(folder, cells):
    """Write a file for each sample. Past 2 million, the cells are drawn with replacement."""
    base = cy.datasets.simulate(min(cells, 2_000_000), patients=PATIENTS, raw=True)
    sheet = []
    for sample in base.partition_by("sample"):
        name, patient, condition = sample["sample", "patient", "condition"].row(0)
        events, times = sample.select(cy.datasets.marker_names()), cells // len(base)
        events = events.sample(fraction=times, with_replacement=times > 1, seed=0)
        cy.write_fcs(events, folder / f"{name}.fcs")
        sheet.append({"file": name, "patient": patient, "condition": condition})
    pl.DataFrame(sheet).write_csv(folder / "samples.csv")
    cy.datasets.panel().write_csv(folder / "panel.csv")
    cy.datasets.marker_table().write_csv(folder / "table.csv")


def capped_run(folder, out, options, environment=None):
    """Return what a run costs. It is killed if it and its children ever hold more than the cap."""
    command = [sys.executable, "-m", "cytarium", "run", ".", "--out", out / "results", *options]
    log, starts, peak = out / "log.txt", {"start": time.perf_counter()}, 0
    before = processor_seconds()
    with (
        log.open("w") as file,
        psutil.Popen(command, cwd=folder, stdout=file, env=environment) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            if peak > CAP:
                process.kill()
            for word in {line.split(" ")[0] for line in log.read_text().splitlines()} & {*STEPS}:
                starts.setdefault(STEPS[word], time.perf_counter())
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
    end = time.perf_counter()
    if process.returncode:
        sys.exit(f"The run failed, with {peak / 1e9:.2f} GB at its peak.")
    names, times = zip(*sorted(starts.items(), key=lambda step: step[1]), strict=True)
    steps = zip(names, times, [*times[1:], end], strict=True)
    return {
        "total, s": round(end - times[0], 2),
        **{f"{name}, s": round(stop - start, 1) for name, start, stop in steps},
        "processor, s": round(processor_seconds() - before, 1),
        "peak, GB": round(peak / 1e9, 2),
    }


def processor_seconds():
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def measure(millions, table):
    cells, folder = int(millions * 1e6), Path(tempfile.mkdtemp(prefix="cytarium-scale-"))
    try:
        write_study(folder, cells)
        options = "--samples samples.csv --panel panel.csv --group condition"
        options += " --levels control,treated --pair patient" + " --table table.csv" * table
        costs = capped_run(folder, folder, options.split())
        counted = pl.read_csv(folder / "results" / "cluster_abundance.csv")["count"].sum()
        written = pl.scan_parquet(folder / "results" / "cells.parquet").select(pl.len()).collect()
        assert counted == written.item() == cells
        return {"cells": cells, **costs}
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    sizes = [float(word) for word in sys.argv[1:] if word != "--no-table"] or [1, 10]
    show("cytarium run", [measure(size, "--no-table" not in sys.argv) for size in sizes])
