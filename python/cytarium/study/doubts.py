"""The types' counts and medians again, with the doubt in the gates settled in other ways."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from polars.selectors import by_name

from cytarium._base.cells import Frame
from cytarium._base.groups import distinct
from cytarium.mondrian.model import Mondrian
from cytarium.stats import medians

SURE, WEIGHTED, POOLED = "confident cells", "weights by probability", "the cohort's cuts"
_CONFIDENT = 0.8


def type_medians(
    cells: Frame, markers: Sequence[str], by: Sequence[str], gates: Mondrian
) -> pl.DataFrame:
    """Return each type's medians. A parent's are of its subsets' cells too."""
    table = medians(cells, markers, by=[*by, "cell_type"])
    if not gates.parents.keys() & set(table["cell_type"]):
        return table
    return medians(cells, markers, by=[*by, "cell_type"], parents=gates.parents)


@dataclass(frozen=True)
class Checks:
    """Which checks a run's findings get."""

    markers: Sequence[str] = ()
    """Those that are compared. A run that compares no groups has none, and no checks."""
    pooled: bool = False
    """Whether some cut follows the group, so that the cohort's cuts are tried too."""

    def summarise(self, cells: Frame, gates: Mondrian) -> dict[str, pl.DataFrame]:
        """Return `checked_counts` and `checked_medians`, in which `check` names each way."""
        if not self.markers:
            return {}
        kind, chance = pl.col("cell_type"), pl.col("cell_type_probability")
        needed = distinct("sample", self.markers, "cell_type")
        labellings: dict[str, pl.Expr] = {SURE: pl.when(chance >= _CONFIDENT).then(kind)}
        if self.pooled:
            labellings[POOLED] = gates.pooled().expr().struct.field("cell_type")
        counts, centres = {}, {}
        for check, labels in labellings.items():
            lazy = cells.lazy().with_columns(cell_type=labels).select(by_name(needed))
            other = lazy.collect() if isinstance(cells, pl.DataFrame) else lazy
            centres[check] = type_medians(other, self.markers, ["sample"], gates)
            counts[check] = _counts(other, pl.lit(1.0))
        counts[WEIGHTED] = _counts(cells, pl.when(kind.is_null()).then(1.0).otherwise(chance))
        return {
            name: pl.concat(table.with_columns(check=pl.lit(check)) for check, table in own.items())
            for name, own in {"checked_counts": counts, "checked_medians": centres}.items()
        }


def _counts(cells: Frame, weight: pl.Expr) -> pl.DataFrame:
    """Sum each type's weights. What they lack of one counts as unassigned."""
    # Whole thousandths add up alike in any order.
    weighed = cells.lazy().select("sample", "cell_type", weight=(1000 * weight).cast(pl.Int64))
    sums = weighed.group_by("sample", "cell_type").agg(pl.len(), count=pl.sum("weight") // 1000)
    found = sums.collect(engine="streaming")
    rest = found.with_columns(
        cell_type=pl.lit(None, pl.String), count=pl.col("len") - pl.col("count")
    )
    return pl.concat([found, rest]).drop("len")
