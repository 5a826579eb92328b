"""From files to a folder of results, in one call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from cytarium._base.files import PathLike
from cytarium._base.runtime import require_polars
from cytarium._base.spreadsheets import TableLike
from cytarium.io import PanelError
from cytarium.io.panel.scales import uneven_weights
from cytarium.io.paths import Paths
from cytarium.io.read import Compensate, PanelLike
from cytarium.stats import Design
from cytarium.study import cleaning, stages
from cytarium.study.command import Command
from cytarium.study.correcting import Batching
from cytarium.study.folder import MODEL, Folder
from cytarium.study.gating import Gating
from cytarium.study.log import Log
from cytarium.study.model import Study, result_columns
from cytarium.study.plan import Plan
from cytarium.study.preprocessing import Preprocessing, open_files
from cytarium.study.report.writer import ReportWriter
from cytarium.study.results import Results
from cytarium.study.settings import FitSettings, describing_column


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
    clean: bool = True,
    gate: str | Iterable[str] = (),
    batch: str | None = None,
    anchor: str | None = None,
    table: TableLike | None = None,
    control: str | Iterable[str] | Mapping[str, str] = (),
    cut: str | Iterable[str] | Mapping[str, float | str] = (),
    labels: TableLike | None = None,
    pooled: bool = False,
    grid: Sequence[int] = (24, 24),
    clusters: int | None = None,
    layout: str = "tsne",
    seed: int = 0,
    group: str | None = None,
    levels: Sequence[Any] | None = None,
    pair: str | None = None,
    block: str | None = None,
    unit: str | None = None,
    covariates: str | Sequence[str] = (),
    trend: bool | str = False,
    interaction: str | None = None,
    interaction_levels: Sequence[Any] | None = None,
    method: str | None = None,
    color: str | None = None,
    device: str = "auto",
    executor: Executor | None = None,
    overwrite: bool = False,
    log: Callable[[str], None] | None = None,
) -> Results:
    """Clean, map, gate and compare the cells of some files, and write the results to `out`.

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
        clean: Remove clogs, beads, debris, doublets and dead cells before any fit.
        gate: Your own gates for that, such as "debris: FSC-A < 30000" or "dead: off".
        batch: The column that names batches. The markers are corrected for them before any fit.
        anchor: The sample that was run in every batch, such as "donor == NY068".
        table: A marker table, to name cell types by. Several samples each get their own cuts.
        control: The cells that are negative in a marker, such as "CD69: dose == 0".
        cut: Pinned cuts, such as "CD4: 2", "CD4: 1.5 to 2.5" or "CD4 in SAMPLE: 2".
        labels: The known types of some cells: a column of the files, or a file or frame.
        pooled: Give every sample the same cuts.
        grid: The sides of the map.
        clusters: The number of clusters. By default it is `som.suggest_k()`.
        layout: "tsne", "grid", "stretch" or "umap".
        seed: The same seed gives the same results on any number of threads or workers.
        group: The column to compare samples by. The arguments up to `method` are `compare`'s.
        color: The column that colours `embedding.png`.
        device: "auto", "cpu" or "gpu".
        executor: Spreads the files over its workers, which must see them, and `out`, as this
            process does.
        overwrite: Replace the results of an earlier run in `out`.
        log: Takes each choice and step as a line of text; `print` shows them.
    """
    require_polars()
    paths, keep, gate = _listed(paths), _listed(keep), _gates(gate, clean)
    reading: dict[str, Any] = {"markers": markers, "cofactor": cofactor, "compensate": compensate}
    reading |= {"dataset": dataset, "common": common}
    guides: dict[str, Any] = {"table": table, "control": _pairs(control), "cut": _pairs(cut)}
    guides |= {"labels": labels, "pooled": pooled}
    design = _design(locals())
    inputs = [samples, table, labels, compensate]
    folder, told = Folder(out, overwrite=overwrite, inputs=inputs, panel=panel), Log(log)
    with told.noting_warnings():
        try:
            cohort, used = open_files(paths, samples, panel, keep, [table, labels], **reading)
        except PanelError as error:
            draft = folder.draft_panel(error.panel.write)
            raise ValueError(f"{error.problem} It is in {draft}: give that as `panel`.") from None
        if uneven := uneven_weights(used):
            raise ValueError(f"{uneven}. Give them all one kind, or leave `transform` empty.")
        owned = result_columns(gated=table is not None)
        preprocessing = Preprocessing.of(cohort, used, keep, owned)
        if batch is None and anchor is not None:
            raise ValueError("`anchor` needs `batch`: the column that names the batches.")
        batch = batch and describing_column("batch", batch, cohort, preprocessing)
        plan = Plan.checked(
            cohort, preprocessing, design, batch, color, device, executor, folder, told
        )
        batching = (
            Batching.checked(cohort, plan.samples, batch, anchor, plan.comparison)
            if batch
            else None
        )
        gating = Gating.checked(cohort, preprocessing, plan.samples, **guides)
        fitting = FitSettings.checked(grid, clusters, layout, seed, gating, batching, preprocessing)
        cleanup = cleaning.planned(cohort, used, gate) if clean else None
        plan.announce()
        settings = {"samples": samples, "panel": panel, **reading, "keep": keep}
        settings |= {"clean": clean, "gate": gate, "batch": batch, "anchor": anchor}
        settings |= {**guides, "grid": fitting.grid}
        settings |= {"clusters": clusters, "layout": layout, "seed": seed, **design}
        command = Command("run", paths, settings | {"color": color, "device": device, "out": out})
        with folder.working(), ReportWriter(executor, folder.staged) as writer:
            study, saved = stages.fit(plan, fitting, cleanup, writer)
            return stages.finish(plan, study, command, writer, saved)


def apply(
    model: Study | PathLike,
    paths: Paths,
    out: PathLike,
    *,
    samples: TableLike | None = None,
    compensate: Compensate | None = None,
    dataset: int | None = None,
    clean: bool = True,
    gate: str | Iterable[str] = (),
    anchor: str | None = None,
    group: str | None = None,
    levels: Sequence[Any] | None = None,
    pair: str | None = None,
    block: str | None = None,
    unit: str | None = None,
    covariates: str | Sequence[str] = (),
    trend: bool | str = False,
    interaction: str | None = None,
    interaction_levels: Sequence[Any] | None = None,
    method: str | None = None,
    color: str | None = None,
    device: str = "auto",
    executor: Executor | None = None,
    overwrite: bool = False,
    log: Callable[[str], None] | None = None,
) -> Results:
    """Run a saved study on other files, with its panel, filters, clean-up, map and gates.

    This is `cytarium apply`. `model` is a `Study`, its file or the folder of a run. Nothing is
    refitted, but the clean-up and the cuts adapt to each new sample, and a new batch is aligned to
    the others. A study that was saved without a clean-up is applied without one. The other
    arguments are those of `run`.
    """
    require_polars()
    paths, gate = _listed(paths), _gates(gate, clean)
    study = model if isinstance(model, Study) else Study.load(model)
    if gate and not study.cleanup:
        raise ValueError("The study was saved without a clean-up, so `gate` has none to change.")
    if anchor is not None and not (study.correction and study.correction.anchored):
        raise ValueError("The study has no correction by anchors, so it cannot use `anchor`.")
    study = replace(study, anchor=anchor or study.anchor)
    study = study if clean else replace(study, cleanup=None)
    design = _design(locals())
    sources = [] if isinstance(model, Study) else [model, Path(model, MODEL)]
    folder = Folder(out, overwrite=overwrite, inputs=[samples, compensate, *sources])
    reading: dict[str, Any] = {"compensate": compensate, "dataset": dataset}
    told = Log(log)
    with told.noting_warnings():
        cohort, _ = open_files(paths, samples, study.panel, study.keep, **reading)
        preprocessing = replace(study.preprocessing(cohort), cleanup=None, correction=None)
        batch = study.correction.batch if study.correction else None
        batch = batch if batch in cohort.schema else None
        plan = Plan.checked(
            cohort, preprocessing, design, batch, color, device, executor, folder, told
        )
        if study.cleanup:
            cleanup = cleaning.suited(study.cleanup, cohort, study.panel, gate)
            study = replace(study, cleanup=cleanup)
        plan.announce()
        settings = {"samples": samples, **reading, "clean": clean, "gate": gate, "anchor": anchor}
        settings |= {**design, "color": color, "device": device, "out": out}
        with folder.working(), ReportWriter(executor, folder.staged) as writer:
            study = stages.adapt(plan, study)
            return stages.finish(
                plan, study, Command("apply", [model, *paths], settings), writer, []
            )


def _design(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the arguments that are named as the fields of a `Design` are."""
    design = {field.name: arguments[field.name] for field in fields(Design)}
    return design | {"covariates": _listed(design["covariates"] or ()) or None}


def _gates(gate: str | Iterable[str], clean: bool) -> list[str]:
    if (gates := list(_listed(gate))) and not clean:
        raise ValueError("`gate` changes the clean-up, which `clean=False` switches off.")
    return gates


def _pairs(given: Any) -> list[str]:
    """Return texts such as "CD4: 2", which a dict may stand for."""
    if not isinstance(given, Mapping):
        return list(_listed(given))
    if others := [value for value in given.values() if not isinstance(value, str | float | int)]:
        raise ValueError(f"A run takes controls and cuts as text or numbers, not {others[0]}.")
    return [f"{name}: {value}" for name, value in given.items()]


def _listed(given: Any) -> Any:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if several else [given]
