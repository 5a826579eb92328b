"""From labelled cells to tested differences between groups of samples."""

from cytarium.stats._abundance import abundance
from cytarium.stats._compare import compare, compare_markers
from cytarium.stats._design import DesignWarning
from cytarium.stats._medians import medians

__all__ = ["DesignWarning", "abundance", "compare", "compare_markers", "medians"]
