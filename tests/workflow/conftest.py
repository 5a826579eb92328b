import io
import subprocess
import sys
from types import SimpleNamespace

import fcs_builder
import PIL.Image
import polars as pl
import pytest

import cytarium as cy
from cytarium._base import drawers
from cytarium.study.report import writer
from cytarium.study.report.drawing import Image

MARKERS = cy.datasets.marker_names(8)
DESIGN = {"group": "condition", "levels": ("control", "treated"), "pair": "patient"}


def write_cohort(folder, cells=24_000, patients=12, seed=0):
    """Write simulated FCS files, with a Time and a DNA channel, and their three tables."""
    folder.mkdir(exist_ok=True)
    events = cy.datasets.simulate(cells, 8, patients=patients, raw=True, seed=seed)
    row = pl.int_range(pl.len()).over("sample")
    events = events.with_columns(
        pl.col("sample").cast(pl.String),
        Time=row.cast(pl.Float32),
        DNA1=pl.when(row % 10 == 0).then(20).otherwise(300).cast(pl.Float32),
    )
    channels = [*MARKERS, "Time", "DNA1"]
    for (name,), own in events.partition_by("sample", as_dict=True).items():
        values = own[channels].to_numpy()
        fcs_builder.write(folder / f"{name}.fcs", values, channels, keywords={"$CYT": "CyTOF"})
    sheet = events["sample", "patient", "condition"].unique(maintain_order=True)
    sheet.reverse().rename({"sample": "file"}).write_csv(folder / "samples.csv")
    cy.datasets.panel(8).write_csv(folder / "panel.csv")
    cy.datasets.marker_table(8).write_csv(folder / "table.csv")
    tables = {name: folder / f"{name}.csv" for name in ("samples", "panel", "table")}
    return SimpleNamespace(folder=folder, events=events, markers=MARKERS, design=DESIGN, **tables)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="session")
def dirty(tmp_path_factory):
    """Sixteen files with debris, doublets and dead cells, in two batches."""
    folder = tmp_path_factory.mktemp("dirty")
    events = cy.datasets.simulate_events(40_000, 8, patients=8).cast({pl.Enum: pl.String})
    for (name,), own in events.partition_by("sample", as_dict=True).items():
        cy.write_fcs(own.select(pl.selectors.float()), folder / f"{name}.fcs")
    sheet = events["sample", "patient", "condition", "batch"].unique(maintain_order=True)
    options = {"samples": sheet, "panel": cy.datasets.panel(8)}
    return SimpleNamespace(folder=folder, events=events, sheet=sheet, options=options)


@pytest.fixture
def small(tmp_path):
    """Four files that a test may change."""
    return write_cohort(tmp_path / "small", 4000, 2, seed=1)


@pytest.fixture(scope="session")
def full(cohort, tmp_path_factory):
    """A run with every step, and its printed lines."""
    lines, tables = [], {name: getattr(cohort, name) for name in ("samples", "panel", "table")}
    out = tmp_path_factory.mktemp("full") / "results"
    options = {"keep": "DNA1 > 100", "grid": (12, 12), "clusters": 12, **tables, **DESIGN}
    results = cy.run(cohort.folder, out, log=lines.append, **options)
    return SimpleNamespace(results=results, out=out, lines=lines, options=options)


@pytest.fixture
def no_pictures(monkeypatch):
    """Skips the drawing, which is most of a small run's time."""
    svg = b'<svg xmlns="http://www.w3.org/2000/svg" width="300" height="1"/>'
    PIL.Image.new("1", (300, 1)).save(blank := io.BytesIO(), "png")
    monkeypatch.setattr(drawers, "threads", lambda: 1)
    monkeypatch.setattr(
        writer.ReportWriter, "_draw", lambda *_: {"main": Image(svg, blank.getvalue(), 1, 1)}
    )
    monkeypatch.setattr(writer.ReportWriter, "start", lambda *_: None)
    monkeypatch.setattr(writer, "pictures", lambda _: [])


@pytest.fixture
def quick(no_pictures):
    """Runs a small map, and returns the results with the printed lines."""

    def run(paths, out, **options):
        lines = []
        results = cy.run(paths, out, **{"grid": (6, 6), "clusters": 5, **options}, log=lines.append)
        return results, "\n".join(lines)

    return run


@pytest.fixture
def command(capsys, no_pictures):
    """Runs the command line in this process, and returns its status and all that it printed."""
    from cytarium.cli import main

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        status, printed = stop.value.code, "".join(capsys.readouterr())
        return (1, printed + status) if isinstance(status, str) else (status, printed)

    return run


@pytest.fixture(scope="session")
def launch():
    """Starts the command line in a process of its own."""

    def start(*words):
        words = [sys.executable, "-m", "cytarium", *map(str, words)]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return start
