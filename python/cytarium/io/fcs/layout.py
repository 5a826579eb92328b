"""Finding the events of an FCS data set, whose offsets instruments often get slightly wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

from cytarium.io.errors import FcsError
from cytarium.io.fcs.channels import Channel
from cytarium.io.fcs.keywords import TextSegment

Span = tuple[int, int]

# Delimited ASCII has to be parsed whole.
MAX_DELIMITED_BYTES = 200_000_000
_PADDING_CHECKED = 1 << 16


@dataclass(frozen=True)
class Storage:
    """Where the events lie in the file, and how their bytes are arranged."""

    start: int
    length: int
    events: int
    widths: tuple[int, ...]
    """The bits that each channel takes up; zeros for delimited ASCII."""
    order: tuple[int, ...]
    """$BYTEORD: (1, 2, 3, 4) is little-endian."""

    @property
    def big_endian(self) -> bool:
        return self.order[0] > self.order[-1]

    @property
    def mixed_endian(self) -> bool:
        return list(self.order) != sorted(self.order, reverse=self.big_endian)


def read_layout(
    file: BinaryIO, size: int, text: TextSegment, channels: Sequence[Channel], notes: list[str]
) -> Storage:
    """Settle where the events are, or raise rather than risk shifted values."""
    if (mode := text.keywords.get("$MODE", "L").upper()) != "L":
        raise FcsError(f"it holds histograms ($MODE {mode[:40]}), not a list of events")
    stated = (text.integer("$BEGINDATA", 0), text.integer("$ENDDATA", 0))
    spans = [span for span in dict.fromkeys([text.data_span, stated]) if span[0]]
    widths = tuple(8 * c.bits if c.datatype == "A" else -(-c.bits // 8) * 8 for c in channels)
    order = _byte_order(text, channels, widths)
    events = text.integer("$TOT") if text.keywords.get("$TOT") else None
    if not spans:
        if events != 0:
            raise FcsError("neither HEADER nor TEXT says where DATA starts")
        return Storage(0, 0, 0, widths, order)
    if not all(widths):
        length = _length(spans[0])
        if any(widths) or events is None or not 0 <= 2 * events * len(widths) - 1 <= length:
            raise FcsError("its delimited ASCII DATA does not fit $TOT and $PnB")
        if length > MAX_DELIMITED_BYTES:
            raise FcsError(f"it holds over {MAX_DELIMITED_BYTES // 10**6} MB of delimited ASCII")
        _require_bytes(text.base + spans[0][0] + length - 1, size)
        return Storage(text.base + spans[0][0], length, events, widths, order)
    if events is None:
        events, extra = divmod(max(_length(spans[0]), 0), sum(widths) // 8)
        if extra > 1 or not events:
            raise FcsError("it has no $TOT, and DATA does not hold a whole number of events")

    # Integers such as those of 10 bits lie in whole bytes, unless only packing fits DATA.
    packed = tuple(
        c.bits if c.datatype == "I" else w for c, w in zip(channels, widths, strict=True)
    )
    options = [(option, -(-events * sum(option) // 8)) for option in (widths, packed)]
    widths, need = next(
        (option for option in options if any(0 <= _length(s) - option[1] <= 1 for s in spans)),
        options[0],
    )
    first, last = span = _choose(spans, need, text, size, notes)
    _require_bytes(text.base + first + need, size)
    text_end = text.span[1] - text.lends_last_byte
    if need and (first < text.span[0] < first + need or text.span[0] <= first <= text_end):
        raise FcsError(f"DATA, from byte {first:,}, overlaps TEXT, which ends at {text.span[1]:,}")
    if first < text.integer("$NEXTDATA", 0) < first + need:
        raise FcsError("its events run into the next data set")
    surplus = _length(span) - need
    if need and surplus:
        file.seek(text.base + first + need)
        padded = surplus > 1 and not file.read(min(surplus, _PADDING_CHECKED)).strip(b"\0 ")
        if not (abs(surplus) == 1 or last <= first or padded):
            raise _mismatch(span, events, need)
        notes.append("the DATA end offset is wrong, so $TOT gave the number of events")
    elif surplus > 1:
        raise _mismatch(span, events, need)
    return Storage(text.base + first, need, events, widths, order)


def _choose(spans: list[Span], need: int, text: TextSegment, size: int, notes: list[str]) -> Span:
    """Pick between the offsets in HEADER and those in TEXT."""
    if len(spans) == 1:
        return spans[0]
    notes.append("HEADER and TEXT give different DATA offsets; those that fit $TOT were used")
    if spans[0][0] == spans[1][0]:
        return min(spans, key=lambda span: abs(_length(span) - need))
    for slack in (0, 1):
        fit = [span for span in spans if abs(_length(span) - need) <= slack]
        fit = [span for span in fit if text.base + span[0] + need <= size] or fit
        if len(fit) == 2:
            fit = [span for span in fit if span[0] == text.span[1] + 1]
            if not fit:
                break
        if fit:
            return fit[0]
    (a, b), (c, d) = spans
    raise FcsError(
        f"HEADER puts DATA at bytes {a} to {b} and TEXT puts it at {c} to {d}, and nothing shows "
        f"which is right ($TOT needs {need:,} bytes)"
    )


def _byte_order(
    text: TextSegment, channels: Sequence[Channel], widths: Sequence[int]
) -> tuple[int, ...]:
    if all(channel.datatype == "A" for channel in channels):
        return (1,)
    stated = text.keywords.get("$BYTEORD", "")
    parts = stated.replace(" ", "").split(",")
    if len(parts) > 8 or sorted(parts) != [str(n + 1) for n in range(len(parts))]:
        raise FcsError(f"its $BYTEORD is {stated[:40]!r}, not an order such as 1,2,3,4")
    order = tuple(map(int, parts))
    if Storage(0, 0, 0, (), order).mixed_endian and set(widths) != {8 * len(order)}:
        raise FcsError(f"its $BYTEORD {stated} does not fit the width of its channels")
    return order


def _length(span: Span) -> int:
    return span[1] - span[0] + 1


def _require_bytes(end: int, size: int) -> None:
    if end > size:
        raise FcsError(f"it is cut short: its events need {end:,} bytes, and it has {size:,}")


def _mismatch(span: Span, events: int, need: int) -> FcsError:
    return FcsError(
        f"DATA has {_length(span):,} bytes, but the {events:,} events of $TOT need {need:,}"
    )
