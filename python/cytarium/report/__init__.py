"""The report: one HTML file with a study's findings, pictures, tables and settings."""

from cytarium.report.studio import Studio
from cytarium.report.subject import Subject, even_draw, for_drawing

__all__ = ["Studio", "Subject", "even_draw", "for_drawing"]
