"""From labelled cells to tested differences between groups of samples."""

from cytarium.stats.comparison import compare, compare_markers
from cytarium.stats.design import DesignWarning
from cytarium.stats.expression import medians
from cytarium.stats.shares import abundance

__all__ = ["DesignWarning", "abundance", "compare", "compare_markers", "medians"]
