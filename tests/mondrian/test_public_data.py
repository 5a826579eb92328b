"""Accuracy on public data, with the default settings and no labels."""

import numpy as np
import polars as pl
import pytest
from gating_cases import accuracy
from sklearn.metrics import f1_score, roc_auc_score

import cytarium as cy


@pytest.fixture(scope="module")
def load(labelled, data_dir):
    def read(name):
        if name != "mouse_flow":
            return labelled(name)[0], pl.read_csv(data_dir / f"{name}_table.csv")
        cells = cy.read_fcs(data_dir / name / "processed.fcs", compensate=False)
        labels = pl.read_csv(data_dir / name / "labels.csv", has_header=False).to_series()
        return cells.with_columns(label=labels), pl.read_csv(data_dir / name / "table.csv")

    return read


def scored(gates, cells):
    return gates.predict(cells.filter(pl.col("label").is_in(gates.cell_types)))


def macro_f1(result):
    truth, guess = result["label"], result["cell_type"].fill_null("")
    return f1_score(truth, guess, labels=truth.unique(), average="macro")


@pytest.mark.parametrize(
    ("name", "least_accuracy", "least_f1"),
    [("bmmc", 0.965, 0.79), ("aml", 0.985, 0.945), ("mouse_flow", 0.98, 0.97)],
)
def test_accuracy_and_calibration(load, name, least_accuracy, least_f1):
    cells, table = load(name)
    result = scored(cy.Mondrian.fit(cells.drop("label"), table), cells)
    assert accuracy(result) >= least_accuracy and macro_f1(result) >= least_f1
    right = result["cell_type"].eq_missing(result["label"]).to_numpy()
    chances = result["cell_type_probability"].to_numpy()
    assert np.abs(np.bincount((10 * chances).astype(int), right - chances)).sum() < 0.03 * len(
        right
    )
    assert roc_auc_score(right, chances) >= 0.85


def test_cells_whose_rows_are_taken_out_are_unassigned_and_described(load):
    cells, table = load("bmmc")
    cells, table = cells.gather_every(3), table.filter(~pl.first().str.contains("CD4"))
    gates = cy.Mondrian.fit(cells, table, chains=20)
    missing = gates.predict(cells.filter(pl.col("label").str.contains("CD4")))
    assert missing["cell_type"].is_null().mean() > 0.95 and accuracy(scored(gates, cells)) > 0.94
    assert {"CD3", "CD4"} <= set(gates.advise(cells).unassigned["high"][0])


def test_three_flipped_signs_lead_the_advice_and_cost_little(load):
    cells, table = load("aml")
    flips = {("CD4 T cells", "CD3"), ("Monocytes", "CD19"), ("pDCs", "CD123")}
    for name, marker in flips:
        table = table.with_columns(
            pl.col(marker) * pl.when(pl.first() == name).then(-1).otherwise(1)
        )
    gates = cy.Mondrian.fit(cells, table, chains=20)
    assert set(gates.advise(cells).contradicted.head(3)["cell_type", "marker"].rows()) == flips
    assert accuracy(scored(gates, cells)) > 0.96


def test_twenty_labels_a_type_raise_macro_f1(load):
    cells, table = load("bmmc")
    cells = cells.filter(pl.col("label").is_in(table[:, 0].to_list()))
    chosen = pl.int_range(pl.len()).shuffle(0).over("label") < 20
    cells = cells.with_columns(known=pl.when(chosen).then("label"))
    gates = cy.Mondrian.fit(cells.drop("label"), table, labels="known")
    assert macro_f1(gates.predict(cells.filter(pl.col("known").is_null()))) >= 0.85
