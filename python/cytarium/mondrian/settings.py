"""The choices that a fit is made with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cytarium._base.checks import one_of, real, valid_seed, whole
from cytarium.mondrian.chains import CutLaw, Leaves, Sampler, TreeLaw
from cytarium.mondrian.grid import BINS, Doubles, Grid

MAX_CHAINS = 250

# Degrees of freedom. With the second, a Student-t is as good as Gaussian.
_STUDENT, _GAUSSIAN = 8.0, 1000.0
# What a column's weight is multiplied by for each blank among both signs, and for a lone -1.
_PER_BLANK, _LONE_LOW = 0.3, 0.05
# The variance that is added to every leaf's, in squared bins.
_FLOOR = 5.0


@dataclass(frozen=True)
class Settings:
    """The arguments of `Mondrian.fit` that outlive it."""

    method: str
    emission: str
    chains: int
    sweeps: int
    lifetime: float | None
    gamma: tuple[float, float]
    phi: tuple[float, float]
    seed: int

    @classmethod
    def checked(
        cls,
        method: str,
        emission: str,
        chains: int,
        sweeps: int,
        lifetime: float | None,
        gamma: Sequence[float],
        phi: Sequence[float],
        seed: int,
    ) -> Self:
        return cls(
            one_of("method", method, ["refined", "paper"]),
            one_of("emission", emission, ["student", "gaussian"]),
            whole("chains", chains, 1, MAX_CHAINS),
            whole("sweeps", sweeps, 0, 10_000),
            None if lifetime in (None, math.inf) else real("lifetime", lifetime, 0),
            _pair("gamma", gamma, 1e-9, 1e9),
            _pair("phi", phi, 0.1, 1000),
            valid_seed(seed),
        )

    @property
    def degrees(self) -> float:
        """The degrees of freedom of the emission densities."""
        return _STUDENT if self.emission == "student" else _GAUSSIAN

    def stream(self, *step: int) -> int:
        """Return a seed of its own for a step of the fit."""
        return int(np.random.SeedSequence([self.seed, *step]).generate_state(1, np.uint64)[0])

    def tree_law(self, grid: Grid) -> TreeLaw:
        both, one = self.gamma
        lifetime = math.inf if self.lifetime is None else self.lifetime
        if self.method == "paper":
            return TreeLaw(BINS / grid.scale, lifetime, (both, one, one), 1, decisive=False)
        # A blank more often stands for low than for high, so a lone -1 is a weak reason to cut.
        gamma = both, one, one * _LONE_LOW
        return TreeLaw(np.ones_like(grid.scale), lifetime, gamma, _PER_BLANK, decisive=True)

    def sampler(self, grid: Grid, limits: Doubles) -> Sampler:
        paper = self.method == "paper"
        leaves = Leaves(full=paper, weighted=not paper, floor=1.0 if paper else _FLOOR)
        return Sampler(CutLaw(self.phi, grid.bounds(limits)), leaves)


def _pair(name: str, given: Sequence[float], low: float, high: float) -> tuple[float, float]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise ValueError(f"`{name}` must be two numbers, ({name}_0, {name}_1), not {given!r}.")
    return real(f"{name}[0]", given[0], low, high), real(f"{name}[1]", given[1], low, high)
