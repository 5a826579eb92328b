"""Training a map again so that populations keep or take places, and what its nodes inherit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.selectors import by_name

from cytarium._base import sampling
from cytarium._base.cells import Floats, Frame
from cytarium._base.checks import listing, real, require_columns
from cytarium._base.groups import Groups
from cytarium._engine.interface import Codebook, Nodes
from cytarium.som import training
from cytarium.som.clusters import Clusters
from cytarium.som.coverage import Surface
from cytarium.som.grid import Grid, grid_positions
from cytarium.som.node_statistics import assigned, nearest
from cytarium.som.training_set import TrainingSet

# Retraining starts by moving patches of about this radius, in grid steps, as one.
_ELASTIC_RADIUS = 2.0
_ELASTIC_EPOCHS = 20
# A pinned population is held to this part of its share of the nodes, and weighs at least so much.
_ROOM, _LEAST_SHARE = 0.5, 0.02
_INNER_NODES = 4
# Cells that locate a population.
_CELLS_EACH = 2000
_MOST_POPULATIONS = 5000


def retrained(book: Codebook, grid: Grid, drawn: TrainingSet, device: str) -> training.Trained:
    """Move the codes onto `drawn`, neighbours together."""
    cells = drawn.training_cells()
    schedule = training.Schedule.plan(
        grid, cells.total, _ELASTIC_EPOCHS, grow=True, radius=_ELASTIC_RADIUS
    )
    return training.train(book.codes, grid, drawn, cells, schedule, device, elastic=True)


@dataclass(frozen=True)
class Pin:
    """Cells of a population (markers x cells), its share of all, and the nodes that it may use."""

    columns: Floats
    share: float
    nodes: NDArray[np.intp]


def pinned(
    book: Codebook,
    grid: Grid,
    drawn: TrainingSet,
    rest: TrainingSet | None,
    pins: Sequence[Pin],
    device: str,
) -> training.Trained:
    """Shape the map on the pinned cells and the `rest`, then settle it freely on `drawn`."""
    free = 0.0 if rest is None else rest.total / drawn.total
    low, high = drawn.limits.T[:, :, None]

    def bias(totals: NDArray[np.float64], codes: Floats) -> NDArray[np.float64]:
        count = totals[-1].sum()
        totals = free * totals
        for pin in pins:
            near = Codebook(codes[pin.nodes], book.weights, book.positions[pin.nodes])
            node = pin.nodes[nearest(near, pin.columns, 1)[0][:, 0]]
            weight = max(pin.share, _LEAST_SHARE) * count / len(node)
            rows = [*pin.columns.clip(low, high), None]
            totals += weight * np.array([np.bincount(node, row, len(codes)) for row in rows])
        return totals

    plan = training.Schedule.plan(grid, len(drawn), training.EPOCHS, grow=True)
    last, source = len(plan.radii) - plan.settling, drawn if rest is None else rest
    shape = training.Schedule(plan.radii[:last], np.minimum(plan.cells[:last], len(source)), 0)
    settle = training.Schedule(plan.radii[last:], plan.cells[last:], plan.settling)
    cells = source.training_cells()
    codes = training.train(book.codes, grid, source, cells, shape, device, bias=bias).codes
    for pin in pins:
        # Smoothing blurs a rare population into its neighbours, so its innermost nodes are reset.
        inner = pin.nodes[: min(_INNER_NODES, pin.columns.shape[1])]
        codes[inner] = [
            np.median(pin.columns[:, i :: len(inner)], axis=1) for i in range(len(inner))
        ]
    return training.train(codes, grid, drawn, drawn.training_cells(), settle, device)


@dataclass(frozen=True)
class Descent:
    """How the nodes of a map that was trained again derive from the earlier map's."""

    drift: Floats
    """How far the whole map has shifted in each marker."""
    codes: Floats
    """The new codes, less the drift."""
    ancestor: Nodes
    """The earlier node that each resembles most."""
    novel: NDArray[np.bool_]
    """Whether each holds cells that the earlier map did not cover."""

    @classmethod
    def of(
        cls,
        earlier: Codebook,
        grid: Grid,
        surface: Surface | None,
        trained: training.Trained,
        *,
        drift: bool,
    ) -> Self:
        """Match the nodes. With `drift`, a shift of the whole map is no change of identity."""
        shift = np.median(trained.codes - earlier.codes, axis=0) * np.float32(drift)
        codes = (trained.codes - shift).astype(np.float32)
        ancestor, novel = assigned(earlier, codes.T).node, np.zeros(len(codes), bool)
        if surface is not None:
            novel = surface.misses_nodes(earlier, grid, codes, ancestor) & (trained.counts > 0)
        return cls(shift, codes, ancestor, novel)

    def positions(self, earlier: Floats, embedded: Floats) -> Floats:
        """Move a node that took another's cells to where the earlier map has `embedded` it."""
        stays = self.novel | (self.ancestor == np.arange(len(self.codes)))
        return np.where(stays[:, None], earlier, embedded)

    def clusters(self, earlier: Clusters) -> Clusters:
        """Give each node its ancestor's cluster, and the novel ones a new cluster."""
        inherited = earlier.of_node[self.ancestor]
        of_node = np.where(self.novel, earlier.of_node.max() + 1, inherited).astype(np.int32)
        return Clusters(
            of_node, earlier.method, {n: name for n, name in earlier.names.items() if n in of_node}
        )


