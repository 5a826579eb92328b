"""A map's codes on the device, and the dispatches of search.wgsl."""

import itertools
import math
import struct

import numpy as np

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._engine.gpu.device import Buffer, Device, Dispatch, groups_of, spans
from cytarium._engine.interface import Projection

# The shaders' `Job`: cells, markers, nodes, jump, unit, k, n, a, b.
_JOB = struct.Struct("<4If2I2f12x")
# Slots that a shader takes at a time.
_ROUND = 32
_MOST_LANES = 64


def search_bytes(nodes: int, markers: int) -> int:
    """Return what a `Search` takes on the device, with room for all the small buffers of a job."""
    return (nodes + _ROUND) * markers * 4 + 2**16


class Search:
    """The buffers that describe a map of so many `nodes` and `markers` to the shaders."""

    def __init__(self, device: Device, nodes: int, markers: int) -> None:
        self._device, self._nodes, self._markers = device, nodes, markers
        self._slots = -(-nodes // _ROUND) * _ROUND
        # Jumps by the golden ratio spread the first slots over the whole grid.
        jumps = itertools.count(round(nodes * 0.618))
        self._jump = next(jump for jump in jumps if math.gcd(jump, nodes) == 1)
        self.job = device.buffer(_JOB.size, "UNIFORM|COPY_DST")
        self._buffers = {
            "job": self.job,
            "factors": device.buffer(markers * 4),
            "blocks": device.buffer(self._slots * markers * 4),
        }

    def load(
        self, codes: Floats, weights: Floats, projection: Projection | None = None
    ) -> _core.ScaledCodes:
        """Send the codes and the settings, and return the codes as scaled for the device."""
        scaled = _core.ScaledCodes(codes, weights.tolist())
        order = np.arange(self._slots).clip(max=self._nodes - 1) * self._jump % self._nodes
        blocks = scaled.codes[order].reshape(-1, _ROUND, self._markers).swapaxes(1, 2)
        p = projection or Projection(0, 0, 0, None)
        job = (0, self._markers, self._nodes, self._jump, scaled.unit, p.k, p.n, p.a, p.b or 0)
        self._device.write(self.job, np.frombuffer(_JOB.pack(*job), np.uint32))
        self._device.write(self._buffers["factors"], scaled.factors)
        self._device.write(self._buffers["blocks"], blocks)
        return scaled

    def nearest(self, cells: Buffer, results: Buffer) -> list[Dispatch]:
        """Return the dispatches that find each cell's node."""
        buffers = {**self._buffers, "cells": cells, "results": results}
        return [
            self._device.dispatch("search.nearest", buffers, groups_of(256), span, CLIP=_core.CLIP)
            for span in spans(self._slots, 2 * (self._markers + 2), _ROUND)
        ]

    def neighbours(self, cells: Buffer, results: Buffer, found: Buffer, k: int) -> list[Dispatch]:
        """Return the dispatches that find each cell's node, and its k + 1 nearest."""
        buffers = {**self._buffers, "cells": cells, "results": results, "found": found}
        lanes = heap_lanes(self._device, k)
        sizes = {"LANES": lanes, "ENTRIES": lanes * (k + 2), "CLIP": _core.CLIP}
        iterations = self._markers + (_ROUND + 1) * (k.bit_length() + 2)
        return [
            self._device.dispatch("search.neighbours", buffers, groups_of(lanes), span, **sizes)
            for span in spans(self._slots, iterations, _ROUND)
        ]


def heap_lanes(device: Device, k: int) -> int:
    """Return how many cells' heaps a workgroup holds."""
    return min(1 << (device.shared_bytes // (8 * (k + 2))).bit_length() - 1, _MOST_LANES)
