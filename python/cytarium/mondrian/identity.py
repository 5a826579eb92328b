"""Telling a sample's own cells from other cells under its name."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats

Hashes = NDArray[np.uint32]

SKETCH = 256
"""A sample is remembered by this many of its cells' smallest hashes."""
MARKERS = 8
"""A cell's hash is of this many markers."""
UNUSED = np.uint32(2**32 - 1)


def hashes(columns: Sequence[Floats]) -> Hashes:
    mixed = np.zeros(len(columns[0]), np.uint32)
    for column in columns[:MARKERS]:
        mixed += column.view(np.uint32)
        mixed *= np.uint32(0x9E3779B1)
        mixed ^= mixed >> 15
    return mixed * np.uint32(0x85EBCA6B)


def merged(sketch: Hashes, more: Hashes) -> Hashes:
    """Return the sketch of a sample that has more cells. It is padded with `UNUSED`."""
    more = more[more < sketch[-1]]
    if len(more) > 8 * SKETCH:
        more = np.partition(more, 8 * SKETCH)[: 8 * SKETCH]
    return np.pad(np.union1d(sketch, more), (0, SKETCH), constant_values=UNUSED)[:SKETCH]


def differ(first: Hashes, second: Hashes) -> bool:
    """Return whether two sketches show enough cells to tell, and next to none in common."""
    top = min(first[-1], second[-1])
    first, second = first[first < top], second[second < top]
    shown = min(len(first), len(second))
    return shown >= 8 and len(np.intersect1d(first, second)) < shown / 100
