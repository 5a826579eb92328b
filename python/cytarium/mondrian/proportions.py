"""Each type's share of each sample, with a credible interval."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from cytarium import _core
from cytarium._base.cells import Frame, frames
from cytarium._base.groups import distinct
from cytarium._base.lineage import members
from cytarium._base.progress import progress
from cytarium.mondrian.grid import Doubles
from cytarium.mondrian.inputs import sample_groups, sample_rows
from cytarium.mondrian.predicting import Predictor
from cytarium.mondrian.table import MarkerTable

Sums = dict[str | None, Doubles]
"""For each group, a row for each type: its count, its expected count and its summed doubt."""

# A cut that lies elsewhere moves its doubtful cells together. The standard deviation of that error
# is twice their summed doubt, p (1 - p), if the mixtures span it, and they span only most of it.
_GATE_ERROR = 2.5
_PIECE = 1 << 17


def proportions(predictor: Predictor, data: Frame, by: str | None, level: float) -> pl.DataFrame:
    """Stream the cells, and return a row for each group of `by` and each type."""
    groups = pl.Series([None]) if by is None else sample_groups(data, by).keys[by]
    sums: Sums = {}
    with progress("Counting types", None) as advance:
        for piece in frames(data, distinct(predictor.table.markers, predictor.by, by)):
            for part in predict_summing(predictor, piece, by, sums):
                advance(len(part))
    return proportions_of(predictor.table, sums, groups, by, level)


def predict_summing(
    predictor: Predictor, cells: pl.DataFrame, by: str | None, sums: Sums
) -> Iterator[pl.DataFrame]:
    """Yield the columns of `predict` in pieces, with the types as a sorted Enum.

    The cells are added to the `sums` of their groups.
    """
    for start in range(0, len(cells) or 1, _PIECE):
        yield _predict_summing(predictor, cells.slice(start, _PIECE), by, sums)


def _predict_summing(
    predictor: Predictor, cells: pl.DataFrame, by: str | None, sums: Sums
) -> pl.DataFrame:
    types, parents = [*predictor.table.types, None], predictor.table.lineage()
    verb = predictor.probabilities([str(index) for index in range(len(types))])
    shares = [np.asarray(column) for column in verb.outputs(cells).values()]
    labels, chances = _core.labels_of(shares)
    if parents:
        shares = [*np.minimum(members(types, parents).astype(np.float32) @ np.stack(shares), 1)]
    for name, rows in [(None, slice(None))] if by is None else sample_rows(cells.get_column(by)):
        counts = np.bincount(labels[rows], minlength=len(types))
        own = (column[rows] for column in shares)
        moments = [(p.sum(dtype=float), (p * (1 - p)).sum(dtype=float)) for p in own]
        sums[name] = sums.get(name, 0) + np.column_stack([counts, moments])
    named = pl.Series(types, dtype=pl.Enum(sorted(predictor.table.types))).gather(labels)
    return pl.DataFrame({"cell_type": named, "cell_type_probability": chances})


def proportions_of(
    table: MarkerTable, sums: Sums, groups: pl.Series, by: str | None, level: float
) -> pl.DataFrame:
    """Return a row for each of `groups` and each type."""
    types, parents = [*table.types, None], table.lineage()
    within, none = members(types, parents).astype(np.float32), np.zeros((len(types), 3))
    found = np.array([sums.get(name, none) for name in groups.cast(pl.String)])
    counts, expected, doubt = np.moveaxis(found.reshape(-1, *none.shape), 2, 0)
    cells = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    counts = counts @ within.T
    lower, upper = _interval(expected / cells, doubt, cells, level)
    result = pl.DataFrame(
        {
            "cell_type": pl.Series(types * len(groups), dtype=pl.String),
            "count": counts.ravel().astype(np.int64),
            "percent": 100 * (counts / cells).ravel(),
            "lower": 100 * np.minimum(lower, counts / cells).ravel(),
            "upper": 100 * np.maximum(upper, counts / cells).ravel(),
        }
    )
    if parents:
        above = [parents.get(name or "") for name in types]
        totals = np.where(
            [bool(name) for name in above], counts[:, list(map(types.index, above))], cells
        )
        result = result.with_columns(
            parent=pl.Series(above * len(groups), dtype=pl.String),
            percent_of_parent=(100 * pl.col("count") / pl.Series(totals.ravel())).fill_nan(None),
        )
    if by is None:
        return result
    if by in result.columns:
        raise ValueError(f"The result has its own column {by!r}. Rename the data's.")
    return result.insert_column(0, groups.gather(np.arange(len(result)) // len(types)).alias(by))


def _interval(
    share: Doubles, doubt: Doubles, cells: Doubles, level: float
) -> tuple[Doubles, Doubles]:
    """Return Jeffreys' interval, for as many sure cells as would give the same variance."""
    from scipy.special import betaincinv

    share = np.clip(share, 0, 1)
    sampling = np.maximum(cells * share * (1 - share), 1e-12)
    sure = cells / (1 + (doubt + (_GATE_ERROR * doubt) ** 2) / sampling)
    a, b = share * sure + 0.5, (1 - share) * sure + 0.5
    lower, upper = (np.asarray(betaincinv(a, b, (1 + side * level) / 2), float) for side in (-1, 1))
    return lower, upper
