"""Drawing rasters into axes: dots, densities, contours and the names of populations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from cytarium._base.groups import Doubles, Groups
from cytarium.plot.colors import DENSITY, INK, VALUES
from cytarium.plot.figures import FONT, side_scale, text_width, wrap
from cytarium.plot.raster import Canvas, Raster

LARGE, SMALL = 680, 280
"""Pixels across a picture, and across one panel of several."""
# BLAS multiplies matrices up to this size on one thread, which is quicker than waking more.
COARSE = 64
MAX_NAMED = 84

# A name that would hide more than this share of its cells goes beside them.
_HIDDEN = 0.7
# Contours enclose these shares of the cells.
_ENCLOSED = (0.95, 0.75, 0.4)


def frame(axes: Axes, canvas: Canvas, counts: NDArray[Any] | None = None) -> None:
    """Set the axes to the canvas. With `counts`, say how many cells they lack."""
    axes.set(xlim=canvas.extent[:2], ylim=canvas.extent[2:])
    if canvas.is_map:
        axes.set_box_aspect(1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_visible(False)
        axes.spines[:].set(visible=True, color="#dddddd", linewidth=0.6)
    else:
        axes.set(xlabel=canvas.x, ylabel=canvas.y)
    if counts is not None and (missing := canvas.total - int(counts.sum())):
        note(axes, f"{missing:,} of {canvas.total:,} cells not shown")


def note(axes: Axes, text: str) -> None:
    """Write small print in the lower left corner."""
    style: Any = {"color": "#555555", "bbox": {"color": "white", "alpha": 0.8, "pad": 1}}
    axes.text(0.015, 0.02, text, fontsize=FONT - 1.5, transform=axes.transAxes, **style)


def show_labels(
    axes: Axes, canvas: Canvas, groups: Groups, colors: NDArray[Any], names: Mapping[int, str]
) -> None:
    """Draw each cell in the colour of its group, and write `names` on those groups.

    `colors` has a further last row for cells of no group. Cells that share a pixel mix, and
    those of a small group count for more, so that it shows on top of a large one.
    """
    raster = Raster(canvas.extent, LARGE, values=4)
    spots = Raster(canvas.extent, COARSE, layers=len(names))
    layer_of = np.full(len(colors), len(names), np.uint32)
    layer_of[list(names)] = np.arange(len(names))
    sizes = np.bincount(groups.index(canvas.groups.keys), canvas.groups.sizes, len(colors))
    weights = np.sqrt(sizes.max() / np.maximum(sizes, 1))
    channels = np.array([*(colors.T * weights), weights], np.float32)
    for columns, found in canvas.batches(groups):
        places = found.astype(np.intp)
        raster.add([*columns, *(channel.take(places) for channel in channels)])
        if names:
            spots.add(columns, layer_of.take(places))
    counts, means = raster.dots(_radius(canvas, LARGE))
    _show_dots(axes, canvas, counts, (means[:3] / np.maximum(means[3], 1)).T)
    _write_names(axes, spots, list(names.values()))
    frame(axes, canvas, raster.counts)


def show_markers(panels: list[Axes], canvas: Canvas, size: int, contours: bool) -> None:
    """Draw each marker's mean in each pixel, with its colour scale."""
    raster = Raster(canvas.extent, size, values=len(panels))
    for columns, _ in canvas.batches():
        raster.add(columns)
    if not raster.counts.any():
        raise ValueError("There is no cell to draw: each has a null among these markers.")
    counts, means = raster.dots(_radius(canvas, size))
    density = raster.smoothed(canvas.bandwidth(canvas.placed))[0] if contours else None
    for marker, (axes, values) in enumerate(zip(panels, means, strict=True)):
        scale = ScalarMappable(Normalize(*_limits(values, counts[counts > 0])), VALUES)
        _show_dots(axes, canvas, counts, scale.to_rgba(values)[:, :3])
        side_scale(scale, axes)
        if density is not None:
            show_contours(axes, canvas, density, contour_levels(density)[:1])
        frame(axes, canvas, None if marker else raster.counts)


def density_scale(densities: Doubles) -> ScalarMappable:
    """Return a scale that is bent just enough for sparse regions to show beside the peaks."""
    peak, middle = np.maximum(_heights(densities[..., ::2, ::2], 0.02, 0.5), 1e-12)
    typical = np.clip(middle / peak, 0.1, 0.45)
    return ScalarMappable(PowerNorm(np.log(0.45) / np.log(typical), 0, peak), DENSITY)


def contour_levels(densities: Doubles) -> list[float]:
    """Return the heights whose contours enclose set shares of the cells."""
    return sorted({*_heights(densities[..., ::2, ::2], *_ENCLOSED)})


