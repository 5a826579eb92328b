"""The HEADER and TEXT segments of an FCS file: from bytes to keywords."""

import re
from dataclasses import dataclass
from typing import BinaryIO

from cytarium._base.text import ENCODINGS, decode
from cytarium.io.errors import FcsError

MAX_TEXT_BYTES = 100_000_000
HEADER_BYTES = 58
# Two values for one of these would give two readings of the events.
_DECISIVE = re.compile(r"\$(PAR|TOT|DATATYPE|BYTEORD|P\d+[BEGNR])")
_KNOWN_START = rb"\$|(?i:SPILL|CREATOR|TRANSFORMATION|FLOWCORE)"


@dataclass(frozen=True)
class TextSegment:
    """One data set's keywords. Offsets count from `base`, and include their last byte."""

    version: str
    base: int
    span: tuple[int, int]
    data_span: tuple[int, int]
    """The DATA offsets in HEADER."""
    keywords: dict[str, str]
    """Keywords in upper case, with their values stripped of spaces."""
    lends_last_byte: bool
    """Whether the last byte of `span` is no part of any keyword or its closing delimiter."""

    def integer(self, key: str, default: int | None = None) -> int:
        """Return a keyword as a whole number that is not negative."""
        value = self.keywords.get(key, "")
        if not value and default is not None:
            return default
        if not (digits := re.fullmatch(r"\+?([0-9]{1,30})(\.0*)?", value)):
            problem = f"is {value[:40]!r}, not a whole number" if value else "is missing"
            raise FcsError(f"its keyword {key} {problem}")
        return int(digits[1])


def read_text(file: BinaryIO, base: int, size: int, notes: list[str]) -> TextSegment:
    """Read the data set that starts at byte `base` of a file of `size` bytes."""
    file.seek(min(base, size))
    header = file.read(HEADER_BYTES)
    if not re.match(rb"FCS\d\.\d", header):
        where = f"at byte {base:,}, where $NEXTDATA points" if base else "at its start"
        raise FcsError(f"there is no FCS header {where}" if size else "it is empty")
    if len(header) < HEADER_BYTES:
        raise FcsError("it is cut short inside its header")
    fields = [header[at : at + 8].strip(b" \0") or b"0" for at in range(10, 42, 8)]
    if not all(field.isdigit() for field in fields):
        raise FcsError(f"its header has offsets that are not numbers: {header[10:42]!r}")
    first, last, data_first, data_last = map(int, fields)
    if not HEADER_BYTES <= first < last:
        raise FcsError(f"its header puts TEXT at bytes {first:,} to {last:,}")
    if base + last > size:
        raise FcsError(f"it is cut short: TEXT ends at byte {base + last:,}, the file at {size:,}")
    version = header[3:6].decode()
    file.seek(base + first)
    segment = file.read(last - first + 1)
    delimiter = segment[:1]
    lends = segment[-1:] != delimiter or segment[:-1].rstrip(b" \0")[-1:] == delimiter
    if lends and data_first == last:
        segment = segment[:-1]
    keywords = _keywords(segment, version, notes)
    text = TextSegment(version, base, (first, last), (data_first, data_last), keywords, lends)

    extra = [keywords.get(key, "") for key in ("$BEGINSTEXT", "$ENDSTEXT")]
    if all(re.fullmatch("[0-9]{1,30}", offset) for offset in extra):
        first, last = map(int, extra)
        if 0 < first < last < min(size - base, first + MAX_TEXT_BYTES) and first != text.span[0]:
            file.seek(base + first)
            # Some instruments keep an archive of their settings there instead.
            if file.read(1) == delimiter:
                more = _keywords(delimiter + file.read(last - first), version, notes)
                keywords.update(more | keywords)
    return text


def _keywords(segment: bytes, version: str, notes: list[str]) -> dict[str, str]:
    """Split a TEXT segment, in which a doubled delimiter stands for the character itself.

    Many files also hold empty values, which the standard forbids and which look the same. A
    doubled delimiter after a keyword's name is one where no name could go on: in FCS 2.0, in a
    standard keyword, or before one or before another that decides how values are read.
    """
    delimiter = segment[:1]
    d = re.escape(delimiter)
    name = rb"[^%b]++" % d
    if version >= "3.0":
        name = rb" *\$%b|%b(?:%b%b(?!%b|%b)%b)*" % (name, name, d, d, _KNOWN_START, d, name)
    pair = re.compile(rb"%b*+(%b)%b((?:[^%b]++|%b%b)*+)(?:%b|\Z)" % (d, name, d, d, d, d, d))
    keywords: dict[str, str] = {}
    position = 1
    while found := pair.match(segment, position):
        key, value = (_decode(p.replace(delimiter * 2, delimiter), notes) for p in found.groups())
        key, position = key.upper(), found.end()
        if keywords.setdefault(key, value) != value and _DECISIVE.fullmatch(key):
            raise FcsError(f"its keyword {key} is both {keywords[key][:40]!r} and {value[:40]!r}")
    return keywords


def _decode(raw: bytes, notes: list[str]) -> str:
    # Latin-1 takes any bytes, so that a binary value does not stop the file from being read.
    text = decode(raw, (*ENCODINGS, "latin_1")) or ""
    if text.encode() != raw:
        notes.append("keywords hold bytes that are not UTF-8, which were read as Windows-1252")
    return text.strip(" \0\r\n\t")
