"""The cells that a map is trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base import sampling
from cytarium._base.cells import Cells, Data, Floats, pieces
from cytarium._base.scale import Scale
from cytarium._engine.interface import TrainingCells

# The set is every cell up to a floor, then a share of them, up to a ceiling in values (24 MB).
_FLOOR_CELLS = 100_000
_SHARE = 0.1
_CEILING_VALUES = 6_000_000
# A large map or a wide panel gets at least this many cells per node, whatever they take.
_CELLS_PER_NODE = 25
# A marker's range leaves out this share of the cells at each end, judged on so many cells.
_TAIL, _PROBES = 0.02, 4096
# A value is wild when it lies this many times the widest marker's range beyond its own range.
_WILD_RANGES = 10


def default_size(total: int, markers: int, nodes: int) -> int:
    """Return how many of `total` cells a map is trained on, if there are that many."""
    size = min(max(_FLOOR_CELLS, int(total * _SHARE)), _CEILING_VALUES // markers)
    return max(size, _CELLS_PER_NODE * nodes)


@dataclass(frozen=True)
class TrainingSet:
    """Cells in random order, so that any number of leading ones is a random draw too.

    Cells with a wild value are left out, since each would draw nodes to itself.
    """

    columns: Floats
    """One row per marker."""
    weights: Floats
    limits: Floats
    """The lowest and highest value that is not wild (markers x 2)."""
    scale: Scale
    total: int
    """The number of cells that it was drawn from."""

    @classmethod
    def draw(
        cls,
        data: Data,
        markers: Sequence[str],
        weights: Floats,
        nodes: int,
        *,
        seed: int,
        size: int | None = None,
        by: str | None = None,
    ) -> Self:
        """Draw `size` cells (default: by the data's size), the same number from each group `by`."""
        groups = None if by is None else sampling.groups_of(data, by)
        total = sampling.count_cells(data) if groups is None else int(groups.sizes.sum())
        if total == 0:
            raise ValueError("The data is empty: there are no cells to train on.")
        if size is None:
            size = default_size(total, len(markers), nodes)
        if groups is None:
            columns = sampling.take_columns(data, markers, sampling.choose(total, size, seed))
            order = np.arange(columns.shape[1])
        else:
            # A group smaller than its share repeats its cells, so it starves no other group.
            share = max(min(size, total) // len(groups), 1)
            columns, group = sampling.draw_per_group(data, markers, groups, share, seed)
            order = np.concatenate([np.resize(rows, share) for rows in sampling.members(group)])
        np.random.default_rng((seed, 0, 1)).shuffle(order)
        shape = (len(markers), len(order))
        shuffled = columns if columns.shape == shape else np.empty(shape, np.float32)
        for column, out in zip(columns, shuffled, strict=True):
            out[:] = column.take(order)
        limits = _limits(shuffled[:, :_PROBES], weights)
        if 0 < len(wild := _wild_rows(list(shuffled), limits)) < len(order):
            shuffled = np.ascontiguousarray(np.delete(shuffled, wild, axis=1))
        return cls(shuffled, weights, limits, Scale.of(shuffled.T), total)

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def training_cells(self) -> TrainingCells:
        """Offer these cells to an engine."""
        return TrainingCells(
            len(self),
            lambda count: iter([list(self.columns[:, :count])]),
            self.weights,
            self.limits,
        )

    def every_cell(self, data: Data, markers: Sequence[str]) -> TrainingCells:
        """Offer all of `data`, which these cells were drawn from, batch by batch."""

        def batches(_: int) -> Iterator[list[Floats]]:
            for piece in pieces(data, markers):
                for _rows, columns in Cells(piece, markers).batches():
                    if len(wild := _wild_rows(columns, self.limits)):
                        # An engine counts on the total, so a drawn cell stands in.
                        tame = np.array(columns)
                        tame[:, wild] = self.columns[:, :1]
                        yield list(tame)
                    else:
                        yield columns

        return TrainingCells(self.total, batches, self.weights, self.limits)


def _limits(probes: Floats, weights: Floats) -> Floats:
    ordered, tail = np.sort(probes).astype(np.float64), int(_TAIL * probes.shape[1])
    low, high = ordered[:, tail], ordered[:, -1 - tail]
    # The widest range counts both as it is and as distances weigh it.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        widest = np.fmin((high - low).max(), ((high - low) * weights).max() / weights)
        margin = np.where(widest > 0, _WILD_RANGES * widest, np.inf)
        return np.column_stack([low - margin, high + margin]).astype(np.float32)


def _wild_rows(columns: Sequence[Floats], limits: Floats) -> NDArray[np.intp]:
    beyond = [
        (column < low) | (column > high)
        for column, (low, high) in zip(columns, limits, strict=True)
        if column.min() < low or column.max() > high
    ]
    return np.flatnonzero(np.any(beyond, axis=0))
