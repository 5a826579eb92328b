"""A whole study: its model, and the steps that take files to labelled cells and tables."""

from cytarium.study.model import Study
from cytarium.study.results import Results

__all__ = ["Results", "Study"]
