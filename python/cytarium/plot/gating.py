"""Pictures of Mondrian gates: the gating hierarchy, and the posterior cuts over two markers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from cytarium._base.cells import Floats, Frame, require_markers, schema_of
from cytarium._base.names import match_names
from cytarium._base.sampling import choose, count_cells, take
from cytarium.mondrian.inputs import only_samples, sample_name
from cytarium.mondrian.tree import Cut, Leaf, Path, path_name
from cytarium.plot import figures
from cytarium.plot.colors import DENSITY, INK, PALETTE
from cytarium.plot.figures import FONT, Figure
from cytarium.plot.raster import Extent, Raster

if TYPE_CHECKING:
    from cytarium.mondrian import Mondrian

_CELLS = 200_000
_PIXELS = 96
_BLUE, _RED = PALETTE[0], "#c1121f"
# In inches: a panel, and the step from one to the next, across and down.
_SIDE, _ACROSS, _DOWN = 1.45, 2.6, 2.3


class _Place(NamedTuple):
    path: Path
    cut: Cut
    cells: Floats
    row: int
    parent_row: int


def gating_tree(gates: "Mondrian", data: Frame, *, sample: object = None) -> Figure:
    """Draw the MAP tree as a gating hierarchy, with a plot of the cells that reach each cut.

    Arrows lead from a side of a cut to the next plot. A side that ends in a type has that name
    above it, with its percent of all cells. `sample` shows one sample of a cohort, with its cuts.
    """
    tree, markers = gates.tree(sample), gates.markers
    if sample is not None and gates.by is not None and gates.by in schema_of(data):
        data = only_samples(data, gates.by, [sample_name(sample)])
    cells = _draw(data, markers)
    if not isinstance(tree.root, Cut):
        figure, (axes,) = figures.panels([f"No cuts: {_leaf_name(tree.root)}"], 3.5, 0.5)
        axes.set_axis_off()
        return figures.finish(figure)
    places = list(_lay_out((), tree.root, cells, markers, 0, 0))
    if len(places) > figures.MAX_PANELS:
        raise ValueError(f"The tree has {len(places):,} cuts, too many to draw. Print it instead.")

    width = _ACROSS * max(len(place.path) for place in places) + _SIDE + 1.1
    height = _DOWN * (places[-1].row + 1) + 0.1
    figure = figures.new_figure(width, height)
    figure.set_layout_engine("none")
    figure.set_dpi(min(110, 4000 / max(width, height)))
    intervals = {path: ends for path, *ends in gates.cuts.select("path", "lower", "upper").rows()}
    spans = _spans(cells)
    for path, cut, reached, row, parent_row in places:
        left, bottom = 0.65 + _ACROSS * len(path), height - _DOWN * (row + 1) + 0.4
        box = left / width, bottom / height, _SIDE / width, _SIDE / height
        axes = figures.tidy(figure.add_axes(box))
        x, y = markers.index(cut.marker), markers.index(_second_marker(path, cut, markers))
        low, high = spans[x]
        extent = min(low, cut.position), max(high, cut.position), *spans[y]
        _show_cells(axes, reached[:, x], reached[:, y], extent, (markers[x], markers[y]))
        if sample is None:
            axes.axvspan(*intervals[path_name(path)], color=_RED, alpha=0.25, linewidth=0)
        axes.axvline(cut.position, color=_RED, linewidth=0.9)
        above = np.count_nonzero(reached[:, x] >= np.float64(cut.position))
        for side, child, count in ((0, cut.low, len(reached) - above), (1, cut.high, above)):
            if isinstance(child, Leaf):
                _name_leaf(axes, side, child, 100 * count / len(cells))
        if path:
            _join(figure, (left, bottom + _SIDE / 2), row - parent_row, str(path[-1]))
    return figures.finish(figure)


def posterior_cuts(gates: "Mondrian", data: Frame, x: str, y: str) -> Figure:
    """Draw every voting tree's cuts on two markers over the cells, and the MAP tree's in red.

    A line stops where an earlier cut on the other marker bounds it.
    """
    x, y = (match_names([name], gates.markers, "this plot")[name] for name in (x, y))
    if x == y:
        raise ValueError(f"`x` and `y` are both {x!r}. Name two markers.")
    cells = _draw(data, [x, y])
    (left, right), (bottom, top) = spans = _spans(cells)
    figure, (axes,) = figures.panels([""], 4.6, 4.4, margin=1.3)
    _show_cells(axes, cells[:, 0], cells[:, 1], (left, right, bottom, top), (x, y), 200)

    def segments(cuts: list[tuple[Path, Cut]]) -> Iterator[Any]:
        for path, cut in cuts:
            if cut.marker in (x, y):
                other, ends = (y, list(spans[1])) if cut.marker == x else (x, list(spans[0]))
                for step in path:
                    if step.marker == other:
                        ends[not step.high] = step.position
                points = np.c_[[cut.position] * 2, ends]
                yield points if cut.marker == x else points[:, ::-1]

    voters = [line for tree in gates.posterior_trees for line in segments(tree.cuts())]
    axes.add_collection(LineCollection(voters, colors=_BLUE, linewidths=0.8, alpha=0.2))
    axes.add_collection(LineCollection(list(segments(gates.tree().cuts())), colors=_RED, lw=1))
    handles = [Line2D([], [], color=color) for color in (_BLUE, _RED)]
    figures.legend(figure, handles, [f"{len(gates.posterior_trees)} trees", "MAP tree"])
    return figures.finish(figure)


def _draw(data: Frame, markers: list[str]) -> Floats:
    schema_of(data)
    require_markers(data, markers)
    if not (total := count_cells(data)):
        raise ValueError("There is no cell to draw.")
    return take(data, markers, choose(total, _CELLS, 0))


def _spans(cells: Floats) -> list[tuple[float, float]]:
    low, high = np.quantile(cells, [0.0002, 0.9998], axis=0)
    room = 0.04 * np.where(high > low, high - low, 1)
    return list(zip((low - room).tolist(), (high + room).tolist(), strict=True))


def _lay_out(
    path: Path, cut: Cut, cells: Floats, markers: list[str], row: int, parent_row: int
) -> Iterator[_Place]:
    """Give each cut a row: its first branch stays on that row, and the second starts below."""
    yield _Place(path, cut, cells, row, parent_row)
    above, free = cells[:, markers.index(cut.marker)] >= np.float64(cut.position), row
    for step, child in cut.sides():
        if isinstance(child, Cut):
            kept = cells[above == step.high]
            for place in _lay_out((*path, step), child, kept, markers, free, row):
                free = place.row + 1
                yield place


def _second_marker(path: Path, cut: Cut, markers: list[str]) -> str:
    """Choose the vertical axis: the next cut's marker, or else the last one's."""
    following = [child.marker for child in (cut.high, cut.low) if isinstance(child, Cut)]
    choices = [*following, *(step.marker for step in path[::-1]), *markers]
    return next((marker for marker in choices if marker != cut.marker), cut.marker)


def _show_cells(
    axes: Axes, x: Floats, y: Floats, extent: Extent, names: tuple[str, str], size: int = _PIXELS
) -> None:
    raster = Raster(extent, size)
    raster.add([x, y])
    # On a log scale, so that a rare type shows beside a common one.
    density = raster.smoothed(0.8 / size)[0]
    shades = np.log1p(4 * density) / np.log1p(4 * max(density.max(), 1))
    axes.imshow(shades, DENSITY, vmin=0, vmax=1, origin="lower", extent=extent, aspect="auto")
    axes.set(xlim=extent[:2], ylim=extent[2:])
    axes.set_xlabel(figures.name_of(names[0]), labelpad=1)
    axes.set_ylabel(figures.name_of(names[1]), labelpad=1)
    axes.locator_params(nbins=4)


def _leaf_name(leaf: Leaf) -> str:
    return figures.name_of(leaf.cell_type)


def _name_leaf(axes: Axes, side: int, leaf: Leaf, percent: float) -> None:
    lines = figures.wrap(f"{_leaf_name(leaf)} {percent:.2g}%".replace("1e+02", "100"), 16)
    box = {"boxstyle": "round,pad=0.25", "lw": 0, "fc": INK if leaf.cell_type else "#999999"}
    style: Any = {"ha": "left" if side else "right", "va": "bottom", "color": "white", "bbox": box}
    place = 0.55 if side else 0.45
    axes.text(place, 1.04, "\n".join(lines), fontsize=FONT - 1, transform=axes.transAxes, **style)


def _join(figure: Figure, target: tuple[float, float], rows_down: int, label: str) -> None:
    """Draw an arrow to the panel whose left edge is at `target`, from its parent."""
    x, y = target
    start = (x - _ACROSS + _SIDE + 0.05, y) if not rows_down else (x - _ACROSS + _SIDE / 2, y)
    inches: Any = {"transform": figure.dpi_scale_trans, "color": INK}
    if rows_down:
        top = y + rows_down * _DOWN - _SIDE / 2 - 0.42
        figure.add_artist(Line2D([start[0]] * 2, [top, y], linewidth=0.8, **inches))
    style: Any = {"arrowstyle": "-|>", "mutation_scale": 8, "lw": 0.8, "shrinkA": 0, "shrinkB": 0}
    figure.add_artist(FancyArrowPatch(start, (x - 0.56, y), **style, **inches))
    text = "\n".join(figures.wrap(figures.name_of(label), 20 if rows_down else 8))
    middle = (start[0] + x - 0.6) / 2
    figure.text(middle, y + 0.06, text, fontsize=FONT - 0.5, ha="center", va="bottom", **inches)
