"""Planted faults are found, and real cells are kept."""

import numpy as np
import polars as pl
import pytest
from raw_events import BLOOD, clog, flow, mass

import cytarium as cy

REASONS = cy.cleanup.REASONS
DIRTY = {"debris": 0.25, "doublet": 0.06, "dead": 0.1}


def flagged(events, **options):
    return cy.Cleanup.fit(events, **options).flag(events)


def assert_right(events, found=0.9, lost=0.02):
    for (truth,), own in flagged(events).group_by("truth"):
        if truth in REASONS:
            assert (own["artifact"] == truth).sum() >= found * len(own), truth
        else:
            assert own["artifact"].count() <= lost * len(own), truth


def mix(lymphocytes, granulocytes):
    shares = lymphocytes, 1 - lymphocytes - granulocytes, granulocytes
    return {name: (share, *BLOOD[name][1:]) for name, share in zip(BLOOD, shares, strict=True)}


@pytest.mark.parametrize("faults", [{}, DIRTY, {"debris": 0.8}, {"dead": 0.7}, {"dead": 0.02}])
@pytest.mark.parametrize("types", [BLOOD, mix(0.04, 0.93), mix(0.9, 0.02), mix(1, 0)])
@pytest.mark.parametrize("count", [3000, 30_000])
def test_flow(faults, types, count):
    assert_right(flow(count, types=types, **faults), found=0.85, lost=0.03)


def test_lymphocytes_beside_far_larger_cells_are_no_debris():
    tumour = (0.7, 220e3, 0.2, 150e3, 1.6, 1200)
    assert_right(flow(types={"lymphocyte": BLOOD["lymphocyte"], "tumour": tumour}))


@pytest.mark.parametrize("transform", [lambda e, m: cy.arcsinh(e, m, cofactor=150), cy.logicle])
def test_transformed_markers(transform):
    events = clog(flow(**DIRTY), 0.4, 0.05, 0.4)
    assert_right(transform(events, ["Zombie", *(f"CD{i + 1}" for i in range(6))]), lost=0.03)


@pytest.mark.parametrize("dropped", ["FSC-A", "FSC-H"])
def test_width_stands_in_for_area_or_height(dropped):
    width = 65536 * pl.col("FSC-A") / pl.col("FSC-H")
    events = flow(doublet=0.06).with_columns(width.alias("FSC-W")).drop(dropped)
    assert_right(events, found=0.8)


def test_a_stain_for_nuclei_marks_no_dead_cells():
    events = flow(debris=0.3).drop("Zombie")
    nuclei = np.where(events["truth"] == "debris", 50, 50_000)
    noise = np.random.default_rng(0).lognormal(0, 0.2, len(events))
    for name in ("Hoechst", "DAPI"):
        result = flagged(events.with_columns(pl.Series(name, nuclei * noise)), gates="debris: off")
        assert "dead" not in result["artifact"]


def test_a_detector_named_after_a_dye_is_used_only_when_asked():
    events = flow(dead=0.2).rename({"Zombie": "7-AAD-A"})
    assert "7-AAD-A" in cy.Cleanup.fit(events).skipped.filter(step="dead")["why"].item()
    result = flagged(events, viability="7-AAD-A")
    assert (result.filter(truth="dead")["artifact"] == "dead").sum() > 3900


@pytest.mark.parametrize("faults", [0, 0.05, 0.15])
@pytest.mark.parametrize("transformed", [False, True])
def test_mass(faults, transformed):
    events = mass(faults=faults)
    assert_right(cy.arcsinh(events, events.columns[:4], cofactor=5) if transformed else events)


@pytest.mark.parametrize(
    ("count", "start", "share", "gain", "columns"),
    [
        (5000, 0.5, 0.05, 0.4, "^CD.*$"),
        (50_000, 0.0, 0.02, 0.6, "^CD.*$"),
        (50_000, 0.7, 0.3, 1.6, "^CD.*$"),
        (20_000, 0.2, 0.05, 0.2, "CD6"),
        (250_000, 0.3, 0.01, 0.5, "^CD.*$"),
    ],
)
def test_a_clog(count, start, share, gain, columns):
    assert_right(clog(flow(count), start, share, gain, columns), lost=0.03)


@pytest.mark.parametrize(("fold", "why"), [(8, "collapses"), (1 / 8, "surges")])
def test_a_fault_in_the_rate_alone(fold, why):
    events = clog(flow(), 0.4, 0.05, 1)
    waits = pl.col("Time").diff().fill_null(0) * pl.when(truth="time").then(fold).otherwise(1)
    events = events.with_columns(Time=waits.cum_sum())
    assert_right(events)
    assert why in cy.Cleanup.fit(events).gates["why"][0]


@pytest.mark.parametrize(
    "time",
    [
        pl.col("Time").shuffle(seed=0),
        pl.col("Time") * 0,
        pl.col("Time") % 7,
        (pl.col("Time") * 3).floor(),
        pl.col("Time") + 100 * (pl.col("Time") > 10),
        pl.col("Time") + 4 * (pl.col("Time") - 13).clip(0),
    ],
    ids=["shuffled", "constant", "wrapping", "coarse", "paused", "slowed down"],
)
def test_an_odd_clock_is_no_fault(time):
    assert "time" not in cy.Cleanup.fit(flow().with_columns(time)).gates_of()


@pytest.mark.parametrize("count", [4, 50, 250, 600])
def test_few_events(count):
    for seed in range(5):
        assert flagged(flow(count, seed=seed))["artifact"].count() <= 0.02 * count


def test_values_that_are_not_finite_are_passed_over():
    hole = pl.int_range(pl.len()) % 100
    events = flow(**DIRTY).with_columns(
        pl.when(hole > 1).then(pl.col(pl.Float32)).when(hole == 1).then(np.nan)
        .name.keep()
    )  # fmt: skip
    assert_right(events)
    assert flagged(events).filter(hole < 2)["artifact"].count() == 0
