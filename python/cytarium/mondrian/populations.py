"""The populations that valleys set apart. They are found without the table."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian.grid import Doubles, Indices, Mask
from cytarium.mondrian.priors import DEEP, SIGNIFICANT

_MOST = 200
# Fewer cells than this count as this many, or they could show no valley at all.
_FEW = 200


def are_intensities(places: Floats, zero: Doubles) -> bool:
    """Whether a value of 0 means no signal, as it does unless the markers have been centred."""
    return bool(
        np.quantile((places.mean(axis=1) - zero) / (places.std(axis=1) + 1e-9), 0.75) > 0.25
    )


@dataclass(frozen=True)
class Populations:
    """Groups of cells with no valley in any marker."""

    of_cell: Indices
    sizes: Indices
    medians: Doubles
    """Populations by markers, in bins."""
    deviations: Doubles
    """The distance from the median to the 16% quantile (first axis), and to the 84% one."""

    @classmethod
    def find(cls, places: Floats, smoothing: Doubles, zero: Doubles | None, depth: float) -> Self:
        """Split the cells at the deepest valley under `depth`, then each side, and so on.

        `places` is markers by cells, and `zero` is the place of no signal, if that is known.
        """
        found, (low, medians, high) = _core.populations(
            places,
            smoothing=smoothing,
            weight=max(1, _FEW / places.shape[1]),
            depth=depth,
            errors=SIGNIFICANT,
            zero=None if zero is None else zero.tolist(),
            deep=DEEP,
            most=_MOST,
        )
        of_cell = found.astype(np.intp)
        return cls(
            of_cell, np.bincount(of_cell), medians, np.array([medians - low, high - medians])
        )

    @property
    def centre(self) -> Doubles:
        return np.asarray(np.average(self.medians, axis=0, weights=self.sizes))

    def among(self, kept: Mask) -> Self:
        """Keep some populations. `of_cell` still numbers them all."""
        medians, deviations = self.medians[kept], self.deviations[:, kept]
        return replace(self, sizes=self.sizes[kept], medians=medians, deviations=deviations)

    def plain(self, zero: Doubles | None, floor: float) -> Self:
        """Drop the specks, and raise what compensation has put far below `zero`."""
        seen = self.among(self.sizes >= min(20, self.sizes.max()))
        if zero is None:
            return seen
        least = np.where(seen.centre > zero, zero - seen.flanks(floor).mean(axis=0), -np.inf)
        return replace(seen, medians=np.maximum(seen.medians, least))

    def flanks(self, floor: float) -> Doubles:
        """Return each marker's usual standard deviation below (first axis) and above a peak."""
        variances = np.average(self.deviations**2, axis=1, weights=np.sqrt(self.sizes))
        return np.asarray(np.sqrt(variances + floor**2))
