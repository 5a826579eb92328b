"""Checks that an installed cytarium works, or one of its extras. Usage: python smoke.py [EXTRA]"""

import json
import subprocess
import sys
import sysconfig
import tempfile
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import cytarium as cy

MARKERS = cy.datasets.marker_names(8)


def command(*words: object) -> None:
    script = Path(sysconfig.get_path("scripts"), "cytarium")
    subprocess.run([script, *map(str, words)], check=True, timeout=600)


def check_commands(folder: Path) -> None:
    demo, later = folder / "d\N{LATIN SMALL LETTER E WITH ACUTE}mo 1", folder / "later"
    command("demo", "--out", demo)
    tests = pl.read_csv(demo / "cell_type_tests.csv").filter(cell_type="NK")
    assert tests["p_adjusted"].item() < 0.05
    # A picture that cannot be drawn leaves only a note.
    notes = json.loads((demo / "run.json").read_bytes())["notes"]
    assert not [note for note in notes if "picture" in note], notes
    assert (demo / "report.html").stat().st_size

    # No shell on Windows expands a pattern.
    data = demo / "data"
    command("apply", demo, data / "P01_*.fcs", "--samples", data / "samples.csv", "--out", later)
    assert len(pl.read_csv(later / "sample_quality.csv")) == 2
    command("info", demo)
    command("run", "--help")
    check_explorer(demo)


def check_explorer(results: Path) -> None:
    words = [sys.executable, "-m", "cytarium", "explore", str(results), "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = urlsplit(server.stdout.readline().strip())
            connection = HTTPConnection(address.netloc, timeout=60)
            for path, word in {"": b"<html", "explorer.js": b"mount", "style.css": b".cy"}.items():
                connection.request("GET", f"/{path}?{address.query}")
                assert word in connection.getresponse().read()
            connection.request("POST", f"/message?{address.query}", '{"ask": "describe"}')
            assert json.loads(connection.getresponse().read()[4:])["clusters"]
        finally:
            server.kill()


def check_notebook(folder: Path) -> None:
    cells = cy.datasets.simulate(2000, 8)
    widget = cy.explore(cells, cy.Som.fit(cells, MARKERS, grid=(4, 4)))
    assert "export default" in widget.get_state()["_esm"]
    assert len(widget.exploration.cells.collect()) == len(cells)


def check_anndata(folder: Path) -> None:
    import anndata

    cells = cy.datasets.simulate(2000, 8)
    cy.to_anndata(cells, MARKERS).write_h5ad(folder / "cells.h5ad")
    back = cy.from_anndata(anndata.read_h5ad(folder / "cells.h5ad"))
    assert_frame_equal(back[MARKERS], cells[MARKERS])
    assert back["label"].to_list() == cells["label"].to_list()


def check_dask(folder: Path) -> None:
    from distributed import LocalCluster

    cells = cy.datasets.simulate(4000, 8, patients=2, raw=True)
    cy.write_fcs(cells[*MARKERS, "sample"], data := folder / "data", by="sample")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        options = ["--cofactor", 5, "--grid", 6, "--scheduler", cluster.scheduler_address]
        command("run", data, "--out", folder / "out", *options)
    assert len(pl.read_parquet(folder / "out" / "cells.parquet")) == len(cells)


def check_gpu(folder: Path) -> None:
    cells = np.random.default_rng(0).normal(size=(2000, 5))
    som = cy.Som.fit(cells, grid=(6, 6), device="gpu")
    on_gpu, on_cpu = (som.embed(cells, device=device) for device in ("gpu", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.01)


def check_umap(folder: Path) -> None:
    cells = cy.datasets.simulate(2000, 8)[MARKERS].to_numpy()
    som = cy.Som.fit(cells, grid=(8, 8))
    moved = som.with_layout("umap").embed(cells)
    assert np.isfinite(moved).all()
    assert not np.allclose(moved, som.embed(cells))


CHECKS = {"anndata": check_anndata, "dask": check_dask, "gpu": check_gpu, "umap": check_umap}
CHECKS["notebook"] = check_notebook

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (CHECKS[sys.argv[1]] if sys.argv[1:] else check_commands)(Path(scratch))
