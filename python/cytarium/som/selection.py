"""A set of cells, described so that it can be found again in other files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.checks import one_of, real
from cytarium._base.groups import distinct
from cytarium._base.model import State

_JOINS: dict[str, tuple[str, np.ufunc]] = {"and": ("&", np.logical_and), "or": ("|", np.logical_or)}


@dataclass(frozen=True, repr=False)
class Selection:
    """Cells in a `polygon`, `of` some labels, or `having` a value. Combine with &, |, - and ~."""

    kind: str
    columns: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()
    parts: tuple["Selection", ...] = ()
    after_groups: bool = False

    @classmethod
    def polygon(cls, x: str, y: str, corners: Iterable[Sequence[float]]) -> Self:
        """Select inside the (x, y) `corners`, on two markers or on `embed_x` and `embed_y`."""
        points = tuple(tuple(real("corners", v, -1e30, 1e30) for v in at) for at in corners)
        if len(points) < 3 or any(len(point) != 2 for point in points):
            raise ValueError("A polygon needs three corners or more, each with an x and a y.")
        return cls("polygon", (x, y), points)

    @classmethod
    def of(cls, column: str, values: Any) -> Self:
        """Select by labels, as in `of("cell_type", ["B"])`. None stands for unassigned cells."""
        several = isinstance(values, Iterable) and not isinstance(values, str)
        plain = (np.asarray(value).item() for value in (values if several else [values]))
        return cls("of", (column,), tuple(plain))

    @classmethod
    def having(cls, column: str) -> Self:
        """Select where `column` is not null. For `B_node`, that is the cells of the map "B"."""
        return cls("having", (column,))

    def __and__(self, other: "Selection") -> "Selection":
        return Selection("and", parts=(self, other))

    def __or__(self, other: "Selection") -> "Selection":
        return Selection("or", parts=(self, other))

    def __sub__(self, other: "Selection") -> "Selection":
        return self & ~other

    def __invert__(self) -> "Selection":
        return Selection("not", parts=(self,))

    def __repr__(self) -> str:
        """Return Python that makes the selection."""
        if self.kind in _JOINS:
            text = f"({f' {_JOINS[self.kind][0]} '.join(map(repr, self.parts))})"
        elif self.kind == "not":
            text = f"(~{self.parts[0]!r})"
        else:
            given = [*self.columns, *[list(self.values)] * (self.kind != "having")]
            text = f"Selection.{self.kind}({', '.join(map(repr, given))})"
        return text + ".as_exploratory()" * self.after_groups

    def as_exploratory(self) -> Self:
        """Mark it as drawn after the groups were seen, so that no test of it confirms anything."""
        return replace(self, after_groups=True)

    @property
    def exploratory(self) -> bool:
        """Whether it, or a part of it, was drawn after the groups were seen."""
        return any(part.after_groups for part in self.walk())

    @property
    def reads(self) -> list[str]:
        """The columns that it needs."""
        return distinct(*(part.columns for part in self.walk()))

    def walk(self) -> Iterator["Selection"]:
        """Yield the selection, and all that it is made of."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def rewritten(self, rule: Callable[["Selection"], "Selection"]) -> "Selection":
        """Return it with `rule` applied to each polygon and each choice of labels."""
        if self.parts:
            return replace(self, parts=tuple(part.rewritten(rule) for part in self.parts))
        new = rule(self)
        return new.as_exploratory() if self.after_groups else new

    def mask(self, column: Callable[[str], pl.Series]) -> NDArray[np.bool_]:
        """Return which cells are selected, given their columns, as by `frame.get_column`."""
        if self.parts:
            masks = [part.mask(column) for part in self.parts]
            return ~masks[0] if self.kind == "not" else reduce(_JOINS[self.kind][1], masks)
        if self.kind == "polygon":
            x, y = (column(name).cast(pl.Float32).to_numpy() for name in self.columns)
            return _core.in_polygon(x, y, self.values)
        labels = column(self.columns[0]).alias("")
        if self.kind == "having":
            return labels.is_not_null().to_numpy()
        given = pl.Series([value for value in self.values if value is not None])
        known = given.cast(labels.dtype, strict=False).drop_nulls().implode()
        return labels.is_in(known).fill_null(None in self.values).to_numpy()

    def expr(self) -> pl.Expr:
        """Return `mask` as an expression, for `filter` or `with_columns`."""

        def on_batch(batch: pl.Series) -> pl.Series:
            return pl.Series(self.mask(batch.struct.unnest().get_column))

        columns = pl.struct(pl.selectors.by_name(self.reads))
        return columns.map_batches(on_batch, pl.Boolean, is_elementwise=True)

    def state(self) -> State:
        """Return it as plain data."""
        return vars(self) | {"parts": [part.state() for part in self.parts]}

    @classmethod
    def from_state(cls, state: State) -> "Selection":
        """Rebuild a selection from `state`."""
        kind = one_of("kind", state["kind"], ["polygon", "of", "having", "not", *_JOINS])
        made: Selection
        if kind == "polygon":
            made = cls.polygon(state["columns"][0], state["columns"][1], state["values"])
        elif kind == "of":
            made = cls.of(state["columns"][0], state["values"])
        elif kind == "having":
            made = cls.having(state["columns"][0])
        else:
            first, *others = map(cls.from_state, state["parts"])
            made = cls(kind, parts=(first, *others))
        return made.as_exploratory() if state.get("after_groups") else made
