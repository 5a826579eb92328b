"""Pictures of the results of `compare` and `compare_markers`."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm, to_rgba_array

from cytarium._base.cells import Frame, schema_of
from cytarium._base.checks import listing, real, require_columns
from cytarium._base.groups import Doubles, Groups, distinct
from cytarium.plot import figures, painting
from cytarium.plot.cells import SIDE
from cytarium.plot.colors import CHANGE, GREY, HIGHER, INK, LOWER
from cytarium.plot.figures import FONT, Figure
from cytarium.plot.raster import Canvas
from cytarium.stats.design import ALPHA

_UNTESTED = "#ececec"
_SHADES = (*LOWER[::-1], GREY, *HIGHER)
_MAX_WRITTEN = 24
_FEWEST_SAMPLES = 3


class Tests(NamedTuple):
    """A table of tests. `keys` are its columns of populations, which come first."""

    table: pl.DataFrame
    keys: list[str]
    naming: list[str]
    """The columns that say what is compared."""

    @classmethod
    def of(cls, tests: Frame) -> Self:
        names = schema_of(tests).names()
        if not {"baseline", "compared", "p_lower", "p_higher", "p_value", "p_adjusted"} < {*names}:
            raise ValueError(
                "`tests` must be a result of `compare` or `compare_markers`, with all its columns. "
                f"This has {listing(names)}."
            )
        table = tests.lazy().collect()
        if (baselines := table["baseline"].n_unique()) != 1:
            raise ValueError(f"`tests` must hold comparisons with one baseline, not {baselines}.")
        keys = names[: names.index("marker" if "difference" in names else "baseline")]
        naming = ["compared", *(n for n in ("trend", "interaction") if n in names[len(keys) :])]
        return cls(table, keys, naming)

    @property
    def levels(self) -> list[Any] | None:
        """The baseline and the levels compared with it. A trend does not list its levels."""
        compared = self.table["compared"].unique(maintain_order=True)
        return None if "trend" in self.naming else [self.table["baseline"][0], *compared]

    @property
    def comparisons(self) -> list[Self]:
        """The tests of each compared level on their own."""
        return [self._replace(table=part) for part in self.table.partition_by(self.naming)]

    @property
    def of_markers(self) -> bool:
        return "difference" in self.table

    @property
    def contrast(self) -> str:
        """What the first comparison compares."""
        row = {n: figures.name_of(self.table[n][0]) for n in ("baseline", *self.naming)}
        words = f"{row['compared']} against {row['baseline']}"
        if "trend" in row:
            words = f"Trend over {row['trend']}, {row['baseline']} to {row['compared']}"
        return f"{words}, in {row['interaction']}" if "interaction" in row else words

    def about(self, marker: str | None) -> Self:
        """Return the tests of one marker, or of abundance: one for each population."""
        known = distinct(self.table["marker"] if self.of_markers else None)
        if marker is None and len(known) <= 1:
            return self
        if marker not in known:
            raise ValueError(
                f"`marker` must be one of those tested ({listing(known)}), not {marker!r}."
            )
        return self._replace(table=self.table.filter(pl.col("marker") == marker))

    def numbers(self, column: str) -> Doubles:
        return self.table[column].cast(pl.Float64).to_numpy()

    def p_of(self, populations: pl.DataFrame) -> Doubles:
        """Return the adjusted p-value of each population, or NaN."""
        keys = self.typed_like(populations.schema)
        groups = Groups(keys, self.keys)
        found = np.full(len(groups) + 1, np.nan)
        found[groups.index(keys)] = self.numbers("p_adjusted")
        return found[groups.index(populations)]

    def typed_like(self, schema: pl.Schema) -> pl.DataFrame:
        """Return the populations in the cells' own types, which a CSV file does not keep."""
        require_columns(self.keys, schema)
        try:
            columns = {k: self.table.get_column(k).alias("").cast(schema[k]) for k in self.keys}
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"The tests are not of these cells' {listing(self.keys)}.") from error
        if (keys := pl.DataFrame(columns)).is_duplicated().any():
            raise ValueError(f"`tests` has several rows for one {listing(self.keys)}.")
        return keys


