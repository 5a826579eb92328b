"""A study's events in parts. Each part's results are saved once finished, so a run can resume."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cytarium.io import Cohort, CohortFile
from cytarium.io.fcs.events import FcsFile
from cytarium.io.paths import PARQUET_SUFFIXES
from cytarium.study.folder import digest
from cytarium.study.jobs import require_shared, room_for

# Files are joined into parts of at most the first share of a study, and split if over the second
# and so many events. That leaves enough parts to resume from, and to share among workers.
_JOINED, _SPLIT, _UNSPLIT_EVENTS = 1 / 32, 1 / 8, 100_000
# Beside its own columns, an event in memory has about this many of results.
_RESULT_COLUMNS = 16

Load = list[tuple[CohortFile, int, pl.DataFrame]]
"""As many events as fit in memory: for each of their files, the first row and a frame."""


class Span(NamedTuple):
    """Some rows of a file."""

    file: CohortFile
    rows: range


@dataclass(frozen=True)
class Part:
    """What one job labels: as a rule a file, or else several small ones or some of a large one."""

    spans: tuple[Span, ...]
    path: Path
    """A folder that exists once the part is finished."""
    whole: bool
    """Whether it has all the events of its samples, and they fit in memory."""

    @property
    def events(self) -> int:
        return sum(len(span.rows) for span in self.spans)

    @property
    def samples(self) -> set[str]:
        return {name for span in self.spans for name in span.file.samples}

    def loads(self) -> Iterator[Load]:
        """Yield the events: all at once, but for a large file that could not be split."""
        (file, rows), first = self.spans[0], 0
        if len(rows) <= _most_events(file):
            yield [(f, own.start, f.read(list(f.schema), own)) for f, own in self.spans]
            return
        for events in file.scan().collect_batches(chunk_size=_most_events(file)):
            yield [(file, first, events)]
            first += len(events)

    @contextmanager
    def drafted(self) -> Iterator[Path]:
        """Yield a folder to fill, which becomes the part's if the block succeeds."""
        require_shared(self.path.parent)
        draft = self.path.with_name(f".{self.path.name}.{os.urandom(4).hex()}.partial")
        draft.mkdir()
        try:
            yield draft
            # A cluster may give one job to two workers, if it takes the first for dead.
            if not self.path.exists():
                draft.rename(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def stamp(file: CohortFile) -> str:
    """Return a name that changes with the file, with how it is read, and with its sheet row."""
    matrix = file.source.spillover
    read = file.name, file.columns, file.schema, file.samples, matrix and matrix.state()
    return digest(str(file.path), file.source.stamp, file.source.dataset, file.events, read)


def plan(cohort: Cohort, folder: Path, key: str) -> list[Part]:
    """Cut the events into parts, in order, each named by the `key` and the files up to it."""
    most = _most_events(cohort.files[0])
    joined = min(most, _JOINED * cohort.events)
    split = min(most, max(int(_SPLIT * cohort.events), _UNSPLIT_EVENTS))
    groups, size = list[list[Span]](), 0
    for span in (span for file in cohort.files for span in _spans(file, split)):
        if not groups or (size := size + len(span.rows)) > joined:
            groups.append([])
            size = len(span.rows)
        groups[-1].append(span)
    samples = [{name for span in spans for name in span.file.samples} for spans in groups]
    uses, parts = Counter(name for names in samples for name in names), []
    for spans, names in zip(groups, samples, strict=True):
        whole = len(spans[0].rows) <= most and all(uses[name] == 1 for name in names)
        key = digest(key, whole, *((stamp(file), rows) for file, rows in spans))
        parts.append(Part(tuple(spans), folder / key, whole))
    return parts


def _most_events(file: CohortFile) -> int:
    """They are held twice over, as read and as transformed."""
    return room_for(2 * len(file.schema) + _RESULT_COLUMNS)


def _spans(file: CohortFile, most: int) -> list[Span]:
    # Text can be read only from its start.
    seeks = isinstance(file.source, FcsFile) or file.path.suffix.lower() in PARQUET_SUFFIXES
    count = max(-(-file.events // most), 1) if seeks else 1
    edges = (file.events * index // count for index in range(count + 1))
    return [Span(file, range(*ends)) for ends in pairwise(edges)]


def path_of(folder: Path, load: int, name: str) -> Path:
    """Return the file for what a part has made of one of its loads."""
    return folder / f"{load:06}-{name}"


def saved(parts: Sequence[Part], name: str) -> list[Path]:
    """Return the files that the parts have saved under `name`, in the order of the input."""
    return [path for part in parts for path in sorted(part.path.glob(f"*-{name}"))]


def gather(parts: Sequence[Part], name: str) -> pl.DataFrame:
    """Return one of the parts' tables, for all of them."""
    return scan_saved(parts, name).collect() if saved(parts, name) else pl.DataFrame()


def scan_saved(parts: Sequence[Part], name: str) -> pl.LazyFrame:
    """Scan such a table, which some part must have."""
    return pl.scan_ipc(saved(parts, name), glob=False, hive_partitioning=False)
