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
_REACH = 60
_SHIFTS, _GAINS = np.arange(-_REACH, _REACH + 1.0), np.linspace(-0.6, 0.6, 25)
_TRIED = np.stack(np.meshgrid(_SHIFTS, _GAINS), axis=-1).reshape(-1, 2)
# A transform of this length holds a histogram at every shift without wrapping round.
_PERIOD = 2 * BINS
# Samples matched at one time, which bounds the working memory.
_BLOCK = 32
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
        moves = np.empty((*counts.shape[:2], 2))
        # A weak pull toward no move, and a heavy-tailed one that a small sample feels most.
        pull, caution = 0.1 * ((_TRIED / _WIDEST) ** 2).sum(axis=1), 0.005 + 3 / sizes[:, None]
        for marker, (shape, spread) in enumerate(zip(self.shapes, self.spreads, strict=True)):
            peaks = [_stretched(peak) for peak in _peaks(shape)]
            unusual = np.log1p((_TRIED / spread) ** 2 / 4).sum(axis=1)
            for start in range(0, len(shapes), _BLOCK):
                block = slice(start, start + _BLOCK)
                match = _match(shapes[block, marker], peaks) - pull - caution[block] * unusual
                moves[block, marker] = _TRIED[match.argmax(axis=1)]
        return moves


def _stretched(peak: Doubles) -> NDArray[np.complex128]:
    """Return the conjugate spectrum of a peak at each gain, moved by the lowest shift."""
    sources = _MIDDLE + (np.arange(-_REACH, BINS + _REACH) - _MIDDLE) * np.exp(-_GAINS[:, None])
    padded = np.zeros((len(_GAINS), _PERIOD))
    padded[:, : sources.shape[1]] = np.interp(sources, PLACES, peak, 0, 0)
    return np.fft.rfft(np.roll(padded, -2 * _REACH, axis=1) * np.exp(-_GAINS[:, None] / 2)).conj()


def _match(shapes: Doubles, peaks: list[NDArray[np.complex128]]) -> Doubles:
    """Return each shape's summed squared overlap with the peaks, for each move that is tried."""
    spectra = np.fft.rfft(shapes, _PERIOD)[:, None]
    match = np.zeros((len(shapes), len(_GAINS), len(_SHIFTS)))
    for peak in peaks:
        match += np.fft.irfft(spectra * peak)[..., : len(_SHIFTS)] ** 2
    return match.reshape(len(shapes), -1)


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
