"""From labelled cells to tested differences between groups of samples."""

from cytarium.stats.comparison import compare, compare_markers
from cytarium.stats.counts import abundance
from cytarium.stats.design import DesignWarning
from cytarium.stats.expression import medians

__all__ = ["DesignWarning", "abundance", "compare", "compare_markers", "medians"]
