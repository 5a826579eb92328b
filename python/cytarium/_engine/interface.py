"""What a device must offer. The schedule, the checks and the chunking lie above this."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium._base.verb import Batches

Nodes: TypeAlias = NDArray[np.uint32]

# From codes and a number of leading training cells to their totals: one row of sums per marker,
# then a row of counts, with a column per node.
Epoch: TypeAlias = Callable[[Floats, int], NDArray[np.float64]]


class Blend(NamedTuple):
    """How cells are placed among landmarks. rust/core/src/embed/blend.rs gives the formula."""

    plane: Floats
    """Turns what the landmarks leave of a cell's weighted markers into a step (markers x axes)."""
    reach: float
    """Landmarks much further than this from a cell's place have little say in it."""


@dataclass(frozen=True, eq=False)
class Codebook:
    """A map as the kernels see it. The distance is `|weights * (cell - code)|`."""

    codes: Floats
    weights: Floats
    positions: Floats
    blend: Blend | None = None
    """Takes the place of the EmbedSOM projection."""
    prepared: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """What engines derive from the arrays and keep between calls."""


@dataclass(frozen=True)
class Projection:
    """The settings of an embedding, with `1 <= n <= k <=` the number of nodes."""

    n: int
    k: int
    a: float
    b: float | None
    """The decay of the smooth weights, or None for the paper's."""


@dataclass(frozen=True)
class Mapped:
    """The arrays that an engine fills, with one value per cell in each row."""

    node: Nodes
    distance: Floats
    position: Floats
    """A row per axis; none when only assigning."""

    @classmethod
    def empty(cls, cells: int, axes: int = 0) -> Self:
        return cls(
            np.empty(cells, np.uint32),
            np.empty(cells, np.float32),
            np.empty((axes, cells), np.float32),
        )


@dataclass(frozen=True)
class TrainingCells:
    """The cells that epochs walk over, all finite."""

    total: int
    batches: Callable[[int], Iterator[list[Floats]]]
    """Yields the first so many cells, as batches of marker columns."""
    weights: Floats
    limits: Floats
    """Each marker's lowest and highest value (markers x 2); sums take clipped values."""


def steps_per_cell(nodes: int, markers: int, k: int) -> int:
    """Estimate a GPU's work for one cell, in markers of a distance. `k` is 0 for assigning."""
    return nodes * (markers + 2) + k * (400 + 12 * k)


class Engine(Protocol):
    """The kernels of one device."""

    def map_cells(
        self, book: Codebook, projection: Projection | None, batches: Batches, out: Mapped
    ) -> None:
        """Assign every batch, and embed it too if there is a `projection`.

        The batches cover the rows of `out` in order. Raises `_core.NotFinite` for such a value,
        before asking for the next batch.
        """

    def training(self, cells: TrainingCells, nodes: int) -> AbstractContextManager[Epoch]:
        """Hold `cells` for one fit of a map with `nodes` nodes."""
