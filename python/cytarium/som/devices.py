"""Choosing the engine for a job."""

from dataclasses import dataclass
from typing import Literal

from cytarium._base.checks import one_of
from cytarium.som.cpu import Cpu
from cytarium.som.engine import Engine


@dataclass(frozen=True)
class Job:
    """The size of a job, which tells whether a GPU repays its start-up."""

    kind: Literal["train", "assign", "embed"]
    cells: int | None
    """Visits to cells in all; None for a stream of unknown length."""
    markers: int
    nodes: int


def choose_engine(device: str, job: Job) -> Engine:
    """Return the engine that `device` asks for."""
    one_of("device", device, ("auto", "cpu"))
    return Cpu()
