"""Comparing cell types with other labels of the same cells: one tree's, and clusters."""

from collections.abc import Sequence

import polars as pl

from cytarium._base.cells import Frame
from cytarium._base.checks import real, require_columns
from cytarium.mondrian.tree import Tree


def agreement(predicted: pl.LazyFrame, tree: Tree, types: Sequence[str]) -> pl.DataFrame:
    """Count, for each type and for none, the cells that `cell_type` and the tree give it."""
    return agreement_of(label_pairs(predicted, tree), types)


def label_pairs(predicted: pl.LazyFrame, tree: Tree) -> pl.DataFrame:
    """Return the number of cells, `len`, with each type by `predict` and by the `tree`."""
    both = predicted.select(predict="cell_type", tree=tree._coded())
    pairs = both.group_by("predict", "tree").len().collect(engine="streaming")
    return pairs.cast({pl.Enum: pl.String})


def agreement_of(pairs: pl.DataFrame, types: Sequence[str]) -> pl.DataFrame:
    """Return the `agreement` of the cells that `label_pairs` counted."""

    def count(name: str | None, *columns: str) -> int:
        return int(pairs.filter(*(pl.col(c).eq_missing(name) for c in columns))["len"].sum())

    rows = [
        (name, count(name, "predict"), count(name, "tree"), count(name, "predict", "tree"))
        for name in (*types, None)
    ]
    schema = {"cell_type": pl.String, "predict": pl.Int64, "tree": pl.Int64, "both": pl.Int64}
    score = 2 * pl.col("both") / (pl.col("predict") + pl.col("tree"))
    return pl.DataFrame(rows, schema, orient="row").with_columns(agreement=score.fill_nan(None))


def cluster_types(
    data: Frame,
    cluster: str = "cluster",
    cell_type: str = "cell_type",
    *,
    least: float = 0.5,
    counts: str | None = None,
) -> pl.DataFrame:
    """Name each cluster after its cells' commonest type.

    Returns a row per cluster: its `name`, `cells`, commonest `cell_type`, the share of its cells
    with that type (`agreement`), and the same for the `runner_up`. The name is "Mixed" where the
    agreement is under `least`. With `counts`, each row of `data` stands for that many cells.
    """
    least = real("least", least, 0, 1)
    require_columns([cluster, cell_type, *([counts] if counts else [])], data.collect_schema())
    column = pl.selectors.by_name
    groups = data.lazy().group_by(
        key=column(cluster), kind=column(cell_type).as_expr().cast(pl.String)
    )
    pairs = groups.agg(n=column(counts).as_expr().sum() if counts else pl.len())
    ranked = pairs.collect(engine="streaming").drop_nulls("key").filter(pl.col("n") > 0)
    ranked = ranked.sort("key", "n", "kind", descending=[False, True, False], nulls_last=True)
    kind, share = pl.col("kind"), pl.col("n") / pl.col("n").sum()
    named = ranked.group_by("key", maintain_order=True).agg(
        cells=pl.col("n").sum().cast(pl.Int64),
        cell_type=kind.first(),
        agreement=share.first(),
        runner_up=kind.slice(1, 1).first(),
        runner_up_share=share.slice(1, 1).sum(),
    )
    clear = pl.col("cell_type").fill_null("Unassigned")
    name = pl.when(pl.col("agreement") >= least).then(clear).otherwise(pl.lit("Mixed"))
    return named.select(pl.col("key").alias(cluster), name.alias("name"), pl.exclude("key"))
