"""Forms of DATA that FCS has since dropped: ASCII, packed bits and mixed byte orders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cytarium.io.errors import FcsError
from cytarium.io.fcs.channels import Channel
from cytarium.io.fcs.layout import Storage


def is_legacy(layout: Storage, channels: Sequence[Channel]) -> bool:
    """Whether the events need `stored_values` before the kernel can take them."""
    ascii_data = any(channel.datatype == "A" for channel in channels)
    return ascii_data or layout.mixed_endian or any(width % 8 for width in layout.widths)


def stored_values(
    path: Path, layout: Storage, channels: Sequence[Channel], start: int, count: int
) -> NDArray[np.float64]:
    """Return `count` events from `start` on, a row each."""
    stride = sum(layout.widths)
    if not stride:
        words = _bytes(path, layout.start, layout.length).tobytes().replace(b",", b" ").split()
        if len(words) != layout.events * len(channels):
            raise FcsError(f"DATA holds {len(words):,} values, which does not fit $TOT and $PAR")
        wanted = words[start * len(channels) : (start + count) * len(channels)]
        return _parse(wanted).reshape(count, len(channels))
    first, skip = divmod(start * stride, 8)
    content = _bytes(path, layout.start + first, -(-(skip + count * stride) // 8))
    if layout.mixed_endian:
        content = content.reshape(-1, len(layout.order))[:, np.argsort(layout.order)].ravel()
    little = layout.mixed_endian or not layout.big_endian
    bits = np.unpackbits(content, bitorder="little" if little else "big")
    rows = bits[skip : skip + count * stride].reshape(count, stride)
    fields = np.split(rows, np.cumsum(layout.widths[:-1], dtype=int), axis=1)
    values = np.empty((count, len(channels)))
    for channel, field, out in zip(channels, fields, values.T, strict=True):
        if channel.datatype == "A":
            text = np.packbits(field, axis=1, bitorder="little" if little else "big")
            out[:] = _parse([row.tobytes() for row in text])
            continue
        shifts = np.arange(field.shape[1], dtype=np.uint64)[:: 1 if little else -1]
        whole = (field.astype(np.uint64) << shifts).sum(axis=1, dtype=np.uint64)
        if channel.datatype == "I":
            out[:] = whole & np.uint64(channel.mask)
        else:
            with np.errstate(invalid="ignore"):  # Signalling NaNs
                out[:] = whole.astype(f"u{channel.bits // 8}").view(f"f{channel.bits // 8}")
    return values


def _bytes(path: Path, offset: int, count: int) -> NDArray[np.uint8]:
    content = np.fromfile(path, np.uint8, count, offset=offset)
    if len(content) < count - 1:
        raise FcsError("it was cut short while it was being read")
    return content


def _parse(words: list[bytes]) -> NDArray[np.float64]:
    try:
        return np.fromiter(map(float, words), np.float64, len(words))
    except ValueError:
        raise FcsError("its ASCII DATA holds text that is not a number") from None
