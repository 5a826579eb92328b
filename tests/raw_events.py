"""Simulated raw acquisitions, in which each event's `truth` is known."""

import numpy as np
import polars as pl

# Share, forward scatter and its CV, side scatter, pulse length, and the glow in the viability dye.
BLOOD = {
    "lymphocyte": (0.3, 55e3, 0.12, 15e3, 1.08, 100),
    "monocyte": (0.08, 100e3, 0.12, 50e3, 1.2, 400),
    "granulocyte": (0.62, 125e3, 0.15, 130e3, 1.35, 900),
}


def _shuffled(parts, rng):
    events = pl.concat(parts).sample(fraction=1, shuffle=True, seed=int(rng.integers(1000)))
    time = rng.exponential(0.001, len(events)).cumsum()
    return events.with_columns(Time=time).cast({pl.Float64: pl.Float32})


def flow(count=20_000, *, debris=0.0, doublet=0.0, dead=0.0, types=BLOOD, gain=1, seed=0):
    rng = np.random.default_rng(seed)

    def cells(truth, n, size, cv, side, length, dye):
        area = gain * size * rng.lognormal(0, cv, n)
        columns = {
            "FSC-A": area,
            "FSC-H": area / rng.normal(length, 0.03, n),
            "SSC-A": side * rng.lognormal(0, 1.5 * cv, n),
            "Zombie": gain * (dye * rng.lognormal(0, 0.35, n) + rng.normal(0, 60, n)),
        }
        for i in range(6):
            level = np.where(rng.random(n) < 0.15 * (i + 1), 8000, 150)
            columns[f"CD{i + 1}"] = level * rng.lognormal(0, 0.4, n) + rng.normal(0, 60, n)
        return pl.DataFrame(columns).with_columns(truth=pl.lit(truth))

    live = count * (1 - debris - doublet - dead)
    parts = [cells(name, int(live * share), *rest) for name, (share, *rest) in types.items()]
    parts.append(cells("debris", int(count * debris), 12e3, 0.4, 5e3, 1.05, 30))
    parts.append(cells("dead", int(count * dead), 50e3, 0.15, 25e3, 1.08, 30e3))
    for share, size, cv, side, length, dye in types.values():
        pairs = int(count * doublet * share)
        parts.append(cells("doublet", pairs, 1.9 * size, cv, 2 * side, 1.8 * length, 2 * dye))
    return _shuffled(parts, rng)


def mass(count=20_000, *, faults=0.05, seed=0):
    rng = np.random.default_rng(seed)

    def events(truth, n, dna=600, length=25, cerium=0.5, platinum=2):
        means = {"191Ir_DNA1": dna, "Ce140Di": cerium, "195Pt_Cisplatin": platinum, "CD45": 200}
        columns = {k: rng.poisson(m * rng.lognormal(0, 0.15, n)) for k, m in means.items()}
        columns["Event_length"] = (length * rng.lognormal(0, 0.15, n)).round()
        return pl.DataFrame(columns).cast(pl.Float64).with_columns(truth=pl.lit(truth))

    n = int(count * faults)
    parts = [
        events("cell", count - 4 * n),
        events("bead", n, dna=1, cerium=2000),
        events("debris", n, dna=20, length=14),
        events("doublet", n, dna=1250, length=42),
        events("dead", n, platinum=500),
    ]
    return _shuffled(parts, rng)


def clog(events, start, share, gain, columns="^CD.*$"):
    """Dim `columns` in a stretch of the events, and mark it in `truth`."""
    place = pl.int_range(pl.len()) / pl.len()
    inside = place.is_between(start, start + share)
    return events.with_columns(
        pl.col(columns) * pl.when(inside).then(gain).otherwise(1).cast(pl.Float32),
        truth=pl.when(inside).then(pl.lit("time")).otherwise("truth"),
    )
