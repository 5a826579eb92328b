"""Each sample's own drift and frequencies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cytarium._base.cells import Floats
from cytarium._base.drift import Drift, fit_drift
from cytarium._base.runtime import on_threads
from cytarium.mondrian.gates import Gates, Samples
from cytarium.mondrian.grid import Doubles, Grid, Indices
from cytarium.mondrian.priors import BINS, BORROWED_CELLS, FIRST, GAIN, RANGE, SHIFT, SLIVER, Priors

_BATCH, _BATCHES_AT_ONCE, _LAST_STEPS = 50, 4, 2
# A sample's first cells take some steps from its start, and from each of these gains. Another
# start wins if it is likelier by so much a cell.
_BRIGHTNESS, _TRIAL_CELLS, _TRIAL_STEPS, _FAR_BETTER = (0.6, 1.6), 500, 8, 0.3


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
    scores: Doubles
    """The sum of each cell's best score."""
    cells: Indices
    """The size of each sample."""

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
        return cls(
            sizes,
            weights,
            sums,
            squares,
            tally.histograms.astype(np.float64),
            tally.scores,
            pool.sizes,
        )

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
    variances = tally.moments(gates)[1] + (priors.floor * span) ** 2
    # Where the user has set a marker's cut, only its negative cells show drift.
    rows, columns = gates.entries[
        (gates.positive > 0) & (gates.drifting < 1)[gates.entries[:, 1]]
    ].T
    variances[:, rows, columns] = np.inf
    sizes = (
        (tally.sizes * (gates.frequencies > 0)[:, None]).swapaxes(0, 1).reshape(len(samples), -1)
    )
    # A sliver of a sample may be the tail of a population that the component does not describe.
    slivers = np.hypot(1, SLIVER * tally.cells[:, None] / np.maximum(sizes, 1e-3))
    # The mixtures see the same cells, so together they count as one.
    offsets, gains = fit_drift(
        grid.place(values).swapaxes(0, 1).reshape(len(samples), -1, markers),
        sizes,
        means.reshape(-1, markers),
        mixtures * variances.reshape(-1, markers),
        pivot=0.35 * span,
        biology=np.sqrt(mixtures) * priors.biology * span * slivers[..., None],
        shift=SHIFT * span,
        gain=np.where(gates.drifting < 1, 1e-9, GAIN),
    )
    # So a sample moves only as fast as its cells fit the components.
    pace = np.minimum(3 * sizes.sum(axis=1) / (mixtures * tally.cells), 1)[:, None] ** 2
    stretch = grid.scale / samples.scales
    now = Drift(grid.place(samples.origins) + stretch / 2, stretch)
    return Drift(
        now.offsets + pace * (offsets - now.offsets), now.gains + pace * (gains - now.gains)
    )


def moved(samples: Samples, grid: Grid, by: Drift, cuts: Doubles) -> Samples:
    """Give the samples their drift, and shift those whose `cuts` it would take past a limit."""
    scales = grid.scale / by.gains
    origins = grid.value(by.offsets - by.gains / 2)
    values = origins + (cuts + 0.5) / scales
    allowed = np.clip(values, samples.limits[..., 0], samples.limits[..., 1])
    return replace(samples, origins=origins + allowed - values, scales=scales)


@dataclass(frozen=True)
class Aligner:
    """Fits samples' drift and frequencies, while all that is shared stays."""

    gates: Gates
    cohort: Samples
    cuts: Doubles
    """The usual place of each marker's lowest cuts."""
    priors: Priors

    def fitted(self, draws: Sequence[Floats], start: Samples) -> Samples:
        """Align each sample from its `start`, unless it fits far better if dimmer or brighter."""
        tries, index = 1 + len(_BRIGHTNESS), np.arange(len(draws))
        gains = np.where(self.gates.drifting == 1, np.repeat(_BRIGHTNESS, len(draws))[:, None], 1)
        others = replace(
            self.cohort[[0] * len(gains)], limits=np.tile(start.limits, (tries - 1, 1, 1))
        )
        others = moved(others, self.cohort.grid(), Drift((1 - gains) * FIRST, gains), self.cuts)
        some = [draw[:, :_TRIAL_CELLS] for draw in draws] * tries
        tried, merits = self._stepped(some, start + others, _TRIAL_STEPS)
        merits[index] += _FAR_BETTER
        best = merits.reshape(tries, -1).argmax(axis=0) * len(draws) + index
        return self._stepped(draws, tried[best.tolist()], _LAST_STEPS)[0]

    def _stepped(
        self, draws: Sequence[Floats], start: Samples, steps: int
    ) -> tuple[Samples, Doubles]:
        """Return the samples after some EM steps, and their mean log likelihoods."""
        gates, grid, priors = self.gates, self.cohort.grid(), self.priors

        def stepped(batch: slice) -> tuple[Samples, Doubles]:
            pool, samples = Pool.of(draws[batch]), start[batch]
            for _ in range(steps):
                tally = Tally.of(pool, gates, samples, priors)
                merits = tally.scores.mean(axis=0) / pool.sizes + np.log(samples.scales).sum(axis=1)
                offsets = gates.offsets(frequencies(tally.sizes, gates.frequencies))
                found = drift(tally, gates, gates.means.astype(np.float64), samples, grid, priors)
                found = Drift(found.offsets * gates.drifting, found.gains)
                samples = moved(replace(samples, offsets=offsets), grid, found, self.cuts)
            return samples, merits

        batches = [slice(first, first + _BATCH) for first in range(0, len(draws), _BATCH)]
        samples, merits = zip(*on_threads(stepped, batches, _BATCHES_AT_ONCE), strict=True)
        return sum(samples, start[:0]), np.concatenate(merits)
