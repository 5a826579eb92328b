"""From files to a folder of results, in one call."""

import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl

from cytarium import __version__
from cytarium._base.files import PathLike
from cytarium._base.groups import distinct
from cytarium._base.names import match_names
from cytarium._base.runtime import release_memory, require_polars
from cytarium._base.spreadsheets import TableLike, write_table
from cytarium._engine.choice import Workload, choose_engine
from cytarium.io import Cohort, PanelError
from cytarium.io.paths import Paths
from cytarium.io.read import Compensate, PanelLike
from cytarium.mondrian import Mondrian
from cytarium.study import parts as part_files
from cytarium.study.command import Command
from cytarium.study.fitting import Drawn, fit
from cytarium.study.folder import CELLS, GATING_ML, MODEL, PANEL, Folder, digest, signature
from cytarium.study.jobs import spread
from cytarium.study.log import (
    Log,
    all_of,
    describe_choices,
    describe_removed,
    plural,
    unsplit_samples,
)
from cytarium.study.model import Study, origins_of, result_columns
from cytarium.study.preprocessing import Preprocessing, open_files
from cytarium.study.privacy import ShortPaths
from cytarium.study.report.contents import Contents, even_draw, for_drawing
from cytarium.study.report.writer import ReportWriter
from cytarium.study.results import Results
from cytarium.study.settings import Comparison, FitSettings, describe_samples, left_out
from cytarium.study.tables import review_gates, tabulate

# An input column with one of these names, and no more than so many values, holds cell labels.
_MOST_LABELS = 200
_LABEL_COLUMNS = ("label", "labels", "population", "cell_type", "celltype", "cell type")


def run(
    paths: Paths,
    out: PathLike,
    *,
    samples: TableLike | None = None,
    panel: PanelLike | None = None,
    markers: Sequence[str] | None = None,
    cofactor: float | None = None,
    compensate: Compensate | None = None,
    dataset: int | None = None,
    common: bool = False,
    keep: str | Iterable[str] = (),
    table: TableLike | None = None,
    grid: Sequence[int] = (24, 24),
    clusters: int | None = None,
    layout: str = "grid",
    seed: int = 0,
    group: str | None = None,
    levels: Sequence[Any] | None = None,
    pair: str | None = None,
    block: str | None = None,
    color: str | None = None,
    device: str = "auto",
    executor: Executor | None = None,
    overwrite: bool = False,
    log: Callable[[str], None] | None = None,
) -> Results:
    """Map, cluster, gate and compare the cells of some files, and write the results to `out`.

    This is `cytarium run`. It streams, so the files may be far larger than memory. If it is
    stopped, the same call resumes it.

    Args:
        paths: FCS, Parquet or CSV files: a path, a folder, a pattern or a list of these.
        out: The folder for the cells, the models, the tables, the picture and the report.
        samples: A sample sheet, with a column of file names.
        panel: The channels to use, and their transforms. By default they are inferred.
        markers: The markers to map, in place of the panel's lineage markers.
        cofactor: Transforms every marker by arcsinh with this cofactor, whatever the panel says.
        compensate: As in `read_fcs`.
        dataset: The data set to read from FCS files that hold several, counted from 0.
        common: Use the columns that all files have, where differing ones would be an error.
        keep: Conditions such as "DNA1 > 100", on values before their transform.
        table: A marker table, to name cell types by. Several samples each get their own cuts.
        grid: The sides of the map.
        clusters: The number of clusters. By default it is `som.suggest_k()`.
        layout: "grid", "stretch", "tsne" or "umap".
        seed: The same seed gives the same results on any number of threads or workers.
        group: The column to compare samples by. `levels`, `pair` and `block` are as in `compare`.
        color: The column that colours `embedding.png`.
        device: "auto", "cpu" or "gpu".
        executor: Spreads the files over its workers, which must see them, and `out`, as this
            process does.
        overwrite: Replace the results of an earlier run in `out`.
        log: Takes each choice and step as a line of text; `print` shows them.
    """
    require_polars()
    paths, keep = _listed(paths), _listed(keep)
    reading: dict[str, Any] = {
        "samples": samples,
        "panel": panel,
        "markers": markers,
        "cofactor": cofactor,
    }
    options: dict[str, Any] = {"compensate": compensate, "dataset": dataset, "common": common}
    reading |= {**options, "keep": keep, "table": table}
    design = {"group": group, "levels": levels, "pair": pair, "block": block}
    folder = Folder(out, overwrite=overwrite, inputs=[samples, table, compensate], panel=panel)
    told = Log(log)
    with told.noting_warnings():
        try:
            cohort, used = open_files(
                paths, samples, panel, keep, table, markers=markers, cofactor=cofactor, **options
            )
        except PanelError as error:
            draft = folder.draft_panel(error.panel.write)
            raise ValueError(f"{error.problem} It is in {draft}: give that as `panel`.") from None
        preprocessing = Preprocessing.of(
            cohort, used, keep, result_columns(gated=table is not None)
        )
        fitting = FitSettings.checked(grid, clusters, layout, seed, table, cohort, preprocessing)
        job = _Run.checked(cohort, preprocessing, design, color, device, executor, folder, told)
        with folder.working(), ReportWriter() as writer:
            study, saved = job.fit(fitting)
            fitted = {"grid": fitting.grid, "clusters": clusters, "layout": layout, "seed": seed}
            settings = {**reading, **fitted, **design, "color": color, "device": device, "out": out}
            return job.finish(study, Command("run", paths, settings), writer, saved)


