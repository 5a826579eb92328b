"""A run's clean-up: fitted file by file, and counted sample by sample."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TypeVar

import polars as pl

from cytarium._base.checks import listing
from cytarium.cleanup import REASONS, Cleanup
from cytarium.cleanup import model as steps
from cytarium.io import Cohort, CohortFile, Panel
from cytarium.stats import Design, abundance
from cytarium.study.comparing import SIGNIFICANT, described, for_checks, test_shares
from cytarium.study.jobs import linked, spread
from cytarium.study.log import plural
from cytarium.study.preprocessing import naming_files

T = TypeVar("T")

# The groups differ in their clean-up if a reason's share does, by this many points at least.
_NOTABLE = 1.0


def planned(cohort: Cohort, panel: Panel, gates: Sequence[str] = ()) -> Cleanup:
    """Choose the channels and check the user's gates, with no event read."""
    markers, names = [*panel.lineage, *panel.functional], cohort.samples["sample"].to_list()
    return steps.unfitted(Cleanup, cohort.scan(), "sample", panel.viability, markers, gates, names)


def suited(cleanup: Cleanup, cohort: Cohort, panel: Panel, gates: Sequence[str] = ()) -> Cleanup:
    """Add `gates` to a saved clean-up. Files that lack its channels use those that they have."""
    blank = planned(cohort, panel, gates)
    if lacking := [name for name in steps.needed_columns(cleanup) if name not in cohort.schema]:
        message = f"The files lack {listing(lacking)}, so their clean-up differs from the study's."
        warnings.warn(message, stacklevel=4)
    return steps.with_own_gates(blank if lacking else cleanup, cleanup, blank)


def fitted(cleanup: Cleanup, cohort: Cohort, executor: Executor | None) -> Cleanup:
    """Place the gates of each sample that is new to `cleanup`."""
    return steps.with_fits(
        cleanup, by_samples(lambda files: partial(fit_files, cleanup, files), cohort, executor)
    )


def by_samples(
    job_for: Callable[[list[CohortFile]], Callable[[], T]],
    cohort: Cohort,
    executor: Executor | None,
) -> list[T]:
    """Run a job on each set of files that shares no sample with the rest."""
    sets = linked([file.samples for file in cohort.files])
    groups = [[cohort.files[place] for place in places] for places in sets]
    sizes = [sum(file.events for file in files) for files in groups]
    return spread("Cleaning files", [*map(job_for, groups)], sizes, executor)


def fit_files(cleanup: Cleanup, files: Sequence[CohortFile]) -> steps.Fits:
    """Stream some files, and fit their new samples."""
    with naming_files(files):
        return steps.new_fits(cleanup, pl.concat([file.scan() for file in files], parallel=False))


def tabulate(
    cleanup: Cleanup,
    removed: pl.DataFrame,
    kept: pl.DataFrame,
    samples: pl.DataFrame,
    design: Design | None,
) -> dict[str, pl.DataFrame]:
    """Return the gates, the counts and their tests, from counts of artifacts and of cells."""
    fates = pl.Enum([*REASONS, "kept"])
    counted = [removed, kept.with_columns(artifact=pl.lit("kept"))]
    columns = "sample", pl.col("artifact").cast(pl.String).cast(fates), pl.col("count").cast(int)
    counts = pl.concat(table.select(columns) for table in counted)
    counts = described(abundance(counts, "artifact", counts="count"), samples)
    own = pl.col("sample").is_in(samples["sample"].to_list())
    tables = {"cleanup": counts, "cleanup_gates": cleanup.gates.filter(own)}
    if design and not removed.is_empty():
        tests = test_shares(counts, "artifact", for_checks(design))
        apart = (pl.col("percent_compared") - pl.col("percent_baseline")).abs() >= _NOTABLE
        tables["cleanup_tests"] = tests.with_columns(differs=(SIGNIFICANT & apart).fill_null(False))
    return tables


def describe(counts: pl.DataFrame, gates: pl.DataFrame) -> Iterator[str]:
    """Yield what was removed, and which steps were skipped in every sample."""
    totals = dict(counts.group_by("artifact").agg(pl.col("count").sum()).rows())
    events = sum(totals.values())
    gone = events - totals["kept"]
    shares = ", ".join(f"{name} {totals[name] / events:.1%}" for name in REASONS if name in totals)
    line = f"Clean-up removed {gone:,} of {plural(events, 'event')} ({gone / events:.1%})"
    yield f"{line}: {shares}" if gone else "Clean-up removed no event"
    idle = gates.filter(pl.col("gate").is_null().all().over("step"))
    whys = idle.group_by("step", maintain_order=True).agg(pl.col("why").mode().min())
    if skipped := [f"{step} ({why})" for step, why in whys.rows()]:
        yield f"Clean-up skipped: {', '.join(skipped)}"
