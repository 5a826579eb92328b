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
    """Write a file for each sample. Each repeats the cells of a cohort of at most 2 million."""
    base = cy.datasets.simulate(min(cells, 2_000_000), patients=PATIENTS, raw=True)
    sheet = []
    for sample in base.partition_by("sample"):
        name, patient, condition = sample["sample", "patient", "condition"].row(0)
        events = sample.select(cy.datasets.marker_names()).lazy()
        cy.write_fcs(pl.concat([events] * (cells // len(base))), folder / f"{name}.fcs")
        sheet.append({"file": name, "patient": patient, "condition": condition})
    pl.DataFrame(sheet).write_csv(folder / "samples.csv")
    cy.datasets.panel().write_csv(folder / "panel.csv")
    cy.datasets.marker_table().write_csv(folder / "table.csv")


def capped_run(folder, options):
    """Run the command, and kill it if it and its children ever hold more than the cap."""
    command = [sys.executable, "-m", "cytarium", "run", ".", "--out", "results", *options.split()]
    log, starts, peak = folder / "log.txt", {"start": time.perf_counter()}, 0
    with log.open("w") as file, psutil.Popen(command, cwd=folder, stdout=file) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            if peak > CAP:
                process.kill()
            for word in {line.split(" ")[0] for line in log.read_text().splitlines()} & {*STEPS}:
                starts.setdefault(STEPS[word], time.perf_counter())
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"The run failed, with {peak / 1e9:.2f} GB at its peak.")
    names, times = zip(*sorted(starts.items(), key=lambda step: step[1]), strict=True)
    ends = [*times[1:], time.perf_counter()]
    return peak, {name: end - at for name, at, end in zip(names, times, ends, strict=True)}


def processor_seconds():
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def measure(millions, table):
    cells, folder = int(millions * 1e6), Path(tempfile.mkdtemp(prefix="cytarium-scale-"))
    try:
        write_study(folder, cells)
        options = "--samples samples.csv --panel panel.csv --group condition"
        options += " --levels control,treated --pair patient" + " --table table.csv" * table
        before = processor_seconds()
        peak, steps = capped_run(folder, options)
        busy = processor_seconds() - before
        counted = pl.read_csv(folder / "results" / "cluster_abundance.csv")["count"].sum()
        written = pl.scan_parquet(folder / "results" / "cells.parquet").select(pl.len()).collect()
        assert counted == written.item() == cells
        total = sum(steps.values())
        times = {f"{name}, s": round(seconds, 1) for name, seconds in steps.items()}
        return {
            "cells": cells,
            "total, s": round(total, 1),
            **times,
            "processor, s": round(busy, 1),
            "peak, GB": round(peak / 1e9, 2),
        }
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    sizes = [float(word) for word in sys.argv[1:] if word != "--no-table"] or [1, 10]
    show("cytarium run", [measure(size, "--no-table" not in sys.argv) for size in sizes])
