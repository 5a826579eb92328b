"""`cytarium demo`: a simulated study, from FCS files to its report."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

import cytarium
from cytarium import datasets
from cytarium._base.spreadsheets import write_table
from cytarium.study import Results
from cytarium.study.folder import Folder


def run_demo(out: Path, *, overwrite: bool, log: Callable[[str], None]) -> Results:
    """Write the files of a study to `out/data`, and its results to `out`."""
    Folder(out, overwrite=overwrite, inputs=[])
    cells = datasets.simulate_events()
    sheet = cells["sample", "patient", "condition", "batch"].unique(maintain_order=True)
    sheet = sheet.with_columns(pl.format("{}.fcs", "sample")).rename({"sample": "file"})
    tables = {"samples": sheet, "panel": datasets.panel(), "table": datasets.marker_table()}
    names = [*sheet["file"], *(f"{name}.csv" for name in tables)]
    data = Folder(out / "data", overwrite=overwrite, inputs=[], names=names)
    with data.working():
        for file, events in zip(sheet["file"], cells.partition_by("sample"), strict=True):
            cytarium.write_fcs(events.select(pl.selectors.float()), data.staged / file)
        for name, table in tables.items():
            write_table(table, data.staged / f"{name}.csv")
        data.publish({"command": "cytarium demo"}, log)
    log(
        f"Simulated {len(sheet) // 2} patients, before and after a treatment that doubles NK cells "
        f"and raises pS6 in B cells.\nThey were run in two batches, with debris, doublets and dead "
        f"cells.\nTheir files are in {data.path}.\n"
    )
    return cytarium.run(
        [data.path / file for file in sheet["file"]],
        out,
        samples=data.path / "samples.csv",
        panel=data.path / "panel.csv",
        table=data.path / "table.csv",
        batch="batch",
        group="condition",
        levels=("control", "treated"),
        pair="patient",
        overwrite=overwrite,
        log=log,
    )
