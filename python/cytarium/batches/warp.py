"""Each batch's correction, as the arrays that the kernels read; see rust/core/src/batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._base.groups import Codes, Doubles
from cytarium._base.model import State

_PER_BATCH = "measured", "weights", "means", "spreads", "shifts", "slopes"


@dataclass(frozen=True)
class Warp:
    """A curve for each batch and marker, then a move for each batch and population."""

    knots: Floats
    """Markers x knots: values on the common scale."""
    limits: Floats
    """Markers x 2: a cell beyond these moves as one on them does."""
    measured: Floats
    """Batches x markers x knots: how each batch measures the knots."""
    weights: Floats
    """Batches x populations: their frequencies."""
    means: Floats
    """Batches x populations x markers, like the rest: where the curves leave the populations."""
    spreads: Floats
    shifts: Floats
    slopes: Floats
    freedom: ClassVar[float] = 20.0
    """The degrees of freedom of a population's Student-t distribution."""

    @classmethod
    def of(cls, **arrays: NDArray[np.floating]) -> Self:
        return cls(**{name: np.array(array, np.float32) for name, array in arrays.items()})

    @classmethod
    def from_state(cls, state: State, batches: int, markers: int) -> Self:
        warp = cls.of(**state)
        knots, populations = warp.knots.shape[1], warp.weights.shape[1]
        shapes = [(markers, knots), (markers, 2), (batches, markers, knots), (batches, populations)]
        shapes += [(batches, populations, markers)] * 4
        if [array.shape for array in vars(warp).values()] != shapes:
            raise ValueError("the correction does not match its batches and markers")
        return warp

    def plus_last(self, other: Self) -> Self:
        """Return this warp with the last batch of `other`, which has the same knots."""
        arrays = {
            name: np.concatenate([getattr(self, name), getattr(other, name)[-1:]])
            for name in _PER_BATCH
        }
        return replace(self, **arrays)

    def moments(self, columns: Sequence[Floats], batches: Codes) -> tuple[Doubles, ...]:
        """Return each population's size, means and variances in each batch, after the curves."""
        sums = _core.batch_moments(self, columns, batches)
        sizes = sums[..., :1] + 1e-6
        first, second = np.split(sums[..., 1:] / sizes, 2, axis=-1)
        return sizes, self.means + first, np.maximum(second - first**2, 0)

    def correct(self, columns: Sequence[Floats], batches: Codes, out: Sequence[Floats]) -> None:
        _core.correct_batches(self, columns, batches, self.shifts, self.slopes, out)
