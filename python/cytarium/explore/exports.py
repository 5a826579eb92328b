"""A view as a figure, and a selection as FCS or CSV."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from cytarium._base.cells import frames
from cytarium._base.checks import one_of
from cytarium._base.files import atomic
from cytarium._base.names import unused
from cytarium._base.progress import progress
from cytarium._base.spreadsheets import write_table
from cytarium.explore.model import Exploration
from cytarium.explore.picture import Painting, View
from cytarium.io import write_fcs
from cytarium.plot.samples import Dots
from cytarium.som.dissection import column_of
from cytarium.som.selection import Selection
from cytarium.study.folder import scan

_FIGURES = ("png", "svg", "pdf")
_PLAIN: dict[str, Any] = {"parse_math": False, "fontsize": 8}


def new_path(folder: Path, name: str, kind: str) -> Path:
    """Return a path in `folder` that no file has, whatever the characters of `name`."""
    stem = re.sub(r"[^\w+-]+", "_", name).strip("_")[:80] or "export"
    folder.mkdir(parents=True, exist_ok=True)
    taken = {path.stem for path in folder.glob(f"*.{kind}")}
    path = folder / f"{unused(stem, taken)}.{kind}"
    # Some file systems ignore case.
    return new_path(folder, f"{path.stem}-new", kind) if path.exists() else path


def write_cells(
    state: Exploration, level: str, selection: Selection | None, folder: Path, name: str, kind: str
) -> Path:
    """Write the selected cells with their labels. In FCS, the markers are untransformed."""
    path = new_path(folder, name, one_of("format", kind, ("fcs", "csv")))
    with TemporaryDirectory(prefix=".", dir=folder) as work:
        parts: list[Path] = []
        for part in _selected(state, level, selection):
            parts.append(Path(work, f"{len(parts)}.parquet"))
            part.write_parquet(parts[-1], compression="lz4")
        if kind == "csv":
            write_table(scan(parts), path)
        else:
            raw = scan(parts).with_columns(state.origin.untransformed(state.origin.numbers))
            write_fcs(raw.cast({pl.Boolean: pl.UInt8}), path)
    return path


def _selected(
    state: Exploration, level: str, selection: Selection | None
) -> Iterator[pl.DataFrame]:
    """Label the cells part by part. Where all are held, only the selected ones need it."""
    source, within = state.columns.source, Selection.having(column_of(level, "node"))
    chosen, done = within & selection if selection else within, 0
    mask = chosen.mask(state.columns.series) if source.stride == 1 else None
    with progress("Labelling cells", source.total) as advance:
        for part in frames(source.cells, source.inputs):
            own = part if mask is None else part.filter(mask[done : done + len(part)])
            yield state.label(own.lazy()).filter(chosen.expr()).collect()
            done += len(part)
            advance(len(part))


def write_groups(found: dict[str, Any], folder: Path, name: str, kind: str) -> Path:
    """Write what `by_group` has found, as a table or as a dot for each sample."""
    if not found["samples"]:
        raise ValueError("No sample has any of these cells.")
    path = new_path(folder, name, one_of("format", kind, ("csv", *_FIGURES)))
    samples = pl.DataFrame(found["samples"], infer_schema_length=None)
    if kind == "csv":
        write_table(samples.rename({"value": found["measure"]}), path)
        return path
    levels = [level for level in found["groups"] if level in samples["group"]]
    dots = Dots(samples, "group", levels, "pair" if samples["pair"].count() else None, None)
    figure = Figure((1.2 + 0.9 * len(dots.names), 3), layout="constrained")
    dots.draw(axes := figure.add_subplot(), samples["value"].to_numpy()[None], 20)
    axes.set_xticks(range(len(dots.names)), dots.names, **_PLAIN)
    axes.set_xlabel(found["group"], **_PLAIN)
    axes.set_ylabel(found["measure"], **_PLAIN)
    axes.set_title(name, **_PLAIN)
    axes.tick_params(labelsize=_PLAIN["fontsize"])
    axes.spines[["top", "right"]].set_visible(False)
    return _saved(figure, path)


def write_figure(
    picture: Painting, view: View, is_map: bool, folder: Path, name: str, kind: str
) -> Path:
    """Write a picture with its axes, names and legend."""
    path = new_path(folder, name, one_of("format", kind, _FIGURES))
    about = picture.about
    (left, right, bottom, top), legend = about["extent"], about["legend"]
    figure = Figure((view.width / 110 + 2, view.height / 110 + 0.5), layout="constrained")
    down = -(-len(about["panels"]) // about["across"])
    for at, (title, pixels) in enumerate(zip(about["panels"], picture.pixels, strict=True)):
        axes = figure.add_subplot(down, about["across"], at + 1)
        image = pixels.view(np.uint8).reshape(*pixels.shape, 4)
        axes.imshow(image, extent=about["extent"], aspect="equal" if is_map else "auto")
        axes.set_title(title, **_PLAIN)
        if is_map:
            axes.set(xticks=[], yticks=[])
        else:
            axes.set_xlabel(view.x, **_PLAIN)
            axes.set_ylabel(view.y, **_PLAIN)
        halo = [withStroke(linewidth=2.5, foreground="white")]
        for text, x, y in about["names"] * (len(about["panels"]) == 1):
            if left < x < right and bottom < y < top:
                above: dict[str, Any] = {"textcoords": "offset points", "ha": "center"}
                axes.annotate(text, (x, y), (0, 8), path_effects=halo, **above, **_PLAIN)
    if "items" in legend:
        patches = [Patch(color=colour) for _, colour in legend["items"]]
        box = figure.legend(patches, [""] * len(patches), loc="outside right center", frameon=False)
        for text, (label, _) in zip(box.get_texts(), legend["items"], strict=True):
            text.set(text=label, **_PLAIN)
    elif "range" in legend:
        ramp = LinearSegmentedColormap.from_list("ramp", legend["ramp"])
        bar = figure.colorbar(ScalarMappable(Normalize(*legend["range"]), ramp), ax=figure.axes)
        bar.set_label(legend["title"], **_PLAIN)
    return _saved(figure, path)


def _saved(figure: Figure, path: Path) -> Path:
    with atomic(path) as draft:
        figure.savefig(draft, format=path.suffix[1:], dpi=220)
    return path
