"""Whether a study has batch effects: how its samples differ, and what explains that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from polars.selectors import by_name

from cytarium._base.cells import Frame, Markers, marker_names, schema_of
from cytarium._base.checks import require_columns, valid_seed
from cytarium._base.counts import Counts
from cytarium._base.groups import Doubles, Indices, distinct, distinct_rows, joined
from cytarium._base.sampling import draw_per_group, groups_of, members

# Cells drawn from each sample, and the fewest that place one.
_CELLS, _FEWEST = 2000, 20
_QUANTILES = np.linspace(0.05, 0.95, 10)
_ALPHA = 0.05
# A cluster belongs to a batch that has this share of it, in at least so many cells.
_OWNED, _OWNED_CELLS = 0.85, 20

_COLUMNS = {
    "column": pl.String,
    "levels": pl.Int64,
    "explained": pl.Float64,
    "p_adjusted": pl.Float64,
    "beats_group": pl.Boolean,
    "confounded": pl.Boolean,
}


@dataclass(frozen=True)
class Diagnosis:
    """How the samples of a study differ in their markers' distributions."""

    samples: pl.DataFrame
    """A row for each sample with enough cells: its name, then the columns that describe it."""
    positions: Doubles
    """Samples x 2: a map on which similar samples lie close, in standard deviations of a marker."""
    shown: tuple[float, float]
    """The share of the differences between samples that each axis of the map holds."""
    columns: pl.DataFrame
    """A row for each column of the sheet, the one that explains the most first."""
    group: str | None

    @property
    def findings(self) -> list[str]:
        """A sentence for each column that explains the samples better than the group does."""
        own = self.columns.filter(pl.col("column").eq_missing(self.group))["explained"].to_list()
        beside = "".join(f", and {self.group!r} {share:.0%}" for share in own)
        return [
            f"{row['column']!r} explains {row['explained']:.0%} of the differences between "
            f"samples{beside}. "
            + (
                "No level of it holds two groups, so its effect cannot be told from theirs."
                if row["confounded"]
                else "If it is technical, such as a day or an instrument, correct for it."
            )
            for row in self.columns.filter("beats_group").iter_rows(named=True)
        ]


def diagnose(
    cells: Frame,
    markers: Markers,
    *,
    group: str | None = None,
    columns: Iterable[str] | None = None,
    sample: str = "sample",
    seed: int = 0,
) -> Diagnosis:
    """Map the samples by their similarity, and find which columns of the sheet explain them.

    `columns` defaults to all that have one value in each sample. It draws 2,000 cells of each
    sample, so a draw of that size serves as well as all the cells.
    """
    schema, names = schema_of(cells), marker_names(cells, markers)
    samples = groups_of(cells, sample)
    values, index = draw_per_group(cells, names, samples, _CELLS, valid_seed(seed))
    placed = samples.sizes >= _FEWEST
    if placed.sum() < 2:
        raise ValueError(f"A diagnosis needs two samples of at least {_FEWEST} cells.")
    if columns is None:
        others = [name for name in schema if name not in (sample, *names)]
        columns = _describing(cells, sample, [n for n in others if not schema[n].is_nested()])
    describing = distinct(group, columns)
    require_columns(describing, schema)
    sheet = Counts.of(cells, [sample], sample, describing, None).samples.filter(placed)

    low, high = np.quantile(values, [0.002, 0.998], axis=1, keepdims=True)
    spreads = np.clip(values, low, high).std(axis=1, dtype=np.float64)
    rows = [own for own, enough in zip(members(index), placed, strict=True) if enough]
    quantiles = np.array([np.quantile(values[:, own], _QUANTILES, axis=1) for own in rows])
    profiles = (quantiles / np.where(spreads > 0, spreads, 1)).reshape(len(rows), -1)
    profiles = (profiles - profiles.mean(axis=0)) / np.sqrt(profiles.shape[1])

    axes, lengths, _ = np.linalg.svd(profiles, full_matrices=False)
    first, second = lengths[:2] ** 2 / (np.square(lengths).sum() or 1)
    table = _explain(axes * lengths, sheet, describing, group)
    return Diagnosis(sheet, axes[:, :2] * lengths[:2], (first, second), table, group)


def _describing(cells: Frame, sample: str, names: list[str]) -> list[str]:
    """Return those of `names` that have one value in each sample."""
    keys = [f"key{i}" for i in range(len(names))]
    # The extremes of a hash show that in flat memory, for any type and for nulls.
    hashes = [by_name(name).as_expr().hash() for name in names]
    same = {key: hashed.min() == hashed.max() for key, hashed in zip(keys, hashes, strict=True)}
    query = cells.lazy().group_by(by_name(sample).alias("sample")).agg(**same)
    found = query.collect(engine="streaming")
    return [name for name, key in zip(names, keys, strict=True) if found[key].all()]


