"""Finding the machine's GPUs, and what to expect of each kind."""

import os
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

from cytarium._base.checks import listing
from cytarium._base.runtime import optional


class DeviceError(RuntimeError):
    """There is no usable GPU, or it failed."""


@dataclass(frozen=True)
class Kind:
    """A class of adapters. wgpu tells neither speed nor memory, so these are modest guesses."""

    name: str
    steps_per_second: float
    """A step is one marker of one distance."""
    budget_mb: int


DISCRETE = Kind("discrete GPU", 2e12, 2000)
INTEGRATED = Kind("integrated GPU", 2e11, 500)
_UNKNOWN = Kind("unknown kind", 2e10, 500)
_SOFTWARE = Kind("software", 4e9, 500)

# Both in order of preference.
_KINDS = {"DiscreteGPU": DISCRETE, "IntegratedGPU": INTEGRATED, "": _UNKNOWN, "CPU": _SOFTWARE}
_BACKENDS = ("Vulkan", "Metal", "D3D12")

_lock = threading.Lock()
_started_by: int | None = None


@dataclass(frozen=True, eq=False)
class Adapter:
    """One GPU, as one graphics API offers it."""

    name: str
    kind: Kind
    backend: str
    handle: Any

    def __str__(self) -> str:
        return f"{self.name} ({self.kind.name}, {self.backend})"

    @property
    def automatic(self) -> bool:
        """Whether `device="auto"` may use it. OpenGL only guesses at an adapter's kind."""
        return self.kind in (DISCRETE, INTEGRATED) and self.backend in _BACKENDS

    def _rank(self) -> tuple[int, bool, str]:
        rank = list(_KINDS.values()).index(self.kind)
        return rank, self.backend != _BACKENDS[0], self.backend


def list_devices() -> list[str]:
    """Describe each adapter in a line, the best first.

    Raises DeviceError, which says what to install, if there is none.
    """
    return [str(adapter) for adapter in _adapters()]


def best_adapter() -> Adapter:
    """Return the best adapter, among those whose description holds `CYTARIUM_GPU` if it is set."""
    adapters, wanted = _adapters(), os.environ.get("CYTARIUM_GPU", "")
    for adapter in adapters:
        if wanted.casefold() in str(adapter).casefold():
            return adapter
    raise ValueError(
        f"`CYTARIUM_GPU` is {wanted!r}, which matches no adapter. "
        f"Use a part of one of {listing(map(str, adapters))}."
    )


def _adapters() -> list[Adapter]:
    global _started_by
    if _started_by not in (None, os.getpid()):
        raise DeviceError(
            "A forked process cannot use the GPU that its parent has opened. "
            'Start processes with the "spawn" method, or pass device="cpu".'
        )
    _started_by = os.getpid()
    with _lock:
        adapters = sorted(_enumerate(), key=Adapter._rank)
    if not adapters:
        raise DeviceError(
            "No GPU was found. Install your graphics card's driver; on Linux it needs Vulkan "
            "(Debian and Ubuntu: apt install libvulkan1 mesa-vulkan-drivers, or NVIDIA's driver "
            'with its Vulkan part). Or pass device="cpu".'
        )
    return adapters


@cache
def _enumerate() -> list[Adapter]:
    try:
        handles = optional("wgpu", "gpu").gpu.enumerate_adapters_sync()
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"No GPU can be used. {error}") from error
    return [
        Adapter(
            handle.info["device"],
            _KINDS.get(handle.info["adapter_type"], _UNKNOWN),
            handle.info["backend_type"],
            handle,
        )
        for handle in handles
    ]
