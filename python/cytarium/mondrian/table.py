"""The marker table: the level of each marker in each cell type."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.checks import closest, listing
from cytarium._base.lineage import members
from cytarium._base.names import candidates, match_names
from cytarium._base.spreadsheets import Spreadsheet, TableLike, read_table
from cytarium._base.text import SUMMARY, read_number

MAX_TYPES, MAX_MARKERS = 200, 100

_BLANKS = {"", "na", "n/a", "nan", "null", "none"}
_LEVELS = {
    -1: ["-", "neg", "negative", "lo", "low"],
    0: ["mid", "dim", "int", "intermediate", "med", "medium", "+/-", "-/+", "±"],
    1: ["+", "pos", "positive", "hi", "high"],
    2: ["++", "+++", "bright", "veryhigh"],
}
_WORDS = {word: level for level, words in _LEVELS.items() for word in words}
_SIGNS = {*_WORDS, "1", "-1", "+1"}
_MOST_LEVELS = 5
_ROW_NUMBERS = {"", "#", "id", "index", "no", "no.", "row", "x", "...1", "unnamed: 0"}
_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-")
_HOW = "Write - or -1 for low, mid, + or 1 for high, ++ for very high, and leave the rest blank."


class TableWarning(UserWarning):
    """A marker table was usable, but deserves a second look."""


@dataclass(frozen=True)
class MarkerTable:
    types: tuple[str, ...]
    markers: tuple[str, ...]
    """The data's names for the columns that hold a level."""
    levels: NDArray[np.float64]
    """Types by markers: -1 is low, 0 middle, 1 high, 2 very high, and NaN is no information."""
    parents: tuple[str | None, ...]

    def inherited(self) -> NDArray[np.float64]:
        """Return the levels, with each blank filled from the type's nearest ancestor."""
        levels = self.levels
        rows = [
            self.types.index(p or name) for name, p in zip(self.types, self.parents, strict=True)
        ]
        for _ in self.types:
            levels = np.where(np.isnan(levels), levels[rows], levels)
        return levels

    def nesting(self) -> NDArray[np.bool_]:
        """Return whether each row (first axis) covers another that is no subset of it."""
        levels = self.inherited()
        covers = ((levels[:, None] == levels) | np.isnan(levels)[:, None]).all(axis=2)
        return np.asarray(covers & ~members(self.types, self.lineage()))

    def lineage(self) -> dict[str, str]:
        return {name: p for name, p in zip(self.types, self.parents, strict=True) if p}

    def frame(self) -> pl.DataFrame:
        """Return the table as a frame that `read_marker_table` reads back."""
        names = {"cell_type": self.types} | ({"parent": self.parents} if any(self.parents) else {})
        columns = [pl.Series(name, values) for name, values in names.items()]
        plain = np.isin(self.levels[~np.isnan(self.levels)], [-1, 1]).all()
        for marker, levels in zip(self.markers, self.levels.T, strict=True):
            words = [None if np.isnan(x) else _LEVELS.get(x, [str(x)])[0] for x in levels.tolist()]
            columns.append(
                pl.Series(marker, np.nan_to_num(levels).astype("i1") if plain else words)
            )
        return pl.DataFrame(columns)


def read_marker_table(table: TableLike, columns: Collection[str] | None) -> MarkerTable:
    """Read and check a table, and match its markers to the data's `columns`, if it has names."""
    text = _without_row_numbers(_without_totals(read_table(table, "marker table", entries=_SIGNS)))
    parents = text.values(column := text.find("parent", "parents", "parent type"))
    text = _only(text, [i for i, name in enumerate(text.columns) if name != column])
    text = _without_notes(text, columns or ())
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
            f"The first column of {text.source}, {text.columns[0]!r}, "
            f"{'holds signs' if any(types) else 'is empty'}. "
            "It must name the cell types; put their names there, before the markers."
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
    levels = _levels(text)
    # An array has no names, so all of its columns stay, in their places.
    used = np.flatnonzero(~np.isnan(levels).all(axis=0) | (columns is None))
    if len(used) > MAX_MARKERS:
        raise ValueError(
            f"There are {len(used):,} markers in {text.source}; {MAX_MARKERS} can be fitted."
        )
    markers = tuple(written[i] for i in used)
    read = MarkerTable(tuple(types), markers, levels[:, used].copy(), _parents(text, parents))
    _refuse_idle_rows(read, text.source)
    return read


