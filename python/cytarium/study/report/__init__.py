"""The report: one HTML file with a study's findings, pictures, tables and settings."""
