"""Refusing data that is plainly on another scale than a model's training data."""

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
_TRANSFORMED, _RAW = 15.0, 100.0
# Data is refused when more than this share of its cells is off the scale.
_BULK = 0.25
# Cells looked at, in each batch and when fitting.
_PROBES, _FIT_PROBES = 256, 4096


@dataclass(frozen=True)
class Scale:
    """Each marker's training range, from the 0.5% to the 99.5% quantile."""

    low: Floats
    high: Floats
    raw: bool
    """Whether nearly every training cell had a value too large to be a transformed one."""

    @classmethod
    def of(cls, rows: Floats) -> Self:
        """Measure a random draw of the training cells, one per row."""
        probes = np.sort(rows[:: -(-len(rows) // _FIT_PROBES)].T)
        tail = probes.shape[1] // 200
        low, high = probes[:, tail].copy(), probes[:, -1 - tail].copy()
        small = (np.abs(rows[:_FIT_PROBES]) < _TRANSFORMED).all(axis=1).mean()
        return cls(low, high, bool(np.median(high) > _RAW and small < _BULK / 2))

    def state(self) -> State:
        return {"low": self.low, "high": self.high, "raw": self.raw}

    @classmethod
    def from_state(cls, state: State, markers: int) -> Self:
        if not state["low"].shape == state["high"].shape == (markers,):
            raise ValueError("the training ranges do not match the markers")
        return cls(state["low"], state["high"], bool(state["raw"]))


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
        self._seen = self._off = 0.0
        self._evidence = ""

    def add(self, columns: Sequence[Floats]) -> float:
        """Count a batch; return the share of it that is off the scale."""
        count = len(columns[0])
        step = max(count // _PROBES, 1) | 1
        probes = np.array([column[::step] for column in columns])
        far = (probes < self._floor) | (probes > self._ceiling)
        off = far.any(axis=0)
        if self._scale.raw:
            off |= (np.abs(probes) < _TRANSFORMED).all(axis=0) & probes.any(axis=0)
        share = float(off.mean())
        self._seen += count
        self._off += share * count
        if share > _BULK:
            self._evidence = self._describe(probes, far)
        return share

    def refuse_bulk(self, *, total: int | None = None, least: int = 2) -> None:
        """Raise if the bulk of `total` cells (default: of those seen) is off the scale.

        Fewer than `least` cells are strays, however few the others are.
        """
        if self._off >= least and self._off > _BULK * (total or self._seen):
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
