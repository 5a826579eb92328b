"""Fitting gates again, with what they were told before and one thing more."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple, TypeAlias

import numpy as np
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
    boundaries = gates._summary.tree.nodes[:, 0]
    lowest = gates._boxes.lowest[boundaries[boundaries >= 0]].tolist()
    for (path, cut), movable in zip(gates.tree(sample).cuts(), lowest, strict=True):
        yield Fork(path, cut, movable)


def pins_of(gates: Mondrian) -> Pins:
    """Return the pins of a fit. Controls are not saved, so the cuts that they set are pinned."""
    pins: Pins = {}
    for sample, limits in zip([None, *gates.samples], gates._samples.limits, strict=True):
        for marker, (low, high) in zip(gates.markers, limits.tolist(), strict=True):
            known = pins.get(marker, {}).get(None, (-np.inf, np.inf))
            if (low, high) != known:
                pins.setdefault(marker, {})[sample] = low, high
    if gates._settings.method != "refined":
        return pins
    # Only a marker with neither a pin nor controls follows all of a sample's drift.
    drifts = zip(gates.markers, gates._gates.drifting, strict=True)
    controlled = {marker for marker, drift in drifts if drift < 1 and marker not in pins}
    for sample in [None, *gates.samples] if controlled else ():
        for _, cut, movable in forks(gates, sample):
            if movable and cut.marker in controlled:
                pins.setdefault(cut.marker, {}).setdefault(sample, (cut.position, cut.position))
    return pins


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
    settings = asdict(gates._settings)
    return Mondrian.fit(cells, table, by=gates.by, cuts=cuts, labels=labels, **settings)
