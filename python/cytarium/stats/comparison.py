"""Testing each population for a difference between two groups of samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from cytarium._base.cells import Frame, Markers
from cytarium._base.groups import distinct, joined
from cytarium.stats.design import Design, Summary
from cytarium.stats.expression import SampleMedians
from cytarium.stats.shares import Shares

_SIDES = ("baseline", "compared")


def compare(
    data: Frame,
    population: str,
    *,
    group: str,
    levels: Sequence[Any] | None = None,
    pair: str | None = None,
    block: str | None = None,
    sample: str = "sample",
    parent: str | pl.Expr | None = None,
    counts: str | None = None,
) -> pl.DataFrame:
    """Test whether each population's share of a sample differs between two groups.

    `levels` names two values of the column `group`: the baseline, then the one compared with it.
    Each sample is one observation. The test is Mann and Whitney's, or with `pair` (a column such
    as the patient) Wilcoxon's signed-rank test. With `block` (a column such as the batch), samples
    are compared only within blocks. `parent` and `counts` are as in `abundance`.

    Returns a row for each population. `p_lower` and `p_higher` are one-sided, for a lower and a
    higher share in `levels[1]`; `p_value` is two-sided; `p_adjusted` is its Benjamini-Hochberg
    adjustment. `log2_fold_change` compares the groups' mean percentages, with half a cell added.

    Raises ValueError for a repeated or incomplete pair, and for a block that is wholly confounded
    with the group. Warns with `DesignWarning` if samples are left out or are too few.
    """
    shares = Shares.of(data, population, sample, distinct(group, pair, block), parent, counts)
    design = Design(shares.table.samples, group, levels, pair, block)
    summary = design.summarise(shares.percents)
    # The same amount goes to both groups, so that unequal depths alone make no change.
    depths = design.summarise(np.where(shares.totals > 0, shares.totals, np.nan)).means
    baseline, compared = summary.means + 100 * 0.5 / depths.mean(axis=0)
    return joined(
        *shares.table.populations,
        *_sides(design, summary, "percent"),
        pl.Series("log2_fold_change", np.log2(compared / baseline), nan_to_null=True),
        *design.p_values(shares.percents),
    )


def compare_markers(
    data: Frame,
    population: str,
    markers: Markers,
    *,
    group: str,
    levels: Sequence[Any] | None = None,
    pair: str | None = None,
    block: str | None = None,
    sample: str = "sample",
    min_cells: int = 5,
    counts: str | None = None,
) -> pl.DataFrame:
    """Test whether each marker's median within each population differs between two groups.

    The design and the p-values are those of `compare`, adjusted over all rows. Returns a row for
    each population and `marker`. `difference` is between the groups' means of the samples' medians.

    A sample with fewer than `min_cells` cells of a population has no median there, and is left out
    of those tests, with its partner. Where that leaves nothing to compare, the results are null.
    With `counts="count"`, `data` is a table from `medians`, by sample, population and design.
    """
    describing = distinct(group, pair, block)
    found = SampleMedians.of(data, population, markers, sample, describing, min_cells, counts)
    design = Design(found.table.samples, group, levels, pair, block)
    values = found.values.reshape(-1, len(found.table.samples))
    summary = design.summarise(values)
    population_of, marker_of = np.indices(found.values.shape[:2]).reshape(2, -1)
    return joined(
        *found.table.populations[population_of],
        pl.Series("marker", found.markers).gather(marker_of),
        *_sides(design, summary, "median"),
        pl.Series("difference", summary.means[1] - summary.means[0], nan_to_null=True),
        *design.p_values(values),
    )


def _sides(design: Design, summary: Summary, measure: str) -> list[pl.Series]:
    rows = summary.means.shape[1]
    sides = list(enumerate(_SIDES))
    return [
        *(pl.Series(side, [str(design.levels[i])] * rows, pl.String) for i, side in sides),
        *(pl.Series(f"samples_{side}", summary.samples[i]) for i, side in sides),
        *(pl.Series(f"{measure}_{side}", summary.means[i], nan_to_null=True) for i, side in sides),
    ]