def apply(
    model: Study | PathLike,
    paths: Paths,
    out: PathLike,
    *,
    samples: TableLike | None = None,
    compensate: Compensate | None = None,
    dataset: int | None = None,
    group: str | None = None,
    levels: Sequence[Any] | None = None,
    pair: str | None = None,
    block: str | None = None,
    color: str | None = None,
    device: str = "auto",
    executor: Executor | None = None,
    overwrite: bool = False,
    log: Callable[[str], None] | None = None,
) -> Results:
    """Run a saved study on other files, with its panel, compensation, filters, map and gates.

    This is `cytarium apply`. `model` is a `Study`, its file or the folder of a run. Nothing is
    refitted, but gates with cuts for each sample adapt to the new ones. The other arguments are
    those of `run`.
    """
    require_polars()
    paths = _listed(paths)
    study = model if isinstance(model, Study) else Study.load(model)
    design = {"group": group, "levels": levels, "pair": pair, "block": block}
    sources = [] if isinstance(model, Study) else [model, Path(model, MODEL)]
    folder = Folder(out, overwrite=overwrite, inputs=[samples, compensate, *sources])
    options: dict[str, Any] = {"compensate": compensate, "dataset": dataset}
    told = Log(log)
    with told.noting_warnings():
        cohort, _ = open_files(paths, samples, study.panel, study.keep, **options)
        preprocessing = study.preprocessing(cohort)
        job = _Run.checked(cohort, preprocessing, design, color, device, executor, folder, told)
        with folder.working(), ReportWriter() as writer:
            settings = {"samples": samples, **options, **design}
            settings |= {"color": color, "device": device, "out": out}
            command = Command("apply", [model, *paths], settings)
            return job.finish(job.adapt(study), command, writer, [])


def _listed(given: Any) -> Any:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if several else [given]


