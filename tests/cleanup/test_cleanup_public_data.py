"""Real files: an author's gates, files that are clean already, and known faults."""

import polars as pl
import pytest

import cytarium as cy

pytestmark = pytest.mark.filterwarnings("ignore::cytarium.FcsWarning")


def flagged(events):
    return cy.Cleanup.fit(events).flag(events)


def test_the_live_cells_of_a_raw_study(data_dir):
    folder = data_dir / "activation"
    events = flagged(cy.read_fcs(folder, panel=folder / "panel.csv"))
    truth = pl.read_parquet(folder / "truth" / "labels.parquet")
    kept = events.sort("sample", maintain_order=True)["artifact"].is_null()
    truth = truth.sort("sample", maintain_order=True)
    live = truth["event"] == "live"
    assert 2 * (kept & live).sum() / (kept.sum() + live.sum()) > 0.93
    assert kept.filter(truth["label"] == "Dendritic Cells").mean() > 0.9


@pytest.mark.parametrize("name", ["bcrxl", "spectral_batches", "cytonorm", "mouse_flow"])
def test_clean_files_stay_whole(data_dir, name):
    events = cy.read_fcs(data_dir / name / ("raw.fcs" if name == "mouse_flow" else ""))
    counts = cy.Cleanup.fit(events).counts(events)
    assert (counts["kept"] / counts["events"]).min() > 0.97


def test_no_type_of_whole_blood_is_lost(data_dir):
    cells = flagged(pl.read_parquet(data_dir / "sets" / "euroflow_lst" / "cells.parquet"))
    lost = cells.group_by("label").agg(lost=pl.col("artifact").is_not_null().mean())
    assert lost.filter(pl.col("label") != "ungated")["lost"].max() < 0.02


@pytest.mark.parametrize(
    ("name", "fault", "steady"),
    [
        ("flowAI_Bcells2", (1970, 2120), (0, 1900)),
        ("flowCut_1", (20, 116), (125, 182)),
        ("flowCut_2", (37, 48), (52, 77)),
        ("flowCut_4", (11_300, 14_500), (0, 9000)),
        ("111", (0, 8), (10, 100)),
    ],
)
def test_faults_that_show_in_a_plot_against_time(data_dir, name, fault, steady):
    events = flagged(cy.read_fcs(data_dir / "acquisition" / f"{name}.fcs"))
    time = events.select("^Time.*$").to_series()
    removed = events["artifact"].eq_missing("time")
    assert removed.filter(time.is_between(*fault)).mean() > 0.95
    assert removed.filter(time.is_between(*steady)).mean() < 0.04
