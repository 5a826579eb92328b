"""Pictures. Each function returns a matplotlib figure; `figure.savefig(path)` writes it."""

from cytarium.plot._cells import densities, embedding, markers
from cytarium.plot._heatmap import heatmap
from cytarium.plot._reliability import reliability
from cytarium.plot._samples import abundance, medians
from cytarium.plot._tests import differences, significance
from cytarium.plot.gating import gating_tree, posterior_cuts
from cytarium.plot.gating_cohort import cell_types, proportions, sample_cuts

__all__ = [
    "abundance",
    "cell_types",
    "densities",
    "differences",
    "embedding",
    "gating_tree",
    "heatmap",
    "markers",
    "medians",
    "posterior_cuts",
    "proportions",
    "reliability",
    "sample_cuts",
    "significance",
]
