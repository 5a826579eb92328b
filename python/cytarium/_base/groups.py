"""Groups of cells that share the values of some columns, and each cell's place among them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.selectors import by_name

from cytarium._base.cells import Cells, Floats, Frame, frames, schema_of
from cytarium._base.checks import listing, require_columns
from cytarium._base.progress import progress
from cytarium._base.runtime import on_threads
from cytarium._core import NotFinite

Codes: TypeAlias = NDArray[np.uint32]
Indices: TypeAlias = NDArray[np.intp]
Doubles: TypeAlias = NDArray[np.float64]

# Integers under this are looked up in an array rather than searched for.
_DIRECT = 1 << 22
# Rows indexed at one time by each of a few threads, which bounds the working memory.
_SLICE, _SLICES_AT_ONCE = 1 << 18, 4


def distinct(*names: str | Iterable[str] | None) -> list[str]:
    """Return the given column names in order, each once."""
    found = [
        name
        for some in names
        if some is not None
        for name in (some if isinstance(some, Iterable) and not isinstance(some, str) else [some])
    ]
    if others := [str(name) for name in found if not isinstance(name, str)]:
        raise ValueError(f"A column is given by its name, not as {listing(others)}.")
    return list(dict.fromkeys(found))


def joined(*columns: pl.Series) -> pl.DataFrame:
    """Return the columns of a result as a frame, unless a user's column has a name of ours."""
    names = [column.name for column in columns]
    if clash := distinct(name for name in names if names.count(name) > 1):
        raise ValueError(f"The result would have two columns {listing(clash)}. Rename yours.")
    return columns[0].to_frame().hstack(list(columns[1:]))


def levels_of(column: pl.Series) -> pl.Series:
    """Return the distinct values, sorted, with any null last."""
    # Without its name, which polars would read as a pattern if it looked like one.
    return column.alias("").unique().sort(nulls_last=True)


def distinct_rows(keys: pl.DataFrame, names: Sequence[str]) -> tuple[pl.DataFrame, Indices]:
    """Return the sorted combinations of `names` in a small table, and the one of each row."""
    first = found = np.zeros(len(keys), np.intp)
    for name in names:
        ranks = _ranks(keys.get_column(name))
        paired = found * (ranks.max(initial=0) + 1) + ranks
        _, first, found = np.unique(paired, return_index=True, return_inverse=True)
    return joined(*(keys.get_column(name)[first] for name in names)), found


def _ranks(column: pl.Series) -> NDArray[np.intp]:
    """Return numbers that sort as `levels_of` sorts the values."""
    if column.dtype == pl.Null:
        return np.zeros(len(column), np.intp)
    return _filled(column.alias("").rank("dense"), len(column) + 1)


def codes(column: pl.Series, levels: pl.Series) -> Codes:
    """Return each value's position in `levels`, or `len(levels)` if it is not there."""
    column, levels, absent = column.alias(""), levels.alias(""), len(levels)
    if levels.dtype == pl.String:
        names = pl.Enum(levels.drop_nulls())
        column, levels = column.cast(names, strict=False), levels.cast(names)
    if levels.dtype == pl.Boolean:
        column, levels = column.cast(pl.UInt8), levels.cast(pl.UInt8)
    column, levels = column.to_physical(), levels.to_physical()
    narrow = levels.dtype.is_integer() and levels.dtype not in (pl.Int128, pl.UInt128)
    if narrow and levels.null_count() < absent and len(column):
        ends: list[Any] = [levels.min(), levels.max(), column.min() or 0, column.max() or 0]
        if min(ends) >= 0 and (null := max(ends) + 1) < _DIRECT:
            lookup = np.full(null + 1, absent, np.uint32)
            lookup[_filled(levels, null)] = np.arange(absent)
            return lookup.take(_filled(column, null))
    places = pl.int_range(absent, dtype=pl.UInt32, eager=True)
    found = column.replace_strict(levels, places, default=absent, return_dtype=pl.UInt32)
    return np.ascontiguousarray(found.to_numpy())


