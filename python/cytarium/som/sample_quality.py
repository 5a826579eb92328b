"""One row per sample: its size, how well the map covers it, and its marker medians."""

from collections.abc import Sequence

import polars as pl
from polars.selectors import by_name

from cytarium._base.cells import Frame
from cytarium.som.coverage import flag_samples
from cytarium.stats import medians


def sample_quality(
    data: Frame, flags: pl.LazyFrame, markers: Sequence[str], sample: str, most: float
) -> pl.DataFrame:
    """Summarise `data`; `flags` is the same cells with the column `uncovered`."""
    table = medians(data, markers, by=sample)
    sums = flags.group_by(by_name(sample)).agg(pl.col("uncovered").sum().cast(pl.Int64))
    counts = table.select(by_name(sample, "count")).join(
        sums.collect(engine="streaming"), by_name(sample), "left", nulls_equal=True,
        coalesce=True, maintain_order="left",
    )  # fmt: skip
    return flag_samples(counts, most).hstack(table.select(by_name(markers)))
