"""A first guess at each sample's shift and gain, from one marker's histogram at a time.

A histogram is compared with the cohort's peak by peak, each with a free height. So a sample may
have more or less of a population, or none, and not be moved for it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cytarium.mondrian.grid import BINS, PLACES, Doubles, Grid, smoother

_MIDDLE = (BINS - 1) / 2
# The shifts, in bins, and the log gains that are tried.
_SHIFTS, _GAINS = (
    axis.ravel() for axis in np.meshgrid(np.arange(-60.0, 61), np.linspace(-0.6, 0.6, 25))
)
_WIDEST, _NARROWEST = np.array([40, 0.6]), np.array([1.5, 0.02])
_SMOOTHING = smoother(2)


@dataclass(frozen=True)
class Template:
    """The cohort's typical histograms, and how far its samples stray from them."""

    grid: Grid
    shapes: Doubles
    """The square root of each marker's histogram."""
    spreads: Doubles
    """The usual size of each marker's shift, in bins, and of its log gain."""

    @classmethod
    def of(cls, grid: Grid, counts: NDArray[np.int64]) -> Self:
        """Learn from the histograms `counts` on `grid`: samples by markers by bins."""
        shapes, sizes = _shapes(counts), counts[:, 0].sum(axis=1)
        weights = np.sqrt(np.minimum(sizes, 5000))
        likeness = np.einsum("smb,tmb,t->sm", shapes, shapes, weights) * weights[:, None] ** 0.2
        central = shapes[likeness.argmax(axis=0), np.arange(counts.shape[1])]
        template = cls(grid, central, np.tile(_WIDEST, (len(central), 1)))
        for _ in range(2):
            moves = template._moves(counts)
            moves -= np.median(moves, axis=0)
            sources = _MIDDLE + moves[..., :1] + np.exp(moves[..., 1:]) * (PLACES - _MIDDLE)
            aligned = _read(shapes, sources) ** 2 * np.exp(moves[..., 1:])
            spreads = np.clip(1.5 * np.median(np.abs(moves), axis=0), _NARROWEST, _WIDEST)
            template = cls(grid, np.sqrt(np.average(aligned, axis=0, weights=weights)), spreads)
        return template

    def register(self, counts: NDArray[np.int64]) -> tuple[Doubles, Doubles]:
        """Return each sample's offset and gain: its values are `offset + gain * the cohort's`."""
        moves = self._moves(counts)
        gains, middle = np.exp(moves[..., 1]), self.grid.value(BINS / 2)
        return middle + moves[..., 0] / self.grid.scale - gains * middle, gains

    def _moves(self, counts: NDArray[np.int64]) -> Doubles:
        shapes, sizes = _shapes(counts), counts[:, 0].sum(axis=1)
        tried = np.c_[_SHIFTS, _GAINS]
        sources = _MIDDLE + (PLACES - _MIDDLE - _SHIFTS[:, None]) * np.exp(-_GAINS[:, None])
        moves = np.empty((*counts.shape[:2], 2))
        for marker, (shape, spread) in enumerate(zip(self.shapes, self.spreads, strict=True)):
            match = np.zeros((len(counts), len(tried)))
            for peak in _peaks(shape):
                moved = np.interp(sources, PLACES, peak, 0, 0) * np.exp(-_GAINS[:, None] / 2)
                match += np.einsum("sb,tb->st", shapes[:, marker], moved) ** 2
            # A weak pull toward no move, and a heavy-tailed one that a small sample feels most.
            match -= 0.1 * ((tried / _WIDEST) ** 2).sum(axis=1)
            unusual = np.log1p((tried / spread) ** 2 / 4).sum(axis=1)
            moves[:, marker] = tried[
                (match - (0.005 + 3 / sizes[:, None]) * unusual).argmax(axis=1)
            ]
        return moves


def _shapes(counts: NDArray[np.int64]) -> Doubles:
    smooth = np.einsum("smb,bc->smc", counts.astype(np.float64), _SMOOTHING)
    return np.asarray(np.sqrt(smooth / smooth.sum(axis=2, keepdims=True)))


def _read(shapes: Doubles, places: Doubles) -> NDArray[Any]:
    pairs = zip(shapes.reshape(-1, BINS), places.reshape(-1, BINS), strict=True)
    return np.reshape([np.interp(at, PLACES, shape, 0, 0) for shape, at in pairs], shapes.shape)


def _peaks(shape: Doubles) -> list[Doubles]:
    """Split a shape at its valleys, into parts of unit length."""
    beside = np.minimum(np.maximum.accumulate(shape), np.maximum.accumulate(shape[::-1])[::-1])
    lowest = (shape <= np.roll(shape, 1)) & (shape < np.roll(shape, -1))
    part = np.cumsum(lowest & (shape < 0.85 * beside) & (beside > 0.1 * shape.max()))
    parts = [shape * (part == index) for index in range(part[-1] + 1)]
    return [piece / np.linalg.norm(piece) for piece in parts if (piece**2).sum() > 1e-3]
