"""Trees and their cuts as frames, in the data's units."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from cytarium._base.runtime import require_polars
from cytarium.mondrian.tree import Tree, path_name

CONVERGED = 1.2
"""The R-hat under which the chains are taken to agree on a cut."""
FAR = 4.0
"""A sample's cut is far from the rest at this many robust standard deviations."""


def cut_frame(tree: Tree) -> pl.DataFrame:
    """Return `marker`, `path` and `position` for each cut."""
    require_polars()
    rows = [(cut.marker, path_name(path), cut.position) for path, cut in tree.cuts()]
    schema = {"marker": pl.String, "path": pl.String, "position": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def stacked(key: str, trees: Mapping[Any, Tree]) -> pl.DataFrame:
    """Return the cuts of several trees, after a column `key` that says which each belongs to."""
    frames = ((name, cut_frame(tree)) for name, tree in trees.items())
    return pl.concat(
        f.insert_column(0, pl.repeat(name, len(f), eager=True).alias(key)) for name, f in frames
    )


def sample_cuts(trees: Mapping[str, Tree], least: Mapping[str, float]) -> pl.DataFrame:
    """Return each sample's cuts, and how far each lies from the other samples'."""
    frame = stacked("sample", trees)
    # Samples that agree to within the `least` deviation are all close, however well they agree.
    floor = pl.col("marker").replace_strict(least, return_dtype=pl.Float64)
    offset = pl.col("position") - pl.col("position").median().over("path")
    usual = pl.max_horizontal(1.4826 * pl.col("deviation").abs().median().over("path"), floor)
    return frame.with_columns(deviation=offset).with_columns(deviation=pl.col("deviation") / usual)


def outliers(cuts: pl.DataFrame) -> pl.DataFrame:
    """Return the samples with a cut far from the rest, each with its farthest one."""
    distance = pl.col("deviation").abs()
    far = cuts.filter(distance > FAR).sort(distance, descending=True, maintain_order=True)
    return far.group_by("sample", maintain_order=True).agg(pl.all().first(), far_cuts=pl.len())
