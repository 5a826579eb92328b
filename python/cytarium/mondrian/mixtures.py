"""The mixtures' parameters, and how they make gates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cytarium.mondrian import priors as fixed
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.gates import Gates
from cytarium.mondrian.grid import Doubles, Mask
from cytarium.mondrian.priors import Priors

# A control's cut is all but hard: it counts as this many contradictions, within one bin.
_CONTROL_WEIGHT = 10.0
# A population that is less likely than this to be of no type is left to the boxes.
_LEAST_UNLISTED = 0.02


@dataclass
class Mixtures:
    """Arrays run over the mixtures first, and lengths are in bins.

    The components are the table's boxes, then the populations, and last the background.
    """

    means: Doubles
    """Mixtures by components by markers."""
    variances: Doubles
    sizes: Doubles
    """Mixtures by samples by components."""
    middles: Doubles
    """Mixtures by boundaries: halfway between the levels."""
    gaps: Doubles
    cuts: Doubles
    """Mixtures by the boxes' walls."""
    shifts: Doubles
    """Mixtures by boxes by boundaries: how far a parent's levels lie from the whole marker's."""
    favours: Doubles
    """Mixtures by boxes: what is added to the log prior."""

    def reserve(self, boxes: int, populations: int, centre: Doubles) -> None:
        """Keep the boxes, and follow them with empty populations and background, at `centre`."""
        more = [(0, 0), (0, populations + 1), (0, 0)]
        self.means = np.pad(self.means[:, :boxes], more)
        self.means[:, boxes:] = centre
        self.variances = np.pad(self.variances[:, :boxes], more, constant_values=1)
        self.sizes = np.pad(self.sizes[..., :boxes], [(0, 0), *more[:2]])

    def flat(self, boxes: int) -> Self:
        """Return the mixtures with no densities and no populations, and with equal boxes."""
        sizes = np.zeros_like(self.sizes)
        sizes[..., :boxes] = 1
        return replace(self, variances=np.full_like(self.variances, np.inf), sizes=sizes)

    def gates(
        self,
        boxes: Boxes,
        types: int,
        controlled: Mask,
        drifting: Doubles,
        degrees: float,
        priors: Priors,
    ) -> Gates:
        """Return the gates, in which the walls on `controlled` boundaries are hard."""
        (rows, at), count = boxes.entries, len(boxes.signs)
        signs, markers, controlled = boxes.signs[rows, at], boxes.markers[at], controlled[at]
        gaps = np.where(controlled, 1.0, self.gaps[:, at])
        starts, slopes = self.cuts + signs * fixed.EDGE * gaps, -signs / ((fixed.EDGE + 0.5) * gaps)
        weights = np.broadcast_to(np.where(controlled, _CONTROL_WEIGHT, 1.0), gaps.shape)

        # A box whose mean is on a soft edge may be just the tail of the cells beyond that wall. It
        # names no cell that lies further outside the wall than its mean lies inside.
        wall = fixed.EDGE / (fixed.EDGE + 0.5)
        mean = (self.means[:, rows, markers] - starts) * slopes
        reaches = np.where(mean > 0, np.maximum(2 * wall - mean, wall), np.inf)

        # A population is of no type to the extent that its median has lost a sign of every box.
        middles = self.middles[:, at] + self.shifts[:, rows, at]
        held = signs * (self.means[:, count:-1][..., markers] - middles[:, None])
        kept = -np.logaddexp(0, -(held / gaps[:, None] + fixed.LOST) / fixed.LOST_WIDTH)
        fits = np.add.reduceat(kept * ~controlled, np.searchsorted(rows, range(count)), axis=2)
        unlisted = -np.expm1(fits.max(axis=2))
        sizes = self.sizes.sum(axis=1)
        sizes[:, :count] += 1e-3
        sizes[:, count:-1] *= unlisted > _LEAST_UNLISTED

        # A blank could be either sign, so it halves a component's prior.
        blanks = (boxes.signs[:, boxes.lowest] == 0).sum(axis=1)
        whitening = 1 / np.sqrt(degrees * self.variances)
        constants = np.log(np.where(whitening > 0, whitening, 1)).sum(axis=2)
        constants[:, :count] += np.log(0.5) * blanks + self.favours
        constants[:, count:-1] += np.log(0.5) * blanks[fits.argmax(axis=2)]
        constants[:, count:-1] += np.log(np.maximum(unlisted, _LEAST_UNLISTED))
        # A population has no walls, so it pays what a box pays at its cut.
        constants[:, count:-1] -= priors.strictness * wall**2
        constants[:, -1] += np.log(0.5) * len(drifting)
        others = sizes.shape[1] - count
        return Gates(
            bins=fixed.BINS,
            types=types,
            labels=np.r_[boxes.labels, np.full(others, types)],
            entries=np.c_[rows, markers],
            positive=boxes.signs[:, boxes.lowest][rows, markers],
            ramps=np.stack([starts, slopes, weights], axis=-1, dtype=np.float32),
            means=self.means.astype(np.float32),
            whitening=whitening[..., None].astype(np.float32),
            constants=constants,
            frequencies=sizes / sizes.sum(axis=1, keepdims=True),
            background=np.r_[np.zeros(count + others - 1), fixed.BACKGROUND],
            temper=priors.temper,
            power=(degrees + len(drifting)) / 2,
            strictness=priors.strictness,
            drifting=drifting,
            reaches=reaches.astype(np.float32),
        )
