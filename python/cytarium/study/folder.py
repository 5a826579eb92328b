"""The folder of results: filled all at once, never overwritten unasked, and resumable."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from cytarium import __version__
from cytarium._base.checks import listing
from cytarium._base.files import NO_ROOM, PathLike
from cytarium._base.names import unused

CELLS, MODEL, PANEL, RECORD = "cells.parquet", "model.npz", "panel.csv", "run.json"
ARTIFACTS, TRAINING, FIGURES = "artifacts.parquet", "training.parquet", "figures"
PICTURE, REPORT, GATING_ML = "embedding.png", "report.html", "gates.xml"
TABLES = (
    *("findings", "sample_quality", "removed", "clusters", "cell_types"),
    *("cleanup", "cleanup_gates", "cleanup_tests"),
    *("unclear_cuts", "cut_tests", "pooled_changes"),
    *("sample_map", "sheet_columns", "batch_clusters", "batch_shifts"),
    *("cluster_abundance", "cluster_medians", "cluster_tests", "cluster_marker_tests"),
    *("cell_type_abundance", "cell_type_medians", "cell_type_tests", "cell_type_marker_tests"),
    *(f"subpopulation_{kind}" for kind in ("abundance", "medians", "tests", "marker_tests")),
    *("cuts", "sample_cuts", "outlying_samples", "table_advice", "export_agreement"),
)
_OUTPUTS = (
    *(CELLS, ARTIFACTS, TRAINING, MODEL, "som.npz", "gates.npz", PANEL, PICTURE, REPORT, GATING_ML),
    *(f"{name}.csv" for name in TABLES),
)
_WORK = ".cytarium-unfinished"


def digest(*parts: object) -> str:
    """Return a short name that changes when any of `parts` does."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def signature(path: Path, tail: int = 1 << 22) -> str:
    """Name a file's content by its size and its last bytes, where Parquet's summary is."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - tail, 0))
        return digest(size, hashlib.sha256(file.read()).digest())


class Folder:
    """Where a run's results go. Until `publish`, everything is written under a hidden folder.

    That holds `saved`, the finished steps that a stopped run resumes from, and `staged`.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        overwrite: bool,
        inputs: Iterable[object],
        panel: object = None,
        names: Iterable[str] = _OUTPUTS,
    ) -> None:
        """Check that writing to `path` harms neither earlier results nor the run's `inputs`."""
        self.path = Path(path).expanduser()
        self._work = self.path.absolute() / _WORK
        self.saved, self.staged = self._work / "saved", self._work / "staged"
        self._overwrite = overwrite
        # An edited panel is the panel that the run uses, so it stays as it is.
        spared = among(self.path / PANEL, [panel])
        self._names = [name for name in (RECORD, *names) if not (spared and name == PANEL)]
        if blocked := [p for p in (self.path, *self.path.parents) if p.exists() and not p.is_dir()]:
            raise ValueError(f"Cannot write to {self.path}: {blocked[0]} is a file, not a folder.")
        self.spare([*inputs, panel])
        self._refuse_earlier_results()

    def spare(self, inputs: Iterable[object]) -> None:
        """Raise a ValueError if a result would take the place of any of `inputs`."""
        sources = list(inputs)
        if read := [name for name in self._present() if among(self.path / name, sources)]:
            raise ValueError(
                f"The results would replace {listing(read)} in {self.path}, which this run reads. "
                "Choose another folder for `out`."
            )

    def draft_panel(self, write: Callable[[Path], None]) -> Path:
        """Write a panel for the user to check, under a name that no result or earlier draft has."""
        self.path.mkdir(parents=True, exist_ok=True)
        path = self.path / f"{unused('panel_to_check', {p.stem for p in self.path.iterdir()})}.csv"
        write(path)
        return path

    @contextmanager
    def working(self) -> Iterator[None]:
        """Hold the folder for this run. If it stops, only the finished steps stay."""
        try:
            with self._held():
                yield
        except Exception as error:
            # Polars and other processes pass on the system's words, but not its number.
            if not (full := [code for code in NO_ROOM if os.strerror(code) in str(error)]):
                raise
            raise OSError(
                f"Cannot write the results to {self.path}: {os.strerror(full[0])}. Make room "
                "there and run again to resume, or choose another folder for `out`."
            ) from error

    @contextmanager
    def _held(self) -> Iterator[None]:
        created = [p for p in (self._work, *self._work.parents) if not p.exists()]
        self.saved.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._work / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise ValueError(
                f"Another run is writing to {self.path}. Wait for it, or choose another folder."
            ) from None
        try:
            self._refuse_earlier_results()
            self._discard_drafts()
            self.staged.mkdir()
            yield
            shutil.rmtree(self.saved, ignore_errors=True)
        finally:
            self._discard_drafts()
            resumable = any(self.saved.glob("*"))
            lock.release()
            if not resumable:
                shutil.rmtree(self._work, ignore_errors=True)
                for folder in created:
                    with suppress(OSError):
                        folder.rmdir()

    def keep_only(self, wanted: Iterable[Path]) -> int:
        """Delete the saved steps that are not `wanted`, and return how many there were."""
        stale = set(self.saved.iterdir()) - set(wanted)
        for path in stale:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return len(stale)

    def publish(
        self, record: Mapping[str, Any], say: Callable[[str], None], saved: Iterable[Path] = ()
    ) -> None:
        """Move the staged files, and some `saved` ones, into the place of an earlier run's."""
        drawn = sorted(f"{FIGURES}/{path.name}" for path in self.staged.glob(f"{FIGURES}/*"))
        earlier = filter(re.compile(rf"{FIGURES}/\w+\.svg").fullmatch, _written(self.path))
        self._names += dict.fromkeys([*drawn, *earlier])
        if drawn:
            (self.path / FIGURES).mkdir(exist_ok=True)
        staged = {name: self.staged / name for name in self._names if (self.staged / name).exists()}
        staged |= {path.name: path for path in saved}
        signatures = {name: signature(path) for name, path in staged.items()}
        whole = {"cytarium": __version__, **record, "files": signatures}
        text = json.dumps(whole, indent=2, ensure_ascii=False, default=str)
        (self.staged / RECORD).write_text(text + "\n", "utf-8", "backslashreplace")
        for note in self._set_aside([RECORD, *staged]):
            say(note)
        for name, path in ({RECORD: self.staged / RECORD} | staged).items():
            path.replace(self.path / name)

    def _set_aside(self, coming: Collection[str]) -> list[str]:
        """Move all earlier results out of the way or, as Windows moves no open file, none."""
        written, notes = _written(self.path), []
        with ExitStack() as undo:
            for name in self._present():
                path = self.path / name
                if path.is_file() and written.get(name) == signature(path):
                    spare = self.staged / f"earlier-{path.name}"
                elif name in coming:
                    spares = (path.with_stem(f"{path.stem}.kept{n}") for n in count(1))
                    spare = next(spare for spare in spares if not spare.exists())
                    notes.append(f"{name} was not as a run left it, so it is kept as {spare.name}.")
                else:
                    continue
                try:
                    path.rename(spare)
                except PermissionError as error:
                    raise PermissionError(
                        f"Cannot replace {path}: {error.strerror}. If another program has it "
                        "open, close it there and run again."
                    ) from error
                undo.callback(spare.rename, path)
            undo.pop_all()
        return notes

    def _present(self) -> list[str]:
        return [name for name in self._names if (self.path / name).exists()]

    def _refuse_earlier_results(self) -> None:
        if not self._overwrite and (present := self._present()):
            raise ValueError(
                f"{self.path} already holds {listing(present, 4)}. Choose another folder, or "
                "replace the earlier results with `overwrite`."
            )

    def _discard_drafts(self) -> None:
        shutil.rmtree(self.staged, ignore_errors=True)
        for draft in self.saved.glob(".*"):
            shutil.rmtree(draft, ignore_errors=True) if draft.is_dir() else draft.unlink(True)


def is_result(path: Path) -> bool:
    """Whether a run wrote this file, or set it aside as an edited result."""
    name = re.sub(r"\.kept\d+(?=\.\w+$)", "", path.name)
    return name in _OUTPUTS and (name != path.name or name in _written(path.parent))


def _written(folder: Path) -> dict[str, str]:
    """Return the signature of each file that the last run wrote to `folder`."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        own = {RECORD: signature(folder / RECORD)}
        return dict(record["files"]) | own if "cytarium" in record else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def among(path: Path, sources: Iterable[object]) -> bool:
    """Whether any of `sources` is a path to the same file."""
    paths = (Path(source).expanduser() for source in sources if isinstance(source, str | Path))
    return path.exists() and any(other.exists() and other.samefile(path) for other in paths)


def scan(paths: Sequence[Path]) -> pl.LazyFrame:
    """Scan Parquet files whose paths may hold any character."""
    return pl.scan_parquet(list(paths), glob=False, hive_partitioning=False)