def significance(
    data: Frame,
    tests: Frame,
    *,
    marker: str | None = None,
    alpha: float = ALPHA,
    adjusted: bool = True,
    x: str = "embed_x",
    y: str = "embed_y",
) -> Figure:
    """Colour each cell by its population's test: orange if higher, blue if lower, else grey.

    `tests` comes from `compare`, or from `compare_markers` with `marker` naming the one to show.
    Deeper colours are smaller p-values; `adjusted=False` shows them before their adjustment.
    Significant populations are named, with their fold change or their difference of medians.
    Each compared level gets a panel.
    """
    found, alpha = Tests.of(tests).about(marker), real("alpha", alpha, 0, 1)
    column = "p_adjusted" if adjusted else "p_value"
    steps = [alpha, alpha / 5, alpha / 50]
    shades = list(_SHADES)
    meanings = [
        *(f"Lower, p ≤ {step:g}" for step in steps[::-1]),
        "Not significant",
        *(f"Higher, p ≤ {step:g}" for step in steps),
    ]
    if np.isnan(found.numbers(column)).any():
        shades, meanings = [_UNTESTED, *shades], ["Not tested", *meanings]
    subject = f"Median {found.table['marker'][0]}" if found.of_markers else "Abundance"
    titles = [f"{subject}: {one.contrast}" for one in found.comparisons]
    side = SIDE if len(titles) == 1 else 0.75 * SIDE
    figure, panels = figures.panels(titles, side, side, figures.legend_width(meanings))
    canvas = Canvas(data, x, y, labels=found.keys)
    for axes, one in zip(panels, found.comparisons, strict=True):
        painting.show_labels(axes, canvas, *_shaded(one, schema_of(data), column, steps))
    heading = "Adjusted p" if adjusted else "Unadjusted p"
    figures.legend(figure, [figures.dot(s) for s in shades[::-1]], meanings[::-1], heading)
    return figures.finish(figure)


def _shaded(
    found: Tests, schema: pl.Schema, column: str, steps: list[float]
) -> tuple[Groups, Doubles, dict[int, str]]:
    """Return one comparison's populations, their colours, and the names to write on them."""
    keys = found.typed_like(schema)
    groups = Groups(keys, found.keys)
    places = groups.index(keys)
    p = found.numbers(column)
    rose = found.numbers("p_higher") < found.numbers("p_lower")
    depth = (p[:, None] <= steps).sum(axis=1)
    colors = to_rgba_array([_UNTESTED] * (len(groups) + 1))[:, :3]
    tested = ~np.isnan(p)
    colors[places[tested]] = to_rgba_array(_SHADES)[3 + np.where(rose, depth, -depth)[tested], :3]
    changes = found.numbers("difference" if found.of_markers else "log2_fold_change")
    effects = [f"{c:+.2f}" if found.of_markers else f"{2**c:.2f}-fold" for c in changes]
    named = zip(places, figures.names_of(keys, alone=True), effects, depth, strict=True)
    names = {int(place): f"{name}: {effect}" for place, name, effect, deep in named if deep}
    return groups, colors, names if len(names) <= _MAX_WRITTEN else {}


def differences(tests: Frame, *, alpha: float = ALPHA) -> Figure:
    """Draw all effects at once, and mark those with an adjusted p-value of `alpha` or less.

    The result of `compare_markers` gives a grid of populations x markers, and that of `compare`
    a bar for each population's fold change, with its confidence interval. All levels are shown.
    """
    found, alpha = Tests.of(tests), real("alpha", alpha, 0, 1)
    groups = Groups(found.table, found.keys)
    order = figures.reading_order(groups.keys.to_series())
    places, names = np.argsort(order), figures.names_of(groups.keys[order])
    if found.of_markers:
        return _grid(found, places[groups.index(found.table)], names, alpha)

    comparisons = found.comparisons
    width = figures.inches(names) + 3.2 + 2.4 * len(comparisons)
    figure = figures.new_figure(width, 1.1 + figures.rows_height(len(names)))
    panels = figure.subplots(1, len(comparisons), sharex=True, sharey=True, squeeze=False)[0]
    for axes, one in zip(panels, comparisons, strict=True):
        _bars(figures.tidy(axes), one, places[groups.index(one.table)], alpha)
    figures.name_rows(panels[0], names, found.keys[0])
    meanings = [f"Higher, p ≤ {alpha:g}", "Not significant", f"Lower, p ≤ {alpha:g}"]
    dots = [figures.dot(color) for color in (HIGHER[1], GREY, LOWER[1])]
    figures.legend(figure, dots, meanings, "Adjusted p")
    return figures.finish(figure)


