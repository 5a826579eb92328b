import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import cytarium as cy

MARKUP = """<img src=x onerror="document.title='run'">'''"""


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Six simulated samples with debris, and a sheet whose notes look like code."""
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    cells = cy.datasets.simulate(24_000, 16, patients=3, raw=True)
    size = np.where(rng.random(len(cells)) < 0.1, 12_000, 90_000) * rng.lognormal(
        0, 0.15, len(cells)
    )
    cells = cells.with_columns(pl.Series("FSC-A", size, pl.Float32))
    cy.write_fcs(cells.drop("patient", "condition", "label"), folder / "data", by="sample")
    sheet = cells.select("sample", "patient", "condition").unique(maintain_order=True)
    sheet.with_columns(note=pl.lit(MARKUP)).write_csv(folder / "samples.csv")
    return folder


@pytest.fixture(scope="session")
def original(files):
    design = {"group": "condition", "levels": ("control", "treated"), "pair": "patient"}
    return cy.run(
        files / "data", files / "results", samples=files / "samples.csv", grid=(10, 10),
        panel=cy.datasets.panel(16), table=cy.datasets.marker_table(16),
        gate="debris: FSC-A < 40000", **design,
    ).folder  # fmt: skip


@pytest.fixture
def results(original, tmp_path):
    return shutil.copytree(original, tmp_path / "results")


@pytest.fixture
def serve():
    """Starts `cytarium explore` on a folder, and returns the process and its address."""
    started = []

    def start(folder):
        command = [sys.executable, "-m", "cytarium", "explore", folder, "--no-browser"]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return process, process.stdout.readline().strip()

    yield start
    for process in started:
        process.kill()
        process.communicate()
