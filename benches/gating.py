"""Gating from a marker table: accuracy, calibration, the paper's table, and speed beside Scyan."""

import logging
from importlib.util import find_spec

import numpy as np
import polars as pl
from gating_data import fit_and_score, load, mean, scores
from harness import show, timed

import cytarium as cy

SETS = {name: load(name) for name in ("bmmc", "aml", "mouse_flow", "samusik")}


def defaults():
    rows = [
        {"data": name} | mean([fit_and_score(cells, table, seed=seed) for seed in range(5)])
        for name, (cells, table) in SETS.items()
    ]
    show("Default settings, means of five seeds", rows)


def mixture(cells, table):
    """A Gaussian mixture, whose components are matched to the labels as well as they can be."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.mixture import GaussianMixture

    cells = cells.filter(pl.col("label").is_in(table["type"].to_list()))
    values = cells.select(m for m in table.columns[1:] if table[m].abs().max()).to_numpy()
    model = GaussianMixture(len(table), reg_covar=0.01, random_state=0)
    found = model.fit(values[:: len(values) // 15_000 + 1].astype(float)).predict(values)
    counts = [np.bincount(found[cells["label"] == t], minlength=len(table)) for t in table["type"]]
    _, types = linear_sum_assignment(np.transpose(counts), maximize=True)
    return scores(cells.with_columns(cell_type=table["type"].gather(types[found])), table)


def models():
    paper = {"method": "paper", "lifetime": 1}
    jobs = {
        "paper's model": lambda *data: fit_and_score(*data, **paper),
        "its prior alone": lambda *data: fit_and_score(*data, **paper, sweeps=0),
        "Gaussian mixture": mixture,
        "refined, Gaussian emissions": lambda *data: fit_and_score(*data, emission="gaussian"),
        "refined, no MCMC": lambda *data: fit_and_score(*data, sweeps=0),
        "refined": fit_and_score,
    }
    rows = []
    for model, job in jobs.items():
        found = {name: job(*SETS[name]) for name in ("bmmc", "aml", "mouse_flow")}
        pairs = {name: f"{s['accuracy']:.3f} / {s['macro-F1']:.3f}" for name, s in found.items()}
        rows.append({"model": model} | pairs)
    show("Accuracy / macro-F1 of each model", rows)


def with_scyan(cells, table):
    import anndata
    import pandas as pd
    import scyan

    logging.disable(logging.WARNING)
    markers = table.columns[1:]
    signs = pd.DataFrame(table[markers].to_numpy(), table["type"].to_list(), markers, float)

    def job():
        data = anndata.AnnData(cells[markers].to_numpy(), var=pd.DataFrame(index=markers))
        scyan.preprocess.scale(data)
        model = scyan.Scyan(data, signs.replace(0, np.nan))
        model.fit(enable_progress_bar=False)
        return [name if isinstance(name, str) else None for name in model.predict()]

    seconds, names = timed(job, 1)
    return {"seconds": seconds} | scores(cells.with_columns(cell_type=pl.Series(names)), table)


def speed():
    cells, table = SETS["bmmc"]
    seconds, result = timed(lambda: cy.Mondrian.fit(cells, table).predict(cells))
    rows = [{"tool": "cytarium", "seconds": seconds} | scores(result, table)]
    if find_spec("scyan"):
        peer = with_scyan(cells, table)
        rows.append({"tool": "Scyan"} | peer | {"times slower": peer["seconds"] / seconds})
    show("Fit and predict on bmmc", rows)


def scaling():
    cells, table = SETS["bmmc"]
    rows = []
    for size in (1000, 100_000, 10_000_000):
        data = cells.drop("label").sample(size, with_replacement=True, seed=0)
        fit, gates = timed(lambda data=data: cy.Mondrian.fit(data, table), 1)
        array, lazy = data.to_numpy(), gates.predict(data.lazy())
        expression = data.lazy().select(gates.expr())
        jobs = {
            "predict": lambda gates=gates, data=data: gates.predict(data),
            "lazy": lambda lazy=lazy: lazy.collect(engine="streaming"),
            "expression": lambda expression=expression: expression.collect(engine="streaming"),
            "array": lambda gates=gates, array=array: gates.predict(array),
        }
        rows.append({"cells": size, "fit": fit} | {k: timed(job, 2)[0] for k, job in jobs.items()})
    show("Seconds as cells grow", rows)


if __name__ == "__main__":
    for part in (defaults, models, scaling, speed):
        part()
