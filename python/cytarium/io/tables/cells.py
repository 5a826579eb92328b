"""Parquet and CSV files with a row per cell."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl
from polars.io.plugins import register_io_source

from cytarium._base.cells import Floats
from cytarium._base.names import channel_and_marker, fold
from cytarium.io.compensation import Compensation, compensated
from cytarium.io.concatenated import Bands
from cytarium.io.paths import PARQUET_SUFFIXES
from cytarium.io.source import SAMPLE, Column, Source, as_matrix, column_names, stamp_of
from cytarium.io.tables.delimited import scan_text
from cytarium.transforms import compensate

# A Parquet file of more events than this is probed in runs, of which each costs a row group.
_LONG, _PROBE_RUNS = 1 << 23, 32


@dataclass(frozen=True)
class TableFile(Source):
    """A table of cells. With a `sample` column it may hold many samples."""

    frame: pl.LazyFrame = field(repr=False)
    samples: tuple[str, ...] = field(default=(), repr=False)
    """The values of its `sample` column."""

    @classmethod
    def open(cls, path: Path, compensation: Compensation) -> Self:
        """Find the columns and their types, and count the rows."""
        location = path.absolute()
        stamp, omissions = stamp_of(location), list[str]()
        with _naming(path):
            if path.suffix.lower() in PARQUET_SUFFIXES:
                frame = pl.scan_parquet(location, glob=False, hive_partitioning=False)
                events = frame.select(pl.len()).collect().item()
            else:
                frame, events = scan_text(location, omissions)
            schema = frame.collect_schema()
        channels, markers = zip(*map(channel_and_marker, schema), strict=True)
        names = column_names(channels, markers)
        if "sample" not in names and (own := [n for n in names if fold(n) == "sample"]):
            names[names.index(own[0])] = "sample"
        frame = frame.rename(dict(zip(schema, names, strict=True)))
        columns = tuple(map(Column, names, schema.dtypes(), channels, markers))
        opened = cls(
            location, events, columns, {}, (), frame, stamp=stamp, omissions=tuple(omissions)
        )
        if "sample" in names:
            opened = replace(opened, samples=opened.named_samples("sample"))
        opened = compensated(opened, compensation, lambda: None)
        mixed = opened.spillover.markers if opened.spillover else ()
        columns = tuple(replace(c, dtype=pl.Float32()) if c.name in mixed else c for c in columns)
        return replace(opened, columns=columns)

    def scan(self, rows: range | None = None) -> pl.LazyFrame:
        """Return every column of all rows or of some, lazily."""

        def check(columns: list[str] | None, *_: object) -> Iterator[pl.DataFrame]:
            with self.unchanged():
                empty = pl.DataFrame(schema=schema)
            yield empty if columns is None else empty[columns]

        # polars keeps what it has learnt of a file, and would read another by it. Sources with
        # no rows look at the file when a query starts and ends.
        schema = self.frame.collect_schema()
        first, last = (register_io_source(check, schema=schema) for _ in range(2))
        frame = self.frame if rows is None else self.frame.slice(rows.start, len(rows))
        frame = pl.concat([first, frame, last], parallel=False)
        if self.spillover is None:
            return frame
        return compensate(frame, self.spillover.matrix, self.spillover.markers)

    def named_samples(self, column: str) -> tuple[str, ...]:
        """Return the values of a column that gives each cell's sample."""
        values = pl.selectors.by_name(column).unique(maintain_order=True)
        if (found := self.select(values.cast(pl.String))).has_nulls():
            raise ValueError(f"In {self.path}, some cells have no {column!r}. Give each cell one.")
        return tuple(found)

    def select(self, values: pl.Expr) -> pl.Series:
        """Return what an expression gives for all rows."""
        with _naming(self.path):
            return self.frame.select(values).collect(engine="streaming").to_series()

    def split_by(self, name: str, bands: Bands | None = None) -> Self:
        """Add `sample` from the bands of a column, or else from its values, which become text."""
        column, columns = pl.selectors.by_name(name), self.columns
        if bands:
            numbers = column.cast(pl.Float64).map_batches(
                bands.label, pl.String, is_elementwise=True
            )
            frame = self.frame.with_columns(sample=numbers)
        else:
            text = column.cast(pl.String).str.replace(r"^(\d+)\.0+$", "$1")
            frame = self.frame.with_columns(text, sample=text)
            columns = tuple(replace(c, dtype=pl.String()) if c.name == name else c for c in columns)
        table = replace(self, frame=frame, columns=(*columns, SAMPLE))
        return replace(table, samples=bands.names if bands else table.named_samples(name))

    def probe(self, names: Sequence[str], count: int) -> Floats:
        spread = pl.int_range(pl.len()) % max(self.events // count, 1) == 0
        with _naming(self.path):
            if self.events > _LONG and self.path.suffix.lower() in PARQUET_SUFFIXES:
                queries = list(map(self.scan, self.runs(count, _PROBE_RUNS)))
            else:
                queries = [self.scan().filter(spread)]
            chosen = (query.select(pl.selectors.by_name(names)) for query in queries)
            return as_matrix(pl.concat(query.collect(engine="streaming") for query in chosen))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise ValueError(f"Cannot read {path}: {cause}. Mend it or save it again.") from None
