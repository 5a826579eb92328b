"""Pictures of gating results: cuts and proportions across samples, and types on the embedding."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from cytarium._base.cells import Frame, schema_of
from cytarium._base.checks import require_columns
from cytarium.mondrian.frames import FAR
from cytarium.plot import figures, painting
from cytarium.plot.cells import label_figure
from cytarium.plot.colors import GREY, PALETTE
from cytarium.plot.figures import FONT, Figure
from cytarium.plot.raster import Canvas

if TYPE_CHECKING:
    from cytarium.mondrian import Mondrian

_USUAL, _FAR = PALETTE[0], PALETTE[3]


def sample_cuts(gates: "Mondrian") -> Figure:
    """Draw each cut of the MAP tree across the samples. The line is the cohort's cut.

    Samples that lie far from the rest are orange.
    """
    cuts, shared = gates.sample_cuts, gates.cuts
    if shared.is_empty():
        raise ValueError("The MAP tree has no cuts to draw.")
    titles = [f"{m} in {path or 'all cells'}" for m, path in shared["marker", "path"].rows()]
    figure, panels, rows = _by_sample(pl.Series(gates.samples), titles)
    for axes, (path, position) in zip(panels, shared["path", "position"].rows(), strict=True):
        own = cuts.filter(pl.col("path") == path)
        colors = np.where(own["deviation"].abs() > FAR, _FAR, _USUAL).tolist()
        axes.axvline(position, color=GREY, linewidth=1, zorder=0)
        axes.scatter(own["position"], rows, s=9, c=colors, linewidths=0)
    figures.legend(figure, [figures.dot(_USUAL), figures.dot(_FAR)], ["Usual", "Far"])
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
    """Draw the cells' types on the embedding and, beside them, the doubt about those types."""
    label, probability = prefix + "cell_type", prefix + "cell_type_probability"
    require_columns([label, probability], schema_of(data))
    doubt = (1 - pl.selectors.by_name(probability).as_expr()).alias(probability)
    titles = ["Cell type", "Doubt: 1 - the probability of the likeliest type"]
    figure, (_, beside) = label_figure(Canvas(data, x, y, labels=[label]), titles)
    canvas = Canvas(data.with_columns(doubt), x, y, [probability])
    painting.show_markers([beside], canvas, painting.LARGE, contours=False)
    return figures.finish(figure)


def _by_sample(samples: pl.Series, titles: list[str]) -> tuple[Figure, list[Axes], list[int]]:
    """Return a panel for each title, each with a row per sample, and the row of each sample."""
    order = figures.reading_order(samples)
    names = [figures.name_of(samples[index]) for index in order]
    height = 0.3 + 0.115 * min(max(len(names), 4), figures.MAX_ROWS)
    figure, panels = figures.panels(titles, 1.9, height, margin=figures.inches(names) + 0.7)
    for axes in panels:
        figures.name_rows(axes, names, "")
        axes.tick_params(axis="y", labelsize=FONT - 2, length=0)
        axes.locator_params(axis="x", nbins=4)
        spec = axes.get_subplotspec()
        if spec is not None and not spec.is_first_col():
            axes.set_yticks([])
    return figure, panels, np.argsort(order).tolist()
