"""The grid of a map."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.checks import whole

Grid: TypeAlias = tuple[int, ...]

MAX_NODES = 200 * 200


def valid_grid(grid: Sequence[int]) -> Grid:
    """Return `grid` as a tuple of two or three sides."""
    if not isinstance(grid, Sequence | np.ndarray) or len(grid) not in (2, 3):
        raise ValueError(f"`grid` must have two or three sides, such as (24, 24), not {grid!r}.")
    sides = tuple(whole(f"grid[{axis}]", side, 2) for axis, side in enumerate(grid))
    if math.prod(sides) > MAX_NODES:
        raise ValueError(
            f"`grid` {sides} has {math.prod(sides):,} nodes; the limit is {MAX_NODES:,}."
        )
    return sides


def grid_positions(grid: Grid) -> Floats:
    """Return each node's whole-numbered place on the grid. The first axis varies fastest."""
    return np.ascontiguousarray(np.indices(grid[::-1], np.float32).reshape(len(grid), -1)[::-1].T)
