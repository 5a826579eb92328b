"""Trees drawn from a table's prior, and the branches that their cuts lie in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium.mondrian.boxes import Boxes
from cytarium.mondrian.grid import Doubles, Indices, Mask, Signs
from cytarium.mondrian.priors import LONE_LOW, PER_BLANK
from cytarium.mondrian.settings import Arguments


@dataclass(frozen=True)
class Forest:
    """Trees, one after another, each in preorder with a cut's low side first."""

    nodes: NDArray[np.int32]
    """(boundary, lean) for a cut, and (-1, row) for a leaf. The lean picks the cut's Beta law."""
    places: Doubles
    """Where each cut lies on the grid."""

    @classmethod
    def draw(cls, boxes: Boxes, sides: Signs, settings: Arguments, seed: int) -> Self:
        """Draw the trees, but not their cuts. A blank row follows its entry in `sides`."""
        (both, one), signs = settings.gamma, boxes.signs
        drawn = _core.draw_trees(
            signs,
            sides=sides,
            lengths=[1.0] * signs.shape[1],
            lifetime=math.inf if settings.lifetime is None else settings.lifetime,
            gamma=(both, one, one * LONE_LOW),
            per_blank=PER_BLANK,
            prior=_core.CutPrior(bins=2, phi=settings.phi, bounds=[(1, 1)] * signs.shape[1]),
            trees=settings.chains,
            seed=seed,
            generations=boxes.generations,
        )
        return cls(drawn.nodes, np.zeros(len(drawn.nodes)))

    @cached_property
    def tree_of_node(self) -> Indices:
        # A tree ends where its leaves first outnumber its cuts.
        finished = np.maximum.accumulate(np.cumsum(np.where(self.nodes[:, 0] < 0, 1, -1)))
        return np.asarray(np.r_[0, np.maximum(finished[:-1], 0)], np.intp)

    def trees(self) -> Iterator[Self]:
        starts = np.flatnonzero(np.diff(self.tree_of_node)) + 1
        return map(type(self), np.split(self.nodes, starts), np.split(self.places, starts))

    def named(self, names: Indices) -> Self:
        """Replace the row of each leaf by its entry in `names`."""
        nodes = self.nodes.copy()
        nodes[nodes[:, 0] < 0, 1] = names[nodes[nodes[:, 0] < 0, 1]]
        return type(self)(nodes, self.places)

    def leaves(self, places: Floats) -> NDArray[np.uint32]:
        """Return the node that each cell (boundaries by cells) ends in: trees by cells."""
        return _core.tree_ends(self.nodes, self.places.tolist(), list(np.ascontiguousarray(places)))

    def branches(self, signs: Signs) -> "Branches":
        """Return the branch that each cut lies in."""
        paths, boxes = _core.tree_branches(self.nodes, signs.shape[1], len(signs) + 1)
        cuts = self.nodes[:, 0] >= 0
        return Branches(self.nodes[cuts, 0].astype(np.intp), paths[cuts], boxes[cuts, :-1])


@dataclass(frozen=True)
class Branches:
    """Cuts, each with the part of the cells that it divides."""

    boundaries: Indices
    paths: Signs
    """Cuts by boundaries: the sides that were taken on the way to the cut."""
    boxes: Mask
    """Cuts by boxes: those that the cut serves."""

    def __len__(self) -> int:
        return len(self.boundaries)

    def __getitem__(self, cuts: Indices | Mask) -> "Branches":
        return Branches(self.boundaries[cuts], self.paths[cuts], self.boxes[cuts])

    def __add__(self, other: "Branches") -> "Branches":
        parts = zip(vars(self).values(), vars(other).values(), strict=True)
        return Branches(*map(np.concatenate, parts))
