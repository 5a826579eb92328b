"""Each sample's own drift and frequencies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.drift import Drift, fit_drift
from cytarium.mondrian.gates import Gates, Samples
from cytarium.mondrian.grid import Doubles, Grid, Indices
from cytarium.mondrian.priors import BINS, BORROWED_CELLS, GAIN, RANGE, SHIFT, Priors

_BATCH = 50


@dataclass(frozen=True)
class Pool:
    """Cells of several samples, one after another."""

    cells: Floats
    """Markers by cells."""
    sizes: Indices

    @classmethod
    def of(cls, draws: Sequence[Floats], total: int | None = None) -> Self:
        """Take the first cells of each draw, as equally as makes about `total`."""
        sizes = np.array([draw.shape[1] for draw in draws])
        if total is not None:
            ordered = np.sort(sizes)
            shares = (total - ordered.cumsum() + ordered) // np.arange(len(sizes), 0, -1)
            sizes = np.minimum(sizes, max(shares.max(), 1))
        return cls(np.hstack([d[:, :size] for d, size in zip(draws, sizes, strict=True)]), sizes)

    @property
    def samples(self) -> Indices:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def parts(self) -> Iterator[tuple[int, Floats]]:
        return enumerate(np.split(self.cells, self.sizes.cumsum()[:-1], axis=1))

    def probabilities(self, gates: Gates, samples: Samples) -> Floats:
        """Return the probability of each type, and then of none, for each cell."""
        kernel, shares = gates.kernel(samples), np.empty((gates.types + 1, self.sizes.sum()), "f")
        for (index, part), out in zip(
            self.parts(), np.split(shares, self.sizes.cumsum()[:-1], axis=1), strict=True
        ):
            kernel.probabilities(index, list(part), out)
        return shares

    def places(self, samples: Samples, bins: int = BINS) -> Floats:
        """Return each cell's place on its sample's grid, where the samples are aligned."""
        return np.hstack([samples.grid(index).places(part, bins) for index, part in self.parts()])


@dataclass(frozen=True)
class Tally:
    """What the mixtures make of a pool. The axes are mixtures, samples, components and markers."""

    sizes: Doubles
    weights: Doubles
    """The sum of the cells' Student-t weights."""
    sums: Doubles
    """Weighted, and about the component's mean."""
    squares: Doubles
    histograms: Doubles
    """Of all samples: mixtures by components by markers by bins."""

    @classmethod
    def of(cls, pool: Pool, gates: Gates, samples: Samples, priors: Priors) -> Self:
        """Tally the pool. Cells that contradict a component's signs add little to its sums."""
        contradictions = np.full(len(gates.labels), priors.tolerance, np.float32)
        tolerance = {
            "contradictions": contradictions,
            "steepness": 8 * priors.tolerance,
            "distrust": 0,
        }
        gates = replace(gates, tolerance=gates.tolerance or tolerance)
        tally = gates.kernel(samples).tally(list(pool.cells), pool.sizes.cumsum().tolist())
        sums, squares = np.split(tally.moments[..., 2:], 2, axis=-1)
        sizes, weights = tally.moments[..., 0], tally.moments[..., 1]
        return cls(sizes, weights, sums, squares, tally.histograms.astype(np.float64))

    def moments(self, gates: Gates) -> tuple[Doubles, Doubles]:
        """Return each component's mean and variances, over all the samples."""
        weights = np.maximum(self.weights.sum(axis=1), 1e-30)[..., None]
        moves = self.sums.sum(axis=1) / weights
        return gates.means + moves, np.maximum(self.squares.sum(axis=1) / weights - moves**2, 0)


def frequencies(sizes: Doubles, shared: Doubles) -> Doubles:
    """Return each sample's frequencies (samples first), from its `sizes` and the cohort's."""
    counts = sizes.swapaxes(0, 1) * (shared > 0) + BORROWED_CELLS * shared
    return np.asarray(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-30))


def drift(
    tally: Tally, gates: Gates, means: Doubles, samples: Samples, grid: Grid, priors: Priors
) -> Drift:
    """Find the shifts and gains, on `grid`, that put each sample's components on their `means`."""
    own = gates.means[:, None] + tally.sums / np.maximum(tally.weights, 1e-30)[..., None]
    values = samples.origins[:, None] + (own + 0.5) / samples.scales[:, None]
    mixtures, markers, span = len(own), own.shape[-1], RANGE * gates.bins / BINS
    sizes = tally.sizes * (gates.frequencies > 0)[:, None]
    # The mixtures see the same cells, so together they count as one.
    offsets, gains = fit_drift(
        grid.place(values).swapaxes(0, 1).reshape(len(samples), -1, markers),
        sizes.swapaxes(0, 1).reshape(len(samples), -1),
        means.reshape(-1, markers),
        mixtures * (tally.moments(gates)[1] + (priors.floor * span) ** 2).reshape(-1, markers),
        pivot=0.35 * span,
        biology=np.sqrt(mixtures) * priors.biology * span,
        shift=SHIFT * span,
        gain=GAIN,
    )
    return Drift(offsets * gates.drifting, np.where(gates.drifting, gains, 1))


def moved(samples: Samples, grid: Grid, by: Drift, cuts: Doubles) -> Samples:
    """Give the samples their drift, and shift those whose `cuts` it would take past a limit."""
    scales = grid.scale / by.gains
    origins = grid.value(by.offsets - by.gains / 2)
    values = origins + (cuts + 0.5) / scales
    allowed = np.clip(values, samples.limits[..., 0], samples.limits[..., 1])
    return replace(samples, origins=origins + allowed - values, scales=scales)


def adapted(
    draws: Sequence[Floats],
    start: Samples,
    steps: int,
    gates: Gates,
    grid: Grid,
    cuts: Doubles,
    priors: Priors,
) -> Samples:
    """Fit each sample's drift and frequencies to its draw, while all that is shared stays."""
    done = start[:0]
    for first in range(0, len(draws), _BATCH):
        pool, samples = Pool.of(draws[first : first + _BATCH]), start[first : first + _BATCH]
        for _ in range(steps):
            tally = Tally.of(pool, gates, samples, priors)
            offsets = gates.offsets(frequencies(tally.sizes, gates.frequencies))
            found = drift(tally, gates, gates.means.astype(np.float64), samples, grid, priors)
            samples = moved(replace(samples, offsets=offsets), grid, found, cuts)
        done += samples
    return done
