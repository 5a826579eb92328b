"""The marker profile of each population."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from cytarium._base.cells import Frame, Markers, marker_names, schema_of
from cytarium._base.counts import require_cells
from cytarium._base.groups import Doubles, Groups
from cytarium.plot import figures
from cytarium.plot.colors import GREY, INK, VALUES, label_colors
from cytarium.plot.figures import FONT, Figure
from cytarium.stats.expression import median_rows

# The tree's time and memory grow with the square of this.
_MAX_ROWS = 10_000
_BARS, _TREE = 0.95, 0.6


def heatmap(
    data: Frame,
    population: str,
    markers: Markers,
    *,
    scale: bool = False,
    tree: bool = True,
    counts: str | None = None,
    total: int | None = None,
) -> Figure:
    """Draw each marker's median in each population (or sample), beside its share of the cells.

    Rows follow a tree of their likeness (average linkage), or with `tree=False` their names.
    `scale=True` stretches each marker's medians from 0 to 1, which shows dim markers but also
    the noise of negative ones. With `counts="count"`, `data` is a table from `medians`. If its
    rows overlap, as a parent and its subsets do, give the `total` number of cells.
    """
    schema_of(data)
    names = marker_names(data, markers)
    groups = Groups(data, [population], counts)
    require_cells(data, groups, counts)
    if not 1 <= len(groups) <= _MAX_ROWS:
        raise ValueError(
            f"A heatmap has 1 to {_MAX_ROWS:,} rows, but {population!r} has {len(groups):,} values."
        )
    values = median_rows(data, names, groups, counts).T
    if scale:
        values = values - np.fmin.reduce(values)
        values /= np.where(np.fmax.reduce(values) > 0, np.fmax.reduce(values), 1)
    labels = groups.keys.to_series()
    tree = tree and len(groups) > 2
    order, branches = _tree(values) if tree else (figures.reading_order(labels), None)

    shown = figures.names_of(groups.keys[order])
    figure, panels = figures.grid(shown, names, population, [_TREE, _BARS] if tree else [_BARS])
    colors = VALUES.with_extremes(bad=GREY)
    image = panels[0].imshow(values[order], colors, aspect="auto", interpolation="none")
    if branches is not None:
        panels[1].add_collection(LineCollection(list(branches), colors=INK, linewidths=0.6))
        panels[1].set_xlim(0, 1.02 * branches[..., 0].max() or 1)
    percents = 100 * groups.sizes[order] / max(total or groups.sizes.sum(), 1)
    _bars(panels[-1], percents, label_colors(labels)[order])
    figures.color_bar(image, panels, 1.5, "Scaled median" if scale else "Median")
    return figures.finish(figure)


def _tree(values: Doubles) -> tuple[list[int], Doubles]:
    """Return the order of the rows, and each fork as four points (distance, row)."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    merges = linkage(np.nan_to_num(values), "average", optimal_ordering=len(values) <= 200)
    order = leaves_list(merges)
    tips = [(0.0, float(row)) for row in np.argsort(order)]
    forks = []
    for first, second, distance, _ in merges:
        one, other = tips[int(first)], tips[int(second)]
        forks.append([one, (distance, one[1]), (distance, other[1]), other])
        tips.append((distance, (one[1] + other[1]) / 2))
    return order.tolist(), np.array(forks)


def _bars(axes: Axes, percents: Doubles, colors: Doubles) -> None:
    figures.row_bars(axes, range(len(percents)), percents, colors)
    axes.set_xlim(0, 1.7 * percents.max() or 1)
    axes.set_title("% of cells", fontsize=FONT - 1, loc="left", pad=2, y=1)
    if len(percents) <= figures.MAX_ROWS:
        for row, percent in enumerate(percents):
            text = f" {percent:.1f}" if percent >= 1 else f" {percent:.2g}"
            axes.text(percent, row, text, fontsize=FONT - 1.5, va="center", in_layout=False)
