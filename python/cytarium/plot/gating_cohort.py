"""Pictures of gating results: cuts and proportions across samples, and types on the embedding."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from cytarium._base.cells import Floats, Frame, require_markers, schema_of
from cytarium._base.checks import require_columns
from cytarium._base.groups import distinct
from cytarium._base.sampling import draw_per_group, groups_of, members
from cytarium.mondrian.frames import FAR
from cytarium.mondrian.tree import Tree
from cytarium.plot import figures, painting
from cytarium.plot.cells import label_figure
from cytarium.plot.colors import GREY, INK, PALETTE
from cytarium.plot.figures import FONT, Figure
from cytarium.plot.paths import graded_markers, leading_cuts, population_name
from cytarium.plot.raster import Canvas
from cytarium.plot.samples import Dots

if TYPE_CHECKING:
    from cytarium.mondrian import Mondrian

_USUAL, _FAR = PALETTE[0], PALETTE[3]
_CELLS, _BINS = 20_000, 60


def sample_cuts(
    gates: "Mondrian",
    data: Frame | None = None,
    *,
    group: str | None = None,
    levels: Iterable[Any] | None = None,
    pair: str | None = None,
) -> Figure:
    """Draw each sample's cut on each marker. The grey line is the cohort's cut.

    Samples that lie far from the rest are orange. With `group`, a column of the cells or the sample
    sheet in `data`, they are coloured by group, and lines join the samples of a `pair`. Only the
    samples in `data` are drawn.
    """
    cuts, rows = gates.sample_cuts, leading_cuts(gates)
    shared, titles = gates.cuts[rows], _titles(gates, rows)
    names, sheet = _sheet(gates, data, distinct(group, pair))
    chosen = list(map(gates.samples.index, names))
    own = [cuts.filter(pl.col("path") == path)[chosen] for path in shared["path"]]
    if group is None:
        figure, panels, places = _by_sample(pl.Series(names), titles)
        for axes, part, position in zip(panels, own, shared["position"], strict=True):
            colors = np.where(part["deviation"].abs() > FAR, _FAR, _USUAL).tolist()
            axes.axvline(position, color=GREY, linewidth=1, zorder=0)
            axes.scatter(part["position"], places, s=9, c=colors, linewidths=0)
        figures.legend(figure, [figures.dot(_USUAL), figures.dot(_FAR)], ["Usual", "Far"])
        return figures.finish(figure)

    dots = Dots(sheet, group, levels, pair, None)
    width, margin = max(1.6, 0.6 + 0.3 * len(dots.names)), figures.legend_width(dots.names, group)
    figure, panels = figures.panels(titles, width, 1.5, margin)
    for axes, part, position in zip(panels, own, shared["position"], strict=True):
        axes.axhline(position, color=GREY, linewidth=1, zorder=0)
        dots.draw(axes, part["position"].to_numpy()[None], 12)
        axes.set_xticks([])
    dots.legend(figure, group)
    return figures.finish(figure)


def cut_histograms(
    gates: "Mondrian", data: Frame, *, group: str | None = None, levels: Iterable[Any] | None = None
) -> Figure:
    """Draw each sample's histogram of each marker, with that sample's cut, coloured by `group`.

    A histogram is of the cells that reach the cut. Its height is a square root, so that a rare
    population shows.
    """
    require_markers(data, gates.markers)
    names, sheet = _sheet(gates, data, distinct(group))
    order, dots = figures.reading_order(pl.Series(names)), None
    if group is not None:
        dots = Dots(sheet, group, levels, None, None)
        order = sorted(order, key=dots.groups.__getitem__)[: (dots.groups < len(dots.names)).sum()]
    if len(order) > figures.MAX_ROWS:
        raise ValueError(
            f"This picture holds {figures.MAX_ROWS} samples, not {len(order):,}. Filter the cells."
        )
    names, colors = [names[i] for i in order], dots.colors[order] if dots else _USUAL
    samples = groups_of(data, gates.by or "sample")
    values, index = draw_per_group(data, gates.markers, samples, _CELLS, 0)
    keys = samples.keys.to_series().cast(pl.String)
    draws = {name: values[:, own] for name, own in zip(keys, members(index), strict=True)}
    cuts = [list(_divided(gates.tree(gates.by and n), draws[n], gates.markers)) for n in names]
    lesser = [[min((x < cut).sum(), (x >= cut).sum()) for cut, x in own] for own in cuts]
    rows = leading_cuts(gates, np.sum(lesser, axis=0).tolist())
    margin = figures.legend_width(dots.names, str(group)) if dots else 0
    figure, panels = _rows([*map(figures.name_of, names)], _titles(gates, rows), 0.16, margin)
    for axes, row in zip(panels, rows, strict=True):
        positions, reached = zip(*(own[row] for own in cuts), strict=True)
        _ridges(axes, reached, np.array(positions), colors)
    if dots:
        dots.legend(figure, str(group))
    return figures.finish(figure)


def proportions(table: pl.DataFrame) -> Figure:
    """Draw `Mondrian.proportions`: each type's percent of each sample, with its interval."""
    wanted = ["cell_type", "percent", "lower", "upper"]
    require_columns(wanted, schema_of(table))
    if (by := table.columns[0]) == "cell_type":
        table, by = table.with_columns(sample=pl.lit("All cells")), "sample"
    samples = table.get_column(by).unique(maintain_order=True)
    types = table.partition_by("cell_type", maintain_order=True)
    titles = [f"{figures.name_of(part['cell_type'][0])} (%)" for part in types]
    figure, panels, rows = _by_sample(samples, titles)
    row_of = dict(zip(samples, rows, strict=True))
    for axes, part in zip(panels, types, strict=True):
        places = [row_of[name] for name in part.get_column(by)]
        axes.hlines(places, part["lower"], part["upper"], color=_USUAL, linewidth=1)
        axes.scatter(part["percent"], places, s=9, color=_USUAL, linewidths=0)
        axes.set_xlim(left=0)
    return figures.finish(figure)


