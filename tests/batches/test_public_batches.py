"""Batch correction and diagnosis on real studies, whose labels never reach the fit."""

import importlib
from pathlib import Path

import polars as pl
import pytest

import cytarium as cy

BENCHES = Path(__file__).parents[2] / "benches"


@pytest.fixture
def bench(data_dir, monkeypatch):
    monkeypatch.syspath_prepend(BENCHES)
    return importlib.import_module("batches")


@pytest.mark.parametrize(
    ("name", "distance", "transfer"), [("citeseq_studies", 0.16, 0.93), ("hipc_tcell", 0.115, 0.9)]
)
def test_types_line_up_and_stay_apart(bench, name, distance, transfer):
    cells, markers = bench.read(name)
    cells = cells.head(40_000)
    values = bench.ours(cells.drop("label"), markers)
    found = bench.scores(values, *cells["label", "batch"].to_numpy().T)
    assert found[0] <= distance
    assert found[1] >= transfer


def test_anchors_bring_a_control_that_is_held_back_closer(bench):
    cells, markers = bench.read_controls()
    before, after = (
        bench.held_back(method, cells, markers, "control2")
        for method in (bench.uncorrected, bench.ours_anchored)
    )
    assert after < 0.9 * before


def test_the_study_is_blamed_until_it_is_corrected(data_dir):
    cells = pl.read_parquet(data_dir / "sets/citeseq_studies/cells.parquet")
    markers = cells.drop("label", "sample", "batch").columns
    before = cy.batches.diagnose(cells, markers)
    after = cy.batches.diagnose(cy.BatchCorrection.fit(cells, markers).apply(cells), markers)
    assert before.findings[0].startswith("'batch' explains")
    assert after.columns["explained"][0] < before.columns["explained"][0] / 2
