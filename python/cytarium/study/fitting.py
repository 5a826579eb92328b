"""Drawing cells from every file, and fitting the map and the gates to them."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import polars as pl

from cytarium._base import sampling
from cytarium._base.checks import listing
from cytarium.io import Cohort, CohortFile
from cytarium.mondrian.joining import cluster_types
from cytarium.mondrian.model import Mondrian
from cytarium.som.model import Som
from cytarium.som.training_set import default_size
from cytarium.study.jobs import spread
from cytarium.study.model import Study
from cytarium.study.preprocessing import Preprocessing, naming_files
from cytarium.study.settings import FitSettings

# The cells drawn for fitting: this many, in at most this many values (128 MB), and at least so
# many from each sample.
_CELLS, _VALUES, _CELLS_PER_SAMPLE = 1_000_000, 32_000_000, 500


@dataclass(frozen=True)
class Drawn:
    """All the cells of a small cohort, and otherwise the same number from each sample."""

    cells: pl.DataFrame
    total: int
    """The number of cells that meet the conditions."""

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        preprocessing: Preprocessing,
        markers: Sequence[str],
        seed: int,
        executor: Executor | None,
    ) -> Self:
        """Read every file once. A value that is not finite stops the run here."""
        budget = min(_CELLS, _VALUES // len(markers))
        each = max(budget // len(cohort.samples), _CELLS_PER_SAMPLE)
        quota = budget if cohort.events <= budget else each
        files = [file for file in cohort.files if file.events]
        jobs = [partial(_draw, file, preprocessing, markers, quota, seed) for file in files]
        drawn = spread("Sampling files", jobs, [file.events for file in files], executor)
        if not (total := sum(count for _, count in drawn)):
            kept = f" that meet {listing(preprocessing.conditions)}" * bool(
                preprocessing.conditions
            )
            units = " Conditions are on values before their transform." * bool(kept)
            raise ValueError(f"The files hold no events{kept}.{units}")
        return cls(pl.concat(cells for cells, count in drawn if count), total)


def _draw(
    file: CohortFile, preprocessing: Preprocessing, markers: Sequence[str], quota: int, seed: int
) -> tuple[pl.DataFrame, int]:
    checked = list(dict.fromkeys([*markers, *preprocessing.markers]))
    with naming_files([file]):
        cells = preprocessing.cells(file.scan())
        if len(file.samples) == 1:
            total = sampling.count_cells(cells) if preprocessing.conditions else file.events
            rows = sampling.choose(total, quota, seed)
            values = sampling.take_columns(cells, checked, rows)
            names = pl.Series(list(file.samples)).new_from_index(0, len(rows))
        elif groups := sampling.groups_of(cells, "sample"):
            values, group = sampling.draw_per_group(cells, checked, groups, quota, seed)
            total, names = int(groups.sizes.sum()), groups.keys["sample"].gather(group)
        else:
            return pl.DataFrame(), 0
    columns = map(pl.Series, markers, values[: len(markers)].copy())
    return pl.DataFrame([*columns, names.alias("sample")]), total


def fit(drawn: Drawn, preprocessing: Preprocessing, settings: FitSettings, device: str) -> Study:
    """Train on equal numbers per sample. With a table, clusters are named by their types."""
    cells, lineage, seed = drawn.cells, preprocessing.panel.lineage, settings.seed
    by = "sample" if cells["sample"].n_unique() > 1 else None
    size = default_size(drawn.total, len(lineage), math.prod(settings.grid))
    som = Som.fit(cells, lineage, grid=settings.grid, seed=seed, device=device, by=by, cells=size)
    som = som.metacluster(settings.clusters or som.suggest_k())
    if settings.layout != "grid":
        som = som.with_layout(settings.layout, seed=seed)
    study = Study(preprocessing.panel, som, None, tuple(preprocessing.conditions))
    if settings.table is None:
        return study
    gates = Mondrian.fit(cells, settings.table, seed=seed, by=by)
    some = cells[sampling.choose(len(cells), size, seed)]
    types = cluster_types(gates.predict(som.assign(some, device=device)))
    names = {number: f"{name} ({number})" for number, name in types["cluster", "name"].rows()}
    return replace(study, som=som.name_clusters(names), gates=gates)
