"""The tables of a study, from the summaries of its parts."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cytarium.io import Cohort
from cytarium.mondrian.joining import cluster_types
from cytarium.mondrian.model import Mondrian
from cytarium.quality import sample_table
from cytarium.stats import abundance, compare, compare_markers, medians
from cytarium.study.model import Study
from cytarium.study.parts import Part, gather
from cytarium.study.settings import Comparison

Tables = dict[str, pl.DataFrame]

# A phenotype names up to this many markers, whose median is this far up the clusters' range.
_PHENOTYPE_MARKERS, _HIGH = 4, 0.5


def tabulate(
    study: Study,
    parts: Sequence[Part],
    cells: pl.DataFrame | pl.LazyFrame,
    samples: pl.DataFrame,
    comparison: Comparison | None,
) -> Tables:
    """Return each table under the name of its CSV file."""
    markers = [*study.panel.lineage, *study.panel.functional]
    counts = gather(parts, "counts")
    tables = {"sample_quality": _quality(study, samples, counts, gather(parts, "sample"))}
    if study.keep:
        tables["removed"] = gather(parts, "removed")
    tables["clusters"] = _clusters(study, counts, _profiles(cells, markers, "cluster"))
    shares = {"cluster": abundance(counts, "cluster", counts="count")}
    if study.gates:
        tables["cell_types"] = _profiles(cells, markers, "cell_type")
        shares["cell_type"] = gather(parts, "proportions")
    for population, table in shares.items():
        found = {
            "abundance": samples.join(table, "sample", maintain_order="left_right"),
            "medians": samples.join(
                gather(parts, population), "sample", maintain_order="left_right"
            ),
        }
        if comparison:
            design = {"counts": "count", **vars(comparison)}
            occurs = pl.col("count").sum().over(population) > 0
            tested = study.panel.functional or markers
            found["tests"] = compare(found["abundance"].filter(occurs), population, **design)
            found["marker_tests"] = compare_markers(found["medians"], population, tested, **design)
        for kind, result in found.items():
            named = _with_names(result, tables["clusters"]) if population == "cluster" else result
            tables[f"{population}_{kind}"] = named
    return tables


def _profiles(cells: pl.DataFrame | pl.LazyFrame, markers: Sequence[str], by: str) -> pl.DataFrame:
    table = medians(cells, markers, by=by)
    return table.insert_column(2, (100 * table["count"] / table["count"].sum()).alias("percent"))


def _with_names(table: pl.DataFrame, clusters: pl.DataFrame) -> pl.DataFrame:
    names = table["cluster"].replace_strict(clusters["cluster"], clusters["cluster_name"])
    return table.insert_column(table.columns.index("cluster") + 1, names.alias("cluster_name"))


def _clusters(study: Study, counts: pl.DataFrame, profiles: pl.DataFrame) -> pl.DataFrame:
    """Describe each cluster by its high markers, which also name it if it has no other name."""
    lineage, given = study.panel.lineage, study.som.cluster_names
    low, high = np.quantile(study.som.codes, [0.02, 0.98], axis=0)
    values = profiles.select(pl.selectors.by_name(study.som.markers)).to_numpy()
    # A marker with a narrow range has no positive cells, only noise.
    heights = (values - low) / np.maximum(high - low, np.median(high - low) / 2 + 1e-9)
    common = (heights > _HIGH).mean(axis=0)
    phenotypes, names = [], []
    for cluster, row in zip(profiles["cluster"], heights, strict=True):
        telling = [i for i in np.argsort(common - row, kind="stable") if row[i] > _HIGH]
        signs = [
            f"{study.som.markers[i]}+" for i in telling if common[i] < 0.75 or len(lineage) < 4
        ]
        phenotypes.append(" ".join(signs[:_PHENOTYPE_MARKERS]) or "dim")
        name = given.get(cluster) or f"{' '.join(signs[:3]) or 'Dim'} ({cluster})"
        names.append(f"{name} ({cluster})" if list(given.values()).count(name) > 1 else name)
    described = profiles.select(
        "cluster", pl.Series("cluster_name", names), pl.Series("phenotype", phenotypes)
    )
    if study.gates:
        types = cluster_types(counts, counts="count").drop("name", "cells")
        described = described.join(types, "cluster", maintain_order="left")
    return described.join(profiles, "cluster", maintain_order="left")


def _quality(
    study: Study, samples: pl.DataFrame, counts: pl.DataFrame, centres: pl.DataFrame
) -> pl.DataFrame:
    unassigned = pl.col("count").filter(pl.col("cell_type").is_null()).sum()
    share = (100 * unassigned / pl.col("count").sum()).alias("percent_unassigned")
    measured = sample_table(counts, centres, *[share] * bool(study.gates))
    table = samples.join(measured, "sample", "left", maintain_order="left")
    return table.with_columns(pl.col("count", "uncovered").fill_null(0))


def review_gates(gates: Mondrian, cells: pl.DataFrame, cohort: Cohort) -> Tables:
    """Return the cuts, and what a draw of `cells` says about the table."""
    tables = {
        "cuts": gates.cuts,
        "table_advice": _advice(gates, cells),
    }
    if gates.by is not None:
        present = pl.col("sample").is_in(cohort.samples["sample"].to_list())
        tables["sample_cuts"] = gates.sample_cuts.filter(present)
        tables["outlying_samples"] = gates.outliers.filter(present)
    return tables


def _advice(gates: Mondrian, cells: pl.DataFrame) -> pl.DataFrame:
    """Return the advice as sentences, the most pressing first."""
    advice, rows = gates.advise(cells), list[tuple[str, str | None, str]]()
    for entry in advice.contradicted.iter_rows(named=True):
        written, other = ("high", "low")[:: entry["sign"]]
        rows.append((
            "contradicted sign",
            entry["cell_type"],
            f"The table has {entry['marker']} {written}, which fits {entry['as_written']:.2g}% of "
            f"the cells; {other} would fit {entry['if_flipped']:.2g}%. Check that sign.",
        ))  # fmt: skip
    signs_of = {name: signs for name, *signs in gates.table.rows()}
    for pair in advice.confusable.iter_rows(named=True):
        cause = "only adds signs to this row" if pair["nested"] else "takes some of the same cells"
        both = signs_of[pair["cell_type"]], signs_of[pair["other"]]
        opposed = [m for m, a, b in zip(gates.table.columns[1:], *both, strict=True) if a * b < 0]
        remedy = (
            f"Their signs differ in {', '.join(opposed)}, where many cells lie near the cut."
            if opposed
            else "A marker with opposite signs in the two would settle it."
        )
        rows.append((
            "hard to tell apart",
            pair["cell_type"],
            f"{pair['other']} {cause} (overlap {pair['overlap']:.2f}). {remedy}",
        ))  # fmt: skip
    for group in advice.unassigned.iter_rows(named=True):
        signs = [*(f"{m}+" for m in group["high"]), *(f"{m}-" for m in group["low"])]
        apart = f" but for {', '.join(group['contradicts'])}" * bool(group["contradicts"])
        rows.append((
            "unassigned cells",
            None,
            f"{group['percent']:.2g}% of the cells are {' '.join(signs)}: like {group['nearest']}"
            f"{apart}. Add a row if they are a type of their own.",
        ))  # fmt: skip
    rows += [("no cells", name, "No cell has this type.") for name in advice.absent]
    return pl.DataFrame(
        rows, dict.fromkeys(["kind", "cell_type", "advice"], pl.String), orient="row"
    )
