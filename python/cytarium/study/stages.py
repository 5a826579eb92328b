"""The stages of a run whose files and settings have been checked."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl

from cytarium import __version__
from cytarium._base.groups import distinct
from cytarium._base.names import match_names
from cytarium._base.runtime import release_memory
from cytarium._base.spreadsheets import write_table
from cytarium._engine.choice import Workload, choose_engine
from cytarium.cleanup import Cleanup
from cytarium.io import Cohort
from cytarium.mondrian.joining import agreement
from cytarium.stats import check_design
from cytarium.study import cleaning
from cytarium.study import parts as part_files
from cytarium.study.command import Command
from cytarium.study.diagnosing import Batches
from cytarium.study.doubts import Checks
from cytarium.study.draws import Carried, Drawn
from cytarium.study.export import common_gates, write_gates
from cytarium.study.findings import Evidence
from cytarium.study.fitting import fit
from cytarium.study.folder import (
    ARTIFACTS,
    CELLS,
    GATING_ML,
    MODEL,
    PANEL,
    Folder,
    digest,
    signature,
)
from cytarium.study.jobs import spread
from cytarium.study.log import (
    Log,
    all_of,
    describe_choices,
    describe_removed,
    plural,
    unsplit_samples,
    warnings_in,
)
from cytarium.study.model import Study, origins_of
from cytarium.study.preprocessing import Preprocessing
from cytarium.study.privacy import ShortPaths
from cytarium.study.report.contents import Contents, even_draw, for_drawing
from cytarium.study.report.writer import ReportWriter
from cytarium.study.results import Results
from cytarium.study.review import review_gates, test_cuts
from cytarium.study.settings import Comparison, FitSettings, describe_samples, left_out
from cytarium.study.tables import Tables, tabulate

# An input column with one of these names, and no more than so many values, holds cell labels.
_MOST_LABELS = 200
_LABEL_COLUMNS = ("label", "labels", "population", "cell_type", "celltype", "cell type")


@dataclass(frozen=True)
class Run:
    """Files and settings that have been checked, and the steps that follow."""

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

    def fit(self, settings: FitSettings, cleanup: Cleanup | None) -> tuple[Study, list[Path]]:
        """Return the fitted study, or a stopped run's if nothing has changed, and its files."""
        reading = self.preprocessing.panel.state(), *self.preprocessing.conditions
        stamps = map(part_files.stamp, self.cohort.files)
        planned = cleanup and cleanup._state()
        key = digest(__version__, self.device, settings.state(), reading, planned, *stamps)
        saved = [self.folder.saved / f"{key}.{kind}" for kind in ("npz", "json", "arrow")]
        model, notes, uncorrected = saved
        if model.exists():
            self.log.say("Resuming with the model of the stopped run.")
            for note in json.loads(notes.read_bytes()):
                self.log.note(note)
            return Study.load(model), saved
        earlier, study = len(self.log.notes), self._fit(settings, cleanup, uncorrected)
        notes.write_text(json.dumps(self.log.notes[earlier:]))
        replace(study, origins=origins_of(self.cohort)).save(model)
        return Study.load(model), saved

    def _fit(self, settings: FitSettings, cleanup: Cleanup | None, uncorrected: Path) -> Study:
        cleanup = cleanup and cleaning.fitted(cleanup, self.cohort, self.executor)
        preprocessing = replace(self.preprocessing, cleanup=cleanup)
        gating, batching, carried = settings.gating, settings.batching, Carried()
        markers = preprocessing.markers if batching else preprocessing.panel.lineage
        markers = distinct(markers, gating.table.markers if gating else None)
        for guide in (gating, batching):
            carried |= guide.carried if guide else Carried()
        drawn = Drawn.of(self.cohort, preprocessing, markers, settings.seed, self.executor, carried)
        self._require_design(drawn.cells["sample"].unique())
        if batching:
            self.log.say(f"Aligning the batches of {batching.batch!r}.")
            correction = batching.fit(drawn.cells, markers, settings.seed)
            even_draw(drawn.cells.lazy(), len(drawn.cells), [*markers, "sample"]).write_ipc(
                uncorrected
            )
            preprocessing = replace(preprocessing, correction=correction)
            drawn = replace(drawn, cells=correction.apply(drawn.cells))
        self.log.say(f"Fitting the map{' and the gates' * bool(gating)}.")
        return fit(drawn, preprocessing, settings, self.device)

    def _require_design(self, present: pl.Series) -> None:
        """Check the design again, if some samples turn out to have no cells."""
        has_cells = pl.col("sample").is_in(present.to_list())
        if len(empty := self.samples.filter(~has_cells)["sample"]):
            self.log.note(f"No cell is left in {all_of(empty)}")
            if self.comparison:
                check_design(self.comparison, self.samples.filter(has_cells))

    def finish(
        self, study: Study, command: Command, writer: ReportWriter, saved: list[Path]
    ) -> Results:
        """Label every cell, then write the tables, the pictures and the report."""
        staged, log = self.folder.staged, self.log
        self._write_models(study)
        release_memory()
        checks, tables = self._checks(study)
        parts = self._label(study, checks, saved)
        counts = part_files.gather(parts, "counts")
        if self.preprocessing.conditions:
            for line in describe_removed(part_files.gather(parts, "removed")):
                log.say(line)
        if counts.is_empty():
            raise ValueError("No cell is left: the files are empty, or the filters remove all.")
        self._require_design(counts["sample"].unique())

        log.say("Writing the cells, the tables and the report.")
        contents = self._contents(study, parts, tables, int(counts["count"].sum()))
        if study.cleanup:
            log.choose(cleaning.describe(tables["cleanup"], tables["cleanup_gates"]))
        for note in warnings_in(tables):
            log.note(note)
        for note in (
            contents.batches.notes(tables.get("batch_clusters")) if contents.batches else ()
        ):
            log.note(note)
        if kept := [path for path in saved if path.suffix == ".arrow" and path.exists()]:
            before = self._diagnose(study, pl.read_ipc(kept[0].read_bytes()))
            contents = replace(contents, uncorrected=before)
        release_memory()
        short = ShortPaths((file.path for file in self.cohort.files), command.paths)
        writer.write(contents, staged, command, log, short)
        for name, table in tables.items():
            write_table(table, staged / f"{name}.csv")
        self.folder.publish({"command": command.line(), "notes": log.notes}, log.note)
        return Results(self.folder.path, study, tables)

    def _write_models(self, study: Study) -> None:
        staged = self.folder.staged
        study.save(staged / MODEL)
        study.som.save(staged / "som.npz")
        study.panel.write(staged / PANEL)
        if study.gates:
            study.gates.save(staged / "gates.npz")

    def _checks(self, study: Study) -> tuple[Checks, Tables]:
        """Choose the checks of the findings, by the tests of the cuts."""
        if not study.gates or not self.comparison:
            return Checks(), {}
        if (tests := test_cuts(study.gates, self.samples, self.comparison)) is None:
            return Checks(study.compared), {}
        return Checks(study.compared, tests["follows_group"].any()), {"cut_tests": tests}

    def _label(self, study: Study, checks: Checks, saved: list[Path]) -> list[part_files.Part]:
        model = signature(self.folder.staged / MODEL, 1 << 40)
        key = digest(__version__, self.device, model, checks)
        parts = part_files.plan(self.cohort, self.folder.saved, key)
        if self.folder.keep_only([*saved, *(part.path for part in parts)]):
            self.log.say("Files or settings differ from the stopped run's, so its work is redone.")
        left = [part for part in parts if not part.path.exists()]
        if done := len(self.cohort.files) - sum(len(part.files) for part in left):
            self.log.say(f"Resuming: {done:,} of {plural(len(self.cohort.files), 'file')} done.")
        sides = " x ".join(map(str, study.som.grid))
        count = pl.Series(study.som.clusters).n_unique()
        self.log.say(f"Placing every cell on a {sides} map with {plural(count, 'cluster')}.")
        preprocessing = study.preprocessing(self.cohort)
        jobs = [partial(part.make, study, preprocessing, checks, self.device) for part in left]
        spread("Labelling cells", jobs, [part.events for part in left], self.executor)
        return parts

    def _contents(
        self, study: Study, parts: Sequence[part_files.Part], tables: Tables, total: int
    ) -> Contents:
        """Merge the parts' cells, and add every other table to `tables`."""
        part_files.merge(parts, path := self.folder.staged / CELLS)
        if study.cleanup:
            part_files.merge(parts, self.folder.staged / ARTIFACTS)
        cells, gates, comparison = part_files.scan([path]), study.gates, self.comparison
        own = [self.preprocessing.renamed.get(name, name) for name in self.cohort.files[0].columns]
        labels = [n for n in own if n.casefold().removeprefix("input_") in _LABEL_COLUMNS]
        cells = for_drawing(cells, labels, self.color)
        design = comparison.columns if comparison else []
        markers = distinct(self.preprocessing.markers, gates.markers if gates else None)
        wanted = distinct(markers, labels, design, self._descriptive)
        shown = even_draw(cells, total, {*wanted, *self.preprocessing.owned, "sample"})
        whole = shown if len(shown) == total else cells
        tables |= tabulate(study, parts, whole, self.samples, comparison)
        if study.correction:
            tables["batch_shifts"] = study.correction.shifts()
        if batches := self._diagnose(study, shown):
            tables |= batches.tabulate(tables["cluster_abundance"])
        ids = self._export(study)
        if gates:
            tables |= review_gates(gates, shown, self.samples)
            agreed = agreement(whole.lazy(), gates.tree(), gates.cell_types)
            gate = pl.Series("gate", map(ids.get, agreed["cell_type"]), pl.String)
            tables["export_agreement"] = agreed.with_columns(gate) if ids else agreed
        if comparison:
            checked = (part_files.gather(parts, f"checked_{n}") for n in ("counts", "medians"))
            tables |= Evidence(
                study, comparison, self.samples, tables, batches, *checked
            ).tabulate()
        label = next((name for name in labels if 1 < shown[name].n_unique() <= _MOST_LABELS), None)
        color = self.color or ("cell_type" if gates else label or "cluster")
        return Contents(
            study, cells, shown, total, tables, comparison, label, color, self.cohort, batches
        )

    @property
    def _descriptive(self) -> list[str]:
        """The files' own columns that may describe their samples."""
        own = (
            name for name in self.cohort.files[0].columns if name not in self.preprocessing.renamed
        )
        return [name for name in own if not self.cohort.schema[name].is_float()]

    def _diagnose(self, study: Study, cells: pl.DataFrame) -> Batches | None:
        markers = self.preprocessing.markers
        batch = study.correction.batch if study.correction else None
        return Batches.of(cells, markers, self._descriptive, self.samples, self.comparison, batch)

    def _export(self, study: Study) -> dict[str | None, str]:
        """Write the cohort's gates as Gating-ML, and return the id of each type's gate."""
        if study.gates and not study.exported:
            self.log.note(
                f"The cell types are not in {GATING_ML}: they are cut on corrected values, and "
                "Gating-ML cannot say how to correct a file"
            )
        if not study.exported and not (study.cleanup and common_gates(study.cleanup, self.cohort)):
            return {}
        path = self.folder.staged / GATING_ML
        try:
            return write_gates(path, self.cohort, study.panel, study.cleanup, study.exported)
        except ValueError as error:
            self.log.note(f"There is no {GATING_ML}. {error}")
            return {}