def pins_of(
    data: Frame, markers: Sequence[str], grid: Grid, population: str,
    places: Mapping[Any, Sequence[float]], seed: int,
) -> tuple[list[Pin], Frame]:  # fmt: skip
    """Return a pin for each of `places`, and the cells of the other populations."""
    if not isinstance(places, Mapping) or not places:
        raise ValueError(
            f"`places` must map populations to places, as {{'T': (0, 0)}}, not {places!r}."
        )
    groups, members = populations(data, markers, population, seed)
    known, total = groups.keys.to_series().to_list(), sampling.count_cells(data)
    pins: dict[int, Pin] = {}
    for name, place in places.items():
        if name not in known:
            raise ValueError(
                f"No cell has {name!r} in {population!r}. Choose from {listing(known, 40)}."
            )
        if np.shape(place) != (len(grid),):
            raise ValueError(f"The place of {name!r} must have {len(grid)} numbers, not {place!r}.")
        at = [
            real(f"places[{name!r}]", x, 0, side - 1) for x, side in zip(place, grid, strict=True)
        ]
        order = np.square(grid_positions(grid) - at).sum(axis=1).argsort(kind="stable")
        if order[0] in pins:
            raise ValueError(f"{name!r} and another population are pinned to one node. Move one.")
        share = groups.sizes[known.index(name)] / total
        nodes = order[: math.ceil(_ROOM * max(share, _LEAST_SHARE) * len(order))]
        pins[order[0]] = Pin(np.ascontiguousarray(members[known.index(name)].T), share, nodes)
    chosen = groups.keys.to_series().gather([known.index(name) for name in places]).implode()
    return list(pins.values()), data.filter(
        ~by_name(population).as_expr().is_in(chosen).fill_null(False)
    )


def populations(
    data: Frame, markers: Sequence[str], population: str, seed: int
) -> tuple[Groups, list[Floats]]:
    """Return the populations, and some cells of each. Nulls are left out."""
    if not isinstance(data, Frame):
        raise ValueError(f"An array has no column {population!r}. Use a frame.")
    require_columns([*markers, population], data.collect_schema())
    labelled = data.select(by_name(dict.fromkeys([*markers, population]))).drop_nulls(
        by_name(population)
    )
    groups = sampling.groups_of(labelled, population)
    if not 1 <= len(groups) <= _MOST_POPULATIONS:
        raise ValueError(
            f"{population!r} must hold 1 to {_MOST_POPULATIONS:,} populations, not {len(groups):,}."
        )
    columns, group = sampling.draw_per_group(labelled, markers, groups, _CELLS_EACH, seed)
    return groups, [columns.T[rows] for rows in sampling.members(group)]


def movement(
    groups: Groups, population: str, places: Sequence[tuple[Floats, Floats]], span: float
) -> pl.DataFrame:
    """Tabulate how far each population moved, from its cells' places before and after."""
    before, after = (np.array([np.median(pair[i], axis=0) for pair in places]) for i in (0, 1))
    if before.shape != after.shape:
        raise ValueError("One map is flat and the other is 3-D, so places cannot be compared.")
    distance = np.linalg.norm(after - before, axis=1)
    columns: dict[str, pl.Series | NDArray[Any]] = {
        population: groups.keys.to_series(),
        "count": groups.sizes,
        **dict(zip(("x_before", "y_before", "z_before"), before.T, strict=False)),
        **dict(zip(("x_after", "y_after", "z_after"), after.T, strict=False)),
        "distance": distance,
        "percent_of_map": 100 * distance / span,
        "cell_distance": np.array([np.median(np.linalg.norm(b - a, axis=1)) for a, b in places]),
    }
    return pl.DataFrame(columns)
