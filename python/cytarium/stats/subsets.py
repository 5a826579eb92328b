"""Labels that are subsets of other labels, as a marker table with parents gives."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import polars as pl

from cytarium._base.checks import listing
from cytarium._base.counts import Counts
from cytarium._base.groups import levels_of
from cytarium._base.lineage import ancestry


def label_column(keys: pl.DataFrame, parents: Mapping[Any, Any]) -> pl.Series:
    """Return the column of `keys` that holds most of the populations that `parents` names."""
    if not isinstance(parents, Mapping):
        raise ValueError(
            f"`parents` must be a dict from each subset to its parent, not {parents!r}."
        )
    named = {*parents, *parents.values()} - {None}
    found = [len(named.intersection(_possible(column))) for column in keys]
    if not any(found):
        raise ValueError(
            f"`parents` names {listing(parents)}, but no {listing(keys.columns)} is one."
        )
    return keys.to_series(found.index(max(found)))


def with_ancestors(column: pl.Series, parents: Mapping[Any, Any]) -> pl.Series:
    """Return the sorted labels of `column`, with their ancestors that label no cell themselves."""
    label_column(column.to_frame(), parents)
    names = [above for name in levels_of(column) for above in ancestry(name, parents)]
    fits = not isinstance(column.dtype, pl.Enum) or {*names} <= {None, *_possible(column)}
    return levels_of(pl.Series(names, dtype=column.dtype if fits else pl.String)).alias(column.name)


def generations(labels: pl.Series, parents: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    """For each depth of the hierarchy, map labels to the parent at that depth that holds them."""
    found: dict[int, dict[Any, Any]] = defaultdict(dict)
    for name in labels.drop_nulls():
        for depth, above in enumerate(reversed(ancestry(name, parents))):
            if above in parents.values():
                found[depth][name] = above
    return list(found.values())


def require_summed(table: Counts, parents: Mapping[Any, Any]) -> None:
    """Refuse a table of medians whose parents do not hold the cells of their subsets."""
    labels = label_column(table.populations, parents)
    counts = dict(zip(labels, table.counts, strict=True))
    for parent in {parents.get(name) for name in labels} - {None}:
        subsets = [row for name, row in counts.items() if parents.get(name) == parent]
        if parent not in counts or (counts[parent] < sum(subsets)).any():
            raise ValueError(
                f"The table's rows for {parent!r} lack the cells of its subsets, and medians "
                "cannot be merged. Make it with `medians(..., parents=parents)`."
            )


def _possible(column: pl.Series) -> pl.Series:
    return column.dtype.categories if isinstance(column.dtype, pl.Enum) else levels_of(column)
