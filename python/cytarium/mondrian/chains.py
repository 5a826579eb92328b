"""Drawing trees from a table's prior, and running MCMC on their cuts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian.grid import BINS, Bins, Doubles
from cytarium.mondrian.table import Signs


@dataclass(frozen=True)
class Forest:
    """Trees, one after another, each in preorder with a cut's low side first."""

    nodes: NDArray[np.int32]
    """(marker, lean) for a cut, and (-1, row) for a leaf. The lean picks the cut's Beta law."""
    cuts: Bins
    """The edge at which each cut lies. A leaf has 0."""

    @cached_property
    def spans(self) -> list[slice]:
        """The nodes of each tree."""
        # A tree ends where its leaves first outnumber its cuts.
        finished = np.maximum.accumulate(np.cumsum(np.where(self.nodes[:, 0] < 0, 1, -1)))
        ends = (np.searchsorted(finished, np.arange(finished[-1]) + 1) + 1).tolist()
        return [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]

    def select(self, trees: Iterable[int]) -> Self:
        """Return a forest of these trees."""
        kept = np.r_[tuple(self.spans[tree] for tree in trees)]
        return type(self)(self.nodes[kept], self.cuts[kept])


@dataclass(frozen=True)
class TreeLaw:
    """The prior on which markers are cut; see `TreePrior` in the Rust core."""

    lengths: Doubles
    lifetime: float
    gamma: tuple[float, float, float]
    per_blank: float
    decisive: bool


@dataclass(frozen=True)
class CutLaw:
    """The prior on where cuts lie, with the lowest and highest edge for each marker."""

    phi: tuple[float, float]
    bounds: list[tuple[int, int]]
    bins: int = BINS


@dataclass(frozen=True)
class Leaves:
    """The likelihood of a leaf, in units of bins; see `Leaves` in the Rust core."""

    full: bool
    weighted: bool
    floor: float
    broad: float = 400.0
    ballast: float = 2.0


@dataclass(frozen=True)
class Training:
    """Cells, each with its chance of being in a chain and what it adds to a leaf of each row."""

    bins: Bins
    chance: Floats
    affinity: Floats | None = None


def draw_trees(signs: Signs, tree_law: TreeLaw, cut_law: CutLaw, count: int, seed: int) -> Forest:
    """Draw `count` trees from the prior."""
    return Forest(*_core.mondrian.draw(signs, tree_law, cut_law, count, seed))


@dataclass(frozen=True)
class Sampler:
    """Gibbs sampling of the cuts of any forest."""

    cut_law: CutLaw
    leaves: Leaves

    def run(
        self,
        start: Forest,
        training: Training,
        sweeps: int,
        seed: int,
        *,
        spread: Doubles | None = None,
        advance: Callable[[float], None] | None = None,
    ) -> tuple[Bins, Doubles]:
        """Return the cuts, and each tree's log likelihood, after each sweep.

        With `spread`, each cut has a normal prior about its start, in place of its Beta prior.
        """
        draws: tuple[Bins, Doubles] = _core.mondrian.sample(
            start, self.cut_law, spread, self.leaves, training, sweeps, seed, advance
        )
        return draws
