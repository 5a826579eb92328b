"""Scanning a CSV file of cells, whose form is judged by its head."""

import re
from pathlib import Path

import polars as pl

from cytarium._base.names import unused
from cytarium._base.spreadsheets import Row, header_index, named_columns, split_text, text_of
from cytarium._base.text import MINUS, NUMERAL, THOUSANDS
from cytarium.io.roles import role

_HEAD_BYTES = 1 << 18
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "-"]


def scan_text(path: Path) -> tuple[pl.LazyFrame, int]:
    """Return the named columns, and the number of rows. Every value is checked on the way."""
    source = f"the table {path}"
    content, head = _content(path, source)
    separator, rows = split_text(head, source)
    rows = rows[header_index(rows) :]
    names, body = named_columns(source, rows)
    if all(map(NUMERAL.fullmatch, names.values())) and any("." in n for n in names.values()):
        raise ValueError(f"Cannot use {source}: its first row must name the columns.")
    comma, spare = _has_decimal_comma(body, source), max(names) + 1
    raw = pl.scan_csv(
        content,
        has_header=False,
        separator=separator,
        skip_lines=rows[0][0],
        schema={str(index): pl.String for index in range(spare + 1)},
        missing_columns="insert",
        truncate_ragged_lines=True,
        glob=False,
    )
    cells = {index: pl.col(str(index)).str.strip_chars() for index in (*names, spare)}
    # R and pandas put the rows' names or numbers under an empty heading. Names are kept.
    named = names.get(0) == "" and not all(row[0].isdecimal() for _, row in body)
    row_names = {unused("row_name", set(names.values())): cells[0]} if named else {}
    names = {index: name for index, name in names.items() if name}
    filled = pl.any_horizontal(~cells[index].is_in(_MISSING) for index in names)
    raw = raw.filter(filled & cells[min(names)].ne_missing(names[min(names)]))

    columns, wrong = {}, {}
    for index, name in names.items():
        cell, kind = cells[index], role(name)
        seen = [row[index] for _, row in body if index < len(row) and row[index] not in _MISSING]
        numeric = 2 * sum(NUMERAL.fullmatch(value) is not None for value in seen) > len(seen)
        if not numeric or (kind == "identifier or earlier result" and _are_ids(name, seen)):
            columns[name] = pl.when(cell != "").then(cell).otherwise(None)
            continue
        plain = cell.str.replace(",", ".", literal=True) if comma else cell
        if MINUS in head:
            plain = plain.str.replace(MINUS, "-", literal=True)
        columns[name] = plain.cast(pl.Float64 if kind == "time" else pl.Float32, strict=False)
        wrong[name] = cell.filter(columns[name].is_null() & ~cell.is_in(_MISSING)).first()

    checks = raw.select(pl.len(), (cells[spare] != "").sum(), *wrong.values())
    events, overlong, *examples = checks.collect(engine="streaming").row(0)
    for name, example in zip(wrong, examples, strict=True):
        if example is not None:
            raise ValueError(
                f"In {source}, the column {name!r} holds {example!r}, which is not a number. "
                "Correct it, or delete its row."
            )
    if overlong:
        raise ValueError(
            f"In {source}, {overlong:,} rows have more values than the header has names. Put "
            "quotes around a value that holds the separator."
        )
    return raw.select(column.alias(name) for name, column in (columns | row_names).items()), events


def _content(path: Path, source: str) -> tuple[Path | bytes, str]:
    """Return what polars can scan, which is UTF-8 with line feeds, and its first lines."""
    with path.open("rb") as file:
        start = file.read(_HEAD_BYTES)
    if len(start) == _HEAD_BYTES and b"\0" not in start:
        lines = start[: start.rfind(b"\n") + 1]
        if (head := text_of(lines, source)) and lines.endswith(head.encode()):
            return path, head
    text = re.sub("\r\n?", "\n", text_of(path.read_bytes(), source)).rstrip("\x1a")
    return text.encode(), text[: text.find("\n", _HEAD_BYTES) + 1 or None]


def _are_ids(name: str, values: list[str]) -> bool:
    return name == "sample" or all(re.fullmatch(r"-?\d+|.*[^\d.,eE+-].*", v) for v in values)


def _has_decimal_comma(body: list[Row], source: str) -> bool:
    """Tell 1,5 from 1.5 by the numbers in which the mark cannot separate thousands."""
    numbers = [(n, cell) for n, cells in body for cell in cells if NUMERAL.fullmatch(cell)]
    with_comma = [(number, cell) for number, cell in numbers if "," in cell]
    unsure = all(THOUSANDS.fullmatch(cell) for _, cell in with_comma)
    if with_comma and (unsure or any("." in cell for _, cell in numbers)):
        number, cell = with_comma[0]
        raise ValueError(
            f"In row {number} of {source}, the comma in {cell!r} could mark thousands or decimals. "
            "Save the numbers with one decimal mark and no thousands separator."
        )
    return bool(with_comma)
