"""Pictures that show batch effects."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from cytarium._base.cells import Frame, Markers, marker_names
from cytarium._base.checks import require_columns
from cytarium._base.groups import codes, distinct, levels_of
from cytarium._base.sampling import draw_per_group, groups_of, members
from cytarium.batches import Diagnosis
from cytarium.plot import figures
from cytarium.plot.colors import VALUES, label_colors
from cytarium.plot.figures import FONT, Figure

_CELLS, _BINS = 5000, 96
_MAPS, _NAMED = 4, 16


def sample_map(diagnosis: Diagnosis, columns: str | Iterable[str] | None = None) -> Figure:
    """Draw the samples by their similarity, with a panel coloured by each of `columns`.

    The default is the group and the columns that explain the most.
    """
    explained = dict(diagnosis.columns.select("column", "explained").iter_rows())
    if columns is None:
        columns = distinct(diagnosis.group, explained)[:_MAPS] or diagnosis.samples.columns[:1]
    require_columns(names := distinct(columns), diagnosis.samples.columns)
    titles = [
        figures.name_of(name) + (f" explains {explained[name]:.0%}" if name in explained else "")
        for name in names
    ]
    figure, panels = figures.panels(titles, 3.9, 2.8)
    for axes, name in zip(panels, names, strict=True):
        column = diagnosis.samples.get_column(name)
        levels = figures.shown(levels_of(column), None)
        named = len(levels) <= _NAMED
        colors = label_colors(levels) if named else VALUES(np.linspace(0, 1, len(levels)))
        x, y = diagnosis.positions.T
        axes.scatter(x, y, 26, colors[codes(column, levels)], edgecolors="white", linewidths=0.4)
        first, second = (f"{share:.0%} of the differences" for share in diagnosis.shown)
        axes.set(xlabel=first, ylabel=second, xticks=[], yticks=[])
        axes.set_aspect("equal", adjustable="datalim")
        rows = range(len(levels)) if named else (0, len(levels) // 2, len(levels) - 1)
        box = axes.legend(
            [figures.dot(colors[row]) for row in rows],
            ["-"] * len(rows),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize=FONT - 1,
            handletextpad=0,
            labelspacing=0.2,
        )
        for text, row in zip(box.get_texts(), rows, strict=True):
            text.set_text(figures.name_of(levels[row]))
    return figures.finish(figure)


def histograms(cells: Frame, markers: Markers, *, by: str = "batch") -> Figure:
    """Draw each marker's histogram, with a line for each batch, from 5,000 cells of each.

    Heights are square roots, so that small populations show.
    """
    names, groups = marker_names(cells, markers), groups_of(cells, by)
    if not 1 <= len(groups) <= figures.MAX_PANELS:
        raise ValueError(
            f"{by!r} has {len(groups):,} levels; this picture holds 1 to {figures.MAX_PANELS}."
        )
    values, index = draw_per_group(cells, names, groups, _CELLS, 0)
    levels, batches = groups.keys.to_series(), members(index)
    order = figures.reading_order(levels)
    labels, colors = [figures.name_of(levels[i]) for i in order], label_colors(levels[order])
    margin = figures.legend_width(labels, by) + 0.3
    figure, panels = figures.panels(list(map(figures.name_of, names)), 1.9, 1.3, margin)
    for axes, column in zip(panels, values, strict=True):
        low, high = np.quantile(column, [0.002, 0.998]).astype(np.float64)
        room = 0.06 * (high - low) or 0.5
        edges, lines = np.linspace(low - room, high + room, _BINS + 1), []
        for rows in (batches[i] for i in order):
            shares = np.histogram(column[rows], edges)[0] / len(rows)
            heights = np.sqrt(np.convolve(shares, [1, 4, 6, 4, 1], "same"))
            lines.append(np.column_stack([(edges[1:] + edges[:-1]) / 2, heights]))
        axes.add_collection(LineCollection(lines, colors=colors, linewidths=0.9))
        axes.autoscale()
        axes.set(yticks=[], ylim=(0, None), xlim=edges[[0, -1]])
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    figures.legend(figure, list(map(figures.dot, colors)), labels, by)
    return figures.finish(figure)


def batch_shares(table: pl.DataFrame) -> Figure:
    """Draw each batch's share of each cluster, from `batches.clusters_by_batch`.

    The clusters that belong to one batch come first, and are starred.
    """
    require_columns(["share", "belongs"], table.columns)
    cluster, batch = table.to_series(0), table.to_series(1)
    clusters, batches = (figures.shown(levels_of(column), None) for column in (cluster, batch))
    rows, shares = codes(cluster, clusters), np.zeros((len(clusters), len(batches)))
    shares[rows, codes(batch, batches)] = 100 * table["share"].to_numpy()
    owned = np.bincount(rows, table["belongs"].to_numpy(), len(clusters)) > 0
    order = np.lexsort((-shares.max(axis=1), ~owned)).tolist()
    names = ["* " * int(owned[i]) + figures.name_of(clusters[i]) for i in order]
    labels, colors = list(map(figures.name_of, batches)), label_colors(batches)
    width = 4 + figures.inches(names) + figures.legend_width(labels, batch.name)
    height = max(figures.rows_height(len(names)), 0.17 * min(len(labels), 28)) + 0.8
    figure = figures.new_figure(width, height)
    axes = figures.tidy(figure.add_subplot())
    for ends, color in zip(shares[order].cumsum(axis=1).T[::-1], colors[::-1], strict=True):
        figures.row_bars(axes, range(len(order)), ends, [color])
    figures.name_rows(axes, names, cluster.name)
    axes.set(xlim=(0, 100), xlabel="Percent of the cluster, if batches were of one size")
    figures.legend(figure, list(map(figures.dot, colors)), labels, batch.name)
    return figures.finish(figure)
