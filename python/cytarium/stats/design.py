"""Which samples are compared with which, and the rank tests between them."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set, Sized
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.checks import listing, require_columns
from cytarium._base.groups import Doubles, levels_of

ALPHA = 0.05
"""The level that a design must be able to reach, and that pictures mark by default."""


class DesignWarning(UserWarning):
    """The samples cannot answer the question, or only some of them can."""


class Summary(NamedTuple):
    """For each row of values, the two groups side by side (2 x rows)."""

    samples: NDArray[np.int64]
    means: Doubles


def find_levels(column: pl.Series, levels: Iterable[Any]) -> list[Any]:
    """Return the values of `column` that `levels` names, as themselves or as text."""
    present = levels_of(column).drop_nulls().to_list()
    found = []
    for level in [levels] if isinstance(levels, str) else levels:
        # Text such as "0" names 0.0, and a float32 column holds 0.1 only roughly.
        number = column.dtype.is_float() and isinstance(level, str | float)
        exact = pl.Series([level]).cast(column.dtype, strict=False).item() if number else level
        same = [value for value in present if value == exact or str(value) == str(level)]
        if not same:
            raise ValueError(
                f"No sample has {column.name!r} {level!r}. It has {listing(present, 40) or 'none'}."
            )
        alike = [v for v in present if str(v).strip().casefold() == str(same[0]).strip().casefold()]
        found.append((same[0], alike))
    chosen = [level for level, _ in found]
    for _, alike in found:
        if any(value not in chosen for value in alike):
            raise ValueError(
                f"Column {column.name!r} spells one level in several ways: {listing(alike)}. "
                "Use one spelling, so that no sample is left out."
            )
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"`levels` names a level twice: {listing(chosen)}.")
    return chosen


class Design:
    """Two groups of `samples`, as blocks of row numbers, baseline first. A pair is a block."""

    def __init__(
        self,
        samples: pl.DataFrame,
        group: str,
        levels: Sequence[Any] | None,
        pair: str | None,
        block: str | None,
    ) -> None:
        require_columns([group], samples.columns)
        column = samples.get_column(group)
        if not isinstance(levels, Sized) or isinstance(levels, str | Set) or len(levels) != 2:
            raise ValueError(
                f"`levels` must name two values of {group!r} in order, the baseline first. "
                f"It has {listing(levels_of(column).drop_nulls())}."
            )
        self.levels = find_levels(column, levels)
        self._samples, self._names = samples, samples.to_series().to_list()
        self._notes: list[str] = []
        self._paired = pair is not None
        groups = column.to_list()
        if unknown := [name for name, g in zip(self._names, groups, strict=True) if g is None]:
            self._notes.append(f"Samples with no {group!r} are left out: {listing(unknown)}.")
        self._second = [value == self.levels[1] for value in groups]
        self._used = [i for i, value in enumerate(groups) if value in self.levels]
        blocks = {None: self._used} if pair is None else self._pairs(pair)
        if block is not None:
            blocks = self._within(blocks, block, group)
        self._blocks = list(blocks.values())
        self._check_size()
        for note in self._notes:
            warnings.warn(note, DesignWarning, stacklevel=3)

    def summarise(self, values: Doubles) -> Summary:
        """Count and average the samples that the tests use, for each row of rows x samples.

        Both groups' means weight the blocks alike, so a batch effect does not enter their ratio.
        """
        order = np.concatenate(self._blocks)
        starts = np.cumsum([0, *map(len, self._blocks[:-1])])
        second = np.array(self._second)[order]
        present = ~np.isnan(values[:, order]) & np.array([~second, second])[:, None]
        sizes = np.add.reduceat(present, starts, axis=2, dtype=np.int64)
        sums = np.add.reduceat(np.where(present, values[:, order], 0), starts, axis=2)
        weights = sizes.prod(axis=0) / np.maximum(sizes.sum(axis=0), 1)
        with np.errstate(invalid="ignore"):
            means = (weights * sums / np.maximum(sizes, 1)).sum(axis=2) / weights.sum(axis=1)
        return Summary((sizes * (weights > 0)).sum(axis=2), means)

    def p_values(self, values: Doubles) -> list[pl.Series]:
        """Test each row of rows x samples, in which NaN is a missing value."""
        tests = _core.rank_tests(
            values, second=self._second, blocks=self._blocks, paired=self._paired
        )
        tails = [
            (t.lower, t.higher) if t.exact else (_normal(t.lower), _normal(t.higher)) for t in tests
        ]
        lower, higher = np.reshape(tails, (-1, 2)).T
        both = np.minimum(2 * np.minimum(lower, higher), 1)
        columns = {"lower": lower, "higher": higher, "value": both, "adjusted": _adjusted(both)}
        return [pl.Series(f"p_{name}", p, nan_to_null=True) for name, p in columns.items()]

    def _split(self, column: str) -> dict[Any, list[int]]:
        values = self._samples.get_column(column).to_list()
        if missing := [self._names[i] for i in self._used if values[i] is None]:
            raise ValueError(f"Samples {listing(missing)} have no {column!r}. Give them one.")
        parts = defaultdict(list)
        for i in sorted(self._used, key=self._second.__getitem__):
            parts[values[i]].append(i)
        return parts

    def _pairs(self, pair: str) -> dict[Any, list[int]]:
        pairs, faults = self._split(pair), []
        for name, members in pairs.items():
            for side, level in enumerate(self.levels):
                found = [self._names[i] for i in members if self._second[i] == side]
                if not found:
                    faults.append(f"{name!r} has no {level!r} sample")
                elif len(found) > 1:
                    faults.append(f"{name!r} has {len(found)} {level!r} samples ({listing(found)})")
        if faults:
            more = f"; and {len(faults) - 8} more" if len(faults) > 8 else ""
            raise ValueError(
                f"Each {pair!r} needs one sample of each level, but {'; '.join(faults[:8])}{more}. "
                "Drop or merge those samples, or compare without `pair`."
            )
        return pairs

    def _within(self, pairs: dict[Any, list[int]], block: str, group: str) -> dict[Any, list[int]]:
        batches = self._split(block)
        mixed = {b: m for b, m in batches.items() if self._second[m[0]] != self._second[m[-1]]}
        if not mixed:
            raise ValueError(
                f"{block!r} is confounded with {group!r}: none of {listing(batches)} holds both "
                f"{self.levels[0]!r} and {self.levels[1]!r}, so no test can tell their effects "
                "apart. Measure samples of both groups together."
            )
        if not self._paired:
            if lone := [name for name in batches if name not in mixed]:
                self._notes.append(
                    f"{block!r} is partly confounded with {group!r}: {listing(lone)} hold one "
                    "group only, so their samples are left out."
                )
            return mixed
        batch = self._samples.get_column(block)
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
        seconds = [sum(self._second[i] for i in members) for members in self._blocks]
        orders = math.prod(map(math.comb, map(len, self._blocks), seconds))
        if orders < 2 / ALPHA:
            first = sum(map(len, self._blocks)) - sum(seconds)
            size = f"{first} pairs" if self._paired else f"{first} samples against {sum(seconds)}"
            needed = "6 pairs" if self._paired else "4 samples in each group"
            if len(self._blocks) > 1 and not self._paired:
                size += f" in {len(self._blocks)} blocks"
                needed = f"{needed}, and more in small blocks,"
            self._notes.append(
                f"This design is too small ever to reach significance: with {size}, no p-value "
                f"can be under {2 / orders:.3g}. It takes at least {needed} to reach {ALPHA}."
            )


def _normal(deviate: float) -> float:
    return math.erfc(-deviate / math.sqrt(2)) / 2


def _adjusted(p: Doubles) -> Doubles:
    """Adjust by Benjamini and Hochberg's method, among the p-values that are not NaN."""
    from scipy.stats import false_discovery_control

    adjusted, tested = p.copy(), ~np.isnan(p)
    adjusted[tested] = false_discovery_control(p[tested])
    return adjusted
