"""What a run gives back, and writing its tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from cytarium.study.folder import CELLS, PICTURE, REPORT
from cytarium.study.model import Study
from cytarium.study.parts import scan

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


@dataclass(frozen=True)
class Results:
    """A finished run."""

    folder: Path
    study: Study
    tables: Mapping[str, pl.DataFrame] = field(repr=False)
    """Each table, under the name of its CSV file."""

    @property
    def cells(self) -> pl.LazyFrame:
        """Every cell that was kept, with its transformed markers and its results."""
        return scan([self.folder / CELLS])

    @property
    def picture(self) -> Path:
        """The picture of every cell."""
        return self.folder / PICTURE

    @property
    def report(self) -> Path:
        """The report, which needs no other file."""
        return self.folder / REPORT


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write a CSV file in which a spreadsheet runs no text as a formula, and garbles no accent."""

    def guarded(text: pl.Series) -> pl.Series:
        text = text.alias("").cast(pl.String)
        return text.zip_with(
            text.str.contains(_NUMBER), text.str.replace(r"^(\s*[=+@-]|[\t\r])", "'${1}")
        )

    texts = (pl.String, pl.Enum, pl.Categorical)
    columns = [guarded(column) if column.dtype in texts else column for column in table]
    content = pl.DataFrame(dict(zip(guarded(pl.Series(table.columns)), columns, strict=True)))
    text = content.write_csv()
    path.write_text(text, "ascii" if text.isascii() else "utf-8-sig", newline="")
