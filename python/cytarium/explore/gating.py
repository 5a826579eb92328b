"""Fitting gates again, with what they were told before and one thing more."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import polars as pl

from cytarium.mondrian import Mondrian
from cytarium.mondrian.tree import Cut, Path

Pins: TypeAlias = dict[str, dict[str | None, tuple[float, float]]]
"""For each marker, the limits of its cuts in the cohort (None) and in single samples."""


class Fork(NamedTuple):
    """A cut of the tree. Only one between a marker's two lowest levels can be pinned."""

    path: Path
    cut: Cut
    movable: bool


def forks(gates: Mondrian, sample: str | None = None) -> Iterator[Fork]:
    """Yield the cuts of the cohort's tree, or of one sample's."""
    for path, cut in gates.tree(sample).cuts():
        yield Fork(path, cut, cut.lowest)


def refitted(
    gates: Mondrian, cells: pl.DataFrame, table: pl.DataFrame, pins: Pins, labels: str | None
) -> Mondrian:
    """Fit `table` with the settings of `gates`."""
    present = {None, *(cells[gates.by].unique() if gates.by else ())}
    cuts = {
        marker: {sample: limits for sample, limits in own.items() if sample in present}
        for marker, own in pins.items()
        if marker in cells.columns
    }
    arguments = gates.arguments
    arguments.update(cuts=cuts, labels=labels)
    return Mondrian.fit(cells, table, **arguments)
