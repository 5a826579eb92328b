"""Choosing the engine for a job."""

import os
from dataclasses import dataclass

from cytarium._base.checks import one_of
from cytarium.gpu import adapters
from cytarium.som.cpu import Cpu
from cytarium.som.engine import Engine, steps_per_cell

# Importing wgpu, opening the device and compiling the shaders.
_START_SECONDS = 1.5
_BUS_BYTES_PER_SECOND = 4e9
# What an epoch waits for the device, however few its cells.
_ROUND_TRIP_SECONDS = 0.002
# One core's seconds per cell: for the nearest of 576 nodes in 24 markers, and for projecting it
# by 40 neighbours. The search skips most nodes, so it grows more slowly than the map.
_SEARCH_SECONDS, _PROJECTION_SECONDS, _GROWTH = 8e-8, 4e-7, 0.7
# A GPU's speed is a guess, so it must look this much faster.
_MARGIN = 1.25


@dataclass(frozen=True)
class Job:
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
        search = _SEARCH_SECONDS * (self.nodes * self.markers / (576 * 24)) ** _GROWTH
        core = search + self.neighbours * (self.neighbours + 40) / 3200 * _PROJECTION_SECONDS
        compute = steps_per_cell(self.nodes, self.markers, self.neighbours) / kind.steps_per_second
        size = self.cells / self.epochs * 4 * (self.markers + 4)
        sendings = 1 if size < kind.budget_mb * 1e6 else self.epochs
        busy = max(self.cells * compute, size * sendings / _BUS_BYTES_PER_SECOND)
        gpu = _START_SECONDS + self.epochs * _ROUND_TRIP_SECONDS + busy
        return bool(_MARGIN * gpu < self.cells * core / _cores())


def choose_engine(device: str, job: Job) -> Engine:
    """Return the engine that `device` asks for."""
    if one_of("device", device, ("auto", "cpu", "gpu")) == "cpu":
        return Cpu()
    if device == "auto" and not _gpu_is_faster(job):
        return Cpu()
    from cytarium.gpu.engine import Gpu

    if device == "auto":
        return Gpu(spare=Cpu())
    # A lazy frame should fail here, not when it is collected.
    adapters.best_adapter()
    return Gpu()


def _gpu_is_faster(job: Job) -> bool:
    # Looking for adapters takes time, so the job must first repay the best kind of them.
    if not job.repays(adapters.DISCRETE):
        return False
    try:
        adapter = adapters.best_adapter()
    except adapters.DeviceError:
        return False
    return adapter.automatic and job.repays(adapter.kind)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
