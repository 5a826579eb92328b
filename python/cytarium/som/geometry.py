"""Lines, trajectories and gates in marker space, as runs of points that can be embedded."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base import sampling
from cytarium._base.cells import Floats, marker_names, require_markers
from cytarium._base.checks import listing, require_columns, whole

Gate: TypeAlias = pl.DataFrame | Mapping[str, Sequence[float]]
Points: TypeAlias = Gate | NDArray[Any]

_MOST_POINTS = 10_000_000
# A region is traced on a raster with this many pixels between neighbouring nodes of a grid.
_PIXELS = 8


def path(points: Points, markers: Sequence[str], steps: int) -> pl.DataFrame:
    """Return `along` and the markers, at `steps` even steps from each of `points` to the next."""
    corners = _corners(points, markers)
    if len(corners) < 2:
        raise ValueError(f"A path needs at least two points, not {len(corners)}.")
    steps = whole("steps", steps, 1, _MOST_POINTS // len(corners))
    along = np.arange((len(corners) - 1) * steps + 1) / steps
    values = [np.interp(along, np.arange(len(corners)), c).astype(np.float32) for c in corners.T]
    return pl.DataFrame([pl.Series("along", along), *map(pl.Series, markers, values)])


def outline(
    gate: Gate,
    markers: Sequence[str],
    codes: Floats,
    shares: NDArray[np.float64],
    at: Mapping[str, float],
) -> Floats:
    """Return a gate's closed outline, with other markers `at` or as in the nodes inside it."""
    require_columns(at, markers, "marker")
    corners, axes = _ring(gate, markers)
    inside = _inside(corners, codes[:, axes])
    if not inside.any() and {*markers} - {*at, *(markers[axis] for axis in axes)}:
        raise ValueError(
            "No node lies inside the gate. Give it in the transformed units of the training data, "
            "or give the other markers' values with `at`."
        )
    points = np.empty((len(corners), len(markers)), np.float32)
    if inside.any():
        points[:] = np.quantile(
            codes[inside], 0.5, axis=0, weights=shares[inside], method="inverted_cdf"
        )
    for name, value in at.items():
        points[:, list(markers).index(name)] = value
    points[:, axes] = corners
    return points


def region(gate: Gate, markers: Sequence[str], codes: Floats, positions: Floats) -> pl.DataFrame:
    """Return closed lines around the parts of a flat layout whose nodes are inside `gate`."""
    from contourpy import contour_generator
    from scipy.ndimage import gaussian_filter

    if positions.shape[1] != 2:
        raise ValueError("A region needs a flat layout. Use `embed_gate` on a 3-D map.")
    corners, axes = _ring(gate, markers)
    votes = np.where(_inside(corners, codes[:, axes]), 1.0, -1.0)
    step = (float(np.ptp(positions, axis=0).max()) or 1.0) / np.sqrt(len(codes))
    x, y = (
        np.arange(p.min() - 3 * step, p.max() + 3 * step, step / _PIXELS, dtype=float)
        for p in positions.T
    )
    raster = np.zeros((len(y), len(x)))
    np.add.at(raster, (y.searchsorted(positions[:, 1]), x.searchsorted(positions[:, 0])), votes)
    # Each node votes over about half a step; empty space goes to the outside.
    smooth = gaussian_filter(raster, _PIXELS / 2, mode="constant") * _PIXELS**2
    lines = [np.asarray(line) for line in contour_generator(x, y, smooth).lines(0.1)]
    points = np.concatenate([np.empty((0, 2)), *lines]).astype(np.float32)
    part = np.repeat(
        np.arange(len(lines), dtype=np.int32), np.array([len(line) for line in lines], int)
    )
    return pl.DataFrame({"part": part, "embed_x": points[:, 0], "embed_y": points[:, 1]})


def _ring(gate: Gate, markers: Sequence[str]) -> tuple[Floats, list[int]]:
    """Return a gate's corners, the first again at the end, and the places of its two markers."""
    frame = _frame(gate)
    require_columns(frame.columns, markers, "marker")
    if frame.width != 2 or len(frame) < 2:
        raise ValueError(
            "A gate has two markers, with two values each for a rectangle or more for a polygon; "
            f"this one has {len(frame)} for {listing(frame.columns)}."
        )
    corners = _corners(frame, marker_names(frame, frame.columns))
    if len(corners) == 2:
        corners = np.column_stack([corners[[0, 1, 1, 0], 0], corners[[0, 0, 1, 1], 1]])
    return np.r_[corners, corners[:1]], [list(markers).index(name) for name in frame.columns]


def _frame(points: Gate) -> pl.DataFrame:
    try:
        return pl.DataFrame(points, strict=False)
    except pl.exceptions.ShapeError as error:
        raise ValueError("Each marker must have the same number of values.") from error


def _corners(points: Points, markers: Sequence[str]) -> Floats:
    data = _frame(points) if isinstance(points, Mapping) else points
    require_markers(data, markers)
    return sampling.take(data, markers, np.arange(sampling.count_cells(data)))


def _inside(ring: Floats, points: Floats) -> NDArray[np.bool_]:
    """Whether each point lies in `ring`. As in Gating-ML, lower edges count and upper do not."""
    from matplotlib.path import Path

    return Path(ring).contains_points(points + np.spacing(abs(points)).astype(np.float64) / 4)
