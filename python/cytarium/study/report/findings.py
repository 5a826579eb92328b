"""The table of findings, arranged for reading: one statement covers all levels of a comparison."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import polars as pl

from cytarium._base.groups import distinct
from cytarium.stats.design import number_of
from cytarium.study.report.contents import Contents
from cytarium.study.report.words import series

Row = dict[str, Any]


@dataclass(frozen=True)
class Finding:
    """A change in one direction: of a population's share or, with a `marker`, of its median."""

    rows: list[Row]
    """Those of `findings`, one for each level at which it is found, the largest first."""
    tests: list[Row]
    """The tests of every level, in the design's order."""

    @property
    def largest(self) -> Row:
        return self.rows[0]

    @property
    def rose(self) -> bool:
        return bool(self.largest["effect"] > 0)

    @property
    def population(self) -> str:
        name = str(self.largest["population"])
        is_cluster = self.largest["kind"] == "cluster"
        return re.sub(r" \((\d+)\)$", r" (cluster \1)", name) if is_cluster else name

    @property
    def levels(self) -> list[str]:
        """Those at which it is found, in the design's order."""
        found = {row["compared"] for row in self.rows}
        return [str(test["compared"]) for test in self.tests if str(test["compared"]) in found]

    @property
    def means(self) -> list[float | None]:
        """The samples' mean at the baseline, and at every compared level."""
        measure = "median" if self.largest["marker"] else "percent"
        return [self.largest["mean_baseline"], *(t[f"{measure}_compared"] for t in self.tests)]

    @property
    def is_graded(self) -> bool:
        """Whether it is a trend or grows with each level and is found at the last and another."""
        names = [self.largest["baseline"], *(test["compared"] for test in self.tests)]
        return bool(self.largest["trend"]) or (
            len(self.rows) > 1
            and str(names[-1]) in self.levels
            and _ascends([number_of(name) for name in names])
            and _ascends(self.means if self.rose else self.means[::-1])
        )

    @property
    def weakened_by(self) -> list[str]:
        levels: dict[str, list[str]] = {}
        for row in self.rows:
            for phrase in filter(None, (row["weakened_by"] or "").split("; ")):
                levels.setdefault(phrase, []).append(row["compared"])
        phrases = [
            f"at {series(some)}, " * (len(some) < len(self.rows)) + phrase
            for phrase, some in levels.items()
        ]
        own = (test["outlier"] for test in self.tests if str(test["compared"]) in self.levels)
        odd = [f"tested without the outlying sample {name}" for name in distinct(filter(None, own))]
        return [*phrases, *odd]

    @property
    def lost_with(self) -> list[str]:
        return distinct(*(row["lost_with"].split(", ") for row in self.rows if row["lost_with"]))


def findings_of(contents: Contents, *, headline: bool) -> list[Finding]:
    """Return the findings about the leading kind of population, the surely largest first."""
    if (table := contents.tables.get("findings")) is None:
        return []
    kind, tests = contents.populations[0], dict[tuple[Any, ...], list[Row]]()
    for name in (f"{kind}_tests", f"{kind}_marker_tests"):
        for test in contents.tables[name].iter_rows(named=True):
            population = test["cluster_name" if kind == "cluster" else kind]
            key = population, test.get("marker"), test.get("interaction")
            tests.setdefault(key, []).append(test)
    # By the effect alone, rare populations with wide intervals would lead.
    least = pl.max_horizontal("ci_low", -pl.col("ci_high")).fill_null(0)
    chosen = table.filter(kind=kind, headline=headline)
    chosen = chosen.sort(least, descending=True, maintain_order=True)
    same = chosen.group_by(
        "population", "marker", "interaction", pl.col("effect") > 0, maintain_order=True
    )
    return [Finding(rows.rows(named=True), tests[key[:3]]) for key, rows in same]


def _ascends(values: list[float | None]) -> bool:
    return all(a is not None and b is not None and a < b for a, b in pairwise(values))