def _bars(axes: Axes, found: Tests, rows: np.ndarray, alpha: float) -> None:
    changes = np.nan_to_num(found.numbers("log2_fold_change"))
    significant = found.numbers("p_adjusted") <= alpha
    colors = np.where(significant, np.where(changes > 0, HIGHER[1], LOWER[1]), GREY)
    figures.row_bars(axes, rows, changes, colors)
    if "ci_low" in found.table:
        # The wide intervals of populations with hardly a cell must not set the scale.
        ends = np.stack([found.numbers("ci_low"), found.numbers("ci_high")], axis=-1)
        lines = np.stack([ends, np.column_stack([rows, rows])], axis=-1)
        axes.add_collection(LineCollection(list(lines), colors=INK, linewidths=0.7), autolim=False)
        reach = 2 * max(np.abs(changes).max(), 0.5)
        axes.update_datalim([(end, 0) for end in np.nan_to_num(ends).clip(-reach, reach).flat])
        axes.autoscale(axis="x")
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.set_xlabel("\n".join(["Log2 fold change", *figures.wrap(found.contrast, 36)]))


def _grid(found: Tests, rows: np.ndarray, names: list[str], alpha: float) -> Figure:
    """Draw a column for each marker or, side by side, for each of its comparisons."""
    significant, comparisons = found.numbers("p_adjusted") <= alpha, found.comparisons
    varying = [name for name in found.naming if found.table[name].n_unique() > 1]
    keys = found.table.select("marker", *varying).rows()
    order = {key: column for column, key in enumerate(dict.fromkeys(keys))}
    columns = np.array([order[key] for key in keys])
    markers = [
        f"{marker}: {', '.join(map(str, rest))}" if rest else marker for marker, *rest in order
    ]
    effects = np.full((len(names), len(markers)), np.nan)
    # An effect that rests on a sample or two would draw the eye, and set the scale.
    samples = np.minimum(found.numbers("samples_baseline"), found.numbers("samples_compared"))
    solid = significant | (samples >= min(_FEWEST_SAMPLES, samples.max()))
    effects[rows, columns] = np.where(solid, found.numbers("difference"), np.nan)
    figure, (axes,) = figures.grid(names, markers, found.keys[0])
    reach = np.abs(np.nan_to_num(effects)).max() or 1
    colors = CHANGE.with_extremes(bad=GREY)
    image = axes.imshow(
        effects, colors, CenteredNorm(0, reach), aspect="auto", interpolation="none"
    )
    deep = np.abs(effects[rows, columns][significant]) > 0.6 * reach
    size = min(9, 900 / len(names))
    ink = list(np.where(deep, "white", INK))
    axes.scatter(columns[significant], rows[significant], size, c=ink or None, linewidths=0)
    figures.color_bar(image, [axes], 1.5, "Difference of medians")
    key = f"Dot: adjusted p ≤ {alpha:g}." + " Grey: too few cells." * bool(np.isnan(effects).any())
    title = found.contrast
    if varying:
        for edge in range(len(comparisons), len(markers), len(comparisons)):
            axes.axvline(edge - 0.5, color="white", linewidth=2)
        title = f"Each level against {figures.name_of(found.table['baseline'][0])}"
        title = "Interactions" if "interaction" in found.naming else title
    figure.suptitle(title, fontsize=FONT + 1)
    figure.supxlabel(key, fontsize=FONT - 1)
    return figures.finish(figure)
