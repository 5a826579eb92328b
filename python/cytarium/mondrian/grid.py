"""The equal bins that each marker's range is split into. Cuts lie on their edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium._base.checks import real
from cytarium._base.names import match_names

Bins: TypeAlias = NDArray[np.uint8]
Doubles: TypeAlias = NDArray[np.float64]
Pins: TypeAlias = Mapping[str, float | tuple[float | None, float | None]]

BINS = 128
PLACES = np.arange(BINS)


@dataclass(frozen=True)
class Grid:
    """A value `x` is in bin `floor((x - origin) * scale)` of its marker, or in an outermost one."""

    origin: Doubles
    scale: Doubles
    bins: ClassVar[int] = BINS

    @classmethod
    def over(cls, values: Floats, limits: Doubles, *, robust: bool = True) -> Self:
        """Span the cells (rows of `values`) and the `limits` on cuts, with an edge at each pin."""
        ordered = np.sort(np.ascontiguousarray(values.T))

        def inner(skipped: int) -> Doubles:
            return ordered[:, [skipped, -1 - skipped]].T.astype(np.float64)

        low, high = inner(len(values) // 10_000 if robust else 0)
        bulk_low, bulk_high = inner(len(values) // 100)
        if robust:
            # Cells far beyond the rest share the outermost bin, and leave the others their room.
            room = np.where(bulk_high > bulk_low, 1.5 * (bulk_high - bulk_low), np.inf)
            low, high = np.maximum(low, bulk_low - room), np.minimum(high, bulk_high + room)
        given = np.where(np.isfinite(limits), limits, low[:, None])
        low, high = np.minimum(low, given.min(axis=1)), np.maximum(high, given.max(axis=1))
        scale = (BINS - 4) / np.where(high > low, high - low, np.maximum(np.abs(low), 1))
        pinned = limits[:, 1] - limits[:, 0] < 1 / scale
        edge = np.where(pinned, given.mean(axis=1), low)
        return cls(edge - (np.round((edge - low) * scale) + 2) / scale, scale)

    def binned(self, values: Floats) -> Bins:
        """Return the bin of each value, with a row per cell."""
        with np.errstate(over="ignore"):
            places = (values - self.origin.astype(np.float32)) * self.scale.astype(np.float32)
        return np.clip(places, 0, BINS - 1, out=places).astype(np.uint8, order="C")

    def value(self, edge: Any, marker: Any = slice(None)) -> Any:
        """Return where an edge lies in the data's units. The centre of bin `b` is at `b + 0.5`."""
        return self.origin[marker] + edge / self.scale[marker]

    def bounds(self, limits: Doubles) -> list[tuple[int, int]]:
        """Return the lowest and highest edge within each marker's `limits`."""
        edges = np.clip((limits - self.origin[:, None]) * self.scale[:, None], 1, BINS - 1)
        low, high = np.ceil(edges[:, 0] - 1e-6), np.floor(edges[:, 1] + 1e-6)
        return [(int(min(a, b)), int(b)) for a, b in zip(low, high, strict=True)]


def histograms(bins: Bins) -> NDArray[np.int64]:
    """Count the cells in each bin, with a row per marker."""
    return np.stack([np.bincount(column, minlength=BINS) for column in bins.T])


def smoother(width: float) -> Doubles:
    """Return the matrix that spreads each bin's count as a Gaussian with a peak of 1."""
    return np.asarray(np.exp(-0.5 * ((PLACES[:, None] - PLACES) / width) ** 2))


def read_limits(cuts: Pins | None, markers: Sequence[str]) -> Doubles:
    """Return the lowest and highest value that the user allows each marker's cuts."""
    limits = np.tile([-np.inf, np.inf], (len(markers), 1))
    if cuts is None:
        return limits
    if not isinstance(cuts, Mapping) or not all(isinstance(name, str) for name in cuts):
        raise ValueError(
            f"`cuts` must map markers to values or ranges, as {{'CD4': 2.0, 'CD8': (1.5, 2.5)}}, "
            f"not {cuts!r}."
        )
    try:
        matched = match_names(cuts, markers, "`cuts`")
    except ValueError as error:
        raise ValueError(f"Only a marker with a sign in the table can be cut. {error}") from None
    for name, marker in matched.items():
        given, argument = cuts[name], f"cuts[{name!r}]"
        ends = list(given) if isinstance(given, tuple | list) else [given, given]
        if len(ends) != 2:
            raise ValueError(f"`{argument}` must be a value or (lowest, highest), not {given!r}.")
        row = limits[markers.index(marker)]
        for side, end in enumerate(ends):
            if end is not None and end != row[side]:
                row[side] = real(argument, end, -1e30, 1e30)
        if row[0] > row[1]:
            raise ValueError(f"`{argument}` must have its lowest value first, not {given!r}.")
    return limits
