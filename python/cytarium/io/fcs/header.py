"""What an FCS file says about itself, read without its events."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cytarium._base.checks import whole
from cytarium._base.files import PathLike
from cytarium.io.errors import FcsError
from cytarium.io.fcs.channels import Channel, read_channels
from cytarium.io.fcs.keywords import TextSegment, read_text
from cytarium.io.fcs.layout import Storage, read_layout
from cytarium.transforms import Spillover

MAX_DATASETS = 10_000
_SPILLOVER_KEYS = ("$SPILLOVER", "SPILL", "SPILLOVER", "$SPILL")
_SUBTRACTED = re.compile(r"\$DFC(\d+)TO(\d+)")
_DECIMALS = re.compile(r"\d+([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Header:
    """One data set of an FCS file."""

    path: Path
    version: str
    datasets: int
    """The number of data sets in the file."""
    channels: tuple[Channel, ...] = field(repr=False)
    keywords: Mapping[str, str] = field(repr=False)
    """Every keyword, in upper case, with its `$`."""
    layout: Storage = field(repr=False)
    notes: tuple[str, ...]
    """The harmless ways in which the file departs from the standard."""

    @property
    def events(self) -> int:
        """The number of events."""
        return self.layout.events

    @property
    def holds_spectra(self) -> bool:
        """Whether SPILL holds the spectra that were used for unmixing, as a FACSDiscover's does."""
        instrument = self.keywords.get("$CYT", "").casefold()
        return "BDSPECTRAL UNMIXED" in self.keywords or "facsdiscover" in instrument

    @property
    def spillover(self) -> Spillover | None:
        """The file's spillover matrix, if it has one. Raises a ValueError if it is malformed."""
        if self.holds_spectra:
            return None
        key = next((key for key in _SPILLOVER_KEYS if self.keywords.get(key)), "")
        count, *parts = (
            part.strip() for part in self.keywords.get(key, "0").rstrip(",").split(",")
        )
        size = int(count) if count.isdecimal() and len(count) < 6 else -1
        # MACSQuantify lists the channels with no values when there is no matrix.
        if size == 0 or len(parts) == size:
            return None
        names, numbers = parts[:size], parts[size:]
        if len(numbers) == 2 * size**2 and all(map(_DECIMALS.fullmatch, numbers[1::2])):
            # Written with decimal commas.
            numbers = list(map(".".join, zip(numbers[::2], numbers[1::2], strict=True)))
        if size < 0 or len(numbers) != size**2:
            raise ValueError(f"The keyword {key} does not hold a size, names and a square matrix.")
        try:
            matrix = np.array(list(map(float, numbers))).reshape(size, size)
        except ValueError:
            raise ValueError(f"The keyword {key} holds values that are not numbers.") from None
        columns = {channel.name: channel.column for channel in self.channels}
        numbered = {str(n): channel.name for n, channel in enumerate(self.channels, 1)}
        if all(name in numbered and name not in columns for name in names):
            names = [numbered[name] for name in names]
        return Spillover(names, matrix, [columns.get(name, "") for name in names])


def spillover_of_first_set(header: Header) -> Spillover | None:
    """Return what Coulter's LMD files subtract in their first data set, and not in `header`'s."""
    first, names = read_header(header.path), {channel.name for channel in header.channels}
    if first.events != header.events or any(map(_SUBTRACTED.fullmatch, header.keywords)):
        return None
    shares = {
        (f"FL{pair[1]}", f"FL{pair[2]}"): float(percent) / 100
        for key, percent in first.keywords.items()
        if (pair := _SUBTRACTED.fullmatch(key))
    }
    if not (used := sorted(names & {name for pair in shares for name in pair})):
        return None
    return Spillover(used, [[shares.get((dye, to), dye == to) for to in used] for dye in used])


def read_header(path: PathLike, *, dataset: int = 0) -> Header:
    """Read the keywords, channels and spillover matrix of an FCS file, but not its events.

    `dataset` counts from 0. Raises a ValueError that names the file if it is damaged or cut short.
    """
    dataset = whole("dataset", dataset, 0)
    location = Path(path).expanduser().absolute()
    if not location.is_file():
        raise ValueError(f"Cannot read {path}: there is no such file.")
    with naming(path), location.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        text, datasets, notes = _find(file, size, dataset)
        if text is not None:
            channels = read_channels(text, notes)
            layout = read_layout(file, size, text, channels, notes)
            found = tuple(dict.fromkeys(notes))
            return Header(location, text.version, datasets, channels, text.keywords, layout, found)
    raise ValueError(f"`dataset` is {dataset}, but {path} has {datasets}, numbered from 0.")


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Put the file's name and the way out into an error about its content."""
    try:
        yield
    except FcsError as error:
        raise FcsError(f"Cannot read {path}: {error}. Copy or export the file again.") from None


def _find(file: BinaryIO, size: int, dataset: int) -> tuple[TextSegment | None, int, list[str]]:
    """Walk the chain of data sets; return the wanted one, their number and its notes."""
    wanted, notes, base = None, list[str](), 0
    for index in range(MAX_DATASETS):
        try:
            text = read_text(file, base, size, notes if index == dataset else [])
        except FcsError:
            if wanted is None:
                raise
            notes.append("$NEXTDATA points to a data set that is missing or damaged")
            return wanted, index, notes
        if index == dataset:
            wanted = text
        if not (step := text.integer("$NEXTDATA", 0)):
            return wanted, index + 1, notes
        base += step
    raise FcsError(f"it holds over {MAX_DATASETS:,} data sets")
