"""The default gating on changed data and changed tables."""

import numpy as np
import polars as pl
from gating_data import fit_and_score, flipped, load, mean, scores
from harness import show

import cytarium as cy

SETS = {name: load(name) for name in ("bmmc", "aml", "mouse_flow", "samusik")}


def changed_data():
    rng = np.random.default_rng(0)

    def mapped(change):
        def apply(cells, markers):
            values = change(cells[markers].to_numpy()).astype(np.float32)
            return cells.with_columns(pl.DataFrame(values, markers, orient="row"))

        return apply

    def reweighted(cells, _):
        weights = rng.lognormal(0, 1, 100)[cells["label"].rank("dense")]
        return cells.filter(rng.random(len(cells)) < weights / np.quantile(weights, 0.7))

    def junk(x):
        return np.where(rng.random((len(x), 1)) < 0.005, rng.uniform(-15, 25, x.shape), x)

    changes = {
        "shift and gain per marker": mapped(
            lambda x: x * rng.lognormal(0, 1, x.shape[1]) + rng.normal(0, 3, x.shape[1])
        ),
        "a cofactor three times as large": mapped(lambda x: np.arcsinh(np.sinh(x) / 3)),
        "noise of 0.3 added": mapped(lambda x: x + rng.normal(0, 0.3, x.shape)),
        "0.5% junk cells": mapped(junk),
        "other frequencies": reweighted,
        "2,000 cells": lambda cells, _: cells.sample(2000, seed=0),
    }
    rows = []
    for change, apply in changes.items():
        row = {"change": change}
        for name, (cells, table) in SETS.items():
            found = fit_and_score(apply(cells, table.columns[1:]), table)
            row[name] = f"{found['accuracy']:.3f} / {found['macro-F1']:.3f}"
        rows.append(row)
    show("Accuracy / macro-F1 on changed data", rows)


def missing_rows_and_cells():
    cases = {
        "bmmc": ["CD4+ T", "Monocyte", "NK"],
        "aml": ["CD8 T", "Monocytes", "Basophils", "CD16+ NK"],
        "mouse_flow": ["gd T"],
    }
    rows = []
    for name, words in cases.items():
        cells, table = SETS[name]
        for word in words:
            label, kind, given = (
                pl.col(column).str.contains(word, literal=True)
                for column in ("label", "type", "cell_type")
            )
            rest = cells.filter(~label & pl.col("label").is_in(table["type"].to_list()))
            no_row = cy.Mondrian.fit(cells, table.filter(~kind)).predict(cells.filter(label))
            no_cells = cy.Mondrian.fit(rest, table).predict(rest)
            rows.append(
                {
                    "data": name,
                    "type": word,
                    "without its rows: unassigned": no_row["cell_type"].is_null().mean(),
                    "without its cells: it gets": len(no_cells.filter(given)) / len(rest),
                    "and accuracy is": scores(no_cells, table)["accuracy"],
                }
            )
    show("A type taken out of the table, or out of the data", rows)


def wrong_signs():
    cells, table = SETS["aml"]
    trials = []
    for seed in range(20):
        wrong, entries = flipped(table, 3, seed)
        gates = cy.Mondrian.fit(cells, wrong)
        leading = entries & set(gates.advise(cells).contradicted[:3, :2].rows())
        found = {"flips among the first three": len(leading) / 3, "all three": len(leading) == 3}
        trials.append(found)
    show("Three random signs flipped in the aml table, 20 times", [mean(trials)])


if __name__ == "__main__":
    for part in (changed_data, missing_rows_and_cells, wrong_signs):
        part()
