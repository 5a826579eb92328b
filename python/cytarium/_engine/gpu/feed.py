"""Sending cells to the device, chunk by chunk."""

from collections.abc import Iterable, Iterator

import numpy as np

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._engine.gpu.device import TILE, Buffer, Device, mapped


def chunk_bytes(cells: int, markers: int) -> int:
    """Return the size of the whole tiles that hold `cells`."""
    return -(-cells // TILE) * TILE * markers * 4


class Feed:
    """Two staging buffers: the host fills one while the device works on the other."""

    def __init__(self, device: Device, markers: int, capacity: int) -> None:
        self._device, self._capacity = device, capacity
        size = chunk_bytes(capacity, markers)
        self._open, self._sent = (device.buffer(size, "MAP_WRITE|COPY_SRC") for _ in range(2))
        device.map(self._open, "WRITE")

    def chunks(self, batches: Iterable[list[Floats]]) -> Iterator[tuple[Buffer, int]]:
        """Yield a staging buffer and its number of cells, to be submitted before the next.

        The device has finished the previous chunk by then. Raises `_core.NotFinite` for such a
        value, before asking for another batch.
        """
        count = 0
        for columns in batches:
            start, total = 0, len(columns[0])
            while start < total:
                stop = min(start + self._capacity - count, total)
                part = columns if stop - start == total else [c[start:stop] for c in columns]
                _core.stage(part, mapped(self._open, np.float32), count)
                start, count = stop, count + stop - start
                if count == self._capacity:
                    yield self._swap(), count
                    count = 0
        if count:
            yield self._swap(), count

    def _swap(self) -> Buffer:
        # wgpu waits for all submitted work at once, so the wait comes before the next submission.
        self._open.unmap()
        self._device.map(self._sent, "WRITE")
        self._open, self._sent = self._sent, self._open
        return self._sent
