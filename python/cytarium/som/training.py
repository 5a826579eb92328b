"""Batch training: the schedule, the starting codes and the loop over epochs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._base.checks import real, require_columns
from cytarium._base.progress import progress
from cytarium._engine.choice import Workload, choose_engine
from cytarium._engine.interface import Codebook, TrainingCells
from cytarium.som.grid import Grid, grid_positions
from cytarium.som.node_statistics import assigned
from cytarium.som.training_set import TrainingSet

EPOCHS = 30

# The smoothing radius, in grid steps, falls from half the grid's side to the first of these
# while the map takes its shape. It is the second in the last epochs, which settle the codes.
_SHAPED_RADIUS, _SETTLING_RADIUS = 0.55, 0.25
_SETTLING_SHARE = 0.1
# Cells per node in the first and the last shaping epoch.
_FIRST_CELLS, _LAST_CELLS = 4, 50
# A code counts as this many cells of its own, so a node with no cells stays where it is, and
# the nodes around a lone cell do not collapse onto it, which would make the projection unstable.
_INERTIA = 2.0
# While shaping, a node's cells weigh by this power of their number. The map then bends toward the
# modes of the data, which keeps populations in one piece.
_MODE_SEEKING = 0.4


class Trained(NamedTuple):
    """Codes, and the number of cells on each in the last epoch."""

    codes: Floats
    counts: NDArray[np.int64]


@dataclass(frozen=True)
class Schedule:
    """Each epoch's smoothing radius and number of cells."""

    radii: NDArray[np.float64]
    cells: NDArray[np.int64]
    settling: int
    """How many of the epochs, at the end, settle the codes."""

    @classmethod
    def plan(
        cls, grid: Grid, total: int, epochs: int, *, grow: bool, radius: float | None = None
    ) -> Self:
        """Plan `epochs` over `total` cells from `radius` down. With `grow`, early ones take few."""
        settling = round(epochs * _SETTLING_SHARE)
        shaping, nodes = epochs - settling, math.prod(grid)
        first = max(max(grid) / 2, 1.0) if radius is None else radius
        radii = np.geomspace(_SHAPED_RADIUS, first, shaping)[::-1]
        wanted = np.geomspace(
            max(_LAST_CELLS * nodes, 5000), max(_FIRST_CELLS * nodes, 1000), shaping
        )[::-1]
        cells = np.full(epochs, total)
        if grow:
            cells[:shaping] = np.minimum(wanted, total)
        return cls(np.r_[radii, np.full(settling, _SETTLING_RADIUS)], cells, settling)


def principal_axes(
    columns: NDArray[np.float64], count: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return the leading principal axes (count x markers) of centred `columns`, one per marker."""
    axes = np.zeros((count, len(columns)))
    for axis, scores in zip(axes, _principal_scores(columns, rng), strict=False):
        axis += np.einsum("mc,c->m", columns, scores)
        axis /= np.sqrt(np.square(axis).sum()) or 1.0
    return axes


def principal_start(drawn: TrainingSet, grid: Grid, seed: int) -> Floats:
    """Spread the codes over the cells' leading principal components, longest side first."""
    cells = drawn.columns[:, :1000].astype(np.float64)
    centre = cells.mean(axis=1)
    cells -= centre[:, None]
    codes = np.tile(centre, (math.prod(grid), 1))
    steps = grid_positions(grid) / (np.array(grid) - 1) * 2 - 1
    components = _principal_scores(
        cells * drawn.weights[:, None], np.random.default_rng((seed, 0, 2))
    )
    for axis, scores in zip(np.argsort(grid, kind="stable")[::-1], components, strict=False):
        deviation = np.einsum("mc,c->m", cells, scores) / np.sqrt(cells.shape[1])
        codes += np.outer(steps[:, axis], 1.5 * deviation)
    return codes.astype(np.float32)


def _principal_scores(
    rest: NDArray[np.float64], rng: np.random.Generator
) -> Iterator[NDArray[np.float64]]:
    """Yield the points' scores on each principal component, of length 1."""
    # Power iteration through einsum: unlike BLAS, it gives the same bits at any thread count.
    while True:
        scores = rng.standard_normal(rest.shape[1])
        for _ in range(8):
            scores = np.einsum("m,mc->c", np.einsum("mc,c->m", rest, scores), rest)
            scores /= np.sqrt(np.square(scores).sum()) or 1.0
        yield np.asarray(scores)
        rest = rest - np.outer(np.einsum("mc,c->m", rest, scores), scores)


def train(
    start: Floats,
    grid: Grid,
    drawn: TrainingSet,
    cells: TrainingCells,
    schedule: Schedule,
    device: str,
    *,
    elastic: bool = False,
    bias: Callable[[NDArray[np.float64], Floats], NDArray[np.float64]] | None = None,
) -> Trained:
    """Run the epochs of `schedule` over `cells` from the codes `start`.

    `elastic` smooths the codes' movements rather than the codes, which keeps the map's detail.
    `bias` changes each epoch's totals, given the codes.
    """
    codes = start.copy()
    shaping = len(schedule.radii) - schedule.settling
    visits = int(schedule.cells.sum())
    engine = choose_engine(
        device, Workload(visits, codes.shape[1], len(codes), epochs=len(schedule.radii))
    )
    with engine.training(cells, len(codes)) as totals_of, progress("Training", visits) as advance:
        for epoch, (radius, count) in enumerate(zip(schedule.radii, schedule.cells, strict=True)):
            if epoch == shaping:
                _give_rare_populations_nodes(codes, grid, drawn, cells.weights)
            totals = totals_of(codes, int(count))
            counts = totals[-1].astype(np.int64)
            if bias is not None:
                totals = bias(totals, codes)
            if epoch < shaping:
                totals *= ((totals[-1] + 1) / (totals[-1].mean() + 1)) ** _MODE_SEEKING
            if elastic:
                totals[:-1] -= totals[-1] * codes.T
            _core.smooth_totals(totals, grid, radius)
            if elastic:
                totals[:-1] += totals[-1] * codes.T
            sums = totals[:-1].T + _INERTIA * codes.astype(np.float64)
            codes = (sums / (totals[-1, :, None] + _INERTIA)).astype(np.float32, order="C")
            advance(count)
    return Trained(codes, counts)


def _give_rare_populations_nodes(
    codes: Floats, grid: Grid, drawn: TrainingSet, weights: Floats
) -> None:
    book = Codebook(codes, weights, grid_positions(grid))
    fit = assigned(book, drawn.columns)
    _core.relocate(
        list(drawn.columns),
        nodes=fit.node,
        distances=fit.distance,
        weights=weights.tolist(),
        positions=book.positions,
        codes=codes,
    )


def valid_weights(
    given: Mapping[str, float] | Sequence[float] | None, markers: Sequence[str]
) -> Floats:
    """Return a weight for each marker, from the argument `marker_weights`."""
    if given is None:
        return np.ones(len(markers), np.float32)
    if isinstance(given, Mapping):
        require_columns(given, markers, "marker")
        given = [given.get(name, 1.0) for name in markers]
    if len(given) != len(markers):
        raise ValueError(f"`marker_weights` has {len(given)} values for {len(markers)} markers.")
    pairs = zip(markers, given, strict=True)
    weights = [real(f"marker_weights[{name!r}]", weight, 0, 1e9) for name, weight in pairs]
    if not any(weights):
        raise ValueError("`marker_weights` are all zero. At least one marker must count.")
    return np.array(weights, np.float32)
