"""Each type's share of each sample, with a credible interval."""

import numpy as np
import polars as pl

from cytarium._base.cells import Frame, pieces
from cytarium._base.lineage import members
from cytarium._base.progress import progress
from cytarium.mondrian.grid import Doubles
from cytarium.mondrian.inputs import sample_groups, sample_rows
from cytarium.mondrian.predicting import Predictor

# A cut that lies elsewhere moves its doubtful cells together. The standard deviation of that error
# is twice their summed doubt, p (1 - p), if the mixtures span it, and they span only most of it.
_GATE_ERROR = 2.5
_PIECE = 1 << 17


def proportions(predictor: Predictor, data: Frame, by: str | None, level: float) -> pl.DataFrame:
    """Stream the cells, and return a row for each group of `by` and each type."""
    types = [*predictor.table.types, None]
    verb = predictor.probabilities([str(index) for index in range(len(types))])
    groups = pl.Series([None]) if by is None else sample_groups(data, by).keys[by]
    index = {name: i for i, name in enumerate(groups.cast(pl.String))}
    counts, expected, doubt = np.zeros((3, len(groups), len(types)))
    parents = predictor.table.lineage()
    within = members(types, parents).astype(np.float32)
    needed = dict.fromkeys([*verb.markers, *verb.also_reads, *([] if by is None else [by])])
    with progress("Counting types", None) as advance:
        for piece in pieces(data, list(needed)):
            assert isinstance(piece, pl.DataFrame)
            for part in piece.iter_slices(_PIECE):
                shares = np.stack([np.asarray(column) for column in verb.outputs(part).values()])
                labels = shares.argmax(axis=0)
                if parents:
                    shares = np.minimum(within @ shares, 1)
                whole = [(None, slice(None))]
                for name, rows in whole if by is None else sample_rows(part.get_column(by)):
                    own, group = shares[:, rows], index[name]
                    counts[group] += np.bincount(labels[rows], minlength=len(types))
                    expected[group] += own.sum(axis=1, dtype=np.float64)
                    doubt[group] += (own * (1 - own)).sum(axis=1, dtype=np.float64)
                advance(len(part))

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
