"""Power and false discoveries of `compare` and `compare_markers`, simulated and on real cohorts.

python benches/designs.py [STUDIES] [power] [null] [real]
"""

import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from harness import DATA, show

import cytarium as cy

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from studies import CHANGED, any_discovery, markers, shares, study

UNEQUAL = {"depths": (300, 30_000)}
CONDITIONS = {
    "plain": {},
    "heavy tails": {"heavy": True},
    "unequal": UNEQUAL,
    "paired": {"paired": True},
    "all three": {"heavy": True, "paired": True, **UNEQUAL},
}
COHORTS = ["citeseq_studies", "euroflow_lst", "hipc_tcell", "ot_activation"]


def power(rng, studies):
    for spread, size in product((0.3, 0.4), (3, 5, 10)):
        tables = [study(rng, size, fold=3, spread=spread) for _ in range(studies)]
        row = {"spread": spread, "samples a group": size}
        for method in ("linear", "ranks"):
            tests = pl.concat(shares(table, method=method)[CHANGED] for table in tables)
            row[method] = (tests["p_adjusted"] <= 0.05).mean()
        yield row


def null(rng, studies):
    for size in (3, 5, 10, 30):
        found = {}
        for name, conditions in CONDITIONS.items():
            pair = "p" if conditions.get("paired") else None
            tables = [study(rng, size, **conditions) for _ in range(studies)]
            for method in ["linear"] + ["ranks"] * ("depths" in conditions and size > 5):
                for test in (shares, markers):
                    alarms = [any_discovery(test(t, pair=pair, method=method)) for t in tables]
                    found.setdefault((test.__name__, method), {})[name] = np.mean(alarms)
        for (test, method), rates in found.items():
            yield {"of": test, "method": method, "samples a group": size, **rates}


def cohorts():
    """Yield each cohort's name, and its medians by sample and population."""
    for name in COHORTS:
        cells = pl.read_parquet(DATA / "sets" / name / "cells.parquet")
        channels = cells.select(pl.selectors.float()).columns
        yield name, cy.medians(cells, channels, by=["sample", "label"])
    folder = DATA / "bcrxl"
    panel = cy.Panel.read(folder / "panel.csv")
    cells = cy.read_fcs(folder / "*.fcs", panel=panel)
    cells = cy.Som.fit(cells, panel.lineage, grid=(5, 4)).assign(cells).with_columns(label="node")
    yield "bcrxl", cy.medians(cells, panel.functional, by=["sample", "label"])


def real(rng, studies):
    """Put samples into two groups at random."""
    design = {"group": "g", "levels": (0, 1), "counts": "count"}
    for name, table in cohorts():
        index, channels = table["sample"].rank("dense").to_numpy() - 1, table.columns[3:]
        row = {"cohort": name}
        for size in (3, 5, 7):
            alarms = []
            for _ in range(studies):
                drawn = table.with_columns(g=rng.permutation(index.max() + 1)[index] // size)
                drawn = drawn.filter(pl.col("g") < 2)
                tests = (
                    cy.compare(drawn, "label", **design),
                    cy.compare_markers(drawn, "label", channels, **design),
                )
                alarms.append(list(map(any_discovery, tests)))
            row[f"shares, {size}"], row[f"medians, {size}"] = np.mean(alarms, axis=0)
        yield row


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    parts = {
        power: "Share of threefold changes found",
        null: "Null studies with any discovery",
        real: "Random splits with any discovery",
    }
    for part, title in parts.items():
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            show(f"{title}, of {count} studies", list(part(np.random.default_rng(0), count)))
