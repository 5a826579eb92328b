"""The cells that a map is trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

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
# Training clips values at this many times the widest marker's range beyond their own range.
_CLIP_RANGES = 50


def default_size(total: int, markers: int, nodes: int) -> int:
    """Return how many of `total` cells a map is trained on, if there are that many."""
    size = min(max(_FLOOR_CELLS, int(total * _SHARE)), _CEILING_VALUES // markers)
    return max(size, _CELLS_PER_NODE * nodes)


@dataclass(frozen=True)
class TrainingSet:
    """Cells in random order, so that any number of leading ones is a random draw too."""

    columns: Floats
    """One row per marker."""
    scale: Scale
    total: int
    """The number of cells that it was drawn from."""

    @classmethod
    def draw(
        cls,
        data: Data,
        markers: Sequence[str],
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
        return cls(shuffled, Scale.of(shuffled.T), total)

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def limits(self) -> Floats:
        """Return the range (markers x 2) that values are clipped to in training."""
        low, high = self.scale.low.astype(np.float64), self.scale.high.astype(np.float64)
        margin = _CLIP_RANGES * (high - low).max() or np.inf
        with np.errstate(over="ignore"):
            return np.column_stack([low - margin, high + margin]).astype(np.float32)

    def training_cells(self, weights: Floats) -> TrainingCells:
        """Offer these cells to an engine."""
        return TrainingCells(
            len(self), lambda count: iter([list(self.columns[:, :count])]), weights, self.limits()
        )

    def every_cell(self, data: Data, markers: Sequence[str], weights: Floats) -> TrainingCells:
        """Offer all of `data`, which these cells were drawn from, batch by batch."""

        def batches(_: int) -> Iterator[list[Floats]]:
            for piece in pieces(data, markers):
                for _rows, columns in Cells(piece, markers).batches():
                    yield columns

        return TrainingCells(self.total, batches, weights, self.limits())
