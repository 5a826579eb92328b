"""The files of cells and artifacts, which grow part by part.

Each holds its parts' Parquet files end to end, until a common footer makes them one.
"""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from threading import Event
from typing import BinaryIO, Self

import polars as pl

from cytarium import _core
from cytarium._base.progress import progress
from cytarium.study.folder import ARTIFACTS, CELLS, scan
from cytarium.study.jobs import require_shared
from cytarium.study.parts import Part, path_of

SPLICED = (CELLS, ARTIFACTS)
_EXTENTS, _BUFFER_BYTES, _POLL_SECONDS = "extents", 1 << 20, 0.05
# Streams buffer whole row groups, so each holds about this many values (8 MB).
_ROW_GROUP_VALUES = 1 << 21


@dataclass(frozen=True)
class Piece:
    """The cells, or the artifacts, of one of a part's loads."""

    name: str
    rows: int
    size: int
    """In bytes."""
    own: Path
    """Its file, if a worker wrote it to the part's folder."""

    @classmethod
    def all_of(cls, part: Part) -> Iterator[Self]:
        for load, path in enumerate(sorted(part.path.glob(f"*-{_EXTENTS}"))):
            for name, rows, size in json.loads(path.read_bytes()):
                yield cls(name, rows, size, path_of(part.path, load, name))


class Splicer:
    """Lets the jobs of one process write straight to the files, each after the part before it."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._uncounted, self._ends = iter(parts), Counter[str]()
        left = [part.path for part in parts if not part.path.exists()]
        self._finished = {path: Event() for path in left}
        self._before = {path: self._finished[before] for before, path in pairwise(left)}
        self._writing: Path | None = None

    def append(self, part: Part, name: str, table: pl.DataFrame) -> int:
        """Write one of the part's pieces, and return its size."""
        if self._writing != part.path:
            self._take_turn(part)
        with _opened(part.path.parent / name, start := self._ends[name]) as file:
            _write(table, file)
            self._ends[name] = file.tell()
        return self._ends[name] - start

    def finished(self, part: Part) -> None:
        """Give the next part its turn."""
        self._finished[part.path].set()

    def _take_turn(self, part: Part) -> None:
        with progress("Writing cells", None) as advance:
            while part.path in self._before and not self._before[part.path].wait(_POLL_SECONDS):
                advance(0)
        self._writing = part.path
        # Those in between are a stopped run's.
        while (earlier := next(self._uncounted)).path != part.path:
            for piece in Piece.all_of(earlier):
                self._ends[piece.name] += piece.size


def save_pieces(
    tables: Mapping[str, pl.DataFrame], part: Part, draft: Path, load: int, splicer: Splicer | None
) -> None:
    """Write a load's cells and artifacts: by the `splicer`, or on a worker to the part's draft.

    Workers share no file, since not every network's file system lets them.
    """
    extents = []
    for name, table in tables.items():
        if splicer:
            size = splicer.append(part, name, table)
        else:
            _write(table, own := path_of(draft, load, name))
            size = own.stat().st_size
        extents.append((name, len(table), size))
    path_of(draft, load, _EXTENTS).write_text(json.dumps(extents))


def drop_lost(parts: Sequence[Part]) -> None:
    """Delete a stopped run's parts, from the first whose pieces are gone."""
    ends, lost = Counter[str](), False
    for part in parts:
        for piece in Piece.all_of(part):
            ends[piece.name] += piece.size
            whole = part.path.parent / piece.name
            held = whole.exists() and whole.stat().st_size >= ends[piece.name]
            lost |= not (held or piece.own.exists())
        if lost:
            shutil.rmtree(part.path, ignore_errors=True)


def splice(parts: Sequence[Part]) -> "Spliced":
    """Copy in what workers wrote, and finish the files. Two calls at once write the same bytes."""
    require_shared(folder := parts[0].path.parent)
    sizes, rows, total = dict[str, list[int]](), {}, 0
    ends = Counter[str]()
    with progress("Writing cells", len(parts)) as advance:
        for part in parts:
            first = total
            for piece in Piece.all_of(part):
                if piece.own.exists():
                    with (
                        piece.own.open("rb") as source,
                        _opened(folder / piece.name, ends[piece.name]) as file,
                    ):
                        shutil.copyfileobj(source, file, _BUFFER_BYTES)
                sizes.setdefault(piece.name, []).append(piece.size)
                ends[piece.name] += piece.size
                total += piece.rows * (piece.name == CELLS)
            rows[part.path] = range(first, total)
            advance(1)
    for name, own in sizes.items():
        _core.splice_parquet(folder / name, own)
    return Spliced(folder / CELLS, rows)


@dataclass(frozen=True)
class Spliced:
    """The finished file of cells, with the `rows` that each part has in it."""

    path: Path
    rows: Mapping[Path, range]

    @cached_property
    def cells(self) -> pl.LazyFrame:
        # Queries that are built on this one share its reading of the footer.
        (cells := scan([self.path])).collect_schema()
        return cells

    def cells_of(self, parts: Sequence[Part]) -> pl.LazyFrame:
        """Scan the cells of some parts."""
        runs: list[range] = []
        for rows in (self.rows[part.path] for part in parts):
            follows = runs and runs[-1].stop == rows.start
            runs.append(range(runs.pop().start, rows.stop) if follows else rows)
        return pl.concat([self.cells.slice(run.start, len(run)) for run in runs])


def _write(table: pl.DataFrame, file: Path | BinaryIO) -> None:
    rows = max(_ROW_GROUP_VALUES // max(table.width, 1), 1024)
    # Measured values shrink by a fifth at best, for twice the time to write and to read.
    table.write_parquet(file, compression="uncompressed", row_group_size=rows)


@contextmanager
def _opened(path: Path, start: int) -> Iterator[BinaryIO]:
    path.touch()
    with path.open("r+b") as file:
        file.seek(start)
        yield file
