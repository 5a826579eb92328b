"""Pictures with a dot for each sample, group beside group."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from cytarium._base.cells import Frame, Markers
from cytarium._base.counts import Counts
from cytarium._base.groups import Doubles, codes, distinct, levels_of
from cytarium.cleanup.model import ARTIFACT
from cytarium.plot import figures
from cytarium.plot.colors import INK, PALETTE, VALUES
from cytarium.plot.comparisons import Tests
from cytarium.plot.figures import FONT, Figure
from cytarium.stats.design import ALPHA, find_levels, number_of
from cytarium.stats.expression import SampleMedians
from cytarium.stats.shares import Shares

_MAX_MARKERS = 64
# More levels than this, all of them numbers, are drawn along a scale.
_MAX_LEVELS = 16


class Dots:
    """Each sample's place among the groups, and the lines between the samples of a pair."""

    def __init__(
        self,
        samples: pl.DataFrame,
        group: str,
        levels: Iterable[Any] | None,
        pair: str | None,
        tests: Tests | None,
    ) -> None:
        if levels is None and tests is not None:
            levels = tests.levels
        column = samples.get_column(group)
        present = levels_of(column).drop_nulls().alias(group)
        if levels is None and None not in map(number_of, present):
            levels = sorted(present, key=lambda level: number_of(level) or 0)
        shown = figures.shown(present, levels)
        self._present, self._shown = present, shown.to_list()
        self._lines = np.empty((0, 2), np.int64)
        self._is_scale = len(shown) > _MAX_LEVELS and None not in map(number_of, shown)
        if self._is_scale:
            self._spread(np.array([*map(number_of, shown), np.nan])[codes(column, shown)])
            return
        if not 1 <= len(shown) <= len(PALETTE):
            raise ValueError(
                f"{group!r} has {len(shown):,} levels, and a picture holds 1 to {len(PALETTE)}. "
                "Choose some with `levels`."
            )
        self.names = [figures.name_of(level) for level in shown]
        self.groups = codes(column, shown).astype(np.int64)
        self._key = to_rgba_array(PALETTE[: len(shown)])
        self.colors = self._key[np.minimum(self.groups, len(shown) - 1)]
        self._jitter = np.zeros(len(samples))
        if pair is None:
            # Steps of the golden ratio spread any run of samples evenly.
            self._jitter = 0.44 * (np.arange(len(samples)) * 0.618 % 1 - 0.5)
            return
        partners = samples.get_column(pair)
        named = levels_of(partners).drop_nulls()
        pairs = codes(partners, named)
        order = np.lexsort((self.groups, pairs))
        order = order[(self.groups[order] < len(shown)) & (pairs[order] < len(named))]
        lines = np.column_stack([order[:-1], order[1:]])
        # Replicates lie side by side, and no line joins them.
        joins = (np.diff(pairs[lines]) == 0) & (np.diff(self.groups[lines]) != 0)
        self._lines = lines[joins[:, 0]]

    def _spread(self, numbers: Doubles) -> None:
        """Place the samples along a scale, such as age, that is four groups wide."""
        low, high = np.nanmin(numbers), np.nanmax(numbers)
        places = np.nan_to_num(3 * (numbers - low) / (high - low), nan=4)
        self.names = [f"{number:.3g}" for number in np.linspace(low, high, 4)]
        self.groups = places.round().astype(np.int64)
        self._jitter = places - self.groups
        self._key, self.colors = VALUES(0.3 * np.arange(4)), VALUES(0.3 * places)

    def draw(self, axes: Axes, values: Doubles, size: float) -> None:
        """Draw populations x samples, with one step for each group and one between populations."""
        count = len(self.names)
        starts = np.arange(len(values))[:, None] * (count + 1)
        points = np.stack([starts + self.groups + self._jitter, values], axis=-1)
        lines = points[:, self._lines].reshape(-1, 2, 2)
        axes.add_collection(LineCollection(list(lines), colors="#aaaaaa", linewidths=0.5, zorder=1))
        bars = []
        for level in range(count):
            members = points[:, own := self.groups == level]
            colors = np.tile(self.colors[own], (len(values), 1))
            axes.scatter(members[..., 0], members[..., 1], size, colors, linewidths=0)
            for start, row in zip(starts[:, 0] + level, members[..., 1], strict=True):
                if len(present := row[~np.isnan(row)]) and not self._is_scale:
                    bars.append([(start + side, present.mean()) for side in (-0.33, 0.33)])
        axes.add_collection(LineCollection(bars, colors=INK, linewidths=1.1, zorder=3))
        axes.set_xlim(-0.8, len(values) * (count + 1) - 1.2)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))

    def p_values(self, tests: Tests, keys: pl.DataFrame) -> list[tuple[float, Doubles]]:
        """Return where to write each comparison's p-values: over its level, or over all."""
        comparisons = tests.comparisons
        if "interaction" in tests.naming and len(comparisons) > 1:
            raise ValueError("This picture cannot show several interactions. Filter `tests`.")
        middle, placed = (len(self.names) - 1) / 2, []
        if self._is_scale and "trend" not in tests.naming:
            return []
        if "trend" in tests.naming:
            return [(middle, tests.p_of(keys))]
        for one in comparisons:
            (level,) = find_levels(self._present, one.table["compared"][:1])
            if level in self._shown:
                place = middle if len(self.names) == 2 else self._shown.index(level)
                placed.append((place, one.p_of(keys)))
        return placed

    def legend(self, figure: Figure, group: str) -> None:
        dots = [figures.dot(color) for color in self._key]
        figures.legend(figure, dots, self.names, group)


