"""Drawing the cells that a fit learns from, and finding each sample's rows."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base import sampling
from cytarium._base.cells import Data, Frame
from cytarium._base.checks import closest, listing
from cytarium._base.groups import Groups, codes, distinct, levels_of
from cytarium.mondrian.cohort import MAX_SAMPLES
from cytarium.mondrian.sample import FIT_CELLS, Sample
from cytarium.mondrian.table import MarkerTable

Rows: TypeAlias = slice | NDArray[np.integer]

# The labelled cells that each type keeps, and the least that a sample gives to a cohort's fit.
_LABELS, _SAMPLE_CELLS = 1000, 10_000


def draw_cells(data: Data, table: MarkerTable, labels: str | None, seed: int) -> Sample:
    """Draw a bounded number of cells, with the labelled ones among them."""
    rows = sampling.choose(_count(data), FIT_CELLS, seed)
    if labels is None:
        return Sample.unlabelled(sampling.take(data, table.markers, rows))
    return _draw(data, table, sampling.pick_rows(rows), None, labels, seed)[0]


def draw_samples(
    data: Data, by: str, table: MarkerTable, labels: str | None, seed: int
) -> dict[str, Sample]:
    """Draw a bounded number of cells from each group of column `by`."""
    _count(data)
    groups = sample_groups(data, by)
    each = max(FIT_CELLS // len(groups), min(_SAMPLE_CELLS, 50 * FIT_CELLS // len(groups)))
    picker = sampling.pick_per_group(groups, each, seed)
    cells, carried = _draw(data, table, picker, by, labels, seed)
    names, members = groups.keys[by].cast(pl.String), sampling.members(groups.index(carried))
    return {
        name: Sample(cells.values[rows], cells.known[rows])
        for name, rows in zip(names, members, strict=True)
    }


def sample_groups(data: Data, by: str) -> Groups:
    """Return the groups of a column that can name samples."""
    groups = sampling.groups_of(data, by)
    if len(groups) > MAX_SAMPLES:
        raise ValueError(
            f"Column {by!r} has {len(groups):,} values. "
            f"`by` must name at most {MAX_SAMPLES:,} samples."
        )
    return groups


def sample_name(sample: object) -> str:
    """Return a value of a `by` column as the text that models know it by."""
    return str(pl.Series([sample]).cast(pl.String).item())


def only_samples(data: Frame, by: str, names: Collection[str]) -> Frame:
    """Keep the cells of the samples with these names."""
    return data.filter(pl.selectors.by_name(by).as_expr().cast(pl.String).is_in(list(names)))


def sample_rows(column: pl.Series) -> Iterator[tuple[str | None, Rows]]:
    """Yield each sample's name, as text, with its rows. A sample may come more than once."""
    runs = column.rle().struct.unnest()
    if len(runs) <= 1 + len(column) // 512:
        ends = runs["len"].cum_sum()
        for name, length, end in zip(runs["value"].cast(pl.String), runs["len"], ends, strict=True):
            yield name, slice(end - length, end)
        return
    names = levels_of(column)
    yield from zip(names.cast(pl.String), sampling.members(codes(column, names)), strict=True)


def _count(data: Data) -> int:
    if not (total := sampling.count_cells(data)):
        raise ValueError("The data has no cells.")
    return total


def _draw(
    data: Data,
    table: MarkerTable,
    picker: sampling.Picker,
    by: str | None,
    labels: str | None,
    seed: int,
) -> tuple[Sample, pl.DataFrame]:
    """Draw the cells of `picker` and some of each label; return them and their other columns."""
    pickers = [picker]
    if labels is not None:
        if not isinstance(data, Frame) or not isinstance(labels, str):
            raise ValueError(
                "`labels` must name a column of a frame, with nulls for unlabelled cells."
            )
        groups = Groups(data, [labels])
        names = groups.keys[labels].cast(pl.String)
        _require_types([name for name in names if name], table.types, labels)
        pickers.append(sampling.pick_per_group(groups, _LABELS, seed))
    columns, carried = sampling.draw(data, table.markers, distinct(by, labels), *pickers)
    known = np.full(columns.shape[1], -1)
    if labels is not None:
        types = np.array([table.types.index(name) if name else -1 for name in names])
        known = types[groups.index(carried)]
    return Sample(np.ascontiguousarray(columns.T), known), carried


def _require_types(names: Collection[str], types: Sequence[str], column: str) -> None:
    if unknown := [name for name in names if name not in types]:
        near = closest(unknown[0], types)
        raise ValueError(
            f"Column {column!r} has the labels {listing(unknown)}, which are not types in the "
            f"table{f' (the closest are {listing(near)})' if near else ''}. Add rows for them, "
            "or make those labels null."
        )
