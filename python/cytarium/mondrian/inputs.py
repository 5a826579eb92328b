"""What a fit is given: drawn cells, the user's labels, controls and limits on cuts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base import sampling
from cytarium._base.cells import Cells, Data, Floats, Frame, cell_condition, frames
from cytarium._base.checks import closest, listing, real
from cytarium._base.groups import Groups, codes, distinct, levels_of
from cytarium._base.names import match_names
from cytarium._base.runtime import on_threads
from cytarium.io import condition
from cytarium.mondrian.grid import Doubles, Indices
from cytarium.mondrian.identity import MARKERS, SKETCH, UNUSED, Hashes, hashes, merged
from cytarium.mondrian.priors import FIT_CELLS, LABEL_CELLS, SAMPLE_CELLS
from cytarium.mondrian.samples import Pool
from cytarium.mondrian.table import MarkerTable

Rows: TypeAlias = slice | NDArray[np.integer]
Limit: TypeAlias = float | tuple[float | None, float | None]
Pins: TypeAlias = Mapping[str, Limit | Mapping[Any, Limit]]
Controls: TypeAlias = Mapping[str, pl.Expr | str]

MAX_SAMPLES = 5000
_LEAST_CONTROLS = 50


@dataclass(frozen=True)
class Training:
    types: int
    by_sample: bool
    draws: list[Floats]
    """The cells of each sample (markers by cells), in random order."""
    limits: Doubles
    """The cohort's and then each sample's lowest and highest cut on each marker."""
    controls: dict[int, Pool]
    """For a marker, the cells that are negative in it."""
    labelled: tuple[Pool, Indices] | None
    """Labelled cells, and their types."""

    def among(self, kept: list[int]) -> Self:
        """Keep these samples."""

        def kept_of(pool: Pool) -> Pool:
            return Pool(pool.cells[:, np.isin(pool.samples, kept)], pool.sizes[kept])

        known = self.labelled
        return replace(
            self,
            draws=[self.draws[index] for index in kept],
            limits=self.limits[np.r_[0, np.add(kept, 1)]],
            controls={marker: kept_of(pool) for marker, pool in self.controls.items()},
            labelled=known and (kept_of(known[0]), known[1][np.isin(known[0].samples, kept)]),
        )


def draw(data: Data, markers: Sequence[str], by: str | None) -> dict[str, Floats]:
    """Draw a bounded number of each sample's cells, in an order that only their values decide.

    No seed takes part, so every seed meets the same evidence.
    """
    if not (total := sampling.count_cells(data)):
        raise ValueError("The data has no cells.")
    if by is None:
        cells = sampling.take_columns(data, markers, sampling.choose(total, FIT_CELLS, 0))
        return {"": _without_junk(_shuffled(cells))}
    groups = sample_groups(data, by)
    each = max(FIT_CELLS // len(groups), min(SAMPLE_CELLS, 100 * FIT_CELLS // len(groups)))
    cells, index = sampling.draw_per_group(data, markers, groups, each, 0)
    draws = on_threads(
        lambda rows: _without_junk(_shuffled(cells.take(rows, axis=1))), sampling.members(index)
    )
    return dict(zip(groups.keys[by].cast(pl.String), draws, strict=True))


def _shuffled(cells: Floats) -> Floats:
    # With each cell's row in the low bits, a plain sort is a stable one, and far quicker.
    keys = hashes(list(cells)).astype(np.uint64) << 32 | np.arange(cells.shape[1], dtype=np.uint64)
    order = np.sort(keys).astype(np.uint32)
    return np.take(cells, np.random.default_rng(0).permutation(order), axis=1)


def _without_junk(cells: Floats) -> Floats:
    """Drop the cells that lie far beyond the others in most markers, as no cell type does."""
    low, high = np.quantile(cells[:, :1000], [0.02, 0.98], axis=1)[..., None]
    least, most = ((low + high) / 2 + [low - high, high - low]).astype(np.float32)
    far = ((cells < least) | (cells > most)).sum(axis=0, dtype=np.uint16)
    junk = far > max(len(cells) / 2, 2)
    return cells.compress(~junk, axis=1) if 0 < junk.mean() < 0.5 else cells


def draw_controls(
    data: Data, controls: Controls | None, markers: Sequence[str], by: str | None,
    names: Sequence[str],
) -> dict[int, Pool]:  # fmt: skip
    """Draw the cells that each condition says are negative in its marker."""
    pools = {}
    for name, marker in _matched(controls, markers, "controls", '{"CD69": pl.col("dose") == 0}'):
        assert controls is not None
        if not isinstance(data, Frame) or not isinstance(given := controls[name], pl.Expr | str):
            raise ValueError(f"`controls[{name!r}]` must be a condition on the columns of a frame.")
        test = condition(given, data.collect_schema()) if isinstance(given, str) else given
        chosen = data.filter(cell_condition(f"controls[{name!r}]", test, data))
        if (count := sampling.count_cells(chosen)) < _LEAST_CONTROLS:
            raise ValueError(
                f"The control for {name!r} has {count} cells, and needs {_LEAST_CONTROLS}. "
                "Check its condition."
            )
        draws, none = draw(chosen, markers, by), np.empty((len(markers), 0), np.float32)
        pools[marker] = Pool.of([draws.get(sample, none) for sample in names], FIT_CELLS // 4)
    return pools


def draw_labelled(
    data: Data, labels: str, table: MarkerTable, by: str | None, names: Sequence[str]
) -> tuple[Pool, Indices]:
    """Draw some cells of each label; return them by sample, and their rows in the table."""
    if not isinstance(data, Frame) or not isinstance(labels, str):
        raise ValueError("`labels` must name a column of a frame, with nulls for unlabelled cells.")
    groups = Groups(data, [labels])
    given = groups.keys[labels].cast(pl.String).to_list()
    if unknown := [name for name in given if name and name not in table.types]:
        near = closest(unknown[0], table.types)
        raise ValueError(
            f"Column {labels!r} has the labels {listing(unknown)}, which are not types in the "
            f"table{f' (the closest are {listing(near)})' if near else ''}. Add rows for them, "
            "or make those labels null."
        )
    picker = sampling.pick_per_group(groups, LABEL_CELLS, 0)
    cells, carried = sampling.draw(data, table.markers, distinct(by, labels), picker)
    # A parent's name does not say which of its subsets a cell is in.
    rows = [table.types.index(name) if name and name not in table.parents else -1 for name in given]
    known = np.array(rows)[groups.index(carried)]
    samples = np.zeros(len(known), np.intp)
    if by is not None:
        samples = carried[by].cast(pl.String).replace_strict(names, range(len(names))).to_numpy()
    order = np.argsort(samples, kind="stable")
    order = order[known[order] >= 0]
    return Pool(cells[:, order], np.bincount(samples[order], minlength=len(names))), known[order]


def read_limits(cuts: Pins | None, markers: Sequence[str], names: Sequence[str]) -> Doubles:
    """Return the lowest and highest cut on each marker, for the cohort and then each sample."""
    limits = np.tile([-np.inf, np.inf], (1 + len(names), len(markers), 1))
    for name, marker in _matched(cuts, markers, "cuts", '{"CD4": 2.0, "CD8": (1.5, 2.5)}'):
        assert cuts is not None
        given = cuts[name]
        each = given if isinstance(given, Mapping) else {None: given}
        for sample, limit in sorted(each.items(), key=lambda item: item[0] is not None):
            if sample is not None and sample_name(sample) not in filter(None, names):
                raise ValueError(
                    f"`cuts[{name!r}]` names the sample {sample!r}, but the fit has "
                    f"{listing(filter(None, names)) or 'none: give `by`'}."
                )
            rows = slice(None) if sample is None else 1 + names.index(sample_name(sample))
            limits[rows, marker] = _limit(f"cuts[{name!r}]", limit)
    return limits


def _limit(argument: str, given: Any) -> list[float]:
    ends = list(given) if isinstance(given, tuple | list) else [given, given]
    if len(ends) != 2:
        raise ValueError(f"`{argument}` must be a value or (lowest, highest), not {given!r}.")
    pairs = zip(ends, (-np.inf, np.inf), strict=True)
    ends = [far if end in (None, far) else real(argument, end, -1e30, 1e30) for end, far in pairs]
    if ends[0] > ends[1]:
        raise ValueError(f"`{argument}` must have its lowest value first, not {given!r}.")
    return ends


def _matched(given: Any, markers: Sequence[str], argument: str, form: str) -> list[tuple[str, int]]:
    if given is None:
        return []
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise ValueError(f"`{argument}` must map markers, as in {form}, not {given!r}.")
    try:
        matched = match_names(given, markers, f"`{argument}`")
    except ValueError as error:
        raise ValueError(f"Only a marker with a sign in the table can be cut. {error}") from None
    return [(name, markers.index(marker)) for name, marker in matched.items()]


def sample_groups(data: Data, by: str) -> Groups:
    """Return the groups of a column that can name samples."""
    groups = sampling.groups_of(data, by)
    if len(groups) > MAX_SAMPLES:
        raise ValueError(
            f"Column {by!r} has {len(groups):,} values. "
            f"`by` must name at most {MAX_SAMPLES:,} samples."
        )
    return groups


def sketches(data: Frame, by: str, markers: Sequence[str]) -> dict[str, Hashes]:
    """Return a sketch of each sample's cells, by which to know them again."""
    found: dict[str, Hashes] = {}
    for piece in frames(data, distinct(markers[:MARKERS], by)):
        for run, columns in Cells(piece, markers[:MARKERS]).batches():
            own = hashes(columns)
            for name, rows in sample_rows(piece.get_column(by)[run]):
                if name is None:
                    raise ValueError(f"Column {by!r} has nulls. Give every cell a sample.")
                found[name] = merged(found.get(name, np.full(SKETCH, UNUSED)), own[rows])
            if len(found) > MAX_SAMPLES:
                raise ValueError(f"Column {by!r} must name at most {MAX_SAMPLES:,} samples.")
    return found


def sample_name(sample: object) -> str:
    """Return a value of a `by` column as the text that models know it by."""
    return str(pl.Series([sample]).cast(pl.String).item())


def only_samples(data: Frame, by: str, names: Collection[str]) -> Frame:
    """Keep the cells of the samples with these names."""
    return data.filter(pl.selectors.by_name(by).as_expr().cast(pl.String).is_in(list(names)))


def sample_rows(column: pl.Series) -> Iterator[tuple[str | None, Rows]]:
    """Yield each sample's name, as text, with its rows. A sample may come more than once."""
    runs = column.rle().struct.unnest()
    if len(runs) <= 1 + len(column) // 512:
        ends = runs["len"].cum_sum()
        for name, length, end in zip(runs["value"].cast(pl.String), runs["len"], ends, strict=True):
            yield name, slice(end - length, end)
        return
    names = levels_of(column)
    yield from zip(names.cast(pl.String), sampling.members(codes(column, names)), strict=True)
