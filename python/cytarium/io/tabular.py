"""Parquet and CSV files with a row per cell."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from cytarium._base.checks import listing
from cytarium._base.tables import Row, decode, header_index, split_text
from cytarium.io.channels import column_names
from cytarium.io.fcs import Compensation
from cytarium.io.paths import PARQUET_SUFFIXES
from cytarium.io.roles import role
from cytarium.io.source import Column, Source
from cytarium.transforms import Spillover, compensate

_HEAD_BYTES = 1 << 18
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "-"]
_NUMBER = re.compile(r"[+\u2212-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


@dataclass(frozen=True)
class TableFile(Source):
    """A table of cells. With a `sample` column it may hold many samples."""

    frame: pl.LazyFrame = field(repr=False)

    @classmethod
    def open(cls, path: Path, compensation: Compensation) -> Self:
        """Find the columns and their types, and count the rows."""
        if compensation is True:
            raise ValueError(f"Cannot compensate {path}: it has no spillover matrix. Give one.")
        location = path.absolute()
        with _naming(path):
            if path.suffix.lower() in PARQUET_SUFFIXES:
                frame = pl.scan_parquet(location, glob=False, hive_partitioning=False)
                events = frame.select(pl.len()).collect().item()
            else:
                frame = _scan_text(location)
                # Reading every value now names a bad one before any work is done.
                checked = frame.select(
                    pl.len().alias(""), pl.struct(pl.all().null_count()).alias("_")
                )
                events = checked.collect(engine="streaming").item(0, 0)
            schema = frame.collect_schema()
        # FlowJo writes "FITC-A :: CD3".
        pairs = [[*re.split(r"\s*::\s*", name, maxsplit=1), ""][:2] for name in schema]
        channels, markers = zip(*pairs, strict=True)
        names = column_names(channels, markers)
        frame = frame.rename(dict(zip(schema, names, strict=True)))
        columns = tuple(map(Column, names, schema.dtypes(), channels, markers))
        opened = cls(location, events, columns, {}, (), "none: a table has no matrix", None, frame)
        if not isinstance(compensation, Spillover):
            return opened
        found = compensation.find(dict(zip(names, channels, strict=True)), "the spillover matrix")
        matrix = Spillover(found, compensation.matrix, found)
        columns = tuple(replace(c, dtype=pl.Float32()) if c.name in found else c for c in columns)
        return replace(opened, columns=columns, compensation="the given matrix", spillover=matrix)

    def scan(self) -> pl.LazyFrame:
        """Return every column, lazily."""
        return compensate(self.frame, self.spillover) if self.spillover else self.frame

    def probe(self, names: Sequence[str], count: int) -> pl.DataFrame:
        spread = pl.int_range(pl.len()) % max(self.events // count, 1) == 0
        with _naming(self.path):
            chosen = self.scan().select(pl.selectors.by_name(names)).filter(spread)
            return chosen.collect(engine="streaming")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise ValueError(f"Cannot read {path}: {cause}. Mend it or save it again.") from None


def _scan_text(path: Path) -> pl.LazyFrame:
    """Judge the separator, the header and the columns' types by the head of the file."""
    source = f"the table {path}"
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        whole = len(head) < _HEAD_BYTES
    content: Path | bytes = path
    if whole or b"\0" in head or b"\n" not in head:
        # polars reads only UTF-8, so UTF-16 is converted in memory.
        text = re.sub("\r\n?", "\n", decode(path.read_bytes(), source)).rstrip("\x1a")
        content = text.encode()
        text = text if whole else text[: text.rfind("\n", 0, _HEAD_BYTES)]
    else:
        text = decode(head[: head.rfind(b"\n")], source)
    separator, rows = split_text(text, source)
    rows = rows[header_index(rows) :]
    if len(rows) < 2:
        raise ValueError(f"Cannot use {source}: it needs a header and at least one row under it.")
    (line, header), body = rows[0], [row for row in rows[1:] if row[1] != rows[0][1]]
    if all(_NUMBER.fullmatch(name) for name in header if name) and any("." in n for n in header):
        raise ValueError(f"Cannot use {source}: its first row must name the columns.")
    if all(len(cells) == len(header) + 1 for _, cells in body) and any(c[-1] for _, c in body):
        header = ["", *header]  # R writes no field above the row names.
    if twice := {name for name in header if name and header.count(name) > 1}:
        raise ValueError(f"In {source}, several columns are named {listing(sorted(twice))}.")
    comma = _has_decimal_comma(body, source)
    width = max(len(cells) for cells in [header, *(cells for _, cells in body)])
    frame = pl.scan_csv(
        content,
        has_header=False,
        separator=separator,
        skip_lines=line,
        schema={str(index): pl.String for index in range(width)},
        missing_columns="insert",
        glob=False,
    )
    texts = {name: pl.col(str(i)).str.strip_chars() for i, name in enumerate(header) if name}
    repeat = pl.all_horizontal(cell.eq_missing(name) for name, cell in texts.items())
    frame = frame.filter(pl.any_horizontal(cell != "" for cell in texts.values()) & ~repeat)
    columns = []
    for name, cell in texts.items():
        index = header.index(name)
        seen = [c[index] for _, c in body if index < len(c) and c[index] not in _MISSING]
        numeric = 2 * sum(_NUMBER.fullmatch(value) is not None for value in seen) > len(seen)
        kind = role(name)
        if not numeric or (kind == "identifier or earlier result" and _are_ids(name, seen)):
            columns.append(pl.when(cell != "").then(cell).alias(name))
            continue
        number: pl.Expr = pl.when(~cell.is_in(_MISSING)).then(cell)
        if comma:
            number = number.str.replace(",", ".", literal=True)
        if "\u2212" in text:
            number = number.str.replace("\u2212", "-", literal=True)
        columns.append(number.cast(pl.Float64 if kind == "time" else pl.Float32).alias(name))
    return frame.select(columns)


def _are_ids(name: str, values: list[str]) -> bool:
    return name == "sample" or all(re.fullmatch(r"-?\d+|.*[^\d.,eE+-].*", v) for v in values)


def _has_decimal_comma(body: list[Row], source: str) -> bool:
    """Tell 1,5 from 1.5 by the numbers in which the mark cannot separate thousands."""
    numbers = [(n, cell) for n, cells in body for cell in cells if _NUMBER.fullmatch(cell)]
    with_comma = [(number, cell) for number, cell in numbers if "," in cell]
    if not with_comma:
        return False
    if any("." in cell for _, cell in numbers) or all(
        _THOUSANDS.fullmatch(c) for _, c in with_comma
    ):
        number, cell = with_comma[0]
        raise ValueError(
            f"In row {number} of {source}, the comma in {cell!r} could mark thousands or decimals. "
            "Save the numbers with one decimal mark and no thousands separator."
        )
    return True
