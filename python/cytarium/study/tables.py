"""The tables of a study, from the summaries of its parts."""

import polars as pl

from cytarium.mondrian.joining import cluster_types
from cytarium.quality import sample_table
from cytarium.stats import abundance
from cytarium.study import cleaning, subpopulations
from cytarium.study.comparing import described, test_medians, test_shares
from cytarium.study.gathering import Gathered, added_up
from cytarium.study.model import Study
from cytarium.study.settings import Comparison
from cytarium.study.summaries import Tables

# The resamples behind each cluster's stability.
_REPEATS = 5


def tabulate(
    study: Study,
    gathered: Gathered,
    shown: pl.DataFrame,
    samples: pl.DataFrame,
    comparison: Comparison | None,
) -> Tables:
    """Return each table of the samples and the populations, under the name of its CSV file."""
    counts, gates = gathered.counts, study.gates
    tables = {"sample_quality": _quality(study, samples, counts, gathered.medians("sample"))}
    if study.keep:
        percent = (100 * pl.col("removed") / pl.col("events")).fill_nan(None)
        tables["removed"] = added_up(gathered.parts, "removed").with_columns(percent=percent)
    if study.cleanup:
        removed = added_up(gathered.parts, "artifacts")
        tables |= cleaning.tabulate(study.cleanup, removed, counts, samples, comparison)
    profiles = {
        name: table.clone().insert_column(
            2, (100 * table["count"] / gathered.total).alias("percent")
        )
        for name, table in gathered.profiles.items()
    }
    tables["clusters"] = _clusters(study, counts, shown, profiles["cluster"])
    shares = {"cluster": abundance(counts, "cluster", counts="count")}
    if gates:
        tables["cell_types"] = profiles["cell_type"]
        shares["cell_type"] = gathered.proportions(gates)
    for population, table in shares.items():
        found = {
            "abundance": described(table, samples),
            "medians": described(gathered.medians(population), samples),
        }
        if comparison:
            found["tests"] = test_shares(found["abundance"], population, comparison)
            found["marker_tests"] = test_medians(
                found["medians"], population, study.compared, comparison
            )
        for kind, result in found.items():
            named = _with_names(result, tables["clusters"]) if population == "cluster" else result
            tables[f"{population}_{kind}"] = named
    centres = gathered.medians(subpopulations.NAME)
    return tables | subpopulations.tabulate(study, centres, counts, samples, comparison)


def _with_names(table: pl.DataFrame, clusters: pl.DataFrame) -> pl.DataFrame:
    names = table["cluster"].replace_strict(clusters["cluster"], clusters["cluster_name"])
    return table.insert_column(table.columns.index("cluster") + 1, names.alias("cluster_name"))


def _clusters(
    study: Study, counts: pl.DataFrame, cells: pl.DataFrame, profiles: pl.DataFrame
) -> pl.DataFrame:
    """Describe each cluster by its markers, which also name it if it has no other name."""
    given, names = study.som.cluster_names, []
    named = study.som.cluster_stability(cells, repeats=_REPEATS)
    named = named.join(profiles, "cluster", "semi", maintain_order="left")
    for cluster, phenotype in named["cluster", "phenotype"].rows():
        name = given.get(cluster) or f"{phenotype.removesuffix(f' ({cluster})')} ({cluster})"
        names.append(f"{name} ({cluster})" if list(given.values()).count(name) > 1 else name)
    named = named.insert_column(1, pl.Series("cluster_name", names))
    if study.gates:
        types = cluster_types(counts, counts="count").drop("name", "cells")
        named = named.join(types, "cluster", maintain_order="left")
    return named.join(profiles, "cluster", maintain_order="left")


def _quality(
    study: Study, samples: pl.DataFrame, counts: pl.DataFrame, centres: pl.DataFrame
) -> pl.DataFrame:
    unassigned = pl.col("count").filter(pl.col("cell_type").is_null()).sum()
    share = (100 * unassigned / pl.col("count").sum()).alias("percent_unassigned")
    measured = sample_table(counts, centres, *[share] * bool(study.gates))
    table = samples.join(measured, "sample", "left", maintain_order="left")
    return table.with_columns(pl.col("count", "uncovered").fill_null(0))