@dataclass(frozen=True)
class _Run:
    """Files and settings that have been checked, and the steps that follow."""

    cohort: Cohort
    preprocessing: Preprocessing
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
        design: dict[str, Any],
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
        comparison = Comparison.named(cohort, preprocessing, **design)
        samples = describe_samples(cohort, preprocessing, comparison)
        comparison = comparison and comparison.checked(samples)
        if color is not None:
            added = [
                name for name in preprocessing.owned if name not in ("embed_z", "cluster_name")
            ]
            known = [*preprocessing.cells(cohort.scan()).collect_schema(), *added]
            color = match_names([color], known, "`color`")[color]
        files, named = plural(len(cohort.files), "file"), plural(len(cohort.samples), "sample")
        log.say(f"Reading {plural(cohort.events, 'event')} of {named} from {files}.")
        log.choose(describe_choices(cohort, preprocessing.panel))
        for note in (*cohort.notes, *unsplit_samples(cohort)):
            log.note(note)
        for note in left_out(cohort, samples):
            log.note(note)
        for old, new in preprocessing.renamed.items():
            log.note(f"The results have a column {old!r}, so the input's is now {new!r}")
        return cls(cohort, preprocessing, samples, comparison, color, device, executor, folder, log)

    def fit(self, fitting: FitSettings) -> tuple[Study, list[Path]]:
        """Return the fitted study, or a stopped run's if nothing has changed, and its files."""
        reading = self.preprocessing.panel.state(), *self.preprocessing.conditions
        stamps = map(part_files.stamp, self.cohort.files)
        key = digest(__version__, self.device, fitting.state(), reading, *stamps)
        model, notes = saved = [self.folder.saved / f"{key}.{kind}" for kind in ("npz", "json")]
        if model.exists():
            self.log.say("Resuming with the model of the stopped run.")
            for note in json.loads(notes.read_bytes()):
                self.log.note(note)
            return Study.load(model), saved
        drawn = self._draw(distinct(self.preprocessing.panel.lineage, fitting.gated), fitting.seed)
        self.log.say(f"Fitting the map{' and the gates' * bool(fitting.gated)}.")
        earlier, study = len(self.log.notes), fit(drawn, self.preprocessing, fitting, self.device)
        notes.write_text(json.dumps(self.log.notes[earlier:]))
        replace(study, origins=origins_of(self.cohort)).save(model)
        return Study.load(model), saved

    def adapt(self, study: Study) -> Study:
        if not study.gates or not study.new_samples(self.cohort):
            return study
        self.log.say("Adapting the gates to the new samples.")
        return study.adapted(self.cohort, self._draw(study.gates.markers, 0).cells)

    def _draw(self, markers: Sequence[str], seed: int) -> Drawn:
        drawn = Drawn.of(self.cohort, self.preprocessing, markers, seed, self.executor)
        self._require_design(drawn.cells["sample"].unique())
        return drawn

    def _require_design(self, present: pl.Series) -> None:
        """Check the design again, if some samples turn out to have no cells."""
        has_cells = pl.col("sample").is_in(present.to_list())
        if len(empty := self.samples.filter(~has_cells)["sample"]):
            self.log.note(f"No cell is left in {all_of(empty)}")
            if self.comparison:
                self.comparison.checked(self.samples.filter(has_cells))

    def finish(
        self, study: Study, command: Command, writer: ReportWriter, saved: list[Path]
    ) -> Results:
        """Label every cell, then write the tables, the pictures and the report."""
        staged, log = self.folder.staged, self.log
        self._write_models(study)
        release_memory()
        parts = self._label(study, saved)
        counts = part_files.gather(parts, "counts")
        if self.preprocessing.conditions:
            for line in describe_removed(part_files.gather(parts, "removed")):
                log.say(line)
        if counts.is_empty():
            raise ValueError("No cell is left: the files are empty, or the conditions remove all.")
        self._require_design(counts["sample"].unique())

        log.say("Writing the cells, the tables and the report.")
        contents = self._contents(study, parts, int(counts["count"].sum()))
        release_memory()
        short = ShortPaths((file.path for file in self.cohort.files), command.paths)
        writer.write(contents, staged, command, log, short)
        for name, table in contents.tables.items():
            write_table(table, staged / f"{name}.csv")
        self.folder.publish({"command": command.line(), "notes": log.notes}, log.note)
        return Results(self.folder.path, study, contents.tables)

    def _write_models(self, study: Study) -> None:
        staged = self.folder.staged
        study.save(staged / MODEL)
        study.som.save(staged / "som.npz")
        study.panel.write(staged / PANEL)
        if study.gates:
            study.gates.save(staged / "gates.npz")

    def _export(self, study: Study, gates: Mondrian, cells: pl.DataFrame) -> pl.DataFrame:
        """Write the cohort's tree as Gating-ML, and return how well it agrees with the vote."""
        path = self.folder.staged / GATING_ML
        try:
            return gates.to_gatingml(path, self.cohort, panel=study.panel, cells=cells)
        except ValueError as error:
            self.log.note(f"There is no {GATING_ML}. {error}")
            return gates.agreement(cells)

    def _label(self, study: Study, saved: list[Path]) -> list[part_files.Part]:
        key = digest(__version__, self.device, signature(self.folder.staged / MODEL, 1 << 40))
        parts = part_files.plan(self.cohort, self.folder.saved, key)
        if self.folder.keep_only([*saved, *(part.path for part in parts)]):
            self.log.say("Files or settings differ from the stopped run's, so its work is redone.")
        left = [part for part in parts if not part.path.exists()]
        if done := len(self.cohort.files) - sum(len(part.files) for part in left):
            self.log.say(f"Resuming: {done:,} of {plural(len(self.cohort.files), 'file')} done.")
        sides = " x ".join(map(str, study.som.grid))
        count = pl.Series(study.som.clusters).n_unique()
        self.log.say(f"Placing every cell on a {sides} map with {plural(count, 'cluster')}.")
        jobs = [partial(part.make, study, self.preprocessing, self.device) for part in left]
        spread("Labelling cells", jobs, [part.events for part in left], self.executor)
        return parts

    def _contents(self, study: Study, parts: list[part_files.Part], total: int) -> Contents:
        """Merge the parts' cells and tables."""
        part_files.merge(parts, path := self.folder.staged / CELLS)
        cells, gates = part_files.scan([path]), study.gates
        own = [self.preprocessing.renamed.get(name, name) for name in self.cohort.files[0].columns]
        labels = [n for n in own if n.casefold().removeprefix("input_") in _LABEL_COLUMNS]
        cells = for_drawing(cells, labels, self.color)
        design = self.comparison.columns if self.comparison else []
        wanted = distinct(
            self.preprocessing.markers, gates.markers if gates else [], labels, design
        )
        shown = even_draw(cells, total, {*wanted, *self.preprocessing.owned, "sample"})
        whole = shown if len(shown) == total else cells
        tables = tabulate(study, parts, whole, self.samples, self.comparison)
        if len(flagged := tables["sample_quality"].filter("flagged")["sample"]):
            self.log.note(
                f"Many cells of {all_of(flagged)} are unlike those that the map was fitted on, so "
                "their labels are doubtful. See sample_quality.csv"
            )
        if gates:
            tables |= review_gates(gates, shown, self.cohort)
            tables["export_agreement"] = self._export(study, gates, shown)
        label = next((name for name in labels if 1 < shown[name].n_unique() <= _MOST_LABELS), None)
        color = self.color or ("cell_type" if gates else label or "cluster")
        return Contents(
            study, cells, shown, total, tables, self.comparison, label, color, self.cohort
        )