def abundance(
    data: Frame,
    population: str,
    *,
    group: str,
    levels: Iterable[Any] | None = None,
    pair: str | None = None,
    tests: Frame | None = None,
    populations: Iterable[Any] | None = None,
    sample: str = "sample",
    parent: str | pl.Expr | None = None,
    parents: Mapping[Any, Any] | None = None,
    counts: str | None = None,
) -> Figure:
    """Draw each sample's percentage by group, with a panel for each population.

    A bar marks each group's mean, and lines join the samples of a `pair`. `levels` and
    `populations` choose what is shown, and its order. `tests`, from `compare`, adds the adjusted
    p-values, and its levels are the default. The other arguments are those of `cytarium.abundance`.
    """
    found = None if tests is None else Tests.of(tests)
    if found is not None and found.of_markers:
        raise ValueError("These tests are of markers. Give the result of `compare`.")
    shares = Shares.of(data, population, sample, distinct(group, pair), parent, counts, parents)
    dots = Dots(shares.table.samples, group, levels, pair, found)
    rows, keys = _chosen(shares.table, populations)
    placed = [] if found is None else dots.p_values(found, keys)
    form = "{:.2g}" if len(placed) > 1 else "adj. p = {:.2g}"
    titles = figures.names_of(keys, alone=True)
    if shares.parents is not None:
        above = [f" (of {figures.name_of(p)})" * (p is not None) for p in shares.parents[rows]]
        titles = [title + parent for title, parent in zip(titles, above, strict=True)]

    width = max(1.45, 0.6 + (0.45 if len(placed) > 1 else 0.3) * len(dots.names))
    margin = figures.legend_width(dots.names, group) + 0.3
    figure, panels = figures.panels(titles, width, 1.6, margin)
    for index, (axes, row) in enumerate(zip(panels, rows, strict=True)):
        percents = shares.percents[row : row + 1]
        dots.draw(axes, percents, 14)
        top = np.nan_to_num(percents).max() or 1
        axes.set(xticks=[], ylim=(-0.03 * top, 1.2 * top))
        for place, p in placed:
            _write_p(axes, place, p[index], form)
    cells = "events" if population == ARTIFACT else "cells"
    whole = cells if parent is None else parent if isinstance(parent, str) else "parent"
    whole = whole if shares.parents is None else "cells or parent"
    if len(placed) > 1:
        figure.supxlabel("Numbers are adjusted p-values against the baseline.", fontsize=FONT - 1)
    figure.supylabel(f"Percent of {whole}", fontsize=FONT + 1)
    dots.legend(figure, group)
    return figures.finish(figure)


