"""Figures that need no pyplot and no global settings, and in which all text is plain text."""

import io
import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import matplotlib.figure
import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, ScaledTranslation, blended_transform_factory, offset_copy
from numpy.typing import ArrayLike

from cytarium.stats.design import find_levels

FONT = 8
MAX_PANELS = 200
_WIDEST = 13.5
"""The inches across which panels are wrapped: a page's width, with the type still legible."""
MAX_ROWS = 70
"""The most rows of a table that are all named."""
_LEGEND_ROWS = 28
_LONGEST = 48
_ROW, _COLUMN, _GUTTER, _PAD = 0.2, 0.24, 0.5, 0.06
_SHADES = 32
LINE = 0.135
"""The inches of a line of small text."""


class Figure(matplotlib.figure.Figure):
    """A matplotlib figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=110)
        return png.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure, sized in inches. Pass it through `finish` once it is drawn."""
    layout = ConstrainedLayoutEngine(w_pad=_PAD, h_pad=_PAD, compress=True)
    return Figure((width, height), dpi=150, facecolor="white", layout=layout)


def finish(figure: Figure) -> Figure:
    """Keep matplotlib from reading any text as mathematics or TeX."""
    waiting: list[Artist] = [figure]
    while waiting:
        if isinstance(artist := waiting.pop(), Text):
            artist.set_parse_math(False)
            artist.set_usetex(False)
        elif not isinstance(artist, Axis):
            waiting += artist.get_children()
        elif artist.get_visible():
            # Asking an axis for its children would make ticks that are never drawn.
            waiting += [artist.label, artist.offsetText, *artist.majorTicks]
    return figure


