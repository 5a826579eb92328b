"""Parquet and CSV files with a row per cell."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from cytarium._base.cells import Floats
from cytarium._base.names import channel_and_marker
from cytarium.io.compensation import Compensation, compensated
from cytarium.io.paths import PARQUET_SUFFIXES
from cytarium.io.source import Column, Source, as_matrix, column_names
from cytarium.io.tables.delimited import scan_text
from cytarium.transforms import compensate


@dataclass(frozen=True)
class TableFile(Source):
    """A table of cells. With a `sample` column it may hold many samples."""

    frame: pl.LazyFrame = field(repr=False)

    @classmethod
    def open(cls, path: Path, compensation: Compensation) -> Self:
        """Find the columns and their types, and count the rows."""
        location = path.absolute()
        with _naming(path):
            if path.suffix.lower() in PARQUET_SUFFIXES:
                frame = pl.scan_parquet(location, glob=False, hive_partitioning=False)
                events = frame.select(pl.len()).collect().item()
            else:
                frame, events = scan_text(location)
            schema = frame.collect_schema()
        channels, markers = zip(*map(channel_and_marker, schema), strict=True)
        names = column_names(channels, markers)
        if "sample" not in names and "Sample" in names:
            names[names.index("Sample")] = "sample"
        frame = frame.rename(dict(zip(schema, names, strict=True)))
        columns = tuple(map(Column, names, schema.dtypes(), channels, markers))
        opened = cls(location, events, columns, {}, (), frame)
        opened = compensated(opened, compensation, lambda: None)
        mixed = opened.spillover.markers if opened.spillover else ()
        columns = tuple(replace(c, dtype=pl.Float32()) if c.name in mixed else c for c in columns)
        return replace(opened, columns=columns)

    def scan(self) -> pl.LazyFrame:
        """Return every column, lazily."""
        if self.spillover is None:
            return self.frame
        return compensate(self.frame, self.spillover.matrix, self.spillover.markers)

    def probe(self, names: Sequence[str], count: int) -> Floats:
        spread = pl.int_range(pl.len()) % max(self.events // count, 1) == 0
        with _naming(self.path):
            chosen = self.scan().select(pl.selectors.by_name(names)).filter(spread)
            return as_matrix(chosen.collect(engine="streaming"))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise ValueError(f"Cannot read {path}: {cause}. Mend it or save it again.") from None