def medians(
    data: Frame,
    population: str,
    markers: Markers,
    *,
    group: str,
    levels: Iterable[Any] | None = None,
    pair: str | None = None,
    tests: Frame | None = None,
    populations: Iterable[Any] | None = None,
    sample: str = "sample",
    min_cells: int = 5,
    parents: Mapping[Any, Any] | None = None,
    counts: str | None = None,
) -> Figure:
    """Draw each sample's median by population and group, with a panel for each marker.

    `tests`, from `compare_markers`, adds the adjusted p-values. The other arguments are those of
    `plot.abundance` and `compare_markers`.
    """
    describing = distinct(group, pair)
    found = SampleMedians.of(
        data, population, markers, sample, describing, min_cells, counts, parents
    )
    results = None if tests is None else Tests.of(tests)
    dots = Dots(found.table.samples, group, levels, pair, results)
    rows, keys = _chosen(found.table, populations)
    if not (1 <= len(rows) <= figures.MAX_PANELS and len(found.markers) <= _MAX_MARKERS):
        raise ValueError(
            f"This picture holds 1 to {figures.MAX_PANELS} populations and up to {_MAX_MARKERS} "
            f"markers, not {len(rows):,} and {len(found.markers)}. Choose some with `populations`."
        )
    names, step = figures.names_of(keys), len(dots.names) + 1
    several = results is not None and len(results.comparisons) > 1
    slot = max((0.42 if several else 0.16) * step, min(1.2, 5 / len(rows)))
    slanted = figures.inches(names) > slot
    overhang = 0.72 * figures.inches(names) * slanted
    margin = figures.legend_width(dots.names, group) + max(0.8, overhang)
    height = 2.6 if len(found.markers) == 1 else 1.6
    figure = figures.new_figure(
        slot * len(rows) + margin, height * len(found.markers) + overhang + 0.5
    )
    centres = np.arange(len(rows)) * step + (step - 2) / 2
    for index, marker in enumerate(found.markers):
        axes = figures.tidy(figure.add_subplot(len(found.markers), 1, index + 1))
        dots.draw(axes, found.values[rows, index], 10)
        low, high = axes.get_ylim()
        axes.set(ylim=(low, high + 0.1 * (high - low)), xticks=[])
        axes.set_ylabel(f"Median {figures.name_of(marker)}")
        for centre in centres[1::2]:
            axes.axvspan(centre - step / 2, centre + step / 2, color="#f4f4f4", lw=0, zorder=0)
        if results is not None:
            for place, values in dots.p_values(results.about(marker), keys):
                for row, p in enumerate(values):
                    _write_p(axes, row * step + place, p, "{:.2g}")
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(centres, names, **slant)
    axes.set_xlabel(population)
    if tests is not None:
        figure.axes[0].set_title("Adjusted p", fontsize=FONT - 1, loc="left", pad=2, y=1)
    dots.legend(figure, group)
    return figures.finish(figure)


def _chosen(table: Counts, populations: Iterable[Any] | None) -> tuple[list[int], pl.DataFrame]:
    """Return the rows of the populations to show, and their labels."""
    labels = table.populations.to_series()
    shown = figures.shown(levels_of(labels).alias(labels.name), populations)
    places = codes(labels, shown)
    rows = np.argsort(places, kind="stable")[: np.count_nonzero(places < len(shown))].tolist()
    return rows, table.populations[rows]


def _write_p(axes: Axes, x: float, p: float, form: str) -> None:
    if not np.isnan(p):
        style: Any = {"weight": "bold"} if p <= ALPHA else {"color": "#777777"}
        place: Any = {"ha": "center", "va": "top", "transform": axes.get_xaxis_transform()}
        axes.text(x, 0.99, form.format(p), fontsize=FONT - 1.5, in_layout=False, **place, **style)
