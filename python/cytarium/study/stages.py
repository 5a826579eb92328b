"""The stages of a run: the fits, the labelling, and writing the results."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
from polars.selectors import by_name

from cytarium import __version__
from cytarium._base.groups import distinct
from cytarium._base.queries import held_whole
from cytarium._base.runtime import release_memory
from cytarium._base.spreadsheets import write_table
from cytarium.cleanup import Cleanup
from cytarium.study import first_pass, fitting
from cytarium.study import parts as part_files
from cytarium.study.command import Command
from cytarium.study.doubts import Checks
from cytarium.study.draws import Carried, Drawn, Request
from cytarium.study.folder import ARTIFACTS, CELLS, MODEL, PANEL, TRAINING, digest, signature
from cytarium.study.gathering import added_up
from cytarium.study.jobs import spread
from cytarium.study.labelling import Labelling
from cytarium.study.log import describe_removed, plural
from cytarium.study.model import Study, origins_of
from cytarium.study.outputs import analyse, gather_contents, tell
from cytarium.study.plan import Plan
from cytarium.study.preprocessing import Preprocessing
from cytarium.study.privacy import ShortPaths
from cytarium.study.report import pictures
from cytarium.study.report.contents import shown_rows
from cytarium.study.report.writer import ReportWriter
from cytarium.study.results import Results
from cytarium.study.review import test_cuts
from cytarium.study.settings import FitSettings
from cytarium.study.splicing import Splicer, drop_lost
from cytarium.study.summaries import Tables


def fit(
    plan: Plan, settings: FitSettings, cleanup: Cleanup | None, writer: ReportWriter
) -> tuple[Study, list[Path]]:
    """Return the fitted study, or a stopped run's if nothing has changed, and its files."""
    reading = plan.preprocessing.panel.state(), *plan.preprocessing.conditions
    stamps = map(part_files.stamp, plan.cohort.files)
    planned = cleanup and cleanup._state()
    key = digest(__version__, plan.device, settings.state(), reading, planned, *stamps)
    saved = [plan.folder.saved / f"{key}.{kind}" for kind in ("npz", "json", "arrow", "parquet")]
    model, notes, *draws = saved
    if model.exists():
        plan.log.say("Resuming with the model of the stopped run.")
        for note in json.loads(notes.read_bytes()):
            plan.log.note(note)
        return Study.load(model), saved
    earlier = len(plan.log.notes)
    study = _fit(plan, settings, cleanup, writer, *draws)
    notes.write_text(json.dumps(plan.log.notes[earlier:]))
    replace(study, origins=origins_of(plan.cohort)).save(model)
    return Study.load(model), saved


def _fit(
    plan: Plan,
    settings: FitSettings,
    cleanup: Cleanup | None,
    writer: ReportWriter,
    uncorrected: Path,
    training: Path,
) -> Study:
    cohort, preprocessing = plan.cohort, plan.preprocessing
    gating, batching, carried = settings.gating, settings.batching, Carried()
    markers = preprocessing.markers if batching else preprocessing.panel.lineage
    markers = distinct(markers, gating.table.markers if gating else None)
    for guide in (gating, batching):
        carried |= guide.carried if guide else Carried()
    request, done = Request.of(cohort, markers, settings.seed, carried, plan.shared), None
    if cleanup:
        cleanup, done = first_pass.cleaned(cleanup, cohort, preprocessing, request, plan.executor)
        preprocessing = replace(preprocessing, cleanup=cleanup)
        if not preprocessing.conditions:
            writer.start(pictures.of_few_samples(cleanup, cohort))
    drawn = Drawn.of(cohort, preprocessing, request, plan.executor, done)
    plan.require_design(held_whole(drawn.cells.select(pl.col("sample").unique()))["sample"])
    aligning = f"a correction for {batching.batch!r}, then " if batching else ""
    plan.log.say(f"Fitting {aligning}the map{' and the gates' * bool(gating)}.")
    inputs = settings, preprocessing, drawn, markers, uncorrected, training
    return plan.delegate(_fit_drawn, *inputs)


def _fit_drawn(
    plan: Plan,
    settings: FitSettings,
    preprocessing: Preprocessing,
    drawn: Drawn,
    markers: list[str],
    uncorrected: Path,
    training: Path,
) -> Study:
    gating, batching, cells = settings.gating, settings.batching, held_whole(drawn.cells)
    if gating:
        gating.record(cells).write_parquet(training)
    if batching:
        correction = batching.fit(cells, markers, settings.seed)
        shown = cells.select(by_name(markers), "sample")
        shown[shown_rows(*shown.shape)].write_ipc(uncorrected)
        preprocessing = replace(preprocessing, correction=correction)
        cells = correction.apply(cells)
    return fitting.fit(cells, drawn.total, preprocessing, settings, plan.device)


