"""The model as published: Gaussian leaves, and trees that only vote."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._base.progress import progress
from cytarium.mondrian.forest import Forest
from cytarium.mondrian.gates import Gates, Samples
from cytarium.mondrian.grid import Doubles, Grid, Signs
from cytarium.mondrian.settings import Arguments
from cytarium.mondrian.summary import TreeSummary

BINS, CELLS = 128, 10_000
# The chains on the MAP tree, and their sweeps.
_CHAINS, _WARM_UP, _DRAWS = 4, 4, 16


def fit_paper(
    cells: Floats, signs: Signs, limits: Doubles, settings: Arguments
) -> tuple[Gates, Samples, TreeSummary]:
    """Draw trees from the table's prior, and run a chain on the cuts of each."""
    grid = _grid(cells, limits)
    edges = np.clip(grid.place(limits.T) + 0.5, 1, BINS - 1)
    ends = zip(np.ceil(edges[0] - 1e-6), np.floor(edges[1] + 1e-6), strict=True)
    bounds = [(int(min(low, high)), int(high)) for low, high in ends]
    prior = _core.CutPrior(bins=BINS, phi=settings.phi, bounds=bounds)
    bins = np.ascontiguousarray((grid.places(cells[:, :CELLS], BINS).T + 0.5).astype(np.uint8))
    both, one = settings.gamma
    drawn = _core.draw_trees(
        signs,
        sides=None,
        lengths=(BINS / grid.scale).tolist(),
        lifetime=math.inf if settings.lifetime is None else settings.lifetime,
        gamma=(both, one, one),
        per_blank=1,
        prior=prior,
        trees=settings.chains,
        seed=settings.stream(0),
    )

    def run(trees: Forest, cells: int, sweeps: int, step: int) -> _core.Draws:
        with progress("Fitting gates", int(trees.tree_of_node[-1]) + 1) as advance:
            return _core.draw_cuts(
                trees.nodes, _edges(trees), prior=prior, bins=bins[:cells], sweeps=sweeps,
                seed=settings.stream(step), advance=advance,
            )  # fmt: skip

    forest = Forest(drawn.nodes, _places(drawn.cuts))
    draws = run(forest, CELLS, max(settings.sweeps, 1), 1)
    moved = Forest(forest.nodes, _places(draws.cuts[-1]))
    best = list(moved.trees())[draws.scores[-1].argmax()]
    # One chain starts at the best tree's cuts, and the others at draws from their prior.
    starts = Forest(np.tile(best.nodes, (_CHAINS, 1)), np.tile(best.places, _CHAINS))
    scattered = np.r_[best.places, run(starts, 0, 1, 2).cuts[0, len(best.nodes) :] - 0.5]
    draws = run(Forest(starts.nodes, scattered), CELLS, _WARM_UP + _DRAWS, 3)
    chains = _places(draws.cuts[_WARM_UP:]).reshape(_DRAWS, _CHAINS, -1)
    # The lower median keeps cuts on one marker in their order.
    likeliest = chains[:, draws.scores[_WARM_UP:].mean(axis=0).argmax()]
    tree = Forest(best.nodes, np.sort(likeliest, axis=0)[(_DRAWS - 1) // 2])
    low, high = np.quantile(chains, [0.025, 0.975], axis=(0, 1))
    intervals = np.c_[np.minimum(low, tree.places) - 0.5, np.maximum(high, tree.places) + 0.5]
    forest = moved if settings.sweeps else forest
    return voting(forest, tree, intervals, split_rhat(chains), signs, grid, limits)


def voting(
    forest: Forest, tree: Forest, intervals: Doubles, rhat: Doubles, signs: Signs, grid: Grid,
    limits: Doubles,
) -> tuple[Gates, Samples, TreeSummary]:  # fmt: skip
    """Return the model in which a type's probability is its share of the forest's votes."""
    types, markers = signs.shape
    gates = Gates(
        bins=BINS,
        types=types,
        labels=np.arange(types),
        entries=np.argwhere(signs),
        positive=signs[signs != 0],
        ramps=np.tile(np.array([0, 0, 1], np.float32), (1, int(np.count_nonzero(signs)), 1)),
        means=np.zeros((1, types, markers), np.float32),
        whitening=np.zeros((1, types, markers, 1), np.float32),
        constants=np.zeros((1, types)),
        frequencies=np.ones((1, types)),
        background=np.zeros(types),
        temper=1.0,
        power=0.0,
        strictness=0.0,
        drifting=np.zeros(markers),
        votes={"nodes": forest.nodes, "sharing": np.eye(types, dtype="f"), "anchor": 1, "slack": 0},
    )
    own: tuple[Any, ...] = (
        grid.origin,
        grid.scale,
        gates.offsets(gates.frequencies),
        limits,
        _edges(forest),
        tree.places,
    )
    cuts = forest.nodes[:, 0] >= 0
    sums, counts = (
        np.bincount(forest.nodes[cuts, 0], w, markers) for w in (forest.places[cuts], None)
    )
    centres = np.where(counts > 0, sums / np.maximum(counts, 1), BINS / 2)
    summary = TreeSummary(forest, tree, intervals, rhat, centres, np.zeros((0, 3), np.intp))
    return gates, Samples(*(part[None] for part in own)), summary


def _edges(forest: Forest) -> NDArray[np.uint8]:
    return (forest.places + 0.5).astype(np.uint8)


def _places(edges: NDArray[np.uint8]) -> Doubles:
    return edges.astype(np.float64) - 0.5


def _grid(cells: Floats, limits: Doubles) -> Grid:
    """Span the cells and the limits on cuts, with an edge at each pin."""
    given = np.where(np.isfinite(limits), limits, cells[:, :1])
    low, high = (
        np.minimum(cells.min(axis=1), given.min(axis=1)),
        np.maximum(cells.max(axis=1), given.max(axis=1)),
    )
    scale = Grid.spanning(low, high, 2, BINS - 4).scale
    edge = np.where(limits[:, 1] - limits[:, 0] < 1 / scale, given.mean(axis=1), low)
    return Grid(edge - (np.round((edge - low) * scale) + 2) / scale, scale)


def split_rhat(draws: Doubles) -> Doubles:
    """Return Gelman and Rubin's split R-hat for draws of edges (draws by chains by cuts)."""
    half = len(draws) // 2
    halves = np.concatenate([draws[:half], draws[-half:]], axis=1, dtype=np.float64)
    # An edge stands for any place within half a bin of it.
    within = halves.var(axis=0, ddof=1).mean(axis=0) + 1 / 12
    between = halves.mean(axis=0).var(axis=0, ddof=1)
    return np.asarray(np.sqrt(np.maximum((half - 1) / half + between / within, 1)))
