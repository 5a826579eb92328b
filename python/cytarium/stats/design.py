"""The question that a comparison asks, in the user's own columns and levels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from cytarium._base.checks import listing, one_of
from cytarium._base.groups import distinct, levels_of
from cytarium._base.text import read_number

ALPHA = 0.05
"""The level that a design must be able to reach, and that pictures mark by default."""


class DesignWarning(UserWarning):
    """The samples cannot answer the question, or only some of them can."""


@dataclass(frozen=True)
class Design:
    """Which samples are tested against which, and how. The fields are arguments of `compare`."""

    group: str
    levels: Sequence[Any] | None = None
    pair: str | None = None
    block: str | None = None
    unit: str | None = None
    covariates: str | Sequence[str] = ()
    trend: bool | str = False
    interaction: str | None = None
    interaction_levels: Sequence[Any] | None = None
    method: str = "linear"

    def __post_init__(self) -> None:
        one_of("method", self.method, ("linear", "ranks"))
        if self.trend not in (False, True, "steps"):
            raise ValueError(
                f"`trend` must be True or 'steps', not {self.trend!r}. Name its column as `group`."
            )
        if self.interaction is None and self.interaction_levels is not None:
            raise ValueError(
                "`interaction_levels` needs `interaction`: the second factor's column."
            )
        adjusting = distinct(self.covariates)
        if self.method == "ranks" and (adjusting or self.trend or self.interaction):
            raise ValueError(
                "Rank tests take no `covariates`, `trend` or `interaction`. Leave out `method`."
            )
        if self.group in distinct(self.pair, self.block, adjusting, self.interaction):
            raise ValueError(f"{self.group!r} is the `group`, so it is confounded with itself.")

    @property
    def columns(self) -> list[str]:
        """The columns that must describe the samples."""
        named = distinct(
            self.group, self.pair, self.block, self.unit, self.covariates, self.interaction
        )
        return [name for name in named if name != "sample"]

    @property
    def description(self) -> str:
        """The test in words, to follow "The test is"."""
        words = ["a linear model with moderated variances, weighted by the numbers of cells"]
        if self.method == "ranks":
            unpaired = "van Elteren's test" if self.block else "the Mann-Whitney test"
            words = ["Wilcoxon's signed-rank test" if self.pair else unpaired]
        if self.trend:
            steps = " in even steps" * (self.trend == "steps")
            words.append(f"for a trend over {self.group}{steps}")
        if self.interaction:
            words.append(f"for the interaction of {self.group} with {self.interaction}")
        if self.pair:
            words.append(f"paired by {self.pair}")
        if self.block:
            words.append(f"within each {self.block}")
        if self.covariates:
            words.append(f"adjusted for {' and '.join(distinct(self.covariates))}")
        if self.unit not in (None, "sample"):
            words.append(f"with each {self.unit} counted once")
        return ", ".join(words)


def number_of(value: object) -> float | None:
    """Return the number that a value of a sample sheet is, or spells."""
    return read_number(str(value))


def find_levels(column: pl.Series, levels: Iterable[Any]) -> list[Any]:
    """Return the values of `column` that `levels` names, as themselves, as text or as numbers."""
    values = levels_of(column).drop_nulls()
    present = values.to_list()
    # As text, a float32 is the number that was meant: 0.1, and not 0.10000000149.
    texts = values.cast(pl.String).to_list() if column.dtype.is_float() else present
    found = []
    for level in [levels] if isinstance(levels, str) else levels:
        same = [value for value in present if value == level or str(value) == str(level)]
        if not same and (number := number_of(level)) is not None:
            same = [v for v, text in zip(present, texts, strict=True) if number_of(text) == number]
        if not same:
            raise ValueError(
                f"No sample has {column.name!r} {level!r}. It has {listing(present, 40) or 'none'}."
            )
        found.append(same[0])
    if len(set(found)) < len(found):
        raise ValueError(f"`levels` names a level twice: {listing(found)}.")
    return found
