"""Joining a sample sheet to files, by name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from cytarium._base.checks import closest, listing
from cytarium._base.names import fold
from cytarium._base.tables import Table, TableLike, read_table
from cytarium.io.paths import stem

Fields: TypeAlias = dict[str, str | None]
Parts: TypeAlias = tuple[str, ...]

_KEYS = (
    *("file", "filename", "files", "fcs", "fcs file", "fcs filename", "path", "file path"),
    *("sample", "sample id", "sample name", "name", "id"),
)


def join_sheet(
    sheet: TableLike, samples: Sequence[tuple[str, Path | None]], notes: list[str]
) -> list[Fields]:
    """Return the sheet's other columns for each sample, which has a name and perhaps a file."""
    table = read_table(sheet, "sample sheet", expect=_KEYS)
    locations = [_parts(os.path.normpath(path.absolute()) if path else n) for n, path in samples]
    by_stem = defaultdict(list)
    for index, parts in enumerate(locations):
        by_stem[stem(parts[-1]).casefold()].append(index)

    def matches(column: str) -> list[list[int]]:
        return [_best(_parts(value), locations, by_stem) for value in table.values(column)]

    named = [column for key in _KEYS if (column := table.find(key)) is not None]
    key = max([*named, *table.columns], key=lambda c: len({i for row in matches(c) for i in row}))
    values, rows, unmatched = table.values(key), dict[int, int](), []
    for row, found in enumerate(matches(key)):
        if len(found) > 1:
            raise ValueError(
                f"In {table.where(row)}, {values[row]!r} could be any of "
                f"{listing(samples[index][0] for index in found)}. Add the folder to the name."
            )
        if not found:
            unmatched.append(row)
        elif (first := rows.setdefault(found[0], row)) != row:
            raise ValueError(
                f"Rows {table.numbers[first]} and {table.numbers[row]} of {table.source} both "
                f"describe {values[row]!r}. Keep one."
            )
    if missing := [samples[index] for index in range(len(samples)) if index not in rows]:
        raise _missing(table, key, missing, unmatched)
    if unmatched:
        left = listing((values[row] for row in unmatched), 4)
        notes.append(f"{len(unmatched)} rows of {table.source} match no file that was read: {left}")
    # `sample` always comes from the file, so that two files never merge.
    names = {c: "sheet_sample" if c == "sample" else c for c in table.columns if c and c != key}
    columns = {name: table.values(column) for column, name in names.items()}
    for name, texts in columns.items():
        _refuse_two_spellings(table, name, texts, sorted(rows.values()))
    return [
        {name: texts[rows[index]] or None for name, texts in columns.items()}
        for index in range(len(samples))
    ]


def _parts(name: str) -> Parts:
    # macOS stores accents in file names decomposed.
    parts = re.split(r"[\\/]+", unicodedata.normalize("NFC", name))
    return tuple(part for part in parts if part != ".") or ("",)


def _best(value: Parts, locations: list[Parts], by_stem: dict[str, list[int]]) -> list[int]:
    """Return the samples with this stem that agree with `value` in the most folders."""

    def agreement(index: int) -> tuple[int, bool, bool]:
        location = locations[index]
        pairs = zip(value[-2::-1], location[-2::-1], strict=False)
        folders = [a.casefold() == b.casefold() for a, b in pairs]
        same_case = stem(value[-1]) == stem(location[-1])
        return [*folders, False].index(False), same_case, value[-1] == location[-1]

    scores = {index: agreement(index) for index in by_stem.get(stem(value[-1]).casefold(), [])}
    return [index for index, score in scores.items() if score == max(scores.values())]


def _missing(
    table: Table, key: str, missing: list[tuple[str, Path | None]], unmatched: list[int]
) -> ValueError:
    names = [path.name if path and "/" not in name else name for name, path in missing]
    values = table.values(key)
    near = set(closest(names[0], [values[row] for row in unmatched]))
    spare = sorted(unmatched, key=lambda row: values[row] not in near)[:6]
    rows = ", ".join(f"{values[row]!r} (row {table.numbers[row]})" for row in spare)
    return ValueError(
        f"There is no row for {listing(names)} in the column {key!r} of {table.source}. "
        + (f"These match no file: {rows}. Correct the names." if rows else "Add a row for each.")
    )


def _refuse_two_spellings(table: Table, name: str, texts: list[str], rows: list[int]) -> None:
    """ "Treated" beside "treated" would silently split a group."""
    first: dict[str, int] = {}
    for row in rows:
        other = first.setdefault(texts[row].casefold(), row)
        if texts[other] != texts[row] and len(fold(texts[row])) > 2:
            raise ValueError(
                f"In {table.source}, {name!r} is {texts[other]!r} in row {table.numbers[other]} "
                f"and {texts[row]!r} in row {table.numbers[row]}. Spell them the same."
            )
