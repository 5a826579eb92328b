"""Pictures of the results of `compare` and `compare_markers`."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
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
_MAX_WRITTEN = 24
_FEWEST_SAMPLES = 3


class Tests(NamedTuple):
    """A table of tests. `keys` are its columns of populations, which come first."""

    table: pl.DataFrame
    keys: list[str]
    levels: tuple[Any, ...]

    @classmethod
    def of(cls, tests: Frame) -> Self:
        names = schema_of(tests).names()
        if not {"baseline", "compared", "p_lower", "p_higher", "p_value", "p_adjusted"} < {*names}:
            raise ValueError(
                "`tests` must be a result of `compare` or `compare_markers`, with all its columns. "
                f"This has {listing(names)}."
            )
        table = tests.lazy().collect()
        levels = table.select("baseline", "compared").unique().rows()
        if len(levels) != 1:
            raise ValueError(f"`tests` must hold one comparison, not {len(levels)}.")
        keys = names[: names.index("marker" if "difference" in names else "baseline")]
        return cls(table, keys, levels[0])

    @property
    def of_markers(self) -> bool:
        return "difference" in self.table

    @property
    def contrast(self) -> str:
        return " against ".join(map(figures.name_of, self.levels[::-1]))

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
    """
    found, alpha = Tests.of(tests).about(marker), real("alpha", alpha, 0, 1)
    keys = found.typed_like(schema_of(data))
    groups = Groups(keys, found.keys)
    places = groups.index(keys)
    p = found.numbers("p_adjusted" if adjusted else "p_value")
    rose = found.numbers("p_higher") < found.numbers("p_lower")
    steps = [alpha, alpha / 5, alpha / 50]
    depth = (p[:, None] <= steps).sum(axis=1)

    shades = [*LOWER[::-1], GREY, *HIGHER]
    colors = to_rgba_array([_UNTESTED] * (len(groups) + 1))[:, :3]
    tested = ~np.isnan(p)
    colors[places[tested]] = to_rgba_array(shades)[3 + np.where(rose, depth, -depth)[tested], :3]
    meanings = [
        *(f"Lower, p ≤ {step:g}" for step in steps[::-1]),
        "Not significant",
        *(f"Higher, p ≤ {step:g}" for step in steps),
    ]
    if not tested.all():
        shades, meanings = [_UNTESTED, *shades], ["Not tested", *meanings]
    changes = found.numbers("difference" if found.of_markers else "log2_fold_change")
    effects = [f"{c:+.2f}" if found.of_markers else f"{2**c:.2f}-fold" for c in changes]
    named = zip(places, figures.names_of(keys, alone=True), effects, depth, strict=True)
    names = {int(place): f"{name}: {effect}" for place, name, effect, deep in named if deep}

    subject = f"Median {found.table['marker'][0]}" if found.of_markers else "Abundance"
    title = f"{subject}: {found.contrast}"
    figure, (axes,) = figures.panels([title], SIDE, SIDE, figures.legend_width(meanings))
    canvas = Canvas(data, x, y, labels=found.keys)
    painting.show_labels(axes, canvas, groups, colors, names if len(names) <= _MAX_WRITTEN else {})
    heading = "Adjusted p" if adjusted else "Unadjusted p"
    figures.legend(figure, [figures.dot(s) for s in shades[::-1]], meanings[::-1], heading)
    return figures.finish(figure)


def differences(tests: Frame, *, alpha: float = ALPHA) -> Figure:
    """Draw all effects at once, and mark those with an adjusted p-value of `alpha` or less.

    The result of `compare_markers` gives a grid of populations x markers, and that of `compare`
    a bar for each population's fold change.
    """
    found, alpha = Tests.of(tests), real("alpha", alpha, 0, 1)
    groups = Groups(found.table, found.keys)
    order = figures.reading_order(groups.keys.to_series())
    rows = np.argsort(order)[groups.index(found.table)]
    names = figures.names_of(groups.keys[order])
    significant = found.numbers("p_adjusted") <= alpha
    if found.of_markers:
        return _grid(found, rows, names, significant, alpha)

    width, height = figures.inches(names) + 5.6, 1.1 + figures.rows_height(len(names))
    figure, (axes,) = figures.panels([""], width, height)
    changes = np.nan_to_num(found.numbers("log2_fold_change"))
    colors = np.where(significant, np.where(changes > 0, HIGHER[1], LOWER[1]), GREY)
    figures.row_bars(axes, rows, changes, colors)
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.set_xlabel(f"Log2 fold change\n{found.contrast}")
    figures.name_rows(axes, names, found.keys[0])
    meanings = [f"Higher, p ≤ {alpha:g}", "Not significant", f"Lower, p ≤ {alpha:g}"]
    dots = [figures.dot(color) for color in (HIGHER[1], GREY, LOWER[1])]
    figures.legend(figure, dots, meanings, "Adjusted p")
    return figures.finish(figure)


def _grid(
    found: Tests, rows: np.ndarray, names: list[str], significant: np.ndarray, alpha: float
) -> Figure:
    markers = found.table["marker"].unique(maintain_order=True).to_list()
    columns = np.array([markers.index(marker) for marker in found.table["marker"]])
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
    figure.suptitle(found.contrast, fontsize=FONT + 1)
    figure.supxlabel(key, fontsize=FONT - 1)
    return figures.finish(figure)
