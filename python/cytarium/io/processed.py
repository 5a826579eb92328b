"""Telling from a sample of values whether they have been compensated or transformed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytarium.transforms import Spillover

# No arcsinh or logicle of a measurement reaches this; some marker of every raw file does.
_TRANSFORMED_TOP = 15.0
_FEWEST_EVENTS, _FEWEST_BRIGHT = 20, 40


def looks_transformed(values: NDArray[Any], keywords: Mapping[str, str]) -> bool:
    """Whether `values` (events x markers) are on a logarithm-like scale."""
    values = values[np.isfinite(values).all(axis=1)]
    if not values.size or np.quantile(np.abs(values), 0.999, axis=0).max() >= _TRANSFORMED_TOP:
        return False
    if keywords.get("TRANSFORMATION", "").casefold() == "custom":  # flowCore's mark
        return True
    # A MACSQuant's scale ends at 1000, so that a dim sample is that small as it stands.
    rewritten = any(key.startswith(("FLOWCORE", "CYTARIUM")) for key in keywords)
    if "macsquant" in keywords.get("$CYT", "").casefold() and not rewritten:
        return False
    return len(values) >= _FEWEST_EVENTS and bool((values % 1).any())


def looks_compensated(values: NDArray[Any], spillover: Spillover) -> bool:
    """Whether the spillover that the matrix describes is plainly absent from `values`.

    Before compensation, a channel is at least as bright as the light that other dyes spill into
    it. Afterwards, the events that spilt the most lie around zero in it, many of them below.
    """
    values = values[np.isfinite(values).all(axis=1)].astype(np.float64)
    count = len(values) // 20
    if count < _FEWEST_BRIGHT:
        return False
    off_diagonal = spillover.matrix - np.diag(spillover.matrix.diagonal())
    spilt = np.maximum(values @ spillover.weights.T, 0) @ off_diagonal
    verdicts = []
    for seen, expected in zip(values.T, spilt.T, strict=True):
        brightest = np.argpartition(expected, -count)[-count:]
        noise = -np.median(seen[seen < 0]) if (seen < 0).any() else 0.0
        seen, expected = seen[brightest], expected[brightest]
        if np.median(expected) > 4 * noise:
            verdicts.append(np.mean(seen < expected / 3) > 0.5 and np.mean(seen < 0) > 0.1)
    return sum(verdicts) >= max(1, len(verdicts) / 3)
