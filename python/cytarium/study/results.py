"""What a run gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from cytarium.study.folder import ARTIFACTS, CELLS, PICTURE, REPORT, scan
from cytarium.study.model import Study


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
    def artifacts(self) -> pl.LazyFrame | None:
        """The events that the clean-up removed, with `artifact` and `file_row`, if it ran."""
        return scan([self.folder / ARTIFACTS]) if self.study.cleanup else None

    @property
    def picture(self) -> Path:
        """The picture of every cell."""
        return self.folder / PICTURE

    @property
    def report(self) -> Path:
        """The report, which needs no other file."""
        return self.folder / REPORT