def show_image(axes: Axes, canvas: Canvas, pixels: NDArray[np.uint8]) -> None:
    """Show rows of RGB pixels, bottom first, over the whole canvas."""
    axes.imshow(pixels, origin="lower", extent=canvas.extent, aspect="auto")


def show_contours(axes: Axes, canvas: Canvas, density: Doubles, levels: list[float]) -> None:
    """Draw those of `levels` that the density reaches."""
    # A smooth density needs only half as many points each way.
    density = density.reshape(len(density) // 2, 2, -1, 2).mean(axis=(1, 3))
    if reached := [level for level in levels if density.min() < level < density.max()]:
        style: Any = {"colors": INK, "linewidths": 0.35, "alpha": 0.7}
        axes.contour(density, reached, origin="lower", extent=canvas.extent, **style)


def _heights(densities: Doubles, *shares: float) -> list[float]:
    """Return the densities above which `shares` of the cells lie."""
    descending = np.sort(densities, axis=None)[::-1]
    mass = np.cumsum(descending)
    return list(descending[np.searchsorted(mass, np.multiply(shares, mass[-1]))].tolist())


def _limits(values: Doubles, weights: Doubles) -> tuple[float, float]:
    """Return the range of a marker's colours. Its top is high, as positive cells may be few."""
    for shares in ([0.01, 0.998], [0, 1]):
        low, high = np.quantile(values, shares, weights=weights, method="inverted_cdf")
        if low < high:
            return low, high
    return low, low + max(1, abs(low))


def _radius(canvas: Canvas, size: int) -> float:
    """Return the radius of a cell in pixels: the fewer the cells, the larger."""
    return float(min(size / 190, size / np.sqrt(canvas.placed)))


def _show_dots(axes: Axes, canvas: Canvas, counts: Doubles, colors: Doubles) -> None:
    """Lay a colour for each pixel that holds cells on white, more opaque where it holds more."""
    filled = counts > 0
    cells = counts[filled]
    solid = max(*_heights(cells, 0.75), 2)
    faintest = 0.85 / solid**0.3
    opacity = faintest + (1 - faintest) * np.log(np.minimum(cells, solid)) / np.log(solid)
    pixels = np.full((*counts.shape, 4), 255, np.uint8)
    pixels[filled, :3] = 255.5 - 255 * opacity[:, None] * (1 - colors)
    show_image(axes, canvas, pixels)


def _least_side(axes: Axes) -> float:
    """Return the inches that a map will have, once its title and its neighbours have their room."""
    figure, slots = axes.get_figure(root=True), axes.get_gridspec()
    assert figure is not None
    assert slots is not None
    return 0.92 * (figure.get_figheight() / slots.nrows - 0.45)


def _write_names(axes: Axes, spots: Raster, names: list[str]) -> None:
    """Write each name where its cells are dense and in the majority, clear of the other names."""
    left, right, bottom, top = spots.extent
    rows, columns = (np.indices((COARSE, COARSE)) + 0.5) / COARSE
    densities = spots.smoothed(0.015)
    scores = spots.smoothed(0.08) ** 2 * densities**2 / (densities.sum(axis=0) + 1e-9)
    side = _least_side(axes)
    taken: list[tuple[float, float, float, float]] = []
    for layer in np.argsort(spots.counts.sum(axis=(1, 2)), kind="stable"):
        lines = wrap(names[layer], 24)
        half = (text_width(lines, FONT - 0.5) / 2 + 0.03) / side
        tall = (0.065 * len(lines) + 0.01) / side
        free = np.ones((COARSE, COARSE), bool)
        centres = np.clip(columns, half, 1 - half)
        for x, y, other_half, other_tall in taken:
            free &= (np.abs(centres - x) > half + other_half) | (
                np.abs(rows - y) > tall + other_tall
            )
        # No name is better than one that sits on other cells.
        if (score := scores[layer] * free).max() <= 0.01 * scores[layer].max():
            continue
        x, y = centres.flat[score.argmax()], rows.flat[score.argmax()]
        under = (np.abs(columns - x) < half) & (np.abs(rows - y) < tall + 0.5 / COARSE)
        if spots.counts[layer][under].sum() > _HIDDEN * spots.counts[layer].sum():
            y += (1.4 * tall + 0.5 / COARSE) * (1 if y < 0.9 else -1)
        taken.append((x, y, half, tall))
        axes.text(
            left + x * (right - left),
            bottom + y * (top - bottom),
            "\n".join(lines),
            fontsize=FONT - 0.5,
            ha="center",
            va="center",
            in_layout=False,
            path_effects=[withStroke(linewidth=2.5, foreground="white", alpha=0.9)],
        )
