"""Measures of how well an embedding keeps labels apart, and a map fits cells and samples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from polars.selectors import by_name

from cytarium import _core
from cytarium._base.cells import (
    Cells,
    Data,
    Frame,
    Markers,
    marker_names,
    pieces,
    require_markers,
)
from cytarium._base.checks import real, require_columns, valid_seed, whole
from cytarium._base.groups import Codes, Groups, distinct
from cytarium._base.names import unused
from cytarium._base.sampling import choose, take_frame
from cytarium.som.grid import grid_positions
from cytarium.som.model import Som
from cytarium.stats import medians

__all__ = [
    "flag_samples",
    "knn_entropy",
    "knn_purity",
    "neighborhoods",
    "quantization_error",
    "samples",
    "topographic_error",
]

_MAX_NEIGHBORS = 50_000_000


def neighborhoods(
    data: Data,
    labels: str | ArrayLike | pl.Series,
    *,
    coordinates: Markers | None = None,
    k: int = 100,
    cells: int = 10_000,
    seed: int = 0,
) -> pl.DataFrame:
    """Score `cells` random cells by the labels of their `k` nearest among all the other cells.

    `data` is a frame with `embed_x`, `embed_y` and any `embed_z` (or the columns `coordinates`),
    or an array of up to three columns. `labels` names a column, or gives a label for each row.
    Cells with a null label take no part. With fewer cells, `cells` and `k` shrink to fit.

    Returns each chosen cell's `row` and `label`, its `purity` (the share of the neighbours that
    have its label) and its `entropy` (of the neighbours' labels, in bits).
    """
    k, cells, seed = whole("k", k, 1), whole("cells", cells, 1), valid_seed(seed)
    frame, axes, label = _labelled(data, labels, coordinates)
    groups = Groups(frame, [label])
    row = unused("row", [*axes, label])
    frame = frame.select(by_name(distinct(axes, label)))
    total = int(groups.sizes[: len(groups) - groups.keys.to_series().null_count()].sum())
    if total < groups.sizes.sum():
        frame = frame.with_row_index(row).drop_nulls(by_name(label))
    if total < 2:
        raise ValueError(f"Neighbours need at least two cells with a label, not {total}.")
    k, cells = min(k, total - 1), min(cells, total)
    if k * cells > _MAX_NEIGHBORS:
        raise ValueError(f"`k` times `cells` is {k * cells:,}; the limit is {_MAX_NEIGHBORS:,}.")

    rows = choose(total, cells, seed)
    chosen = take_frame(frame, frame.collect_schema().names(), rows)
    found = _neighbors(frame, axes, groups, chosen, rows.astype(np.uint32), k)
    return pl.DataFrame(
        {
            "row": chosen.get_column(row).cast(pl.Int64) if row in chosen else rows,
            "label": chosen.get_column(label),
            "purity": (found == groups.index(chosen)[:, None]).mean(axis=1),
            "entropy": _entropies(found),
        }
    )


def knn_purity(data: Data, labels: str | ArrayLike | pl.Series, **options: Any) -> float:
    """Return the mean `purity` of `neighborhoods`, whose options it takes. The best is 1."""
    return float(neighborhoods(data, labels, **options)["purity"].to_numpy().mean())


def knn_entropy(data: Data, labels: str | ArrayLike | pl.Series, **options: Any) -> float:
    """Return the mean `entropy` of `neighborhoods`, whose options it takes. The best is 0."""
    return float(neighborhoods(data, labels, **options)["entropy"].to_numpy().mean())


def quantization_error(som: Som, data: Data) -> float:
    """Return the mean distance from a cell to its nearest node, in the markers' units."""
    return _mean(som, data, lambda piece: som.nearest(piece, 1)[1])


def topographic_error(som: Som, data: Data) -> float:
    """Return the share of cells whose two nearest nodes are not neighbours on the grid.

    Diagonal neighbours count. The grid is the one of training, whatever the layout.
    """
    axes = np.ascontiguousarray(grid_positions(som.grid).T, np.int16)

    def apart(piece: Any) -> np.ndarray:
        first, second = som.nearest(piece, 2)[0].T.astype(np.intp, order="C")
        return np.asarray(np.any([abs(axis[first] - axis[second]) > 1 for axis in axes], axis=0))

    return _mean(som, data, apart)


def samples(
    som: Som, data: Frame, *, sample: str = "sample", most: float = 5.0, device: str = "auto"
) -> pl.DataFrame:
    """Return each sample's `count`, `uncovered` cells, `flag_samples` and marker medians."""
    if not isinstance(data, Frame):
        raise ValueError(f"An array has no column {sample!r}. Use a frame.")
    centres = medians(data, som.markers, by=sample)
    counts = count_uncovered(som.coverage(data.lazy(), device=device), sample)
    return sample_table(counts, centres, most=most)


def count_uncovered(cells: Frame, *by: str) -> pl.DataFrame:
    """Return `count` and `uncovered` for each group of cells that have been through `coverage`."""
    sums = pl.len().cast(pl.Int64).alias("count"), pl.col("uncovered").sum().cast(pl.Int64)
    counts = cells.lazy().group_by(by_name(by)).agg(sums).sort(by_name(by), nulls_last=True)
    return counts.collect(engine="streaming")


def sample_table(
    counts: pl.DataFrame, centres: pl.DataFrame, *sums: pl.Expr, most: float = 5.0
) -> pl.DataFrame:
    """Flag the samples of `count_uncovered`, with any further `sums`, beside their medians.

    The first column of both tables names the sample.
    """
    sample = by_name(counts.columns[0])
    totals = counts.group_by(sample, maintain_order=True).agg(
        pl.col("count", "uncovered").sum(), *sums
    )
    return flag_samples(totals, most=most).join(
        centres.drop("count"), sample, "left", nulls_equal=True, coalesce=True,
        maintain_order="left",
    )  # fmt: skip


def flag_samples(table: pl.DataFrame, *, most: float = 5.0) -> pl.DataFrame:
    """Add `percent_uncovered` and `flagged` to a table of `count` and `uncovered` cells.

    A sample is flagged when that is over `most` percent by more than chance.
    """
    require_columns(["count", "uncovered"], table.columns)
    share = real("most", most, 0, 100) / 100
    count, uncovered = pl.col("count"), pl.col("uncovered")
    return table.with_columns(
        percent_uncovered=pl.when(count > 0).then(100 * (uncovered / count)),
        flagged=uncovered > share * count + 2 * (share * (1 - share) * count).sqrt(),
    )


def _mean(som: Som, data: Data, measure: Callable[[Any], np.ndarray]) -> float:
    require_markers(data, som.markers)
    total, count = 0.0, 0
    for piece in pieces(data, som.markers):
        total += float(measure(piece).sum(dtype=np.float64))
        count += len(piece)
    if not count:
        raise ValueError("There are no cells to measure the map against.")
    return total / count


def _labelled(
    data: Data, labels: str | ArrayLike | pl.Series, coordinates: Markers | None
) -> tuple[Frame, tuple[str, ...], str]:
    """Return a frame, its columns of coordinates and its column of labels."""
    if isinstance(data, Frame) and coordinates is None:
        coordinates = ["embed_x", "embed_y", "embed_z"][: 2 + ("embed_z" in data.collect_schema())]
    axes = marker_names(data, coordinates)
    if len(axes) > 3:
        raise ValueError(f"An embedding has up to three coordinates, not {len(axes)}.")
    if isinstance(data, Frame) and isinstance(labels, str):
        return data, axes, labels
    if isinstance(data, pl.LazyFrame):
        raise ValueError("For a lazy frame, `labels` must name one of its columns.")
    if isinstance(labels, str) or np.shape(labels) != (len(data),):
        raise ValueError(f"`labels` must give one label for each of the {len(data):,} cells.")
    if isinstance(data, np.ndarray):
        data = pl.DataFrame(dict(zip(axes, data.T, strict=True)))
    if not isinstance(labels, pl.Series):
        array = np.asarray(labels)
        labels = pl.Series(array.tolist() if array.dtype == object else array, nan_to_null=True)
    name = unused("label", data.columns)
    return data.hstack([labels.alias(name)]), axes, name


def _neighbors(
    frame: Frame, axes: Sequence[str], groups: Groups, chosen: pl.DataFrame, rows: Codes, k: int
) -> Codes:
    """Return the groups of each chosen cell's neighbours, as cells x k."""
    queries = np.hstack([columns for _, columns in Cells(chosen, axes).batches()])
    # A value that is not finite is reported below, with its column and its count.
    search = _core.NearestCells(list(np.nan_to_num(queries)), rows, k)
    groups.feed(frame, axes, search.add, "Finding neighbours")
    return np.reshape(search.labels(), (len(rows), k))


def _entropies(labels: Codes) -> np.ndarray:
    cells, k = labels.shape
    ordered = np.sort(labels, axis=1)
    opens = np.ones((cells, k), bool)
    opens[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(opens)
    shares = np.diff(starts, append=cells * k) / k
    return np.bincount(starts // k, shares * np.log2(1 / shares), cells)