def cell_types(data: Frame, *, prefix: str = "", x: str = "embed_x", y: str = "embed_y") -> Figure:
    """Draw the cells' types on the embedding and, beside them, the doubt about those types.

    The doubt is 1 - the type's probability. For an unassigned cell, it is the probability of its
    likeliest type.
    """
    label, probability = prefix + "cell_type", prefix + "cell_type_probability"
    require_columns([label, probability], schema_of(data))
    named, chance = (pl.selectors.by_name(name).as_expr() for name in (label, probability))
    doubt = pl.when(named.is_null()).then(chance).otherwise(1 - chance).alias(probability)
    titles = ["Cell type", "Doubt about the label (0 is sure)"]
    figure, (_, beside) = label_figure(Canvas(data, x, y, labels=[label]), titles)
    canvas = Canvas(data.with_columns(doubt), x, y, [probability])
    painting.show_markers([beside], canvas, painting.LARGE, contours=False)
    return figures.finish(figure)


def _divided(tree: Tree, cells: Floats, markers: list[str]) -> Iterator[tuple[float, Floats]]:
    """Yield each cut's position, with the values that it divides."""
    values, reach = dict(zip(markers, cells, strict=True)), {}
    for path, cut in tree.cuts():
        reach[path] = np.arange(cells.shape[1])
        if path:
            above, step = reach[path[:-1]], path[-1]
            reach[path] = above[(values[step.marker][above] >= step.position) == step.high]
        yield cut.position, values[cut.marker][reach[path]]


def _titles(gates: "Mondrian", rows: list[int]) -> list[str]:
    cuts, graded = gates.tree().cuts(), graded_markers(gates)
    return [f"{cuts[i][1].marker} in {population_name(cuts[i][0], graded)}" for i in rows]


def _sheet(
    gates: "Mondrian", data: Frame | None, columns: list[str]
) -> tuple[list[str], pl.DataFrame]:
    """Return the names of the samples in `data` that have cuts, and their `columns`."""
    if data is None and not columns:
        return gates.samples, pl.DataFrame()
    if data is None:
        raise ValueError("`group` needs `data`: the cells, or a sample sheet, with that column.")
    by = gates.by or "sample"
    require_columns(columns := distinct(by, columns), schema_of(data))
    sheet = data.lazy().select(pl.selectors.by_name(columns)).unique().collect(engine="streaming")
    sheet = sheet.sort(pl.first())
    if (repeated := sheet.to_series().is_duplicated()).any():
        name = sheet.to_series().filter(repeated)[0]
        raise ValueError(f"The sample {name!r} has several values of {columns[1:]}.")
    if gates.by is not None:
        sheet = sheet.filter(sheet.to_series().cast(pl.String).is_in(gates.samples))
    return sheet.to_series().cast(pl.String).to_list(), sheet


def _ridges(axes: Axes, samples: Sequence[Floats], cuts: np.ndarray, colors: Any) -> None:
    """Draw a histogram in each row, crossed by its cut."""
    low, high = np.quantile(np.concatenate([*samples, cuts]), [0.001, 0.999])
    low, high = min(low, cuts.min()), max(high, cuts.max())
    room = 0.04 * (high - low) or 1
    x, shapes = np.linspace(low - room, high + room, _BINS), []
    for row, values in enumerate(samples):
        counts = np.histogram(values, _BINS, (x[0], x[-1]))[0]
        heights = np.sqrt(np.convolve(counts, [1, 2, 1], "same"))
        y = row + 0.4 - 0.95 * np.r_[0, heights / max(heights.max(), 1), 0]
        shapes.append(np.c_[np.r_[x[0], x, x[-1]], y])
    axes.add_collection(PolyCollection(shapes, facecolors=colors, linewidths=0, alpha=0.75))
    rows = np.arange(len(samples))
    axes.vlines(cuts, rows - 0.5, rows + 0.45, color=INK, linewidth=1.1)
    axes.set_xlim(x[0], x[-1])


def _by_sample(samples: pl.Series, titles: list[str]) -> tuple[Figure, list[Axes], list[int]]:
    """Return a panel for each title, each with a row per sample, and the row of each sample."""
    order = figures.reading_order(samples)
    figure, panels = _rows([figures.name_of(samples[index]) for index in order], titles, 0.115, 0.7)
    return figure, panels, np.argsort(order).tolist()


def _rows(
    names: list[str], titles: list[str], row: float, margin: float
) -> tuple[Figure, list[Axes]]:
    """Return a panel for each title, with a `row` of so many inches for each name."""
    height = 0.3 + row * min(max(len(names), 4), figures.MAX_ROWS)
    figure, panels = figures.panels(titles, 1.7, height, margin + 0.8 * figures.inches(names))
    for axes in panels:
        spec = axes.get_subplotspec()
        if spec is not None and spec.is_first_col():
            figures.name_rows(axes, names, "")
        else:
            axes.set(yticks=[], ylim=panels[0].get_ylim())
        axes.tick_params(axis="y", labelsize=FONT - 2, length=0)
        axes.locator_params(axis="x", nbins=4)
    return figure, panels