def panels(
    titles: Sequence[str], width: float, height: float, margin: float = 0, *, maps: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a panel of the given size for each title, and room to their right.

    `maps` are square and have no ticks, so they get fixed places, which is far quicker.
    """
    _require_panels(count := len(titles))
    wrapped = [wrap(title, round(12 * width)) for title in titles]
    rows = 1 if count <= 4 else max(1, round(math.sqrt(count * width / height / 1.4)))
    rows = max(rows, math.ceil(count / max((_WIDEST - margin) // width, 2)))
    columns = math.ceil(count / rows)
    rows = math.ceil(count / columns)
    headroom = 0.16 * max(map(len, wrapped)) * any(titles)
    figure = new_figure(columns * width + margin, rows * (height + headroom))
    slots = figure.add_gridspec(rows, columns)
    if maps:
        figure.set_layout_engine("none")
        (wide, tall), side = figure.get_size_inches(), height - 2 * _PAD
        slots.update(
            left=_PAD / wide,
            right=1 - (margin + width - side - _PAD) / wide,
            bottom=_PAD / tall,
            top=1 - (headroom + _PAD) / tall,
            wspace=(width - side) / side,
            hspace=(headroom + 2 * _PAD) / side,
        )
    for index, lines in enumerate(wrapped):
        axes = figure.add_subplot(slots[index])
        if not maps:
            tidy(axes)
        # A given height spares matplotlib the search for one, at every drawing.
        axes.set_title("\n".join(lines), fontsize=FONT + 1, pad=4, y=1)
    return figure, figure.axes


def fixed_panels(
    lines: Sequence[int], width: float, height: float, margin: float = 0.15
) -> tuple[Figure, list[Axes]]:
    """Return rows of panels, with room above each for so many `lines` of text.

    Many panels are drawn far sooner in these fixed places than by `panels`.
    """
    _require_panels(len(lines))
    most = max((_WIDEST - margin) // (width + _GUTTER), 1)
    columns = math.ceil(len(lines) / math.ceil(len(lines) / most))
    tallest = [max(lines[start : start + columns]) for start in range(0, len(lines), columns)]
    ends = np.cumsum([LINE * count + height + _GUTTER + 0.05 for count in tallest])
    size = np.array([columns * (width + _GUTTER) + margin, ends[-1]])
    figure = new_figure(*size)
    figure.set_layout_engine("none")
    for index in range(len(lines)):
        row, column = divmod(index, columns)
        left, bottom = _GUTTER + column * (width + _GUTTER), ends[-1] - ends[row] + 0.4
        box = left / size[0], bottom / size[1], width / size[0], height / size[1]
        tidy(figure.add_axes(box))
    return figure, figure.axes


def name_axes(axes: Axes, x: str, y: str = "", size: float = FONT + 1) -> None:
    """Name the axes of a fixed panel. A given place spares matplotlib measuring every tick."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    axes.set_xlabel(x, size=size)
    below = offset_copy(axes.transAxes, figure, y=-(FONT + 6), units="points")
    axes.xaxis.set_label_coords(0.5, 0, below)
    axes.set_ylabel(y, size=size, labelpad=1)
    if not y:
        axes.yaxis.set_label_coords(0, 0.5)


def _require_panels(count: int) -> None:
    if not 1 <= count <= MAX_PANELS:
        raise ValueError(
            f"This picture would have {count:,} panels; it can have 1 to {MAX_PANELS}. "
            "Choose some of them."
        )


def tidy(axes: Axes) -> Axes:
    """Give `axes` small type and open top and right sides."""
    axes.tick_params(labelsize=FONT, length=2.5, width=0.6, pad=2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_linewidth(0.6)
    for label in (axes.xaxis.label, axes.yaxis.label):
        label.set_fontsize(FONT + 1)
    return axes


def wrap(text: str, width: int) -> list[str]:
    """Break text into lines, after spaces or after the underscores of a file's name."""
    lines = [""]
    for word in re.findall(rf"[^ _]{{1,{width}}}[ _]?|[ _]", text):
        if lines[-1] and len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def name_of(label: Any, longest: int = _LONGEST) -> str:
    """Return a label as it is shown: null is "Unassigned", and a very long one loses its middle."""
    text = "Unassigned" if label is None else re.sub(r"[\s\0-\x1f]+", " ", str(label)).strip()
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def names_of(keys: pl.DataFrame, *, alone: bool = False) -> list[str]:
    """Name each row of labels: a population, then any parent in brackets.

    A number that stands `alone`, with no axis to say what it is, gets its column's name.
    """
    kind = f"{keys.columns[0]} " if alone and keys.dtypes[0].is_numeric() else ""
    return [
        kind * (first is not None) + name_of(first) + "".join(f" ({name_of(p)})" for p in parents)
        for first, *parents in keys.rows()
    ]


def reading_order(labels: pl.Series) -> list[int]:
    """Return the order in which to show sorted labels: "day2" comes before "day10"."""
    if labels.dtype not in (pl.String, pl.Categorical):
        return list(range(len(labels)))

    def key(label: str | None) -> tuple[bool, str]:
        return label is None, re.sub(r"\d+", lambda n: n[0].zfill(20), (label or "").casefold())

    keys = [key(label) for label in labels]
    return sorted(range(len(keys)), key=keys.__getitem__)


def shown(labels: pl.Series, wanted: Iterable[Any] | None) -> pl.Series:
    """Return the `wanted` ones of the sorted `labels`, or all in reading order."""
    if wanted is None:
        return labels.alias("").gather(reading_order(labels))
    return pl.Series(find_levels(labels, wanted), dtype=labels.dtype)


def inches(texts: Sequence[str]) -> float:
    """Estimate the width of the longest of `texts`."""
    return 0.0086 * FONT * max(map(len, texts), default=0)


def text_width(lines: Sequence[str], size: float) -> float:
    """Measure the longest of `lines`, in inches."""
    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(x, font, False)[0] for x in lines) / 72


def legend_width(names: Sequence[str], heading: str = "") -> float:
    """Estimate the room that `legend` needs."""
    entries = math.ceil(len(names) / _LEGEND_ROWS) * (0.45 + inches(names))
    return max(entries, 0.2 + 1.1 * inches([heading]))


def dot(color: Any) -> Line2D:
    """Return a legend's sample of a colour."""
    return Line2D([], [], linestyle="", marker="o", markersize=6, color=color)


def legend(
    figure: Figure, handles: Sequence[Artist], names: Sequence[str], heading: str = ""
) -> None:
    """Put a legend to the right of the panels."""
    # The names go in afterwards, as matplotlib may drop one that starts with an underscore.
    box = figure.legend(
        handles,
        ["-"] * len(names),
        title=heading or None,
        loc="outside right center",
        ncols=math.ceil(len(names) / _LEGEND_ROWS),
        alignment="left",
        frameon=False,
        fontsize=FONT,
        title_fontsize=FONT + 1,
        handlelength=1.2,
        handletextpad=0.4,
        columnspacing=1,
        labelspacing=0.35,
    )
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)