class Groups:
    """The combinations of values that occur in the columns `names`, sorted, with nulls last.

    `keys` has a row for each, and `sizes` its number of cells. A row of `data` is one cell, or as
    many as its column `counts` says.
    """

    def __init__(self, data: Frame, names: Sequence[str], counts: str | None = None) -> None:
        schema = schema_of(data)
        require_columns(distinct(names, counts), schema)
        if nested := [name for name in names if schema[name].is_nested()]:
            raise ValueError(f"Column {listing(nested)} must hold one plain label in each row.")
        # Names of our own cannot clash with a user's, nor be read as patterns.
        keys = [f"key{i}" for i in range(len(names))]
        columns = [by_name(name).alias(key) for name, key in zip(names, keys, strict=True)]
        size = pl.len() if counts is None else _checked_counts(data, counts).sum()
        query = data.lazy().group_by(columns).agg(size=size).sort(keys, nulls_last=True)
        table = query.collect(engine="streaming")
        self.keys = joined(*(table[k].alias(name) for name, k in zip(names, keys, strict=True)))
        self.sizes: NDArray[np.int64] = table["size"].cast(pl.Int64).to_numpy()

    def __len__(self) -> int:
        return len(self.sizes)

    def varying(self) -> Self:
        """Return the same groups, for the same cells, without the columns that have one value."""
        fewer = object.__new__(type(self))
        columns = [column for column in self.keys if column.alias("").n_unique() > 1]
        fewer.keys, fewer.sizes = joined(*columns or [self.keys.to_series()]), self.sizes
        return fewer

    def table(self, size: str) -> pl.DataFrame:
        """Return the keys, with the sizes in a column named `size`."""
        return self.keys.hstack([pl.Series(size, self.sizes)])

    def index(self, piece: pl.DataFrame) -> Codes:
        """Return the group of each row of `piece`, or `len(self)` if it has none."""
        if len(piece) > _SLICE:
            # Polars looks text up on one thread.
            slices = [*piece.iter_slices(_SLICE)]
            return np.concatenate(on_threads(self.index, slices, _SLICES_AT_ONCE))
        (first, levels), *rest = self._levels.items()
        found = codes(piece.get_column(first), levels)
        for (name, levels), known in zip(rest, self._steps if rest else (), strict=True):
            found = _refine(found, codes(piece.get_column(name), levels), len(levels), known)
        return found

    def feed(
        self,
        data: Frame,
        markers: Sequence[str],
        add: Callable[[list[Floats], Codes], None],
        job: str,
        index: Codes | None = None,
    ) -> None:
        """Give a kernel's `add` the markers and the groups of all cells, batch by batch.

        An eager frame that is fed more than once can bring its `index`.
        """
        with progress(job, int(self.sizes.sum())) as advance:
            for piece in frames(data, distinct(self.keys.columns, markers)):
                cells = Cells(piece, markers)
                for rows, columns in cells.batches():
                    try:
                        add(columns, self.index(piece[rows]) if index is None else index[rows])
                    except NotFinite:
                        raise cells.not_finite("" if piece is data else " in one batch") from None
                    advance(rows.stop - rows.start)

    @cached_property
    def _levels(self) -> dict[str, pl.Series]:
        alone = self.keys.width == 1
        return {column.name: column if alone else levels_of(column) for column in self.keys}

    @cached_property
    def _steps(self) -> list[pl.Series]:
        """For each column after the first, its pairings with the groups of the columns before."""
        (first, levels), *rest = self._levels.items()
        found, steps = codes(self.keys.get_column(first), levels), []
        for name, levels in rest:
            added = codes(self.keys.get_column(name), levels)
            steps.append(pl.Series(np.unique(_paired(found, added, len(levels)))))
            found = _refine(found, added, len(levels), steps[-1])
        return steps


def _filled(values: pl.Series, null: int) -> Indices:
    if values.has_nulls():
        values = values.cast(pl.Int64).fill_null(null)
    return values.to_numpy().astype(np.intp, copy=False)


def _paired(found: Codes, added: Codes, levels: int) -> NDArray[np.int64]:
    paired = np.multiply(found, levels + 1, dtype=np.int64)
    paired += added
    return paired


def _refine(found: Codes, added: Codes, levels: int, known: pl.Series) -> Codes:
    return codes(pl.Series(_paired(found, added, levels)), known)


def _checked_counts(data: Frame, counts: str) -> pl.Expr:
    column = data.lazy().select(by_name(counts)).collect().to_series()
    numbers = column.cast(pl.Float64).to_numpy() if column.dtype.is_numeric() else np.array([-1.0])
    if not (np.isfinite(numbers) & (numbers >= 0) & (numbers == np.floor(numbers))).all():
        raise ValueError(f"Column {counts!r} must hold numbers of cells: whole, and not negative.")
    return by_name(counts).as_expr().cast(pl.Int64)
