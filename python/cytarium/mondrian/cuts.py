"""The posterior of a cut, given one mixture and the cells of the cut's branch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.forest import Branches
from cytarium.mondrian.grid import PLACES, Doubles, Mask, Signs
from cytarium.mondrian.priors import MARKER_WEIGHT, MISLABELLED


def normalized(logs: Doubles) -> Doubles:
    """Turn log posteriors over the places (last axis) into probabilities."""
    odds = np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -50))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def expected(chances: Doubles) -> Doubles:
    return np.asarray((chances * PLACES).sum(axis=-1))


def quantile(counts: Doubles, level: float | Doubles) -> Doubles:
    """Return the place below which `level` of each histogram (last axis) lies."""
    totals = counts.cumsum(axis=-1)
    wanted = np.asarray(level)[..., None] * totals[..., -1:]
    parts = np.clip((wanted - totals + counts) / np.maximum(counts, 1e-12), 0, 1)
    return np.asarray(parts.sum(axis=-1) - 0.5)


@dataclass(frozen=True)
class CutModel:
    """All that one mixture says about where cuts belong. Lengths are in bins."""

    boxes: Boxes
    sides: Signs
    """Components by boundaries: the side that each lies on, or 0 if it is near the middle."""
    heights: Doubles
    """Markers by components by bins: each component's smoothed histogram."""
    means: Doubles
    """Boxes by boundaries."""
    shifts: Doubles
    """How far each box's levels lie from the whole marker's. `means` are without that."""
    says: Doubles
    """How much each box counts for the level below (first axis), and above, each boundary."""
    levels: Doubles
    """The whole marker's level below, and above, each boundary."""
    least: Doubles
    """How far the level below, and above, each boundary keeps from the other, if it is unseen."""
    lean: Doubles
    """How far this mixture moves the prior of each boundary's cuts."""
    spread: Doubles
    """The standard deviation of that prior."""
    evidence: Doubles
    """Boundaries by places: the log likelihood from the agreement between markers."""
    valley: float
    labelled: Doubles | None
    """Markers by boxes by bins: the histograms of labelled cells."""
    controls: dict[int, Doubles]
    """For a marker, each component's histogram of the control cells."""
    tail: float
    """The part of a control's cells that lies above the cut."""

    def members(self, branches: Branches) -> Mask:
        """Return which components lie in each branch."""
        paths, sides = branches.paths.astype(np.float32), self.sides.T.astype(np.float32)
        members = paths @ sides == np.abs(paths) @ np.abs(sides)
        members[:, : len(self.means)] |= branches.boxes
        return np.asarray(members)

    def histograms(self, branches: Branches, members: Mask) -> Doubles:
        """Return the smoothed histogram of each branch's cells, on the marker of its cut."""
        return _core.branch_histograms(self.heights, self._markers(branches), members)

    def _markers(self, branches: Branches) -> NDArray[np.uintp]:
        return self.boxes.markers[branches.boundaries].astype(np.uintp)

    def posterior(self, branches: Branches) -> Doubles:
        """Return the probability of each place, for each cut."""
        at, members = branches.boundaries, self.members(branches)
        inside = members[:, : len(self.means)]
        says = self.says.swapaxes(1, 2)[:, at] * inside
        sums = (says * self.means.T[at]).sum(axis=2) + MARKER_WEIGHT * self.levels[:, at]
        low, high = apart(sums / (says.sum(axis=2) + MARKER_WEIGHT), self.least[:, at])
        shifts = (self.shifts.T[at] * branches.boxes).sum(axis=1) / branches.boxes.sum(axis=1)
        logs = self.evidence[at] * (shifts == 0)[:, None]
        if self.labelled is not None:
            signs = self.boxes.signs.T[at] * inside
            net = np.einsum("nk,nkb->nb", signs, self.labelled[self.boxes.markers[at]])
            logs -= MISLABELLED * (net.cumsum(axis=1) - net / 2)
        chances: Doubles = logs
        _core.cut_posteriors(
            self.heights,
            self._markers(branches),
            members,
            logs=chances,
            centres=(low + high) / 2 + self.lean[at] + shifts,
            spreads=self.spread[at],
            valley=self.valley,
        )
        for marker, counts in self.controls.items():
            boundary = np.searchsorted(self.boxes.markers, marker)
            # A branch with few control cells borrows the shape of them all.
            own = members[at == boundary] @ counts + 50 * counts.sum(axis=0) / max(counts.sum(), 1)
            off = PLACES - quantile(own, 1 - self.tail)[:, None]
            chances[at == boundary] = normalized(-2 * off**2)
        return chances


def apart(levels: Doubles, least: Doubles) -> Doubles:
    """Move an unseen level (low, then high) away, to at least `least` from the other."""
    low, high = levels
    return np.array([np.minimum(low, high - least[0]), np.maximum(high, low + least[1])])
