"""Drawing training cells from a frame, a lazy frame or an array: the same cells from each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.cells import Cells, Data, Floats, Frame
from cytarium._base.checks import require_columns
from cytarium._base.progress import progress


def count_cells(data: Data) -> int:
    """Return the number of rows, streaming a lazy frame."""
    if isinstance(data, pl.LazyFrame):
        return int(data.select(pl.len()).collect(engine="streaming").item())
    return len(data)


def pieces(data: Data, columns: Sequence[str]) -> Iterator[pl.DataFrame | NDArray[Any]]:
    """Yield `data` in order as eager pieces: itself, or the batches of a lazy frame's `columns`."""
    if isinstance(data, pl.LazyFrame):
        yield from data.select(pl.selectors.by_name(columns)).collect_batches(engine="streaming")
    else:
        yield data


def choose(total: int, count: int, seed: int | Sequence[int]) -> NDArray[np.int64]:
    """Return `count` distinct rows of `total` (or all), sorted, in memory linear in `count`.

    One row comes from each of `count` equal runs, so sorted data is covered evenly.
    """
    if count >= total:
        return np.arange(total)
    edges = (np.arange(count + 1) * (total / count)).astype(np.int64)
    edges[-1] = total
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


def take(data: Data, markers: Sequence[str], rows: NDArray[np.int64]) -> Floats:
    """Return the sorted `rows` as a matrix (rows x markers), checking as `take_columns` does."""
    return np.ascontiguousarray(take_columns(data, markers, rows).T)


def take_columns(data: Data, markers: Sequence[str], rows: NDArray[np.int64]) -> Floats:
    """Return the sorted `rows` as a matrix (markers x rows).

    Every row of `data` is checked on the way: a value that is not finite raises a ValueError.
    """
    taken = np.empty((len(markers), len(rows)), np.float32)
    offset = 0
    with progress("Sampling cells", len(rows)) as advance:
        for piece in pieces(data, markers):
            cells = Cells(piece, markers)
            for run, columns in cells.batches():
                first, last = np.searchsorted(rows, [offset + run.start, offset + run.stop])
                local = rows[first:last] - (offset + run.start)
                for column, out in zip(columns, taken, strict=True):
                    if not np.isfinite(column).all():
                        raise cells.not_finite("" if piece is data else " in one batch")
                    out[first:last] = column[local]
                advance(last - first)
            offset += len(cells)
    return taken


def group_sizes(data: Data, by: str) -> pl.DataFrame:
    """Return the columns `group` and `cells`, sorted by group."""
    if not isinstance(data, Frame):
        raise ValueError(f"An array has no column {by!r} to group by. Use a frame.")
    require_columns([by], data.collect_schema())
    groups = data.lazy().group_by(group=pl.selectors.by_name(by)).agg(cells=pl.len())
    sizes = groups.collect(engine="streaming").sort("group")
    if sizes["group"].has_nulls():
        raise ValueError(f"Column {by!r} has nulls. Give every cell a value, or drop those cells.")
    return sizes


def choose_per_group(
    data: Data, by: str, sizes: pl.DataFrame, count: int, seed: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Choose up to `count` rows from each group of `sizes`, which `group_sizes` gave.

    Returns the sorted rows, and the index of each one's group.
    """
    starts = np.r_[0, np.cumsum(sizes["cells"].to_numpy(), dtype=np.int64)]
    # Number the cells group by group, choose among those numbers, then find their rows.
    chosen = np.concatenate(
        [starts[i] + choose(size, count, (seed, i)) for i, size in enumerate(sizes["cells"])]
    )
    rows = np.empty_like(chosen)
    passed, offset = starts[:-1].copy(), 0
    for piece in pieces(data, [by]):
        assert isinstance(piece, pl.DataFrame)
        for part in piece.get_column(by).to_frame("group").iter_slices(1 << 20):
            members = part.with_row_index("row").group_by("group").agg("row")
            indexed = members.join(sizes.with_row_index("index"), "group")
            for index, found in zip(indexed["index"], indexed["row"], strict=True):
                first, last = np.searchsorted(chosen, passed[index] + np.array([0, len(found)]))
                rows[first:last] = found.to_numpy()[chosen[first:last] - passed[index]]
                rows[first:last] += offset
                passed[index] += len(found)
            offset += len(part)
    order = np.argsort(rows)
    return rows[order], np.searchsorted(starts, chosen[order], side="right") - 1
