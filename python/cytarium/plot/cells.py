"""Pictures of every cell, at its place in the embedding."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from cytarium._base.cells import Frame, Markers, marker_names, schema_of
from cytarium._base.checks import require_columns
from cytarium._base.groups import Doubles, codes
from cytarium.plot import figures, painting
from cytarium.plot.colors import GREY, label_colors
from cytarium.plot.figures import Figure
from cytarium.plot.raster import Canvas, Raster

SIDE = 5.0
"""Inches across a picture of all cells."""

# The longest names that are written on the cells themselves, for so many labels in all.
_WRITTEN_LENGTH, _WRITTEN_COUNT = 18, 16


def embedding(
    data: Frame, color: str | None = None, *, x: str = "embed_x", y: str = "embed_y"
) -> Figure:
    """Draw every cell, coloured by the column `color`, or as a density if there is none.

    Floats, and integers with many values, get a colour scale. Other columns are labels: these are
    written on the cells, by name or by their number in the legend, and null is grey.
    `x` and `y` may name any numeric columns, such as `embed_z` or two markers.
    """
    if color is None:
        return _density(Canvas(data, x, y))
    schema = schema_of(data)
    require_columns([str(color)], schema)
    labels = not schema[color].is_numeric() or color.endswith(("node", "cluster"))
    if labels or schema[color].is_integer():
        canvas = Canvas(data, x, y, labels=[color])
        if labels or len(canvas.groups) <= painting.MAX_NAMED:
            return figures.finish(label_figure(canvas)[0])
    figure, (axes,) = figures.panels([color], SIDE, SIDE, margin=0.4)
    painting.show_markers([axes], Canvas(data, x, y, [color]), painting.LARGE, contours=False)
    return figures.finish(figure)


def markers(
    data: Frame,
    markers: Markers,
    *,
    contours: bool = True,
    x: str = "embed_x",
    y: str = "embed_y",
) -> Figure:
    """Draw the embedding once for each marker, coloured by its mean in each pixel.

    The contour, the same in each panel, encloses 95% of the cells.
    """
    schema_of(data)
    names = marker_names(data, markers)
    canvas, titles = Canvas(data, x, y, names), [figures.name_of(name) for name in names]
    figure, panels = figures.panels(titles, 2.35, 2.0, maps=canvas.is_map)
    painting.show_markers(panels, canvas, painting.SMALL, contours)
    return figures.finish(figure)


def densities(
    data: Frame,
    by: str = "sample",
    *,
    levels: Iterable[Any] | None = None,
    contours: bool = True,
    x: str = "embed_x",
    y: str = "embed_y",
) -> Figure:
    """Draw the density of cells for each sample, group or time point: each value of `by`.

    Densities are shares of the panel's own cells. All panels have the same axes, smoothing, colour
    scale and contour heights. `levels` chooses the panels and their order.
    """
    canvas = Canvas(data, x, y, labels=[by])
    groups, sizes = canvas.groups, canvas.groups.sizes
    labels = groups.keys.to_series()
    shown = codes(figures.shown(labels, levels), labels)
    side = 3.2 if len(shown) <= 3 else 2.0
    titles = figures.names_of(groups.keys[shown], alone=True)
    figure, panels = figures.panels(titles, side, side, margin=0.8, maps=canvas.is_map)

    raster = Raster(canvas.extent, painting.SMALL, layers=len(shown))
    layer_of = np.full(len(groups) + 1, len(shown), np.uint32)
    layer_of[shown] = np.arange(len(shown))
    for columns, found in canvas.batches(groups):
        raster.add(columns, layer_of.take(found))
    width = canvas.bandwidth(np.median(sizes[shown]))
    _show_densities(panels, canvas, raster.smoothed(width) / sizes[shown, None, None], contours)
    for axes, place in zip(panels, shown, strict=True):
        painting.frame(axes, canvas)
        painting.note(axes, f"{sizes[place]:,} cells")
    return figures.finish(figure)


def label_figure(canvas: Canvas, titles: Sequence[str] = ()) -> tuple[Figure, list[Axes]]:
    """Draw the canvas's labels in the first panel. Further `titles` get empty panels."""
    groups, (column,) = canvas.groups, canvas.groups.keys.columns
    labels = groups.keys.to_series()
    colors = np.vstack([label_colors(labels), to_rgba_array(GREY)[:, :3]])
    order = figures.reading_order(labels) if len(labels) <= painting.MAX_NAMED else []
    listed = {i: figures.name_of(labels[i]) for i in order}
    written = {i: name for i, name in listed.items() if labels[i] is not None}
    long = any(len(name) > _WRITTEN_LENGTH for name in written.values())
    if not labels.dtype.is_integer() and (long or len(written) > _WRITTEN_COUNT):
        written = {i: str(number) for number, i in enumerate(written, 1)}
        listed |= {i: f"{number}  {listed[i]}" for i, number in written.items()}

    names = list(listed.values())
    margin = figures.legend_width(names, column) if names else 0
    title = "" if names else f"{column} ({len(labels):,} labels; colours repeat)"
    figure, panels = figures.panels(titles or [title], SIDE, SIDE, margin)
    painting.show_labels(panels[0], canvas, groups, colors, written)
    if names:
        figures.legend(figure, [figures.dot(colors[i]) for i in listed], names, column)
    return figure, panels


def _density(canvas: Canvas) -> Figure:
    figure, (axes,) = figures.panels([f"{canvas.placed:,} cells"], SIDE, SIDE, margin=0.7)
    raster = Raster(canvas.extent, painting.LARGE)
    for columns, _ in canvas.batches():
        raster.add(columns)
    density = raster.smoothed(0.4 * canvas.bandwidth(canvas.placed)) / canvas.placed
    painting.frame(axes, canvas, raster.counts)
    _show_densities([axes], canvas, density, contours=False)
    return figures.finish(figure)


def _show_densities(panels: list[Axes], canvas: Canvas, shares: Doubles, contours: bool) -> None:
    relative = shares * shares[0].size
    scale = painting.density_scale(relative)
    heights = painting.contour_levels(relative) if contours else []
    for axes, density in zip(panels, relative, strict=True):
        painting.show_image(axes, canvas, scale.to_rgba(density, bytes=True))
        painting.show_contours(axes, canvas, density, heights)
    rightmost = max(panels, key=lambda axes: axes.get_position(original=True).x1)
    figures.side_scale(scale, rightmost, "Density (1 = even spread)")
