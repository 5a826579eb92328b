"""Cells as pixels. One pass finds the frame of the picture, and a second fills it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from cytarium import _core
from cytarium._base.cells import Cells, Floats, Frame, frames, require_markers, schema_of
from cytarium._base.checks import require_columns
from cytarium._base.groups import Codes, Doubles, Groups, distinct
from cytarium._base.names import unused
from cytarium._base.progress import progress
from cytarium._base.verb import Batches

Extent: TypeAlias = tuple[float, float, float, float]

# The limits of the axes come from every n-th cell: at most this many.
_PROBES = 1 << 16


class Raster:
    """Square images of the number of cells in each layer, and of the sums of their values."""

    def __init__(self, extent: Extent, size: int, *, layers: int = 1, values: int = 0) -> None:
        self.extent = extent
        self.counts = np.zeros((layers, size, size), np.uint32)
        self.sums = np.zeros((values, self.counts.size))

    def add(self, columns: Iterable[Floats], layers: Codes | None = None) -> None:
        """Add cells, given as x, y and their values."""
        _core.rasterize(list(columns), layers, self.extent, self.counts, self.sums)

    def dots(self, radius: float) -> tuple[Doubles, Doubles]:
        """Return one layer's counts, and the mean values in its pixels that hold cells.

        Each cell is drawn as a disc.
        """
        counts = _spread(self.counts[0].astype(np.float64), radius)
        filled = np.flatnonzero(counts > 0)
        sums = [_spread(image.reshape(counts.shape), radius).take(filled) for image in self.sums]
        return counts, np.reshape(sums, (len(sums), len(filled))) / counts.take(filled)

    def smoothed(self, width: float) -> Doubles:
        """Return the counts under a Gaussian, whose `width` is a share of the picture's."""
        places = np.linspace(0, 1, self.counts.shape[1])
        kernel = np.exp(-0.5 * ((places[:, None] - places) / width) ** 2)
        kernel[kernel < 1e-6] = 0
        kernel /= kernel.sum(axis=1).max()
        single = kernel.astype(np.float32)
        blurred: Doubles = (single @ self.counts.astype(np.float32) @ single).astype(np.float64)
        return blurred


class Canvas:
    """The cells of a picture, with their `extent` and the `groups` of their `labels`.

    Cells with a null coordinate or marker are left out, as are the very few that lie far outside.
    """

    def __init__(
        self, data: Frame, x: str, y: str, markers: Sequence[str] = (), labels: Sequence[str] = ()
    ) -> None:
        schema = schema_of(data)
        if (x, y) == ("embed_x", "embed_y") and x not in schema:
            raise ValueError(
                "The data has no column 'embed_x'. Add it with `som.embed(data)`, or name two "
                "columns with `x=` and `y=`."
            )
        self._data, self._numbers, self._labels = data, [x, y, *markers], labels
        require_columns([*self._numbers, *labels], schema)
        require_markers(data, self._numbers)
        self.x, self.y = x, y
        self.is_map = all(name.endswith(("embed_x", "embed_y", "embed_z")) for name in (x, y))
        self.total = self.placed = 0
        self._survey()

    def batches(self, groups: Groups | None = None) -> Iterator[tuple[list[Floats], Codes]]:
        """Yield x, y and the markers of some cells, and the places of their labels in `groups`."""
        with progress("Drawing cells", self.placed) as advance:
            for piece, _ in self._pieces(self._numbers):
                for rows, columns in self._finite(piece, self._numbers):
                    found = np.empty(0, np.uint32) if groups is None else groups.index(piece[rows])
                    yield columns, found
                    advance(len(columns[0]))

    def bandwidth(self, cells: float) -> float:
        """Return how far to smooth so many of the cells, as a share of the picture's width.

        This is Scott's rule, with the area that the cells fill in place of their variance.
        """
        return max(0.11 * self._filled**0.5 * float(cells) ** (-1 / 6), 0.004)

    def _pieces(self, numbers: list[str]) -> Iterator[tuple[pl.DataFrame, int]]:
        for piece in frames(self._data, distinct(numbers, self._labels)):
            gaps = any(piece.get_column(name).has_nulls() for name in numbers)
            yield piece.drop_nulls(pl.selectors.by_name(numbers)) if gaps else piece, len(piece)

    def _finite(self, piece: pl.DataFrame, numbers: list[str]) -> Batches:
        cells = Cells(piece, numbers)
        for rows, columns in cells.batches():
            if not all(np.isfinite(column).all() for column in columns):
                raise cells.not_finite(" in one batch" * isinstance(self._data, pl.LazyFrame))
            yield rows, columns

    def _survey(self) -> None:
        low, high, probes = np.full(2, np.inf), np.full(2, -np.inf), np.empty((2, 0))
        step, tallies, size = 1, [], unused("size", self._labels)
        for piece, rows in self._pieces([self.x, self.y]):
            self.total += rows
            for _, columns in self._finite(piece, [self.x, self.y]):
                low = np.minimum(low, [column.min() for column in columns])
                high = np.maximum(high, [column.max() for column in columns])
                start, self.placed = self.placed, self.placed + len(columns[0])
                while self.placed > step * _PROBES:
                    step, probes = 2 * step, probes[:, ::2]
                probes = np.hstack([probes, [column[-start % step :: step] for column in columns]])
            if self._labels:
                tallies.append(Groups(piece, self._labels).table(size))
                self.groups = Groups(pl.concat(tallies), self._labels, size)
                tallies = [self.groups.table(size)]
        if not self.placed:
            raise ValueError(f"There is no cell to draw: none has {self.x!r} and {self.y!r}.")
        self.extent = framed(low, high, probes, self.is_map)
        coarse = Raster(self.extent, 32)
        coarse.add(probes.astype(np.float32))
        shares = coarse.counts[coarse.counts > 0] / coarse.counts.sum()
        self._filled = float(np.exp(-shares @ np.log(shares))) / coarse.counts.size


def framed(low: Doubles, high: Doubles, probes: Doubles, square: bool) -> Extent:
    """Frame all cells, unless a few strays would shrink the others to a speck."""
    first, last = np.quantile(probes, [0.001, 0.999], axis=1, method="nearest")
    spans = np.full(2, (last - first).max()) if square else last - first
    reach = np.where(spans > 0, spans / 2, np.inf)
    inside = (probes >= (first - reach)[:, None]) & (probes <= (last + reach)[:, None])
    low = np.where(low >= first - reach, low, probes.min(axis=1, where=inside, initial=np.inf))
    high = np.where(high <= last + reach, high, probes.max(axis=1, where=inside, initial=-np.inf))
    centre, sides = (low + high) / 2, np.full(2, (high - low).max()) if square else high - low
    half = 0.52 * np.where(sides > 0, sides, np.maximum(1, np.abs(centre)))
    return centre[0] - half[0], centre[0] + half[0], centre[1] - half[1], centre[1] + half[1]


def _spread(image: Doubles, radius: float) -> Doubles:
    """Sum over a disc around each pixel: each of its rows is a run, built from a shorter one."""
    if not (reach := int(radius)):
        return image
    size = len(image)
    padded = np.pad(image, reach)
    run, spread = padded[:, reach:-reach].copy(), np.zeros_like(image)
    for half in range(reach + 1):
        for column in (reach - half, reach + half) if half else ():
            run += padded[:, column : column + size]
        for row in range(2 * reach + 1):
            if int(np.sqrt(radius**2 - (row - reach) ** 2)) == half:
                spread += run[row : row + size]
    return spread