def adapt(plan: Plan, study: Study) -> Study:
    """Return a saved study that covers the plan's new samples and batches too."""
    study, drawn = study._cleaned(plan.cohort, plan.executor, plan.shared)
    return study if drawn is None else plan.delegate(_extended, study, drawn)


def _extended(plan: Plan, study: Study, drawn: Drawn) -> Study:
    return study._extended(plan.cohort, drawn)


def finish(
    plan: Plan, study: Study, command: Command, writer: ReportWriter, saved: list[Path]
) -> Results:
    """Label every cell, then write the tables, the pictures and the report."""
    staged, log = plan.folder.staged, plan.log
    _write_models(plan, study)
    if saved and study.gates:
        shutil.copyfile(saved[-1], staged / TRAINING)
    release_memory()
    checks, tables = plan.delegate(_checks, study)
    parts = _label(plan, study, checks, saved)
    counts = added_up(parts, "counts")
    if plan.preprocessing.conditions:
        for line in describe_removed(added_up(parts, "removed")):
            log.say(line)
    if counts.is_empty():
        raise ValueError("No cell is left: the files are empty, or the filters remove all.")
    plan.require_design(counts["sample"].unique())

    log.say("Writing the cells, the tables and the report.")
    gathered, contents = gather_contents(plan, study, checks, parts, counts)
    writer.start(pictures.of_cells(contents))
    draw = next((path for path in saved if path.suffix == ".arrow" and path.exists()), None)
    found = plan.delegate(analyse, study, gathered, tables, draw)
    contents = replace(contents, **found._asdict())
    tell(log, contents)
    release_memory()
    short = ShortPaths((file.path for file in plan.cohort.files), command.paths)
    writer.write(contents, command, log, short)
    for name, table in contents.tables.items():
        write_table(table, staged / f"{name}.csv")
    record = {"command": command.line(), "design": plan.comparison and vars(plan.comparison)}
    plan.folder.publish(record | {"notes": log.notes}, log.note, _spliced(plan, study))
    # What the workers leave goes with the rest of the saved steps.
    with suppress(Exception):
        removals = [partial(shutil.rmtree, part.path) for part in parts]
        spread("Tidying up", removals, [part.events for part in parts], plan.executor)
    return Results(plan.folder.path, study, contents.tables)


def _write_models(plan: Plan, study: Study) -> None:
    staged = plan.folder.staged
    study.save(staged / MODEL)
    study.som.save(staged / "som.npz")
    study.panel.write(staged / PANEL)
    if study.gates:
        study.gates.save(staged / "gates.npz")


def _spliced(plan: Plan, study: Study) -> list[Path]:
    return [plan.folder.saved / name for name in ([CELLS, ARTIFACTS] if study.cleanup else [CELLS])]


def _checks(plan: Plan, study: Study) -> tuple[Checks, Tables]:
    """Choose the checks of the findings, by the tests of the cuts."""
    if not study.gates or not plan.comparison:
        return Checks(), {}
    if (tests := test_cuts(study.gates, plan.samples, plan.comparison)) is None:
        return Checks(study.compared), {}
    return Checks(study.compared, tests["follows_group"].any()), {"cut_tests": tests}


def _label(plan: Plan, study: Study, checks: Checks, saved: list[Path]) -> list[part_files.Part]:
    model = signature(plan.folder.staged / MODEL, 1 << 40)
    samples, files = plan.cohort.samples["sample"].to_list(), plan.cohort.files
    key = digest(__version__, plan.device, model, checks, samples)
    parts = part_files.plan(plan.cohort, plan.folder.saved, key)
    if plan.folder.keep_only([*saved, *_spliced(plan, study), *(part.path for part in parts)]):
        plan.log.say("Files or settings differ from the stopped run's, so its work is redone.")
    drop_lost(parts)
    left = [part for part in parts if not part.path.exists()]
    if len(left) < len(parts):
        done = len(files) - len({span.file.name for part in left for span in part.spans})
        plan.log.say(f"Resuming: {done:,} of {plural(len(files), 'file')} done.")
    sides = " x ".join(map(str, study.som.grid))
    count = pl.Series(study.som.clusters).n_unique()
    plan.log.say(f"Placing every cell on a {sides} map with {plural(count, 'cluster')}.")
    splicer, events = None if plan.executor else Splicer(parts), plan.cohort.events
    labelling = Labelling(
        study, study.preprocessing(plan.cohort), checks, samples, events, plan.device, splicer
    )
    jobs = [partial(labelling.finish, part) for part in left]
    spread("Labelling cells", jobs, [part.events for part in left], plan.executor)
    return parts