def _explain(
    profiles: Doubles, sheet: pl.DataFrame, names: list[str], group: str | None
) -> pl.DataFrame:
    """Return the table of `Diagnosis.columns`."""
    groups = distinct_rows(sheet, [group])[1] if group else np.zeros(len(sheet), np.intp)
    arms = _indicators(groups)
    whole, before = _Residual(profiles), _Residual(profiles, arms)
    rows: list[dict[str, Any]] = []
    for name in names:
        levels = distinct_rows(sheet, [name])[1]
        terms = _terms(sheet.get_column(name), levels)
        alone = _Residual(profiles, terms)
        if not 0 < alone.freedom < whole.freedom or whole.variance <= 1e-12:
            continue
        # One odd sample is no finding, so the oddest with a level to itself is not tested.
        oddness = np.square(profiles).sum(axis=1) * (np.bincount(levels)[levels] == 1)
        kept = np.arange(len(levels)) != (oddness.argmax() if oddness.any() else -1)
        p = _test(profiles[kept], arms[kept], terms[kept])
        nested = len(set(zip(levels, groups, strict=True))) == levels.max() + 1 < len(levels)
        rows.append(
            {
                "column": name,
                "levels": levels.max() + 1,
                "explained": max(1 - alone.variance / whole.variance, 0),
                "p_adjusted": p,
                "beats_group": alone.variance < before.variance,
                "confounded": bool(nested and groups.any() and name != group),
            }
        )
    p_adjusted = (pl.col("p_adjusted") * pl.col("p_adjusted").count()).clip(upper_bound=1)
    beats = pl.col("beats_group") & (p_adjusted <= _ALPHA).fill_null(False)
    table = pl.DataFrame(rows, _COLUMNS).with_columns(p_adjusted, beats)
    return table.sort("explained", descending=True, maintain_order=True)


def _test(profiles: Doubles, known: Doubles, added: Doubles) -> float | None:
    """Return the p-value of an F test for the `added` terms, if they can be tested."""
    from scipy.special import fdtrc

    before, after = _Residual(profiles, known), _Residual(profiles, known, added)
    if not (0 < after.freedom < before.freedom and before.variance > 1e-12):
        return None
    spent = before.freedom - after.freedom
    ratio = max(before.squares - after.squares, 0) / spent / max(after.variance, 1e-30)
    return float(fdtrc(before.dimensions * spent, before.dimensions * after.freedom, ratio))


def _terms(column: pl.Series, levels: Indices) -> Doubles:
    """Return a column's terms in a regression: its levels, or the ranks of a measurement."""
    numbers = column.cast(pl.String).cast(pl.Float64, strict=False).to_numpy()
    if levels.max() + 1 > len(levels) / 2 + 1 and np.isfinite(numbers).all():
        return np.unique(numbers, return_inverse=True)[1][:, None].astype(np.float64)
    return _indicators(levels)


def _indicators(levels: Indices) -> Doubles:
    return np.eye(levels.max() + 1)[levels]


class _Residual:
    """What is left of the samples' profiles after a regression on some terms."""

    def __init__(self, profiles: Doubles, *terms: Doubles) -> None:
        design = np.column_stack([np.ones(len(profiles)), *terms])
        effects, _, rank, _ = np.linalg.lstsq(design, profiles)
        left = profiles - design @ effects
        self.squares, self.freedom = float(np.square(left).sum()), len(profiles) - int(rank)
        self.variance = self.squares / max(self.freedom, 1)
        # Satterthwaite's count of the independent ways in which the profiles vary.
        self.dimensions = self.squares**2 / (float(np.square(left.T @ left).sum()) or 1)


def clusters_by_batch(
    data: Frame,
    cluster: str = "cluster",
    *,
    batch: str = "batch",
    sample: str = "sample",
    counts: str | None = None,
) -> pl.DataFrame:
    """Return each batch's `share` of each cluster, and whether the cluster `belongs` to it.

    Shares are those of a study in which every batch is one typical sample, so neither a large
    batch nor one odd sample owns a cluster. `data` is cells, or a table whose column `counts`
    counts them, as from `abundance`.
    """
    table = Counts.of(data, [cluster], sample, distinct(batch), counts)
    totals = table.counts.sum(axis=0)
    batches, batch_of = distinct_rows(table.samples.filter(totals > 0), [batch])
    found, totals = table.counts[:, totals > 0], totals[totals > 0]
    runs = members(batch_of.astype(np.uint32))
    sizes = np.column_stack([found[:, own].sum(axis=1) for own in runs])
    typical = np.column_stack([_typical(found[:, own], totals[own]) for own in runs])
    shares = typical / typical.sum(axis=1, keepdims=True)
    belongs = (shares >= _OWNED) & (sizes >= _OWNED_CELLS) & (len(batches) > 1)
    cluster_of, batch_of = np.indices(shares.shape).reshape(2, -1)
    return joined(
        *table.populations[cluster_of],
        *batches[batch_of],
        pl.Series("count", sizes.ravel()),
        pl.Series("share", shares.ravel()),
        pl.Series("belongs", belongs.ravel()),
    )


def _typical(counts: np.ndarray, totals: np.ndarray) -> Doubles:
    """Return each cluster's lower median frequency, plus the least that the batch can show."""
    typical: Doubles = np.quantile(counts / totals, 0.5, axis=1, method="lower") + 1 / totals.sum()
    return typical
