"""Refusing data that is on another scale than a model's training data.

Two things show it: most cells lie far outside the training ranges, or the cells are the training
cells over again, bent by one curve that all markers share.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.checks import listing
from cytarium._base.model import State

# A value is far out when it lies this many training ranges beyond the training range.
_RANGES = 4
# Transformed values stay under the first size; raw intensities reach past the second.
TRANSFORMED, _RAW = 15.0, 100.0
# Data is refused when more than this share of its cells is off the scale.
_BULK = 0.25
# Cells looked at, in each batch and when fitting.
_PROBES, _FIT_PROBES = 256, 4096
# A shape has this many quantiles of each marker, and takes at least so many cells.
_QUANTILES, _SHAPE_CELLS = 16, 32
# Drift changes the spread of all values by less than this factor, and their mean by less than this
# distance, which on an arcsinh scale is a tenfold change in brightness.
_GAIN, _SHIFT = 1.75, 2.3
# The share of the difference that the curve may leave, for two, three and more markers: a few fit
# some curve by chance.
_LEFT = 0.04, 0.2, 0.4


@dataclass(frozen=True)
class Shape:
    """Each marker's quantiles, and the markers' rank correlations, which no transform changes."""

    quantiles: Floats
    correlations: Floats

    @classmethod
    def of(cls, columns: Floats) -> Self:
        """Measure some cells (markers x cells)."""
        quantiles = _quantiles(columns)
        return cls(quantiles, _correlations(columns, quantiles))

    def is_bent_into(self, columns: Floats) -> bool:
        """Whether the cells are like these, but for one curve that is too strong to be drift.

        One population, or another batch, differs in its own way in each marker.
        """
        used = np.flatnonzero(np.abs(self.quantiles).max(axis=1) < TRANSFORMED)
        columns = columns[used]
        columns = columns[:, (np.abs(columns) < TRANSFORMED).all(axis=0)]
        if len(used) < 2 or len(columns.T) < _SHAPE_CELLS:
            return False
        quantiles = _quantiles(columns)
        both = self.quantiles[used].astype(np.float64), quantiles.astype(np.float64)
        narrow, wide = sorted(both, key=np.std)
        # Debris can move the outer quantiles of every marker, but not the inner ones.
        if _may_be_drift(narrow, wide) or _may_be_drift(narrow[:, 3:-3], wide[:, 3:-3]):
            return False
        curve = np.interp(narrow, np.sort(narrow, axis=None), np.sort(wide, axis=None))
        left = np.abs(wide - curve).mean()
        if left >= _LEFT[: len(used) - 1][-1] * np.abs(wide - narrow).mean():
            return False
        # Where all markers have one histogram, a curve also fits cells that are low in them all.
        # So the curve must explain how the markers differ, or their correlations must have stayed.
        if left < np.abs(wide - wide.mean(axis=0)).mean() / 3:
            return True
        pairs = np.triu_indices(len(used), 1)
        old = self.correlations[np.ix_(used, used)][pairs]
        new = _correlations(columns, quantiles)[pairs]
        return bool(2 * (old * new).sum() > (old**2 + new**2).sum() / 2 + 1 / len(columns.T))


def _may_be_drift(narrow: np.ndarray, wide: np.ndarray) -> bool:
    return bool(wide.std() <= _GAIN * narrow.std() and abs(wide.mean() - narrow.mean()) <= _SHIFT)


def _quantiles(columns: Floats) -> Floats:
    places = (2 * np.arange(_QUANTILES) + 1) * columns.shape[1] // (2 * _QUANTILES)
    return np.sort(columns)[:, places]


def _correlations(columns: Floats, quantiles: Floats) -> Floats:
    ranks = np.array(list(map(np.searchsorted, quantiles, columns)), np.float64)
    ranks -= ranks.mean(axis=1, keepdims=True)
    products = np.einsum("ik,jk->ij", ranks, ranks)
    lengths = np.sqrt(np.maximum(products.diagonal(), 1))
    return np.asarray(products / np.outer(lengths, lengths), np.float32)


@dataclass(frozen=True)
class Scale:
    """Each marker's training range, from the 0.5% to the 99.5% quantile."""

    low: Floats
    high: Floats
    raw: bool
    """Whether nearly every training cell had a value too large to be a transformed one."""
    shape: Shape | None = None
    """That of the training cells, in all the markers or the first ones. Format 1 has none."""

    @classmethod
    def of(cls, rows: Floats) -> Self:
        """Measure a random draw of the training cells, one per row."""
        columns = rows[:: -(-len(rows) // _FIT_PROBES)].T
        probes = np.sort(columns)
        tail = probes.shape[1] // 200
        low, high = probes[:, tail].copy(), probes[:, -1 - tail].copy()
        small = (np.abs(rows[:_FIT_PROBES]) < TRANSFORMED).all(axis=1).mean()
        raw = bool(np.median(high) > _RAW and small < _BULK / 2)
        return cls(low, high, raw, Shape.of(columns) if len(rows) >= _SHAPE_CELLS else None)

    def among(self, markers: list[int]) -> "Scale":
        """Return the scale of these markers alone."""
        shape = self.shape and Shape(
            self.shape.quantiles[markers], self.shape.correlations[np.ix_(markers, markers)]
        )
        raw = self.raw and bool(self.high[markers].min() > _RAW)
        return Scale(self.low[markers], self.high[markers], raw, shape)

    def state(self) -> State:
        shape = self.shape and dict(vars(self.shape))
        return {"low": self.low, "high": self.high, "raw": self.raw, "shape": shape}

    @classmethod
    def from_state(cls, state: State, markers: int) -> Self:
        if not state["low"].shape == state["high"].shape == (markers,):
            raise ValueError("the training ranges do not match the markers")
        shape = Shape(**state["shape"]) if state.get("shape") else None
        sizes = (markers, _QUANTILES), (markers, markers)
        if shape and (shape.quantiles.shape, shape.correlations.shape) != sizes:
            raise ValueError("the training quantiles do not match the markers")
        return cls(state["low"], state["high"], bool(state["raw"]), shape)


class ScaleTally:
    """Counts the cells that are off a model's scale, as batches pass."""

    def __init__(self, scale: Scale, markers: Sequence[str]) -> None:
        self._scale, self._markers = scale, markers
        low, high = scale.low.astype(np.float64), scale.high.astype(np.float64)
        # A marker that was flat in training is judged by the range of a typical one.
        spans = high - low
        typical = np.median(spans[spans > 0]) if spans.any() else np.inf
        margin = _RANGES * np.maximum(spans, typical)
        self._floor, self._ceiling = (low - margin)[:, None], (high + margin)[:, None]
        self._seen, self._off = 0, 0.0
        self._evidence, self._bent = "", False
        self._pool, self._stride = np.empty((len(markers), 0), np.float32), 1

    def add(self, columns: Sequence[Floats]) -> float:
        """Count a batch; return the share of it that is off the scale."""
        count = len(columns[0])
        step = max(count // _PROBES, 1) | 1
        probes = np.array([column[::step] for column in columns])
        far = (probes < self._floor) | (probes > self._ceiling)
        off = far.any(axis=0)
        if self._scale.raw:
            off |= (np.abs(probes) < TRANSFORMED).all(axis=0) & probes.any(axis=0)
        share = float(off.mean())
        # One batch may be one file with another transform. Sorted cells show it only together.
        pool = self._pooled(probes, step, count)
        self._look_for_bend(probes)
        if self._seen:
            self._look_for_bend(pool)
        self._seen += count
        self._off += share * count
        if share > _BULK:
            self._evidence = self._describe(probes, far)
        return share

    def refuse_bulk(self, *, total: int | None = None, least: int = 2) -> None:
        """Raise if the bulk of `total` cells (default: of those seen) is off the scale.

        Fewer than `least` cells are strays, however few the others are. Another transform is
        refused as soon as it shows.
        """
        if self._bent or (self._off >= least and self._off > _BULK * (total or self._seen)):
            raise self.error()

    def refuse_stream(self, share: float, count: int) -> None:
        """Judge a stream of unknown length after a batch of `count` cells with `share` off."""
        if count >= 4096 and share > 2 * _BULK:
            raise self.error()
        self.refuse_bulk(least=128)

    def error(self) -> ValueError:
        return ValueError(
            f"The data is on another scale than the model's: {self._evidence}. Transform it as the "
            "training data was (the same arcsinh cofactors or logicle), or fit a new model."
        )

    def _pooled(self, probes: Floats, step: int, count: int) -> Floats:
        """Add a batch to an even draw of all the cells so far, and return that."""
        pool, stride = self._pool, self._stride
        while self._seen + count > 2 * _PROBES * stride:
            pool, stride = pool[:, ::2], 2 * stride
        rows = np.arange(-self._seen % stride, count, stride)
        self._pool, self._stride = np.hstack([pool, probes[:, rows // step]]), stride
        return self._pool

    def _look_for_bend(self, cells: Floats) -> None:
        if not (shape := self._scale.shape) or not shape.is_bent_into(cells):
            return
        widest = int(np.ptp(shape.quantiles.clip(-TRANSFORMED, TRANSFORMED), axis=1).argmax())
        new, old = _quantiles(cells)[widest], shape.quantiles[widest]
        self._bent = True
        self._evidence = (
            f"the markers have all changed alike, as by another transform. Most values of "
            f"{self._markers[widest]!r} run from {new[0]:.3g} to {new[-1]:.3g}, but from "
            f"{old[0]:.3g} to {old[-1]:.3g} in training"
        )

    def _describe(self, probes: Floats, far: np.ndarray) -> str:
        counts = far.sum(axis=1)
        order = np.argsort(-counts if counts.any() else -self._scale.high, kind="stable")
        worst, others = order[0], [self._markers[i] for i in order[1:] if counts[i]]
        return (
            f"{self._markers[worst]!r} runs from {probes[worst].min():.3g} to "
            f"{probes[worst].max():.3g}, but from {self._scale.low[worst]:.3g} to "
            f"{self._scale.high[worst]:.3g} in training"
            + (f" (also {listing(others, 5)})" if others else "")
        )
