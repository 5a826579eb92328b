"""Pictures. Each function returns a matplotlib figure; `figure.savefig(path)` writes it."""

from cytarium.plot._cells import densities, embedding, markers
from cytarium.plot._heatmap import heatmap
from cytarium.plot._reliability import reliability
from cytarium.plot._samples import abundance, medians
from cytarium.plot._tests import differences, significance

__all__ = [
    "abundance",
    "densities",
    "differences",
    "embedding",
    "heatmap",
    "markers",
    "medians",
    "reliability",
    "significance",
]
