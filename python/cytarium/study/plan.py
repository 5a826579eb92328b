"""What a run works on, once it has passed the checks that need no cell."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import polars as pl

from cytarium._base.groups import distinct
from cytarium._base.names import match_names
from cytarium._engine.choice import Workload, choose_engine
from cytarium.io import Cohort
from cytarium.stats import check_design
from cytarium.study.folder import Folder
from cytarium.study.jobs import ALONE, on_worker
from cytarium.study.log import (
    Log,
    all_of,
    describe_choices,
    plural,
    unsplit_samples,
)
from cytarium.study.preprocessing import Preprocessing
from cytarium.study.settings import Comparison, describe_samples, left_out

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    """Files and settings that have been checked."""

    cohort: Cohort
    preprocessing: Preprocessing
    """As it is before any fit."""
    samples: pl.DataFrame
    comparison: Comparison | None
    color: str | None
    device: str
    executor: Executor | None
    folder: Folder
    log: Log

    @classmethod
    def checked(
        cls,
        cohort: Cohort,
        preprocessing: Preprocessing,
        design: Mapping[str, Any],
        batch: str | None,
        color: str | None,
        device: str,
        executor: Executor | None,
        folder: Folder,
        log: Log,
    ) -> Self:
        folder.spare(file.path for file in cohort.files)
        if executor is not None and not hasattr(executor, "submit"):
            raise ValueError(f"`executor` must be a concurrent.futures.Executor, not {executor!r}.")
        choose_engine(device, Workload(1, 1, 1))
        comparison = Comparison.named(cohort, preprocessing, design)
        columns = distinct(comparison.columns if comparison else None, batch)
        samples = describe_samples(cohort, preprocessing, columns)
        comparison = comparison and check_design(comparison, samples)
        if color is not None:
            added = [
                name for name in preprocessing.owned if name not in ("embed_z", "cluster_name")
            ]
            known = [*preprocessing.cells(cohort.scan()).collect_schema(), *added]
            color = match_names([color], known, "`color`")[color]
        return cls(cohort, preprocessing, samples, comparison, color, device, executor, folder, log)

    def announce(self) -> None:
        """Say what is read, and how."""
        cohort, log = self.cohort, self.log
        files, named = plural(len(cohort.files), "file"), plural(len(cohort.samples), "sample")
        log.say(f"Reading {plural(cohort.events, 'event')} of {named} from {files}.")
        log.choose(describe_choices(cohort, self.preprocessing.panel))
        for note in (*cohort.notes, *unsplit_samples(cohort), *left_out(cohort, self.samples)):
            log.note(note)
        for old, new in self.preprocessing.renamed.items():
            log.note(f"The results have a column {old!r}, so the input's is now {new!r}")

    def delegate(self, step: Callable[..., T], *arguments: Any) -> T:
        """Return `step(plan, *arguments)`, from a worker if there are any."""
        if self.executor is None:
            return step(self, *arguments)
        theirs = replace(self, executor=None, log=Log(None))
        job = partial(_noted, os.getpid(), step, theirs, *arguments)
        result, notes = on_worker(self.executor, job, self.folder.staged)
        for note in notes:
            self.log.note(note)
        return result

    @property
    def shared(self) -> Path | None:
        """A folder in which workers, if there are any, leave things for each other."""
        return self.folder.staged if self.executor else None

    def require_design(self, present: pl.Series) -> None:
        """Check the design again, if some samples turn out to have no cells."""
        has_cells = pl.col("sample").is_in(present.to_list())
        if len(empty := self.samples.filter(~has_cells)["sample"]):
            self.log.note(f"No cell is left in {all_of(empty)}")
            if self.comparison:
                check_design(self.comparison, self.samples.filter(has_cells))


def _noted(caller: int, step: Callable[..., T], plan: Plan, *arguments: Any) -> tuple[T, list[str]]:
    log = Log(lambda _: None)
    # The caller notes the warnings of its own process.
    with ALONE, nullcontext() if os.getpid() == caller else log.noting_warnings():
        return step(replace(plan, log=log), *arguments), log.notes
