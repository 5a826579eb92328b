"""A file that gives the known types of some events."""

from pathlib import Path

import numpy as np
import polars as pl

from cytarium._base.checks import listing
from cytarium._base.names import fold
from cytarium._base.spreadsheets import TableLike, read_table
from cytarium.io import Cohort
from cytarium.io.paths import PARQUET_SUFFIXES
from cytarium.study.preprocessing import FILE_ROW

_HEADINGS = ("label", "cell_type", "population")


def read_labels(source: TableLike, cohort: Cohort) -> pl.DataFrame:
    """Return `file` (its name in the cohort), `file_row` and `label`.

    The source has a label for every event in order, or names each by `sample` and `file_row`.
    """
    table = _frame(source)
    own = {fold(name): table.get_column(name) for name in table.columns}
    if not (headings := [fold(name) for name in _HEADINGS if fold(name) in own]):
        raise ValueError(
            f"`labels` needs a column headed 'label', and has {listing(table.columns)}."
        )
    labels = own[headings[0]].cast(pl.String)
    names, sizes = pl.Series([f.name for f in cohort.files]), [f.events for f in cohort.files]
    if fold(FILE_ROW) not in own:
        if len(table) != cohort.events:
            raise ValueError(
                f"`labels` has {len(table):,} rows, and the files {cohort.events:,} events. Give a "
                f"row for each, or name the labelled ones in columns 'sample' and {FILE_ROW!r}."
            )
        files = names.gather(np.repeat(np.arange(len(sizes)), sizes))
        rows = pl.Series(np.concatenate([np.arange(size) for size in sizes]))
        return pl.DataFrame({"file": files, FILE_ROW: rows, "label": labels})
    holder = {sample: file.name for file in cohort.files for sample in file.samples}
    if "sample" not in own and len(names) > 1:
        raise ValueError(
            f"`labels` needs a column 'sample', to say which file {FILE_ROW!r} counts."
        )
    samples = own.get("sample", pl.Series([next(iter(holder))] * len(table))).cast(pl.String)
    files = samples.replace_strict(holder, default=None)
    if len(unknown := samples.filter(files.is_null()).unique().sort()):
        raise ValueError(
            f"`labels` names {listing(unknown)}, but the samples are {listing(holder)}."
        )
    rows = own[fold(FILE_ROW)].cast(pl.String).cast(pl.Int64, strict=False)
    found = pl.DataFrame({"file": files, FILE_ROW: rows, "label": labels})
    inside = ((rows >= 0) & (rows < files.replace_strict(names, sizes))).fill_null(False)
    if len(bad := (~inside | found["file", FILE_ROW].is_duplicated()).arg_true()):
        raise ValueError(
            f"In `labels`, {FILE_ROW} {own[fold(FILE_ROW)][bad[0]]!r} of {samples[bad[0]]!r} is no "
            "event, or is there twice. A file's events count from 0."
        )
    return found


def _frame(source: TableLike) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, str | Path) and Path(source).suffix.lower() in PARQUET_SUFFIXES:
        return pl.read_parquet(Path(source).expanduser(), glob=False)
    text = read_table(source, "labels", expect=_HEADINGS)
    return pl.DataFrame(text.rows, dict.fromkeys(text.columns, pl.String), orient="row")
