"""The fitted numbers that classify the cells of one sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian.chains import Forest
from cytarium.mondrian.emissions import Emissions
from cytarium.mondrian.grid import Doubles, Grid
from cytarium.mondrian.table import Signs


@dataclass(frozen=True)
class Gates:
    """The trees that vote, and what their votes are weighed with."""

    signs: Signs
    """The table, as the user wrote it."""
    limits: Doubles
    """The lowest and highest value that the user allows each marker's cuts."""
    grid: Grid
    forest: Forest
    emissions: Emissions | None = None
    """Its first rows are the table's. Any others are populations that fit none of those."""

    @property
    def rows(self) -> int:
        return len(self.signs if self.emissions is None else self.emissions.signs)

    @cached_property
    def kernel(self) -> Any:
        # A high cell is above every cut that the user allows, and a low one is below.
        limits = [
            (row, marker, *((low, np.inf) if sign > 0 else (-np.inf, high)))
            for marker, (low, high) in enumerate(self.limits)
            if np.isfinite([low, high]).any()
            for row, sign in enumerate(self.signs[:, marker])
            if sign
        ]
        return _core.mondrian.Classifier(
            self.forest, self.grid, self.emissions, self.rows, len(self.signs), limits
        )

    def probabilities(self, columns: Sequence[Floats]) -> Floats:
        """Return each row's probability (first axis) for each cell."""
        out = np.empty((self.rows, len(columns[0])), np.float32)
        self.kernel.probabilities(columns, out)
        return out

    def type_probabilities(self, columns: Sequence[Floats]) -> Floats:
        """Return the probability of each type, and then that no type fits, for each cell."""
        named = self.probabilities(columns)[: len(self.signs)]
        return np.vstack([named, np.maximum(1 - named.sum(axis=0), 0)])
