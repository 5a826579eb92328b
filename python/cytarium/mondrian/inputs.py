"""Drawing the cells that a fit learns from, and finding each sample's rows."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Data, Frame
from cytarium._base.checks import closest, listing, require_columns
from cytarium._base.sampling import choose, choose_per_group, count_cells, group_sizes, pieces, take
from cytarium.mondrian.cohort import MAX_SAMPLES
from cytarium.mondrian.sample import FIT_CELLS, Sample
from cytarium.mondrian.table import MarkerTable

Rows: TypeAlias = slice | NDArray[np.integer]

# The labelled cells that each type keeps, and the least that a sample gives to a cohort's fit.
_LABELS, _SAMPLE_CELLS = 1000, 10_000


def draw_cells(data: Data, table: MarkerTable, labels: str | None, seed: int) -> Sample:
    """Draw a bounded number of cells, with the labelled ones among them."""
    rows, known = _with_labels(data, table, labels, choose(_count(data), FIT_CELLS, seed), seed)
    return Sample(take(data, table.markers, rows), known)


def draw_samples(
    data: Data, by: str, table: MarkerTable, labels: str | None, seed: int
) -> dict[str, Sample]:
    """Draw a bounded number of cells from each group of column `by`."""
    _count(data)
    assert isinstance(data, Frame)
    sizes = sample_sizes(data, by)
    each = max(FIT_CELLS // len(sizes), min(_SAMPLE_CELLS, 50 * FIT_CELLS // len(sizes)))
    chosen, groups = choose_per_group(data, by, sizes, each, seed)
    rows, known = _with_labels(data, table, labels, chosen, seed)
    if len(rows) > len(chosen):
        groups = _groups_of(data, by, sizes["group"], rows)
    values = take(data, table.markers, rows)
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    names = sizes["group"].cast(pl.String)
    return {n: Sample(values[i], known[i]) for n, i in zip(names, members, strict=True)}


def sample_sizes(data: Data, by: str) -> pl.DataFrame:
    """Return the columns `group` and `cells`, for a column that can name samples."""
    sizes = group_sizes(data, by)
    if len(sizes) > MAX_SAMPLES or sizes["group"].dtype.is_nested():
        raise ValueError(
            f"Column {by!r} has {len(sizes):,} values of type {sizes['group'].dtype}. "
            f"`by` must name at most {MAX_SAMPLES:,} samples."
        )
    return sizes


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
    groups = column.to_frame("name").with_row_index().group_by("name", maintain_order=True)
    names, rows = groups.agg("index")
    for name, members in zip(names.cast(pl.String), rows, strict=True):
        yield name, members.to_numpy()


def _count(data: Data) -> int:
    if not (total := count_cells(data)):
        raise ValueError("The data has no cells.")
    return total


def _with_labels(
    data: Data, table: MarkerTable, labels: str | None, rows: NDArray[np.int64], seed: int
) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """Add labelled cells to the sorted `rows`, and return each one's row of the table, or -1."""
    if labels is None:
        return rows, np.full(len(rows), -1)
    if not isinstance(data, Frame) or not isinstance(labels, str):
        raise ValueError("`labels` must name a column of a frame, with nulls for unlabelled cells.")
    require_columns([labels], data.collect_schema())
    named = data.lazy().select(label=pl.selectors.by_name(labels).as_expr().cast(pl.String))
    sizes = group_sizes(named.select(pl.col("label").fill_null("")), "label")
    _require_types([name for name in sizes["group"] if name], table.types, labels)
    found, groups = choose_per_group(named.fill_null(""), "label", sizes, _LABELS, seed)
    types = np.array([table.types.index(name) if name else -1 for name in sizes["group"]])[groups]
    found, types = found[types >= 0], types[types >= 0]
    rows = np.union1d(rows, found)
    known = np.full(len(rows), -1)
    known[np.searchsorted(rows, found)] = types
    return rows, known


def _require_types(names: Collection[str], types: Sequence[str], column: str) -> None:
    if unknown := [name for name in names if name not in types]:
        near = closest(unknown[0], types)
        raise ValueError(
            f"Column {column!r} has the labels {listing(unknown)}, which are not types in the "
            f"table{f' (the closest are {listing(near)})' if near else ''}. Add rows for them, "
            "or make those labels null."
        )


def _groups_of(
    data: Frame, by: str, groups: pl.Series, rows: NDArray[np.int64]
) -> NDArray[np.int64]:
    index = {name: i for i, name in enumerate(groups.cast(pl.String))}
    found, offset = list[int](), 0
    for piece in pieces(data, [by]):
        assert isinstance(piece, pl.DataFrame)
        first, last = np.searchsorted(rows, [offset, offset + len(piece)])
        names = piece.get_column(by).gather(rows[first:last] - offset).cast(pl.String)
        found += map(index.__getitem__, names)
        offset += len(piece)
    return np.array(found)
