"""The labelled sets that gating is scored on, variations of them, and the scores."""

import warnings
from functools import cache

import numpy as np
import polars as pl
from harness import DATA, labelled

import cytarium as cy

warnings.simplefilter("ignore", cy.mondrian.TableWarning)


SETS = (
    "bmmc", "aml", "citeseq_studies", "euroflow_lst", "himc_pbmc", "hipc_tcell", "ot_activation",
    "spectral_tcell",
)  # fmt: skip


@cache
def load(name):
    """Return a set's cells, with their `label`, and its marker table."""
    if name == "mouse_flow":
        folder = DATA / name
        cells = cy.read_fcs(folder / "processed.fcs", compensate=False).drop("sample")
        labels = pl.read_csv(folder / "labels.csv", has_header=False).to_series()
        return cells.with_columns(label=labels), _table(folder / "table.csv")
    if (folder := DATA / "sets" / name).is_dir():
        return pl.read_parquet(folder / "cells.parquet"), _table(folder / "table.csv")
    cells, markers = labelled(name)
    if name == "samusik":
        return cells, table_from_medians(cells, markers)
    return cells, _table(DATA / f"{name}_table.csv")


def design(name):
    """Return what a user would say of a set: that it has samples, and which are controls."""
    options = {"by": "sample"} if "sample" in load(name)[0].columns else {}
    if name == "ot_activation":
        files = pl.read_csv(DATA / "activation" / "samples.csv").filter(dose=0)["file"]
        unstimulated = pl.col("sample").is_in(files.str.strip_suffix(".fcs").to_list())
        options["controls"] = {"CD69": unstimulated}
    return options


def _table(path):
    table = pl.read_csv(path, infer_schema=False)
    names, *markers = table.get_columns()
    signs = (marker.cast(pl.Int8).fill_null(0) for marker in markers)
    return pl.DataFrame([names.alias("type"), *signs])


def table_from_medians(cells, markers):
    """Write a table from the labels: high near a marker's top median, and low near its least."""
    medians = cells.group_by(type="label").agg(pl.col(markers).median()).sort("type")
    level = pl.col(markers)
    span = level.max() - level.min()
    place = (level - level.min()) / span
    signs = ((place > 0.6).cast(pl.Int8) - (place < 0.2).cast(pl.Int8)) * (span > 1.5)
    return medians.with_columns(signs)


def flipped(table, count, seed):
    """Return the table with random signs flipped, and those entries."""
    signs, rng = table.drop("type").to_numpy(), np.random.default_rng(seed)
    while True:
        wrong, entries = signs.copy(), rng.permutation(np.argwhere(signs))[:count]
        wrong[*entries.T] *= -1
        if len(np.unique(wrong, axis=0)) == len(wrong):
            changed = table.select("type").hstack(
                pl.DataFrame(wrong, table.columns[1:], orient="row")
            )
            return changed, {(table["type"][int(r)], table.columns[1 + m]) for r, m in entries}


def drifted_cohort(cells, markers, seed, drift=1.0, sizes=None):
    """Split labelled cells into samples with their own type frequencies, shifts and gains."""
    rng, moves = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    sizes = np.geomspace(300, 20_000, 12).astype(int) if sizes is None else sizes
    kinds = cells["label"].rank("dense").to_numpy() - 1
    samples = []
    for index, size in enumerate(sizes):
        weights = rng.lognormal(0, 0.6, kinds.max() + 1)[kinds]
        rows = np.argpartition(rng.exponential(size=len(cells)) / weights, size)[:size]
        shifts = drift * moves.normal(0, 0.6, len(markers))
        gains = np.exp(drift * moves.normal(0, 0.15, len(markers)))
        moved = (pl.col(m) * g + s for m, g, s in zip(markers, gains, shifts, strict=True))
        samples.append(cells[rows].with_columns(*moved, sample=pl.lit(f"s{index:03}")))
    return pl.concat(samples).cast(dict.fromkeys(markers, pl.Float32))


def scores(result, table):
    """Score a result. Accuracy is on the cells of the table's types, and macro-F1 over all cells.

    An unassigned cell counts as wrong. Overconfidence is the mean probability less the accuracy,
    among the named cells of the table's types.
    """
    result = result.with_columns(right=pl.col("cell_type").eq_missing(pl.col("label")))
    listed = result.filter(pl.col("label").is_in(table["type"].to_list()))
    given = dict(result["cell_type"].value_counts().rows())
    each = listed.group_by("label").agg(pl.col("right").sum(), pl.len()).rows()
    f1 = [2 * right / (count + given.get(name, 0)) for name, right, count in each]
    found = {"accuracy": listed["right"].mean(), "macro-F1": np.mean(f1)}
    if "cell_type_probability" in listed.columns:
        named = listed.drop_nulls("cell_type")
        found["overconfidence"] = named["cell_type_probability"].mean() - named["right"].mean()
    return {name: float(value) for name, value in found.items()}


def fit_and_score(cells, table, **options):
    """Fit without the labels, predict, and score."""
    gates = cy.Mondrian.fit(cells.drop("label"), table, **options)
    return scores(gates.predict(cells), table)


def mean(rows):
    """Average a list of scores."""
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
