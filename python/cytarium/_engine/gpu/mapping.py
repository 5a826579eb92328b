"""Assigning and embedding cells on the device."""

from collections.abc import Iterable, Iterator

import numpy as np

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._engine.gpu.device import (
    MAX_GROUPS,
    SHARED_BYTES,
    TILE,
    Buffer,
    Device,
    Dispatch,
    groups_of,
    mapped,
    spans,
)
from cytarium._engine.gpu.feed import Feed, chunk_bytes
from cytarium._engine.gpu.search import Search, heap_lanes, search_bytes
from cytarium._engine.interface import Codebook, Mapped, Projection, steps_per_cell

# A chunk this large fills the largest GPU, and repays the calls that submit it.
_CHUNK_CELLS, _CHUNK_VALUES = 1 << 19, 1 << 24
# The table of pairs may take this share of the budget. Larger maps measure each pair anew.
_TABLE_SHARE = 0.25
# In project.wgsl: invocations in a workgroup, and the bytes of a neighbour and of a `System`.
_LANES, _ENTRY_BYTES, _SYSTEM_BYTES = 64, 24, 48


class Embedder:
    """The buffers and dispatches for one map and one setting, for calls with so many `cells`."""

    def __init__(
        self, device: Device, book: Codebook, projection: Projection | None, cells: int
    ) -> None:
        self.device, self._key = device, (book, projection, device.budget())
        nodes, self._markers = book.codes.shape
        axes = book.positions.shape[1] if projection else 0
        self._rows = 2 + axes

        fixed = search_bytes(nodes, self._markers)
        per_cell = 3 * [4 * self._markers, 4 * self._rows]
        steps = steps_per_cell(nodes, self._markers, 0)
        most = min(_CHUNK_CELLS, _CHUNK_VALUES // self._markers)
        pairs = projection and (_Pairs if book.blend is None else _Blender)(
            device, book, projection
        )
        if pairs:
            fixed, per_cell, steps = fixed + pairs.fixed, per_cell + pairs.per_cell, pairs.steps
            most = min(most, pairs.most_cells)
        self._limit = device.capacity(fixed, per_cell, min(most, device.max_steps // steps))
        self.capacity = min(self._limit, 1 << max(cells - 1, TILE - 1).bit_length())

        self._feed = Feed(device, self._markers, self.capacity)
        self._cells = device.buffer(chunk_bytes(self.capacity, self._markers))
        self._results = device.buffer(self.capacity * self._rows * 4)
        self._downloads = [device.buffer(self._results.size, "MAP_READ|COPY_DST") for _ in range(2)]
        search = Search(device, nodes, self._markers)
        self.job = search.job
        scaled = search.load(book.codes, book.weights, projection)
        if pairs:
            found = device.buffer(self.capacity * (pairs.k + 1) * 8)
            shared = {"job": self.job, "results": self._results, "found": found}
            self.dispatches = search.neighbours(self._cells, self._results, found, pairs.k)
            self.dispatches += pairs.prepare(scaled, shared, self._cells, self.capacity)
        else:
            self.dispatches = search.nearest(self._cells, self._results)

    def serves(
        self, device: Device, book: Codebook, projection: Projection | None, cells: int
    ) -> bool:
        """Whether a new mapper with these arguments would be no better."""
        same = self.device is device and self._key == (book, projection, device.budget())
        return same and self.capacity >= min(cells, self._limit)

    def run(self, batches: Iterable[list[Floats]], out: Mapped) -> Iterator[int]:
        """Fill `out`, and now and then yield the number of leading rows that are done."""
        running = slice(0, 0)
        for upload, count in self._feed.chunks(batches):
            self._downloads.reverse()
            if running.stop:
                self.device.map(self._downloads[1], "READ")
            self.device.submit(
                self.job,
                count,
                self.dispatches,
                before=[(upload, self._cells, chunk_bytes(count, self._markers))],
                after=[(self._results, self._downloads[0], count * self._rows * 4)],
            )
            if running.stop:
                self._collect(self._downloads[1], running, out)
                yield running.stop
            running = slice(running.stop, running.stop + count)
        if running.stop:
            self.device.map(self._downloads[0], "READ")
            self._collect(self._downloads[0], running, out)

    def _collect(self, download: Buffer, rows: slice, out: Mapped) -> None:
        targets = [row[rows].view(np.uint32) for row in (out.node, out.distance, *out.position)]
        _core.unstage(mapped(download, np.uint32, len(targets) * len(targets[0])), targets)
        download.unmap()


class _Pairs:
    """The needs and the dispatches of project.wgsl, for one map and one setting."""

    def __init__(self, device: Device, book: Codebook, projection: Projection) -> None:
        self._device, self._positions, self._a = device, book.positions, projection.a
        self.k = k = projection.k
        nodes, markers = book.codes.shape
        parts = -(-markers // 4)
        room = min(device.budget() * _TABLE_SHARE, device.max_bytes)
        tabled = nodes**2 * 4 <= room and nodes**2 * markers <= device.max_steps
        self._table_bytes = nodes**2 * 4 if tabled else 0

        # The smallest team whose workgroup stays within the memory that every adapter has.
        entries = (SHARED_BYTES - (_LANES + 2) * _SYSTEM_BYTES) // _ENTRY_BYTES
        self._team = next((t for t in (8, 16, 32) if k * _LANES // t <= entries), _LANES)
        self._spans = spans(k, -(-k // self._team) * (parts + 3))
        self._carried = _SYSTEM_BYTES if len(self._spans) > 1 else 0

        self.fixed = self._table_bytes + nodes * (parts + 1) * 16
        self.per_cell = [(k + 1) * 8, self._carried]
        self.steps = steps_per_cell(nodes, markers, k) + (0 if tabled else k * k * markers)
        self.most_cells = MAX_GROUPS * min(_LANES // self._team, heap_lanes(device, k))

    def prepare(
        self, scaled: _core.ScaledCodes, shared: dict[str, Buffer], _cells: Buffer, capacity: int
    ) -> list[Dispatch]:
        """Send the codes and positions, fill the table, and return the dispatches."""
        device, job = self._device, shared["job"]
        codes, table = device.upload(_in_fours(scaled.codes)), device.buffer(self._table_bytes or 4)
        if self._table_bytes:
            buffers = {"job": job, "codes": codes, "new_table": table}
            tabulate = device.dispatch(
                "project.tabulate", buffers, groups_of(_LANES, len(scaled.codes))
            )
            device.submit(job, len(scaled.codes), [tabulate])
        buffers = {
            **shared,
            "codes": codes,
            "table": table,
            "positions": device.upload(_in_fours(self._positions)),
            "systems": device.buffer(capacity * self._carried or _SYSTEM_BYTES),
        }
        teams = _LANES // self._team
        constants = {
            "TEAM": self._team,
            "ENTRIES": teams * self.k,
            "AXES": self._positions.shape[1],
            "TABLED": self._table_bytes > 0,
            "A_IS_ONE": self._a == 1,
        }
        return [
            device.dispatch("project.project", buffers, groups_of(teams), span, **constants)
            for span in self._spans
        ]


class _Blender:
    """The same for a map of landmarks."""

    def __init__(self, device: Device, book: Codebook, projection: Projection) -> None:
        self._device, self._book, self.k = device, book, projection.k
        nodes, markers = book.codes.shape
        self.fixed, self.per_cell = (2 * nodes + markers) * 16, [(self.k + 1) * 8]
        self.steps = steps_per_cell(nodes, markers, self.k)
        self.most_cells = MAX_GROUPS * heap_lanes(device, self.k)

    def prepare(
        self, scaled: _core.ScaledCodes, shared: dict[str, Buffer], cells: Buffer, _capacity: int
    ) -> list[Dispatch]:
        """Send the plane, the codes in it and the positions, and return the dispatch."""
        assert self._book.blend is not None
        device, (plane, reach) = self._device, self._book.blend
        ways = _in_fours(plane)
        ways[:, 3] = scaled.factors
        buffers = {
            **shared,
            "cells": cells,
            "plane": device.upload(ways),
            "codes": device.upload(_in_fours(scaled.codes @ plane)),
            "positions": device.upload(_in_fours(self._book.positions)),
        }
        constants = {"AXES": plane.shape[1], "REACH": reach, "CLIP": _core.CLIP}
        return [device.dispatch("project.blend", buffers, groups_of(_LANES), None, **constants)]


def _in_fours(rows: Floats) -> Floats:
    return np.pad(rows, [(0, 0), (0, -rows.shape[1] % 4)])
