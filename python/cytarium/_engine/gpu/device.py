"""An open GPU: its limits, buffers and shaders. No other module calls wgpu."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._engine.gpu.adapters import Adapter, DeviceError, best_adapter

Buffer: TypeAlias = Any
Copy: TypeAlias = tuple[Buffer, Buffer, int]
"""From, to, and the number of leading bytes."""

TILE = _core.TILE

# Loop iterations in one invocation. Mesa's software device silently stops looping at 65,535.
MAX_ITERATIONS = 30_000
# Workgroups along one axis of a dispatch, and bytes of workgroup memory, that WebGPU guarantees.
MAX_GROUPS, SHARED_BYTES = 65_535, 16_384

# A desktop's watchdog resets a GPU that spends two seconds on one submission. This leaves room
# for an adapter that is far slower than the guess for its kind.
_SUBMISSION_SECONDS = 0.05

# The shaders give each buffer the same number in every file.
_BINDINGS = (
    "job", "span", "cells", "results", "factors", "blocks", "found", "codes", "positions",
    "new_table", "table", "systems", "ranges", "totals", "plane",
)  # fmt: skip

_lock = threading.Lock()


@dataclass(frozen=True)
class Dispatch:
    """A shader with its buffers, ready to dispatch."""

    pipeline: Any
    bindings: Any
    groups: Callable[[int], tuple[int, ...]]
    """From a number of cells to the workgroups along each axis."""


class Device:
    """An adapter in use. Threads may share it, each with buffers of its own."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.handle = adapter.handle.request_device_sync()
        limits = self.handle.limits
        self.max_bytes: int = min(
            limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 2**31 - 4
        )
        self.shared_bytes: int = limits["max-compute-workgroup-storage-size"]
        self.max_steps = int(adapter.kind.steps_per_second * _SUBMISSION_SECONDS)
        self._module = cache(self._parse)
        self._pipeline = lru_cache(64)(self._compile)

    def budget(self) -> int:
        """Return the bytes that one job's buffers may take in all."""
        text = os.environ.get("CYTARIUM_GPU_MEMORY") or str(self.adapter.kind.budget_mb)
        if not text.strip().isdecimal():
            raise ValueError(
                f"`CYTARIUM_GPU_MEMORY` must be a whole number of MB, such as 30, not {text!r}."
            )
        return int(text) * 10**6

    def capacity(self, fixed: int, per_cell: Sequence[int], most: int) -> int:
        """Return how many cells, up to `most`, a chunk holds within the budget.

        The job takes `fixed` bytes, and has a buffer for each size in `per_cell`.
        """
        cells = min((self.budget() - fixed) // sum(per_cell), self.max_bytes // max(per_cell))
        if cells < TILE:
            needed = (fixed + TILE * sum(per_cell)) // 10**6 + 1
            raise DeviceError(
                f"This job needs {needed:,} MB on the GPU; it may take {self.budget() // 10**6:,}. "
                'Raise CYTARIUM_GPU_MEMORY, or pass device="cpu".'
            )
        return max(min(cells // TILE * TILE, most), 1)

    def buffer(self, size: int, usage: str = "STORAGE|COPY_SRC|COPY_DST") -> Buffer:
        """Return a buffer of zeros."""
        return self.handle.create_buffer(size=size, usage=usage)

    def upload(self, values: NDArray[Any], usage: str = "STORAGE") -> Buffer:
        """Return a buffer that holds `values`."""
        buffer = self.buffer(-(-values.nbytes // 16) * 16, f"{usage}|COPY_DST")
        self.write(buffer, values)
        return buffer

    def write(self, buffer: Buffer, values: NDArray[Any]) -> None:
        """Put `values` at the start of `buffer`, in time for the next submission."""
        self.handle.queue.write_buffer(buffer, 0, np.ascontiguousarray(values))

    def dispatch(
        self,
        entry: str,
        buffers: Mapping[str, Buffer],
        groups: Callable[[int], tuple[int, ...]],
        span: tuple[int, int] | None = None,
        **constants: float,
    ) -> Dispatch:
        """Bind `buffers` to `entry`, which is written as "file.function"."""
        pipeline = self._pipeline(entry, **constants)
        if span is not None:
            buffers = {**buffers, "span": self.upload(np.array(span, np.uint32), "UNIFORM")}
        entries = [
            {"binding": _BINDINGS.index(name), "resource": {"buffer": buffer}}
            for name, buffer in buffers.items()
        ]
        layout = pipeline.get_bind_group_layout(0)
        return Dispatch(
            pipeline, self.handle.create_bind_group(layout=layout, entries=entries), groups
        )

    def submit(
        self,
        job: Buffer,
        cells: int,
        dispatches: Sequence[Dispatch] = (),
        *,
        before: Sequence[Copy] = (),
        after: Sequence[Copy] = (),
        clear: Sequence[Buffer] = (),
    ) -> None:
        """Start `dispatches` on so many `cells`, between two sets of copies, and then `clear`."""
        encoder = self.handle.create_command_encoder()
        for source, target, size in before:
            encoder.copy_buffer_to_buffer(source, 0, target, 0, size)
        if dispatches:
            compute = encoder.begin_compute_pass()
            for dispatch in dispatches:
                compute.set_pipeline(dispatch.pipeline)
                compute.set_bind_group(0, dispatch.bindings)
                compute.dispatch_workgroups(*dispatch.groups(cells))
            compute.end()
        for source, target, size in after:
            encoder.copy_buffer_to_buffer(source, 0, target, 0, size)
        for buffer in clear:
            encoder.clear_buffer(buffer)
        commands = encoder.finish()
        # This comes last because it raises on a lost device, where submitting would abort.
        self.write(job, np.array([cells], np.uint32))
        self.handle.queue.submit([commands])

    def map(self, buffer: Buffer, mode: str) -> None:
        """Wait until the GPU is done with `buffer`, and open it for "READ" or "WRITE"."""
        _wait(buffer.map_async(mode))

    def finish(self) -> None:
        """Wait for all that was submitted."""
        _wait(self.handle.queue.on_submitted_work_done_async())

    def _parse(self, file: str) -> Any:
        return self.handle.create_shader_module(label=file, code=_core.shaders()[file])

    def _compile(self, entry: str, **constants: float) -> Any:
        file, function = entry.split(".")
        stage = {"module": self._module(file), "entry_point": function, "constants": constants}
        return self.handle.create_compute_pipeline(label=entry, layout="auto", compute=stage)


def mapped(buffer: Buffer, dtype: type[np.generic], count: int = -1) -> NDArray[Any]:
    """View a mapped buffer. The view dangles once that is unmapped, so never give it a name."""
    # wgpu's public `write_mapped` copies on one thread. The version is pinned for this call.
    return np.frombuffer(buffer._experimental_get_mapped_range(), dtype, count)


def spans(total: int, iterations_each: int, unit: int = 1) -> list[tuple[int, int]]:
    """Split `total` items into runs of whole units that one dispatch can loop over."""
    size = max(MAX_ITERATIONS // iterations_each, 1) * unit
    return [(first, min(first + size, total)) for first in range(0, total, size)]


def groups_of(size: int, *others: int) -> Callable[[int], tuple[int, ...]]:
    """Dispatch a workgroup for each `size` cells, times `others` on the other axes."""
    return lambda cells: (-(-cells // size), *others)


def open_device() -> Device:
    """Return the best adapter's device, which is opened once."""
    adapter = best_adapter()
    with _lock, failures(adapter):
        try:
            return _open(adapter)
        except RuntimeError as error:
            raise _failure(adapter, error) from error


@contextmanager
def failures(adapter: Adapter) -> Iterator[None]:
    """Turn wgpu's errors into a DeviceError. The next job then opens the device anew."""
    import wgpu

    try:
        yield
    except (wgpu.GPUError, _Unfinished) as error:
        _open.cache_clear()
        raise _failure(adapter, error) from error


_open = lru_cache(1)(Device)


class _Unfinished(Exception):
    """Work that was waited for ended in an error."""


def _failure(adapter: Adapter, error: Exception) -> DeviceError:
    cause = " ".join(str(error).split())
    return DeviceError(f'The GPU {adapter} failed: {cause}. Try again, or pass device="cpu".')


def _wait(promise: Any) -> None:
    try:
        promise.sync_wait()
    except KeyboardInterrupt:
        # The promise owns a callback that wgpu is yet to call. Submissions are short.
        promise.sync_wait()
        raise
    except RuntimeError as error:
        raise _Unfinished(error) from error
