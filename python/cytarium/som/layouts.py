"""Other places for the nodes than their grid."""

from collections.abc import Callable

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.checks import one_of
from cytarium._base.runtime import optional
from cytarium._engine.interface import Codebook
from cytarium.som import picture
from cytarium.som.grid import Grid, grid_positions
from cytarium.som.landmarks import Landmarks
from cytarium.som.mapping import placed

# "stretch" spaces neighbours by this power of the distance between their codes.
_STRETCH = 2.0


def named_layout(
    name: str, book: Codebook, grid: Grid, landmarks: Callable[[], Landmarks] | None, seed: int
) -> tuple[Floats, Codebook | None]:
    """Return the nodes' positions, spanning the grid's longest side, and any landmarks'."""
    if one_of("layout", name, ("tsne", "umap", "stretch", "grid")) == "grid":
        return grid_positions(grid), None
    drawn = None
    if name == "tsne":
        found = Landmarks.at_nodes(book) if landmarks is None else landmarks()
        drawn = picture.tsne(found, book.weights, len(grid), seed)
        positions = placed(drawn, book.codes)
    elif name == "umap":
        positions = _umap(book, grid, seed)
    else:
        positions = _stretch(book, grid)
    corner = positions.min(axis=0)
    factor = (max(grid) - 1) / (float((positions - corner).max()) or 1.0)
    return (positions - corner) * factor, drawn and picture.scaled(drawn, factor, -corner * factor)


def _umap(book: Codebook, grid: Grid, seed: int) -> Floats:
    start = grid_positions(grid)
    model = optional("umap", "umap").UMAP(
        n_neighbors=min(15, len(start) - 1),
        n_components=len(grid),
        init=start,
        random_state=seed % 2**32,
        n_jobs=1,
    )
    return np.asarray(model.fit_transform(book.codes * book.weights))


def _stretch(book: Codebook, grid: Grid) -> Floats:
    """Move neighbours on the grid, diagonal ones included, toward the distance of their codes."""
    places = grid_positions(grid).astype(np.float64)
    strides = np.cumprod([1, *grid[:-1]])
    steps = grid_positions((3,) * len(grid))[3 ** len(grid) // 2 + 1 :].astype(np.intp) - 1
    firsts = [np.flatnonzero(((places + s >= 0) & (places + s < grid)).all(axis=1)) for s in steps]
    seconds = [first + step @ strides for first, step in zip(firsts, steps, strict=True)]
    a, b = np.concatenate(firsts), np.concatenate(seconds)
    lengths = np.linalg.norm(
        (book.codes[a].astype(np.float64) - book.codes[b]) * book.weights, axis=1
    )
    # Each pair keeps its direction on the grid, so the sheet stretches without folding.
    ways = places[b] - places[a]
    wanted = (
        ways
        * ((lengths / (lengths.mean() or 1.0)) ** _STRETCH / np.linalg.norm(ways, axis=1))[:, None]
    )
    # Short edges are stiff, so the gaps open between populations.
    stiffness = 1 / (np.linalg.norm(wanted, axis=1) + 0.1)

    from scipy.sparse import coo_array, eye_array
    from scipy.sparse.linalg import splu

    edges = np.arange(len(a))
    signs = np.r_[-np.ones(len(a)), np.ones(len(a))]
    differences = coo_array((signs, (np.r_[edges, edges], np.r_[a, b]))).tocsr()
    weighted = differences.T * stiffness
    system = weighted @ differences + 1e-9 * eye_array(len(places))
    return np.asarray(splu(system.tocsc()).solve(weighted @ wanted), np.float32)
