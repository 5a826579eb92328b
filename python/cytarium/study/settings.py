"""The choices of a run, checked before any slow work."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from cytarium._base.checks import listing, one_of, valid_seed, whole
from cytarium._base.names import candidates
from cytarium._base.runtime import optional
from cytarium._base.spreadsheets import TableLike
from cytarium.io import Cohort
from cytarium.mondrian.table import read_marker_table
from cytarium.som.grid import valid_grid
from cytarium.stats import Design, abundance, check_design
from cytarium.study.log import all_of
from cytarium.study.preprocessing import Preprocessing

LAYOUTS = ("grid", "stretch", "tsne", "umap")
# The columns of the tables of results, beside which the markers and the design's columns go.
TABLE_COLUMNS = (
    *("cluster", "cluster_name", "cell_type", "count", "percent", "lower", "upper"),
    *("events", "uncovered", "percent_uncovered", "flagged", "percent_unassigned"),
    *("phenotype", "agreement", "runner_up", "runner_up_share"),
)


@dataclass(frozen=True)
class FitSettings:
    """How the map and the gates are fitted."""

    grid: tuple[int, ...]
    clusters: int | None
    layout: str
    seed: int
    table: pl.DataFrame | None
    """The marker table, under the panel's names."""

    @classmethod
    def checked(
        cls,
        grid: Sequence[int],
        clusters: int | None,
        layout: str,
        seed: int,
        table: TableLike | None,
        cohort: Cohort,
        preprocessing: Preprocessing,
    ) -> Self:
        sides = valid_grid(grid)
        if clusters is not None and whole("clusters", clusters, 1) > math.prod(sides):
            raise ValueError(
                f"`clusters` is {clusters:,}, but the map has {math.prod(sides):,} nodes. "
                "Ask for fewer, or for a larger `grid`."
            )
        if one_of("layout", layout, LAYOUTS) == "umap":
            optional("umap", "umap")
        if not preprocessing.panel.lineage:
            raise ValueError("The panel has no marker of class lineage, so there is none to map.")
        if taken := [
            name
            for name in preprocessing.markers
            if name in (*TABLE_COLUMNS, *preprocessing.renamed)
        ]:
            raise ValueError(
                f"The results have columns named {listing(taken)}, so no marker can be. Give a "
                "panel that renames or leaves out those channels."
            )
        signs = None if table is None else _marker_table(table, cohort, preprocessing)
        return cls(sides, clusters, layout, valid_seed(seed), signs)

    def state(self) -> dict[str, Any]:
        """Return every choice as plain values."""
        return {**vars(self), "table": self.table is not None and self.table.write_csv()}

    @property
    def gated(self) -> list[str]:
        """The markers of the table."""
        return [] if self.table is None else self.table.columns[1:]


def _marker_table(table: TableLike, cohort: Cohort, preprocessing: Preprocessing) -> pl.DataFrame:
    read = read_marker_table(table, [n for n, kind in cohort.schema.items() if kind.is_numeric()])
    listed = {entry.marker for entry in preprocessing.panel.entries}
    ready = {*preprocessing.markers, *preprocessing.panel.transforms}
    if raw := [name for name in read.markers if name not in ready]:
        problem = "gives class none and no transform" if listed >= {*raw} else "does not list"
        raise ValueError(
            f"The marker table has signs for {listing(raw)}, which the panel {problem}. Make them "
            "lineage or functional markers in a `panel`, or take them out of the table."
        )
    return read.frame()


@dataclass(frozen=True)
class Comparison(Design):
    """A design whose columns are found among a cohort's."""

    @classmethod
    def named(
        cls,
        cohort: Cohort,
        preprocessing: Preprocessing,
        group: str | None,
        levels: Sequence[Any] | None,
        pair: str | None,
        block: str | None,
    ) -> Self | None:
        """Find the columns among the cohort's. There is no comparison without a `group`."""
        given = {"group": group, "levels": levels, "pair": pair, "block": block}
        if group is None:
            if alone := [name for name, value in given.items() if value is not None]:
                raise ValueError(f"`{alone[0]}` needs `group`: the column to compare samples by.")
            return None
        known = [name for name in cohort.schema if name not in preprocessing.markers]

        def column(role: str, name: str) -> str:
            if len(found := candidates(name, known)) != 1:
                described = [n for n in known if n != "sample" and not cohort.schema[n].is_float()]
                raise ValueError(
                    f"`{role}` is {name!r}, but the samples have no such column. "
                    + (f"Choose from {listing(described)}." if described else "")
                    + "Give a sample sheet that has it, as `samples`." * (not described)
                )
            if found[0] in (*TABLE_COLUMNS, *preprocessing.renamed):
                raise ValueError(f"The results have their own column {name!r}. Rename yours.")
            return found[0]

        pair, block = (
            None if n is None else column(r, n) for r, n in (("pair", pair), ("block", block))
        )
        return cls(column("group", group), levels, pair, block)

    def checked(self, samples: pl.DataFrame) -> Self:
        """Raise and warn as `compare` would for `samples`; return this with the levels as text."""
        design = check_design(self, samples)
        if len(design.levels or ()) > 2:
            raise ValueError(f"`levels` must name two values of {self.group!r} in a run.")
        return design


def left_out(cohort: Cohort, samples: pl.DataFrame) -> Iterator[str]:
    """Yield a note that names the cohort's samples that `samples` lacks."""
    kept = set(samples["sample"])
    if dropped := [name for name in cohort.samples["sample"] if name not in kept]:
        yield f"`keep` leaves out these samples: {all_of(dropped)}"


def describe_samples(
    cohort: Cohort, preprocessing: Preprocessing, comparison: Comparison | None
) -> pl.DataFrame:
    """Return a row for each sample: the sheet's columns, and any of the design's that files hold.

    Samples that a condition on these columns excludes, such as "batch != A", are left out.
    """
    samples = cohort.samples
    if inside := [
        name for name in (comparison.columns if comparison else []) if name not in samples
    ]:
        cells = cohort.scan().select("sample", pl.selectors.by_name(inside), cluster=0)
        found = abundance(cells, "cluster", keep=inside).drop("cluster", "count", "percent")
        samples = samples.join(found, "sample", maintain_order="left")
    for test in preprocessing.conditions.values():
        with suppress(pl.exceptions.ColumnNotFoundError):
            samples = samples.filter(test)
    if samples.is_empty():
        raise ValueError(f"No sample meets {listing(preprocessing.conditions)}. Check `keep`.")
    own = [name for name in samples.columns if name in (*TABLE_COLUMNS, *preprocessing.markers)]
    return samples.rename({name: f"input_{name}" for name in own})
