"""A run's design, applied to tables with a row for each sample and population."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from cytarium.stats import Design, compare, compare_markers
from cytarium.stats.design import ALPHA

SIGNIFICANT = pl.col("p_adjusted") <= ALPHA


def described(table: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    """Put the samples' columns before each row, in the samples' order."""
    return samples.join(table, "sample", maintain_order="left_right")


def test_shares(counts: pl.DataFrame, population: str, design: Design) -> pl.DataFrame:
    """Test each population that occurs: within its parent, if the table gives one."""
    occurs = pl.col("count").sum().over(population) > 0
    return compare(counts.filter(occurs), population, counts="count", **vars(design))


def test_medians(
    medians: pl.DataFrame, population: str, markers: Sequence[str], design: Design
) -> pl.DataFrame:
    """Test the markers in each population."""
    return compare_markers(medians, population, markers, counts="count", **vars(design))


def for_checks(design: Design) -> Design:
    """Return the design for a check of the analysis itself, which ranks would often miss."""
    return replace(design, method="linear")
