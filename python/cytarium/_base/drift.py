"""How each sample's intensities drift from a reference's: a shift and a gain for each marker."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# A gain is kept between these, whatever the populations say.
_GAINS = 0.4, 2.5


class Drift(NamedTuple):
    """What is `x` in the reference is `offsets + gains * x` in a sample (samples by markers)."""

    offsets: NDArray[np.float64]
    gains: NDArray[np.float64]


def fit_drift(
    means: NDArray[np.floating],
    sizes: NDArray[np.floating],
    reference: NDArray[np.floating],
    variances: NDArray[np.floating],
    *,
    pivot: float | NDArray[np.floating],
    biology: float | NDArray[np.floating],
    shift: float | NDArray[np.floating],
    gain: float | NDArray[np.floating],
) -> Drift:
    """Regress each sample's population means on the reference's.

    `means` is samples by populations by markers, and `sizes` counts their cells. `reference` and
    `variances` are populations by markers. A mean also differs from the line by `biology`, so a
    large population counts little more than a middling one, and a change in frequencies moves
    nothing. The shift at `pivot`, and the gain, have normal priors about none, with the standard
    deviations `shift` and `gain`. Each of these four is a number, or one for each marker.
    """
    weights = sizes[..., None] / (variances + np.square(biology) * sizes[..., None])
    lever, moves = reference - pivot, weights * (means - reference)
    a = weights.sum(axis=1) + 1 / np.square(shift)
    b, c, turn = (
        np.einsum("spm,pm->sm", *terms)
        for terms in [(weights, lever), (weights, lever**2), (moves, lever)]
    )
    c, pull = c + 1 / np.square(gain), moves.sum(axis=1)
    gains = np.clip(1 + (a * turn - b * pull) / (a * c - b * b), *_GAINS)
    return Drift((pull - b * (gains - 1)) / a - (gains - 1) * pivot, gains)
