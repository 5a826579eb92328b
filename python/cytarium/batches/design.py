"""Which cells a correction learns from, and whether batch and group can be told apart in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from polars.selectors import by_name

from cytarium._base.cells import Floats, Frame, schema_of
from cytarium._base.checks import listing, require_columns
from cytarium._base.groups import Groups, distinct
from cytarium._base.sampling import choose, draw_per_group, groups_of
from cytarium.batches.fitting import Draw

# The values of some columns that mark a cell as an anchor, as text: a list for each column.
AnchorValues: TypeAlias = dict[str, list[str | None]]

# The most cells drawn from one batch and from all, and the fewest from one group in one batch.
_BATCH_CELLS, _CELLS, _STRATUM_CELLS = 20_000, 60_000, 500
_MOST_ANCHOR_VALUES = 1000


def text(name: str) -> pl.Expr:
    """Return labels as a model knows them, whatever their type in this frame."""
    return by_name(name).as_expr().cast(pl.String)


def batches_in(data: Frame, batch: str) -> list[str]:
    """Return the names of the batches. Every cell must have one."""
    schema_of(data)
    return groups_of(data, batch).keys.select(text(batch)).to_series().to_list()


@dataclass(frozen=True)
class Strata:
    """Cells (markers x cells) in runs of `sizes`, each from one group of one batch."""

    values: Floats
    sizes: list[int]
    batches: list[str]
    groups: list[str | None]

    @classmethod
    def draw(
        cls,
        data: Frame,
        markers: Sequence[str],
        batch: str,
        group: str | None,
        wanted: pl.Expr | None,
        seed: int,
    ) -> Self:
        """Draw about as many of the `wanted` cells from each group of each batch."""
        keys = distinct(batch, group)
        require_columns(keys, schema_of(data))
        if wanted is not None:
            data = data.lazy().filter(wanted)
        found = Groups(data, keys)
        if not len(found):
            return cls(np.empty((len(markers), 0), np.float32), [], [], [])
        labels = found.keys.select(map(text, keys))
        batches = labels.get_column(batch)
        total = min(_CELLS, _BATCH_CELLS * batches.n_unique())
        count = max(total // len(found), _STRATUM_CELLS)
        values, index = draw_per_group(data, markers, found, count, seed)
        return cls(
            values[:, np.argsort(index, kind="stable")],
            np.bincount(index).tolist(),
            batches.to_list(),
            [None] * len(found) if group is None else labels.get_column(group).to_list(),
        )

    def numbered(self) -> Draw:
        """Return the cells, with batches and groups numbered in the order that they come."""
        batches, groups = (
            np.array([list(dict.fromkeys(names)).index(name) for name in names])
            for names in (self.batches, self.groups)
        )
        strata = np.repeat(np.arange(len(self.sizes), dtype=np.uint32), self.sizes)
        return Draw(self.values, strata, batches, groups)

    def as_reference(self, corrected: Floats, seed: int) -> "Strata":
        """Return some of these cells, once `corrected`, as one batch that later ones can join."""
        draw, groups = self.numbered(), list(dict.fromkeys(self.groups))
        rows = [np.flatnonzero(draw.groups[draw.strata] == i) for i in range(len(groups))]
        count = max(_BATCH_CELLS // len(groups), _STRATUM_CELLS)
        rows = [own[choose(len(own), count, seed)] for own in rows]
        values = corrected[:, np.concatenate(rows)]
        return Strata(values, list(map(len, rows)), [""] * len(groups), groups)

    def followed_by(self, later: "Strata") -> "Strata":
        """Return a reference and a later batch as the batches "0" and "1"."""
        return Strata(
            np.hstack([self.values, later.values]),
            self.sizes + later.sizes,
            ["0"] * len(self.sizes) + ["1"] * len(later.sizes),
            self.groups + later.groups,
        )

    def require_anchors(self, names: Sequence[str], batch: str) -> None:
        if missing := [name for name in names if name not in self.batches]:
            raise ValueError(
                f"No cell of {batch!r} {listing(missing)} is an anchor. Every batch needs the "
                "anchor sample: check `anchors`, leave that batch out, or fit without anchors."
            )


def require_linked(
    batches: Sequence[str], groups: Sequence[str | None], batch: str, group: str | None
) -> None:
    """Refuse these pairs of batch and group unless shared groups link all the batches.

    Cells with no group link batches too, but only if the named groups are linked without them.
    """
    pairs = list(zip(batches, groups, strict=True))
    for some in (pairs, [pair for pair in pairs if pair[1] is not None]):
        linked, levels = {name for name, _ in some[:1]}, set[str | None]()
        while len(levels) < len(found := {level for name, level in some if name in linked}):
            linked, levels = {name for name, level in some if level in found}, found
        if apart := [(name, level) for name, level in some if name not in linked]:
            names, others = (dict.fromkeys(column) for column in zip(*apart, strict=True))
            raise ValueError(
                f"{batch!r} is confounded with {group!r}: {listing(others)} ran only in "
                f"{listing(names)}, and no other group did. A correction would remove the "
                "difference between the groups too. Run an anchor sample in every batch and name "
                "it with `anchors`, or do not correct."
            )


def anchor_values(data: Frame, anchors: pl.Expr) -> AnchorValues:
    """Return the values that pick the anchors, which a file can hold as it cannot an expression."""
    if not (names := distinct(anchors.meta.root_names())):
        return {}
    picked = data.lazy().filter(anchors).select(map(text, names)).unique()
    found = picked.head(_MOST_ANCHOR_VALUES + 1).collect(engine="streaming").sort(by_name(names))
    return found.to_dict(as_series=False) if len(found) <= _MOST_ANCHOR_VALUES else {}


def has_values(values: AnchorValues) -> pl.Expr:
    """Return the condition that a cell has one of the rows of `values`."""
    if not values:
        return pl.lit(False)
    rows = pl.DataFrame(values, dict.fromkeys(values, pl.String)).to_struct()
    return pl.struct(map(text, values)).is_in(rows.implode())
