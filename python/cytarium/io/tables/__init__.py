"""Tables: Parquet and CSV files with a row per cell, and the sample sheet."""
