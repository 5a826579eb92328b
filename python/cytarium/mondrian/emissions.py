"""A heavy-tailed density for each row, fitted by EM and anchored on the trees' votes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian.grid import BINS, Bins, Doubles
from cytarium.mondrian.table import Signs

# A scatter matrix is blended with the typical variances: by this many cells' worth, and then by
# this part. The floor, in squared bins, keeps a pile of cells at zero from making it a spike.
_BALLAST, _SHRINK, _FLOOR = 10, 0.12, 36.0


@dataclass(frozen=True)
class Emissions:
    """All that the votes are weighed with; `Emissions` in the Rust core gives the formula."""

    means: Floats
    whitening: Floats
    sizes: Doubles
    """The cells in each row. A row with none is absent, and takes none."""
    signs: Signs
    ramps: Floats
    tolerances: Floats
    sharing: Floats
    degrees: float
    """The Student-t's degrees of freedom."""
    temper: float
    """The power that densities and sizes are raised to."""
    anchor: float
    strictness: float
    distrust: float
    slack: float
    steepness: float = 7.0

    @property
    def power(self) -> float:
        return float(self.temper * (self.degrees + self.means.shape[1]) / 2)

    @property
    def offsets(self) -> Floats:
        present = self.sizes > 0
        volumes = np.log(self.whitening.diagonal(0, 1, 2)[present], dtype=np.float64).sum(axis=1)
        offsets = np.full(len(present), -np.inf, np.float32)
        offsets[present] = self.temper * (np.log(self.sizes[present]) + volumes)
        return offsets

    @property
    def sparse(self) -> float:
        """The score that few of the training cells fall below."""
        if not (present := self.sizes > 0).any():
            return 0.0
        markers, weights = self.means.shape[1], self.sizes[present]
        scores = self.offsets[present] - self.power * np.log1p(markers / self.degrees)
        typical = np.average(scores, weights=weights)
        variance = (
            np.average((scores - typical) ** 2, weights=weights) + self.temper**2 * markers / 2
        )
        return float(typical - 3 * np.sqrt(variance))

    @classmethod
    def blank(
        cls,
        signs: Signs,
        ramps: Floats,
        tolerances: Floats,
        sharing: Floats,
        degrees: float,
        **weights: float,
    ) -> Self:
        """Return one wide density for all rows, which leaves it to the votes and the signs."""
        rows, markers = signs.shape
        means = np.full(signs.shape, BINS / 2, np.float32)
        whitening = np.tile(np.eye(markers, dtype=np.float32) * 1e-6, (rows, 1, 1))
        return cls(
            means, whitening, np.ones(rows), signs, ramps, tolerances, sharing, degrees, **weights
        )

    def moments(self, bins: Bins, shares: Floats) -> tuple[Doubles, Doubles, Doubles]:
        """Return each row's size, mean and scatter, given its `shares` (rows by cells)."""
        sizes, sums = _core.mondrian.moments(bins, shares, self)
        sums /= np.maximum(sums[:, -1:, -1:], 1e-30)
        moves = sums[:, -1, :-1]
        return sizes, self.means + moves, sums[:, :-1, :-1] - moves[:, :, None] * moves[:, None]

    def refitted(self, bins: Bins, shares: Floats, sizes: Doubles) -> Self:
        """Return the emissions after one maximization step."""
        _, means, scatters = self.moments(bins, shares)
        weights = np.sqrt(sizes) + 1e-9
        typical = np.diag(np.average(scatters.diagonal(0, 1, 2), axis=0, weights=weights))
        own = (sizes / (sizes + _BALLAST))[:, None, None] * (1 - _SHRINK)
        scatters = own * scatters + (1 - own) * typical + _FLOOR * np.eye(len(typical))
        whitening = np.tril(np.linalg.inv(np.linalg.cholesky(scatters * self.degrees)))
        return replace(
            self,
            means=means.astype(np.float32),
            whitening=whitening.astype(np.float32),
            sizes=np.where(self.sizes > 0, sizes, 0),
        )
