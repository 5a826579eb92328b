"""Trees and their cuts as frames, in the data's units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from cytarium.mondrian.chains import Forest
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Doubles, Grid
from cytarium.mondrian.summary import MapTree
from cytarium.mondrian.table import MarkerTable
from cytarium.mondrian.tree import Tree, path_name

CONVERGED = 1.2
"""The R-hat under which the chains are taken to agree on a cut."""
FAR = 4.0
"""A sample's cut is far from the rest at this many robust standard deviations."""


def in_units(edges: np.ndarray, forest: Forest, grid: Grid, limits: Doubles) -> Doubles:
    """Return where an edge of each node lies. A pinned cut lies exactly at its pin."""
    markers = forest.nodes[:, 0]
    return np.asarray(np.clip(grid.value(edges, markers), *limits[markers].T))


def to_tree(forest: Forest, table: MarkerTable, gates: Gates) -> Tree:
    """Return the one tree of `forest`, placed on the grid of `gates`."""
    positions = in_units(forest.cuts, forest, gates.grid, gates.limits)
    return Tree.of(forest.nodes, positions, table.markers, table.types)


def cut_frame(tree: Tree) -> pl.DataFrame:
    """Return `marker`, `path` and `position` for each cut."""
    rows = [(cut.marker, path_name(path), cut.position) for path, cut in tree.cuts()]
    schema = {"marker": pl.String, "path": pl.String, "position": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def stacked(key: str, trees: Mapping[Any, Tree]) -> pl.DataFrame:
    """Return the cuts of several trees, after a column `key` that says which each belongs to."""
    frames = ((name, cut_frame(tree)) for name, tree in trees.items())
    return pl.concat(
        f.insert_column(0, pl.repeat(name, len(f), eager=True).alias(key)) for name, f in frames
    )


def map_cuts(tree: MapTree, table: MarkerTable, gates: Gates) -> pl.DataFrame:
    """Return the MAP tree's cuts, with their intervals and convergence."""
    is_cut = tree.forest.nodes[:, 0] >= 0
    lower, upper = (
        in_units(ends, tree.forest, gates.grid, gates.limits) for ends in tree.intervals.T
    )
    rhat = tree.rhat[is_cut]
    return cut_frame(to_tree(tree.forest, table, gates)).with_columns(
        lower=lower[is_cut], upper=upper[is_cut], rhat=rhat, converged=rhat < CONVERGED
    )


def sample_cuts(trees: Mapping[str, Tree], table: MarkerTable, grid: Grid) -> pl.DataFrame:
    """Return each sample's cuts, and how far each lies from the other samples'."""
    frame = stacked("sample", trees)
    # Samples that agree to within a few bins are all close, however well they agree.
    bins = pl.col("marker").replace_strict(table.markers, 1 / grid.scale, return_dtype=pl.Float64)
    offset = pl.col("position") - pl.col("position").median().over("path")
    usual = pl.max_horizontal(1.4826 * pl.col("deviation").abs().median().over("path"), 3 * bins)
    return frame.with_columns(deviation=offset).with_columns(deviation=pl.col("deviation") / usual)


def outliers(cuts: pl.DataFrame) -> pl.DataFrame:
    """Return the samples with a cut far from the rest, each with its farthest one."""
    distance = pl.col("deviation").abs()
    far = cuts.filter(distance > FAR).sort(distance, descending=True, maintain_order=True)
    return far.group_by("sample", maintain_order=True).agg(pl.all().first(), far_cuts=pl.len())
