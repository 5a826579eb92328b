"""Landmarks: a finer summary of the training cells than the nodes, for the t-SNE picture."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium._base.model import State
from cytarium._engine.cpu import Cpu
from cytarium._engine.interface import Codebook, Nodes
from cytarium.som.node_statistics import assigned, nearest, summed
from cytarium.som.training_set import TrainingSet

# About so many landmarks summarise so many cells, and no node has more than one to so many of its.
_LANDMARKS, _CELLS, _CELLS_EACH = 2400, 30_000, 4
# A landmark starts this far along the way from its node to one of the node's cells.
_START = 0.3
_EPOCHS = 2
# A cell ties its nearest landmark to so many others, by weights that decay at this rate.
_TIES, _DECAY = 9, 6.0


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The means of small groups of cells, and how closely cells tie them to each other."""

    codes: Floats
    ties: Nodes
    """Pairs of landmarks (ties x 2)."""
    strengths: Floats
    """Those of the ties, which sum to 1."""

    @classmethod
    def deferred(
        cls, book: Codebook, counts: NDArray[np.int64], drawn: TrainingSet
    ) -> Callable[[], Self]:
        """Keep some of the cells, to find the landmarks when they are first drawn or saved."""
        kept = replace(drawn, columns=drawn.columns[:, :_CELLS].copy())
        return cache(partial(cls._of, book, counts, kept))

    @classmethod
    def at_nodes(cls, book: Codebook) -> Self:
        """Stand in for a map that has no landmarks."""
        return cls._tied(book.codes, book.weights, book.codes.T)

    @classmethod
    def _of(cls, book: Codebook, counts: NDArray[np.int64], drawn: TrainingSet) -> Self:
        """Split each occupied node, the more finely the more its cells differ, by k-means."""
        fit = assigned(book, drawn.columns)
        seen = np.bincount(fit.node, minlength=len(counts))
        need = np.sqrt(np.bincount(fit.node, np.square(fit.distance, dtype=float), len(counts)))
        parts = np.minimum(np.round(_LANDMARKS * need / (need.sum() or 1.0)), seen // _CELLS_EACH)
        order = np.argsort(fit.node, kind="stable")
        node = fit.node[order]
        rank = np.arange(len(order)) - (np.cumsum(seen) - seen)[node]
        chosen = order[(rank < parts[node]) & (parts[node] > 1)]
        split = (1 - _START) * book.codes[fit.node[chosen]] + _START * drawn.columns.T[chosen]
        codes = np.r_[book.codes[(counts > 0) & (parts <= 1)], split]
        if len(codes) < 2:
            return cls.at_nodes(book)
        with Cpu().training(drawn.training_cells(), len(codes)) as totals_of:
            for _ in range(_EPOCHS):
                # A code counts as half a cell, so one with no cells stays.
                totals = totals_of(codes, len(drawn))
                codes = ((totals[:-1] + codes.T / 2) / (totals[-1] + 0.5)).T.astype("f", order="C")
        return cls._tied(codes, book.weights, np.c_[drawn.columns, codes.T])

    @classmethod
    def _tied(cls, codes: Floats, weights: Floats, columns: Floats) -> Self:
        near, distances = nearest(Codebook(codes, weights, codes[:, :0]), columns, _TIES + 2)
        excess = np.square(distances, dtype=float)
        excess -= excess[:, :1]
        decays = np.exp(-_DECAY * excess / np.maximum(excess[:, -1:], 1e-300))
        # The floor ties landmarks that are all equally far.
        shares = decays - decays[:, -1:] + 1e-9
        shares /= shares.sum(axis=1, keepdims=True)
        others = slice(1, _TIES + 1)
        firsts = np.broadcast_to(near[:, :1], near.shape)
        pairs = np.column_stack([firsts[:, others].ravel(), near[:, others].ravel()])
        ties, strengths = summed(pairs, shares[:, others].ravel())
        # A landmark of many cells then holds its neighbours no tighter than one of few.
        strengths /= np.bincount(ties.ravel(), np.repeat(strengths, 2))[ties].prod(axis=1) ** 0.5
        return cls(codes, ties, (strengths / strengths.sum()).astype(np.float32))

    def state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: State, markers: int) -> Callable[[], Self]:
        landmarks = cls(**state)
        if landmarks.codes.shape[1] != markers or len(landmarks.ties) != len(landmarks.strengths):
            raise ValueError("the landmarks do not match the map")
        return lambda: landmarks
