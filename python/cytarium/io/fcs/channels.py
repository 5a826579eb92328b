"""The channels of an FCS data set: their names, storage and scales."""

import math
from collections import Counter
from dataclasses import dataclass

from cytarium._base.checks import listing
from cytarium._base.text import read_number
from cytarium.io.errors import FcsError
from cytarium.io.fcs.keywords import TextSegment
from cytarium.io.source import column_names

MAX_CHANNELS = 20_000
_MOST_DECADES = 30


@dataclass(frozen=True)
class Channel:
    """One parameter of an FCS file."""

    name: str
    """$PnN"""
    marker: str
    """$PnS, or ""."""
    column: str
    """The name of its column: the marker if that is present and unique, else `name`."""
    datatype: str
    """I (integer), F (float32), D (float64) or A (ASCII)."""
    bits: int
    """$PnB; characters for ASCII, and 0 for ASCII between delimiters."""
    range: float
    """$PnR, or 0 where a float channel states none."""
    decades: float
    """Decades of logarithmic amplification, or 0."""
    factor: float
    """A stored `x` measures `factor * 10 ** (decades * x / range)`, or `factor * x` if linear."""

    @property
    def mask(self) -> int:
        """The bits of a stored integer that count: enough for `range` values."""
        needed = (math.ceil(self.range) - 1).bit_length() if self.range > 1 else self.bits
        return (1 << min(needed, self.bits)) - 1

    @property
    def top(self) -> float:
        """The measured value at the top of the range."""
        return self.factor * (10**self.decades if self.decades else self.range)


def read_channels(text: TextSegment, notes: list[str]) -> tuple[Channel, ...]:
    """Describe each channel, in file order."""
    count = text.integer("$PAR")
    if not 1 <= count <= MAX_CHANNELS:
        raise FcsError(f"$PAR is {count:,}; 1 to {MAX_CHANNELS:,} channels can be read")
    numbers = range(1, count + 1)
    names = [text.keywords.get(f"$P{n}N") or f"P{n}" for n in numbers]
    markers = [text.keywords.get(f"$P{n}S", "") for n in numbers]
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        notes.append(f"several channels are named {listing(repeated)}")
    described = zip(numbers, names, markers, column_names(names, markers), strict=True)
    return tuple(_channel(text, *parts, notes) for parts in described)


def _channel(
    text: TextSegment, number: int, name: str, marker: str, column: str, notes: list[str]
) -> Channel:
    keywords, key = text.keywords, f"$P{number}"
    datatype = (keywords.get(f"{key}DATATYPE") or keywords.get("$DATATYPE", "")).upper()
    if datatype not in ("I", "F", "D", "A"):
        raise FcsError(f"its $DATATYPE is {datatype[:40]!r}, not I, F, D or A")
    delimited = datatype == "A" and keywords.get(f"{key}B") == "*"
    bits = 0 if delimited else text.integer(f"{key}B")
    allowed = {"F": [32], "D": [64]}.get(datatype, range(1, 65))
    if not delimited and bits not in allowed:
        raise FcsError(f"{key}B is {bits}, which does not fit $DATATYPE {datatype}")

    is_float = datatype in "FD"
    top = max(read_number(keywords.get(f"{key}R", "")) or 0.0, 0.0)
    if not is_float and not top:
        raise FcsError(f"{key}R, the range of {name!r}, is missing or not a positive number")
    amplifier = [read_number(part) for part in (keywords.get(f"{key}E") or "0,0").split(",")]
    if len(amplifier) == 4:  # Written with decimal commas.
        parts = keywords[f"{key}E"].split(",")
        amplifier = [read_number(".".join(pair)) for pair in (parts[:2], parts[2:])]
    decades, lowest = [*amplifier, 0.0][:2]
    gain = read_number(keywords.get(f"{key}G") or "1")
    if decades is None or lowest is None or not 0 <= decades <= _MOST_DECADES or lowest < 0:
        raise FcsError(f"{key}E is {keywords[f'{key}E'][:40]!r}, not decades and an offset")
    if name.casefold() == "time" or keywords.get(f"{key}TYPE", "").casefold() == "time":
        # Instruments repeat the time step as this channel's gain.
        decades, factor = 0.0, read_number(keywords.get("$TIMESTEP", "")) or 1.0
    elif decades and is_float:
        notes.append("float channels are marked logarithmic ($PnE), and were left as stored")
        decades, factor = 0.0, 1.0
    elif decades:
        factor = lowest or 1.0
    elif gain is None or gain < 0:
        raise FcsError(f"{key}G is {keywords[f'{key}G'][:40]!r}, not a gain")
    else:
        factor = 1 / (gain or 1.0)
    return Channel(name, marker, column, datatype, bits, top, decades, factor)
