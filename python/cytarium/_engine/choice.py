"""Choosing the engine for a job."""

import os
from dataclasses import dataclass

from cytarium._base.checks import one_of
from cytarium._engine.cpu import Cpu
from cytarium._engine.gpu import adapters
from cytarium._engine.interface import Engine, steps_per_cell

# Importing wgpu, opening the device and compiling the shaders.
_START_SECONDS = 1.5
_BUS_BYTES_PER_SECOND = 6e9
# What an epoch waits for the device, however few its cells.
_ROUND_TRIP_SECONDS = 0.002
# One core's seconds per cell: for the nearest of 576 nodes in 24 markers, and for the pairs of
# 40 neighbours. The search skips most nodes, so it grows by a power of the map's size.
_SEARCH_SECONDS, _PAIRS_SECONDS, _GROWTH = 8e-8, 4e-7, 0.7
# Finding the neighbours takes this many searches for the nearest.
_NEIGHBOUR_SEARCHES = 4
# Speed grows by this power of the number of logical cores, since they share units and memory.
_SCALING = 0.85
# A GPU's speed is a guess, so it must look this much faster.
_MARGIN = 1.25


@dataclass(frozen=True)
class Workload:
    """The size of a job, which tells whether a GPU repays its start-up."""

    cells: int | None
    """Visits to cells in all; None for a stream of unknown length."""
    markers: int
    nodes: int
    neighbours: int = 0
    """The k of an embedding."""
    epochs: int = 1

    def repays(self, kind: adapters.Kind) -> bool:
        """Whether a GPU of `kind` should be clearly faster than the cores, start-up included.

        This depends on neither the cap on threads nor earlier calls, so that a job always gets
        the same device, and so the same bits.
        """
        if self.cells is None:
            return False
        return _MARGIN * self._gpu_seconds(self.cells, kind) < self._cpu_seconds(self.cells)

    def _cpu_seconds(self, cells: int) -> float:
        each = _SEARCH_SECONDS * (self.nodes * self.markers / (576 * 24)) ** _GROWTH
        if self.neighbours:
            each = _NEIGHBOUR_SEARCHES * each + _PAIRS_SECONDS * (self.neighbours / 40) ** 2
        return float(cells * each / _cores() ** _SCALING)

    def _gpu_seconds(self, cells: int, kind: adapters.Kind) -> float:
        steps = cells * steps_per_cell(self.nodes, self.markers, self.neighbours)
        size = cells / self.epochs * 4 * (self.markers + 4)
        sent = size if size < kind.budget_mb * 1e6 else size * self.epochs
        busy = max(steps / kind.steps_per_second, sent / _BUS_BYTES_PER_SECOND)
        return _START_SECONDS + self.epochs * _ROUND_TRIP_SECONDS + busy


def choose_engine(device: str, workload: Workload) -> Engine:
    """Return the engine that `device` asks for."""
    if one_of("device", device, ("auto", "cpu", "gpu")) == "cpu":
        return Cpu()
    if device == "auto" and not _gpu_is_faster(workload):
        return Cpu()
    from cytarium._engine.gpu.engine import Gpu

    if device == "auto":
        return Gpu(spare=Cpu())
    # A lazy frame should fail here, not when it is collected.
    adapters.best_adapter()
    return Gpu()


def _gpu_is_faster(workload: Workload) -> bool:
    # Looking for adapters takes time, so the job must first repay the best kind of them.
    if not workload.repays(adapters.DISCRETE):
        return False
    try:
        adapter = adapters.best_adapter()
    except adapters.DeviceError:
        return False
    return adapter.automatic and workload.repays(adapter.kind)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