def color_bar(colors: ScalarMappable, panels: list[Axes], length: float, label: str = "") -> None:
    """Draw a colour scale, about `length` inches long, to the right of `panels`."""
    figure = panels[0].get_figure(root=True)
    assert figure is not None
    span = Bbox.union([axes.get_position(original=True) for axes in panels])
    width, height = span.size * figure.get_size_inches()
    bar = figure.colorbar(
        colors,
        ax=panels,
        shrink=min(1, length / height),
        aspect=15,
        pad=0.05 / width,
        ticks=MaxNLocator(4, steps=[1, 2, 5, 10]),
    )
    bar.outline.set_visible(False)
    bar.set_label(label, fontsize=FONT)
    bar.ax.tick_params(labelsize=FONT - 1, length=2, width=0.5, pad=1.5)


def side_scale(colors: ScalarMappable, axes: Axes, label: str = "") -> None:
    """Draw a colour scale beside one panel. With no axes of its own, it costs little."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    # Across in inches from the panel's edge, and upwards as a share of its height.
    panel: Any = axes.transAxes
    across = figure.dpi_scale_trans + ScaledTranslation(1, 0, panel)
    place = blended_transform_factory(across, panel)
    edges = np.linspace(0.25, 0.75, _SHADES + 1)
    boxes = [[(0.05, a), (0.12, a), (0.12, b), (0.05, b)] for a, b in pairwise(edges)]
    shades = colors.cmap(np.linspace(0, 1, _SHADES))
    bar = PolyCollection(boxes, color=shades, linewidths=0.3, transform=place, clip_on=False)
    axes.add_collection(bar, autolim=False)
    low, high = colors.get_clim()
    share: Any = colors.norm
    style: Any = {"transform": place, "va": "center"}
    for tick in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high):
        if low <= tick <= high:
            text = f"{tick:g}" if abs(tick) < 10_000 else f"{tick / 1000:g}k"
            axes.text(0.15, 0.25 + share(tick) / 2, text, size=FONT - 1, **style)
    if label:
        axes.text(0.5, 0.5, label, size=FONT, rotation=90, **style)


def rows_height(count: int) -> float:
    """Return the inches for a table's rows. Too many to name are squeezed."""
    return _ROW * min(max(count, 3), MAX_ROWS)


def name_rows(axes: Axes, names: Sequence[str], label: str) -> None:
    """Name the rows from the top down: all of them, or evenly spaced ones if there are many."""
    step = math.ceil(len(names) / MAX_ROWS)
    axes.set_yticks(range(0, len(names), step), names[::step])
    axes.set(ylim=(len(names) - 0.5, -0.5), ylabel=label)


def grid(
    names: Sequence[str], markers: Sequence[str], label: str, strips: Sequence[float] = ()
) -> tuple[Figure, list[Axes]]:
    """Return a figure with axes for populations x markers, then bare `strips` (in inches)."""
    columns = [name_of(marker) for marker in markers]
    widths = [_COLUMN * max(len(columns), 5), *strips]
    figure = new_figure(
        sum(widths) + inches(names) + 1.3, rows_height(len(names)) + inches(columns) + 0.8
    )
    slots = figure.add_gridspec(1, len(widths), width_ratios=widths, wspace=0)
    table, *sides = (tidy(figure.add_subplot(slots[i])) for i in range(len(widths)))
    table.set_xticks(range(len(columns)), columns, rotation=90)
    name_rows(table, names, label)
    table.set_xlim(-0.5, len(columns) - 0.5)
    table.tick_params(length=0)
    table.spines[:].set_visible(False)
    for side in sides:
        side.set_ylim(table.get_ylim())
        side.set_axis_off()
    return figure, [table, *sides]


def row_bars(axes: Axes, rows: ArrayLike, lengths: ArrayLike, colors: Any) -> None:
    """Draw a bar from zero in each of `rows`, as one artist however many there are."""
    y, x = np.asarray(rows, float)[:, None], np.asarray(lengths, float)[:, None]
    corners = np.stack([x * [0, 1, 1, 0], y + np.array([-0.35, -0.35, 0.35, 0.35])], axis=-1)
    axes.add_collection(PolyCollection(list(corners), facecolors=colors, linewidths=0))
    axes.autoscale(axis="x")
