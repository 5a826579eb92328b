"""The tables of a study, from the summaries of its parts."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cytarium._base.cells import Frame
from cytarium.mondrian.joining import cluster_types
from cytarium.quality import sample_table
from cytarium.stats import abundance, medians
from cytarium.study import cleaning
from cytarium.study.comparing import described, test_medians, test_shares
from cytarium.study.doubts import type_medians
from cytarium.study.model import Study
from cytarium.study.parts import Part, gather
from cytarium.study.settings import Comparison

Tables = dict[str, pl.DataFrame]

# A phenotype names up to this many markers, whose median is this far up the clusters' range.
_PHENOTYPE_MARKERS, _HIGH = 4, 0.5


def tabulate(
    study: Study,
    parts: Sequence[Part],
    cells: Frame,
    samples: pl.DataFrame,
    comparison: Comparison | None,
) -> Tables:
    """Return each table of the samples and the populations, under the name of its CSV file."""
    markers, gates = [*study.panel.lineage, *study.panel.functional], study.gates
    counts = gather(parts, "counts")
    tables = {"sample_quality": _quality(study, samples, counts, gather(parts, "sample"))}
    if study.keep:
        tables["removed"] = gather(parts, "removed")
    if study.cleanup:
        removed = gather(parts, "artifacts")
        tables |= cleaning.tabulate(study.cleanup, removed, counts, samples, comparison)
    total = int(counts["count"].sum())
    profiles = _with_percent(medians(cells, markers, by="cluster"), total)
    tables["clusters"] = _clusters(study, counts, profiles)
    shares = {"cluster": abundance(counts, "cluster", counts="count")}
    if gates:
        tables["cell_types"] = _with_percent(type_medians(cells, markers, [], gates), total)
        shares["cell_type"] = gather(parts, "proportions")
    for population, table in shares.items():
        found = {
            "abundance": described(table, samples),
            "medians": described(gather(parts, population), samples),
        }
        if comparison:
            found["tests"] = test_shares(found["abundance"], population, comparison)
            found["marker_tests"] = test_medians(
                found["medians"], population, study.compared, comparison
            )
        for kind, result in found.items():
            named = _with_names(result, tables["clusters"]) if population == "cluster" else result
            tables[f"{population}_{kind}"] = named
    return tables


def _with_percent(profiles: pl.DataFrame, total: float) -> pl.DataFrame:
    return profiles.insert_column(2, (100 * profiles["count"] / total).alias("percent"))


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
    named = profiles.select(
        "cluster", pl.Series("cluster_name", names), pl.Series("phenotype", phenotypes)
    )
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
