"""A file of cells, whatever its format."""

import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from cytarium._base.cells import Floats
from cytarium._base.names import split_pulse, unused
from cytarium.transforms import Spillover

WRITER = "CYTARIUM_VERSION"
"""The keyword that marks a file from `write_fcs`."""
_STAMPED_BYTES = 1 << 14


@dataclass(frozen=True)
class Column:
    """One column of a file."""

    name: str
    dtype: pl.DataType
    channel: str
    marker: str = ""
    top: float = 0.0
    """The value at the top of the detector's range, or 0 where that is not known."""


SAMPLE = Column("sample", pl.String(), "sample")
"""The column that a concatenated file gains."""


@dataclass(frozen=True)
class Source(ABC):
    """A file that has been opened and checked. It holds no events, and it pickles."""

    path: Path
    events: int
    columns: tuple[Column, ...] = field(repr=False)
    keywords: Mapping[str, str] = field(repr=False)
    notes: tuple[str, ...]
    """What the user should hear about this file, in words that suit other files too."""
    stamp: tuple[int, ...] = field(default=(), repr=False, kw_only=True)
    """The file's `stamp_of` before it was opened."""
    dataset: int = field(default=0, repr=False, kw_only=True)
    omissions: tuple[str, ...] = field(default=(), kw_only=True)
    """Notes about what was not read, for which every file is named."""
    compensation: str = field(default="none, as asked", kw_only=True)
    """What is done about spillover, and why."""
    spillover: Spillover | None = field(default=None, repr=False, kw_only=True)
    """The matrix that is applied, with this file's channel and column names."""
    compensated: bool | None = field(default=None, repr=False, kw_only=True)
    """Whether spillover is removed from the values that it gives; None if that cannot matter."""

    @abstractmethod
    def probe(self, names: Sequence[str], count: int) -> Floats:
        """Return about `count` events from all over the file, the same ones each time."""

    def runs(self, count: int, most: int) -> list[range]:
        """Return about `count` rows, as evenly spaced runs that cost little to read."""
        runs = 1 if self.events <= count else min(most, count)
        length = min(count, self.events) // runs
        starts = np.linspace(0, self.events - length, runs).astype(int).tolist()
        return [range(start, start + length) for start in starts]

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise a ValueError if the file is not the one opened, once the block has read it."""
        try:
            yield
        finally:
            if stamp_of(self.path) != self.stamp:
                raise ValueError(
                    f"{self.path} has changed or gone since it was opened. Open it again."
                ) from None


def stamp_of(path: Path) -> tuple[int, ...]:
    """Return numbers that change with a file. Its time alone may be coarse, or copied."""
    if not path.is_file():
        return ()
    status = path.stat()
    with path.open("rb", buffering=0) as file:
        head = zlib.crc32(file.read(_STAMPED_BYTES))
        file.seek(max(status.st_size - _STAMPED_BYTES, 0))
        return status.st_size, status.st_mtime_ns, zlib.crc32(file.read(_STAMPED_BYTES), head)


def as_matrix(frame: pl.DataFrame) -> Floats:
    """Return numeric columns as a matrix, without polars' threads, which a forked child lacks."""
    return np.stack([column.cast(pl.Float32).to_numpy() for column in frame], axis=1)


def column_names(channels: Sequence[str], markers: Sequence[str]) -> list[str]:
    """Name each column by its marker if no other column could claim that, else by its channel."""
    pulses = [(marker, *split_pulse(c)) for c, marker in zip(channels, markers, strict=True)]
    # Where all measures of one pulse carry the marker, its area takes the name.
    areas = {(marker, detector) for marker, detector, measure in pulses if measure == "area"}
    markers = [m * (kind == "area" or (m, detector) not in areas) for m, detector, kind in pulses]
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
