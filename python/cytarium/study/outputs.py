"""From the labelled parts to all that the folder and the report show."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cytarium._base.groups import distinct
from cytarium._base.queries import held_whole
from cytarium.mondrian.joining import agreement_of
from cytarium.study import cleaning
from cytarium.study.diagnosing import Batches
from cytarium.study.doubts import Checks
from cytarium.study.export import common_gates, write_gates
from cytarium.study.findings import Evidence
from cytarium.study.folder import GATING_ML
from cytarium.study.gathering import Gathered, added_up
from cytarium.study.log import Log, warnings_in
from cytarium.study.model import Study
from cytarium.study.parts import Part
from cytarium.study.plan import Plan
from cytarium.study.report.contents import Contents, for_drawing, levels_in
from cytarium.study.review import review_gates
from cytarium.study.splicing import Spliced, splice
from cytarium.study.summaries import Tables
from cytarium.study.tables import tabulate

# An input column with one of these names, and no more than so many values, holds cell labels.
_MOST_LABELS = 200
_LABEL_COLUMNS = ("label", "labels", "population", "cell_type", "celltype", "cell type")


def gather_contents(
    plan: Plan, study: Study, checks: Checks, parts: Sequence[Part], counts: pl.DataFrame
) -> tuple[Gathered, Contents]:
    """Splice the parts. The contents have their cells, and no table yet."""
    gates, comparison = study.gates, plan.comparison
    own = [plan.preprocessing.renamed.get(name, name) for name in plan.cohort.files[0].columns]
    labels = [n for n in own if n.casefold().removeprefix("input_") in _LABEL_COLUMNS]
    design = comparison.columns if comparison else []
    markers = distinct(plan.preprocessing.markers, gates.markers if gates else None)
    wanted = distinct(
        markers, labels, design, _descriptive(plan), plan.preprocessing.owned, "sample"
    )
    spliced = plan.delegate(_spliced, parts)
    gathered = Gathered.of(plan, study, checks, parts, spliced, counts, wanted)
    drawable = for_drawing(spliced.cells, labels, plan.color)
    cells = spliced.cells.with_columns(drawable)
    shown = gathered.shown.with_columns(e for e in drawable if e.meta.output_name() in wanted)
    label = next((name for name in labels if 1 < len(levels_in(shown, name)) <= _MOST_LABELS), None)
    color = plan.color or ("cell_type" if gates else label or "cluster")
    return gathered, Contents(
        study, cells, shown, gathered.total, comparison, label, color, plan.cohort
    )


def _spliced(_: Plan, parts: Sequence[Part]) -> Spliced:
    return splice(parts)


class Analysed(NamedTuple):
    """The rest of the `Contents`."""

    tables: Tables
    batches: Batches | None
    uncorrected: Batches | None


def analyse(
    plan: Plan, study: Study, gathered: Gathered, first: Tables, uncorrected: Path | None
) -> Analysed:
    """Make every table, after those that came `first`. `uncorrected` holds a draw of cells."""
    shown, comparison = held_whole(gathered.shown).rechunk(), plan.comparison
    gates, tables = study.gates, first | tabulate(study, gathered, shown, plan.samples, comparison)
    if study.correction:
        tables["batch_shifts"] = study.correction.shifts()
    if batches := _diagnose(plan, study, shown):
        tables |= batches.tabulate(tables["cluster_abundance"])
    ids = _export(plan, study)
    if gates:
        tables |= review_gates(gates, shown, plan.samples)
        agreed = agreement_of(added_up(gathered.parts, "pairs"), gates.cell_types)
        gate = pl.Series("gate", map(ids.get, agreed["cell_type"]), pl.String)
        tables["export_agreement"] = agreed.with_columns(gate) if ids else agreed
    if comparison:
        checked = gathered.checked_counts(), gathered.medians("checked_medians")
        tables |= Evidence(study, comparison, plan.samples, tables, batches, *checked).tabulate()
    before = _diagnose(plan, study, pl.read_ipc(uncorrected.read_bytes())) if uncorrected else None
    return Analysed(tables, batches, before)


def tell(log: Log, contents: Contents) -> None:
    """Say what was cleaned away, and note what the tables show to be doubtful."""
    tables = contents.tables
    if "cleanup" in tables:
        log.choose(cleaning.describe(tables["cleanup"], tables["cleanup_gates"]))
    of_batches = contents.batches.notes(tables.get("batch_clusters")) if contents.batches else ()
    for note in (*warnings_in(tables), *of_batches):
        log.note(note)


def _descriptive(plan: Plan) -> list[str]:
    """The files' own columns that may describe their samples."""
    own = (name for name in plan.cohort.files[0].columns if name not in plan.preprocessing.renamed)
    return [name for name in own if not plan.cohort.schema[name].is_float()]


def _diagnose(plan: Plan, study: Study, cells: pl.DataFrame) -> Batches | None:
    """Look for batch effects in a draw."""
    markers = plan.preprocessing.markers
    batch = study.correction.batch if study.correction else None
    return Batches.of(cells, markers, _descriptive(plan), plan.samples, plan.comparison, batch)


def _export(plan: Plan, study: Study) -> dict[str | None, str]:
    """Write the cohort's gates as Gating-ML, and return the id of each type's gate."""
    if study.gates and not study.exported:
        plan.log.note(
            f"The cell types are not in {GATING_ML}: they are cut on corrected values, and "
            "Gating-ML cannot say how to correct a file"
        )
    if not study.exported and not (study.cleanup and common_gates(study.cleanup, plan.cohort)):
        return {}
    path = plan.folder.staged / GATING_ML
    try:
        return write_gates(path, plan.cohort, study.panel, study.cleanup, study.exported)
    except ValueError as error:
        plan.log.note(f"There is no {GATING_ML}. {error}")
        return {}
