"""Training a map again while populations keep their places, or go to chosen ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.selectors import by_name

from cytarium._base import sampling
from cytarium._base.cells import Floats, Frame
from cytarium._base.checks import listing, real, require_columns
from cytarium.som import training
from cytarium.som.engine import Codebook
from cytarium.som.grid import Grid, grid_positions
from cytarium.som.sample import Sample

# Retraining starts by moving patches of about this radius, in grid steps, as one.
_ELASTIC_RADIUS = 2.0
_ELASTIC_EPOCHS = 20
# Cells that locate a population.
_CELLS_EACH = 2000
_MOST_POPULATIONS = 5000


def retrained(book: Codebook, grid: Grid, sample: Sample, device: str) -> training.Trained:
    """Move the codes onto `sample`, neighbours together."""
    cells = sample.training_cells(book.weights)
    schedule = training.Schedule.plan(
        grid, cells.total, _ELASTIC_EPOCHS, grow=True, radius=_ELASTIC_RADIUS
    )
    return training.train(book.codes, grid, sample, cells, schedule, device, elastic=True)


def pinned(
    book: Codebook, grid: Grid, sample: Sample, pins: Mapping[int, Floats], device: str
) -> training.Trained:
    """Train from the codes of `book`, with each node of `pins` drawn to its marker values."""
    cells = sample.training_cells(book.weights)
    schedule = training.Schedule.plan(grid, cells.total, training.EPOCHS, grow=True)
    return training.train(book.codes, grid, sample, cells, schedule, device, pins=pins)


def pins_of(
    data: Frame, markers: Sequence[str], grid: Grid, population: str,
    places: Mapping[Any, Sequence[float]], seed: int,
) -> dict[int, Floats]:  # fmt: skip
    """Return the node at each of `places`, with the marker medians of its population."""
    if not isinstance(places, Mapping) or not places:
        raise ValueError(
            f"`places` must map populations to places, as {{'T': (0, 0)}}, not {places!r}."
        )
    groups, members = populations(data, markers, population, seed)
    cells = dict(zip(groups["group"], members, strict=True))
    owners: dict[int, Any] = {}
    for name, place in places.items():
        if name not in cells:
            raise ValueError(
                f"No cell has {name!r} in {population!r}. Choose from {listing(cells, 40)}."
            )
        if np.shape(place) != (len(grid),):
            raise ValueError(f"The place of {name!r} must have {len(grid)} numbers, not {place!r}.")
        at = [
            real(f"places[{name!r}]", x, 0, side - 1) for x, side in zip(place, grid, strict=True)
        ]
        node = int(np.square(grid_positions(grid) - at).sum(axis=1).argmin())
        if owners.setdefault(node, name) != name:
            raise ValueError(f"{owners[node]!r} and {name!r} are pinned to one node. Move one.")
    return {node: np.median(cells[name], axis=0) for node, name in owners.items()}


def populations(
    data: Frame, markers: Sequence[str], population: str, seed: int
) -> tuple[pl.DataFrame, list[Floats]]:
    """Return each population's `group` and `cells`, and some of its cells. Nulls are left out."""
    if not isinstance(data, Frame):
        raise ValueError(f"An array has no column {population!r}. Use a frame.")
    require_columns([*markers, population], data.collect_schema())
    labelled = data.select(by_name(dict.fromkeys([*markers, population]))).drop_nulls(
        by_name(population)
    )
    groups = sampling.group_sizes(labelled, population)
    if not 1 <= len(groups) <= _MOST_POPULATIONS:
        raise ValueError(
            f"{population!r} must hold 1 to {_MOST_POPULATIONS:,} populations, not {len(groups):,}."
        )
    rows, group = sampling.choose_per_group(labelled, population, groups, _CELLS_EACH, seed)
    cells = sampling.take(labelled, markers, rows)[np.argsort(group, kind="stable")]
    return groups, np.split(cells, np.cumsum(np.bincount(group))[:-1])


def movement(
    groups: pl.DataFrame, population: str, places: Sequence[tuple[Floats, Floats]], span: float
) -> pl.DataFrame:
    """Tabulate how far each population moved, from its cells' places before and after."""
    before, after = (np.array([np.median(pair[i], axis=0) for pair in places]) for i in (0, 1))
    if before.shape != after.shape:
        raise ValueError("One map is flat and the other is 3-D, so places cannot be compared.")
    distance = np.linalg.norm(after - before, axis=1)
    columns: dict[str, pl.Series | NDArray[Any]] = {
        population: groups["group"],
        "count": groups["cells"].cast(pl.Int64),
        **dict(zip(("x_before", "y_before", "z_before"), before.T, strict=False)),
        **dict(zip(("x_after", "y_after", "z_after"), after.T, strict=False)),
        "distance": distance,
        "percent_of_map": 100 * distance / span,
        "cell_distance": np.array([np.median(np.linalg.norm(b - a, axis=1)) for a, b in places]),
    }
    return pl.DataFrame(columns)
