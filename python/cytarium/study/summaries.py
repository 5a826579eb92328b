"""Medians, which need all of a population's cells at once, and so cannot be added up from parts."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import polars as pl
from polars.selectors import Selector, by_name

from cytarium._base.cells import Frame
from cytarium._base.queries import held_whole
from cytarium.mondrian.model import Mondrian
from cytarium.stats import medians
from cytarium.study import subpopulations
from cytarium.study.doubts import Checks
from cytarium.study.jobs import room_for
from cytarium.study.model import Study
from cytarium.study.parts import Part, scan_saved
from cytarium.study.splicing import Spliced

Tables = dict[str, pl.DataFrame]
Summary = Callable[[Frame, Sequence[str]], Tables]
"""Given cells with their `LABELS`, and some of the markers, it returns tables of medians."""

LABELS = "labels"
POPULATIONS, _ALL = by_name("cluster", "cell_type", require_all=False), pl.selectors.all()
# Reading fewer whole columns than this at a time costs more than streaming so many.
_FEWEST_HELD, _STREAMED = 4, 8
# A stream needs room for one value in so many, or it takes a further pass.
_KEPT = 12


def labels_of(
    cells: pl.DataFrame, study: Study, checks: Checks, samples: Iterable[str]
) -> pl.DataFrame:
    """Return the columns that summaries group by, as codes, which are far quicker than text."""
    labels = {
        "sample": pl.col("sample").cast(pl.Enum(sorted(samples))),
        "cluster": pl.col("cluster"),
    }
    if gates := study.gates:
        types, own = pl.Enum(sorted(gates.cell_types)), {"cell_type": pl.col("cell_type")}
        labels |= {n: label.cast(types) for n, label in (own | checks.labellings(gates)).items()}
    return cells.select(**labels, **subpopulations.labellings(study))


def sample_medians(study: Study, checks: Checks, cells: Frame, markers: Sequence[str]) -> Tables:
    """The `Summary` of each sample: as a whole, by cluster, by type, and in each check."""
    tables = {"sample": medians(cells, markers, by="sample")}
    tables["cluster"] = medians(cells, markers, by=["sample", "cluster"])
    if gates := study.gates:
        tables["cell_type"] = _of_types(cells, markers, ["sample"], gates)
        if compared := [name for name in markers if name in checks.markers]:
            tables["checked_medians"] = pl.concat(
                _of_types(cells, compared, ["sample"], gates, check).insert_column(
                    0, pl.lit(check).alias("check")
                )
                for check in checks.names
            )
    tables |= subpopulations.summarise(cells, study, markers)
    return {name: table.cast({pl.Enum: pl.String}) for name, table in tables.items()}


def profiles(study: Study, cells: Frame, markers: Sequence[str]) -> Tables:
    """The `Summary` of each cluster and each type, over all samples."""
    tables = {"cluster": medians(cells, markers, by="cluster")}
    if study.gates:
        tables["cell_type"] = _of_types(cells, markers, [], study.gates).cast({pl.Enum: pl.String})
    return tables


def _of_types(
    cells: Frame, markers: Sequence[str], by: Sequence[str], gates: Mondrian, of: str = "cell_type"
) -> pl.DataFrame:
    """Return each type's medians. A parent's are of its subsets' cells too."""
    parents = None
    if gates.parents:
        present = cells.lazy().select(pl.col(of).unique()).collect(engine="streaming")
        parents = gates.parents if gates.parents.keys() & set(present.to_series()) else None
    # Renaming the cells' column instead would have polars copy them all, to align their chunks.
    return medians(cells, markers, by=[*by, of], parents=parents).rename({of: "cell_type"})


def jobs_for(
    spliced: Spliced,
    markers: Sequence[str],
    summary: Summary,
    parts: Sequence[Part],
    by: Selector = _ALL,
) -> list[Callable[[], Tables]]:
    """Share a summary of finished parts among jobs of a few markers each, which `joined` undoes."""
    events = sum(part.events for part in parts)
    # These jobs make no copy of their values, so they have room for twice as many.
    room = room_for(events // 2)
    step = room if (held := room >= _FEWEST_HELD) else max(room_for(events // _KEPT), _STREAMED)
    step = math.ceil(len(markers) / math.ceil(len(markers) / step))
    labels = scan_saved(parts, LABELS).select(by)
    job = partial(_summarise, summary, labels, spliced.cells_of(parts), held)
    return [partial(job, markers[at : at + step]) for at in range(0, len(markers), step)]


def _summarise(
    summary: Summary, labels: pl.LazyFrame, cells: pl.LazyFrame, held: bool, markers: Sequence[str]
) -> Tables:
    both = pl.concat([labels, cells.select(by_name(markers))], how="horizontal")
    return summary(held_whole(both) if held else both, markers)


def joined(results: Iterable[Tables]) -> Tables:
    """Put the tables of several markers side by side."""
    tables: Tables = {}
    for name, table in (item for result in results for item in result.items()):
        first = tables.setdefault(name, table)
        tables[name] = first.hstack([column for column in table if column.name not in first])
    return tables