def _without_totals(text: Spreadsheet) -> Spreadsheet:
    """Drop the rows of sums that a spreadsheet may have under the types."""
    count = len(text.rows)
    while count > 1 and SUMMARY.fullmatch(next(filter(None, text.rows[count - 1]), "")):
        count -= 1
    return replace(text, rows=text.rows[:count], numbers=text.numbers[:count])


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


def _levels(text: Spreadsheet) -> NDArray[np.float64]:
    levels = np.full((len(text.rows), len(text.columns) - 1), np.nan)
    zeros = np.zeros(levels.shape, bool)
    for row, (name, *entries) in enumerate(text.rows):
        for column, (marker, entry) in enumerate(zip(text.columns[1:], entries, strict=True)):
            word = entry.translate(_DASHES).removeprefix("'").replace(" ", "").casefold()
            if word in _BLANKS:
                continue
            level = _WORDS.get(word, read_number(word))
            if level is None or not -1 <= level <= 2:
                raise ValueError(
                    f"In {text.where(row)}, {marker!r} for {name!r} is {entry!r}. {_HOW}"
                )
            levels[row, column], zeros[row, column] = level, level == 0 and word not in _WORDS
    # Scyan writes 0 for a middle level, which few entries have, and leaves many blank.
    if not (blanks := np.isnan(levels).sum()):
        levels[zeros] = np.nan
    elif zeros.sum() > blanks:
        row, column = np.argwhere(np.isnan(levels))[0]
        raise ValueError(
            f"There are both zeros and blanks, such as {text.columns[1 + column]!r} for "
            f"{text.rows[row][0]!r}, in {text.source}. A 0 could mean no information or, as in "
            f"Scyan's tables, a middle level. {_HOW}"
        )
    for marker, used in zip(text.columns[1:], levels.T, strict=True):
        if len(np.union1d(used[~np.isnan(used)], [-1, 1])) > _MOST_LEVELS:
            raise ValueError(f"In {text.source}, {marker!r} has over {_MOST_LEVELS} levels. {_HOW}")
    return levels


def _parents(text: Spreadsheet, written: Sequence[str]) -> tuple[str | None, ...]:
    types = text.values(text.columns[0])
    known = dict.fromkeys([*_BLANKS, "root", "all", "all cells", "-"]) | {
        t.casefold(): t for t in types
    }
    for row, parent in enumerate(written):
        if parent.casefold() not in known:
            raise ValueError(
                f"In {text.where(row)}, the parent {parent!r} has no row. Add one, or leave the "
                f"parent blank. The closest types are {listing(closest(parent, types) or types)}."
            )
    parents = [p if p in types else known[p.casefold()] for p in written]
    for row, name in enumerate(types):
        ancestor: str | None = name
        for _ in types:
            if (ancestor := ancestor and parents[types.index(ancestor)]) == name:
                raise ValueError(f"In {text.where(row)}, {name!r} is its own ancestor.")
    return tuple(parents)


def _refuse_idle_rows(table: MarkerTable, source: str) -> None:
    levels, names = table.inherited(), np.array(table.types)
    if empty := names[np.isnan(levels).all(axis=1)].tolist():
        raise ValueError(
            f"In {source}, the row of {listing(empty)} has no sign, so it constrains nothing. "
            "Give it one or delete it: cells that fit no row are left unassigned."
        )
    for name, parent in table.lineage().items():
        own, above = (levels[table.types.index(row)] for row in (name, parent))
        if (clash := ((own == -1) != (above == -1)) & ~np.isnan(above)).any():
            raise ValueError(
                f"In {source}, {name!r} contradicts its parent {parent!r} in "
                f"{table.markers[clash.argmax()]!r}, so no cell can be both."
            )
    alike: dict[bytes, list[str]] = {}
    for name, row in zip(table.types, levels, strict=True):
        alike.setdefault(np.nan_to_num(row, nan=9).tobytes(), []).append(name)
    if twins := [listing(names) for names in alike.values() if len(names) > 1]:
        raise ValueError(
            f"In {source}, rows with identical signs cannot be told apart: {'; '.join(twins)}. "
            "Add a marker that separates them, or merge them."
        )
