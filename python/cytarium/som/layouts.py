"""Other places for the nodes than their grid."""

import math

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._base.checks import one_of
from cytarium._base.progress import progress
from cytarium._base.runtime import optional
from cytarium._engine.interface import Codebook, Nodes
from cytarium.som.grid import Grid, grid_positions
from cytarium.som.node_statistics import NodeStatistics, nearest, summed

MAX_TSNE_NODES = 128 * 128

_PERPLEXITY = 15
# The share of t-SNE's affinities that comes from the cells that link nodes.
_LINKS = 0.3
_PHASES = [
    _core.Phase(steps=100, exaggeration=4.0, momentum=0.5),
    _core.Phase(steps=700, exaggeration=0.9, momentum=0.9),
]
# "stretch" spaces neighbours by this power of the distance between their codes.
_STRETCH = 2.0


def named_layout(
    name: str, book: Codebook, grid: Grid, statistics: NodeStatistics, seed: int
) -> Floats:
    """Return the positions of layout `name`, scaled to span the grid's longest side."""
    if one_of("layout", name, ("tsne", "umap", "stretch", "grid")) == "grid":
        return grid_positions(grid)
    if name == "tsne":
        positions = _tsne(book, grid, statistics, seed)
    elif name == "umap":
        positions = _umap(book, grid, seed)
    else:
        positions = _stretch(book, grid)
    positions = positions - positions.min(axis=0)
    return np.asarray(positions * ((max(grid) - 1) / (positions.max() or 1.0)), np.float32)


def _tsne(book: Codebook, grid: Grid, statistics: NodeStatistics, seed: int) -> Floats:
    if len(book.codes) > MAX_TSNE_NODES:
        raise ValueError(
            f"The t-SNE layout takes at most {MAX_TSNE_NODES:,} nodes (128 x 128), not "
            f'{len(book.codes):,}. Use "umap" or "stretch".'
        )
    pairs, weights = _affinities(book, _PERPLEXITY)
    if len(statistics.links):
        shares = statistics.link_shares.astype(np.float64)
        volumes = np.bincount(statistics.links.ravel(), np.repeat(shares, 2))
        shares = shares / volumes[statistics.links].prod(axis=1) ** 0.5
        pairs, weights = summed(
            np.r_[pairs, statistics.links],
            np.r_[(1 - _LINKS) * weights, _LINKS * shares / shares.sum()],
        )
    # Starting from the grid keeps populations roughly where the plain map shows them.
    start = grid_positions(grid) + np.random.default_rng((seed, 0, 4)).uniform(
        -0.5, 0.5, (len(book.codes), len(grid))
    )
    positions: Floats = ((start - start.mean(axis=0)) / max(grid)).astype(np.float32)
    with progress("Laying out", sum(phase.steps for phase in _PHASES)) as advance:
        _core.tsne(positions, pairs, weights / (2 * weights.sum()), _PHASES, advance)
    return positions


def _affinities(book: Codebook, perplexity: float) -> tuple[Nodes, NDArray[np.float64]]:
    """Return t-SNE's affinities among the codes, which sum to 1."""
    near, distances = nearest(book, book.codes.T, int(3 * perplexity) + 1)
    near, squares = near[:, 1:], np.square(distances[:, 1:], dtype=np.float64)
    squares -= squares[:, :1]
    squares /= np.maximum(squares[:, -1:], 1e-300)
    # Bisect for the log of the sharpness that gives each node the wanted perplexity.
    wanted, sharpness = math.log(max(near.shape[1] / 3, 1.5)), np.zeros((len(near), 1))
    for step in 8 * 0.5 ** np.arange(14):
        scaled = np.exp(sharpness) * squares
        weights = np.exp(-scaled)
        total = weights.sum(axis=1, keepdims=True)
        entropy = np.log(total) + (weights * scaled).sum(axis=1, keepdims=True) / total
        sharpness += np.where(entropy > wanted, step, -step)
    pairs = np.column_stack([np.repeat(np.arange(len(near)), near.shape[1]), near.ravel()])
    return summed(pairs, (weights / total).ravel() / len(near))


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
