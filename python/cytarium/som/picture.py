"""The t-SNE picture: the landmarks' places, and how cells are placed among them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytarium import _core
from cytarium._base.cells import Floats
from cytarium._base.model import State
from cytarium._base.progress import progress
from cytarium._engine.interface import Blend, Codebook
from cytarium.som.landmarks import Landmarks
from cytarium.som.mapping import placed
from cytarium.som.node_statistics import nearest
from cytarium.som.training import principal_axes


class _Stage(NamedTuple):
    phase: _core.Phase
    far_share: float
    """The share of the attraction that is to random landmarks, and not along ties."""


# The islands take their places, then their shapes, and then draw together. Attraction stays
# exaggerated to the end, or they would fill one disc.
_STAGES = [
    _Stage(_core.Phase(steps=60, exaggeration=8.0, momentum=0.8), 0.3),
    _Stage(_core.Phase(steps=140, exaggeration=3.0, momentum=0.85), 0.12),
    _Stage(_core.Phase(steps=60, exaggeration=5.0, momentum=0.8), 0.02),
]
# Enough to move new populations clear of the others, which hardly move.
_ADJUST = _Stage(_core.Phase(steps=25, exaggeration=5.0, momentum=0.5), 0.02)
# So many random landmarks draw each, less with the square of their distance in the markers. That
# keeps populations that are alike near each other.
_FAR_PARTNERS = 8
# The reach of `Blend`, and the spread of the steps in its plane, in spacings of the landmarks.
_REACH, _SOFTNESS = 7.0, 0.4
# The landmarks' usual spacing in t-SNE's own units.
_SPACING = 0.14


def tsne(landmarks: Landmarks, weights: Floats, axes: int, seed: int) -> Codebook:
    """Lay the landmarks out, from their principal components."""
    rng = np.random.default_rng((seed, 0, 4))
    points = _centred(landmarks, weights)
    start = np.einsum("lm,am->la", points, principal_axes(points.T, axes, rng))
    start = 2 * start / (start[:, 0].std() or 1.0) + rng.normal(0, 0.01, start.shape)
    return _settled(landmarks, weights, start, _STAGES, rng)


def following(earlier: Codebook, landmarks: Landmarks, drift: Floats) -> Codebook:
    """Lay out the landmarks of data that has shifted by `drift`, where `earlier` has their like."""
    assert earlier.blend is not None
    before = placed(earlier, landmarks.codes - drift).astype(np.float64)
    centre, rng = before.mean(axis=0), np.random.default_rng(0)
    start = (before - centre) * _SPACING * _REACH / earlier.blend.reach
    start += rng.normal(0, 0.01, start.shape)
    book = _settled(landmarks, earlier.weights, start, [_ADJUST], rng)
    after = book.positions - book.positions.mean(axis=0)
    factor = float(((before - centre) * after).sum() / np.square(after).sum())
    return scaled(replace(book, positions=after), factor if factor > 0 else 1.0, centre)


def scaled(book: Codebook, factor: float, shift: NDArray[np.floating]) -> Codebook:
    """Return the picture multiplied by `factor`, and then shifted."""
    assert book.blend is not None
    blend = Blend(book.blend.plane * np.float32(factor), book.blend.reach * factor)
    return replace(book, positions=(book.positions * factor + shift).astype("f"), blend=blend)


def state_of(book: Codebook) -> State:
    assert book.blend is not None
    return {"codes": book.codes, "positions": book.positions, **book.blend._asdict()}


def from_state(state: State, weights: Floats) -> Codebook:
    codes, positions, plane = state["codes"], state["positions"], state["plane"]
    if codes.shape != (len(positions), len(weights)) or plane.shape[1] != positions.shape[1]:
        raise ValueError("the picture does not match the map")
    return Codebook(codes, weights, positions, Blend(plane, float(state["reach"])))


def _centred(landmarks: Landmarks, weights: Floats) -> NDArray[np.float64]:
    points = landmarks.codes.astype(np.float64) * weights
    return np.asarray(points - points.mean(axis=0))


def _settled(
    landmarks: Landmarks,
    weights: Floats,
    start: NDArray[np.float64],
    stages: list[_Stage],
    rng: np.random.Generator,
) -> Codebook:
    count, axes = start.shape
    points, strengths = _centred(landmarks, weights), landmarks.strengths.astype(np.float64)
    steps = points[landmarks.ties[:, 0]] - points[landmarks.ties[:, 1]]
    tie_square = np.einsum("t,tm,tm->", strengths, steps, steps) or 1.0

    own = np.tile(np.arange(count), _FAR_PARTNERS)
    other = np.concatenate([rng.permutation(count) for _ in range(_FAR_PARTNERS)])
    far = 1 / (np.square(points[own] - points[other]).sum(axis=1) / tie_square + 1)
    pairs = np.r_[landmarks.ties, np.c_[own, other]].astype(np.uint32)
    positions = start.astype(np.float32, order="C")
    with progress("Laying out", sum(phase.steps for phase, _ in stages)) as advance:
        for phase, share in stages:
            pulls = np.r_[(1 - share) * strengths, share * far / far.sum()]
            _core.tsne(positions, pairs, pulls / 2, [phase], advance)

    gaps = nearest(Codebook(positions, np.ones(axes, "f"), positions), positions.T, 4)[1]
    spacing = float(np.median(gaps[:, -1])) or _SPACING
    # Cells stray from their landmarks about as far along an axis as tied landmarks differ on it.
    plane = principal_axes(points.T, axes, np.random.default_rng(0))
    along = np.einsum("t,ta->a", strengths, np.einsum("tm,am->ta", steps, plane) ** 2) / tie_square
    plane *= (_SOFTNESS * spacing / np.sqrt(np.maximum(along, 0.1 / len(weights))))[:, None]
    blend = Blend(plane.T.astype(np.float32, order="C"), _REACH * spacing)
    return Codebook(landmarks.codes, weights, positions, blend)
