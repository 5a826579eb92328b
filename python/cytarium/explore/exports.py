"""A view as a figure, and a selection as FCS or CSV."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from cytarium._base.checks import one_of
from cytarium._base.files import atomic
from cytarium._base.names import unused
from cytarium._base.spreadsheets import write_table
from cytarium.explore.model import Exploration
from cytarium.explore.picture import Painting, View
from cytarium.io import write_fcs
from cytarium.som.dissection import column_of
from cytarium.som.selection import Selection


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
    within = Selection.having(column_of(level, "node"))
    cells = state.cells.filter((within & selection if selection else within).expr())
    if kind == "csv":
        write_table(cells.collect(engine="streaming"), path)
    else:
        raw = cells.with_columns(state.origin.untransformed(state.origin.numbers))
        write_fcs(raw.cast({pl.Boolean: pl.UInt8}), path)
    return path


def write_figure(
    picture: Painting, view: View, is_map: bool, folder: Path, name: str, kind: str
) -> Path:
    """Write a picture with its axes, names and legend."""
    path = new_path(folder, name, one_of("format", kind, ("png", "svg", "pdf")))
    about = picture.about
    plain: dict[str, Any] = {"parse_math": False, "fontsize": 8}
    (left, right, bottom, top), legend = about["extent"], about["legend"]
    figure = Figure((view.width / 110 + 2, view.height / 110 + 0.5), layout="constrained")
    down = -(-len(about["panels"]) // about["across"])
    for at, (title, pixels) in enumerate(zip(about["panels"], picture.pixels, strict=True)):
        axes = figure.add_subplot(down, about["across"], at + 1)
        image = pixels.view(np.uint8).reshape(*pixels.shape, 4)
        axes.imshow(image, extent=about["extent"], aspect="equal" if is_map else "auto")
        axes.set_title(title, **plain)
        if is_map:
            axes.set(xticks=[], yticks=[])
        else:
            axes.set_xlabel(view.x, **plain)
            axes.set_ylabel(view.y, **plain)
        halo = [withStroke(linewidth=2.5, foreground="white")]
        for text, x, y in about["names"] * (len(about["panels"]) == 1):
            if left < x < right and bottom < y < top:
                axes.text(x, y, text, ha="center", va="center", path_effects=halo, **plain)
    if "items" in legend:
        patches = [Patch(color=colour) for _, colour in legend["items"]]
        box = figure.legend(patches, [""] * len(patches), loc="outside right center", frameon=False)
        for text, (label, _) in zip(box.get_texts(), legend["items"], strict=True):
            text.set(text=label, **plain)
    elif "range" in legend:
        ramp = LinearSegmentedColormap.from_list("ramp", legend["ramp"])
        bar = figure.colorbar(ScalarMappable(Normalize(*legend["range"]), ramp), ax=figure.axes)
        bar.set_label(legend["title"], **plain)
    with atomic(path) as draft:
        figure.savefig(draft, format=kind, dpi=220)
    return path
