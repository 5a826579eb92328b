"""Gating a cohort that drifts, learning from labels, and the coverage of intervals."""

import numpy as np
import polars as pl
from gating_data import design, drifted_cohort, fit_and_score, load, mean, scores
from harness import show, timed

import cytarium as cy

CELLS, TABLE = load("bmmc")
MARKERS = TABLE.columns[1:]


def drift():
    found = {}
    for seed in range(3):
        cohort, still = (drifted_cohort(CELLS, MARKERS, seed, drift) for drift in (1, 0))
        apart = [
            cy.Mondrian.fit(part, TABLE).predict(part) for part in cohort.partition_by("sample")
        ]
        for fit, result in {
            "pooled": fit_and_score(cohort, TABLE),
            "separate": scores(pl.concat(apart), TABLE),
            "by sample": fit_and_score(cohort, TABLE, by="sample"),
            "by sample, no drift": fit_and_score(still, TABLE, by="sample"),
        }.items():
            found.setdefault(fit, []).append(result)
    rows = [{"fit": fit} | mean(results) for fit, results in found.items()]
    show("bmmc as 12 samples of 300 to 20,000 cells, three cohorts", rows)


def planted_change():
    cohort = drifted_cohort(CELLS, MARKERS, 0, sizes=[8000] * 12)
    treated = pl.col("sample") >= "s006"
    lost = treated & (pl.col("label") == "NK") & (pl.int_range(pl.len()) % 4 > 0)
    rows = []
    for name, cells in (("before", cohort), ("NK cut to a quarter", cohort.filter(~lost))):
        result = cy.Mondrian.fit(cells, TABLE, by="sample").predict(cells).filter(treated)
        percents = {c: 100 * result[c].eq_missing("NK").mean() for c in ("label", "cell_type")}
        rows.append({"cohort": name, "true": percents["label"], "found": percents["cell_type"]})
    show("Percent of NK cells in half of the samples", rows)


def samples():
    rows = []
    for count in (25, 50, 100):
        cohort = drifted_cohort(CELLS, MARKERS, 0, sizes=[10_000] * count)
        seconds, gates = timed(lambda c=cohort: cy.Mondrian.fit(c, TABLE, by="sample"), 1)
        new = drifted_cohort(CELLS, MARKERS, 9, sizes=[10_000]).with_columns(sample=pl.lit("new"))
        adapting, result = timed(lambda gates=gates, new=new: gates.predict(new), 1)
        rows.append(
            {"samples": count, "fit, s": seconds, "a new sample, s": adapting}
            | {"accuracy": scores(gates.predict(cohort), TABLE)["accuracy"]}
            | {"of the new one": scores(result, TABLE)["accuracy"]}
        )
    show("Samples of 10,000 cells", rows)


def supervision():
    trials = []
    for seed in range(5):
        chosen = pl.int_range(pl.len()).shuffle(seed).over("label") < 20
        named = pl.col("label").is_in(TABLE["type"].to_list())
        cells = CELLS.with_columns(known=pl.when(chosen & named).then("label"))
        gates = cy.Mondrian.fit(cells.drop("label"), TABLE, labels="known", seed=seed)
        trials.append(scores(gates.predict(cells.filter(pl.col("known").is_null())), TABLE))
    show("bmmc with 20 labelled cells a type, scored on the others", [mean(trials)])


def coverage():
    rows = []
    for noise in (0, 0.3, 0.6):
        rng = np.random.default_rng(0)
        markers, table = cy.datasets.marker_names(16), cy.datasets.marker_table(16)
        cells = cy.datasets.simulate(1_000_000, patients=20)
        truth = cells.group_by("sample", cell_type="label").len()
        truth = truth.with_columns(true=100 * pl.col("len") / pl.col("len").sum().over("sample"))
        drawn = cells.sample(60_000, seed=0)
        drawn = drawn.with_columns(pl.col(m) + rng.normal(0, noise, len(drawn)) for m in markers)
        gates = cy.Mondrian.fit(drawn, table, by="sample")
        found = gates.proportions(drawn).join(truth, ["sample", "cell_type"])
        rows.append(
            {
                "noise added": noise,
                "accuracy": gates.predict(drawn)
                .select(pl.col("label").eq_missing(pl.col("cell_type")).mean())
                .item(),
                "covered": found.select(pl.col("true").is_between("lower", "upper").mean()).item(),
                "mean width, points": (found["upper"] - found["lower"]).mean(),
            }
        )
    show("95% intervals on 40 simulated samples of about 1,500 cells", rows)


def real_coverage():
    rows = []
    for name in (
        "citeseq_studies",
        "euroflow_lst",
        "hipc_tcell",
        "ot_activation",
        "spectral_tcell",
    ):
        cells, table = load(name)
        truth = cells.group_by("sample", cell_type="label").len()
        truth = truth.with_columns(true=100 * pl.col("len") / pl.col("len").sum().over("sample"))
        found = cy.Mondrian.fit(cells, table, **design(name)).proportions(cells)
        found = found.join(truth, ["sample", "cell_type"])
        covered = found.select(pl.col("true").is_between("lower", "upper").mean()).item()
        rows.append({"data": name, "covered": covered})
    show("95% intervals that hold the authors' percent, of each type in each sample", rows)


def overlap():
    table = pl.DataFrame({"type": ["large", "small", "other"], "A": [1, 1, -1], "B": [-1, 1, 0]})
    rows = []
    for gap in (2, 3, 4, 6):
        rng = np.random.default_rng(0)
        types = rng.choice(3, 40_000, p=[0.65, 0.05, 0.3])
        values = np.array([[6, 0], [6, gap], [0, 0]])[types] + rng.normal(size=(len(types), 2))
        cells = pl.DataFrame(values, ["A", "B"]).with_columns(sample=pl.int_range(pl.len()) // 2000)
        found = cy.Mondrian.fit(cells, table, by="sample").proportions(cells)
        found = found.filter(cell_type="small")
        covered = (found["lower"] <= 5) & (found["upper"] >= 5)
        rows.append({"gap, sd": gap, "percent": found["percent"].mean(), "covered": covered.mean()})
    show("A type of 5% beside one of 65%, in 20 samples of 2,000 cells", rows)


if __name__ == "__main__":
    for part in (drift, planted_change, samples, supervision, coverage, real_coverage, overlap):
        part()
