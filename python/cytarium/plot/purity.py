"""How well an embedding keeps labels apart, cell by cell."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from cytarium._base.cells import schema_of
from cytarium._base.checks import require_columns
from cytarium.plot import figures
from cytarium.plot.colors import PALETTE
from cytarium.plot.figures import Figure

_MEASURES = {"purity": "Purity (higher is better)", "entropy": "Entropy, bits (lower is better)"}
_DASHES = ("-", "--", "-.", ":")


def reliability(scores: pl.DataFrame | Mapping[str, pl.DataFrame]) -> Figure:
    """Draw the share of cells whose neighbourhood has at least each purity, and each entropy.

    `scores` is a result of `quality.neighborhoods`, or several by name, to compare embeddings.
    """
    named = scores if isinstance(scores, Mapping) else {"Embedding": scores}
    if not 1 <= len(named) <= len(PALETTE):
        raise ValueError(f"`scores` must hold 1 to {len(PALETTE)} results, not {len(named)}.")
    for table in named.values():
        require_columns(_MEASURES, schema_of(table))
        if table.is_empty():
            raise ValueError("`scores` has no cells.")
    names = [
        "{} ({:.3f}, {:.3f})".format(figures.name_of(name), *table.select(*_MEASURES).mean().row(0))
        for name, table in named.items()
    ]
    heading = "Mean purity, entropy"
    figure, panels = figures.panels(["", ""], 3.1, 2.9, figures.legend_width(names, heading))
    for axes, (measure, label) in zip(panels, _MEASURES.items(), strict=True):
        for i, table in enumerate(named.values()):
            values, counts = np.unique(table[measure].to_numpy(), return_counts=True)
            shares = np.cumsum(counts[::-1])[::-1] / len(table)
            x, y = np.r_[0, values, values[-1:]], np.r_[1, shares, 0]
            axes.step(x, y, color=PALETTE[i], linestyle=_DASHES[i % len(_DASHES)], linewidth=1.2)
        axes.set(xlabel=label, ylim=(0, 1.02))
    panels[0].set(xlim=(0, 1.02), ylabel="Share of cells with at least that")
    figures.legend(figure, panels[0].get_lines(), names, heading)
    return figures.finish(figure)
