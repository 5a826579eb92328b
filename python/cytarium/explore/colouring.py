"""What colours the cells of a view, and the legend that explains it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.colors import Colormap, to_hex, to_rgba_array
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium._base.checks import one_of
from cytarium.explore.columns import PROBABILITY, TYPE, Columns
from cytarium.explore.groups import changes
from cytarium.plot.colors import CHANGE, GREY, VALUES, label_colors
from cytarium.som.dissection import column_of
from cytarium.som.mapper import clusters_of

_KINDS = ("density", "doubt", "marker", "type", "cluster", "column", "significance")
_DOUBT = "coolwarm_r"
_LARGEST_CHANGE = 2.0


@dataclass(frozen=True)
class Ink:
    """A colour for each of some `labels`, or a ramp over `values` or, with neither, density."""

    key: Hashable
    legend: dict[str, Any]
    values: Floats | None = None
    labels: tuple[NDArray[np.uint16], list[list[float]]] | None = None
    names: list[str] = field(default_factory=list)
    """To write on the first labels."""
    ramp: str = "turbo"

    def pixels(self, image: Floats) -> NDArray[np.uint32]:
        """Turn the sums from `paint` into RGBA. A lone cell is faint, but never invisible."""
        pixels = np.zeros(image.shape[:-1], np.uint32)
        if not len(filled := np.flatnonzero(image[..., 3] > 0)):
            return pixels
        sums = image.reshape(-1, 4).take(filled, axis=0)
        weights = sums[:, 3].copy()
        depth = np.log(weights)
        solid, peak = np.quantile(depth[:: len(depth) // 4096 + 1], [0.6, 0.999]).tolist()
        opacity = np.minimum(150 + depth * (105 / max(solid, 0.7)), 255).astype(np.uint32)
        if self.labels:
            colours = (sums * (255 / weights)[:, None]).astype(np.uint8).view(np.uint32)[:, 0]
        else:
            low, high = self.legend.get("range", (-0.08 * max(peak, 1), 1.08 * max(peak, 1)))
            heights = depth if self.values is None else sums[:, 0] / weights
            places = np.clip((heights - low) * (255 / (high - low)), 0, 255).astype(np.intp)
            colours = _table(self.ramp).take(places)
        pixels.reshape(-1)[filled] = colours & 0xFFFFFF | opacity << 24
        return pixels


def ink_of(columns: Columns, level: str, colour: tuple[str, ...]) -> Ink:
    """Return the ink for a kind of colouring, which its arguments follow."""
    kind, name = one_of("colour", colour[0], _KINDS), colour[-1]
    if kind == "density":
        return Ink(kind, _scale("Density", colormaps[Ink.ramp]))
    if kind == "doubt":
        legend = _scale("Probability of the type", colormaps[_DOUBT], range=(0.5, 1))
        return Ink((kind, columns.key(TYPE)), legend, columns.numbers(PROBABILITY), ramp=_DOUBT)
    if kind == "marker":
        legend = _scale(name, VALUES, range=span(columns, level, name, 0.01))
        return Ink((kind, columns.key(name)), legend, columns.numbers(name), ramp=VALUES.name)
    if kind == "significance":
        return _of_labels(columns, level, colour[1], name, tested=True)
    return _of_labels(columns, level, kind, name, tested=False)


def _of_labels(columns: Columns, level: str, kind: str, name: str, *, tested: bool) -> Ink:
    """Colour the types, the clusters or the column `name`; if `tested`, by their change in it."""
    column = {"type": TYPE, "cluster": column_of(level, "cluster"), "column": name}[kind]
    codes, values = columns.labels(column)
    sizes, colours = columns.tally(level, None, column), colours_of(values)
    names = list(map(str, values[:-1]))
    if kind == "cluster":
        names = list(clusters_of(columns.maps[level]).labels.values())
    if tested:
        title, folds = changes(columns, level, column, name)
        shades = CHANGE((np.nan_to_num(folds) / _LARGEST_CHANGE + 1) / 2)
        colours = [GREY if np.isnan(f) else to_hex(c) for f, c in zip(folds, shades, strict=True)]
        legend = _scale(title, CHANGE, range=(-_LARGEST_CHANGE, _LARGEST_CHANGE))
    else:
        rows = zip([*names, "Unassigned"], colours, sizes, strict=True)
        legend = {"items": [row[:2] for row in rows if row[2]], "listed": kind != "column"}
    # The cells of a small population count for more, so that it shows on top of a large one.
    weights = np.sqrt(sizes.max(initial=1) / np.maximum(sizes, 1))
    labels = codes, (to_rgba_array(colours) * weights[:, None]).tolist()
    key = kind, name, tested, columns.key(column)
    return Ink(key, legend, labels=labels, names=names * (kind != "column"))


def colours_of(values: list[Any]) -> list[str]:
    """Return the colours that the report gives these labels."""
    return list(map(to_hex, label_colors(pl.Series(values))))


def span(columns: Columns, level: str, name: str, tail: float) -> tuple[float, float]:
    """Return the range of a marker in a map. Its top is high, as positive cells may be few."""

    def find() -> tuple[float, float]:
        values = columns.numbers(name)[columns.probes(level)]
        values = values[np.isfinite(values)]
        low, high = np.quantile(values, [tail, 1 - tail / 5]).tolist() if len(values) else (0, 1)
        return low, high if high > low else low + max(1, abs(low))

    return columns.recent.get(("span", tail, columns.level_key(level), columns.key(name)), find)


@cache
def _table(ramp: str) -> NDArray[np.uint32]:
    colours = np.asarray(colormaps[ramp](np.arange(256), bytes=True))
    return colours.view(np.uint32)[:, 0]


def _scale(title: str, ramp: Colormap, **more: Any) -> dict[str, Any]:
    return {"title": title, "ramp": list(map(to_hex, ramp(np.linspace(0, 1, 9)))), **more}
