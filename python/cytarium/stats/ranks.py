"""Rank tests of one level against the baseline."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from cytarium import _core
from cytarium._base.checks import listing
from cytarium._base.groups import Doubles
from cytarium.stats.design import ALPHA
from cytarium.stats.layout import Contrast, Layout


class RankTest:
    """A contrast's observations as blocks of row numbers, baseline first. A pair is a block."""

    def __init__(self, layout: Layout, contrast: Contrast) -> None:
        self._layout, self._notes = layout, layout.notes
        self._levels = contrast.labels["baseline"], contrast.labels["compared"]
        self._second: list[bool] = contrast.sides[1].tolist()
        self._used: list[int] = np.flatnonzero(contrast.sides.any(axis=0)).tolist()
        self._paired = layout.subject is not None
        blocks = {None: self._used} if layout.subject is None else self._pairs(layout.subject)
        if layout.design.block is not None:
            blocks = self._within(blocks, layout.design.block, layout.design.group)
        self.blocks = list(blocks.values())
        self._check_size()

    def tails(self, values: Doubles) -> Doubles:
        """Return the lower and the higher p-value of each row, in which NaN is a missing value."""
        tests = _core.rank_tests(
            np.ascontiguousarray(values),
            second=self._second,
            blocks=self.blocks,
            paired=self._paired,
        )
        tails = [
            (t.lower, t.higher) if t.exact else (_normal(t.lower), _normal(t.higher)) for t in tests
        ]
        return np.reshape(tails, (-1, 2)).T

    def _split(self, column: str) -> dict[Any, list[int]]:
        values = self._layout.observations.get_column(column).to_list()
        parts = defaultdict(list)
        for i in sorted(self._used, key=self._second.__getitem__):
            parts[values[i]].append(i)
        return parts

    def _pairs(self, pair: str) -> dict[Any, list[int]]:
        pairs, faults = self._split(pair), []
        for name, members in pairs.items():
            for side, level in enumerate(self._levels):
                found = [self._layout.names[i] for i in members if self._second[i] == side]
                if not found:
                    faults.append(f"{name!r} has no {level!r} sample")
                elif len(found) > 1:
                    faults.append(f"{name!r} has {len(found)} {level!r} samples ({listing(found)})")
        if faults:
            more = f"; and {len(faults) - 8} more" if len(faults) > 8 else ""
            raise ValueError(
                f"For a rank test, each {pair!r} needs one sample of each level, but "
                f"{'; '.join(faults[:8])}{more}. Drop those samples, or leave out `method`."
            )
        return pairs

    def _within(self, pairs: dict[Any, list[int]], block: str, group: str) -> dict[Any, list[int]]:
        batches = self._split(block)
        mixed = {b: m for b, m in batches.items() if self._second[m[0]] != self._second[m[-1]]}
        if not mixed:
            raise ValueError(
                f"{block!r} is confounded with {group!r}: none of {listing(batches)} holds both "
                f"{self._levels[0]!r} and {self._levels[1]!r}, so no test can tell their effects "
                "apart. Measure samples of both groups together."
            )
        if not self._paired:
            if lone := [name for name in batches if name not in mixed]:
                names = [self._layout.names[i] for name in lone for i in batches[name]]
                self._notes.append(
                    f"{block!r} is partly confounded with {group!r}: {listing(lone)} hold one "
                    f"group only, so their samples are left out: {listing(names, len(names))}."
                )
            return mixed
        batch = self._layout.observations.get_column(block)
        kept = {name: two for name, two in pairs.items() if batch[two[0]] == batch[two[1]]}
        if split := [name for name in pairs if name not in kept]:
            note = (
                f"{block!r} is confounded with {group!r} in the pairs {listing(split)}, whose two "
                "samples lie in different blocks"
            )
            if not kept:
                raise ValueError(f"{note}. Compare with `block` or with `pair`, not both.")
            self._notes.append(f"{note}. They are left out.")
        return kept

    def _check_size(self) -> None:
        seconds = [sum(self._second[i] for i in members) for members in self.blocks]
        orders = math.prod(map(math.comb, map(len, self.blocks), seconds))
        if orders < 2 / ALPHA:
            first = sum(map(len, self.blocks)) - sum(seconds)
            size = f"{first} pairs" if self._paired else f"{first} samples against {sum(seconds)}"
            needed = "6 pairs" if self._paired else "4 samples in each group"
            if len(self.blocks) > 1 and not self._paired:
                size += f" in {len(self.blocks)} blocks"
                needed = f"{needed}, and more in small blocks,"
            self._notes.append(
                f"This design is too small ever to reach significance: with {size}, no p-value "
                f"can be under {2 / orders:.3g}. It takes at least {needed} to reach {ALPHA}."
            )


def _normal(deviate: float) -> float:
    return math.erfc(-deviate / math.sqrt(2)) / 2
