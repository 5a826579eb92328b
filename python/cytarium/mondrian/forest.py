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

    def leaves(self, places: Floats) -> Indices:
        """Return the node that each cell (boundaries by cells) ends in, in a forest of one tree."""
        ends, waiting = np.zeros(places.shape[1], np.intp), [np.arange(places.shape[1])]
        for node, boundary in enumerate(self.nodes[:, 0].tolist()):
            cells = waiting.pop()
            if boundary < 0:
                ends[cells] = node
            else:
                high = places[boundary, cells] >= self.places[node]
                waiting += [cells[high], cells[~high]]
        return ends

    def branches(self, signs: Signs) -> "Branches":
        """Return the branch that each cut lies in."""
        paths = np.zeros((len(self.nodes), signs.shape[1]), np.int8)
        boxes = np.zeros((len(self.nodes), len(signs) + 1), bool)
        above: list[int] = []
        path = paths[0].copy()
        for node, (boundary, row) in enumerate(self.nodes.tolist()):
            if boundary >= 0:
                paths[node], path[boundary] = path, -1
                above.append(node)
                continue
            boxes[above, row] = True
            while above and path[self.nodes[above[-1], 0]] > 0:
                path[self.nodes[above.pop(), 0]] = 0
            if above:
                path[self.nodes[above[-1], 0]] = 1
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
