"""Debris and doublets, from the light that an event scatters."""

import numpy as np

from cytarium._base.groups import Doubles
from cytarium.cleanup.channels import Channels
from cytarium.cleanup.gates import Decision, Events, Gate, Limit, gate_of, rounded
from cytarium.cleanup.peaks import Density, Peak, spread

# Debris has at most this share of the forward scatter of some cells, and a CV above this multiple
# of its share. Lymphocytes beside granulocytes have a share of 0.45, but a CV of only 0.15.
_DEBRIS_SIZE, _DEBRIS_CV, _FINE = 0.6, 0.75, 0.3
# A cut stays this many SDs under the smallest cells, and under this share of their size.
_CLEAR_SDS, _CLEAR_SIZE = 2.5, 0.7
# A doublet's pulse is longer than that of single cells of its height: by this factor, and in SDs.
_LONGER, _LONGER_SDS = 1.25, 4.0
_HEIGHT_EDGES = np.array([0.02, 0.15, 0.3, 0.5, 0.7, 0.85, 0.94, 0.98, 0.995])
_OCTILES = np.arange(1, 8) / 8
# From each octile of a normal curve to the next but one, in SDs.
_NORMAL_STEPS = np.array([0.832, 0.674, 0.637, 0.674, 0.832])
_FEWEST_IN_BIN = 20
# Cells with this many times the side scatter of others are no pairs of those.
_GRANULAR, _AS_TIGHT = 4.0, 2.0
_ALIKE = 0.7
FEWEST_SHARE = 0.002
"""A limit that fewer events pass has no evidence."""


def debris(events: Events, channels: Channels) -> Decision:
    """Cut between the smallest cells and a population that is both smaller and more varied."""
    if not channels.scatter:
        return Decision(None, "no forward scatter channel")
    forward = channels.scatter[0]
    size, *others = (events[name].astype(np.float64) for name in channels.scatter)
    # Events at the top of a scale pile up, but are no population.
    on_scale = np.all([x < x.max() for x in (size, *others) if x.min() < x.max()] or [size < 0], 0)
    if on_scale.sum() < _FEWEST_IN_BIN or np.quantile(size, 0.2) <= 0:
        return Decision(None, f"{forward} does not resolve the events")
    # Roots resolve lymphocytes and granulocytes alike.
    roots = [np.sqrt(np.maximum(x[on_scale], 0)) for x in (size, *others)]
    peaks = [
        Peak(at**2, 2 * at * upper, 2 * at * lower, height)
        for at, upper, lower, height in Density(*roots).peaks()
    ]
    cells = next((peak for peak in peaks if not _is_debris(peak, peaks)), None)
    if cells is None:
        return Decision(None, "no population stands out in scatter")
    clear = min(cells.position - _CLEAR_SDS * cells.sd, _CLEAR_SIZE * cells.position)
    below = [peak for peak in peaks if peak.position < min(clear, cells.position)]
    if not below:
        return Decision(None, "no population lies under the smallest cells", {forward: clear})
    valley = Density(size[size < 2 * cells.position]).valley(below[-1].position, cells.position)
    gate = gate_of(Limit(forward, "<", rounded(min(valley.mean(), clear))))
    return Decision(gate, f"a population lies under the smallest cells, at {cells.position:.3g}")


def _is_debris(peak: Peak, peaks: list[Peak]) -> bool:
    larger = [other for other in peaks if peak.position < _DEBRIS_SIZE * other.position]
    if not larger:
        return False
    cells = max(larger, key=lambda other: other.height)
    share = peak.position / cells.position
    # The threshold cuts one flank of the finest debris. Neighbours may widen one of lymphocytes.
    sd = peak.sd if share < _FINE else min(peak.sd, peak.lower_sd)
    return sd / peak.position > _DEBRIS_CV * share


def doublets(events: Events, channels: Channels) -> Decision:
    """Remove pulses that are long for their height.

    Large cells have long pulses too, but also high ones. So one limit serves the smaller cells,
    and a second rises from it steeply enough to clear the larger ones.
    """
    if not (pulse := channels.pulse):
        return Decision(None, "scatter has only one of area, height and width")
    by_width = not {"area", "height"} <= pulse.keys()
    y, x = pulse["width" if by_width else "area"], pulse.get("height") or pulse["area"]
    usable = (events[x] > 0) & (events[y] > 0)
    if usable.mean() < 0.8:
        return Decision(None, f"{x} does not resolve the events")
    xs, ys = events[x][usable].astype(np.float64), events[y][usable].astype(np.float64)
    lengths, heights = np.log(ys if by_width else ys / xs), xs if "height" in pulse else xs / ys
    if not by_width and spread(lengths)[2] >= _ALIKE * spread(np.log(ys))[2]:
        return Decision(None, f"{y} does not follow {x}")
    order = np.argsort(heights)
    edges = np.minimum((_HEIGHT_EDGES * len(order)).astype(int), len(order) - _FEWEST_IN_BIN)
    bins = np.split(order, edges)[1:]
    side = np.abs(events[channels.scatter[-1]][usable]) if len(channels.scatter) > 1 else 0 * xs
    points = []
    for rows in (rows for rows in bins if len(rows) >= _FEWEST_IN_BIN):
        usual, sd = _typical(lengths[rows])
        longest = usual + max(np.log(_LONGER), _LONGER_SDS * sd)
        granular = lengths[rows[side[rows] > _GRANULAR * np.median(side[rows])]]
        if len(granular) >= _FEWEST_IN_BIN / 4:
            # Clumps are granular too, but their lengths are not alike as those of granulocytes are.
            middle, *flanks = spread(granular)
            if np.mean(flanks) < _AS_TIGHT * sd:
                longest = max(longest, middle + _LONGER_SDS * np.mean(flanks))
        points.append((heights[rows[len(rows) // 5]], np.exp(longest)))
    height, longest = np.array(points).T

    def corner(k: int) -> Gate:
        """Return the gate whose second limit starts at the height of bin `k`."""
        length = np.append(rounded(longest[: k + 1].max()), longest[k + 1 :])
        at_x = height[k:] * (1 if "height" in pulse else length)
        at_y = length * (1 if by_width else at_x)
        flat = (
            Limit(y, ">", float(length[0])) if by_width else Limit(y, ">", 0.0, x, float(length[0]))
        )
        if not (over := (length > length[0]) & (at_x > at_x[0])).any():
            return gate_of(flat)
        slope = rounded(((at_y[over] - at_y[0]) / (at_x[over] - at_x[0])).max())
        return gate_of((flat, Limit(y, ">", rounded(at_y[0] - slope * at_x[0]), x, slope)))

    shares = {gate: gate.holds(events).mean() for gate in map(corner, range(len(points)))}
    gate = max(shares, key=shares.__getitem__)
    if shares[gate] < FEWEST_SHARE:
        return Decision(None, "hardly any pulse is long for its height")
    return Decision(gate, "some pulses are long for their height")


def _typical(lengths: Doubles) -> tuple[float, float]:
    """Return the median, and an SD that neither doublets nor cells of another size widen."""
    octiles = np.quantile(lengths, _OCTILES)
    return float(octiles[3]), float(np.min((octiles[2:] - octiles[:-2]) / _NORMAL_STEPS))
