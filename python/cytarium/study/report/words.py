"""Numbers and lists, as a sentence has them."""

from collections.abc import Iterable
from typing import Any

ARTIFACTS = {
    "time": "unstable stretches of acquisition",
    "bead": "beads",
    "debris": "debris",
    "doublet": "doublets",
    "dead": "dead cells",
}


def shown(value: Any) -> str:
    """Write a table's value for reading: three significant digits, and words for the rest."""
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def series(items: Iterable[object], most: int | None = None) -> str:
    """Return "a, b and c". Past `most` items, the rest are counted."""
    words = list(dict.fromkeys(map(str, items)))
    if most and len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
