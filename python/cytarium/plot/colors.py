"""Colours that stay apart with each kind of colour blindness."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from numpy.typing import NDArray

GREY = "#c8c8c8"
INK = "#333333"

# Six of Okabe and Ito's colours, then more that lie far in Oklab from each other, from white and
# from grey, under normal sight and simulated protanopia, deuteranopia and tritanopia. Past about
# twelve they are close, so pictures also write labels on the populations.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#640b2c", "#370b9b"),
    *("#f4d300", "#b10b64", "#435900", "#907aff", "#85bc7a", "#4e43c8", "#7a006f", "#7a4e85"),
    *("#7af47a", "#9b5943", "#ff7ad3", "#e9bcff", "#59370b", "#7a59de", "#858543", "#7a3743"),
    *("#214385", "#b137a6", "#bc64d3", "#f4597a", "#00de9b", "#a66490", "#6f2ca6"),
)

VALUES = colormaps["viridis"]
DENSITY = LinearSegmentedColormap.from_list(
    "density", ["white", *colormaps["magma_r"](np.linspace(0.02, 0.95, 12))]
)
LOWER, HIGHER = ("#7dbbe3", "#2f80c0", "#0a4585"), ("#f9b45c", "#e5730f", "#a03c02")
CHANGE = LinearSegmentedColormap.from_list("change", [*LOWER[::-1], "#f7f7f7", *HIGHER])


def label_colors(labels: pl.Series) -> NDArray[Any]:
    """Return red, green and blue for each of the sorted `labels`; null is grey.

    A number or a member of an Enum keeps its colour when other labels are filtered out.
    """
    stable = labels.dtype.is_integer() or labels.dtype == pl.Enum
    numbers = labels.alias("").to_physical() if stable else range(len(labels))
    colors = [
        GREY if label is None else PALETTE[number % len(PALETTE)]
        for label, number in zip(labels, numbers, strict=True)
    ]
    return to_rgba_array(colors)[:, :3]
