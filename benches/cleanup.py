"""The clean-up beside peacoqc-rs on planted clogs, and against an author's gates."""

import numpy as np
import peacoqc
import polars as pl
from harness import DATA, show, timed

import cytarium as cy


def acquisition(count, width, gain):
    """Raw markers against time, dimmed by `gain` in a twentieth of the events."""
    markers = cy.datasets.marker_names(width)
    cells = cy.datasets.simulate(count, width, raw=True).select(markers)
    clogged = np.abs(np.arange(count) / count - 0.4) < 0.025
    time = np.random.default_rng(0).exponential(1e-4, count).cumsum()
    events = cells.sample(fraction=1, shuffle=True, seed=0).select(
        pl.all() * pl.Series(np.where(clogged, gain, 1), dtype=pl.Float32)
    )
    return cy.arcsinh(events, markers, cofactor=5).with_columns(Time=time), markers, clogged


def beside_peacoqc(count, width, gain):
    events, markers, clogged = acquisition(count, width, gain)
    ranges = {name: (events[name].min(), events[name].max()) for name in markers}
    mine, flagged = timed(lambda: cy.Cleanup.fit(events).flag(events))
    other, result = timed(lambda: peacoqc.run_qc(events, markers, ranges), 2)
    row = {"events": count, "gain": gain, "s": mine, "peer, s": other, "ratio": other / mine}
    removed = flagged["artifact"].is_not_null().to_numpy(), ~np.array(result.good_cells)
    for who, found in zip(("", "peer, "), removed, strict=True):
        row |= {f"{who}clog found": found[clogged].mean(), f"{who}lost": found[~clogged].mean()}
    return row


def live_cells():
    folder = DATA / "activation"
    events = cy.read_fcs(folder, panel=folder / "panel.csv").sort("sample", maintain_order=True)
    truth = pl.read_parquet(folder / "truth" / "labels.parquet").sort("sample", maintain_order=True)
    seconds, flagged = timed(lambda: cy.Cleanup.fit(events).flag(events))
    kept, live = flagged["artifact"].is_null(), truth["event"] == "live"
    both = (kept & live).sum()
    scores = {"precision": both / kept.sum(), "recall": both / live.sum()}
    return {"s": seconds, **scores, "F1": 2 * both / (kept.sum() + live.sum())}


def clean(name):
    events = cy.read_fcs(DATA / name)
    counts = cy.Cleanup.fit(events).counts(events)
    kept, total = counts["kept"], counts["events"]
    return {"set": name, "lost": 1 - kept.sum() / total.sum(), "most": 1 - (kept / total).min()}


if __name__ == "__main__":
    cases = [(1_000_000, 20, gain) for gain in (1.0, 0.5, 0.75)] + [(100_000, 20, 0.5)]
    show("Fit and flag, 20 markers", [beside_peacoqc(*case) for case in cases])
    show("The live cells of activation", [live_cells()])
    sets = ["bcrxl", "spectral_batches", "cytonorm", "mouse_flow/raw.fcs"]
    show("Files that are clean already", [clean(name) for name in sets])
