"""Pictures of Mondrian gates: the gating hierarchy, and the posterior cuts over two markers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from cytarium._base.cells import Floats, Frame, require_markers, schema_of
from cytarium._base.names import match_names
from cytarium._base.sampling import choose, count_cells, take
from cytarium.mondrian.inputs import only_samples, sample_name
from cytarium.mondrian.tree import Cut, Node, Path, path_name
from cytarium.plot import figures
from cytarium.plot.colors import DENSITY, INK, PALETTE
from cytarium.plot.figures import FONT, Figure
from cytarium.plot.paths import graded_markers, past_idle_cuts, population_name, types_below
from cytarium.plot.raster import Extent, Raster

if TYPE_CHECKING:
    from cytarium.mondrian import Mondrian

_CELLS = 200_000
_PIXELS = 96
_BLUE, _RED = PALETTE[0], "#c1121f"
# With fewer cells than this, a panel shows each as a dot.
_FEW_CELLS = 300
# A panel's inches, and the letters in a line of its heading.
_WIDE, _TALL, _LETTERS = 1.6, 1.25, 31


class _Division(NamedTuple):
    path: Path
    cut: Cut
    cells: Floats


def gating_tree(gates: "Mondrian", data: Frame, *, sample: object = None) -> Figure:
    """Draw the MAP tree as numbered gates, each with a plot of the cells that reach it.

    Above a plot, each side of its cut leads to a type or to a later plot, with its percent of all
    cells. `sample` shows one sample of a cohort, with its cuts.
    """
    tree, markers = gates.tree(sample), gates.markers
    if sample is not None and gates.by is not None and gates.by in schema_of(data):
        data = only_samples(data, gates.by, [sample_name(sample)])
    cells = _draw(data, markers)
    if not isinstance(tree.root, Cut):
        title = f"No cuts: {figures.name_of(tree.root.cell_type)}"
        figure, (axes,) = figures.panels([title], 3.5, 0.5)
        axes.set_axis_off()
        return figures.finish(figure)
    shown = list(_reached((), tree.root, cells, markers))
    if len(shown) > figures.MAX_PANELS:
        raise ValueError(f"The tree has {len(shown):,} cuts, too many to draw. Print it instead.")

    numbers = {gate.path: number for number, gate in enumerate(shown, 1)}
    graded, parents = graded_markers(gates), set(gates.parents.values())
    headings, spans = [], _spans(cells)
    for path, cut, reached in shown:
        above = np.count_nonzero(_is_high(cut, reached, markers))
        sides = [
            _side(*past_idle_cuts((*path, step), child), 100 * count / len(cells), numbers, parents)
            for (step, child), count in zip(cut.sides(), (len(reached) - above, above), strict=True)
        ]
        title = f"{numbers[path]}. {population_name(path, graded)}"
        headings.append([figures.wrap(text, _LETTERS) for text in (title, *sides)])
    figure, panels = figures.fixed_panels([sum(map(len, h)) for h in headings], _WIDE, _TALL)
    intervals = {path: ends for path, *ends in gates.cuts.select("path", "lower", "upper").rows()}
    for axes, heading, (path, cut, reached) in zip(panels, headings, shown, strict=True):
        x, y = markers.index(cut.marker), markers.index(_second_marker(path, cut, markers))
        low, high = spans[x]
        room = 0.04 * (high - low)
        extent = min(low, cut.position - room), max(high, cut.position + room), *spans[y]
        _show_cells(axes, reached[:, x], reached[:, y], extent, (markers[x], markers[y]))
        if sample is None:
            axes.axvspan(*intervals[path_name(path)], color=_RED, alpha=0.1, linewidth=0)
        axes.axvline(cut.position, color=_RED, linewidth=0.9)
        _write_heading(axes, *heading)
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


def _is_high(cut: Cut, cells: Floats, markers: list[str]) -> np.ndarray:
    return cells[:, markers.index(cut.marker)] >= np.float64(cut.position)


def _reached(path: Path, node: Node, cells: Floats, markers: list[str]) -> Iterator[_Division]:
    """Yield the cuts that have cells to divide, each before those below it."""
    path, node = past_idle_cuts(path, node)
    if isinstance(node, Cut) and len(cells):
        yield _Division(path, node, cells)
        above = _is_high(node, cells, markers)
        for step, child in node.sides():
            yield from _reached((*path, step), child, cells[above == step.high], markers)


def _side(
    path: Path, node: Node, percent: float, numbers: dict[Path, int], parents: set[str]
) -> str:
    """Say where one side of a cut leads. A parent's leaf holds what its subsets leave of it."""
    names = [f"Other {name}" if name in parents else name for name in types_below(node)]
    goal = f"plot {numbers[path]}" if path in numbers else ", ".join(names) or None
    share = f"{percent:.0f}" if percent >= 10 else f"{percent:.2g}"
    return f"{'▶' if path[-1].high else '◀'} {figures.name_of(goal)}: {share}%"


def _write_heading(axes: Axes, title: list[str], low: list[str], high: list[str]) -> None:
    """Write upwards from the panel. The types stand out from the other outcomes."""
    height = 0.04
    for lines in (high, low, title):
        goal = lines[0][2:]
        color = INK if goal.startswith("plot ") else "#777777" if "Unassigned" in goal else _BLUE
        style: Any = {"color": "black" if lines is title else color, "va": "bottom"}
        place = -0.3 / _WIDE, 1 + height / _TALL
        axes.text(*place, "\n".join(lines), size=FONT - 0.5, transform=axes.transAxes, **style)
        height += figures.LINE * len(lines)


def _second_marker(path: Path, cut: Cut, markers: list[str]) -> str:
    """Choose the vertical axis: the next cut's marker, or else the last one's."""
    following = [child.marker for child in (cut.high, cut.low) if isinstance(child, Cut)]
    choices = [*following, *(step.marker for step in path[::-1]), *markers]
    return next((marker for marker in choices if marker != cut.marker), cut.marker)


def _show_cells(
    axes: Axes, x: Floats, y: Floats, extent: Extent, names: tuple[str, str], size: int = _PIXELS
) -> None:
    if len(x) < _FEW_CELLS:
        axes.scatter(x, y, 3, INK, linewidths=0, rasterized=True)
    else:
        raster = Raster(extent, size)
        raster.add([x, y])
        # On a log scale, so that a rare type shows beside a common one.
        density = raster.smoothed(0.8 / size)[0]
        shades = np.log1p(4 * density) / np.log1p(4 * max(density.max(), 1))
        axes.imshow(shades, DENSITY, vmin=0, vmax=1, origin="lower", extent=extent, aspect="auto")
    axes.set(xlim=extent[:2], ylim=extent[2:])
    figures.name_axes(axes, figures.name_of(names[0]), figures.name_of(names[1]))
    axes.locator_params(nbins=4)
