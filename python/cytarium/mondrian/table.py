"""The marker table: which markers each cell type is high or low in."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.checks import listing
from cytarium._base.names import candidates, match_names
from cytarium._base.spreadsheets import Spreadsheet, TableLike, read_table

Signs: TypeAlias = NDArray[np.int8]

MAX_TYPES, MAX_MARKERS = 200, 100

_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_WORDS = dict.fromkeys(["+", "pos", "positive", "hi", "high"], 1) | dict.fromkeys(
    ["-", "neg", "negative", "lo", "low"], -1
)
_ROW_NUMBERS = {"", "#", "id", "index", "no", "no.", "row", "x", "...1", "unnamed: 0"}
_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-")
_HOW = "Write 1 or + for high, -1 or - for low, and leave the rest blank."
_SCYAN = (
    "Scyan's tables use 0 and other numbers for a middle level and NA for no information; here "
    f"there is no middle level, and 0 means no information. {_HOW}"
)


class TableWarning(UserWarning):
    """A marker table was usable, but deserves a second look."""


@dataclass(frozen=True)
class MarkerTable:
    """A row of signs for each type: 1 is high, -1 is low and 0 is no information."""

    types: tuple[str, ...]
    markers: tuple[str, ...]
    """The data's names for the columns that hold a sign."""
    signs: Signs

    def frame(self) -> pl.DataFrame:
        """Return the table as a frame that `read_marker_table` reads back."""
        signs = pl.DataFrame(self.signs, schema=list(self.markers), orient="row")
        return signs.insert_column(0, pl.Series("cell_type", self.types))


def nesting(signs: Signs) -> NDArray[np.bool_]:
    """Return whether each row (first axis) covers each other, which only adds signs to it."""
    covers = ((signs[:, None] == signs[None]) | (signs[:, None] == 0)).all(axis=2)
    return np.asarray(covers & ~np.eye(len(signs), dtype=bool))


def read_marker_table(table: TableLike, columns: Collection[str] | None) -> MarkerTable:
    """Read and check a table, and match its markers to the data's `columns`, if it has names."""
    text = _without_notes(_without_row_numbers(read_table(table, "marker table")), columns or ())
    types, written = text.values(text.columns[0]), text.columns[1:]
    if not written:
        raise ValueError(
            f"There is one column in {text.source}. It needs the types' names, then a column for "
            "each marker."
        )
    if len(types) > MAX_TYPES:
        raise ValueError(
            f"There are {len(types):,} types in {text.source}; {MAX_TYPES} can be fitted."
        )
    if all(name in ("", "1", "-1", "+1", "0", "+", "-") for name in types) and text.columns[0]:
        raise ValueError(
            f"The first column of {text.source}, {text.columns[0]!r}, holds signs. "
            "It must name the cell types."
        )
    if "" in types:
        raise ValueError(f"In {text.where(types.index(''))}, the type has no name. Give it one.")
    if repeated := [name for name, count in Counter(types).items() if count > 1]:
        raise ValueError(f"In {text.source}, {listing(repeated)} has several rows. Keep one.")
    if columns is not None:
        if len(types) > 1 and set(types) <= set(columns) and not set(written) & set(columns):
            raise ValueError(
                f"The rows of {text.source} are markers. Transpose it: a row for each cell type, "
                "and a column for each marker."
            )
        written = tuple(match_names(written, columns, text.source).values())
    signs = _signs(text)
    _refuse_idle_rows(types, signs, text.source)
    # An array has no names, so all of its columns stay, in their places.
    used = np.flatnonzero(signs.any(axis=0) | (columns is None))
    if len(used) > MAX_MARKERS:
        raise ValueError(
            f"There are {len(used):,} markers in {text.source}; {MAX_MARKERS} can be fitted."
        )
    return MarkerTable(tuple(types), tuple(written[i] for i in used), signs[:, used].copy())


def _without_row_numbers(text: Spreadsheet) -> Spreadsheet:
    """Drop the row numbers that R, pandas and polars write before the types' names."""
    first, *others = text.columns
    numbered = first.casefold() in _ROW_NUMBERS and all(map(str.isdigit, text.values(first)))
    if numbered and others and _is_prose(text.values(others[0])):
        return _only(text, range(1, len(text.columns)))
    return text


def _is_prose(entries: Sequence[str]) -> bool:
    words = {entry.casefold() for entry in entries} - _BLANKS
    return bool(words) and all(word not in _WORDS and any(map(str.isalpha, word)) for word in words)


def _without_notes(text: Spreadsheet, columns: Collection[str]) -> Spreadsheet:
    """Drop the columns of remarks: those that name no marker, and hold words but never a sign."""

    def is_notes(name: str) -> bool:
        return _is_prose(text.values(name)) and bool(columns) and not candidates(name, columns)

    return _only(text, [i for i, name in enumerate(text.columns) if not (i and is_notes(name))])


def _only(text: Spreadsheet, kept: Sequence[int]) -> Spreadsheet:
    rows = tuple(tuple(row[i] for i in kept) for row in text.rows)
    return replace(text, columns=tuple(text.columns[i] for i in kept), rows=rows)


def _signs(text: Spreadsheet) -> Signs:
    signs = np.zeros((len(text.rows), len(text.columns) - 1), np.int8)
    blank = zero = ""
    for row, (name, *entries) in enumerate(text.rows):
        for column, (marker, entry) in enumerate(zip(text.columns[1:], entries, strict=True)):
            word = entry.translate(_DASHES).removeprefix("'").replace(" ", "").casefold()
            place = f"{marker!r} for {name!r}"
            if word in _BLANKS:
                blank = blank or place
                continue
            try:
                value = _WORDS.get(word) or float(word.replace(",", "."))
            except ValueError:
                raise ValueError(f"In {text.where(row)}, {place} is {entry!r}. {_HOW}") from None
            if value not in (-1, 0, 1):
                raise ValueError(f"In {text.where(row)}, {place} is {entry}. {_SCYAN}")
            zero = zero or ("" if value else place)
            signs[row, column] = value
    if blank and zero:
        raise ValueError(
            f"There are both blanks ({blank}) and zeros ({zero}) in {text.source}. {_SCYAN}"
        )
    return signs


def _refuse_idle_rows(types: list[str], signs: Signs, source: str) -> None:
    if empty := [name for name, row in zip(types, signs, strict=True) if not row.any()]:
        raise ValueError(
            f"In {source}, the row of {listing(empty)} has no sign, so it constrains nothing. "
            "Give it one or delete it: cells that fit no row are left unassigned."
        )
    alike: dict[bytes, list[str]] = {}
    for name, row in zip(types, signs, strict=True):
        alike.setdefault(row.tobytes(), []).append(name)
    if twins := [listing(names) for names in alike.values() if len(names) > 1]:
        raise ValueError(
            f"In {source}, rows with identical signs cannot be told apart: {'; '.join(twins)}. "
            "Add a marker that separates them, or merge them."
        )
