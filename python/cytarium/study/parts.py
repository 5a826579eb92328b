"""Labelling and summarising files one by one. Each finished part is saved, so a run can resume."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cytarium._base.runtime import release_memory
from cytarium.io import Cohort, CohortFile
from cytarium.quality import count_uncovered
from cytarium.stats import medians
from cytarium.study.folder import digest
from cytarium.study.model import Study
from cytarium.study.preprocessing import Preprocessing, naming_files

# A part with no more values than this (128 MB) is summarised in memory, not read back.
_HELD_VALUES = 1 << 25
_LARGE_EVENTS = 200_000
# Streams buffer whole row groups, so each holds about this many values (8 MB).
_ROW_GROUP_VALUES = 1 << 21


def stamp(file: CohortFile) -> str:
    """Return a name that changes with the file, with how it is read, and with its sheet row."""
    matrix = file.source.spillover
    read = file.name, file.columns, file.schema, file.samples, matrix and matrix.state()
    return digest(str(file.path), file.source.stamp, file.source.dataset, file.events, read)


@dataclass(frozen=True)
class Part:
    """Files that share no sample with any others: as a rule, one file."""

    files: tuple[CohortFile, ...]
    places: tuple[int, ...]
    """Where each file comes in the cohort."""
    path: Path
    """A folder that exists once the part is finished."""

    @property
    def events(self) -> int:
        return sum(file.events for file in self.files)

    def make(self, study: Study, preprocessing: Preprocessing, device: str) -> None:
        """Write the labelled cells and their samples' tables."""
        if not self.path.parent.is_dir():
            raise OSError(
                f"A worker cannot see {self.path.parent}. Put the files and the results on a file "
                "system that every worker has under the same path."
            )
        draft = self.path.with_name(f".{self.path.name}.{os.urandom(4).hex()}.partial")
        draft.mkdir()
        try:
            with naming_files(self.files):
                cells = self._label(study, preprocessing, device, draft)
                tables = _summarise(cells, study, preprocessing.markers)
                if preprocessing.conditions:
                    tables["removed"] = preprocessing.removed(
                        pl.concat(f.scan() for f in self.files)
                    )
            for name, table in tables.items():
                table.write_ipc(draft / f"{name}.arrow")
            # A cluster may give one job to two workers, if it takes the first for dead.
            if not self.path.exists():
                draft.rename(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            if self.events > _LARGE_EVENTS:
                release_memory()

    def _label(
        self, study: Study, preprocessing: Preprocessing, device: str, draft: Path
    ) -> pl.DataFrame | pl.LazyFrame:
        paths = [draft / f"{index}.parquet" for index in range(len(self.files))]
        labelled = [
            study.label(preprocessing.cells(file.scan()), device=device) for file in self.files
        ]
        held = self.events * len(self.files[0].schema) <= _HELD_VALUES
        frames = [cells.collect() if held else cells for cells in labelled]
        for cells, path in zip(frames, paths, strict=True):
            _sink(cells.lazy(), path)
        return pl.concat(frames) if held else scan(paths)  # type: ignore[type-var]


def _summarise(
    cells: pl.DataFrame | pl.LazyFrame, study: Study, markers: Sequence[str]
) -> dict[str, pl.DataFrame]:
    populations = ["cluster", "cell_type"] if study.gates else ["cluster"]
    counts = count_uncovered(cells, "sample", *populations)
    if counts.is_empty():
        return {}
    tables = {"counts": counts}
    tables["sample"] = medians(cells, markers, by="sample")
    tables |= {name: medians(cells, markers, by=["sample", name]) for name in populations}
    if study.gates:
        tables["proportions"] = study.gates.proportions(cells)
    return tables


def plan(cohort: Cohort, folder: Path, key: str) -> list[Part]:
    """Split the files into parts, named by their files and by the `key` of the model."""
    groups: dict[int, list[int]] = {}
    holder: dict[str, int] = {}
    for place, file in enumerate(cohort.files):
        earlier = {holder[name] for name in file.samples if name in holder}
        groups[place] = sorted([place, *(other for i in earlier for other in groups.pop(i))])
        holder |= {name: place for i in groups[place] for name in cohort.files[i].samples}
    parts = []
    for places in groups.values():
        files = tuple(cohort.files[place] for place in places)
        parts.append(Part(files, tuple(places), folder / digest(key, *map(stamp, files))))
    return parts


def gather(parts: Sequence[Part], name: str) -> pl.DataFrame:
    """Return one of the parts' tables, for all of them."""
    paths = [path for part in parts if (path := part.path / f"{name}.arrow").exists()]
    return pl.concat(pl.read_ipc(path.read_bytes()) for path in paths) if paths else pl.DataFrame()


def merge(parts: Sequence[Part], path: Path) -> None:
    """Write the cells of all parts to one file, in the order of the input."""
    found = {at: part.path / f"{i}.parquet" for part in parts for i, at in enumerate(part.places)}
    if len(found) == 1:
        shutil.copyfile(found[0], path)
    else:
        _sink(scan([found[place] for place in sorted(found)]), path)


def scan(paths: Sequence[Path]) -> pl.LazyFrame:
    """Scan Parquet files whose paths may hold any character."""
    return pl.scan_parquet(list(paths), glob=False, hive_partitioning=False)


def _sink(cells: pl.LazyFrame, path: Path) -> None:
    rows = max(_ROW_GROUP_VALUES // len(cells.collect_schema()), 1024)
    cells.sink_parquet(path, compression="lz4", row_group_size=rows)
