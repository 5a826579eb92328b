"""The time check: the stretches in which a channel's distribution, or the rate, is not as usual.

The events are put in bins by time. In each bin, each channel's share of events under each of its
octiles is compared with the usual share. The stretches that are removed maximise

    sum over their events of (difference - tolerance)  -  a fixed cost for each stretch,

for one channel, octile and direction at a time. Only ranks enter, so transforms do not matter.
"""

from collections.abc import Sequence

import numpy as np

from cytarium import _core
from cytarium._base.checks import listing
from cytarium._base.groups import Doubles, Indices
from cytarium.cleanup.channels import Channels
from cytarium.cleanup.gates import Decision, Events, Limit, Mask, gate_of

# The more channels shift together, the less each must. A rule has the fewest channels, their
# least share of all, the tolerance, and the evidence E. With the cost E / (8 tolerance),
# Hoeffding's bound on a chance stretch is exp(-E).
_RULES = ((1, 0.0, 0.35, 14.0), (3, 0.0, 0.13, 14.0), (3, 0.4, 0.11, 6.0))
_RATE_COST = 42.0
_MOST_BINS, _SMALLEST_BIN, _BLOCKS = 400, 20, 20
_FEWEST_TICKS = 20
# A rate this many times above or below the usual is a fault, unless it lasts: that is a setting.
_RATE_FOLD, _LONGEST_SURGE = 3.0, 0.2


def unstable(events: Events, channels: Channels) -> Decision:
    """Return the gate of the unstable stretches."""
    if not channels.clocks:
        return Decision(None, "no time channel")
    clock = clock_of(events, channels.clocks)
    order = in_order(events[clock])
    time = events[clock][order].astype(np.float64)
    if np.count_nonzero(np.diff(time)) < _FEWEST_TICKS:
        return Decision(None, f"{clock} hardly changes")
    size = max(_SMALLEST_BIN, len(time) // _MOST_BINS)
    bins = order[: len(time) // size * size].reshape(-1, size)
    shifts = _shifted(events, channels.watched, bins)
    surge, collapse = _off_rate(time, size, len(bins))
    # A mass cytometer's rate dies away between injections, and does no harm.
    collapse &= not channels.mass
    causes = {"the rate surges": surge, "the rate collapses": collapse}
    bad = shifts.any(axis=1) | surge | collapse
    if not bad.any():
        return Decision(None, "the acquisition is steady")
    if bad.mean() > 0.5:
        return Decision(None, "the signal changes throughout, so that no stretch is the usual one")
    # A fault starts and ends somewhere inside a bin.
    bad = np.convolve(bad, np.ones(3), "same") > 0
    regions, reasons = [], []
    for start, stop in _runs(bad):
        first, last = time[start * size], time[-1 if stop == len(bad) else stop * size - 1]
        after, before = Limit(clock, ">=", _near(first, -1)), Limit(clock, "<=", _near(last, 1))
        regions.append((after,) * (start > 0) + (before,) * (stop < len(bad)) or (after, before))
        found = [cause for cause, where in causes.items() if where[start:stop].any()]
        counts = shifts[start:stop].sum(axis=0)
        if moved := [channels.watched[i] for i in np.argsort(-counts, stable=True) if counts[i]]:
            found.append(f"{listing(moved, 2)} shift{'s' * (len(moved) == 1)}")
        reasons.append(f"from {first:.6g} to {last:.6g} {', '.join(found)}")
    return Decision(gate_of(*regions), "; ".join(reasons))


def clock_of(events: Events, clocks: Sequence[str]) -> str:
    """Of several time channels, return the one that wraps round least, and then the finest."""

    def faults(name: str) -> tuple[int, int]:
        steps = np.diff(events[name])
        ticks = int(np.count_nonzero(steps))
        return int(np.count_nonzero(steps < 0)) if ticks >= _FEWEST_TICKS else len(steps), -ticks

    return min(clocks, key=faults)


def in_order(time: np.ndarray) -> Indices:
    """Return the rows that have a time, from the earliest."""
    order = np.argsort(time, stable=True)
    return order.compress(np.isfinite(time[order]))


def _shifted(events: Events, watched: Sequence[str], bins: Indices) -> Mask:
    """Return whether each channel is shifted in each bin (bins x channels)."""
    count, size = bins.shape
    if not watched:
        return np.zeros((count, 0), bool)
    under = _core.under_octiles([events[name] for name in watched], bins.astype(np.uintp))
    blocks = np.array_split(under, min(_BLOCKS, count))
    excess = under - np.median([block.mean(axis=0) for block in blocks], axis=0)
    excess = np.concatenate([excess, -excess], axis=2, dtype=float).reshape(count, -1)
    shifted = np.zeros((count, len(watched)), bool)
    for fewest, share, tolerance, evidence in _RULES:
        series = _core.best_stretches(excess - tolerance * size, evidence / 8 / tolerance)
        found = np.any(series.reshape(*shifted.shape, -1), axis=2)
        shifted |= found & (np.sum(found, axis=1) >= max(fewest, share * len(watched)))[:, None]
    return shifted


def _off_rate(time: Doubles, size: int, count: int) -> tuple[Mask, Mask]:
    """Return the bins of surges, and those of collapses."""
    # Events that share a tick of the clock are spread over it.
    starts = np.flatnonzero(np.diff(time, prepend=-np.inf))
    ticks, shared = np.diff(time[starts]), np.diff(starts)
    waits = np.repeat(ticks / shared, shared)
    waits = np.pad(waits, (0, len(time) - len(waits)), "edge")[: count * size]
    # One long wait is a pause, and says nothing of the events around it.
    pace = np.log(np.sort(waits.reshape(count, size))[:, :-1].mean(axis=1))
    pace -= np.median(pace)
    gains = (np.stack([-pace, pace], axis=1) - np.log(_RATE_FOLD)) * size
    surge, collapse = _core.best_stretches(gains, _RATE_COST).T
    for found in (surge, collapse):
        for start, stop in _runs(found):
            found[start:stop] = stop - start <= _LONGEST_SURGE * count
    return surge, collapse


def _runs(mask: Mask) -> list[list[int]]:
    """Return the start and the stop of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _near(time: float, side: int) -> float:
    """Return a number with a short spelling, just to one side of a float32."""
    return float(f"{time + side * abs(time) * 1e-6:.7g}")
