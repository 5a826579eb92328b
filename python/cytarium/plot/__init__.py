"""Pictures. Each function returns a matplotlib figure; `figure.savefig(path)` writes it."""

from cytarium.plot.batches import batch_shares, histograms, sample_map
from cytarium.plot.cells import densities, embedding, markers
from cytarium.plot.cleanup import cleanup_gates, cleanup_overview, time_traces
from cytarium.plot.comparisons import differences, significance
from cytarium.plot.gating import gating_tree, posterior_cuts
from cytarium.plot.gating_cohort import cell_types, cut_histograms, proportions, sample_cuts
from cytarium.plot.profiles import heatmap
from cytarium.plot.purity import reliability
from cytarium.plot.samples import abundance, medians

__all__ = [
    "abundance",
    "batch_shares",
    "cell_types",
    "cleanup_gates",
    "cleanup_overview",
    "cut_histograms",
    "densities",
    "differences",
    "embedding",
    "gating_tree",
    "heatmap",
    "histograms",
    "markers",
    "medians",
    "posterior_cuts",
    "proportions",
    "reliability",
    "sample_cuts",
    "sample_map",
    "significance",
    "time_traces",
]
