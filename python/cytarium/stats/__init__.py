"""From labelled cells to tested differences between groups of samples."""

from cytarium.stats.comparison import check_design, compare, compare_markers
from cytarium.stats.cuts import compare_cuts
from cytarium.stats.design import Design, DesignWarning
from cytarium.stats.expression import medians
from cytarium.stats.shares import abundance

__all__ = [
    "Design",
    "DesignWarning",
    "abundance",
    "check_design",
    "compare",
    "compare_cuts",
    "compare_markers",
    "medians",
]
