"""The significant results about named populations, each with what weakens it."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from cytarium._base.groups import distinct
from cytarium.stats import Design, DesignWarning, abundance
from cytarium.stats.design import ALPHA
from cytarium.study.comparing import SIGNIFICANT, described, test_medians, test_shares
from cytarium.study.correcting import is_continuous
from cytarium.study.diagnosing import Batches
from cytarium.study.doubts import POOLED
from cytarium.study.model import Study
from cytarium.study.review import levels_by_type, unsettled_by_type

Row = dict[str, Any]
Tests = dict[tuple[Any, ...], Row]

# A result rests on few cells if a typical sample has fewer than this many.
_FEW = 20
# A result depends on the samples' own cuts if the cohort's leave less than this share of it.
_KEPT = 0.75
_KEYS = ("population", "marker", "compared", "interaction")
_RESULT = {
    **dict.fromkeys(["kind", "population", "parent", "marker"], pl.String),
    **dict.fromkeys(["baseline", "compared", "trend", "interaction"], pl.String),
    **dict.fromkeys(["mean_baseline", "mean_compared", "effect", "ci_low", "ci_high"], pl.Float64),
    **dict.fromkeys(["p_value", "p_adjusted"], pl.Float64),
}
_VERDICT = {"weakened_by": pl.String, "lost_with": pl.String, "headline": pl.Boolean}


def _results(kind: str, shares: pl.DataFrame | None, medians: pl.DataFrame | None) -> pl.DataFrame:
    """Return tests of abundance and of markers as one table, without the unassigned cells."""
    found = [pl.DataFrame(schema=_RESULT)]
    measures = ("percent", "log2_fold_change"), ("median", "difference")
    for tests, (measure, effect) in zip((shares, medians), measures, strict=True):
        if tests is not None:
            sides = {f"mean_{side}": f"{measure}_{side}" for side in ("baseline", "compared")}
            named = tests.with_columns(kind=pl.lit(kind), population=kind, effect=effect, **sides)
            found.append(named.select(pl.col(n).cast(t) for n, t in _RESULT.items() if n in named))
    return pl.concat(found, how="diagonal").drop_nulls("population")


def _by_key(results: pl.DataFrame) -> Tests:
    return {tuple(row[key] for key in _KEYS): row for row in results.rows(named=True)}


def _holds(finding: Row, others: Tests) -> bool:
    """Whether another analysis finds the same direction, at p <= 0.05 before adjustment."""
    other = others.get(tuple(finding[key] for key in _KEYS))
    if other is None or other["p_value"] is None or other["effect"] is None:
        return False
    return bool(other["p_value"] <= ALPHA and other["effect"] * finding["effect"] > 0)


def _shrinks(finding: Row, others: Tests) -> bool:
    """Whether much of the effect goes in another analysis, in which it holds."""
    other = others[tuple(finding[key] for key in _KEYS)]
    return bool(abs(other["effect"]) < _KEPT * abs(finding["effect"]))


@dataclass(frozen=True)
class Evidence:
    """All that bears on a run's findings."""

    study: Study
    design: Design
    samples: pl.DataFrame
    tables: Mapping[str, pl.DataFrame]
    batches: Batches | None
    checked_counts: pl.DataFrame
    checked_medians: pl.DataFrame

    def tabulate(self) -> dict[str, pl.DataFrame]:
        """Return `findings` and, if some cut follows the group, `pooled_changes`."""
        with warnings.catch_warnings():
            # The main tests have said all that there is to say about the design.
            warnings.simplefilter("ignore", DesignWarning)
            kinds = ["cell_type", "cluster"] if self.study.gates else ["cluster"]
            rows = [row for kind in kinds for row in self._findings(kind, kind == kinds[0])]
            tables = {"findings": pl.DataFrame(rows, _RESULT | _VERDICT)}
            if POOLED in self._rechecked:
                tables["pooled_changes"] = self._pooled_changes()
        return tables

    def _findings(self, kind: str, leads: bool) -> Iterator[Row]:
        found = self._main(kind).filter(SIGNIFICANT)
        order = pl.col("marker").is_not_null(), -pl.col("effect").abs()
        adjusted = self._adjusted(kind) if len(found) else {}
        sizes, names = self._sizes(kind), self._names(kind)
        for row in found.sort(order, maintain_order=True).rows(named=True):
            if row["population"] not in names:
                continue
            checks = self._rechecked if kind == "cell_type" else {}
            lost = [
                check
                for check, (others, of_markers) in checks.items()
                if (of_markers or row["marker"] is None) and not _holds(row, others)
            ]
            weak = [
                *self._of_cuts(row, POOLED in lost),
                *self._of_size(row, sizes),
                *self._of_cleanup(row),
            ]
            weak += self._of_owners(row)
            weak += [text for text, others in adjusted.items() if not _holds(row, others)]
            yield row | {
                "population": names[row["population"]],
                "weakened_by": "; ".join(weak) or None,
                "lost_with": ", ".join(lost) or None,
                "headline": leads and not lost,
            }

    def _main(self, kind: str) -> pl.DataFrame:
        return _results(kind, self.tables[f"{kind}_tests"], self.tables[f"{kind}_marker_tests"])

    def _names(self, kind: str) -> dict[str, str]:
        """Name the populations. A cluster of unassigned cells is no population of its own."""
        if self.study.gates and kind == "cell_type":
            return {name: name for name in self.study.gates.cell_types}
        clusters = self.tables["clusters"]
        if self.study.gates:
            clusters = clusters.drop_nulls("cell_type")
        return {str(number): name for number, name in clusters["cluster", "cluster_name"].rows()}

    @cached_property
    def _rechecked(self) -> dict[str, tuple[Tests, bool]]:
        """For each check of the gates: its results, and whether they cover the markers."""
        if not (gates := self.study.gates):
            return {}
        found = {}
        for check in sorted(set(self.checked_counts["check"])):
            counts = self.checked_counts.filter(check=check)
            parents = gates.parents if gates.parents.keys() & set(counts["cell_type"]) else None
            shares = abundance(counts, "cell_type", counts="count", parents=parents)
            tests = test_shares(described(shares, self.samples), "cell_type", self.design)
            centres, marker_tests = self.checked_medians.filter(check=check).drop("check"), None
            if len(centres):
                centres = described(centres, self.samples)
                marker_tests = test_medians(centres, "cell_type", self.study.compared, self.design)
            results = _results("cell_type", tests, marker_tests)
            found[check] = _by_key(results), marker_tests is not None
        return found

    def _pooled_changes(self) -> pl.DataFrame:
        """Return the results that one kind of cuts gives, and the other does not bear out."""
        own, pooled = _by_key(self._main("cell_type")), self._rechecked[POOLED][0]
        rows = []
        for cuts, these, those in (("the samples' cuts", own, pooled), (POOLED, pooled, own)):
            for key, row in these.items():
                if (p := row["p_adjusted"]) is not None and p <= ALPHA and not _holds(row, those):
                    other = {f"other_{n}": those.get(key, {}).get(n) for n in ("effect", "p_value")}
                    rows.append(row | {"found_with": cuts} | other)
        added = {"found_with": pl.String, "other_effect": pl.Float64, "other_p_value": pl.Float64}
        return pl.DataFrame(rows, _RESULT | added).drop("kind")

    def _adjusted(self, kind: str) -> dict[str, Tests]:
        """Test again within the batches of each column that the design ignores."""
        if not self.batches:
            return {}
        sheet, found = self.batches.diagnosis.samples, dict[str, Tests]()
        for name in (name for name in self.batches.suspects if name not in self.design.columns):
            values = sheet.get_column(name).cast(pl.String)
            # As text that is no number, batches are fitted as categories.
            values = values if is_continuous(values) else "batch " + values.fill_null("")
            labels = pl.col("sample").replace_strict(sheet["sample"], values, default=None)
            shares, centres = (
                self.tables[f"{kind}_{table}"]
                .with_columns(labels.alias(name))
                .filter(labels.is_not_null())
                for table in ("abundance", "medians")
            )
            design = replace(
                self.design, covariates=distinct(self.design.covariates, name), method="linear"
            )
            try:
                tests = test_shares(shares, kind, design)
                marker_tests = test_medians(centres, kind, self.study.compared, design)
            except ValueError:
                found[f"{name} is confounded with {self.design.group}"] = {}
            else:
                results = _by_key(_results(kind, tests, marker_tests))
                found[f"it does not hold when adjusted for {name}"] = results
        return found

    def _sizes(self, kind: str) -> dict[tuple[str, str], float]:
        """Return the median count of each population at each level."""
        keys = pl.col(kind).cast(pl.String), pl.selectors.by_name(self.design.group).as_expr()
        sizes = self.tables[f"{kind}_abundance"].group_by(keys).agg(pl.median("count"))
        return {(population, str(level)): size for population, level, size in sizes.rows()}

    def _of_size(self, row: Row, sizes: Mapping[tuple[str, str], float]) -> Iterator[str]:
        both = [sizes.get((row["population"], row[side]), 0) for side in ("baseline", "compared")]
        # A share is well measured by the cells of either group, but a median needs those of both.
        if (size := min(both) if row["marker"] else max(both)) < _FEW:
            yield f"few cells: about {size:.0f} a sample"

    @cached_property
    def _levels(self) -> dict[str, dict[str, float]]:
        return levels_by_type(self.study.gates) if self.study.gates else {}

    @cached_property
    def _unsettled(self) -> dict[str, list[str]]:
        return unsettled_by_type(self.study.gates) if self.study.gates else {}

    def _of_cuts(self, row: Row, lost: bool) -> Iterator[str]:
        if row["kind"] != "cell_type":
            return
        unclear = self.tables["unclear_cuts"].filter(cell_type=row["population"])
        for (reason,), own in unclear.group_by("reason", maintain_order=True):
            yield f"unsure cut on {', '.join(own['marker'])} ({reason})"
        levels = self._levels[row["population"]]
        if used := [m for m in self._unsettled.get(row["population"], ()) if m in levels]:
            yield f"the fit did not settle on a cut on {', '.join(used)}"
        if POOLED in self._rechecked and (lost or _shrinks(row, self._rechecked[POOLED][0])):
            moving = distinct(self.tables["cut_tests"].filter("follows_group")["marker"])
            if used := [marker for marker in moving if marker in levels]:
                yield f"the cut on {', '.join(used)} follows {self.design.group}"

    def _of_owners(self, row: Row) -> Iterator[str]:
        if row["kind"] == "cluster" and (shares := self.tables.get("batch_clusters")) is not None:
            own = shares.filter("belongs", cluster=int(row["population"]))
            yield from (
                f"it belongs to {name} {batch}" for name, batch in own["column", "batch"].rows()
            )

    def _of_cleanup(self, row: Row) -> Iterator[str]:
        if (tests := self.tables.get("cleanup_tests")) is not None:
            own = tests.filter("differs", compared=row["compared"])["artifact"].cast(pl.String)
            if len(own):
                reasons = ", ".join(distinct(own.filter(own != "kept"))) or "in all"
                yield f"the clean-up differs between the groups ({reasons})"
