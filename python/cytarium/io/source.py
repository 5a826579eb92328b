"""A file of cells, whatever its format."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from cytarium._base.cells import Floats
from cytarium._base.names import unused
from cytarium.transforms import Spillover

WRITER = "CYTARIUM_VERSION"
"""The keyword that marks a file from `write_fcs`."""


@dataclass(frozen=True)
class Column:
    """One column of a file."""

    name: str
    dtype: pl.DataType
    channel: str
    marker: str = ""
    top: float = 0.0
    """The value at the top of the detector's range, or 0 where that is not known."""


@dataclass(frozen=True)
class Source(ABC):
    """A file that has been opened and checked. It holds no events, and it pickles."""

    path: Path
    events: int
    columns: tuple[Column, ...] = field(repr=False)
    keywords: Mapping[str, str] = field(repr=False)
    notes: tuple[str, ...]
    """What the user should hear about this file, in words that suit other files too."""
    compensation: str = field(default="none, as asked", kw_only=True)
    """What is done about spillover, and why."""
    spillover: Spillover | None = field(default=None, repr=False, kw_only=True)
    """The matrix that is applied, with this file's channel and column names."""
    lacks_matrix: bool = field(default=False, repr=False, kw_only=True)
    """Whether its own matrix was asked for, and it has none."""

    @abstractmethod
    def probe(self, names: Sequence[str], count: int) -> Floats:
        """Return about `count` events from all over the file, the same ones each time."""


def as_matrix(frame: pl.DataFrame) -> Floats:
    """Return numeric columns as a matrix, without polars' threads, which a forked child lacks."""
    return np.stack([column.cast(pl.Float32).to_numpy() for column in frame], axis=1)


def column_names(channels: Sequence[str], markers: Sequence[str]) -> list[str]:
    """Name each column by its marker if no other column could claim that, else by its channel."""
    uses = Counter(markers)
    names = [m if m and uses[m] == 1 else "" for m in markers]
    marked = {name: index for index, name in enumerate(names) if name}
    plain = [channel for channel, name in zip(channels, names, strict=True) if not name]
    for channel in plain:
        if (index := marked.pop(channel, None)) is not None:
            names[index] = ""
            plain.append(channels[index])
    taken, seen = {*marked, *plain}, Counter[str]()
    for index, channel in enumerate(channels):
        if not names[index]:
            seen[channel] += 1
            names[index] = (
                unused(f"{channel}_{seen[channel]}", taken) if seen[channel] > 1 else channel
            )
            taken.add(names[index])
    return names
