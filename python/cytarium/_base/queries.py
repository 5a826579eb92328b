"""What polars' lazy frames do not offer: a length that costs nothing, and long batches."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import polars as pl
from polars.io.plugins import register_io_source
from polars.selectors import by_name

from cytarium._base.runtime import require_polars

# The lines of a plan that counts rows without reading a value.
_COUNTING = re.compile(
    r'SELECT \[(len\(\)|col\("len"\).*)\]|DF .*PROJECT\[\] .*'
    r"|(Parquet|Ipc|PYTHON\[(FCS|MEMORY)\]) SCAN .*"
    r"|PROJECT \d.*|ESTIMATED ROWS.*|(END )?UNION.*|PLAN \d+:"
)
# The values in a long batch: 256 MB of float32.
_LONG_VALUES = 1 << 26
_MANY_VALUES = 1 << 25


def known_length(data: pl.LazyFrame) -> int | None:
    """Return the number of rows if headers or frames in memory tell it, as before any filter."""
    require_polars()
    count = data.select(pl.len())
    if all(_COUNTING.fullmatch(line.strip()) for line in count.explain().splitlines()):
        return int(count.collect().item())
    return None


def in_memory(data: pl.LazyFrame) -> bool:
    """Whether `data` is a frame in memory, with no step after it."""
    return data.explain(optimized=False).startswith("DF ")


def large_in_memory(data: pl.LazyFrame, columns: int) -> bool:
    """Whether long batches cost no memory, and calling back for short ones much time."""
    return in_memory(data) and (known_length(data) or 0) * columns >= _MANY_VALUES


def held_whole(data: pl.LazyFrame) -> pl.DataFrame:
    """Collect a query whose every step fits in memory. Streaming would copy its columns."""
    return data.collect(engine="in-memory")


def with_long_batches(
    data: pl.LazyFrame,
    schema: pl.Schema,
    add: Callable[[pl.DataFrame], pl.DataFrame],
    writes: Mapping[str, Sequence[str]],
) -> pl.LazyFrame:
    """Return `add` of `data`, lazily, in far longer batches than polars gives to an expression.

    `add` works row by row. `writes` maps each column that it makes to those that it needs for that,
    and it gets only what the query needs. The result has the `schema`.
    """

    def batches(
        wanted: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        source = data if limit is None else data.head(limit)
        wanted = schema.names() if wanted is None else wanted
        tested = [] if predicate is None else predicate.meta.root_names()
        if predicate is not None and not any(name in writes for name in tested):
            source, predicate, tested = source.filter(predicate), None, []
        needed = dict.fromkeys([*wanted, *tested])
        adds = any(name in writes for name in needed)
        names = list(dict.fromkeys(old for new in needed for old in writes.get(new, [new])))
        rows = _LONG_VALUES // max(len(names), 16)
        for frame in source.select(by_name(names)).collect_batches(chunk_size=rows):
            frame = add(frame) if adds else frame
            frame = frame if predicate is None else frame.filter(predicate)
            yield pl.DataFrame([frame.get_column(name) for name in wanted])

    name = "MEMORY" if in_memory(data) else "BATCHES"
    return register_io_source(batches, schema=schema, explain_name=name)
